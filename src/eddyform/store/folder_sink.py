"""The metric log's files in the run folder."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from eddyform.core.errors import UserError
from eddyform.files.atomic import write_text
from eddyform.store.metric_log import Media
from eddyform.store.run_store import Record, RunStore, as_json_line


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
