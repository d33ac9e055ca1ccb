"""Loss terms that a run file can add: what the fields must satisfy in physical units, and the error of a quantity."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Annotated, Any

import torch
from torch import Tensor, nn

from eddyform.batch.batch import QUERIES, Batch
from eddyform.batch.natural_units import in_physical_units, parameters_of
from eddyform.batch.needs import Needs, stated_needs
from eddyform.batch.spec import DataSpec
from eddyform.batch.wall_units import GEOMETRY
from eddyform.core.errors import Problem, SettingError, suggest
from eddyform.core.schema import CheckedBy, at_most_one
from eddyform.fields.formula import Formula, computed, formula_problems, parameters_in, written_name
from eddyform.models.contract import FittedModel
from eddyform.quantities.declared import Quantities
from eddyform.quantities.in_batches import RESULTS, are_known, natural_units, quantities_in, targets_of
from eddyform.quantities.quantity import channels_of_field, require_width
from eddyform.tasks.losses import AbsoluteError, ElementLoss, LossNode
from eddyform.tasks.terms import ForwardPass, LossTerm, predicted_regions

_AXES = "xyz"


def _problems_of_equation(formula: Any) -> Iterable[Problem]:
    return formula_problems(formula, {"d": lambda values, axis, *more: values, "laplacian": lambda values: values})


Equation = Annotated[str, CheckedBy("a formula of the fields and their derivatives", _problems_of_equation)]


class Residual(LossTerm):
    """The mean square of a ``formula`` that should be zero at the queries, such as `laplacian(u) + k**2 * u - source`.

    It reads the channels of the fields and input fields, the parameters, and x, y and z. `d(u, x)` is a derivative,
    `d(u, x, y)` a second one, and `laplacian(u)` the sum of those along each axis.
    """

    needs = Needs(position_gradients=True)
    may_score_regions = False
    is_replayable = True

    def __init__(self, *, spec: DataSpec, formula: Equation, loss_function: LossNode | None = None) -> None:
        self._spec, self._formula, self._loss = spec, formula, ElementLoss(loss_function)
        _check_names("formula", formula, _known_names(spec, spec))
        if not set(parameters_in(formula)) & set(spec.fields):
            raise SettingError("formula", f"reads no predicted field. {suggest('', spec.fields)}")
        stand_ins = {name: torch.ones(1) for name in _known_names(spec, spec)}
        try:
            self._computed(stand_ins, lambda values: values[:, None].expand(-1, spec.ndim))
        except ValueError as error:
            raise SettingError("formula", str(error)) from error

    def __call__(self, forward: ForwardPass) -> Tensor:
        residuals = self._computed(_values_at(self._spec, forward, QUERIES), partial(_gradient, forward))
        return forward.batch.queries.sum_per_sample(_losses(self._loss, residuals[:, None]))

    def check(self, model: nn.Module, spec: DataSpec) -> None:
        _require_training(model)
        if stated_needs(model).frame_at_queries:
            problem = "a decoder with point_skip or residual_output reads the input frame, whose derivative is unknown"
            raise SettingError("terms", f"{problem}. Switch off those, or the term that differentiates.")

    def _computed(self, names: Mapping[str, Tensor], gradient: Callable[[Tensor], Tensor]) -> Tensor:
        letters = _AXES[: self._spec.ndim]
        axes = [names[letter] for letter in letters]

        def derivative(values: Tensor, *along: Tensor) -> Tensor:
            for wanted in along:
                matches = [wanted is axis for axis in axes]
                if not isinstance(values, Tensor) or not any(matches):
                    raise ValueError(f"d takes a field and then axes, as in d(u, x). The data has {letters}")
                values = gradient(values)[:, matches.index(True)]
            return values

        def laplacian(values: Tensor) -> Tensor:
            first = gradient(values)
            return torch.stack([gradient(first[:, axis])[:, axis] for axis in range(self._spec.ndim)]).sum(dim=0)

        return computed(self._formula, names, axes[0], {"d": derivative, "laplacian": laplacian})


class Divergence(Residual):
    """The mean square of the divergence of the vector ``field`` at the queries, as in an incompressible flow."""

    def __init__(self, *, spec: DataSpec, field: str, loss_function: LossNode | None = None) -> None:
        require_width(spec, "field", field, spec.ndim)
        pairs = zip(channels_of_field(spec, "field", field), _AXES, strict=False)
        formula = " + ".join(f"d({written_name(channel)}, {axis})" for channel, axis in pairs)
        super().__init__(spec=spec, formula=formula, loss_function=loss_function)


class BoundaryValue(LossTerm):
    """The mean square of ``field`` less its ``value``, on a predicted ``region`` or ``where`` a flag has some value.

    ``value`` is a formula of the parameters and of x, y and z, or one for each component. ``where`` is such as
    `{bc_type: 1}`, and chooses among the queries. Without either it is on those that lie on the walls.
    """

    rules = (at_most_one("region", "where"),)
    is_replayable = True

    def __init__(
        self,
        *,
        spec: DataSpec,
        field: str,
        value: Formula | Sequence[Formula] = 0.0,
        region: str | None = None,
        where: Mapping[str, int] | None = None,
        loss_function: LossNode | None = None,
    ) -> None:
        predicted = predicted_regions(spec)
        self._wall_column = None
        if region is None and not where:
            if spec.walls is None or not spec.walls.has_points_on_walls:
                raise SettingError("region", "is missing, and no query lies on a wall. Give it, or a flag under where.")
            self._wall_column = spec.walls.meaning.channels.index("wall")
        if region is not None and region not in predicted:
            hint = suggest(region, predicted) if predicted else "Leave it out for the walls, or give where."
            raise SettingError("region", f"nothing is predicted on a region '{region}'. {hint}")
        region_spec = spec if region is None else spec.regions[region]
        self._spec, self._region, self._loss = spec, region or QUERIES, ElementLoss(loss_function)
        self.may_score_regions = region is not None
        channels = channels_of_field(region_spec, "field", field)
        values = [value] * len(channels) if isinstance(value, str | int | float) else value
        if len(values) != len(channels):
            raise SettingError("value", f"needs one formula, or one for each of {', '.join(channels)}.")
        for formula in values:
            _check_names("value", formula, _known_names(spec, region_spec))
        self._values = dict(zip(channels, values, strict=True))
        self._flags = {name: _number_of_label(spec, name, label) for name, label in (where or {}).items()}

    def __call__(self, forward: ForwardPass) -> Tensor:
        names, batch = _values_at(self._spec, forward, self._region), forward.batch
        errors = [names[channel] - computed(value, names, names[channel]) for channel, value in self._values.items()]
        losses = _losses(self._loss, torch.stack(errors, dim=1))
        return batch.points(self._region).sum_per_sample(losses * self._chosen(batch))

    def counts(self, batch: Batch) -> Tensor:
        return batch.points(self._region).sum_per_sample(self._chosen(batch).long()) * len(self._values)

    def check(self, model: nn.Module, spec: DataSpec) -> None:
        _require_training(model)

    def _chosen(self, batch: Batch) -> Tensor:
        """Mark [N] the points that count."""
        points = batch.points(self._region)
        chosen = torch.ones_like(points.pos[:, 0], dtype=torch.bool)
        if self._wall_column is not None:
            chosen = points.fields[GEOMETRY][:, self._wall_column] > 0.5
        for name, number in self._flags.items():
            chosen = chosen & (points.fields[name] == number)
        return chosen


def _require_training(model: nn.Module) -> None:
    if isinstance(model, FittedModel):
        raise SettingError("terms", "pod_model is fitted to data alone, so a physics term would do nothing. Remove it.")


def _values_at(spec: DataSpec, forward: ForwardPass, region: str) -> dict[str, Tensor]:
    """Return the physical values [N] of each name that a formula may read at the points of a region."""
    batch, points = forward.batch, forward.batch.points(region)
    region_spec = spec if region == QUERIES else spec.regions[region]
    rows = forward.prediction if region == QUERIES else forward.regions[region]
    names = {name: values.float()[points.batch_index] for name, values in parameters_of(spec, batch).items()}
    if points.features is not None:
        names.update(zip(region_spec.input_fields, region_spec.input_normalizer.decode(points.features).T, strict=True))
    names.update(zip(region_spec.fields, in_physical_units(spec, batch, region, rows.float()).T, strict=True))
    return names | dict(zip(_AXES, spec.locate(points.pos).float().unbind(dim=1), strict=False))


def _gradient(forward: ForwardPass, values: Tensor) -> Tensor:
    """Return the gradient [Q, D], also of values that are constant, as a linear model's derivative is."""
    return forward.gradient(values + 0 * forward.batch.queries.pos.square().sum(dim=1))


