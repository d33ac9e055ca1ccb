"""The flows of ``compare_models``, and how well OpenFOAM follows them on other meshes."""

import json
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import mean

import numpy as np
import torch
from scipy.interpolate import griddata
from torch import Tensor

from eddyform.files.atomic import write_text
from eddyform.generation.scene import Scene
from eddyform.generation.upt_case import write_upt_case
from eddyform.geometry.points import Points
from eddyform.metrics.fields import spatial_correlation, steps_above
from eddyform.sources.opening import open_source

TRAIN, TEST, FRESH = range(20), range(20, 24), range(2000, 2012)
FRAMES, THRESHOLD = 40, 0.8


def run_eddyform(*arguments: object) -> None:
    subprocess.run([sys.executable, "-m", "eddyform", *map(str, arguments)], check=True, stdout=subprocess.DEVNULL)


@dataclass(frozen=True)
class Flows:
    """Cases are solved when they are first asked for, and kept in ``folder``."""

    folder: Path

    def solved(self, seeds: range, cell_factor: float = 1, frames: int = FRAMES) -> list[Path]:
        """OpenFOAM's own cases."""
        home = self.folder / "solved" / f"{seeds[0]}_to_{seeds[-1]}_cells_{cell_factor:g}_frames_{frames}"
        cases = [home / f"case_{seed}" for seed in seeds]
        if not all(case.exists() for case in cases):
            flags = ["--first_seed", seeds[0], "--cases", len(seeds), "--cell_factor", cell_factor, "--frames", frames]
            run_eddyform("generate", home, *flags)
        return cases

    def version(self, name: str, *ranges: range, cell_factor: float = 1, frames: int = FRAMES) -> dict[str, str]:
        """The keys by which a ``flow_dataset`` reads the cases of these seeds."""
        if not (done := self.folder / "versions" / name).exists():
            shutil.rmtree(draft := done.with_suffix(".partial"), ignore_errors=True)
            for seeds in ranges:
                for seed, case in zip(seeds, self.solved(seeds, cell_factor, frames), strict=True):
                    (draft / case.name).mkdir(parents=True)
                    write_upt_case(Scene.of(seed), frames, case, draft / case.name)
            draft.rename(done)
        return {"version": name, "global_root": str(done.parent)}

    def variances(self) -> list[float]:
        """Of ux, uy and p in the training cases. Every mean squared error is in these units."""
        return torch.cat(self._training_values).var(dim=0).tolist()

    def natural_moments(self) -> dict[str, list[float]]:
        """Their ``mean`` and ``std`` in units of the inflow speed."""
        units = [Scene.of(seed).inflow ** torch.tensor([1, 1, 2]) for seed in TRAIN]
        scaled = torch.cat([values / unit for values, unit in zip(self._training_values, units, strict=True)])
        return {
            "mean": scaled.mean(dim=0).round(decimals=4).tolist(),
            "std": scaled.std(dim=0).round(decimals=4).tolist(),
        }

    @cached_property
    def _training_values(self) -> list[Tensor]:
        return [read_case(case)[1].flatten(0, 1) for case in self.solved(TRAIN)]

    def solver_scores(self, seeds: range, cell_factor: float) -> dict[str, float]:
        """The means over these cases of the correlation time, the rollout's error and the solver's CPU seconds."""
        if not (record := self.folder / "solver_scores" / f"{seeds[0]}_cells_{cell_factor:g}.json").exists():
            variances, others = torch.tensor(self.variances()), self.solved(seeds, cell_factor)
            rows = [_scores(true, other, variances) for true, other in zip(self.solved(seeds), others, strict=True)]
            record.parent.mkdir(exist_ok=True)
            write_text(record, json.dumps({name: mean(row[name] for row in rows) for name in rows[0]}))
        return dict(json.loads(record.read_text()))


def read_case(case: Path) -> tuple[Tensor, Tensor]:
    """The cells' centres [N, 2], and ux, uy and p [frames, N, 3] without the uniform start."""
    source = open_source(case)
    (name,) = source.cases
    columns = [source.channels.index(channel) for channel in (*source.vectors["U"][:2], "p")]
    frames = [source.frame(name, step)[:, columns] for step in range(1, source.num_frames(name))]
    return source.positions(name).double(), torch.stack(frames).double()


def solved_at(positions: Tensor, case: Path) -> Tensor:
    """[frames, N, 3] interpolated linearly from ``case``, and outside its centres taken from the nearest."""
    centres, frames = read_case(case)
    linear, nearest = (griddata(centres, frames.movedim(1, 0), positions, method) for method in ("linear", "nearest"))
    return torch.from_numpy(np.where(np.isnan(linear), nearest, linear)).movedim(0, 1)


def correlations(guess: Tensor, truth: Tensor, positions: Tensor) -> Tensor:
    """[frames - 1] as ``rollout_scores`` takes them, after the first frame."""
    points, steps = Points(positions, None, (len(positions),)), zip(guess[1:], truth[1:], strict=True)
    return torch.stack([spatial_correlation(own, true, points).mean() for own, true in steps])


def _scores(true_case: Path, other_case: Path, variances: Tensor) -> dict[str, float]:
    positions, truth = read_case(true_case)
    guess = solved_at(positions, other_case)
    seconds = re.findall(r"ExecutionTime = (\S+) s", (other_case / "log.pimpleFoam").read_text())[-1]
    return {
        "steps": float(steps_above(correlations(guess, truth, positions)[None], THRESHOLD)),
        "error": float(((guess - truth)[1:].square() / variances).mean()),
        "seconds": float(seconds),
    }
