"""Messages: to the terminal from the first rank, and to ``log.txt`` once there is a run folder."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


class RunLog(logging.Handler):
    """The other ranks would repeat the first, so only their errors and what is marked ``own_rank`` get through."""

    def __init__(self, rank: int, world_size: int) -> None:
        super().__init__()
        self._rank, self._is_distributed = rank, world_size > 1
        self._file: Path | None = None
        self._waiting: list[str] = []
        self._warned: set[str] = set()

    @contextmanager
    def installed(self) -> Iterator["RunLog"]:
        logger = logging.getLogger("eddyform")
        level_before = logger.level
        logger.setLevel(logging.DEBUG)
        logger.addHandler(self)
        try:
            yield self
        finally:
            logger.removeHandler(self)
            logger.setLevel(level_before)

    def write_to(self, file: Path) -> None:
        """Append to ``file`` from now on, beginning with what was said so far."""
        self._file = file
        self._flush_waiting()

    def emit(self, record: logging.LogRecord) -> None:
        personal = record.levelno >= logging.ERROR or getattr(record, "own_rank", False)
        if self._rank > 0 and not personal:
            return
        text = self.format(record)
        if record.levelno == logging.WARNING:
            if text in self._warned:
                return
            self._warned.add(text)
        if record.levelno >= logging.WARNING:
            rank = f"[rank {self._rank}] " if personal and self._is_distributed else ""
            text = f"{rank}{record.levelname.lower()}: {text}"
        if record.levelno >= logging.INFO:
            # Looked up each time, because a progress bar replaces both streams while it is shown.
            with suppress(OSError):
                print(text, file=sys.stdout if record.levelno == logging.INFO else sys.stderr, flush=True)
        self._waiting.append(f"{logging.Formatter().formatTime(record, '%Y-%m-%d %H:%M:%S')} {text}\n")
        self._flush_waiting()

    def _flush_waiting(self) -> None:
        if self._file is not None:
            # A full disk is reported by whatever needs it more.
            with suppress(OSError), self._file.open("a", encoding="utf-8", errors="backslashreplace") as file:
                file.write("".join(self._waiting))
            self._waiting = []
