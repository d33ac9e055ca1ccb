"""Predict the next frame of a field on a fixed mesh."""

from dataclasses import dataclass, replace
from typing import Annotated, ClassVar

from torch import Tensor, nn

from eddyform.core.clock import Clock
from eddyform.core.errors import DataError, SettingError
from eddyform.core.schema import (
    NonNegativeFloat,
    NonNegativeInt,
    OfRole,
    PositiveFloat,
    PositiveInt,
    exactly_one,
    needs,
)
from eddyform.data.batch import SUPERNODE_EDGES, Batch
from eddyform.data.dataset import DataSpec
from eddyform.data.neighbours import RadiusSearch, Selection
from eddyform.data.supernodes import connect_supernodes
from eddyform.models.surrogate import Surrogate
from eddyform.tasks.losses import Loss, SquaredError
from eddyform.tasks.objective import Objective, Output

PREDICTION, DECODING, ENCODING = "x_hat", "prev_x_hat", "dynamics_hat"
_STATISTICS = ("min", "max", "gt1", "eq0")


@dataclass(frozen=True, kw_only=True)
class Moment:
    """A point in training, by one of its counters."""

    epoch: NonNegativeInt | None = None
    update: NonNegativeInt | None = None
    sample: NonNegativeInt | None = None

    rules: ClassVar = (exactly_one("epoch", "update", "sample"),)


