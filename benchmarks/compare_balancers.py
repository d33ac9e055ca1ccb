"""Fixed weights against the balancers at equal wall time: python benchmarks/compare_balancers.py [SECONDS]

Each run gets as many updates as fit, so that its schedule ends with its time. That number comes from the method's
runs so far, the first of which is a short trial.
"""

import contextlib
import io
import os
import sys
import tempfile
from multiprocessing import get_context
from pathlib import Path
from statistics import mean, stdev
from typing import Any

import yaml

from eddyform import main

METHODS = (
    *("none", "upgrad", "mgda", "pcgrad", "gradnorm", "max_mean", "inverse_dirichlet", "kurtosis"),
    *("mean_plus_std", "mean_times_std", "mgda_ub", "sqrt_scale"),
)
SEEDS, TRIAL_UPDATES = (0, 1, 2), 300
SCORES = {
    "One-step loss": "loss/valid/x_hat",
    "Correlation time at 0.8": "spatial_correlation_time/thresh08/valid_rollout/latent",
    "at 0.5": "spatial_correlation_time/thresh05/valid_rollout/latent",
    "Mean correlation": "spatial_correlation/valid_rollout/latent",
}
BASELINES = ("", *(f"/spatial_correlation_time/thresh0{digit}" for digit in (8, 5)), "/spatial_correlation")


def train(method: str, seed: int, updates: int) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        balancer = "none" if method == "none" else f"{{kind: {method}}}"
        overrides = [f"trainer.loss_balancer={balancer}", f"seed={seed}", f"vars.updates={updates}"]
        if main(["train", "--hp", "three_terms", "--accelerator", "cpu", "--output_path", folder, *overrides]) != 0:
            raise RuntimeError(f"{method} failed with seed {seed}")
        summary = yaml.safe_load(next(Path(folder).glob("*/*/primitive/summary.yaml")).read_text())
    seconds = sum(summary[f"profiling/train_{what}_time/0/total"] for what in ("data", "update"))
    return summary | {"seconds": seconds, "updates": updates}


def cost(runs: list[dict[str, Any]]) -> float:
    return sum(run["seconds"] for run in runs) / sum(run["updates"] for run in runs)


def compare(seconds: float) -> None:
    os.environ["OMP_NUM_THREADS"] = "1"
    with get_context("spawn").Pool(2) as pool:
        pool.starmap(train, [("upgrad", 0, 10)] * 2, chunksize=1)  # the first run of a process pays for imports
        trials = pool.starmap(train, [(method, 0, TRIAL_UPDATES) for method in METHODS], chunksize=1)
        runs: dict[str, list[dict[str, Any]]] = {method: [] for method in METHODS}
        for seed in SEEDS:
            jobs = [
                (m, seed, round(seconds / cost(runs[m] or [trial]))) for m, trial in zip(METHODS, trials, strict=True)
            ]
            for method, run in zip(METHODS, pool.starmap(train, jobs, chunksize=1), strict=True):
                runs[method].append(run)
    print(f"| Weights | Updates | Seconds | Cost per update | {' | '.join(SCORES)} |\n|{'---|' * (4 + len(SCORES))}")
    for method, own in runs.items():
        cells = ["fixed" if method == "none" else f"`{method}`"]
        cells += [f"{mean(run[key] for run in own):.0f}" for key in ("updates", "seconds")]
        cells.append(f"{cost(own) / cost(runs['none']):.2f}x")
        cells += [
            f"{mean(run[key] for run in own):.3g} ± {stdev(run[key] for run in own):.2g}" for key in SCORES.values()
        ]
        print(f"| {' | '.join(map(str, cells))} |")
    keys = ["baseline/valid/persistence", *(f"baseline/valid_rollout/persistence{name}" for name in BASELINES[1:])]
    print(f"| persistence | | | | {' | '.join(f'{trials[0][key]:.3g}' for key in keys)} |")


if __name__ == "__main__":
    compare(float(sys.argv[1]) if len(sys.argv) > 1 else 55)
