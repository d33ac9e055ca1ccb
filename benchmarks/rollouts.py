"""Latent rollouts of the 8M UPT, and loading its data."""

from collections.abc import Iterator
from functools import partial
from itertools import count
from pathlib import Path

import torch

from benchmarks import workloads
from benchmarks.harness import Gate, alternate
from benchmarks.plain import supernode_edges
from benchmarks.training import Row, plain_data, plain_twin
from benchmarks.workloads import FASTEST, FRAMES, INPUTS, QUERIES, SUPERNODES, Workload
from eddyform import Draw
from eddyform.core.heap import heap_kept
from eddyform.engine.acceleration import tuned
from eddyform.tasks.rollout import Stepper, with_history

_ON_DEVICE = "trainer.search_on_device=true"  # which leaves the search out of loading, and puts it into the rollout


@torch.no_grad()
def _plain_rollout(workload: Workload, gate: Gate) -> None:
    model, spec = plain_twin(workload)
    sample = plain_data(workload, spec).trajectory(1, INPUTS, SUPERNODES)
    values, pos, velocity = sample["values"][..., 0].repeat(1, 2), sample["pos"], sample["velocity"][None]
    model.eval()
    while True:
        gate()
        edges = supernode_edges(pos, sample["supernodes"], 5, 32)
        tokens = model.encode(values, pos, edges, model.condition(torch.tensor([0]), velocity))
        for _ in model.rollout(tokens, pos[None], velocity, FRAMES - 1):
            pass


@torch.no_grad()
def _our_rollout(workload: Workload, in_bf16: bool, gate: Gate) -> None:
    datasets, model = workload.built()
    spec, settings = datasets["train"].spec, workload.checked().file.trainer.build_common()
    batch = with_history(datasets["train_rollout"].sample(0, Draw(0, "", 0, 0)), spec)
    with tuned(settings, torch.device("cpu")), torch.autocast("cpu", enabled=in_bf16):
        while True:
            gate()
            for _ in Stepper(mode="latent").frames(model.eval(), spec, batch, FRAMES - 1):
                pass


def rollouts(folder: Path) -> Iterator[Row]:
    workload = workloads.flows(folder).changed(_ON_DEVICE)
    contenders = {"plain": partial(_plain_rollout, workload), "fp32": partial(_our_rollout, workload, False)}
    contenders["bf16, compiled"] = partial(_our_rollout, workload.changed(*FASTEST), True)
    times = alternate(contenders, rounds=3, steps=1)
    baseline = times.pop("plain")
    for (setting, own), target in zip(times.items(), ("1.6x", "3x"), strict=True):
        behind = f"{own.seconds()} against {baseline.seconds()}"
        yield f"99-step latent rollout, {setting}", target, (baseline / own).times(), behind


def _plain_loading(workload: Workload, whole: bool, gate: Gate) -> None:
    torch.set_num_threads(1)  # as in a loader's worker
    data = plain_data(workload, workload.built()[0]["train"].spec)
    for index in count():
        gate()
        if whole:
            data.trajectory(FRAMES, INPUTS, SUPERNODES)
        else:
            data.step(index * 37 % (FRAMES - 1), INPUTS, QUERIES, SUPERNODES)


def _our_loading(workload: Workload, whole: bool, gate: Gate) -> None:
    torch.set_num_threads(1)
    dataset = workload.built()[0]["train_rollout" if whole else "train"]
    with heap_kept(True):
        for index in count():
            gate()
            dataset.sample(index * 37 % len(dataset), Draw(0, "", 0, index))


def loading(folder: Path) -> Iterator[Row]:
    workload = workloads.flows(folder).changed(_ON_DEVICE)
    for name, whole, steps in (("a training sample", False, 100), ("a trajectory", True, 5)):
        contenders = {"plain": partial(_plain_loading, workload, whole), "ours": partial(_our_loading, workload, whole)}
        plain, own = alternate(contenders, rounds=7, steps=steps).values()
        yield f"Loading {name}", "5x", (plain / own).times(), f"{own.seconds()} against {plain.seconds()}"
