"""Watching what flows through the modules. Hooks exist only during the updates they watch, never in evaluations."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import fields, is_dataclass
from functools import partial
from statistics import fmean
from typing import Annotated, Any

import torch
from torch import Tensor, nn

from eddyform.callbacks.ema import find_module
from eddyform.core.errors import TrainingError
from eddyform.core.schema import Bounds, PositiveInt
from eddyform.engine.callback import Callback
from eddyform.engine.context import Context
from eddyform.engine.precision import all_finite
from eddyform.optim.indicators import measure, to_host


def _floats_in(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        if value.is_floating_point() and value.numel():
            yield value.detach()
    elif is_dataclass(value):
        yield from _floats_in([getattr(value, field.name) for field in fields(value)])
    elif isinstance(value, Mapping):
        yield from _floats_in(list(value.values()))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _floats_in(item)


def _describe_parameters(module: nn.Module) -> str:
    lines = []
    for name, parameter in module.named_parameters(recurse=False):
        for what, tensor in ((name, parameter.detach()), (f"{name}.grad", parameter.grad)):
            if tensor is not None and tensor.numel():
                lines.append(f"\n  {what}: absmax {float(tensor.abs().max()):.4g}, mean {float(tensor.mean()):.4g}")
    return "".join(lines)


def _tapping(modules: Mapping[str, nn.Module], tap: Callable[..., None]) -> ExitStack:
    """Call ``tap(path, module, args, kwargs, output)`` after each of the ``modules``, until the result is closed."""
    hooks = ExitStack()
    for path, module in modules.items():
        hooks.enter_context(module.register_forward_hook(partial(tap, path), with_kwargs=True))
    return hooks


class ActivationMonitor(Callback):
    """Logs `act/<path>/` `norm`, `avgnorm` (over the last axis), `absmax`, `absmin`, `mean` and `std` of outputs.

    They are means over the module's calls on the first rank. Without ``model_paths`` it watches every module.
    """

    fixed_keys = ("act/*",)

    def __init__(self, *, model_paths: Sequence[str] | None = None) -> None:
        self._paths, self._taps = model_paths, ExitStack()
        self._calls: dict[str, list[Tensor]] = {}

    def check(self, ctx: Context) -> None:
        paths = self._paths or [path for path, _ in ctx.model.named_modules() if path]
        self._modules = {path: find_module(ctx.model, path) for path in paths}

    def before_update(self, ctx: Context) -> None:
        if self.interval.due(ctx.next_clock) and ctx.world.is_main:
            self._taps = _tapping(self._modules, self._tap)

    def before_step(self, ctx: Context) -> None:
        if self.interval.due(ctx.next_clock):
            self._taps.close()
            means = {key: torch.stack(calls).mean() for key, calls in self._calls.items()}
            for key, value in ctx.world.broadcast(to_host(means, ctx.world.device)).items():
                ctx.log.add(key, value)
            self._calls = {}

    def _tap(self, path: str, module: nn.Module, args: Any, kwargs: Any, output: Any) -> None:
        if (first := next(_floats_in(output), None)) is not None:
            names = ("norm", "avgnorm", "absmax", "absmin", "mean", "std")
            for key, value in measure(f"act/{path}", first, names).items():
                self._calls.setdefault(key, []).append(value)


class NanMonitor(Callback):
    """Fails the run at the first module whose input or output, or else gradient, is not finite, and describes it.

    It watches every update, which is slow. ``verbose`` adds the calls that came before.
    """

    takes_interval = "no"

    def __init__(self, *, verbose: bool = False) -> None:
        self._verbose = verbose
        self._seen: list[tuple[str, str, Tensor]] = []

    def before_update(self, ctx: Context) -> None:
        self._taps = _tapping(dict(ctx.model.named_modules()), self._tap)

    def before_step(self, ctx: Context) -> None:
        self._taps.close()
        seen, self._seen = self._seen, []
        rows = torch.stack([row.to(ctx.world.device) for *_, row in seen]).tolist() if seen else []
        lines = [
            f"\n  {path or 'model'} {what}: absmax {row[0]:.4g}, mean {row[1]:.4g}"
            for (path, what, _), row in zip(seen, rows, strict=True)
        ]
        first = next((place for place, row in enumerate(rows) if not math.isfinite(row[0])), None)
        # The other ranks see only the gradients that this spoils, and should leave the message to this one.
        somewhere = ctx.world.any([first is not None])[0]
        if first is not None:
            path, what, _ = seen[first]
            module = find_module(ctx.model, path)
            shown = 0 if self._verbose else first
            while shown > 0 and seen[shown - 1][0] == path:
                shown -= 1
            raise TrainingError(
                f"in update {ctx.next_clock.update}, the {what} of {path or 'the model'} ({type(module).__name__}) is "
                f"not finite.{''.join(lines[shown : first + 1])}{_describe_parameters(module)}"
            )
        if not (somewhere or ctx.update.skipped):
            self._check_gradients(ctx)

    def _check_gradients(self, ctx: Context) -> None:
        gradients = {name: p.grad for name, p in ctx.model.named_parameters() if p.grad is not None}
        if not all_finite(gradients.values()):
            # Backward runs from the last module to the first, and so does the damage.
            name = next(name for name in reversed(gradients) if not gradients[name].isfinite().all())
            details = _describe_parameters(find_module(ctx.model, name.rpartition(".")[0]))
            raise TrainingError(f"in update {ctx.next_clock.update}, the gradient of {name} is not finite.{details}")

    def _tap(self, path: str, module: nn.Module, args: Any, kwargs: Any, output: Any) -> None:
        for what, value in (("input", (args, kwargs)), ("output", output)):
            for tensor in _floats_in(value):
                self._seen.append((path, what, torch.stack([tensor.abs().max().float(), tensor.float().mean()])))


class GradientSpikeMonitor(Callback):
    """Fails the run when a module's mean absolute gradient exceeds ``factor`` times its mean over the last ``history``
    updates, and describes the module. ``verbose`` lists every module that spiked.
    """

    takes_interval = "no"
    state_attributes = ("_history",)

    def __init__(
        self, *, factor: Annotated[float, Bounds(above=1)] = 2.0, history: PositiveInt = 3, verbose: bool = False
    ) -> None:
        self._factor, self._length, self._verbose = factor, history, verbose
        self._history: dict[str, list[float]] = {}

    def before_step(self, ctx: Context) -> None:
        if ctx.update.skipped:
            return
        sizes = {}
        for path, module in ctx.model.named_modules():
            if grads := [p.grad for p in module.parameters(recurse=False) if p.grad is not None]:
                sizes[path] = torch.stack([g.abs().sum() for g in grads]).sum() / sum(g.numel() for g in grads)
        spikes = {}
        for path, size in to_host(sizes, ctx.world.device).items():
            earlier = self._history.get(path, [])[-self._length :]
            usual = fmean(earlier) if len(earlier) == self._length else 0
            if usual > 0 and not size <= self._factor * usual:
                spikes[path] = f"{path or 'the model'} spiked to {size:.4g} from {usual:.4g}"
            self._history[path] = [*earlier, size][-self._length :]
        if spikes:
            *others, last = spikes
            details = _describe_parameters(find_module(ctx.model, last))
            if self._verbose:
                details += "".join(f"\n  also {spikes[path]}" for path in others)
            raise TrainingError(f"in update {ctx.next_clock.update}, the gradient of {spikes[last]}.{details}")
