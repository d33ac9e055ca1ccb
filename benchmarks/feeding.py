"""What loading costs an update: on large meshes, and as the share of the time that is spent waiting."""

import multiprocessing
import shutil
import time
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
import yaml

from benchmarks import workloads
from benchmarks.harness import Row, alone, alternate
from benchmarks.workloads import Workload, command
from eddyform import Batch, Callback, Context, Draw
from eddyform.core.seeding import WHOLE_DRAW

_SMALL, _LARGE = 100_000, 4_000_000
_FLOW_MODELS = ("upt", "published_upt", "transolver", "fno", "unet", "gino")


def _on_a_pack(folder: Path, size: int, frames: int) -> Workload:
    """A small Transolver that draws 4,096 inputs and as many queries from each of four cases in 3D."""
    files, pack = folder / "drawn_files", folder / f"drawn_{size}_{frames}"
    files.mkdir()
    rng = np.random.default_rng(0)
    for number in range(4):
        pos, shape = rng.random((size, 3), np.float32), (size,) if frames == 1 else (frames, size)
        arrays = {"U": rng.random((*shape, 3), np.float32), "p": rng.random(shape, np.float32)}
        np.savez(files / f"case_{number}.npz", pos=pos, speed=1 + number, **arrays)
    alone(partial(command, "convert", files, pack, "--workers", 1))
    shutil.rmtree(files)
    data = {"kind": "simulation_dataset", "path": str(pack), "split": "all"}
    model = {"kind": "transolver_model", "dim": 32, "depth": 2, "attention_heads": 2, "num_slices": 16}
    run = {
        "datasets": {"train": data | {"num_input_points": 4096, "num_query_points": 4096}},
        "model": model | {"optim": {"kind": "adamw", "lr": 1e-3}},
        "trainer": {"objective": "fields", "max_updates": 100_000, "effective_batch_size": 4},
    }
    (file := pack.with_suffix(".yaml")).write_text(yaml.safe_dump(run))
    return Workload(folder, str(file), ())


def drawing(folder: Path) -> Iterator[Row]:
    for name, frames in (("transient", 3), ("steady", 1)):
        few, many = (_on_a_pack(folder, size, frames) for size in (_SMALL, _LARGE))
        # The first run on any data surveys it. Those rows are among the large cases'.
        peaks = [[alone(each.changed("trainer.max_updates=20").train)[1] for _ in range(2)][1] for each in (few, many)]
        small, large = alternate({"few": few.contend, "many": many.contend}, rounds=7, steps=10).values()
        work = f"an update from a pack, {name}, at 4 million points against 100,000"
        yield f"The time of {work}", (large / small).times(), f"{large.seconds()} against {small.seconds()}"
        yield f"The memory of {work}", f"**{peaks[1] / peaks[0]:.2f}x**", f"{peaks[1]:.2f} against {peaks[0]:.2f} GB"


class Waiting(Callback):
    """Writes waiting.yaml. It leaves out the first quarter, in which the worker starts and first reads each case."""

    takes_interval = "no"

    def __init__(self) -> None:
        self._waiting = self._all = 0.0

    def after_update(self, ctx: Context) -> None:
        assert ctx.update is not None
        if ctx.clock.update > ctx.end.update / 4:
            self._waiting += ctx.update.data_seconds
            self._all += ctx.update.data_seconds + ctx.update.seconds

    def on_end(self, ctx: Context) -> None:
        ctx.store.write_yaml("waiting.yaml", {"share": self._waiting / self._all})


def _share_of_waiting(workload: Workload, updates: int) -> float:
    multiprocessing.set_start_method("fork", force=True)  # as in a process that was not itself spawned
    torch.set_num_threads(1)  # the other core is the worker's
    short = workload.changed("trainer.max_epochs=none", f"trainer.max_updates={updates}", "trainer.early_stopper=none")
    run = short.train({"kind": f"{__name__}.Waiting"}, workers=1)
    return float(yaml.safe_load((run / "waiting.yaml").read_text())["share"])


