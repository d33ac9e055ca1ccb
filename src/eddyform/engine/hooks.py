"""Calling the callbacks, and agreeing across ranks on what they asked for."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import product

from torch import Tensor

from eddyform.core.errors import TrainingError
from eddyform.engine.callback import Action, Callback, Evaluation
from eddyform.engine.context import Context

_HOOKS = ("on_start", "before_update", "before_step", "after_update", "on_end")
_ACTIONS = (Action.SKIP, Action.KEEP, Action.ROLLBACK, Action.STOP)

_Call = tuple[str, Callable[[Context], Action | None]]


class Hooks:
    def __init__(self, callbacks: Sequence[Callback]) -> None:
        self._calls: dict[str, list[_Call]] = {hook: [] for hook in _HOOKS}
        for hook, callback in product(_HOOKS, callbacks):
            if getattr(type(callback), hook) is not getattr(Callback, hook):
                self._calls[hook].append((callback.name, getattr(callback, hook)))

    def notify(self, hook: str, ctx: Context) -> None:
        """Call a hook that cannot ask for anything, and so costs no collective."""
        for name, call in self._calls[hook]:
            with ctx.timings.section(name):
                call(ctx)

    def ask(self, hook: str, ctx: Context) -> Action:
        return self._agree(self._calls[hook], ctx)

    def on_interval(self, due: Sequence[Callback], means: Mapping[str, Mapping[str, Tensor]], ctx: Context) -> Action:
        calls: list[_Call] = []
        for callback in due:
            if isinstance(callback, Evaluation):
                calls.append((callback.name, partial(callback.report, means=means[callback.name])))
            else:
                calls.append((callback.name, callback.on_interval))
        return self._agree(calls, ctx)

    def _agree(self, calls: Sequence[_Call], ctx: Context) -> Action:
        """A failure waits for the remaining hooks, whose collectives the other ranks are about to enter."""
        if not calls:
            return Action.NONE
        asked, failure = Action.NONE, None
        for name, call in calls:
            with ctx.timings.section(name):
                try:
                    asked |= call(ctx) or Action.NONE
                except TrainingError as error:
                    failure = failure or str(error)
        failed, *agreed = ctx.world.any([failure is not None, *(action in asked for action in _ACTIONS)])
        if failed:
            rank, message = next((rank, text) for rank, text in enumerate(ctx.world.gather_objects(failure)) if text)
            raise TrainingError(f"on rank {rank}: {message}" if rank else message)
        return Action(sum(action.value for action, wanted in zip(_ACTIONS, agreed, strict=True) if wanted))
