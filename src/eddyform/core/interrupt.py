"""A request from outside to end the run early."""

import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from types import FrameType

_ENDING_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
TIME_LIMIT_SIGNAL = getattr(signal, "SIGUSR1", None)
"""What SLURM is asked to send shortly before a job's time is up. Windows has no such signal."""
STOP_SIGNALS = [signal.SIGINT, *_ENDING_SIGNALS, *([TIME_LIMIT_SIGNAL] if TIME_LIMIT_SIGNAL else [])]

Handler = Callable[[int, FrameType | None], None]


@contextmanager
def handling_stop_signals(handler: Handler, numbers: Sequence[signal.Signals] = STOP_SIGNALS) -> Iterator[None]:
    """Send these signals to ``handler`` inside the block. Under nohup, a hangup stays ignored."""
    heard = [number for number in numbers if number.name != "SIGHUP" or signal.getsignal(number) != signal.SIG_IGN]
    if threading.current_thread() is not threading.main_thread():  # only that thread may set handlers
        heard = []
    before = {number: signal.signal(number, handler) for number in heard}
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, earlier)


def ending_on_stop_signals() -> AbstractContextManager[None]:
    """Let SIGTERM and SIGHUP end the program by an exception, so that its temporary files are removed."""

    def end(number: int, frame: FrameType | None) -> None:
        raise SystemExit(128 + number)

    return handling_stop_signals(end, _ENDING_SIGNALS)


class AbandonedError(Exception):
    """Leaves an evaluation, which the run that continues this one repeats."""


class Interrupt:
    """Takes note of stop signals. The loop reads the note where stopping loses nothing.

    Attributes:
        received: The signals so far.
        training: Until this is set there is nothing to save, so all but SIGUSR1 end the process at once.
    """

    def __init__(self) -> None:
        self.received: set[signal.Signals] = set()
        self.training = False

    def __bool__(self) -> bool:
        return bool(self.received)

    def check(self) -> None:
        """Abandon a long evaluation if a signal has come. Call this between its steps."""
        if self.received:
            raise AbandonedError

    @contextmanager
    def listening(self) -> Iterator["Interrupt"]:
        with handling_stop_signals(self._note):
            yield self

    def _note(self, number: int, frame: FrameType | None) -> None:
        second_ctrl_c = number == signal.SIGINT and signal.SIGINT in self.received
        if second_ctrl_c or (not self.training and number != TIME_LIMIT_SIGNAL):
            raise KeyboardInterrupt
        self.received.add(signal.Signals(number))


@contextmanager
def children_ignoring_stop_signals() -> Iterator[None]:
    """Shield the processes started inside from the stop signals, which SLURM and terminals send to all processes."""
    if not hasattr(signal, "pthread_sigmask"):  # Windows
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
