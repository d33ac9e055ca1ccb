"""Training on a model's own predictions, which is what it is given in a rollout."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Annotated, Literal

import torch
from torch import Tensor, nn

from eddyform.core.clock import Clock
from eddyform.core.errors import SettingError
from eddyform.core.schema import Bounds, NonNegativeInt
from eddyform.data.batch import Batch
from eddyform.data.spec import DataSpec
from eddyform.data.windows import LATER_FRAMES
from eddyform.models.surrogate import Surrogate
from eddyform.tasks.rollout import Stepper, advanced


@dataclass(frozen=True, kw_only=True)
class Unrolling:
    """Adds the term ``unrolled``: the mean loss of steps 2 to ``steps``, each taken from the prediction before it.

    With ``pushforward`` only the last step counts and no gradient passes through the others, which costs far less.
    ``mode: latent`` stays in the tokens. The horizon grows evenly from 2 over the first ``ramp_updates``.
    """

    steps: Annotated[int, Bounds(at_least=2)]
    pushforward: bool = False
    mode: Literal["image", "latent"] = "image"
    ramp_updates: NonNegativeInt = 0

    def horizon(self, clock: Clock) -> int:
        return (
            min(2 + (self.steps - 2) * clock.update // self.ramp_updates, self.steps)
            if self.ramp_updates
            else self.steps
        )

    def applies(self, batch: Batch) -> Tensor:
        """[B] whether a case is long enough for its sample to be scored."""
        return _steps_left(batch) >= (self.steps if self.pushforward else 2)

    def check(self, model: nn.Module, spec: DataSpec) -> None:
        try:
            Stepper(mode=self.mode).check(model, spec)
        except SettingError as error:
            raise SettingError("unroll", error.message) from error
        if spec.lookahead > 1 and not spec.queries_are_inputs:
            message = "feeds predictions back, so they must be at the input points. Set couple_query_with_input: true."
            raise SettingError("unroll", message)

    def frames(self, model: nn.Module, batch: Batch, horizon: int) -> Iterator[Tensor]:
        """``horizon`` predictions. Those that pushforward does not score have no gradient."""
        batch, state = replace(batch, memo={}), None
        for step in range(horizon):
            scored = not self.pushforward or step in (0, horizon - 1)
            with torch.set_grad_enabled(scored and torch.is_grad_enabled()):
                if self.mode == "latent":
                    assert isinstance(model, Surrogate)
                    condition = model.condition(batch)
                    state = model.process(model.encode(batch, condition) if state is None else state, condition)
                    frame = model.decode(state, batch, condition).float()
                else:
                    frame = model(batch).float()
            yield frame
            if self.pushforward:
                frame, state = frame.detach(), None if state is None else state.detach()
            batch = advanced(batch, frame, step) if step + 1 < horizon else batch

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
