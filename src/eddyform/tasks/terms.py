"""An objective as a list of loss terms, which share one forward pass."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any

import torch
from torch import Tensor, nn

from eddyform.batch.batch import QUERIES, TARGET, Batch
from eddyform.batch.natural_units import by_field, in_physical_units
from eddyform.batch.needs import Demand, EdgeSet, Needs, needs_of, stated_needs
from eddyform.batch.spec import DataSpec
from eddyform.batch.wall_units import GEOMETRY
from eddyform.core.clock import Clock
from eddyform.core.errors import DataError, SettingError, suggest
from eddyform.core.schema import FileName, OfRole, PositiveFloat
from eddyform.core.transfer import on_device_of
from eddyform.geometry.points import PRESENT
from eddyform.models.contract import LatentModel, condition_at_target, decoded, offers_of, predict, rolls_out_in_latent
from eddyform.models.laws import without_misleading_gradients
from eddyform.quantities.declared import Quantities
from eddyform.schema.recipe import Recipe
from eddyform.tasks.losses import AreaWeighted, ElementLoss, LossNode
from eddyform.tasks.objective import Objective, Output, elements_of, trivial_prediction

TermNodes = Mapping[FileName, Annotated[Recipe, OfRole("term")] | None]

_STATISTICS = ("min", "max", "gt1", "eq0")
_DEGREES: dict[str, tuple[EdgeSet, ...]] = {
    "degree/input": ("supernodes", "to_grid", "among_inputs", "mesh"),
    "degree/output": ("from_grid",),
}


@dataclass(frozen=True)
class LatentStep:
    """The inside of one step of a ``LatentModel``: its states ``before`` and ``after``, and their conditions."""

    model: LatentModel
    condition: Tensor | None
    condition_at_target: Tensor | None
    before: Tensor
    after: Tensor


class ForwardPass:
    """The model's answer for one batch, which all terms share.

    Attributes:
        prediction: [Q, C] normalised, at ``batch.queries``.
        regions: [N, C] normalised, for each further region that the model predicts on.
        latent: The states inside the model, if a term reads them.
        shared: What one term has computed that other terms need too.
    """

    def __init__(self, model: nn.Module, batch: Batch, clock: Clock, spec: DataSpec, *, keep_latent: bool) -> None:
        self.model, self.batch, self.clock, self._spec = model, batch, clock, spec
        self.latent: LatentStep | None = None
        self.regions: dict[str, Tensor] = {}
        self.shared: dict[object, Any] = {}
        if keep_latent:
            assert isinstance(model, LatentModel)
            condition = model.condition(batch)
            at_target = condition_at_target(model, batch, condition)
            before = model.encode(batch, condition)
            self.latent = LatentStep(model, condition, at_target, before, model.process(before, batch, condition))
            self.prediction = decoded(model, self.latent.after, batch, at_target)
        else:
            self.regions = predict(model, batch)
            self.prediction = self.regions.pop(QUERIES)

    @cached_property
    def physical(self) -> dict[str, Tensor]:
        """Return the prediction in physical units, by field: [Q], or [Q, k] for a field of k components."""
        spec = self._spec
        rows = self.prediction.float()[:, -len(spec.fields) :]
        if spec.motion is None:
            values = in_physical_units(spec, self.batch, QUERIES, rows)
        else:
            values = spec.meanings[TARGET].units.decode(rows)
        return {name: columns.squeeze(1) for name, columns in by_field(spec, values).items()}

    def for_field_error(self, region: str = QUERIES) -> Tensor:
        """Return the prediction [N, C] on a ``region``, as the error of its fields may train it."""
        rows = self.prediction if region == QUERIES else self.regions[region]
        if not (rows.requires_grad and offers_of(self.model).definitions):
            return rows
        if region == QUERIES:
            return without_misleading_gradients(self._spec, rows, self.batch.target)
        return without_misleading_gradients(self._spec.regions[region], rows, self.batch.regions[region].fields[TARGET])

    def gradient(self, values: Tensor) -> Tensor:
        """Return the derivatives [Q, D] of ``values`` [Q] along the data's axes, per unit of physical length."""
        pos = self.batch.queries.pos
        if not pos.requires_grad:
            raise DataError("a term differentiates by position. Give it needs = Needs(position_gradients=True).")
        (gradient,) = torch.autograd.grad(values.sum(), pos, create_graph=True, allow_unused=True)
        if gradient is None:
            remedy = "Let the model read the positions there, or remove the term that differentiates."
            raise DataError(f"the prediction does not depend on batch.queries.pos, so it has no derivative. {remedy}")
        return self._spec.physical_gradient(gradient)


