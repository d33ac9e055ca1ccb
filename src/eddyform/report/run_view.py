"""What can be read from a run folder: ours or UPT's, finished, crashed or still being written."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from eddyform.core.errors import UserError
from eddyform.store.folder_sink import as_curves
from eddyform.store.run_store import RunStore

COVERAGE, NOVELTY_PICTURE = "coverage.yaml", "novelty.png"
_PICTURE = re.compile(r"(?P<what>.+)_E\d+_U(?P<update>\d+)_S\d+\.(gif|png)")


@dataclass(frozen=True, kw_only=True)
class RunView:
    """One run, as the report shows it.

    Attributes:
        config: Flat, by dotted path.
        curves: key -> update -> value.
        summary: For a run that has written none, the last value of each curve.
        over_time: rollout -> score -> model or persistence -> one value per step.
        pictures: The newest version of each picture of a rollout. ``quantity_pictures`` show quantities.
        coverage: How often the intervals hold. It is empty unless the model is calibrated.
    """

    label: str
    name: str
    state: str
    config: dict[str, Any]
    curves: dict[str, dict[int, float]]
    summary: dict[str, Any]
    over_time: dict[str, dict[str, dict[str, list[float]]]]
    pictures: dict[str, Path]
    quantity_pictures: dict[str, Path]
    coverage: dict[str, Any]
    novelty_pictures: dict[str, Path]


def _flat(value: Any, path: str = "") -> dict[str, Any]:
    if isinstance(value, list) and any(isinstance(item, dict) for item in value):
        value = dict(enumerate(value))
    if not isinstance(value, dict):
        return {path: value}
    entries: dict[str, Any] = {}
    for key, item in value.items():
        entries |= _flat(item, f"{path}.{key}" if path else str(key))
    return entries


def _newest_pictures(folder: Path) -> dict[str, Path]:
    matches = [match for path in folder.glob("*") if (match := _PICTURE.fullmatch(path.name))]
    matches.sort(key=lambda match: (match["what"], int(match["update"])))
    return {match["what"]: folder / match[0] for match in matches}


def read_run(folder: Path) -> RunView:
    root = folder.resolve()
    store = RunStore(root.parent.parent, root.parent.name, root.name)
    if not any((root / name).exists() for name in ("metrics.jsonl", "primitive", "hp_resolved.yaml")):
        inside = sorted(str(path.parent) for depth in ("*", "*/*") for path in folder.glob(f"{depth}/hp_resolved.yaml"))
        hint = f"Did you mean {inside[0]}?" if inside else "Give a path like outputs/<stage_name>/<stage_id>."
        raise UserError(f"{folder} is not a run folder. {hint}")
    config = store.read_yaml("primitive/config.yaml") or store.read_yaml("hp_resolved.yaml")
    curves, stored = as_curves(store.records()), store.read_yaml("primitive/summary.yaml")
    state = store.status().get("state") or ("finished" if stored else "unknown")
    latest = {key: curve[max(curve)] for key, curve in curves.items()}
    last_update = max((max(curve) for curve in curves.values()), default=0)
    if state == "stopped":  # the scores of its final weights are in no curve
        latest = {key: stored.get(key, value) for key, value in latest.items()}
        last_update = store.status().get("update", last_update)
    return RunView(
        label=store.stage_id,
        name=str(config.get("run_name") or config.get("name") or store.stage_name),
        state="running, or killed" if state == "running" else state,
        config=_flat({key: value for key, value in config.items() if key != "env"}),
        curves=curves,
        summary={str(key): value for key, value in stored.items()} | latest | {"update": last_update},
        over_time={
            path.stem: store.read_yaml(f"curves/{path.name}").get("curves", {})
            for path in sorted(root.glob("curves/*.yaml"))
        },
        pictures=_newest_pictures(root / "rollout"),
        quantity_pictures=_newest_pictures(root / "quantities"),
        coverage=store.read_yaml(COVERAGE),
        novelty_pictures={path.stem: path for path in root.glob(NOVELTY_PICTURE)},
    )
