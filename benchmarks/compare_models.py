"""Models beside OpenFOAM on coarser meshes, on flows past obstacles: python -m benchmarks.compare_models

Each run has one core. A short trial tells how many updates fit, so that its schedule ends with its time. Solved cases
and finished runs are kept, and a run that was interrupted continues from its checkpoint.
"""

import argparse
import json
import os
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from benchmarks.comparison_film import write_film
from benchmarks.comparison_report import CELL_FACTORS, LATE_FRAME, SETS, Result, write_report
from benchmarks.solved_flows import TEST, TRAIN, Flows, run_eddyform

MORE, COARSE = range(100, 160), range(300, 360)
TRIAL_UPDATES, LONG_STEPS, MEMBERS = 80, 400, 8

Changes = dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class Run:
    """``model`` is one of ``flow_models``, or `quickstart`, `init` or `graph`. Without ``seconds`` it keeps its length.

    Attributes:
        variant: `more` and `mixed` add cases, and `ensemble` fine-tunes the ten-minute run of that model.
        changes: Overrides of the run file.
    """

    title: str
    model: str
    seconds: int | None = None
    seed: int = 0
    variant: str = ""
    changes: Mapping[str, Any] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return "_".join(str(part) for part in (self.model, self.variant, self.seconds, f"seed{self.seed}") if part)


_SHORT = {
    "unet": "U-Net",
    "upt": "Our UPT",
    "fno": "FNO",
    "gino": "GINO",
    "transolver": "Transolver",
    "graph": "Graph model",
    "published_upt": "UPT as published",
}
_WITHOUT = {
    "warp": {"model.latent.warp": False},
    "boundaries": {"vars.flows.geometry": False, "model.encoder.add_positions": True},
}
QUICKSTART = Run(title="The quickstart", model="quickstart")
RUNS = (
    QUICKSTART,
    Run(title="What `init` writes", model="init"),
    *(Run(title=_SHORT[model], model=model, seconds=600, seed=seed) for seed in range(3) for model in ("unet", "upt")),
    Run(title=f"U-Net, {len(MORE)} more cases", model="unet", seconds=1200, variant="more"),
    Run(title=f"U-Net, fine-tuned as {MEMBERS} members", model="unet", seconds=300, variant="ensemble"),
    *(Run(title=title, model=model, seconds=150) for model, title in _SHORT.items()),
    *(
        Run(title=f"U-Net without {what}", model="unet", seconds=150, variant=f"no_{what}", changes=changes)
        for what, changes in _WITHOUT.items()
    ),
    Run(title=f"U-Net, mixed with {len(COARSE)} coarse cases", model="unet", seconds=150, variant="mixed"),
)


def _of_recipe(flows: Flows, run: Run) -> tuple[str, Changes]:
    """A bundled run file on the cases that are solved here, all in the units of the same 20."""
    given = flows.version("train", TRAIN) | flows.natural_moments() | {"split_sizes": [len(TRAIN), 0, 0]}
    changes = {f"vars.flows.{key}": value for key, value in given.items()}

    def cases(name: str, *ranges: range, **solving: Any) -> Changes:
        return flows.version(name, *ranges, **solving) | {"split_sizes": [sum(map(len, ranges)), 0, 0]}

    template = {"template": "${vars.flows}"}
    changes |= {"datasets.test": None, "datasets.test_rollout": None}
    changes |= {f"datasets.{name}_cases": template | cases(name, seeds) for name, seeds in SETS.items()}
    if run.model == "unet" and (run.seconds or 0) >= 600:
        changes["datasets.long_cases"] = template | cases("long", TEST, frames=LONG_STEPS + 1)
    if run.variant == "more":
        changes |= {f"datasets.train.{key}": value for key, value in cases("more", TRAIN, MORE).items()}
    if run.variant == "mixed":
        changes["datasets.coarse"] = {"template": "${vars.chosen.train}"} | cases("coarse", COARSE, cell_factor=0.25)
        changes["datasets.train.mixed_with"] = {"coarse": 0.5}
    if run.variant == "ensemble":
        start = {"kind": "previous_run_initializer", "stage_id": replace(run, variant="", seconds=600).name}
        changes |= {"model.initializers": [start | {"checkpoint": "last"}], "model.conditioner.noise_dim": 16}
        changes |= {"trainer.loss_function": {"kind": "crps"}, "model.optim.lr": 0.002}
        changes["trainer.unroll.ramp_updates"] = [0, 0]
    return (
        ("quickstart", changes) if run.model == "quickstart" else ("flow_models", changes | {"vars.model": run.model})
    )


