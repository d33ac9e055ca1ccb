"""Caches of open files and of lazily opened regions, and warnings that are given once."""

import logging
import os
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import Any, Generic, TypeVar

from eddyform.core.errors import listed

logger = logging.getLogger(__name__)
Value = TypeVar("Value")


class LruCache(Generic[Value]):
    """A cache of the most recently used values. A fork or pickling empties it, since open files cannot be shared."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._process = os.getpid()
        self._values: dict[Hashable, Value] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._size,)

    def newest_key(self, default: Any) -> Any:
        return next(reversed(self._values), default)

    def get(self, key: Hashable, make: Callable[[], Value]) -> Value:
        if self._process != os.getpid():
            self._process, self._values = os.getpid(), {}
        value = self._values.pop(key, None)
        self._values[key] = value = make() if value is None else value
        for stale in list(self._values)[: -self._size]:
            self._values.pop(stale, None)
        return value


class LazyMapping(Mapping[str, Value]):
    """A mapping that makes each value when it is first asked for. Listing the names makes none."""

    def __init__(self, makers: Mapping[str, Callable[[], Value]]) -> None:
        self._makers = makers
        self._made: dict[str, Value] = {}

    def __getitem__(self, name: str) -> Value:
        if name not in self._made:
            self._made[name] = self._makers[name]()
        return self._made[name]

    def __contains__(self, name: object) -> bool:
        return name in self._makers

    def __iter__(self) -> Iterator[str]:
        return iter(self._makers)

    def __len__(self) -> int:
        return len(self._makers)


class WarnOnce:
    """Logs each warning once, however many files give cause for it."""

    def __init__(self) -> None:
        self._given: set[tuple[str, str]] = set()

    def once(self, where: object, message: str) -> None:
        """Log ``message``, naming the first place that it is true of."""
        if (message, "") not in self._given:
            self._given.add((message, ""))
            logger.warning(f"{where}: {message}")

    def skipped(self, where: object, names: Iterable[str], why: str, level: int = logging.WARNING) -> None:
        if new := [name for name in dict.fromkeys(names) if (name, why) not in self._given]:
            self._given.update((name, why) for name in new)
            logger.log(level, f"{where}: skipping {listed(new)} ({why})")
