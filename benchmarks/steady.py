"""What ``eddyform init`` writes for steady data, beside the baselines: python -m benchmarks.steady FOLDER [STUDY ...]

It generates the data that FOLDER lacks, trains each run file untouched, and scores it on cases that are in no split.
Finished steps are kept, so the same command goes on after an interruption. The public sets need ``../shared``.
Arguments such as ``vars.updates=5`` go to the training, for a quick trial in a folder of its own.
"""

import csv
import json
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from benchmarks.shape_regression import best_regression, of_an_ellipse, variables_of
from eddyform.core.optional import import_pyvista
from eddyform.metrics.quantities import quantity_scores
from eddyform.report.verdict import BASELINES, contests, percent

SHARED = Path(__file__).resolve().parents[2] / "shared"
FIRST_UNSEEN_SEED = 1000
POLAR = [(angle, speed) for angle in range(0, 12, 2) for speed in (20, 25, 30)]
BETWEEN = [(1, 22), (3, 28), (4.5, 21), (5, 23), (7, 27), (9, 24)]
MEASURES = {
    **dict.fromkeys(("centred_error", "centred_l2"), "what varies"),
    **dict.fromkeys(("relative_error", "relative_l2"), "its size"),
    "rank_correlation": "",
}
TRANSONIC = {
    "positions": {"key": "coords_airfoil", "axes": "component point"},
    "fields": {name: {"key": f"snapshots_{name}_airfoil", "axes": "case point"} for name in ("p", "wn")},
    "parameters": {"angle": "params"},
}


@dataclass(frozen=True)
class Study:
    """One set of cases. A public one is scored on its test split.

    Attributes:
        cases: How many to generate, to train on and to score.
        units: The natural unit of each result that is regressed on the shape: a parameter and its power.
        described: Turns a case's parameters, with those of its shape, into the variables of that regression.
    """

    cases: tuple[int, int] | None = None
    public: str | None = None
    layout: dict[str, Any] | None = None
    units: Mapping[str, tuple[str, int]] = field(default_factory=dict)
    described: Callable[[Mapping[str, float]], Mapping[str, float]] = dict


FORCES = {"drag": ("speed", 2), "lift": ("speed", 2)}
STUDIES = {
    "plate": Study(cases=(150, 30), units={"peak_stress": ("load", 1), "mass": ("load", 0)}, described=of_an_ellipse),
    "polar": Study(),
    "airfoil": Study(cases=(200, 40), units=FORCES),
    "body3d": Study(cases=(100, 20), units=FORCES),
    "beams": Study(public="beams"),
    "cars": Study(public="shapenet_car_20/cases"),
    "transonic": Study(public="transonic_naca0012", layout=TRANSONIC),
}


def eddyform(folder: Path, *arguments: object) -> None:
    with (folder / "log.txt").open("a") as log:
        command = [sys.executable, "-m", "eddyform", *map(str, arguments)]
        subprocess.run(command, cwd=folder, stdout=log, stderr=log, check=True)


def make_data(folder: Path, name: str, study: Study) -> None:
    if study.cases is not None:
        for target, count, seed in zip((name, f"{name}_test"), study.cases, (0, FIRST_UNSEEN_SEED), strict=True):
            if not (folder / target / "results.csv").exists():
                eddyform(folder, "generate", target, "--problem", name, "--cases", count, "--first_seed", seed)
    elif study.public is None:
        for target, flows in ((name, POLAR), (f"{name}_test", BETWEEN)):
            for angle, speed in flows:
                if not (case := folder / target / f"a{angle}_u{speed}").exists():
                    draft = folder / f"draft_{time.time_ns()}"
                    subprocess.run(
                        ["bash", SHARED / "tools/make_polar_case.sh", draft, str(angle), str(speed)], check=True
                    )
                    case.parent.mkdir(exist_ok=True)
                    draft.rename(case)


def scored(folder: Path, name: str, study: Study, overrides: Sequence[str]) -> tuple[dict[str, Any], float]:
    """The summary with the scores, and the seconds that the train command took."""
    run, timing = folder / "outputs" / name / "run", folder / f"{name}.seconds"
    if not timing.exists():
        data = SHARED / "data" / study.public if study.public else name
        layout = ["--layout", json.dumps(study.layout)] if study.layout else []
        eddyform(folder, "init", data, "--output", f"{name}.yaml", "--overwrite", *layout)
        started = time.monotonic()
        flags = ["--hp", f"{name}.yaml", "--stage_id", "run", "--resume", "auto"]
        eddyform(folder, "train", *flags, f"stage_name={name}", *overrides)
        timing.write_text(str(time.monotonic() - started))
    if study.public is None:
        if not (folder / "outputs/evaluation" / name).exists():
            eddyform(folder, "evaluate", run, "--data", f"{name}_test", "--stage_id", name)
        run = folder / "outputs/evaluation" / name
    return yaml.safe_load((run / "primitive/summary.yaml").read_text()), float(timing.read_text())


