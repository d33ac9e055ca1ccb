"""What ``eddyform init`` writes for steady data, beside both baselines: python -m benchmarks.steady FOLDER [STUDY ...]

It generates the data that FOLDER lacks, trains each run file untouched, and scores it on cases that are in no split.
Finished steps are kept, so the same command goes on after an interruption. The public sets need ``../shared``.
"""

import csv
import json
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from eddyform.core.optional import import_pyvista
from eddyform.report.verdict import contests

SHARED = Path(__file__).resolve().parents[2] / "shared"
FIRST_UNSEEN_SEED = 1000
POLAR = [(angle, speed) for angle in range(0, 12, 2) for speed in (20, 25, 30)]
BETWEEN = [(1, 22), (3, 28), (4.5, 21), (5, 23), (7, 27), (9, 24)]
TRANSONIC = {
    "positions": {"key": "coords_airfoil", "axes": "component point"},
    "fields": {name: {"key": f"snapshots_{name}_airfoil", "axes": "case point"} for name in ("p", "wn")},
    "parameters": {"angle": "params"},
}


@dataclass(frozen=True)
class Study:
    """``cases`` are how many to generate to train on and to score. A public set is scored on its test split."""

    cases: tuple[int, int] | None = None
    public: str | None = None
    layout: dict[str, Any] | None = None


STUDIES = {
    "plate": Study(cases=(150, 30)),
    "polar": Study(),
    "airfoil": Study(cases=(200, 40)),
    "body3d": Study(cases=(100, 20)),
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


def scored(folder: Path, name: str, study: Study) -> tuple[dict[str, Any], float]:
    """The summary with the scores, and the seconds that the train command took."""
    run, timing = folder / "outputs" / name / "run", folder / f"{name}.seconds"
    if not timing.exists():
        data = SHARED / "data" / study.public if study.public else name
        layout = ["--layout", json.dumps(study.layout)] if study.layout else []
        eddyform(folder, "init", data, "--output", f"{name}.yaml", "--overwrite", *layout)
        started = time.monotonic()
        eddyform(folder, "train", "--hp", f"{name}.yaml", f"stage_name={name}", "--stage_id", "run", "--resume", "auto")
        timing.write_text(str(time.monotonic() - started))
    if study.public is None:
        if not (folder / "outputs/evaluation" / name).exists():
            eddyform(folder, "evaluate", run, "--data", f"{name}_test", "--stage_id", name)
        run = folder / "outputs/evaluation" / name
    return yaml.safe_load((run / "primitive/summary.yaml").read_text()), float(timing.read_text())


def drags(folder: Path, out: str, *inputs: object) -> np.ndarray:
    eddyform(folder, "predict", "outputs/body3d/run", *inputs, "--out", out, "--format", "npz", "--overwrite")
    return column(folder / out / "quantities.csv", "body/drag")


def column(file: Path, name: str) -> np.ndarray:
    with file.open(newline="") as table:
        return np.array([float(row[name]) for row in sorted(csv.DictReader(table), key=lambda row: row["case"])])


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
        error = np.abs(values - true).mean() / true.mean()
        yield f"  drag from {label}: {error:.2%}; moved by {moved.mean():.2%}, at most {moved.max():.2%}"


def compare(folder: Path, names: list[str]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name in names:
        make_data(folder, name, STUDIES[name])
        summary, seconds = scored(folder, name, STUDIES[name])
        print(f"{name}: {seconds:.0f} s. The model, the nearest case and a regression:")
        for row in contests(summary):
            errors = "  ".join(f"{error:.3%}" for error in (row.model, *row.baselines.values()) if error is not None)
            keys = [f"quantity/{row.dataset}", *(f"baseline/{row.dataset}/{who}/quantity" for who in row.baselines)]
            ranks = [summary[key] for stem in keys if (key := f"{stem}/{row.name}/rank_correlation") in summary]
            print(f"  {row.name}: {errors}", *(f"rank {rank:.4f}" for rank in ranks), flush=True)
        if name == "body3d":
            print(*from_surfaces(folder), sep="\n", flush=True)


if __name__ == "__main__":
    compare(Path(sys.argv[1]).absolute(), sys.argv[2:] or list(STUDIES))