class LossTerm(ABC):
    """One named part of a loss. Its constructor's arguments are the keys of its node, and ``spec`` if it names that.

    Attributes:
        needs: What it asks of a batch, as a model does.
        by_field: Its sums have a column for each predicted channel, so that it can be split.
        reads_latent: It needs ``ForwardPass.latent``.
        may_score_regions: It may be what trains the fields of a further region, as a user's term can.
        scored_result: The result among the quantities that it trains, if any.
        is_replayable: It keeps no state and reads the clock only as ``phase`` says, so a CUDA graph can replay it.
    """

    needs: Needs = Needs()
    by_field: bool = False
    reads_latent: bool = False
    may_score_regions: bool = True
    scored_result: str | None = None
    is_replayable: bool = False

    @abstractmethod
    def __call__(self, forward: ForwardPass) -> Tensor:
        """Return the loss [B], summed over each sample's elements."""

    def counts(self, batch: Batch) -> Tensor:
        """Return how many elements [B] each sample's sum covers. The default is the number of queries."""
        return torch.tensor(batch.queries.sizes)

    def phase(self, clock: Clock) -> object:
        """Return what the term takes from the clock."""
        return None

    def check(self, model: nn.Module, spec: DataSpec) -> None:
        """Raise ``SettingError`` if the term cannot be computed for this model on this dataset."""


@dataclass(frozen=True, kw_only=True)
class TermSettings:
    """The keys that every entry of the trainer's ``terms`` takes."""

    weight: PositiveFloat = 1.0


class PredictionError(LossTerm):
    """The loss of the prediction against the target, which every built-in objective begins with."""

    is_replayable = True

    def __init__(self, loss: ElementLoss) -> None:
        self._loss = loss

    def __call__(self, forward: ForwardPass) -> Tensor:
        return self.sums(self.errors(forward.for_field_error(), forward.batch), forward)

    def errors(self, prediction: Tensor, batch: Batch) -> Tensor:
        return self._loss.on_points(prediction, batch.target, batch)

    def sums(self, errors: Tensor, forward: ForwardPass) -> Tensor:
        return forward.batch.queries.sum_per_sample(errors)

    def counts(self, batch: Batch) -> Tensor:
        return elements_of(batch)

    def mean(self, prediction: Tensor, batch: Batch) -> Tensor:
        """Return the loss per sample [B] of any ``prediction``."""
        return batch.queries.mean_per_sample(self.errors(prediction, batch).mean(dim=1))


class Reconstruction(LossTerm):
    """A term for which the encoder's state and the latent's stand in for each other. ``key`` switches it on."""

    reads_latent = is_replayable = True
    decodes_input = False
    key: str

    def __init__(self, loss: ElementLoss, detach: bool = False) -> None:
        self._loss, self._detach = loss, detach

    def check(self, model: nn.Module, spec: DataSpec) -> None:
        if not spec.history:
            raise SettingError(self.key, "is for data that changes in time. Remove it.")
        if not rolls_out_in_latent(model):
            raise SettingError(self.key, "needs a model whose encoder and latent give tokens of the same width.")
        if self.decodes_input and stated_needs(model).frame_at_queries:
            message = "a decoder with point_skip or residual_output is given the frame it should reconstruct."
            raise SettingError(self.key, f"{message} Switch off this term, or those.")


class RegionError(LossTerm):
    """The loss of the fields that are predicted on a further ``region``; by default their squared error."""

    may_score_regions = False  # but the one that it names
    is_replayable = True

    def __init__(self, *, region: str, loss_function: LossNode | None = None) -> None:
        self.region, self._loss = region, ElementLoss(loss_function)

    def __call__(self, forward: ForwardPass) -> Tensor:
        if self.region not in forward.regions:
            name = type(forward.model).__name__
            custom = f"a model of your own, which returns a dict with '{QUERIES}' and '{self.region}'"
            raise DataError(f"{name} predicts nothing on '{self.region}'. That takes slice_model, or {custom}.")
        points, prediction = forward.batch.regions[self.region], forward.for_field_error(self.region)
        target = points.fields[TARGET]
        if prediction.shape != target.shape:
            problem = f"the model returned shape {tuple(prediction.shape)} on '{self.region}'"
            raise DataError(f"{problem}, which has {tuple(target.shape)}.")
        on_region = replace(forward.batch.with_queries(points), target=target)
        return points.sum_per_sample(self._loss.on_points(prediction, target, on_region).sum(dim=1))

    def counts(self, batch: Batch) -> Tensor:
        points = batch.regions[self.region]
        return torch.tensor(points.sizes) * points.fields[TARGET].shape[1]

    def check(self, model: nn.Module, spec: DataSpec) -> None:
        if self.region not in predicted_regions(spec):
            hint = suggest(self.region, predicted_regions(spec))
            raise SettingError("terms", f"nothing is predicted on a region '{self.region}'. {hint}")


