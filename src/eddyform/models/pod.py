"""Proper orthogonal decomposition with a regression of its coefficients: no network, and fitted in one go."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from eddyform.batch.batch import QUERIES, Batch
from eddyform.batch.needs import Needs
from eddyform.batch.spec import DataSpec
from eddyform.core.errors import DataError, SettingError
from eddyform.geometry.points import Points
from eddyform.geometry.search.nearest import interpolation, nearest
from eddyform.layers.regression import ModalRegression
from eddyform.models.contract import Offers, parameters_to_read, require_steady
from eddyform.models.laws import directions_in, lawful
from eddyform.quantities.declared import Quantities
from eddyform.quantities.in_batches import KNOWN, RESULTS, targets_of

_ROUNDING = 1e-5  # of the domain's side, or of a field's deviation
_LEAST_SHIFT = 0.01  # of the spread between the cases, which allows for parameters with three digits
_FARTHEST = 4  # times the spread between the cases: how far one's points may be from the mean of all
_UNEXPLAINED, _NEGLIGIBLE = 0.25, 0.005  # of the spread between the cases, and of a field's deviation


def varying_parameters(spec: DataSpec) -> tuple[str, ...]:
    return tuple(name for name in spec.parameters if len(set(spec.ranges.get(name, (0, 1)))) > 1)


def parameter_rows(batch: Batch, names: Sequence[str]) -> Tensor:
    """Return the standardised parameters [B, P]."""
    if not names:
        return batch.target.new_zeros(len(batch), 0)
    return torch.stack([batch.conditions[name] for name in names], dim=1)


class PodModel(nn.Module):
    """Each field as POD modes, whose coefficients are regressed on the case's ``parameters``, by default all.

    It is for steady cases that share a mesh, whose points may move with the parameters. It reads neither the shape
    nor input fields. It is fitted before the run starts, so it takes no optim, and the trainer `max_updates: 0`.
    """

    needs = Needs()

    def __init__(self, *, spec: DataSpec, parameters: Sequence[str] | None = None) -> None:
        super().__init__()
        require_steady(spec)
        self.parameter_names = varying_parameters(spec) if parameters is None else parameters_to_read(spec, parameters)
        if not self.parameter_names:
            raise SettingError("parameters", "there are none that vary, and it reads nothing else. Use slice_model.")
        self._spec, self._not_loads = spec, [name for name in self.parameter_names if name not in spec.load_parameters]
        self.needs = Needs(parameters=tuple(dict.fromkeys((*self.parameter_names, *spec.load_parameters))))
        self.offers = Offers(optional_regions=tuple(spec.regions), superposition=True, definitions=True)
        specs = {QUERIES: spec, **spec.regions}
        self.by_region = {name: _RegionModes(region, spec.extent) for name, region in specs.items() if region.fields}
        self._results = [ModalRegression() for _ in Quantities(spec).results]
        self.regions, self.results = nn.ModuleList(self.by_region.values()), nn.ModuleList(self._results)

    def fit(self, cases: Sequence[Batch]) -> None:
        """Fit the modes and their regressions. Each of the ``cases`` is a sample of all its points."""
        parameters = torch.cat([parameter_rows(case, self.parameter_names) for case in cases])
        of_fields = torch.cat([self.rows_for_fields(case) for case in cases])
        targets = [targets_of(case) for case in cases]
        for name, modes in self.by_region.items():
            places = [case.points(name).pos for case in cases]
            counts = {len(pos) for pos in places}
            if len(counts) > 1:
                problem = f"the cases have from {min(counts)} to {max(counts)} points"
                raise DataError(f"pod_model needs cases that share a mesh, but {problem}. Use slice_model.")
            modes.fit(parameters, torch.stack(places), of_fields, torch.stack([target[name] for target in targets]))
        for column, regression in enumerate(self._results):
            known = torch.cat([case.regions[RESULTS].fields[KNOWN][:, column] for case in cases])
            values = torch.cat([target[RESULTS][:, column, None] for target in targets])
            regression.fit(parameters[known], values[known])

    def complete_weights(self, weights: Mapping[str, Tensor], origin: str) -> dict[str, Tensor]:
        """A stored model may lack the residuals, which only sharpen the checks of a mesh."""
        return {**{name: torch.zeros(0) for name in self.state_dict() if name.endswith(".residuals")}, **weights}

    def rows_for_fields(self, batch: Batch) -> Tensor:
        """Return what the fields are regressed on: the parameters [B, P], with the loads last and as directions."""
        rows = parameter_rows(batch, self._not_loads)
        return torch.cat([rows, directions_in(self._spec, batch)], dim=1) if self._spec.loads else rows

    def cross_validation_error(self) -> float:
        """Return the fields' mean error for a case that is left out, as a share of their deviation in training."""
        fields = [field for modes in self.by_region.values() for field in modes.free_fields]
        errors = [float(field.error) for field in fields if field.spread > _ROUNDING]
        return sum(errors) / max(len(errors), 1)

    def explains_the_cases(self) -> bool:
        """Return whether the parameters account for most of how the cases' shapes and fields differ."""
        regions = self.by_region.values()
        has_shapes = all(modes.places.error <= modes.rounding + _UNEXPLAINED * modes.places.spread for modes in regions)
        fields = [field for modes in regions for field in modes.free_fields]
        return has_shapes and bool(sum(field.error - _UNEXPLAINED * field.spread - _NEGLIGIBLE for field in fields) < 0)

    @property
    def has_moving_points(self) -> bool:
        return any(modes.moves for modes in self.by_region.values())

    def row_of(self, conditions: Mapping[str, Tensor]) -> Tensor:
        """Return the standardised parameters [P] under the ``conditions`` of one case."""
        return torch.cat([conditions[name] for name in self.parameter_names])

    def was_fitted_on(self, given: Mapping[str, Tensor], conditions: Mapping[str, Tensor]) -> bool:
        """Return whether the points ``given`` [N, D] by region are its mesh, under one case's ``conditions``."""
        parameters = self.row_of(conditions)
        regions = [(modes, given[name]) for name, modes in self.by_region.items() if name in given]
        return all(modes.is_own_mesh(parameters.to(pos.device), pos) for modes, pos in regions)

    def moves(self, given: Mapping[str, Tensor]) -> bool:
        """Return whether some regions move with the parameters, and the points ``given`` [N, D] are theirs."""
        moving = {name: modes for name, modes in self.by_region.items() if modes.moves and name in given}
        return bool(moving) and all(modes.has_points(given[name]) for name, modes in moving.items())

    def moving_places(self, conditions: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Return the positions [N, D] of each region that moves, under the ``conditions`` of one case."""
        parameters = self.row_of(conditions)
        moving = {name: modes for name, modes in self.by_region.items() if modes.moves}
        return {name: modes.places_at(parameters.to(modes.places.mean.device)) for name, modes in moving.items()}

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        """Return [N, C] for the queries and each predicted region that the batch has, and [B, R] for the results.

        On another mesh it interpolates, which will do for a score. A prediction first asks ``was_fitted_on``.
        """
        parameters, predictions = parameter_rows(batch, self.parameter_names), {}
        of_fields = self.rows_for_fields(batch)
        for name, modes in self.by_region.items():
            if name not in batch.point_sets:
                continue
            asked = batch.points(name)
            meshes = batch.inputs if name == QUERIES else asked
            cases = zip(
                parameters, of_fields, meshes.pos.split(meshes.sizes), asked.pos.split(asked.sizes), strict=True
            )
            predictions[name] = torch.cat([modes(*case) for case in cases])
        return lawful(self._spec, batch, predictions) | self.results_at(parameters)

    def results_at(self, parameters: Tensor) -> dict[str, Tensor]:
        """Return the results [B, R] for ``parameters`` [B, P] under ``RESULTS``, or nothing if there are none."""
        if not self.results:
            return {}
        return {RESULTS: torch.cat([regression(parameters) for regression in self.results], dim=1).float()}


class _RegionModes(nn.Module):
    """The positions and each field of one region, as functions of the parameters."""

    def __init__(self, spec: DataSpec, extent: float) -> None:
        super().__init__()
        self._columns = [list(map(spec.fields.index, channels)) for channels in spec.grouped(spec.fields).values()]
        self.rounding, self._ndim = _ROUNDING * extent, spec.ndim
        self.places = ModalRegression()
        self.by_field = [ModalRegression(len(spec.loads)) for _ in self._columns]
        named = zip(spec.grouped(spec.fields), self.by_field, strict=True)
        self.free_fields = [field for name, field in named if name not in spec.definitions]
        self.fields = nn.ModuleList(self.by_field)

    def fit(self, parameters: Tensor, places: Tensor, of_fields: Tensor, values: Tensor) -> None:
        """Fit the ``places`` [M, N, D] and the ``values`` [M, N, C] of M cases."""
        self.places.fit(parameters, places.flatten(1))
        for field, columns in zip(self.by_field, self._columns, strict=True):
            field.fit(of_fields, values[..., columns].flatten(1))

    @property
    def moves(self) -> bool:
        return bool(self.places.spread > self.rounding)

    def has_points(self, pos: Tensor) -> bool:
        """Return whether ``pos`` [N, D] are the region's points in their order, for any parameters."""
        mean, modes = self.places.mean.cpu(), self.places.modes.cpu().double()
        if pos.numel() != len(mean) or _rms(offsets := pos.flatten() - mean) > _FARTHEST * self.places.spread.cpu():
            return False
        return bool(_rms(offsets - modes.T @ (modes @ offsets)) <= self._least_shift)

    @property
    def _least_shift(self) -> float:
        """How far the points must be from their places to be those of another shape."""
        return self.rounding + float(5 * self.places.error + _LEAST_SHIFT * self.places.spread)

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
        return places.shape == pos.shape and bool(self.are_in_order(places, pos) or self.are_among(places, pos))

    def expected_places(self, parameters: Tensor, pos: Tensor) -> Tensor | None:
        """Return [N, D] where the ``parameters`` put the points, if they move and ``pos`` has them in their order."""
        places = self.places_at(parameters.to(self.places.mean.device)).cpu()
        return places if self.moves and places.shape == pos.shape and self.are_in_order(places, pos) else None

    def is_shifted(self, places: Tensor, pos: Tensor) -> bool:
        """Return whether the points ``pos`` [N, D] are off their ``places`` as other parameters would put them."""
        return bool(_rms(places - pos) > self._least_shift)

    def are_in_order(self, places: Tensor, pos: Tensor) -> Tensor:
        """Return whether [] the points ``pos`` [N, D] are near their expected ``places`` [N, D], row by row."""
        return _rms(places - pos) <= self.rounding + (5 * self.places.error).maximum(self.places.spread / 10)

    def are_among(self, places: Tensor, pos: Tensor) -> Tensor:
        """Return whether [] each of the points ``pos`` [N, D] is one of the ``places`` [M, D], up to rounding."""
        return _rms(places[nearest(_as_points(places), _as_points(pos), 1)[:, 0]] - pos) <= self.rounding

    def forward(self, parameters: Tensor, of_fields: Tensor, mesh: Tensor, wanted: Tensor) -> Tensor:
        """Return the fields [Q, C] at ``wanted`` [Q, D], for one case whose points are ``mesh`` [N, D]."""
        places, values = self.places_at(parameters), self.values_at(of_fields)
        if places.shape == mesh.shape and self.are_in_order(places, mesh):
            places = mesh
        if places.shape == wanted.shape and places.equal(wanted):
            return values
        return interpolation(_as_points(places), _as_points(wanted))(values)


def _as_points(pos: Tensor) -> Points:
    return Points(pos, None, (pos.shape[0],))


def _rms(offsets: Tensor) -> Tensor:
    return offsets.square().mean().sqrt()
