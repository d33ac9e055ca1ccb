"""Latent rollouts of the 8M UPT, and loading its data."""

from collections.abc import Iterator
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

import eddyform
from benchmarks import workloads
from benchmarks.harness import Gate, Row, alone, alternate
from benchmarks.inputs import FRAMES
from benchmarks.plain import supernode_edges
from benchmarks.training import plain_data, plain_twin
from benchmarks.workloads import INPUTS, QUERIES, SUPERNODES, Workload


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


def _our_rollout(run: Path, case: Path, gate: Gate) -> None:
    model = eddyform.load(run, device="cpu")
    x, y, frame = (torch.load(case / f"{name}.th")[..., :INPUTS].numpy() for name in ("x", "y", "00000000_mesh"))
    state = np.stack([x, y], axis=1), {"U": frame[:2].T, "p": frame[2]}, {"velocity": 0.04}
    while True:
        gate()
        model.rollout(*state, steps=FRAMES - 1, latent=True)


def rollouts(folder: Path) -> Iterator[Row]:
    workload = workloads.flows(folder)
    ours = partial(_our_rollout, alone(workload.trained_once)[0], workloads.flow_case(folder))
    plain, own = alternate({"plain": partial(_plain_rollout, workload), "ours": ours}, rounds=3, steps=1).values()
    yield "99-step latent rollout, fp32", (plain / own).times(), f"{own.seconds()} against {plain.seconds()}"


class Idle(nn.Module):
    """Next to no model, so that a run does little but load."""

    def __init__(self) -> None:
        super().__init__()
        self.offset = nn.Parameter(torch.zeros(()))

    def forward(self, batch: eddyform.Batch) -> Tensor:
        return batch.target + self.offset


class Glance(eddyform.Evaluation):
    """Has its dataset loaded, and scores nothing."""

    def evaluate(self, ctx: eddyform.Context, batch: eddyform.Batch) -> dict[str, Tensor]:
        return {}


def _plain_loading(workload: Workload, whole: bool, gate: Gate) -> None:
    torch.set_num_threads(1)  # as in a loader's worker
    data = plain_data(workload, workload.lent().spec)
    for index in count():
        gate()
        data.step(index * 37 % (FRAMES - 1), INPUTS, QUERIES, SUPERNODES)
        if whole:
            data.trajectory(FRAMES, INPUTS, SUPERNODES)


def _our_loading(workload: Workload, whole: bool, gate: Gate) -> None:
    torch.set_num_threads(1)
    glance = {"kind": "benchmarks.rollouts.Glance", "dataset_key": "train_rollout", "every_n_updates": 1}
    workload.train(gate.as_node(), *([glance] if whole else []))


def loading(folder: Path) -> Iterator[Row]:
    idle = ("model={kind: benchmarks.rollouts.Idle, optim: {kind: sgd, lr: 0}}", "trainer.effective_batch_size=1")
    no_search = ("trainer.neighbor_radius=none", "trainer.max_neighbors=none")
    workload = workloads.flows(folder).changed(*idle, *no_search)
    for name, whole, steps in (("a training sample", False, 100), ("a training sample and a trajectory", True, 5)):
        contenders = {"plain": partial(_plain_loading, workload, whole), "ours": partial(_our_loading, workload, whole)}
        plain, own = alternate(contenders, rounds=7, steps=steps).values()
        yield (
            f"Loading {name}, against the baseline",
            (plain / own).times(),
            f"{own.seconds()} against {plain.seconds()}",
        )
