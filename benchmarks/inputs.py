"""Data of the paper's sizes, made from what ships with the package. It is for timing, and not worth learning from."""

import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import torch
from scipy.spatial import KDTree

from eddyform.upt.sample_pack import BUNDLED_FLOWS, SamplePack

MESH_POINTS, FRAMES = 32_000, 100
PARTICLES_PER_SIDE, PARTICLE_FRAMES = 50, 126


def write_flow(case: Path) -> None:
    """A bundled flow in UPT's layout, looped in time, with each point spread into several around it."""
    pack, rng = SamplePack(BUNDLED_FLOWS), np.random.default_rng(0)
    coarse = pack.positions("case_0").double().numpy()
    parents = rng.permutation(MESH_POINTS) % len(coarse)
    spacing = KDTree(coarse).query(coarse, k=5)[0][:, -1:]
    positions = coarse[parents] + spacing[parents] * rng.uniform(-0.5, 0.5, (MESH_POINTS, 2))
    case.mkdir(parents=True)
    for name, column in zip("xy", positions.clip(coarse.min(axis=0), coarse.max(axis=0)).T, strict=True):
        torch.save(torch.tensor(column, dtype=torch.float16), case / f"{name}.th")
    for step in range(FRAMES):
        frame = pack.frame("case_0", step % pack.num_frames("case_0"))
        torch.save(frame[parents].T.contiguous(), case / f"{step:08d}_mesh.th")
    torch.save(torch.tensor(0.04), case / "U_init.th")


def write_vortex(folder: Path) -> None:
    """Particles that a Taylor-Green vortex carries around a periodic unit square, in LagrangeBench's layout."""
    spacing = 1 / PARTICLES_PER_SIDE
    lattice = np.mgrid[0:1:spacing, 0:1:spacing].reshape(2, -1).T
    path = [lattice + np.random.default_rng(0).uniform(0, spacing / 2, lattice.shape)]
    for _ in range(PARTICLE_FRAMES - 1):
        x, y = 2 * np.pi * path[-1].T
        path.append(path[-1] + 0.005 * np.stack([-np.cos(x) * np.sin(y), np.sin(x) * np.cos(y)], axis=1))
    folder.mkdir(parents=True)
    with h5py.File(folder / "train.h5", "w") as file:
        file["00000/position"], file["00000/particle_type"] = np.float32(path) % 1, np.zeros(len(lattice), int)
    shutil.copy(folder / "train.h5", folder / "test.h5")
    metadata = {"dim": 2, "dx": spacing, "dt": 0.04, "bounds": [[0, 1]] * 2, "periodic_boundary_conditions": [True] * 2}
    metadata |= dict.fromkeys(("sequence_length_train", "sequence_length_test"), PARTICLE_FRAMES)
    for name, order in (("vel", 1), ("acc", 2)):
        rates = np.diff(path, order, axis=0)
        metadata |= {f"{name}_mean": rates.mean(axis=(0, 1)).tolist(), f"{name}_std": rates.std(axis=(0, 1)).tolist()}
    (folder / "metadata.json").write_text(json.dumps(metadata))


def write_grid(file: Path, side: int) -> None:
    """Three channels of noise on a regular grid."""
    positions = np.mgrid[0:side, 0:side].reshape(2, -1).T / side
    file.parent.mkdir(parents=True, exist_ok=True)
    np.savez(file, pos=positions, u=np.random.default_rng(0).standard_normal((FRAMES, side * side, 3), np.float32))
