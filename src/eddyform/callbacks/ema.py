"""Exponential moving averages of the weights."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from eddyform.core.errors import CheckpointError, SettingError, suggest
from eddyform.core.schema import Rate
from eddyform.engine.callback import Callback
from eddyform.engine.context import Context
from eddyform.engine.parts import weights_under
from eddyform.store.checkpoints import LAST


def find_module(model: nn.Module, path: str) -> nn.Module:
    """Return the module at one of a callback's ``model_paths``. The empty path is the model."""
    modules = dict(model.named_modules(remove_duplicate=False))
    if path not in modules:
        raise SettingError("model_paths", f"the model has no module '{path}'. {suggest(path, filter(None, modules))}")
    return modules[path]


class Ema(Callback):
    """Keeps one average per factor: average = factor * average + (1 - factor) * weights, after every update.

    Buffers are copied. ``model_paths`` limits it to some modules. It saves
    `<model>[.<path>] cp=<tag> ema=<factor> model.th` at its interval and at the end. Evaluations use it with
    `weights: ema`.
    """

    takes_interval = "optional"
    follows_weights = True

    def __init__(self, *, target_factors: Sequence[Rate], model_paths: Sequence[str | None] | None = None) -> None:
        if not target_factors:
            raise SettingError("target_factors", "needs at least one factor, such as 0.999.")
        self._factors = {f"ema={factor}": factor for factor in target_factors}
        self._paths = [path or "" for path in model_paths or [None]]
        self._averages: dict[str, dict[str, Tensor]] = {}
        self._count = 0
        self._is_blank = True

    def check(self, ctx: Context) -> None:
        for path in self._paths:
            find_module(ctx.model, path)

    def weight_sets(self) -> Mapping[str, Mapping[str, Tensor] | None]:
        return {label: None if self._is_blank else self._averages[label] for label in self._factors}

    def on_start(self, ctx: Context) -> None:
        # Without updates, and unless a checkpoint brings one, there is no average: only the live weights again.
        self._is_blank = ctx.end.update == 0
        state = ctx.model.state_dict(keep_vars=True)
        prefixes = tuple(path and f"{path}." for path in self._paths)
        self._live = {name: value for name, value in state.items() if name.startswith(prefixes)}
        self._trained = [name for name, value in self._live.items() if value.requires_grad]
        self._buffers = [name for name, value in self._live.items() if not isinstance(value, nn.Parameter)]
        for label in self._factors:
            self._averages[label] = {name: value.detach().clone() for name, value in self._live.items()}

    @torch.no_grad()
    def after_update(self, ctx: Context) -> None:
        if ctx.update.skipped:
            return
        self._count += 1
        for label, average in self._averages.items():
            if self._trained:
                live = [self._live[name] for name in self._trained]
                torch._foreach_lerp_([average[name] for name in self._trained], live, 1 - self._factors[label])
            for name in self._buffers:
                average[name].copy_(self._live[name])

    def on_interval(self, ctx: Context) -> None:
        self._save(ctx, ctx.clock.tag)

    def on_end(self, ctx: Context) -> None:
        self._save(ctx, LAST)

    def state_dict(self) -> dict[str, Any]:
        return {"averages": self._averages, "count": self._count}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._count, self._is_blank = state["count"], False
        for label, average in self._averages.items():
            stored = state["averages"].get(label, {})
            if not stored.keys() >= average.keys():
                raise CheckpointError(
                    f"the checkpoint's {self.name} has no average {label} of these model_paths. Keep it as it was, "
                    "and list a second ema_callback after it for the new average."
                )
            for name, value in average.items():
                value.copy_(stored[name])

    def _save(self, ctx: Context, tag: str) -> None:
        if self._is_blank:
            return
        for path in self._paths:
            part = next((part for part in ctx.parts if part.path == path), None)
            owner = part.owner if part else f"{ctx.model_name}.{path}".removesuffix(".")
            for label, average in self._averages.items():
                payload = {"state_dict": weights_under(path, average), "ctor_kwargs": part.ctor_kwargs if part else {}}
                ctx.saves[tag].extras[owner, f"{label} model"] = payload
