"""The config, summary and curves of the runs that initializers took weights from."""

import logging
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

from eddyform.engine.callback import Callback
from eddyform.engine.context import Context
from eddyform.store.run_store import RunStore

logger = logging.getLogger(__name__)

_OF_THE_MACHINE = re.compile(r"device|format_version|(dist|dataloader|versions|profiling|profiler|memory)/")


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
