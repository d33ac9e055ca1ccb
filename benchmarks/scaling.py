"""How time and memory grow."""

import math
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

import eddyform
from benchmarks import workloads
from benchmarks.harness import Gate, alone, alternate
from benchmarks.training import Row
from benchmarks.workloads import SUPERNODES, Workload
from eddyform import Draw, Points
from eddyform.core.heap import heap_kept
from eddyform.data.access import DataAccess
from eddyform.data.neighbours import RadiusSearch
from eddyform.data.simulation_dataset import SimulationDataset

_MANY_POINTS, _MANY_CASES = 4_000_000, 10_000


def _searching(size: int, gate: Gate) -> None:
    """Every eighth point is a centre, with 32 neighbours on average."""
    points, own = Points(torch.rand(size, 2), None, (size,)), torch.arange(size // 8)
    search = RadiusSearch(math.sqrt(32 / math.pi / size), 32)
    with heap_kept(True):
        while True:
            gate()
            search(points, points.leading((len(own),)), own=own)


def search(folder: Path) -> Iterator[Row]:
    few, many = alternate({str(n): partial(_searching, n) for n in (100_000, 1_000_000)}, rounds=5, steps=1).values()
    behind = f"{many.seconds()} for a million against {few.seconds()}"
    yield "The time of a neighbour search at 10x the points", "at most 13x", (many / few).times(), behind


@torch.no_grad()
def _one_huge_sample(workload: Workload) -> tuple[float, float]:
    """The seconds, and how far the chunks are from the same queries in one piece."""
    datasets, model = workload.changed("trainer.search_on_device=true").built()
    pos = torch.rand(_MANY_POINTS, 2) * torch.tensor([200, 300])
    points = Points(pos, torch.randn(len(pos), 6), (len(pos),))
    sample = datasets["train"].sample(0, Draw(0, "", 0, 0))
    batch, started = replace(sample, inputs=points, queries=points, supernodes=torch.arange(SUPERNODES)), time.time()
    with heap_kept(True):
        fields, seconds = model.eval()(batch), time.time() - started
        some = points.map(lambda rows: rows[::100], (len(pos) // 100,))
        return seconds, float((model(batch.with_queries(some)) - fields[::100]).abs().max())


def memory(folder: Path) -> Iterator[Row]:
    flows = workloads.flows(folder)
    (seconds, error), peak = alone(partial(_one_huge_sample, flows))
    behind = f"{seconds:.0f} s, and within {error:.0e} of unchunked"
    yield "Encoding and decoding 4 million points", "under 4 GB", f"**{peak:.2f} GB**", behind

    scored = "{kind: offline_correlation_time, dataset_key: train_rollout, every_n_epochs: 1"
    scored += ", rollout_kwargs: {mode: latent}}"
    rollout = flows.changed("trainer.max_updates=0", f"trainer.callbacks=[{scored}]")
    run = workloads.small_upt(folder).changed("trainer.callbacks=[]", "trainer.max_epochs=none")
    for name, workload, key, sizes in (
        ("a rollout evaluation at 10x the steps", rollout, "datasets.train_rollout.max_num_timesteps", (10, 91)),
        ("a run at 10x the updates", run, "trainer.max_updates", (200, 2000)),
    ):
        short, long = (alone(workload.changed(f"{key}={size}").train)[1] for size in sizes)
        yield (
            f"Peak memory of {name}",
            "within 10%",
            f"**{long / short - 1:+.1%}**",
            f"{long:.2f} against {short:.2f} GB",
        )


def _opening(folder: Path) -> float:
    started, access = time.perf_counter(), DataAccess(cache=folder / "cache")
    SimulationDataset(access=access, reference=None, supernodes=None, path=folder / "many_packed", split="all")
    return time.perf_counter() - started


def opening(folder: Path) -> Iterator[Row]:
    rng = np.random.default_rng(0)
    (folder / "many").mkdir()
    for number in range(_MANY_CASES):
        np.savez(folder / f"many/case_{number}.npz", pos=rng.random((20, 2)), p=rng.random((3, 20)), speed=number)
    alone(partial(eddyform.main, ["convert", str(folder / "many"), str(folder / "many_packed")]))
    first, second = (alone(partial(_opening, folder))[0] for _ in range(2))
    yield "Opening a pack of 10,000 cases again", "under 2 s", f"**{second:.2f} s**", f"{first:.0f} s the first time"
