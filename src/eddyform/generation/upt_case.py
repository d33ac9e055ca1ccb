"""A solved case in UPT's transient-flow layout."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from eddyform.generation.scene import BOTTOM, LEFT, RIGHT, TOP, Scene
from eddyform.sources.opening import open_source

_MASK_HEIGHT, _MASK_WIDTH = 256, 384


def write_upt_case(scene: Scene, frames: int, solved: Path, folder: Path) -> None:
    """Write the cell centres and the last ``frames`` times of the OpenFOAM case ``solved``, in half precision."""
    source = open_source(solved)
    (case,) = source.cases
    channels = [source.channels.index(name) for name in (*source.vectors["U"][:2], "p")]
    positions = source.positions(case).half()
    first = source.num_frames(case) - frames
    _save(positions[:, 0], folder / "x.th")
    _save(positions[:, 1], folder / "y.th")
    _save(torch.tensor(scene.inflow), folder / "U_init.th")
    _save(torch.tensor(len(scene.obstacles)), folder / "num_objects.th")
    _save(_object_mask(scene), folder / "object_mask.th")
    for step in range(frames):
        _save(source.frame(case, first + step)[:, channels].T.half(), folder / f"{step:08d}_mesh.th")


def _object_mask(scene: Scene) -> Tensor:
    """Return [256, 384] with 1 inside the obstacles. As in a picture, the first row is the top."""
    x, y = np.meshgrid(np.linspace(LEFT, RIGHT, _MASK_WIDTH), np.linspace(TOP, BOTTOM, _MASK_HEIGHT))
    inside = np.zeros(x.shape, dtype=bool)
    for obstacle in scene.obstacles:
        turned = ((x - obstacle.x) + 1j * (y - obstacle.y)) * np.exp(-1j * obstacle.angle)
        inside |= np.hypot(turned.real / obstacle.a, turned.imag / obstacle.b) <= 1
    return torch.from_numpy(inside).long()


def _save(values: Tensor, file: Path) -> None:
    with file.open("wb") as output:
        # A view would take all of its storage along.
        torch.save(values.clone(memory_format=torch.contiguous_format), output)
