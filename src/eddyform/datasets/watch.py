"""Noticing that data changes while a run uses it."""

import logging
import time
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress

from eddyform.core.errors import DataError

logger = logging.getLogger(__name__)

# Looking at files is slow on a shared file system, so the time for it is limited.
_SHARE_OF_TRAINING = 0.005
_SECONDS_AT_ONCE = 2.0
Fingerprint = Callable[[str], str | None]


class DataWatch:
    """Looks at the files of one case after the other, and warns once for each place where some have changed."""

    def __init__(self) -> None:
        self._first_seen: dict[tuple[str, str], str | None] = {}  # the fingerprint, by origin and case
        self._in_turn: deque[tuple[str, str, Fingerprint]] = deque()
        self._next_look = 0.0

    def add(self, origin: str, cases: Iterable[str], fingerprint: Fingerprint) -> None:
        for case in cases:
            if (origin, case) not in self._first_seen:
                self._first_seen[origin, case] = None
                self._in_turn.append((origin, case, fingerprint))

    def look_now_and_then(self) -> None:
        """Call this as often as you like."""
        if self._in_turn and (started := time.monotonic()) >= self._next_look:
            self._look_at_next()
            self._next_look = started + (time.monotonic() - started) / _SHARE_OF_TRAINING

    def look_at_all(self) -> None:
        deadline = time.monotonic() + _SECONDS_AT_ONCE
        for _ in range(len(self._in_turn)):
            if self._in_turn and time.monotonic() < deadline:
                self._look_at_next()

    def _look_at_next(self) -> None:
        origin, case, fingerprint = self._in_turn[0]
        self._in_turn.rotate(-1)
        with suppress(DataError, OSError):  # Files that can no longer be read have changed too.
            now = fingerprint(case)
            self._first_seen[origin, case] = self._first_seen[origin, case] or now
            if now == self._first_seen[origin, case]:
                return
        logger.warning(
            f"{origin} has changed since the run began, first noticed in {case}. The run may now mix old data with "
            "new, under the statistics of the old. To train on one version, start it again"
        )
        self._in_turn = deque(watched for watched in self._in_turn if watched[0] != origin)