def _of_init(flows: Flows, run: Run) -> tuple[str, Changes]:
    """The run file that ``init`` writes for OpenFOAM's own cases. The graph model needs their cells."""
    if not (file := flows.folder / "init.yaml").exists():
        run_eddyform("init", flows.solved(TRAIN)[0].parent, "--layout", "{first_frame: 1}", "--output", file)
    whole = {"template": "${vars.data}", "split": "all", "split_seed": None, "split_sizes": None, "hold_out": "any"}
    changes: Changes = {f"datasets.{name}": None for name in ("valid", "test", "test_rollout")}
    for name, seeds in SETS.items():
        changes[f"datasets.{name}_cases"] = whole | {"path": str(flows.solved(seeds)[0].parent)}
    if run.model == "graph":
        optim = {"template": "${yaml:optim/small_muon}", "template.vars.lr": 0.004}
        changes |= {"model": {"kind": "graph_model", "optim": optim}, "vars.data.split_sizes": [len(TRAIN), 0, 0]}
        changes |= {"vars.data.grid_resolution": None, "datasets.train.num_query_points": None}
        changes |= {"trainer.unroll.mode": "autoregressive", "trainer.unroll.steps": 4}
    return str(file), changes


def _scored(run: Run, changes: Changes) -> Changes:
    """``changes`` with each set of cases as whole trajectories, and the callbacks that score those."""
    for key in (key for key in changes if key.endswith("_cases")):
        changes[key] |= {"input_frames": "whole_trajectory"}
    is_latent = run.model not in ("published_upt", "transolver", "graph")
    rollout = {"mode": "latent" if is_latent else "autoregressive"}
    rollout |= {"members": MEMBERS} if run.variant == "ensemble" else {}
    changes["datasets.late_cases"] = changes["datasets.fresh_cases"] | {"start_frame": LATE_FRAME}
    kinds = [("rollout_scores", name) for name in (*SETS, "late")]
    kinds += [("rollout_statistics", name) for name in ("fresh", "long") if f"datasets.{name}_cases" in changes]
    shared = {"every_n_updates": "${vars.updates}", "rollout": rollout}
    callbacks = [{"kind": kind, "dataset_key": f"{name}_cases"} | shared for kind, name in kinds]
    callbacks.append({"kind": "rollout_speed", "dataset_key": "test_cases", "batch_size": 1} | shared)
    return changes | {"trainer.callbacks": callbacks}


def _arguments(flows: Flows, run: Run, *, is_scored: bool) -> list[str]:
    file, changes = (_of_init if run.model in ("init", "graph") else _of_recipe)(flows, run)
    if is_scored:
        changes = _scored(run, changes)
    else:
        changes = {key: value for key, value in changes.items() if not key.endswith(("_cases", "initializers"))}
        changes["trainer.callbacks"] = []
    changes |= {"seed": run.seed, "stage_name": "runs", **run.changes}
    return ["--hp", file, *(f"{key}={json.dumps(value)}" for key, value in changes.items())]


def _train(flows: Flows, name: str, arguments: Sequence[str], updates: int | None) -> Result:
    root = flows.folder / "runs" / name
    if not Result.is_finished(root):
        flags = ["--accelerator", "cpu", "--output_path", flows.folder, "--stage_id", name, "--resume", "auto"]
        run_eddyform("train", *flags, *arguments, *([] if updates is None else [f"vars.updates={updates}"]))
    result = Result(root)
    print(f"{name}: {result.updates} updates in {result.seconds:.0f} s", flush=True)
    return result


def _trial_of(run: Run) -> Run:
    """Other seeds, other cases and ablations take as many updates as the plain model would."""
    return Run(title="", model=run.model, variant="ensemble" if run.variant == "ensemble" else "")


def compare(folder: Path, runs: Sequence[Run], workers: int) -> None:
    flows, trials = Flows(folder), {(trial := _trial_of(run)).name: trial for run in runs if run.seconds}
    solvers = {
        factor: {name: flows.solver_scores(seeds, factor) for name, seeds in SETS.items()} for factor in CELL_FACTORS
    }
    arguments = {run.name: _arguments(flows, run, is_scored=True) for run in runs}  # solves all that is missing

    def pace(trial: Run) -> float:
        return _train(flows, f"trial_{trial.name}", _arguments(flows, trial, is_scored=False), TRIAL_UPDATES).pace()

    def train(run: Run) -> Result:
        updates = run.seconds and max(round(run.seconds / paces[_trial_of(run).name]), 1)
        return _train(flows, run.name, arguments[run.name], updates)

    with ThreadPoolExecutor(workers) as pool:
        paces = dict(zip(trials, pool.map(pace, trials.values()), strict=True))
        list(pool.map(train, [run for run in runs if run.variant != "ensemble"]))
    results = [(run.title, run.seconds, train(run)) for run in runs]
    print(write_report(folder, results, solvers, flows.variances()))
    if QUICKSTART in runs:
        write_film(flows, folder / "runs" / QUICKSTART.name, folder / "quickstart.gif")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("outputs/comparison"))
    parser.add_argument("--workers", type=int, default=2, help="runs side by side")
    parser.add_argument("--only", nargs="+", choices=[run.name for run in RUNS], metavar="RUN", help="by folder name")
    flags = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"
    compare(flags.output.absolute(), [run for run in RUNS if run.name in (flags.only or [run.name])], flags.workers)
