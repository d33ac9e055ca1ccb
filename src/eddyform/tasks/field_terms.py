"""The loss terms of a single step on a fixed mesh."""

from dataclasses import replace

from torch import Tensor, nn

from eddyform.batch.batch import Batch
from eddyform.batch.spec import DataSpec
from eddyform.core.clock import Clock, TrainingPoint
from eddyform.core.errors import DataError, SettingError
from eddyform.tasks.terms import ElementLoss, ForwardPass, LossTerm, PredictionError, check_reconstruction, elements_of


class FieldError(PredictionError):
    """From ``mask_from`` on, training leaves out the elements whose loss exceeds ``mask_threshold``."""

    by_field = True

    def __init__(self, loss: ElementLoss, mask_threshold: float | None, mask_from: TrainingPoint) -> None:
        super().__init__(loss)
        self._threshold, self._start = mask_threshold, mask_from

    def phase(self, clock: Clock) -> bool:
        """Whether the mask has begun."""
        return clock.update >= (clock.earliest(**vars(self._start)) or 0)

    def sums(self, errors: Tensor, forward: ForwardPass) -> Tensor:
        if self._threshold is not None and forward.model.training and self.phase(forward.clock):
            errors = errors * (errors <= self._threshold)
        return super().sums(errors, forward)


class InputReconstruction(LossTerm):
    """Decodes the encoder's state back to the newest input frame."""

    by_field = reads_latent = True

    def __init__(self, loss: ElementLoss, detach: bool) -> None:
        self._loss, self._detach = loss, detach

    def __call__(self, forward: ForwardPass) -> Tensor:
        batch, step = forward.batch, forward.latent
        assert step is not None
        if batch.queries.values is None:
            raise DataError(
                "input_reconstruction_weight needs the input frames at the query points. Query at the inputs."
            )
        condition = step.model.condition(batch.at_timestep((batch.conditions["timestep"] - 1).clamp(min=0)))
        decoded = step.model.decode(step.before.detach() if self._detach else step.before, batch, condition)
        errors = self._loss.on_points(decoded, batch.queries.values[:, -batch.target.shape[1] :], batch)
        return batch.queries.sum_per_sample(errors) * _has_previous(batch)[:, None]

    def counts(self, batch: Batch) -> Tensor:
        return elements_of(batch) * _has_previous(batch).cpu()

    def check(self, model: nn.Module, spec: DataSpec) -> None:
        _require_time(spec, "input_reconstruction_weight")
        check_reconstruction(model, "input_reconstruction_weight", decodes_input=True)


class StateReconstruction(LossTerm):
    """Encodes the prediction, or the target, and compares that with the state that it was decoded from."""

    reads_latent = True

    def __init__(self, loss: ElementLoss, detach: bool, from_target: bool) -> None:
        self._loss, self._detach, self._from_target = loss, detach, from_target

    def __call__(self, forward: ForwardPass) -> Tensor:
        batch, step = forward.batch, forward.latent
        assert step is not None
        frame = forward.prediction.detach() if self._detach else forward.prediction
        inputs = batch.inputs.advanced(batch.target if self._from_target else frame)
        advanced = replace(batch, inputs=inputs).at_timestep(batch.conditions["timestep"] + _has_next(batch))
        encoded = step.model.encode(advanced, step.model.condition(advanced))
        return self._loss.on_states(encoded, step.after) * _has_next(batch)

    def counts(self, batch: Batch) -> Tensor:
        return _has_next(batch).long()

    def check(self, model: nn.Module, spec: DataSpec) -> None:
        key = "state_reconstruction_weight"
        _require_time(spec, key)
        check_reconstruction(model, key, decodes_input=False)
        if not spec.queries_are_inputs:
            raise SettingError(key, "needs queries_are_inputs: true on the dataset.")


def _require_time(spec: DataSpec, key: str) -> None:
    if not spec.history:
        raise SettingError(key, "is for data that changes in time. Remove it.")


def _has_previous(batch: Batch) -> Tensor:
    """[B] The first frame is never a prediction, so the decoder has no timestep for it."""
    return batch.conditions["timestep"] > 0


def _has_next(batch: Batch) -> Tensor:
    """[B] The last frame is never an input, so the encoder has no timestep for it."""
    return batch.conditions["timestep"] + 1 < batch.conditions["num_timesteps"]
