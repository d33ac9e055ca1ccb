"""What a run has measured, and its files in the run folder. Every rank keeps a log; only rank 0's has sinks."""

import logging
import math
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Literal, Protocol

from eddyform.core.clock import Clock
from eddyform.core.errors import UserError
from eddyform.files.atomic import write_text
from eddyform.store.run_store import COUNTERS, Record, RunStore, as_json_line

logger = logging.getLogger(__name__)

Direction = Literal["min", "max"]
Declared = Mapping[str, Direction | None]
"""Metric keys, which may hold wildcards, and whether lower or higher is better for each. None means neither."""


@dataclass(frozen=True)
class Histogram:
    counts: list[int]
    edges: list[float]


Media = Path | Histogram


class Sink(Protocol):
    def write(self, record: Record, media: Mapping[str, Media]) -> None: ...

    def write_config(self, config: Mapping[str, Any]) -> None: ...

    def write_earlier(self, name: str, records: Sequence[Record]) -> None: ...

    def close(self, summary: Mapping[str, Any], *, failed: bool) -> None: ...


@dataclass
class _Track:
    """The little that the summary needs of a key's history."""

    recent: deque[float] = field(default_factory=lambda: deque(maxlen=50))
    min: float = math.inf
    max: float = -math.inf


def declaration_of(key: str, declared: Declared) -> str | None:
    """Return the entry of ``declared`` that covers ``key``."""
    return key if key in declared else next((entry for entry in declared if fnmatchcase(key, entry)), None)


class MetricLog:
    """Collects the values of an update, and writes them as one record when the loop commits."""

    def __init__(self, declared: Declared, sinks: Sequence[Sink] = ()) -> None:
        self._declared = declared
        self._sinks = sinks
        self._pending: Record = {}
        self._media: dict[str, Media] = {}
        self._tracks: dict[str, _Track] = {}
        self._notes: dict[str, Any] = {}
        self.config: dict[str, Any] = {}
        self.files: dict[str, Path] = {}

    def add(self, key: str, value: float) -> None:
        value = float(value)
        if math.isfinite(value) and not math.isclose(self._pending.get(key, value), value, rel_tol=1e-3, abs_tol=1e-6):
            logger.warning(f"two callbacks log different values as {key}; the later one is kept. Give one a label")
        self._pending[key] = value

    def add_media(self, key: str, media: Media) -> None:
        """Log a picture or an animation in the run folder, or a histogram."""
        self._media[key] = media
        if isinstance(media, Path):
            self.files[key] = media

    def add_summary(self, key: str, value: Any) -> None:
        """Log a fact about the whole run, without a curve."""
        self._notes[key] = value

    def add_config(self, entries: Mapping[str, Any]) -> None:
        self.config |= entries
        for sink in self._sinks:
            sink.write_config(self.config)

    def add_earlier(self, name: str, records: Sequence[Record]) -> None:
        """Log the curves of another run, on their own axes. Call this before anything of this run is committed."""
        for sink in self._sinks:
            sink.write_earlier(name, records)

    def fresh(self, key: str) -> float | None:
        """Return the value logged since the last commit, and so for the weights as they are now."""
        return self._pending.get(key)

    def uncommitted(self) -> Record:
        return dict(self._pending)

    def direction(self, key: str) -> Direction | None:
        entry = declaration_of(key, self._declared)
        return None if entry is None else self._declared[entry]

    def commit(self, clock: Clock) -> None:
        if self._pending or self._media:
            self._write({**clock.counters(), **self._pending}, self._media)
            self._pending, self._media = {}, {}

    def replay(self, records: Iterable[Record]) -> None:
        """Take over the history of the run that this one continues."""
        for record in records:
            self._write(record, {})

    def summary(self) -> dict[str, Any]:
        """Return the last value of every key. Keys with a direction add their best value and their recent means."""
        summary: dict[str, Any] = {}
        for key, track in self._tracks.items():
            recent = list(track.recent)
            summary[key] = recent[-1]
            if key not in COUNTERS and (direction := self.direction(key)):
                summary[f"{key}/{direction}"] = getattr(track, direction)
                for suffix, count in (("last", 1), ("last10", 10), ("last50", 50)):
                    summary[f"{key}/{suffix}"] = sum(recent[-count:]) / len(recent[-count:])
        return summary | self._notes

    def close(self, *, failed: bool) -> None:
        summary = self.summary()
        for sink in self._sinks:
            sink.close(summary, failed=failed)

    def _write(self, record: Record, media: Mapping[str, Media]) -> None:
        for key, value in record.items():
            track = self._tracks.setdefault(key, _Track())
            track.recent.append(value)
            # In this order of arguments a NaN never becomes the best value.
            track.min, track.max = min(track.min, value), max(track.max, value)
        for sink in self._sinks:
            sink.write(record, media)


class FolderSink:
    """Appends to ``metrics.jsonl`` as the run goes, and derives UPT's ``primitive/*.yaml`` files from it.

    The file starts out as ``history``, in one step, so a kill during a resume cannot cost the earlier curves.
    """

    def __init__(self, store: RunStore, history: Sequence[Record] = ()) -> None:
        self._store = store
        self._earlier: dict[str, dict[int, float]] = {}
        self._written_through = history[-1]["update"] if history else -1
        write_text(store.metrics_file, "".join(map(as_json_line, history)))

    def write(self, record: Record, media: Mapping[str, Media]) -> None:
        if record["update"] <= self._written_through:
            return
        try:
            with self._store.metrics_file.open("a", encoding="utf-8") as file:
                file.write(as_json_line(record))
        except OSError as error:
            raise UserError(f"cannot write {self._store.metrics_file}: {error.strerror}.") from error

    def write_config(self, config: Mapping[str, Any]) -> None:
        self._store.write_yaml("primitive/config.yaml", numbered_lists(config))

    def write_earlier(self, name: str, records: Sequence[Record]) -> None:
        self._earlier |= {f"{name}/{key}": curve for key, curve in as_curves(records).items()}

    def close(self, summary: Mapping[str, Any], *, failed: bool) -> None:
        self._store.write_yaml("primitive/entries.yaml", self._earlier | as_curves(self._store.records()))
        self._store.write_yaml("primitive/summary.yaml", summary)


def as_curves(records: Iterable[Record]) -> dict[str, dict[int, float]]:
    """Return each key's values by their update."""
    curves: dict[str, dict[int, float]] = {}
    for record in records:
        for key, value in record.items():
            curves.setdefault(key, {})[int(record["update"])] = value
    curves.pop("update", None)
    return curves


def numbered_lists(value: Any) -> Any:
    """Turn lists of mappings into mappings with the keys "0", "1", ..., so that trackers can filter by them."""
    if isinstance(value, Mapping):
        return {key: numbered_lists(item) for key, item in value.items()}
    if isinstance(value, list) and any(isinstance(item, Mapping) for item in value):
        return {str(number): numbered_lists(item) for number, item in enumerate(value)}
    return value
