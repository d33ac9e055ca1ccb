"""Finding leaks before they end a long run."""

import gc
import logging
from itertools import pairwise

import psutil
import torch

from eddyform.cases.cache import count_cached_tensors
from eddyform.core.schema import PositiveInt
from eddyform.engine.callback import Callback
from eddyform.engine.context import Context

logger = logging.getLogger(__name__)

_NOISE = 0.01


class MemoryMonitor(Callback):
    """Logs `memory/` `process_gb`, `live_tensors`, and on a GPU `device_gb` and `device_peak_gb`, for the fullest rank.

    Warns when one of them has grown ``patience`` times in a row, by more than 1 % in all.
    """

    fixed_keys = ("memory/process_gb", "memory/live_tensors", "memory/device_gb", "memory/device_peak_gb")

    def __init__(self, *, patience: PositiveInt = 5) -> None:
        self._patience = patience
        self._history: dict[str, list[float]] = {}

    def on_interval(self, ctx: Context) -> None:
        gc.collect()
        usage = {
            "process_gb": psutil.Process().memory_info().rss / 1e9,
            "live_tensors": sum(issubclass(type(value), torch.Tensor) for value in gc.get_objects())
            - count_cached_tensors(),
        }
        if (device := ctx.world.device).type == "cuda":
            usage["device_gb"] = torch.cuda.memory_allocated(device) / 1e9
            usage["device_peak_gb"] = torch.cuda.max_memory_allocated(device) / 1e9
        ranks = ctx.world.gather_objects(usage)
        for name in usage:
            value = max(rank[name] for rank in ranks)
            ctx.log.add(f"memory/{name}", value)
            recent = self._history[name] = [*self._history.get(name, []), value][-self._patience - 1 :]
            rising = len(recent) > self._patience and all(a < b for a, b in pairwise(recent))
            if rising and value > recent[0] * (1 + _NOISE):
                logger.warning(f"memory/{name} keeps growing, from {recent[0]:.6g} to {value:.6g}: something may leak")
                self._history[name] = [value]
