"""What the run is made of: its data, its parameters, its schedules, and the runs that it took weights from."""

import logging
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

from torch import nn

from eddyform.engine.callback import Callback
from eddyform.engine.context import Context
from eddyform.store.run_store import RunStore

logger = logging.getLogger(__name__)
_OF_THE_MACHINE = re.compile(r"device|format_version|(dist|dataloader|versions|profiling|profiler|memory)/")


class DatasetStats(Callback):
    """Prints the length of each dataset, and puts it in the summary as `ds_stats/<dataset>/len`."""

    takes_interval = "no"

    def on_start(self, ctx: Context) -> None:
        width = max(6, *map(len, ctx.datasets))
        rows = [f"  {key:<{width}}  {len(dataset):>10,}" for key, dataset in ctx.datasets.items()]
        logger.info("\n".join([f"{'datasets':<{width + 2}}  {'samples':>10}", *rows]))
        for key, dataset in ctx.datasets.items():
            ctx.log.add_summary(f"ds_stats/{key}/len", len(dataset))


class ParamCount(Callback):
    """Puts `param_count/<part or total>/<trainable or frozen>` in the summary.

    ``verbose`` prints the table, with each part's peak learning rate as its `lr_scaler` makes it.
    """

    takes_interval = "no"

    def __init__(self, *, verbose: bool = True) -> None:
        self._verbose = verbose

    def on_start(self, ctx: Context) -> None:
        rows = [("model parameters", "trainable", "frozen", "peak learning rate" if ctx.end.update > 0 else "")]
        for part in ctx.parts:
            kind = part.ctor_kwargs["kind"].rpartition(".")[2]
            title = f"{part.path} ({kind})" if part.path else kind
            peak = "" if part.optimizer is None else f"{part.optimizer.peak_lr:.3g}"
            rows.append((f"  {title}", *_log_counts(ctx, part.label, part.module), peak))
        rows.append(("  total", *_log_counts(ctx, "total", ctx.model), ""))
        if self._verbose:
            width = max(len(row[0]) for row in rows)
            lines = [
                f"{title:<{width}}{trainable:>15}{frozen:>15}{peak:>20}" for title, trainable, frozen, peak in rows
            ]
            logger.info("\n".join(map(str.rstrip, lines)))


def _log_counts(ctx: Context, label: str, module: nn.Module) -> tuple[str, str]:
    """Put the numbers of trainable and of frozen parameters in the summary, and return them as text."""
    trainable = sum(parameter.numel() for parameter in module.parameters() if parameter.requires_grad)
    frozen = sum(parameter.numel() for parameter in module.parameters()) - trainable
    ctx.log.add_summary(f"param_count/{label}/trainable", trainable)
    ctx.log.add_summary(f"param_count/{label}/frozen", frozen)
    return f"{trainable:,}", f"{frozen:,}"


class LearningRate(Callback):
    """Logs `optim/lr/<part>[/<group>]`, and `optim/wd/...` where weight decay has a schedule. Also at update 1."""

    fixed_keys = ("optim/lr/*", "optim/wd/*")

    def before_update(self, ctx: Context) -> None:
        if not (ctx.clock.update == 0 or self.interval.due(ctx.next_clock)):
            return
        for part in ctx.parts:
            if (optimizer := part.optimizer) is None:
                continue
            for treatment, group in optimizer.groups():
                name = f"{part.label}/{treatment.name}".removesuffix("/")
                ctx.log.add(f"optim/lr/{name}", group["lr"])
                if optimizer.decay_schedule is not None and treatment.weight_decay is None:
                    ctx.log.add(f"optim/wd/{name}", group["weight_decay"])


class FreezerState(Callback):
    """Logs `freezers/<part>/<freezer>/is_frozen`. Also at update 1."""

    fixed_keys = ("freezers/*/is_frozen",)

    def before_update(self, ctx: Context) -> None:
        if ctx.clock.update == 0 or self.interval.due(ctx.next_clock):
            for part in ctx.parts:
                for name, freezer in part.freezers.items():
                    ctx.log.add(f"freezers/{part.label}/{name}/is_frozen", freezer.is_frozen(ctx.clock))


def _portable(entries: Mapping[Any, Any]) -> dict[str, Any]:
    return {str(key): value for key, value in entries.items() if not _OF_THE_MACHINE.match(str(key))}


def _read(run: RunStore, name: str) -> dict[str, Any]:
    if not (entries := run.read_yaml(name)):
        logger.warning(f"{run.root / name} does not exist, so it is not copied into this run")
    return _portable(entries)


class _CopyPrevious(Callback, ABC):
    takes_interval = "no"

    @abstractmethod
    def copy(self, ctx: Context, name: str, run: RunStore) -> None: ...

    def on_start(self, ctx: Context) -> None:
        stages = [run.stage_name for run in ctx.earlier_runs]
        for run in ctx.earlier_runs:
            is_unique = stages.count(run.stage_name) == 1
            self.copy(ctx, run.stage_name if is_unique else f"{run.stage_name}.{run.stage_id}", run)


class CopyPreviousConfig(_CopyPrevious):
    """Adds the config of each run that a `previous_run_initializer` names, under its stage name."""

    def copy(self, ctx: Context, name: str, run: RunStore) -> None:
        if config := _read(run, "primitive/config.yaml"):
            ctx.log.add_config({f"{name}.earlier" if name in ctx.log.config else name: config})


class CopyPreviousSummary(_CopyPrevious):
    """Adds the summary of each run that a `previous_run_initializer` names, as `<stage name>/<key>`."""

    def copy(self, ctx: Context, name: str, run: RunStore) -> None:
        for key, value in _read(run, "primitive/summary.yaml").items():
            ctx.log.add_summary(f"{name}/{key}", value)


class CopyPreviousEntries(_CopyPrevious):
    """Adds the curves of each run that a `previous_run_initializer` names, as `<stage name>/<key>` on their own axes.

    A resumed run has its own earlier curves with or without this.
    """

    def copy(self, ctx: Context, name: str, run: RunStore) -> None:
        ctx.log.add_earlier(name, [_portable(record) for record in run.records()])
