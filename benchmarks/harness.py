"""Timing contenders side by side. Each has a process of its own, so that none gains from another's settings."""

import os
import re
import socket
import struct
import sys
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from typing import Any, TypeVar

from eddyform import Callback, Context

T = TypeVar("T")
Row = tuple[str, str, str]
"""The work, its figure, and the measurements behind that."""


class Gate(Callback):
    """Called before each step. At every ``steps``-th it reports the time since the last, and waits for its turn."""

    takes_interval = "no"

    def __init__(self, *, descriptor: int, steps: int) -> None:
        self.descriptor, self.steps = descriptor, steps
        self._calls, self._released = 0, time.perf_counter()

    def __call__(self) -> None:
        if self._calls % self.steps == 0:
            os.write(self.descriptor, struct.pack("d", (time.perf_counter() - self._released) / self.steps))
            if not os.read(self.descriptor, 1):
                os._exit(0)
            self._released = time.perf_counter()
        self._calls += 1

    def before_update(self, ctx: Context) -> None:
        self()

    def as_node(self) -> dict[str, Any]:
        """This gate as a callback of a run file."""
        return {"kind": "benchmarks.harness.Gate", "descriptor": self.descriptor, "steps": self.steps}


Contender = Callable[[Gate], None]
"""Sets itself up, and then takes steps for as long as it is let through the gate."""


@dataclass(frozen=True)
class Spread:
    """One value for each round."""

    values: tuple[float, ...]

    def __truediv__(self, other: "Spread") -> "Spread":
        return Spread(tuple(a / b for a, b in zip(self.values, other.values, strict=True)))

    @property
    def median(self) -> float:
        return median(self.values)

    def seconds(self) -> str:
        return f"{self.median:.3g} s" if self.median >= 1 else f"{1000 * self.median:.3g} ms"

    def times(self) -> str:
        return f"**{self.median:.2f}x** ({min(self.values):.2f} to {max(self.values):.2f})"


def alternate(contenders: Mapping[str, Contender], *, rounds: int, steps: int, warm_up: int = 1) -> dict[str, Spread]:
    """The seconds per step. The order is reversed in every second round."""
    lines: dict[str, socket.socket] = {}

    def report(name: str) -> float:
        if len(message := lines[name].recv(8, socket.MSG_WAITALL)) < 8:
            raise RuntimeError(f"the contender '{name}' has ended")
        return float(struct.unpack("d", message)[0])

    with ExitStack() as stack:
        for name, contender in contenders.items():
            lines[name], theirs = socket.socketpair()
            process = get_context("spawn").Process(target=_serve, args=(contender, theirs, steps))
            process.start()
            stack.callback(process.join)
            stack.enter_context(closing(lines[name]))
            theirs.close()
            report(name)
        times: dict[str, list[float]] = {name: [] for name in contenders}
        for number in range(warm_up + rounds):
            for name in list(contenders)[:: (-1) ** number]:
                lines[name].send(b"!")
                times[name].append(report(name))
    return {name: Spread(tuple(values[warm_up:])) for name, values in times.items()}


def alone(work: Callable[[], T]) -> tuple[T, float]:
    """The result of ``work`` in a new process, and that process's peak memory in GB."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(_measured, work).result()


def _serve(contender: Contender, line: socket.socket, steps: int) -> None:
    _silence()
    contender(Gate(descriptor=line.fileno(), steps=steps))


def _measured(work: Callable[[], T]) -> tuple[T, float]:
    _silence()
    result = work()
    (kilobytes,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return result, int(kilobytes) * 1024 / 1e9


def _silence() -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