def _losses(loss: ElementLoss, errors: Tensor) -> Tensor:
    """Return the loss [N] of ``errors`` [N, k], summed over the components."""
    return loss.on_states(errors, torch.zeros_like(errors)) * errors.shape[1]


def _known_names(spec: DataSpec, region: DataSpec) -> list[str]:
    if spec.motion is not None:
        raise SettingError("kind", "is for fields on a mesh, and the dataset has particles. Remove this term.")
    return [*region.fields, *region.input_fields, *spec.parameters, *_AXES[: spec.ndim]]


def _check_names(key: str, formula: str | float, known: Sequence[str]) -> None:
    for name in parameters_in(formula):
        if name not in known:
            raise SettingError(key, f"'{name}' is no channel, parameter or axis. {suggest(name, known)}")
        if known.count(name) > 1:
            raise SettingError(key, f"'{name}' is more than one of a channel, a parameter and an axis. Rename one.")


def _number_of_label(spec: DataSpec, name: str, label: int) -> int:
    if name not in spec.categories:
        raise SettingError("where", f"the dataset has no category '{name}'. {suggest(name, spec.categories)}")
    labels = list(spec.category_labels.get(name, range(spec.categories[name])))
    if label not in labels:
        raise SettingError("where", f"{name} is never {label} in training. {suggest('', labels)}")
    return labels.index(label)