def drags(folder: Path, out: str, *inputs: object) -> np.ndarray:
    eddyform(folder, "predict", "outputs/body3d/run", *inputs, "--out", out, "--format", "npz", "--overwrite")
    return column(folder / out / "quantities.csv", "body/drag")


def by_case(file: Path, name: str) -> dict[str, float]:
    with file.open(newline="") as opened:
        return dict(sorted((row["case"], float(row[name])) for row in csv.DictReader(opened)))


def column(file: Path, name: str) -> np.ndarray:
    return np.array(list(by_case(file, name).values()))


def told_the_shape(folder: Path, name: str, study: Study, result: str) -> tuple[str, dict[str, float]]:
    """Return the name and the scores of the best regression of a result, fitted to the model's own training cases."""
    trained_on = yaml.safe_load((folder / "outputs" / name / "run/primitive/data.yaml").read_text())["train"]["cases"]
    known, true = (by_case(folder / data / "results.csv", result) for data in (name, f"{name}_test"))
    training = [variables_of(folder / name / case) for case in trained_on]
    unseen = [variables_of(folder / f"{name}_test" / case) for case in true]
    parameter, power = study.units[result]
    values = np.array([known[case] for case in trained_on]) / [case[parameter] ** power for case in training]
    fit, predicted = best_regression(list(map(study.described, training)), values, list(map(study.described, unseen)))
    predicted *= [case[parameter] ** power for case in unseen]
    return fit, quantity_scores(predicted, np.array(list(true.values())))


def in_words(scores: Mapping[str, float | None]) -> str:
    """Give the scores of one field or quantity, of which any may be missing."""
    parts = []
    for score, words in MEASURES.items():
        if (value := scores.get(score)) is not None:
            parts.append(f"rank {value:.4f}" if score == "rank_correlation" else f"{percent(value)} of {words}")
    return ", ".join(parts)


def table(folder: Path, name: str, study: Study, summary: Mapping[str, Any]) -> Iterator[str]:
    """Yield the errors of the model and of each baseline, for each quantity and field."""
    for row in contests(summary):
        region, slash, channel = row.name.rpartition("/")
        keys = {score: ("quantity", f"{row.name}/{score}") for score in MEASURES}
        if f"quantity/{row.dataset}/{row.name}/mae" not in summary:
            keys = {score: ("error", f"{region}{slash}{score}/{channel}") for score in MEASURES}
        yield f"  {row.name}"
        for who in ("model", *BASELINES):
            stem = "{}/" + row.dataset if who == "model" else f"baseline/{row.dataset}/{who}/" + "{}"
            scores = {score: summary.get(f"{stem.format(group)}/{rest}") for score, (group, rest) in keys.items()}
            if words := in_words(scores):
                yield f"    {who.replace('_', ' '):<16}{words}"
        if channel in study.units:
            fit, shape_scores = told_the_shape(folder, name, study, channel)
            yield f"    {'told the shape':<16}{in_words(shape_scores)}, by {fit}"


def from_surfaces(folder: Path) -> Iterator[str]:
    """The drag of the unseen bodies from their STLs alone, and how it moves when these are cut finer or coarser."""
    pyvista, cases = import_pyvista("Reading STL files"), sorted((folder / "body3d_test").glob("case_*"))
    speeds = [f"{case.name},{json.loads((case / 'parameters.json').read_text())['speed']}" for case in cases]
    changes = {
        "as they are": lambda body: body,
        "with 16 times the triangles": lambda body: body.subdivide(2, "butterfly"),
        "with a quarter of the triangles": lambda body: body.decimate(0.75, volume_preservation=True),
    }
    found = {"the solver's own walls": drags(folder, "on_walls", "body3d_test")}
    for number, (label, change) in enumerate(changes.items()):
        (surfaces := folder / f"surfaces_{number}").mkdir(exist_ok=True)
        (surfaces / "parameters.csv").write_text("\n".join(["case,speed", *speeds]))
        for case in cases:
            change(pyvista.read(case / "constant/triSurface/body.stl")).save(surfaces / f"{case.name}.stl")
        found[f"STLs {label}"] = drags(folder, f"on_{surfaces.name}", surfaces.name)
    true = column(folder / "body3d_test/results.csv", "drag")
    for label, values in found.items():
        moved = np.abs(values / found["STLs as they are"] - 1)
        error = in_words(quantity_scores(values, true))
        yield f"  drag from {label}: {error}; moved by {moved.mean():.2%}, at most {moved.max():.2%}"


def compare(folder: Path, names: Sequence[str], overrides: Sequence[str] = ()) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name in names:
        make_data(folder, name, STUDIES[name])
        summary, seconds = scored(folder, name, STUDIES[name], overrides)
        print(f"{name}: {seconds:.0f} s", *table(folder, name, STUDIES[name], summary), sep="\n", flush=True)
        if name == "body3d":
            print(*from_surfaces(folder), sep="\n", flush=True)


if __name__ == "__main__":
    chosen = [word for word in sys.argv[2:] if "=" not in word]
    compare(Path(sys.argv[1]).absolute(), chosen or list(STUDIES), [word for word in sys.argv[2:] if "=" in word])
