"""Training on a model's own predictions, which is what it is given in a rollout."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Annotated, ClassVar, Literal

import torch
from torch import Tensor, nn

from eddyform.core.clock import Clock
from eddyform.core.errors import SettingError
from eddyform.core.limits import MOST_UNROLLED
from eddyform.core.schema import Bounds, Fraction, NonNegativeInt, ascending
from eddyform.data.batch import Batch
from eddyform.data.spec import DataSpec
from eddyform.data.windows import LATER_FRAMES
from eddyform.tasks.rollout import Stepper


@dataclass(frozen=True, kw_only=True)
class Unrolling:
    """Adds the term ``unrolled``: the mean loss of steps 2 to ``steps``, each taken from the prediction before it.

    With ``pushforward`` only the last step counts and no gradient passes through the others, which costs far less.
    ``mode: latent`` encodes only once. With ``ramp_updates: [a, b]`` the horizon is 1 up to update a, and then
    grows by a constant factor until it is ``steps`` at update b. The share ``from_start`` of the samples
    begins with the first frame of its case, as rollouts do.
    """

    steps: Annotated[int, Bounds(at_least=2, at_most=MOST_UNROLLED)]
    pushforward: bool = False
    mode: Literal["image", "latent"] = "image"
    ramp_updates: tuple[NonNegativeInt, NonNegativeInt] = (0, 0)
    from_start: Fraction = 0.0

    rules: ClassVar = (ascending("ramp_updates"),)

    def horizon(self, clock: Clock) -> int:
        first, last = self.ramp_updates
        if clock.update >= last:
            return self.steps
        return round(self.steps ** (max(clock.update - first, 0) / max(last - first, 1)))

    def applies(self, batch: Batch) -> Tensor:
        """[B] whether a case is long enough for its sample to be scored."""
        return _steps_left(batch) >= (self.steps if self.pushforward else 2)

    def check(self, model: nn.Module, spec: DataSpec) -> None:
        try:
            Stepper(mode=self.mode).check(model, spec)
        except SettingError as error:
            raise SettingError("unroll", error.message) from error
        if self.mode == "image" and spec.lookahead > 1 and not spec.queries_are_inputs:
            message = "feeds predictions back, so they must be at the input points. Set couple_query_with_input: true."
            raise SettingError("unroll", message)

    def frames(self, model: nn.Module, batch: Batch, horizon: int) -> Iterator[Tensor]:
        """Up to ``horizon`` predictions. Those that pushforward does not score have no gradient."""
        batch, stepper, state = replace(batch, memo={}), Stepper(mode=self.mode), None
        if not self.pushforward and horizon > 1:
            horizon = min(horizon, int(_steps_left(batch).max()))
        for step in range(horizon):
            scored = not self.pushforward or step in (0, horizon - 1)
            with torch.set_grad_enabled(scored and torch.is_grad_enabled()):
                frame, state = stepper.step(model, batch, state)
            yield frame
            if self.pushforward:
                frame, state = frame.detach(), None if state is None else state.detach()
            batch = stepper.advanced(batch, frame, step) if step + 1 < horizon else batch

    def shares(self, batch: Batch, horizon: int) -> Tensor:
        """[B, horizon - 1] the weight of each later step. Steps beyond the end of a case have none."""
        steps = torch.arange(2, horizon + 1, device=batch.target.device)
        counted = steps <= _steps_left(batch)[:, None]
        if self.pushforward:
            counted = (steps == horizon) & self.applies(batch)[:, None]
        return counted / counted.sum(dim=1, keepdim=True).clamp(min=1)


def _steps_left(batch: Batch) -> Tensor:
    """[B] how many true frames follow the input. Only a training set has more than one."""
    left = batch.conditions["num_timesteps"] - batch.conditions["timestep"]
    return left if LATER_FRAMES in batch.extras else left.clamp(max=1)
