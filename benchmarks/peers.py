"""Against Lightning's loop, and against neuraloperator's models."""

import logging
from collections.abc import Iterator
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import mse_loss

from benchmarks import workloads
from benchmarks.harness import Gate, Row, alternate
from benchmarks.inputs import write_grid
from benchmarks.workloads import Workload
from eddyform import Batch, Dataset, Draw
from eddyform.batch.collating import collate
from eddyform.core.process import heap_kept

_GRID, _WIDTH, _MODES, _LAYERS, _RADIUS = 64, 40, 10, 8, 5.0  # of the paper's 8M FNO and GINO


def _batches(dataset: Dataset, size: int) -> Iterator[Batch]:
    for first in count(step=size):
        yield collate([dataset.sample(n * 37 % len(dataset), Draw(0, "", 0, n)) for n in range(first, first + size)])


def _optimizer(model: nn.Module) -> torch.optim.Optimizer:
    matrices, others = ([each for each in model.parameters() if (each.ndim > 1) == wanted] for wanted in (True, False))
    fused = not any(each.is_complex() for each in model.parameters())
    return torch.optim.AdamW([{"params": matrices}, {"params": others, "weight_decay": 0}], lr=1e-3, fused=fused)


def _clip(model: nn.Module) -> None:
    for part in model.children():
        nn.utils.clip_grad_norm_(part.parameters(), 1.0)


def _bare_loop(workload: Workload, gate: Gate) -> None:
    ctx = workload.lent()
    datasets, model = ctx.datasets, ctx.model
    optimizer = _optimizer(model)
    with heap_kept(True):
        for batch in _batches(datasets["train"], 2):
            gate()
            optimizer.zero_grad()
            mse_loss(model(batch), batch.target).backward()
            _clip(model)
            optimizer.step()


def _lightning_loop(workload: Workload, gate: Gate) -> None:
    import lightning

    logging.disable(logging.INFO)
    ctx = workload.lent()
    datasets, model = ctx.datasets, ctx.model

    class Module(lightning.LightningModule):
        def training_step(self, batch: Batch) -> Tensor:
            gate()
            self.log("loss", loss := mse_loss(model(batch), batch.target), batch_size=2)
            return loss

        def transfer_batch_to_device(self, batch: Batch, device: torch.device, dataloader_idx: int) -> Batch:
            return batch.to(device)

        def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
            _clip(model)  # Lightning's own clipping refuses a fused optimizer

        def configure_optimizers(self) -> torch.optim.Optimizer:
            return _optimizer(model)

    module = Module()
    module.model = model
    with heap_kept(True):
        trainer = lightning.Trainer(accelerator="cpu", max_steps=10**6, default_root_dir=workload.folder)
        trainer.fit(module, _batches(datasets["train"], 2))


def loops(folder: Path) -> Iterator[Row]:
    workload = workloads.small_upt(folder).changed("vars.epochs=1000")
    contenders = {"bare": partial(_bare_loop, workload), "lightning": partial(_lightning_loop, workload)}
    bare, lightning, own = alternate(contenders | {"ours": workload.contend}, rounds=41, steps=10).values()
    for peer, times in (("a bare loop", bare), ("Lightning", lightning)):
        behind = f"{own.seconds()} against {times.seconds()} per update"
        yield f"The time of a small UPT's loop against {peer}", (own / times).times(), behind


def _their_model(name: str) -> nn.Module:
    from neuralop.models import FNO, GINO

    # It counts the modes of both signs, and keeps one more than half of those on the last axis.
    modes = (2 * _MODES, 2 * _MODES - 2)
    if name == "fno":
        return FNO(modes, 6, 3, _WIDTH, _LAYERS, use_channel_mlp=False)
    spectral = {"fno_n_modes": modes, "fno_hidden_channels": _WIDTH, "fno_n_layers": _LAYERS, "fno_in_channels": 6}
    kernels = {f"{side}_gno_channel_mlp_hidden_layers": [128, 64] for side in ("in", "out")}
    radii = {f"{side}_gno_radius": _RADIUS for side in ("in", "out")}
    options: dict[str, Any] = spectral | kernels | radii | {"gno_use_open3d": False, "gno_use_torch_scatter": False}
    return GINO(6, 3, gno_coord_dim=2, gno_embed_channels=16, fno_use_channel_mlp=False, **options)


def _their_loop(workload: Workload, name: str, batch_size: int, gate: Gate) -> None:
    model, dataset = _their_model(name), workload.lent().datasets["train"]
    optimizer = _optimizer(model)
    with heap_kept(True):  # as in our loop, so that only the models differ
        for batch in _batches(dataset, batch_size):
            gate()
            inputs = batch.inputs
            if name == "fno":
                prediction = model(inputs.values.reshape(batch_size, _GRID, _GRID, -1).movedim(-1, 1)).movedim(1, -1)
            else:
                cells = batch.require_grid().positions().reshape(1, _GRID, _GRID, 2)
                prediction = model(inputs.pos[None], cells, batch.queries.pos[None], x=inputs.values[None])
            optimizer.zero_grad()
            mse_loss(prediction.reshape(batch.target.shape), batch.target).backward()
            optimizer.step()


def _size(model: nn.Module) -> str:
    return f"{sum(each.numel() * (1 + each.is_complex()) for each in model.parameters()) / 1e6:.2f}M"


def operators(folder: Path) -> Iterator[Row]:
    write_grid(grid := folder / "grid" / "case.npz", _GRID)
    on_grid = f"datasets={{train: {{kind: simulation_dataset, path: {grid}, split: all, input_frames: 2}}}}"
    # Every neighbour counts and is searched for in each pass, as in theirs.
    all_neighbours = ("trainer.search_on_device=true", "trainer.max_neighbors=none")
    for name, batch_size, steps, own in (("fno", 4, 5, (on_grid,)), ("gino", 1, 1, all_neighbours)):
        workload = workloads.flows(folder, name, f"grid_resolution: {_GRID}")
        workload = workload.changed("model.conditioner=none", f"trainer.effective_batch_size={batch_size}", *own)
        contenders = {"theirs": partial(_their_loop, workload, name, batch_size), "ours": workload.contend}
        theirs, ours = alternate(contenders, rounds=5, steps=steps).values()
        sizes = _size(workload.lent().model), _size(_their_model(name))
        behind = f"{ours.seconds()} for {sizes[0]} weights against {theirs.seconds()} for {sizes[1]}"
        yield f"Training {name.upper()}, against neuraloperator's", (theirs / ours).times(), behind
