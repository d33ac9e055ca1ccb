"""Writing checkpoints while training goes on."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor


class Writer:
    """One job at a time, in order. A job that fails in the background raises from the next call."""

    def __init__(self, *, in_background: bool) -> None:
        self.in_background = in_background
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="checkpoints")
        self._pending: Future[None] | None = None

    @property
    def has_failed(self) -> bool:
        return self._pending is not None and self._pending.done() and self._pending.exception() is not None

    def submit(self, job: Callable[[], None]) -> None:
        self.wait()
        if self.in_background:
            self._pending = self._thread.submit(job)
        else:
            job()

    def wait(self) -> None:
        pending, self._pending = self._pending, None
        if pending is not None:
            pending.result()

    def close(self) -> None:
        """Let the last job end, whatever comes of it."""
        self._thread.shutdown()
