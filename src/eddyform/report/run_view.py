"""What can be read from a run folder: ours or UPT's, finished, crashed or still being written."""

import re
from pathlib import Path
from typing import Any

from eddyform.core.errors import UserError
from eddyform.store.metric_log import as_curves
from eddyform.store.run_store import RunStore

COVERAGE, NOVELTY_PICTURE = "coverage.yaml", "novelty.png"
_PICTURE = re.compile(r"(?P<what>.+)_E\d+_U(?P<update>\d+)_S\d+\.(gif|png)")


def _flat(value: Any, path: str = "") -> dict[str, Any]:
    if isinstance(value, list) and any(isinstance(item, dict) for item in value):
        value = dict(enumerate(value))
    if not isinstance(value, dict):
        return {path: value}
    entries: dict[str, Any] = {}
    for key, item in value.items():
        entries |= _flat(item, f"{path}.{key}" if path else str(key))
    return entries


def _newest_pictures(folder: Path) -> list[Path]:
    matches = [match for path in folder.glob("*") if (match := _PICTURE.fullmatch(path.name))]
    matches.sort(key=lambda match: (match["what"], int(match["update"])))
    return list({match["what"]: folder / match[0] for match in matches}.values())


class RunView:
    """One run, as the report shows it.

    Attributes:
        config: Flat, by dotted path.
        curves: key -> update -> value.
        summary: For a run that has written none, the last value of each curve.
        over_time: rollout -> score -> model or persistence -> one value per step.
        coverage: How often the intervals hold. It is empty unless the model is calibrated.
    """

    def __init__(self, folder: Path) -> None:
        root = folder.resolve()
        store = RunStore(root.parent.parent, root.parent.name, root.name)
        if not any((root / name).exists() for name in ("metrics.jsonl", "primitive", "hp_resolved.yaml")):
            inside = [file.parent for depth in ("*", "*/*") for file in folder.glob(f"{depth}/hp_resolved.yaml")]
            hint = f"Did you mean {min(inside)}?" if inside else "Give a path like outputs/<stage_name>/<stage_id>."
            raise UserError(f"{folder} is not a run folder. {hint}")
        config = store.read_yaml("primitive/config.yaml") or store.read_yaml("hp_resolved.yaml")
        self.label = store.stage_id
        self.name = str(config.get("run_name") or config.get("name") or store.stage_name)
        self.config = _flat({key: value for key, value in config.items() if key != "env"})
        self.curves = as_curves(store.records())

        stored = store.read_yaml("primitive/summary.yaml")
        state = store.status().get("state") or ("finished" if stored else "unknown")
        latest = {key: curve[max(curve)] for key, curve in self.curves.items()}
        last_update = max((max(curve) for curve in self.curves.values()), default=0)
        if state == "stopped":  # the scores of its final weights are in no curve
            latest = {key: stored.get(key, value) for key, value in latest.items()}
            last_update = store.status().get("update", last_update)
        self.state = "running, or killed" if state == "running" else state
        self.summary = {str(key): value for key, value in stored.items()} | latest | {"update": last_update}

        curve_files = sorted(root.glob("curves/*.yaml"))
        self.over_time = {file.stem: store.read_yaml(f"curves/{file.name}").get("curves", {}) for file in curve_files}
        self.coverage = store.read_yaml(COVERAGE)
        self.pictures = _newest_pictures(root / "rollout")
        self.quantity_pictures = _newest_pictures(root / "quantities")
        self.novelty_pictures = list(root.glob(NOVELTY_PICTURE))
