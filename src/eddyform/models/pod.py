"""Proper orthogonal decomposition with a regression of its coefficients: no network, and fitted in one go."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from eddyform.batch.batch import QUERIES, Batch
from eddyform.batch.needs import Needs
from eddyform.batch.spec import DataSpec
from eddyform.core.errors import DataError, SettingError, suggest
from eddyform.geometry.points import Points
from eddyform.geometry.search.nearest import interpolation, nearest
from eddyform.layers.regression import ModalRegression
from eddyform.models.contract import Offers
from eddyform.quantities.declared import Quantities
from eddyform.quantities.in_batches import KNOWN, RESULTS, targets_of

_ROUNDING = 1e-5  # of the domain's side, or of a field's deviation
_FARTHEST = 4  # times the spread between the cases: how far one's points may be from the mean of all
_UNEXPLAINED, _NEGLIGIBLE = 0.25, 0.005  # of the spread between the cases, and of a field's deviation


def varying_parameters(spec: DataSpec) -> tuple[str, ...]:
    return tuple(name for name in spec.parameters if len(set(spec.ranges.get(name, (0, 1)))) > 1)


def parameter_rows(batch: Batch, names: Sequence[str]) -> Tensor:
    """[B, P] standardised."""
    return (
        torch.stack([batch.conditions[name] for name in names], dim=1)
        if names
        else batch.target.new_zeros(len(batch), 0)
    )


class PodModel(nn.Module):
    """Each field as POD modes, whose coefficients are regressed on the case's ``parameters``, by default all.

    It is for steady cases that share a mesh, whose points may move with the parameters. It reads neither the shape
    nor input fields. It is fitted before the run starts, so it takes no optim, and the trainer `max_updates: 0`.
    """

    needs = Needs()

    def __init__(self, *, spec: DataSpec, parameters: Sequence[str] | None = None) -> None:
        super().__init__()
        if spec.history or spec.motion:
            raise SettingError("kind", "is for steady data. For fields in time, use surrogate_model.")
        self.parameter_names = varying_parameters(spec) if parameters is None else tuple(parameters)
        if unknown := [name for name in self.parameter_names if name not in spec.parameters]:
            hint = suggest(unknown[0], spec.parameters)
            raise SettingError("parameters", f"the dataset has no parameter '{unknown[0]}'. {hint}")
        if not self.parameter_names:
            raise SettingError("parameters", "there are none that vary, and it reads nothing else. Use slice_model.")
        self.needs, self.offers = Needs(parameters=self.parameter_names), Offers(optional_regions=tuple(spec.regions))
        specs = {name: own for name, own in {QUERIES: spec, **spec.regions}.items() if own.fields}
        self.by_region = {name: _RegionModes(own, spec.extent) for name, own in specs.items()}
        self._results = [ModalRegression() for _ in Quantities(spec).results]
        self.regions, self.results = nn.ModuleList(self.by_region.values()), nn.ModuleList(self._results)

    def fit(self, cases: Sequence[Batch]) -> None:
        """``cases`` are samples of all points."""
        parameters = torch.cat([parameter_rows(case, self.parameter_names) for case in cases])
        targets = [targets_of(case) for case in cases]
        for name, modes in self.by_region.items():
            places = [case.points(name).pos for case in cases]
            if len(counts := {len(each) for each in places}) > 1:
                problem = f"the cases have from {min(counts)} to {max(counts)} points"
                raise DataError(f"pod_model needs cases that share a mesh, but {problem}. Use slice_model.")
            modes.fit(parameters, torch.stack(places), torch.stack([each[name] for each in targets]))
        for column, regression in enumerate(self._results):
            known = torch.cat([case.regions[RESULTS].fields[KNOWN][:, column] for case in cases])
            regression.fit(parameters[known], torch.cat([each[RESULTS][:, column, None] for each in targets])[known])

    def cross_validation_error(self) -> float:
        """The error for a case that is left out, as a share of the deviation in training; the mean over the fields."""
        fields = [field for modes in self.by_region.values() for field in modes.by_field]
        errors = [float(field.error) for field in fields if field.spread > _ROUNDING]
        return sum(errors) / max(len(errors), 1)

    def explains_the_cases(self) -> bool:
        """Whether the parameters account for most of how the cases differ, in their shapes and in their fields."""
        modes = self.by_region.values()
        has_shapes = all(each.places.error <= each.rounding + _UNEXPLAINED * each.places.spread for each in modes)
        fields = [field for each in modes for field in each.by_field]
        return has_shapes and bool(sum(field.error - _UNEXPLAINED * field.spread - _NEGLIGIBLE for field in fields) < 0)

    @property
    def has_moving_points(self) -> bool:
        return any(modes.moves for modes in self.by_region.values())

    def was_fitted_on(self, given: Mapping[str, Tensor], conditions: Mapping[str, Tensor]) -> bool:
        """Return whether the points ``given`` [N, D] by region are its own, under the ``conditions`` of one case."""
        parameters = torch.cat([conditions[name] for name in self.parameter_names])
        regions = [(modes, given[name]) for name, modes in self.by_region.items() if name in given]
        return all(modes.is_own_mesh(parameters.to(pos.device), pos) for modes, pos in regions)

    def moves(self, given: Mapping[str, Tensor]) -> bool:
        """Whether some of its points move with the parameters, and the ``given`` [N, D] by region are those points."""
        moving = {name: modes for name, modes in self.by_region.items() if modes.moves and name in given}
        return bool(moving) and all(modes.has_points(given[name]) for name, modes in moving.items())

    def moving_places(self, conditions: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """[N, D] for each region that moves, under the ``conditions`` of one case."""
        parameters = torch.stack([conditions[name] for name in self.parameter_names], dim=1)
        moving = {name: modes for name, modes in self.by_region.items() if modes.moves}
        return {name: modes.places_at(parameters[0].to(modes.places.mean.device)) for name, modes in moving.items()}

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        """[N, C] for the queries and each predicted region that the batch has, and [B, R] for the results.

        On another mesh it interpolates, which will do for a score. A prediction first asks ``was_fitted_on``.
        """
        parameters, predictions = parameter_rows(batch, self.parameter_names), {}
        for name, modes in self.by_region.items():
            if name not in batch.point_sets:
                continue
            asked, rows = batch.points(name), []
            known = batch.inputs if name == QUERIES else asked
            for own, mesh, wanted in zip(parameters, _each(known), _each(asked), strict=True):
                rows.append(modes(own, mesh, wanted))
            predictions[name] = torch.cat(rows)
        if self.results:
            predictions[RESULTS] = torch.cat([regression(parameters) for regression in self.results], dim=1).float()
        return predictions


class _RegionModes(nn.Module):
    """The positions and each field of one region, as functions of the parameters."""

    def __init__(self, spec: DataSpec, extent: float) -> None:
        super().__init__()
        self._columns = [[spec.fields.index(each) for each in own] for own in spec.grouped(spec.fields).values()]
        self.rounding, self._ndim = _ROUNDING * extent, spec.ndim
        self.places = ModalRegression()
        self.by_field = [ModalRegression() for _ in self._columns]
        self.fields = nn.ModuleList(self.by_field)

    def fit(self, parameters: Tensor, places: Tensor, values: Tensor) -> None:
        """``places`` is [M, N, D], and ``values`` [M, N, C]."""
        self.places.fit(parameters, places.flatten(1))
        for field, columns in zip(self.by_field, self._columns, strict=True):
            field.fit(parameters, values[..., columns].flatten(1))

    @property
    def moves(self) -> bool:
        return bool(self.places.spread > self.rounding)

    @property
    def tolerance(self) -> Tensor:
        """How far a case's points may be from where they are expected, as a root mean square."""
        return self.rounding + (5 * self.places.error).maximum(self.places.spread / 10)

    def has_points(self, pos: Tensor) -> bool:
        """Whether ``pos`` [N, D] are its own in their order, for any parameters."""
        mean = self.places.mean.cpu()
        return pos.numel() == len(mean) and bool(_rms(pos.flatten() - mean) <= _FARTHEST * self.places.spread.cpu())

    def places_at(self, parameters: Tensor) -> Tensor:
        """[P] -> [N, D]"""
        return self.places(parameters[None]).reshape(-1, self._ndim).float()

    def values_at(self, parameters: Tensor) -> Tensor:
        """[P] -> [N, C]"""
        channels = {
            column: values
            for field, columns in zip(self.by_field, self._columns, strict=True)
            for column, values in zip(columns, field(parameters[None]).reshape(-1, len(columns)).T, strict=True)
        }
        return torch.stack([channels[column] for column in sorted(channels)], dim=1).float()

    def is_own_mesh(self, parameters: Tensor, pos: Tensor) -> bool:
        """Return whether ``pos`` [N, D] are all its points under these ``parameters``, in any order."""
        places = self.places_at(parameters)
        if places.shape != pos.shape:
            return False
        if _rms(places - pos) <= self.tolerance:
            return True
        rows = nearest(Points(places, None, (len(places),)), Points(pos, None, (len(pos),)), 1)[:, 0]
        return bool(_rms(places[rows] - pos) <= self.rounding)

    def forward(self, parameters: Tensor, mesh: Points, wanted: Points) -> Tensor:
        """[Q, C] of one case, whose points are ``mesh``, at the ``wanted`` points."""
        places, values = self.places_at(parameters), self.values_at(parameters)
        is_in_order = places.shape == mesh.pos.shape and _rms(places - mesh.pos) <= self.tolerance
        source = mesh if is_in_order else Points(places, None, (len(places),))
        is_same = source.pos.shape == wanted.pos.shape and source.pos.equal(wanted.pos)
        return values if is_same else interpolation(source, wanted)(values)


def _each(points: Points) -> list[Points]:
    return [Points(pos, None, (len(pos),)) for pos in points.pos.split(list(points.sizes))]


def _rms(offsets: Tensor) -> Tensor:
    return offsets.square().mean().sqrt()