class TermObjective(Objective):
    """The sum of the ``main`` term, called ``main_name``, the built-in ``others``, and the run file's ``nodes``.

    The nodes are built once ``spec`` is known. Until then the objective has only their names and their needs.
    """

    def __init__(
        self,
        main_name: str,
        main: PredictionError,
        others: Mapping[str, tuple[LossTerm, float]],
        nodes: TermNodes,
        loss: ElementLoss,
        spec: DataSpec | None,
    ) -> None:
        self._main_name, self._main, self._loss, self._spec = main_name, main, loss, spec
        listed = {name: recipe for name, recipe in nodes.items() if recipe is not None}
        for name in listed:
            if name in (main_name, *others, "total", "rollout") or "." in name:
                raise SettingError("terms", f"the name '{name}' is taken or has a dot in it. Choose another.")
        self._others = {name: term for name, (term, weight) in others.items() if weight > 0}
        self.weights = {main_name: 1.0} | {name: others[name][1] for name in self._others}
        self.weights |= {name: recipe.common_setting("weight") or 1.0 for name, recipe in listed.items()}
        self.needs = needs_of([recipe.target for recipe in listed.values()])
        if spec is not None:
            self._others |= {name: recipe.build({"spec": spec}) for name, recipe in listed.items()}
            self.needs = needs_of(self._others.values())
        self._terms = {main_name: main, **self._others}
        self.by_field = tuple(name for name, term in self._terms.items() if term.by_field)
        self._statistics_keys = [f"loss_stats/{main_name}/{name}" for name in _STATISTICS]
        self.info_keys = (*_DEGREES, *self._statistics_keys)
        self.demand = Demand(areas=isinstance(loss.function, AreaWeighted))

    def check(self, model: nn.Module, spec: DataSpec) -> None:
        terms = self._others.values()
        for term in terms:
            term.check(model, spec)
        for name in Quantities(spec).results:
            if not any(term.scored_result == name for term in terms):
                remedy = f"Add one with {{kind: quantity_error, quantity: {name}}}, or remove it from quantities."
                raise SettingError("terms", f"no term scores the result '{name}'. {remedy}")
        scored = {term.region for term in terms if isinstance(term, RegionError)}
        for name in predicted_regions(spec):
            if name not in scored and not any(term.may_score_regions for term in terms):
                remedy = f"Add {name}: {{kind: region_error, region: {name}}}, or give the region fields: []."
                raise SettingError("terms", f"no term scores what is predicted on '{name}'. {remedy}")

    def counts(self, batch: Batch) -> dict[str, Tensor]:
        return {name: term.counts(batch).cpu() for name, term in self._terms.items()}

    def phase(self, clock: Clock) -> object | None:
        terms = self._terms.values()
        return [term.phase(clock) for term in terms] if all(term.is_replayable for term in terms) else None

    def field_loss(self, prediction: Tensor, target: Tensor, batch: Batch) -> Tensor:
        return self._loss.on_points(prediction, target, batch)

    def baselines(self, batch: Batch) -> dict[str, Tensor]:
        trivial = trivial_prediction(batch)
        return {} if trivial is None else {trivial[0]: self._main.mean(trivial[1], batch)}

    def forward(self, model: nn.Module, batch: Batch, clock: Clock) -> Output:
        assert self._spec is not None, "the run builds its objective again once it knows the data"
        if self.demand.lookahead > 1:  # all steps share what follows from the positions
            batch = replace(batch, memo={})
        if self.needs.position_gradients:
            batch = _with_walls_by_position(batch, self._spec)
        keep_latent = any(term.reads_latent for term in self._others.values())
        forward = ForwardPass(model, batch, clock, self._spec, keep_latent=keep_latent)
        errors = self._main.errors(forward.for_field_error(), batch)
        sums = {self._main_name: self._main.sums(errors, forward)}
        sums |= {name: term(forward) for name, term in self._others.items()}
        return Output(sums, self._describe(batch, errors.detach()), forward.prediction, forward.regions)

    def _describe(self, batch: Batch, errors: Tensor) -> dict[str, Tensor]:
        marks = torch.stack([errors > 1, errors == 0], dim=-1).float().reshape(len(errors), -1, 2).mean(dim=1)
        present = batch.queries.fields.get(PRESENT)
        shares = marks.mean(dim=0) if present is None else (marks * present[:, None]).sum(dim=0) / present.sum()
        info = dict(zip(self._statistics_keys, (*errors.aminmax(), *shares), strict=True))
        for key, names in _DEGREES.items():
            edges = next((batch.edges[name] for name in names if name in batch.edges), None)
            if edges is None or edges.present is None:
                info[key] = on_device_of(errors, len(edges.senders) / batch.count(edges.joins[0]) if edges else 0.0)
            else:
                info[key] = edges.present.sum() / batch.count(edges.joins[0])
        return info


def _with_walls_by_position(batch: Batch, spec: DataSpec) -> Batch:
    """Make the queries' wall features depend on their positions, so that a derivative follows those too."""
    queries = batch.queries
    if spec.walls is None or GEOMETRY not in queries.fields:
        return batch
    geometry = spec.walls.differentiable(queries.fields[GEOMETRY], spec.locate(queries.pos))
    return replace(batch, queries=replace(queries, fields={**queries.fields, GEOMETRY: geometry}))


def predicted_regions(spec: DataSpec) -> list[str]:
    return [name for name, region in spec.regions.items() if region.fields]
