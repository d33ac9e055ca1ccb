"""Predict the next frame of a field on a fixed mesh."""

from dataclasses import dataclass, replace
from typing import ClassVar

from torch import Tensor, nn

from eddyform.core.clock import Clock
from eddyform.core.errors import DataError, SettingError
from eddyform.core.schema import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, exactly_one, needs
from eddyform.data.batch import Batch
from eddyform.data.neighbours import Selection
from eddyform.data.spec import DataSpec
from eddyform.data.windows import LATER_FRAMES
from eddyform.models.surrogate import Surrogate
from eddyform.tasks.fields import PREDICTION, FieldObjective, check_reconstruction, newest_frame
from eddyform.tasks.losses import LossNode
from eddyform.tasks.unrolling import Unrolling

DECODING, ENCODING = "prev_x_hat", "dynamics_hat"
UNROLLED = "unrolled"


@dataclass(frozen=True, kw_only=True)
class Moment:
    """A point in training, by one of its counters."""

    epoch: NonNegativeInt | None = None
    update: NonNegativeInt | None = None
    sample: NonNegativeInt | None = None

    rules: ClassVar = (exactly_one("epoch", "update", "sample"),)


class EulerianObjective(FieldObjective):
    """Next-frame prediction (``x_hat``), with two optional terms that make latent rollouts possible.

    ``prev_x_hat`` decodes the encoder's tokens back to the input frame. ``dynamics_hat`` encodes the prediction
    again and compares that with the processed tokens. From ``mask_loss_start_checkpoint`` on, elements whose
    training loss exceeds ``mask_loss_threshold`` count as zero. ``unroll`` trains on several steps in a row.
    """

    by_field = (PREDICTION, DECODING)
    rules = (*FieldObjective.rules, needs("mask_loss_start_checkpoint", "mask_loss_threshold"))

    def __init__(
        self,
        *,
        loss_function: LossNode | None = None,
        radius_graph_r: PositiveFloat | None = None,
        radius_graph_max_num_neighbors: PositiveInt | None = None,
        radius_graph_selection: Selection = "uniform",
        reconstruct_prev_x_weight: NonNegativeFloat = 0.0,
        reconstruct_dynamics_weight: NonNegativeFloat = 0.0,
        detach_reconstructions: bool = False,
        reconstruct_from_target: bool = False,
        mask_loss_threshold: PositiveFloat | None = None,
        mask_loss_start_checkpoint: Moment | None = None,
        unroll: Unrolling | None = None,
    ) -> None:
        super().__init__(
            loss_function=loss_function,
            radius_graph_r=radius_graph_r,
            radius_graph_max_num_neighbors=radius_graph_max_num_neighbors,
            radius_graph_selection=radius_graph_selection,
        )
        weights = {PREDICTION: 1.0, DECODING: reconstruct_prev_x_weight, ENCODING: reconstruct_dynamics_weight}
        weights[UNROLLED] = float(unroll is not None)
        self.unroll = unroll
        if unroll is not None:
            self.demand = replace(self.demand, lookahead=unroll.steps, from_start=unroll.from_start)
        self.weights = {term: weight for term, weight in weights.items() if weight > 0}
        self._detach = detach_reconstructions
        self._encode_target = reconstruct_from_target
        self._mask_threshold = mask_loss_threshold
        self._mask_start = mask_loss_start_checkpoint or Moment(update=0)

    def check(self, model: nn.Module, spec: DataSpec) -> None:
        super().check(model, spec)
        if self.unroll is not None:
            self.unroll.check(model, spec)
        for term, key in ((DECODING, "reconstruct_prev_x_weight"), (ENCODING, "reconstruct_dynamics_weight")):
            if term not in self.weights:
                continue
            if not spec.history:
                raise SettingError(key, "is for data that changes in time. Remove it.")
            check_reconstruction(model, key, decodes_input=term == DECODING)
            if term == ENCODING and not spec.queries_are_inputs:
                raise SettingError(key, "needs couple_query_with_input: true on the dataset.")

    def counts(self, batch: Batch) -> dict[str, Tensor]:
        counts = super().counts(batch)
        if DECODING in counts:
            counts[DECODING] = counts[DECODING] * _has_previous(batch).cpu()
        if ENCODING in counts:
            counts[ENCODING] = _has_next(batch).cpu().long()
        if self.unroll is not None:
            counts[UNROLLED] = counts[UNROLLED] * self.unroll.applies(batch).cpu()
        return counts

    def _mask(self, errors: Tensor, batch: Batch, clock: Clock, *, training: bool) -> Tensor:
        start = self._mask_start
        first_masked = clock.earliest(epoch=start.epoch, update=start.update, sample=start.sample) or 0
        if self._mask_threshold is not None and training and clock.update >= first_masked:
            return errors * (errors <= self._mask_threshold)
        return errors

    def _predict(self, model: nn.Module, batch: Batch, clock: Clock) -> tuple[Tensor, dict[str, Tensor]]:
        prediction, sums = None, {}
        if self.unroll is not None:
            if LATER_FRAMES not in batch.extras and model.training:
                raise DataError("unroll needs the frames after the target, which this kind of dataset does not give.")
            horizon = self.unroll.horizon(clock) if LATER_FRAMES in batch.extras else 1
            prediction, *later = self.unroll.frames(model, batch, horizon)
            shares = self.unroll.shares(batch, horizon)
            sums[UNROLLED] = 0 * batch.queries.sum_per_sample(prediction[:, 0])  # a balancer needs it to have a graph
            for step, frame in enumerate(later):
                errors = self.field_loss(frame, batch.extras[LATER_FRAMES][..., step], batch).sum(dim=1)
                sums[UNROLLED] = sums[UNROLLED] + batch.queries.sum_per_sample(errors) * shares[:, step]
        if self.weights.keys() & {DECODING, ENCODING}:
            assert isinstance(model, Surrogate)
            prediction, reconstructed = self._reconstruct(model, batch)
            sums |= reconstructed
        return model(batch) if prediction is None else prediction, sums

    def _reconstruct(self, model: Surrogate, batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        timestep, condition = batch.conditions["timestep"], model.condition(batch)
        now = model.encode(batch, condition)
        later = model.process(now, batch, condition)
        prediction = model.decode(later, batch, condition)
        sums = {}
        if DECODING in self.weights:
            before = model.condition(batch.at_timestep((timestep - 1).clamp(min=0)))
            decoded = model.decode(now.detach() if self._detach else now, batch, before)
            errors = self.field_loss(decoded, newest_frame(batch), batch)
            sums[DECODING] = batch.queries.sum_per_sample(errors) * _has_previous(batch)[:, None]
        if ENCODING in self.weights:
            frame = batch.target if self._encode_target else prediction.detach() if self._detach else prediction
            advanced = replace(batch, inputs=batch.inputs.advanced(frame)).at_timestep(timestep + _has_next(batch))
            encoded = model.encode(advanced, model.condition(advanced))
            sums[ENCODING] = self._token_loss(encoded, later) * _has_next(batch)
        return prediction, sums


def _has_previous(batch: Batch) -> Tensor:
    """[B] The first frame is never a prediction, so the decoder has no timestep for it."""
    return batch.conditions["timestep"] > 0


def _has_next(batch: Batch) -> Tensor:
    """[B] The last frame is never an input, so the encoder has no timestep for it."""
    return batch.conditions["timestep"] + 1 < batch.conditions["num_timesteps"]
