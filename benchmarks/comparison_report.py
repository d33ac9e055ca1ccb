"""The tables and the plot of ``compare_models``."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from statistics import mean, stdev

import yaml
from matplotlib.figure import Figure

from benchmarks.solved_flows import FRESH, TEST

SETS, LATE_FRAME = {"test": TEST, "fresh": FRESH}, 20
CELL_FACTORS = {1.1: "10% more cells", 0.5: "half the cells", 0.25: "a quarter of the cells", 0.125: "an eighth"}
_TIME = "spatial_correlation_time/thresh08"

Solvers = Mapping[float, Mapping[str, Mapping[str, float]]]
"""By the factor on the cells, the set of cases and the score."""


class Result:
    """One finished run."""

    def __init__(self, root: Path) -> None:
        self._root = root
        summary = yaml.safe_load((root / "primitive/summary.yaml").read_text())
        self._scores = {re.sub(r"/latent|/members=\d+", "", key): value for key, value in summary.items()}
        self.updates = yaml.safe_load((root / "hp_resolved.yaml").read_text())["trainer"]["max_updates"]
        self.seconds = self.updates * mean(self._tenths())

    @staticmethod
    def is_finished(root: Path) -> bool:
        status = root / "status.yaml"
        return status.exists() and yaml.safe_load(status.read_text())["state"] == "finished"

    def pace(self) -> float:
        """Seconds per update. The first tenth fills caches, so the second, which does the same work, stands in."""
        tenths = self._tenths()
        return mean([*tenths[1:2], *tenths[1:]] or tenths)

    def _tenths(self) -> list[float]:
        keys = [f"profiling/train_{what}_time/0/update" for what in ("data", "update")]
        records = map(json.loads, (self._root / "metrics.jsonl").read_text().splitlines())
        return [sum(record[key] for key in keys) for record in records if keys[0] in record]

    def __contains__(self, key: str) -> bool:
        return key in self._scores

    def __getitem__(self, key: str) -> float:
        return float(self._scores[key])

    def error(self, cases: str, variances: Sequence[float], prefix: str | None = None) -> float:
        """The mean squared error of the rollouts, over the ``variances`` of ux, uy and p."""
        prefix = prefix or f"rollout/{cases}_cases"
        fields = ("ux", "uy", "p") if f"{prefix}/mse/ux/physical" in self else ("U_x", "U_y", "p")
        return mean(self[f"{prefix}/mse/{name}/physical"] / own for name, own in zip(fields, variances, strict=True))


Groups = dict[tuple[str, int | None], list[Result]]
"""The seeds of each run, by its title and the seconds that it was given."""


def _cell(runs: Sequence[Result], score: str | Callable[[Result], float], form: str) -> str:
    values = [run[score] if isinstance(score, str) else score(run) for run in runs]
    return f"{mean(values):{form}}" + (f" ± {stdev(values):{form}}" if len(values) > 1 else "")


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def _accuracy(groups: Groups, solvers: Solvers, variances: Sequence[float]) -> str:
    rows = []
    for (title, _), runs in groups.items():
        training = [f"{runs[0].updates:,}", f"{mean(run.seconds for run in runs):.0f} s"]
        steps = [_cell(runs, f"{_TIME}/{cases}_cases", ".1f") for cases in SETS]
        errors = [_cell(runs, lambda run, cases=cases: run.error(cases, variances), ".2f") for cases in SETS]  # type: ignore[misc]
        rows.append([title, *training, *steps, *errors, f"{_rollout_seconds(runs):.2f} s"])
    for factor, sets in solvers.items():
        steps, errors = ([f"{own[name]:{form}}" for own in sets.values()] for name, form in _SOLVER_SCORES)
        rows.append([f"OpenFOAM, {CELL_FACTORS[factor]}", "", "", *steps, *errors, f"{sets['test']['seconds']:.2f} s"])
    run, held = next(iter(groups.values()))[0], [f"baseline/{cases}_cases/persistence" for cases in SETS]
    errors = [f"{run.error('', variances, f'{prefix}/rollout'):.2f}" for prefix in held]
    rows.append(
        ["Persistence (the first frame)", "", "", *(f"{run[f'{prefix}/{_TIME}']:.1f}" for prefix in held), *errors, ""]
    )
    header = ["", "Updates", "Training", *(f"{score}: {cases}" for score in ("Steps", "Error") for cases in SETS)]
    return _table([*header, "A rollout"], rows)


_SOLVER_SCORES = (("steps", ".1f"), ("error", ".2f"))


def _rollout_seconds(runs: Sequence[Result]) -> float:
    return mean(run["profiling/rollout_seconds/test_cases"] for run in runs)


def _statistics(groups: Groups) -> str:
    """Of the runs that were also rolled out for long."""
    scores = {
        "Time average": "time_mean/overall",
        "Fluctuation": "fluctuation/overall",
        "Frequency": "frequency",
        "Mean drag": "obstacles/force_x/mean",
        "Lift fluctuation": "obstacles/force_y/fluctuation",
    }
    rows = [
        [title, cases, *(_cell(runs, f"statistics/{cases}_cases/{key}", ".1%") for key in scores.values())]
        for (title, _), runs in groups.items()
        for cases in ("fresh", "long")
        if "statistics/long_cases/time_mean/overall" in runs[0]
    ]
    return _table(["", "Cases", *scores], rows)


def _remarks(groups: Groups) -> str:
    lines = []
    for (title, _), runs in groups.items():
        lines.append(f"- {title}: {_cell(runs, f'{_TIME}/late_cases', '.1f')} steps from frame {LATE_FRAME}")
        if "rollout/test_cases/spread_over_error" in runs[0]:
            ratios = (f"{runs[0][f'rollout/{cases}_cases/spread_over_error']:.2f} ({cases})" for cases in SETS)
            lines[-1] += f"; spread over error {' and '.join(ratios)}"
    return "\n".join(lines)


def _plot(file: Path, groups: Groups, solvers: Solvers) -> None:
    """Over all 16 cases."""

    def pooled(score: Callable[[str], float]) -> float:
        return sum(score(cases) * len(seeds) for cases, seeds in SETS.items()) / sum(map(len, SETS.values()))

    figure = Figure(figsize=(9.5, 5), layout="constrained")
    axes = figure.subplots()
    curve = [
        [pooled(lambda cases, own=sets, name=name: own[cases][name]) for sets in solvers.values()]  # type: ignore[misc]
        for name in ("seconds", "steps")
    ]
    axes.plot(*curve, "ko-", label="OpenFOAM, by its share of the cells")
    for factor, *place in zip(solvers, *curve, strict=True):
        axes.annotate(f"{factor:g}", place, xytext=(6, -10), textcoords="offset points")
    shown = {key: runs for key, runs in groups.items() if "without" not in key[0]}
    for (title, seconds), runs in shown.items():
        steps = mean(pooled(lambda cases, run=run: run[f"{_TIME}/{cases}_cases"]) for run in runs)  # type: ignore[misc]
        label = f"{title.replace('`', '')}, {mean(run.seconds for run in runs) / 60:.0f} min"
        axes.plot(_rollout_seconds(runs), steps, "x" if seconds == 150 else "o", markersize=8, label=label)
    axes.set(xscale="log", xlabel="CPU seconds for 39 steps", ylabel="steps before the correlation is under 0.8")
    axes.margins(x=0.08)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.grid(alpha=0.3, which="both")
    figure.legend(loc="outside right center")
    figure.savefig(file, dpi=90)


def write_report(
    folder: Path, results: Sequence[tuple[str, int | None, Result]], solvers: Solvers, variances: Sequence[float]
) -> str:
    """Writes `comparison.md`, which it also returns, and `comparison.png`."""
    groups: Groups = {}
    for title, seconds, result in results:
        groups.setdefault((title, seconds), []).append(result)
    text = "\n\n".join((_accuracy(groups, solvers, variances), _statistics(groups), _remarks(groups))) + "\n"
    (folder / "comparison.md").write_text(text)
    _plot(folder / "comparison.png", groups, solvers)
    return text
