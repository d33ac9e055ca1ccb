"""Sharing the CPU with other programs."""

import logging
import math
import os
import time
from dataclasses import dataclass

import psutil
import torch

from eddyform.engine.callback import Callback
from eddyform.engine.context import Context

logger = logging.getLogger(__name__)

_WINDOW_SECONDS = 1.0
# A program that shares a core with one of our threads gets half of it, and one that uses less does little harm.
_TOLERATED_SHARE_OF_A_CORE = 0.35


@dataclass(frozen=True)
class _Reading:
    moment: float
    cores: int
    seconds_of_others: float


def _read() -> _Reading:
    """The CPU time that other programs have had on our cores. Those that were started with nice give way anyhow."""
    own, by_core = psutil.Process(), psutil.cpu_times(percpu=True)
    cores = [core for core in os.sched_getaffinity(0) if core < len(by_core)]
    seconds = sum(by_core[core].user + by_core[core].system for core in cores)
    for process in (own, *own.children(recursive=True)):
        try:
            times = process.cpu_times()
        except psutil.Error:
            continue
        seconds -= times.user + times.system + times.children_user + times.children_system
    return _Reading(time.monotonic(), len(cores), seconds)


class ShareCores(Callback):
    """Computes with fewer threads for as long as other programs keep some of the cores busy.

    Every operation waits for its slowest thread, so one that has to share its core slows them all several times.
    Waiting without spinning does not cure that: waking a thread can cost more than a small operation.
    """

    takes_interval = "no"
    name = "sharing cores"

    def __init__(self) -> None:
        self._most = self._free_before = torch.get_num_threads()

    @staticmethod
    def applies(ctx: Context) -> bool:
        """Several ranks divide the cores among themselves, and a number that the user has chosen stands."""
        is_chosen = "OMP_NUM_THREADS" in os.environ or "MKL_NUM_THREADS" in os.environ
        is_alone_on_cpu = ctx.world.device.type == "cpu" and ctx.world.size == 1
        return is_alone_on_cpu and not is_chosen and torch.get_num_threads() > 1 and hasattr(os, "sched_getaffinity")

    def on_start(self, ctx: Context) -> None:
        self._last = _read()

    def after_update(self, ctx: Context) -> None:
        if time.monotonic() - self._last.moment < _WINDOW_SECONDS:
            return
        before, now = self._last, _read()
        taken = (now.seconds_of_others - before.seconds_of_others) / (now.moment - before.moment)
        free = min(max(math.floor(now.cores - taken + _TOLERATED_SHARE_OF_A_CORE), 1), self._most)
        # Only what lasts for two windows counts, so that a short command in another shell changes nothing.
        low, high = sorted((free, self._free_before))
        self._last, self._free_before = now, free
        if (threads := min(max(torch.get_num_threads(), low), high)) != torch.get_num_threads():
            torch.set_num_threads(threads)
            logger.warning(
                "other programs use some of the cores, so the number of threads follows those that are free. That "
                "changes the rounding. For the same bits in every run, set OMP_NUM_THREADS"
            )
            logger.debug(f"{threads} threads from update {ctx.clock.update} on")

    def close(self) -> None:
        torch.set_num_threads(self._most)
