"""A request from outside to end the run early."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1)


@contextmanager
def handling_stop_signals(handler: Callable[[int, FrameType | None], None]) -> Iterator[None]:
    heard = STOP_SIGNALS if threading.current_thread() is threading.main_thread() else ()  # Python's rule
    before = {number: signal.signal(number, handler) for number in heard}
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, earlier)


class AbandonedError(Exception):
    """Leaves an evaluation, which the run that continues this one repeats."""


class Interrupt:
    """The handler only takes note. The loop reads the note where stopping loses nothing.

    Attributes:
        received: The signals so far.
        training: Until this is set there is nothing to save, so SIGINT and SIGTERM end the process at once.
    """

    def __init__(self) -> None:
        self.received: set[signal.Signals] = set()
        self.training = False

    def __bool__(self) -> bool:
        return bool(self.received)

    def check(self) -> None:
        """Call this between the steps of a long evaluation."""
        if self.received:
            raise AbandonedError

    @contextmanager
    def listening(self) -> Iterator["Interrupt"]:
        with handling_stop_signals(self._note):
            yield self

    def _note(self, number: int, frame: FrameType | None) -> None:
        second_ctrl_c = number == signal.SIGINT and signal.SIGINT in self.received
        if second_ctrl_c or (not self.training and number != signal.SIGUSR1):
            raise KeyboardInterrupt
        self.received.add(signal.Signals(number))


@contextmanager
def children_ignoring_stop_signals() -> Iterator[None]:
    """Processes started in here never get the stop signals, which SLURM and terminals send to all processes."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
