"""Six models at equal wall time, on flows past obstacles: python -m benchmarks.compare_models

A short trial tells how many updates fit, so that each schedule ends with its time. A model's further runs take
as many. Finished runs are kept, and the command continues after them.
"""

import argparse
import json
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import torch
import yaml

from benchmarks.comparison_report import FRESH, POINTS, Result, write_report

TRAIN, TEST, FRESH_SEEDS, MORE_SEEDS = range(20), range(20, 24), range(2000, 2012), range(100, 180)
TRIAL_UPDATES, MORE = 150, "unet+"
RUNS = (
    *((model, 0) for model in ("unet", "upt", "published_upt", "transolver", "fno", "gino")),
    *((model, seed) for seed in (1, 2) for model in ("upt", "published_upt")),
    (MORE, 0),
)


def _eddyform(*arguments: object) -> None:
    subprocess.run([sys.executable, "-m", "eddyform", *map(str, arguments)], check=True, stdout=subprocess.DEVNULL)


def _solve(folder: Path, seeds: range, *flags: object) -> None:
    _eddyform("generate", folder / "solved", "--first_seed", seeds[0], "--cases", len(seeds), "--format", "upt", *flags)


def _solve_seconds(folder: Path) -> float:
    """For one test case, with its meshing. They are solved one at a time, and before anything else."""
    if not (record := folder / "solve_seconds.json").exists():
        shutil.rmtree(folder / "solved", ignore_errors=True)
        started = time.monotonic()
        _solve(folder, TEST, "--workers", 1)
        record.write_text(json.dumps((time.monotonic() - started) / len(TEST)))
    return float(json.loads(record.read_text()))


def _pack(folder: Path, name: str, *ranges: range) -> dict[str, Any]:
    """The keys by which a dataset reads the cases of these seeds, which are solved first."""
    if not (folder / "packs" / name).exists():
        (links := folder / "links" / name).mkdir(parents=True, exist_ok=True)
        for seeds in ranges:
            _solve(folder, seeds)
            for seed in seeds:
                (link := links / f"case_{seed}").unlink(missing_ok=True)
                link.symlink_to(folder / "solved" / link.name)
        _eddyform("convert", links, folder / "packs" / name)
    return {"version": name, "global_root": str(folder / "packs")}


def _data(folder: Path, more: bool) -> list[str]:
    """All runs take their units from the same 20 cases, so that all errors are in the same."""
    shared = _pack(folder, "given", TRAIN, TEST, FRESH_SEEDS)
    frames = [file for seed in TRAIN for file in (folder / f"solved/case_{seed}").glob("*_mesh.th")]
    std, mean = torch.std_mean(torch.cat([torch.load(file).double() for file in frames], dim=1), dim=1)
    shared |= {"mean": mean.tolist(), "std": std.tolist(), "split_sizes": [len(TRAIN), len(TEST), len(FRESH_SEEDS)]}
    changes = {f"vars.flows.{key}": value for key, value in shared.items()}
    if more:
        own = _pack(folder, "more", TRAIN, MORE_SEEDS) | {"split_sizes": [len(TRAIN) + len(MORE_SEEDS), 0, 0]}
        changes |= {f"datasets.train.{key}": value for key, value in own.items()}
    return [f"{key}={json.dumps(value)}" for key, value in changes.items()]


def _scoring() -> list[str]:
    """Cases 20 to 23 are the pack's second split, and the fresh ones its third."""
    steps = {"template": "${vars.flows}"}
    datasets, callbacks = {}, []
    for name, split in (("test", "valid"), (FRESH, "test")):
        datasets[name] = steps | {"split": split}
        datasets[f"{name}_rollout"] = steps | {"split": split, "input_frames": "whole_trajectory"}
        rolled = {"dataset_key": f"{name}_rollout", "rollout": {"mode": "${vars.chosen.mode}"}}
        callbacks += [{"kind": "loss", "dataset_key": name}, {"kind": "rollout_scores", **rolled}]
        if name == "test":
            callbacks.append({"kind": "rollout_speed", "batch_size": 1, **rolled})
    for count in POINTS:
        datasets[f"at{count}"] = datasets["test"] | {"num_input_points": count, "queries_are_inputs": True}
        callbacks.append({"kind": "loss", "dataset_key": f"at{count}"})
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


def compare(folder: Path, seconds: float) -> None:
    solve_seconds = _solve_seconds(folder)
    results: list[Result] = []
    updates: dict[str, int] = {}
    for model, seed in RUNS:
        data = _data(folder, more=model == MORE)
        if (own := model.rstrip("+")) not in updates:
            trial = _train(folder, f"trial_{own}", own, 0, TRIAL_UPDATES, [*data, "trainer.callbacks=[]"])
            updates[own] = max(round(seconds / trial.pace()), 1)
        results.append(_train(folder, f"{model}_{seed}", model, seed, updates[own], [*data, *_scoring()]))
    print(write_report(folder, results, solve_seconds))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=600, help="of training, for each run")
    parser.add_argument("--output", type=Path, default=Path("outputs/comparison"))
    flags = parser.parse_args()
    compare(flags.output.absolute(), flags.seconds)
