"""Six models at equal wall time, on flows past obstacles: python -m benchmarks.compare_models

A short trial tells how many updates fit, so that each schedule ends with its time. A model's further runs take
as many. Finished runs are kept, and the command continues after them.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from typing import Any

import yaml

from benchmarks.comparison_report import FRESH, POINTS, Result, write_report
from benchmarks.workloads import SHARED

TRAIN, TEST, FRESH_SEEDS, MORE_SEEDS = range(20), range(20, 24), range(2000, 2012), range(100, 180)
TRIAL_UPDATES, MORE = 150, "unet+"
RUNS = (
    *((model, 0) for model in ("unet", "upt", "published_upt", "transolver", "fno", "gino")),
    *((model, seed) for seed in (1, 2) for model in ("upt", "published_upt")),
    (MORE, 0),
)


def _eddyform(*arguments: object) -> None:
    subprocess.run([sys.executable, "-m", "eddyform", *map(str, arguments)], check=True, stdout=subprocess.DEVNULL)


def _pack(folder: Path, flows: Path, name: str, seeds: list[int]) -> dict[str, Any]:
    """The keys by which a dataset reads these cases. Those that ``flows`` lacks are solved first."""
    if not (folder / "packs" / name).exists():
        (links := folder / "links" / name).mkdir(parents=True, exist_ok=True)
        if new := [seed for seed in seeds if seed not in (*TRAIN, *TEST)]:
            _eddyform("generate", folder / "solved", "--first_seed", new[0], "--cases", len(new), "--format", "upt")
        for seed in seeds:
            (link := links / f"case_{seed}").unlink(missing_ok=True)
            link.symlink_to((folder / "solved" if seed in new else flows) / link.name)
        _eddyform("convert", links, folder / "packs" / name)
    return {"version": name, "global_root": str(folder / "packs")}


def _data(folder: Path, flows: Path, more: bool) -> list[str]:
    """All runs take their units from the 20 given cases, so that all errors are in the same."""
    stats = json.loads((flows / "cases.json").read_text())["stats"]
    shared = {"mean": stats["mean"], "std": stats["std"], "split_sizes": [len(TRAIN), len(TEST), len(FRESH_SEEDS)]}
    shared |= _pack(folder, flows, "given", [*TRAIN, *TEST, *FRESH_SEEDS])
    changes = {f"vars.flows.{key}": value for key, value in shared.items()}
    if more:
        own = _pack(folder, flows, "more", seeds := [*TRAIN, *MORE_SEEDS]) | {"split_sizes": [len(seeds), 0, 0]}
        changes |= {f"datasets.train.{key}": value for key, value in own.items()}
    return [f"{key}={json.dumps(value)}" for key, value in changes.items()]


def _scoring() -> list[str]:
    """Cases 20 to 23 are the pack's second split, and the fresh ones its third."""
    steps = {"template": "${vars.flows}"}
    datasets, callbacks = {}, []
    for name, split in (("test", "valid"), (FRESH, "test")):
        datasets[name] = steps | {"split": split}
        datasets[f"{name}_rollout"] = steps | {"split": split, "num_input_timesteps": float("inf")}
        rolled = {"dataset_key": f"{name}_rollout", "rollout_kwargs": {"mode": "${vars.chosen.mode}"}}
        callbacks += [{"kind": "offline_loss", "dataset_key": name}, {"kind": "offline_correlation_time", **rolled}]
        callbacks += [{"kind": "offline_rollout_speed", "batch_size": 1, **rolled}] * (name == "test")
    for count in POINTS:
        datasets[f"at{count}"] = datasets["test"] | {"num_input_points": count, "couple_query_with_input": True}
        callbacks.append({"kind": "offline_loss", "dataset_key": f"at{count}"})
    changes: dict[str, Any] = {f"datasets.{key}": node for key, node in datasets.items()}
    changes["trainer.callbacks"] = [node | {"every_n_updates": "${vars.updates}"} for node in callbacks]
    return [f"{key}={yaml.safe_dump(value)}" for key, value in changes.items()]


def _train(folder: Path, name: str, model: str, seed: int, updates: int, overrides: list[str]) -> Result:
    root = folder / "flow_models" / name
    if not (root / "report.html").exists():
        flags = ["--accelerator", "cpu", "--output_path", folder, "--stage_id", name, "--resume", "auto"]
        own = [f"vars.model={model.rstrip('+')}", f"seed={seed}", f"vars.updates={updates}"]
        _eddyform("train", "--hp", "flow_models", *flags, *own, *overrides)
    result = Result(model, root)
    print(f"{name}: {result.updates} updates in {result.seconds:.0f} s", flush=True)
    return result


def compare(folder: Path, flows: Path, seconds: float) -> None:
    results: list[Result] = []
    updates: dict[str, int] = {}
    for model, seed in RUNS:
        data = _data(folder, flows, more=model == MORE)
        if (own := model.rstrip("+")) not in updates:
            trial = _train(folder, f"trial_{own}", own, 0, TRIAL_UPDATES, [*data, "trainer.callbacks=[]"])
            updates[own] = max(round(seconds / trial.pace()), 1)
        results.append(_train(folder, f"{model}_{seed}", model, seed, updates[own], [*data, *_scoring()]))
    cases = json.loads((flows / "cases.json").read_text())["cases"]
    print(write_report(folder, results, [cases[f"case_{seed}"]["solve_seconds"] for seed in TEST]))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=600, help="of training, for each run")
    parser.add_argument("--flows", type=Path, default=SHARED / "openfoam_flows")
    parser.add_argument("--output", type=Path, default=Path("outputs/comparison"))
    flags = parser.parse_args()
    compare(flags.output.absolute(), flags.flows.absolute(), flags.seconds)
