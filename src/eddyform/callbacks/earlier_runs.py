"""The config, summary and curves of the runs that initializers took weights from."""

import logging
import re
from collections.abc import Iterator, Mapping
from typing import Any

from eddyform.engine.callback import Callback
from eddyform.engine.context import Context
from eddyform.store.run_store import RunStore

logger = logging.getLogger(__name__)

_OF_THE_MACHINE = re.compile(r"device|format_version|(dist|dataloader|versions|profiling|profiler|memory)/")


def _portable(entries: Mapping[Any, Any]) -> dict[str, Any]:
    return {str(key): value for key, value in entries.items() if not _OF_THE_MACHINE.match(str(key))}


def _named_runs(ctx: Context) -> Iterator[tuple[str, RunStore]]:
    """Yield each run under its stage name, with its id added where two share a stage."""
    stages = [run.stage_name for run in ctx.earlier_runs]
    for run in ctx.earlier_runs:
        yield run.stage_name if stages.count(run.stage_name) == 1 else f"{run.stage_name}.{run.stage_id}", run


def _read(run: RunStore, name: str) -> dict[str, Any]:
    if not (entries := run.read_yaml(name)):
        logger.warning(f"{run.root / name} does not exist, so it is not copied into this run")
    return _portable(entries)


class CopyPreviousConfig(Callback):
    """Adds the config of each run that a `previous_run_initializer` names, under its stage name."""

    takes_interval = "no"

    def on_start(self, ctx: Context) -> None:
        for name, run in _named_runs(ctx):
            if config := _read(run, "primitive/config.yaml"):
                ctx.log.add_config({f"{name}.earlier" if name in ctx.log.config else name: config})


class CopyPreviousSummary(Callback):
    """Adds the summary of each run that a `previous_run_initializer` names, as `<stage name>/<key>`."""

    takes_interval = "no"

    def on_start(self, ctx: Context) -> None:
        for name, run in _named_runs(ctx):
            for key, value in _read(run, "primitive/summary.yaml").items():
                ctx.log.add_summary(f"{name}/{key}", value)


class CopyPreviousEntries(Callback):
    """Adds the curves of each run that a `previous_run_initializer` names, as `<stage name>/<key>` on their own axes.

    A resumed run has its own earlier curves with or without this.
    """

    takes_interval = "no"

    def on_start(self, ctx: Context) -> None:
        for name, run in _named_runs(ctx):
            ctx.log.add_earlier(name, [_portable(record) for record in run.records()])
