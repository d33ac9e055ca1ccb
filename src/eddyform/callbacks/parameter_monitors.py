"""Statistics of parameters, gradients and optimizer state. They cost nothing in updates where they are not due."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import combinations
from typing import Literal

import torch
from torch import Tensor

from eddyform.balancing.terms import STATISTICS, cosines_of, gramian_of, statistics_of
from eddyform.core.errors import SettingError
from eddyform.core.schema import Width
from eddyform.engine.callback import Callback
from eddyform.engine.context import Context, Outline
from eddyform.optim.indicators import measure, to_host
from eddyform.store.metric_log import Declared, Histogram

logger = logging.getLogger(__name__)


def _gradients(ctx: Context) -> Iterator[tuple[str, Tensor]]:
    return ((name, parameter.grad) for name, parameter in ctx.model.named_parameters() if parameter.grad is not None)


def _log_sizes(ctx: Context, prefix: str, tensors: Iterable[tuple[str, Tensor]], *, std: bool) -> dict[str, float]:
    """Log and return the sizes of the ``tensors``: the mean of the absolute values, and the std of the signed ones."""
    scalars: dict[str, Tensor] = {}
    for name, tensor in tensors:
        scalars |= measure(f"{prefix}/{name}", tensor.abs(), ("norm", "absmax", "mean"))
        scalars |= measure(f"{prefix}/{name}", tensor, ("std",) if std else ())
    values = to_host(scalars, ctx.world.device)
    for key, value in values.items():
        ctx.log.add(key, value)
    return values


class GradientMonitor(Callback):
    """Logs `gradient/<parameter>/` `norm`, `absmax`, `mean` (of absolute values) and `std`: unscaled, unclipped."""

    fixed_keys = ("gradient/*",)

    def before_step(self, ctx: Context) -> None:
        if self.interval.due(ctx.next_clock):
            _log_sizes(ctx, "gradient", _gradients(ctx), std=True)


class WeightMonitor(Callback):
    """Logs `weight/<parameter>/` `norm`, `absmax`, `mean` (of absolute values) and `std`, after the update."""

    fixed_keys = ("weight/*",)

    def on_interval(self, ctx: Context) -> None:
        _log_sizes(ctx, "weight", ctx.model.named_parameters(), std=True)


class DebugMonitor(Callback):
    """Logs `param/<parameter>/` `norm`, `absmax` and `mean` (of absolute values), before the update."""

    fixed_keys = ("param/*",)

    def __init__(self, *, verbose: bool = False) -> None:
        self._verbose = verbose

    def before_update(self, ctx: Context) -> None:
        if self.interval.due(ctx.next_clock):
            values = _log_sizes(ctx, "param", ctx.model.named_parameters(), std=False)
            if self._verbose:
                logger.info("\n".join(f"{key}: {value:.6g}" for key, value in values.items()))


@dataclass(kw_only=True, eq=False)
class IndicatorMonitor(Callback):
    """Logs `indicator/<what>/<parameter>/` `mean`, `absmean`, `rms` and `var`.

    `<what>` is `parameter`, `gradient`, or an entry of the optimizer's state such as `exp_avg` or `step`. ``include``
    and ``exclude`` are globs over parameter names. ``histograms`` adds `.../histogram`, for wandb.
    """

    fixed_keys = ("indicator/*",)
    sources: Sequence[Literal["parameter", "gradient", "optimizer"]] = ("parameter", "gradient", "optimizer")
    include: Sequence[str] = ("*",)
    exclude: Sequence[str] = ()
    histograms: bool = False
    bins: Width = 64

    def __post_init__(self) -> None:
        if self.bins > 512:
            raise SettingError("bins", "wandb takes at most 512. Use fewer.")
        self._globs = {"include": self.include, "exclude": self.exclude}
        self._scalars: dict[str, Tensor] = {}
        self._histograms: dict[str, Tensor] = {}

    def check(self, ctx: Context) -> None:
        names = [name for name, _ in ctx.model.named_parameters()]
        for key, globs in self._globs.items():
            if idle := [glob for glob in globs if not any(fnmatchcase(name, glob) for name in names)]:
                raise SettingError(key, f"'{idle[0]}' matches no parameter. Their names look like '{names[-1]}'.")

    def before_step(self, ctx: Context) -> None:
        if "gradient" in self.sources and self.interval.due(ctx.next_clock):
            for name, gradient in _gradients(ctx):
                self._measure(name, {"gradient": gradient})

    def after_update(self, ctx: Context) -> None:
        if not self.interval.due(ctx.clock):
            return
        optimizers = []
        if "optimizer" in self.sources:
            optimizers = [part.optimizer.algorithm for part in ctx.parts if part.optimizer is not None]
        for name, parameter in ctx.model.named_parameters():
            if "parameter" in self.sources:
                self._measure(name, {"parameter": parameter})
            for optimizer in optimizers:
                state = optimizer.state.get(parameter, {})
                self._measure(name, {key: value for key, value in state.items() if isinstance(value, Tensor)})
        for key, value in to_host(self._scalars, ctx.world.device).items():
            ctx.log.add(key, value)
        if self._histograms:
            rows = torch.stack([row.to(ctx.world.device) for row in self._histograms.values()]).tolist()
            for key, (low, high, *counts) in zip(self._histograms, rows, strict=True):
                edges = torch.linspace(low, high, len(counts) + 1, dtype=torch.float64).tolist()
                ctx.log.add_media(key, Histogram([int(count) for count in counts], edges))
        self._scalars, self._histograms = {}, {}

    def _measure(self, name: str, tensors: Mapping[str, Tensor]) -> None:
        matches = {key: any(fnmatchcase(name, glob) for glob in globs) for key, globs in self._globs.items()}
        if matches["exclude"] or not matches["include"]:
            return
        for what, tensor in tensors.items():
            self._scalars |= measure(f"indicator/{what}/{name}", tensor, ("mean", "absmean", "rms", "var"))
            if self.histograms and tensor.numel() > 1:
                self._histograms[f"indicator/{what}/{name}/histogram"] = _histogram(tensor, self.bins)


def _histogram(tensor: Tensor, bins: int) -> Tensor:
    """Return [2 + bins] the range, then the counts. ``torch.histc`` would wait for the device to learn the range."""
    values = tensor.detach().double().flatten().nan_to_num(0.0, 0.0, 0.0)
    low, high = values.aminmax()
    high = torch.where(high > low, high, low + 1)
    places = ((values - low) / (high - low) * bins).long().clamp(max=bins - 1)
    return torch.cat([low[None], high[None], values.new_zeros(bins).index_add_(0, places, torch.ones_like(values))])


class GradientConflict(Callback):
    """Logs `gradient_conflict/<term>/` `norm`, `std`, `kurtosis`, `absmax` and `absmean` of each unweighted term's
    gradient, and `gradient_conflict/cosine/<term>/<other term>`.

    It needs no balancer. When it is due, it costs a forward pass and one backward pass per term.
    """

    def keys(self, outline: Outline) -> Declared:
        names = [f"{term}/{name}" for term in outline.weighed_terms for name in STATISTICS]
        return {f"gradient_conflict/{name}": None for name in (*names, "cosine/*")}

    def wants_term_gradients(self, ctx: Context) -> bool:
        return self.interval.due(ctx.next_clock)

    def before_step(self, ctx: Context) -> None:
        rows, terms = ctx.update.term_gradients, list(ctx.update.weights)
        if rows is None or not self.wants_term_gradients(ctx):
            return
        for name, values in statistics_of(rows).items():
            for term, value in zip(terms, values.tolist(), strict=True):
                ctx.log.add(f"gradient_conflict/{term}/{name}", value)
        cosines = cosines_of(gramian_of(rows)).tolist()
        for first, second in combinations(range(len(terms)), 2):
            ctx.log.add(f"gradient_conflict/cosine/{terms[first]}/{terms[second]}", cosines[first][second])
