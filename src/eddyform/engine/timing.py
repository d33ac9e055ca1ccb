"""Where the time goes."""

import time
from contextlib import AbstractContextManager

import torch
from kappaprofiler import Profiler


class Timings:
    """A GPU works in the background, so a section owns its time only if the clock waits for it: ``synchronize``."""

    def __init__(self, device: torch.device, *, synchronize: bool) -> None:
        self._device, self._synchronize = device, synchronize and device.type == "cuda"
        self._profiler = Profiler(time_provider=self)

    def time(self) -> float:
        if self._synchronize:
            torch.cuda.synchronize(self._device)
        return time.perf_counter()

    def section(self, name: str) -> AbstractContextManager[None]:
        return self._profiler.profile(name)

    def seconds(self) -> dict[str, float]:
        """Return the total of each section, longest first."""
        totals = {name: node.total_time for name, node in self._profiler.root_node.children.items()}
        return dict(sorted(totals.items(), key=lambda item: -item[1]))