def _recipes(folder: Path) -> Iterator[tuple[str, Workload, int]]:
    """Each with its number of updates. Those that unroll reach their horizon within them."""
    yield "quickstart", Workload(folder, "quickstart", ("vars.updates=100",)), 100
    for model in _FLOW_MODELS:
        yield f"flow_models {model}", Workload(folder, "flow_models", (f"vars.model={model}", "vars.updates=50")), 50
    for name in ("three_terms", "helmholtz"):
        yield name, Workload(folder, name, ()), 50
    yield "paper/flows_upt", workloads.flows(folder), 4
    yield "paper/particles_upt", workloads.particles(folder), 6
    for name in ("particles_gns", "particles_upt"):
        yield name, Workload(folder, name, (f"vars.data={{path: {workloads.particle_folder(folder)}}}",)), 20


def _written_by_init(folder: Path) -> Iterator[tuple[str, Workload, int]]:
    studies = {"plates": workloads.plates(folder)}
    if shutil.which("pimpleFoam"):
        studies["OpenFOAM flows"] = flows = folder / "openfoam"
        alone(partial(command, "generate", flows, "--cases", 16, "--frames", 10))
    for name, data in studies.items():
        yield name, alone(partial(workloads.of_init, folder, data))[0].changed("vars.updates=400"), 400


def waiting(folder: Path) -> Iterator[Row]:
    for work, runs in (("the recipes", _recipes(folder)), ("what `init` writes", _written_by_init(folder))):
        shares = {name: alone(partial(_share_of_waiting, *run))[0] for name, *run in runs}
        behind = ", ".join(f"{name} {share:.1%}" for name, share in shares.items())
        yield f"Waiting for data with one worker, the most in {work}", f"**{max(shares.values()):.1%}**", behind


class Cutting(Waiting):
    """Times the making of training batches, with their draws and steps, once every case has been read."""

    def on_start(self, ctx: Context) -> None:
        dataset = ctx.datasets["train"]
        for index in range(len(dataset)):
            dataset.sample(index, WHOLE_DRAW)
        cut_batch, self._seconds = dataset.cut_batch, []

        def timed(indices: Sequence[int], draws: Sequence[Draw]) -> Batch:
            started = time.perf_counter()
            batch = cut_batch(indices, draws)
            self._seconds.append(time.perf_counter() - started)
            return batch

        dataset.cut_batch = timed

    def on_end(self, ctx: Context) -> None:
        cutting = sum(self._seconds[len(self._seconds) // 4 :])
        assert 0 < cutting < self._waiting
        ctx.store.write_yaml("waiting.yaml", {"cutting": cutting / self._all, "waiting": self._waiting / self._all})


def _share_of_cutting(workload: Workload, updates: int) -> dict[str, float]:
    run = workload.changed(f"vars.updates={updates}").train({"kind": f"{__name__}.Cutting"})
    return yaml.safe_load((run / "waiting.yaml").read_text())


def _grids(folder: Path) -> dict[str, Path]:
    """Noise with the shapes of the public data of Darcy flow and Burgers' equation, which costs the same."""
    rng, studies = np.random.default_rng(0), {}
    for name, side in (("Darcy at 16²", 16), ("Darcy at 85²", 85)):
        studies[name] = folder / f"darcy{side}.npz"
        np.savez(studies[name], **{key: rng.random((200, side, side), np.float32) for key in ("a", "u")})
    for name, side, frames in (("Burgers at 16", 16, 17), ("Burgers at 160", 160, 51)):
        studies[name] = folder / f"burgers{side}.npz"
        np.savez(studies[name], u=rng.random((50, frames, side), np.float32))
    return studies


def cutting(folder: Path) -> Iterator[Row]:
    runs = {"the quickstart": Workload(folder, "quickstart", ())}
    runs["the plates"] = alone(partial(workloads.of_init, folder, workloads.plates(folder)))[0]
    for name, file in _grids(folder).items():
        flags = ["--layout", "{fields: {u: {key: u, axes: case time x}}}"]
        if name.startswith("Darcy"):
            layout = "{fields: {a: {key: a, axes: case x y}, u: {key: u, axes: case x y}}}"
            flags = ["--layout", layout, "--input_fields", "a"]
        runs[name] = alone(partial(workloads.of_init, folder, file, *flags))[0]
    shares = {name: alone(partial(_share_of_cutting, run, 120))[0] for name, run in runs.items()}
    for key, work in (
        ("cutting", "Cutting batches"),
        ("waiting", "Ordering and cutting batches and counting their terms"),
    ):
        behind = ", ".join(f"{name} {share[key]:.1%}" for name, share in shares.items())
        most = max(share[key] for share in shares.values())
        yield f"{work} with no worker, the largest share of an update", f"**{most:.1%}**", behind
