"""The data and the run files that are measured."""

import json
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np
import torch
from torch import nn

import eddyform
from benchmarks.harness import Gate
from eddyform.app.assembly import build_datasets, build_model
from eddyform.app.checking import CheckedRun, check_run
from eddyform.config.flags import parse_train_flags
from eddyform.core.world import World

SHARED = Path(__file__).resolve().parents[2] / "shared" / "data"
BATCH, FRAMES, INPUTS, QUERIES, SUPERNODES = 4, 100, 16384, 8192, 2048
BF16 = ("trainer.precision=bfloat16", "model.kind=surrogate_model")  # cfd_simformer_model would decode in fp32
FASTEST = (*BF16, "trainer.use_torch_compile=true")
_ENDLESS = ("trainer.max_epochs=none", "trainer.max_updates=100000", "trainer.callbacks=[]")
_BATCHED = (f"trainer.effective_batch_size={BATCH}", "trainer.max_batch_size=none", "model.optim.schedule=none")


@dataclass(frozen=True)
class Workload:
    """A run file, with its outputs in ``folder``."""

    folder: Path
    file: str
    overrides: Sequence[str]

    def changed(self, *overrides: str) -> "Workload":
        return Workload(self.folder, self.file, (*self.overrides, *overrides))

    @property
    def flags(self) -> list[str]:
        return ["--accelerator", "cpu", "--output_path", str(self.folder / "outputs")]

    def checked(self) -> CheckedRun:
        return check_run(parse_train_flags(["--hp", self.file, *self.flags, *self.overrides]), 1)

    def built(self) -> tuple[dict[str, eddyform.Dataset], nn.Module]:
        datasets = build_datasets(run := self.checked(), World())
        return datasets, build_model(run, datasets["train"].spec, World(), eddyform.Clock(0, BATCH, 1))[0]

    def train(self, gate: Gate | None = None) -> Path:
        """By the real loop, with its default callbacks."""
        node = gate and {"kind": "benchmarks.harness.Gate", "descriptor": gate.descriptor, "steps": gate.steps}
        gated = [f"trainer.callbacks=[{json.dumps(node)}]"] * bool(gate)
        return eddyform.train(self.file, [*self.overrides, *gated], flags=self.flags)


def flows(folder: Path) -> Workload:
    """The 8M UPT on a pack of UPT's tutorial case, looped to 100 frames. ``flow_case`` has the same as files."""
    if not (case := flow_case(folder)).exists():
        case.mkdir(parents=True)
        (source,) = {file.parent for file in (SHARED / "upt_tutorial").rglob("x.th")}
        for name in ("x.th", "y.th"):
            shutil.copyfile(source / name, case / name)
        for step in range(FRAMES):
            shutil.copyfile(source / f"{step % 20:08d}_mesh.th", case / f"{step:08d}_mesh.th")
        torch.save(torch.tensor(0.04), case / "U_init.th")
        assert eddyform.main(["convert", str(case.parent), str(folder / "packed/v3-10000sims"), "--workers", "1"]) == 0
    root = f"global_root: {folder / 'packed'}, split_sizes: [1, 0, 0]"
    own = [f"template.vars.per_dataset={{num_supernodes: {SUPERNODES}, {root}}}", "datasets.test_rollout=none"]
    own += [f"datasets.train.num_input_points={INPUTS}", "trainer.early_stopper=none"]
    return Workload(folder, "paper/flows_upt", (*own, *_ENDLESS, *_BATCHED))


def flow_case(folder: Path) -> Path:
    return folder / "files" / "case_0"


def particles(folder: Path) -> Workload:
    """The paper's tgv2d model on the 625 particles of sph_tgv2d, tiled 2 x 2 to the paper's 2,500."""
    if not (tiled := folder / "2D_TGV_2500_10kevery100").exists():
        tiled.mkdir()
        shutil.copyfile(SHARED / "sph_tgv2d/metadata.json", tiled / "metadata.json")
        with h5py.File(SHARED / "sph_tgv2d/train.h5") as old, h5py.File(tiled / "train.h5", "w") as new:
            for name, group in old.items():
                path = np.unwrap(group["position"][:], period=1, axis=0)
                tiles = [(path + np.float32(corner)) / 2 % 1 for corner in ((0, 0), (0, 1), (1, 0), (1, 1))]
                new[f"{name}/position"], new[f"{name}/particle_type"] = np.hstack(tiles), np.zeros(2500, int)
    own = [f"vars.particles.global_root={folder}", "trainer.precision=float32"]
    own += [f"datasets.{split}_rollout=none" for split in ("valid", "test")]
    return Workload(folder, "paper/particles_upt", (*own, *_ENDLESS, *_BATCHED))


def small_upt(folder: Path) -> Workload:
    return Workload(folder, str(Path(__file__).with_name("small_upt.yaml")), ())
