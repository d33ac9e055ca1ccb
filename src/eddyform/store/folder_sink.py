"""The metric log's files in the run folder."""

from collections.abc import Mapping
from typing import Any

from eddyform.store.metric_log import Media
from eddyform.store.run_store import FORMAT_VERSION, Record, RunStore, as_json_line


class FolderSink:
    """Appends to ``metrics.jsonl`` as the run goes, and derives UPT's ``primitive/*.yaml`` files from it."""

    def __init__(self, store: RunStore) -> None:
        self._store = store
        store.metrics_file.touch()

    def write(self, record: Record, media: Mapping[str, Media]) -> None:
        with self._store.metrics_file.open("a", encoding="utf-8") as file:
            file.write(as_json_line(record))

    def write_config(self, config: Mapping[str, Any]) -> None:
        self._store.write_yaml("primitive/config.yaml", numbered_lists(config) | {"format_version": FORMAT_VERSION})

    def close(self, summary: Mapping[str, Any], *, failed: bool) -> None:
        entries: dict[str, dict[int, float]] = {}
        for record in self._store.records():
            for key, value in record.items():
                entries.setdefault(key, {})[int(record["update"])] = value
        entries.pop("update", None)
        self._store.write_yaml("primitive/entries.yaml", entries)
        self._store.write_yaml("primitive/summary.yaml", summary)


def numbered_lists(value: Any) -> Any:
    """Lists of mappings as mappings with the keys "0", "1", ..., so that trackers can filter by their contents."""
    if isinstance(value, Mapping):
        return {key: numbered_lists(item) for key, item in value.items()}
    if isinstance(value, list) and any(isinstance(item, Mapping) for item in value):
        return {str(number): numbered_lists(item) for number, item in enumerate(value)}
    return value