class EulerianObjective(Objective):
    """Next-frame prediction (``x_hat``), with two optional terms that make latent rollouts possible.

    ``prev_x_hat`` decodes the encoder's tokens back to the input frame. ``dynamics_hat`` encodes the prediction
    again and compares that with the processed tokens. From ``mask_loss_start_checkpoint`` on, elements whose
    training loss exceeds ``mask_loss_threshold`` count as zero.
    """

    by_field = (PREDICTION, DECODING)
    baseline_names = ("persistence",)
    rules = (
        needs("radius_graph_max_num_neighbors", "radius_graph_r"),
        needs("mask_loss_start_checkpoint", "mask_loss_threshold"),
    )

    def __init__(
        self,
        *,
        loss_function: Annotated[Loss, OfRole("loss")] | None = None,
        radius_graph_r: PositiveFloat | None = None,
        radius_graph_max_num_neighbors: PositiveInt | None = None,
        radius_graph_selection: Selection = "uniform",
        reconstruct_prev_x_weight: NonNegativeFloat = 0.0,
        reconstruct_dynamics_weight: NonNegativeFloat = 0.0,
        detach_reconstructions: bool = False,
        reconstruct_from_target: bool = False,
        mask_loss_threshold: PositiveFloat | None = None,
        mask_loss_start_checkpoint: Moment | None = None,
    ) -> None:
        weights = {PREDICTION: 1.0, DECODING: reconstruct_prev_x_weight, ENCODING: reconstruct_dynamics_weight}
        self.weights = {term: weight for term, weight in weights.items() if weight > 0}
        self.info_keys = ("degree/input", *(f"loss_stats/{PREDICTION}/{name}" for name in _STATISTICS))
        self._loss = loss_function or SquaredError()
        self._search = None
        if radius_graph_r is not None:
            self._search = RadiusSearch(radius_graph_r, radius_graph_max_num_neighbors, radius_graph_selection)
        self._detach = detach_reconstructions
        self._encode_target = reconstruct_from_target
        self._mask_threshold = mask_loss_threshold
        self._mask_start = mask_loss_start_checkpoint or Moment(update=0)

    def check(self, model: nn.Module, spec: DataSpec) -> None:
        for term, key in ((DECODING, "reconstruct_prev_x_weight"), (ENCODING, "reconstruct_dynamics_weight")):
            if term not in self.weights:
                continue
            if not (isinstance(model, Surrogate) and model.has_closed_latent_space):
                raise SettingError(key, "needs a model whose encoder and latent give tokens of the same width.")
            if term == DECODING and getattr(model.decoder, "reads_query_values", False):
                message = "a decoder with point_skip or residual_output is given the frame it should reconstruct."
                raise SettingError(key, f"{message} Set this to 0, or switch those off.")
            if term == ENCODING and not spec.queries_are_inputs:
                raise SettingError(key, "needs couple_query_with_input: true on the dataset.")

    def prepare(self, batch: Batch) -> Batch:
        return batch if self._search is None else connect_supernodes(batch, self._search)

    def field_loss(self, prediction: Tensor, target: Tensor) -> Tensor:
        if prediction.shape != target.shape:
            raise DataError(f"the model returned shape {tuple(prediction.shape)} for {tuple(target.shape)} targets.")
        return self._loss(prediction.float(), target.float())

    def counts(self, batch: Batch) -> dict[str, Tensor]:
        counts = super().counts(batch)
        if DECODING in counts:
            counts[DECODING] = counts[DECODING] * _has_previous(batch).cpu()
        if ENCODING in counts:
            counts[ENCODING] = _has_next(batch).cpu().long()
        return counts

    def baselines(self, batch: Batch) -> dict[str, Tensor]:
        if batch.queries.values is None:
            return {}
        errors = self.field_loss(_newest_frame(batch), batch.target)
        return {"persistence": batch.queries.mean_per_sample(errors.mean(dim=1))}

    def forward(self, model: nn.Module, batch: Batch, clock: Clock) -> Output:
        sums: dict[str, Tensor] = {}
        if len(self.weights) == 1:
            prediction = model(batch)
        else:
            assert isinstance(model, Surrogate)
            prediction, sums = self._reconstruct(model, batch)
        errors = self.field_loss(prediction, batch.target)
        info = _describe(batch, errors.detach())
        start = self._mask_start
        first_masked = clock.earliest(epoch=start.epoch, update=start.update, sample=start.sample) or 0
        if self._mask_threshold is not None and model.training and clock.update >= first_masked:
            errors = errors * (errors <= self._mask_threshold)
        return Output({PREDICTION: batch.queries.sum_per_sample(errors)} | sums, info, prediction)

    def _reconstruct(self, model: Surrogate, batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        timestep, condition = batch.conditions["timestep"], model.condition(batch)
        now = model.encode(batch, condition)
        later = model.process(now, condition)
        prediction = model.decode(later, batch.queries, condition)
        sums = {}
        if DECODING in self.weights:
            before = model.condition(batch.at_timestep((timestep - 1).clamp(min=0)))
            decoded = model.decode(now.detach() if self._detach else now, batch.queries, before)
            errors = self.field_loss(decoded, _newest_frame(batch))
            sums[DECODING] = batch.queries.sum_per_sample(errors) * _has_previous(batch)[:, None]
        if ENCODING in self.weights:
            frame = batch.target if self._encode_target else prediction.detach() if self._detach else prediction
            advanced = replace(batch, inputs=batch.inputs.advanced(frame)).at_timestep(timestep + _has_next(batch))
            errors = self.field_loss(model.encode(advanced, model.condition(advanced)), later)
            sums[ENCODING] = errors.mean(dim=(1, 2)) * _has_next(batch)
        return prediction, sums


def _has_previous(batch: Batch) -> Tensor:
    """[B] The first frame is never a prediction, so the decoder has no timestep for it."""
    return batch.conditions["timestep"] > 0


def _has_next(batch: Batch) -> Tensor:
    """[B] The last frame is never an input, so the encoder has no timestep for it."""
    return batch.conditions["timestep"] + 1 < batch.conditions["num_timesteps"]


def _newest_frame(batch: Batch) -> Tensor:
    if batch.queries.values is None:
        raise DataError("reconstruct_prev_x_weight needs the input frames at the query points. Query at the inputs.")
    return batch.queries.values[:, -batch.target.shape[1] :]


def _describe(batch: Batch, errors: Tensor) -> dict[str, Tensor]:
    edges = batch.edges.get(SUPERNODE_EDGES)
    degree = 0.0 if edges is None else len(edges.senders) / batch.count("supernodes")
    values = (*errors.aminmax(), (errors > 1).float().mean(), (errors == 0).float().mean())
    info = {f"loss_stats/{PREDICTION}/{name}": value for name, value in zip(_STATISTICS, values, strict=True)}
    return info | {"degree/input": errors.new_tensor(degree)}
