"""Where the time goes."""

import time
from contextlib import AbstractContextManager

import torch
from kappaprofiler import Profiler


class _DeviceClock:
    """A GPU works in the background, so a section owns its time only if the clock waits for it."""

    def __init__(self, device: torch.device | None) -> None:
        self._device = device

    def time(self) -> float:
        if self._device is not None:
            torch.cuda.synchronize(self._device)
        return time.perf_counter()


class Timings:
    def __init__(self, device: torch.device, *, synchronize: bool) -> None:
        self._profiler = Profiler(_DeviceClock(device if synchronize and device.type == "cuda" else None))

    def section(self, name: str) -> AbstractContextManager[None]:
        return self._profiler.profile(name)

    def seconds(self) -> dict[str, float]:
        """Return the total of each section, longest first."""
        totals = {name: node.total_time for name, node in self._profiler.root_node.children.items()}
        return dict(sorted(totals.items(), key=lambda item: -item[1]))
