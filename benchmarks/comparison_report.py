"""The table and the plots of ``compare_models``."""

import json
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from statistics import mean, stdev
from typing import Any

import numpy as np
import yaml
from matplotlib.figure import Figure

FRESH, POINTS = "fresh", (512, 1024, 2048)
_TITLES = {
    "published_upt": "UPT as published",
    "upt": "Our UPT",
    "transolver": "Transolver",
    "fno": "FNO",
    "gino": "GINO",
    "unet": "U-Net",
    "unet+": "U-Net, more cases",
}
_TIME = "spatial_correlation_time/thresh08"


class Result:
    """One finished run."""

    def __init__(self, model: str, root: Path) -> None:
        self.model, self._root = model, root
        self._summary = yaml.safe_load((root / "primitive/summary.yaml").read_text())
        self.updates = yaml.safe_load((root / "hp_resolved.yaml").read_text())["trainer"]["max_updates"]
        self.seconds = sum(self.get(f"profiling/train_{what}_time/0/total") for what in ("data", "update"))

    def pace(self) -> float:
        """Seconds per update. The first tenth fills caches, so the second, which does the same work, stands in."""
        keys = [f"profiling/train_{what}_time/0/update" for what in ("data", "update")]
        records = map(json.loads, (self._root / "metrics.jsonl").read_text().splitlines())
        tenths = [sum(record[key] for key in keys) for record in records if keys[0] in record]
        return mean([*tenths[1:2], *tenths[1:]] or tenths)

    def get(self, key: str) -> float:
        """Of a latent rollout, if that is what it took."""
        return float(self._summary[key if key in self._summary else f"{key}/latent"])

    def curve(self, dataset: str, title: str, who: str = "model") -> Any:
        (file,) = self._root.glob(f"curves/{dataset}_rollout*.yaml")
        return yaml.safe_load(file.read_text())["curves"][title][who]


def _keys(dataset: str) -> dict[str, str]:
    """Each score's key, and that of persistence."""
    rolled = f"{dataset}_rollout"
    return {
        f"loss/{dataset}/x_hat": f"baseline/{dataset}/persistence",
        f"loss/{rolled}/rollout": f"baseline/{rolled}/persistence",
        f"{_TIME}/{rolled}": f"baseline/{rolled}/persistence/{_TIME}",
    }


def _cell(values: Sequence[float], digits: int) -> str:
    return f"{mean(values):.{digits}f}" + (f" ± {stdev(values):.{digits}f}" if len(values) > 1 else "")


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def _scores(groups: dict[str, list[Result]], first: Result, dataset: str) -> list[list[str]]:
    keys, digits = _keys(dataset), (3, 3, 1)
    rows = [
        [title, *(_cell([run.get(key) for run in runs], n) for key, n in zip(keys, digits, strict=True))]
        for title, runs in groups.items()
    ]
    return [*rows, ["Persistence", *(_cell([first.get(key)], n) for key, n in zip(keys.values(), digits, strict=True))]]


def _costs(title: str, run: Result) -> list[str]:
    rollout, weights = run.get("profiling/rollout_seconds/test_rollout"), run.get("param_count/total/trainable")
    return [title, f"{weights / 1e3:,.0f}k", f"{run.updates:,}", f"{run.seconds:.0f}", f"{rollout:.2f}"]


def _by_points(run: Result, who: str = "model") -> list[float]:
    pattern = "loss/{}/x_hat" if who == "model" else "baseline/{}/persistence"
    return [run.get(pattern.format(key)) for key in (*(f"at{count}" for count in POINTS), "test")]


def _plot(file: Path, groups: dict[str, list[Result]], first: Result) -> None:
    figure, steps = (
        Figure(figsize=(13, 4), layout="constrained"),
        range(1, len(first.curve(FRESH, "normalised MSE")) + 1),
    )
    panels: list[tuple[str, str, Any, Callable[..., Any]]] = [
        (f"{title}, fresh cases", "step", steps, partial(Result.curve, dataset=FRESH, title=title))
        for title in ("normalised MSE", "spatial correlation")
    ]
    panels.append(("one-step MSE, test cases", "input points", [*map(str, POINTS), "all"], _by_points))
    plots = figure.subplots(1, 3)
    for axes, (title, label, x, read) in zip(plots, panels, strict=True):
        for name, runs in groups.items():
            axes.plot(x, np.mean([read(run) for run in runs], axis=0), label=name)
        axes.plot(x, read(first, who="persistence"), "k--", label="Persistence")
        axes.set(title=title, xlabel=label)
        axes.grid(alpha=0.3)
    plots[0].set_ylim(0, 1.5)
    plots[2].set_yscale("log")
    figure.legend(*plots[0].get_legend_handles_labels(), loc="outside right center")
    figure.savefig(file, dpi=90)


def write_report(folder: Path, results: Sequence[Result], solve_seconds: float) -> str:
    """Writes `comparison.md`, which it also returns, and `comparison.png`."""
    groups = {title: [each for each in results if each.model == model] for model, title in _TITLES.items()}
    groups, first = {title: runs for title, runs in groups.items() if runs}, results[0]
    scores = ("one step", "rollout", "correlation time")
    both = zip(_scores(groups, first, "test"), _scores(groups, first, FRESH), strict=True)
    costs = [_costs(title, runs[0]) for title, runs in groups.items() if not runs[0].model.endswith("+")]
    costs.append(["OpenFOAM", "", "", "", f"{solve_seconds:.1f}"])
    points = [
        [title, *(f"{v:.3f}" for v in np.mean([*map(_by_points, runs)], axis=0))] for title, runs in groups.items()
    ]
    tables = (
        _table(
            ["", *(f"{cases}: {name}" for cases in ("Test", "Fresh") for name in scores)], [a + b[1:] for a, b in both]
        ),
        _table(["", "Weights", "Updates", "Seconds of training", "Seconds per rollout"], costs),
        _table(["One step, given", *(f"{count:,} points" for count in POINTS), "All"], points),
    )
    (folder / "comparison.md").write_text(text := "\n\n".join(tables) + "\n")
    _plot(folder / "comparison.png", groups, first)
    return text
