"""Each model's updates as a share of the device's matmul rate: python -m benchmarks.model_rates ACCELERATOR [OVERRIDE]

It prints a line for each model. The data is noise on a regular grid, so that every batch has the same shapes.
"""

import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np
import torch
import yaml
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.workloads import Workload
from eddyform import Callback, Context

_ON_A_GRID = {
    "kind": "surrogate_model",
    "encoder": {"kind": "encoders.grid_interpolation", "dim": 32},
    "decoder": {"kind": "decoders.grid_interpolation", "dim": 64},
}
MODELS: dict[str, dict[str, Any]] = {
    "U-Net": _ON_A_GRID | {"latent": {"kind": "latent.unet", "dim": 32, "depth": 3, "warp": True}},
    "Transolver": {"kind": "transolver_model"},
    "slice model": {"kind": "slice_model"},
    "graph model": {"kind": "graph_model"},
}


class Rate(Callback):
    """Writes rate.yaml: the arithmetic of the first update, and the time of each after the first ``untimed``."""

    takes_interval = "no"

    def __init__(self, *, untimed: int) -> None:
        self._untimed, self._counting, self._counter = untimed, ExitStack(), FlopCounterMode(display=False)
        self._started = 0.0

    def before_update(self, ctx: Context) -> None:
        if ctx.clock.update == 0:  # the counter does not know every fused attention
            self._counting.enter_context(sdpa_kernel(SDPBackend.MATH))
            self._counting.enter_context(self._counter)

    def after_update(self, ctx: Context) -> None:
        self._counting.close()
        if ctx.clock.update == self._untimed:
            self._started = time.perf_counter()

    def on_end(self, ctx: Context) -> None:
        seconds = (time.perf_counter() - self._started) / (ctx.clock.update - self._untimed)
        ctx.store.write_yaml("rate.yaml", {"operations": self._counter.get_total_flops(), "seconds": seconds})


def matmul_rate(device: str, dtype: torch.dtype = torch.float32) -> float:
    """The most operations a second."""
    size = 1024 if device == "cpu" else 8192
    matrix, times = torch.randn(size, size, device=device, dtype=dtype), []
    for _ in range(10):
        started = time.perf_counter()
        float((matrix @ matrix)[0, 0])  # reading waits for the device
        times.append(time.perf_counter() - started)
    return 2 * size**3 / min(times)


def _workload(folder: Path, name: str, side: int, batch: int, updates: int) -> Workload:
    (cases := folder / name).mkdir()
    positions, rng = np.mgrid[0:side, 0:side].reshape(2, -1).T / side, np.random.default_rng(0)
    shape = (side * side,) if name == "slice model" else (3, side * side)
    for number in range(batch):
        np.savez(cases / f"case_{number}.npz", pos=positions, p=rng.standard_normal(shape, np.float32))
    run = {
        "datasets": {"train": {"kind": "simulation_dataset", "path": str(cases), "split": "all"}},
        "model": MODELS[name] | {"optim": {"kind": "adamw", "lr": 1e-3}},
        "trainer": {"objective": "fields", "max_updates": updates, "effective_batch_size": batch},
    }
    (file := folder / f"{name}.yaml").write_text(yaml.safe_dump(run))
    return Workload(folder, str(file), ())


def rates(folder: Path, accelerator: str, overrides: list[str]) -> Iterator[str]:
    side, batch, untimed, updates, workers = (64, 8, 10, 50, 4) if accelerator == "gpu" else (16, 2, 1, 3, 0)
    limit = matmul_rate("cuda" if accelerator == "gpu" else "cpu")
    for name in MODELS:
        workload = _workload(folder, name, side, batch, updates).changed(*overrides)
        run = workload.train(
            {"kind": "benchmarks.model_rates.Rate", "untimed": untimed}, accelerator=accelerator, workers=workers
        )
        found = yaml.safe_load((run / "rate.yaml").read_text())
        share = found["operations"] / found["seconds"] / limit
        yield f"{name}: {batch / found['seconds']:.3g} samples/s, {share:.1%} of {limit / 1e12:.3g} TFLOP/s"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary, redirect_stdout(sys.stderr):
        lines = list(rates(Path(temporary), sys.argv[1], sys.argv[2:]))
    print("\n".join(lines))