class QuantityError(LossTerm):
    """The loss of one column of the dataset's ``quantities``, such as `body/drag`; by default its absolute error.

    The error of a result is in its deviation among the training cases. The error of any other quantity is in the
    change that an error of one deviation in its fields can cause, so a weight of 1 pulls as hard as the fields do,
    even on a force that is zero by symmetry. Where a sample has only some points of a region, the truth is computed
    from those too.
    """

    may_score_regions = False
    is_replayable = True

    def __init__(self, *, spec: DataSpec, quantity: str, loss_function: LossNode | None = None) -> None:
        self._declared, self._column = Quantities(spec), quantity
        self._loss = ElementLoss(loss_function or AbsoluteError())
        columns = self._declared.columns
        if spec.history:
            raise SettingError("quantity", "a quantity is a loss term for steady data only. Remove this term.")
        if quantity not in columns:
            hint = suggest(quantity, columns) if columns else "Declare it under quantities."
            raise SettingError("quantity", f"the dataset has no quantity with the column '{quantity}'. {hint}")
        self.scored_result = quantity if quantity in self._declared.results else None

    def __call__(self, forward: ForwardPass) -> Tensor:
        declared, batch, column = self._declared, forward.batch, self._column
        if self.scored_result is not None and RESULTS in forward.regions:  # which is normalised already
            place = list(declared.results).index(column)
            predicted, true = forward.regions[RESULTS][:, place], targets_of(batch)[RESULTS][:, place]
        else:
            unit = natural_units(declared, batch, [column])[:, 0] * declared.spec.sensitivities.get(column, 1.0)
            predicted, true = (columns[column] / unit for columns in self._predicted_and_true(forward))
        return self._loss.on_states(predicted[:, None], true[:, None]) * are_known(declared, batch, column)

    def counts(self, batch: Batch) -> Tensor:
        return are_known(self._declared, batch, self._column).long()

    def _predicted_and_true(self, forward: ForwardPass) -> list[dict[str, Tensor]]:
        """Compute all columns of the quantity once, since the terms for its other columns need them too."""
        name, batch = self._declared.columns[self._column], forward.batch
        key = (QuantityError, name)
        if key not in forward.shared:
            predicted = {QUERIES: forward.prediction, **forward.regions}
            both = ({region: rows.float() for region, rows in predicted.items()}, targets_of(batch))
            forward.shared[key] = [quantities_in(self._declared, batch, fields, [name]) for fields in both]
        return forward.shared[key]
