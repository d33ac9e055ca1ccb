"""Layers of hexahedra around a body, written as OpenFOAM's polyMesh."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy.optimize import brentq

from eddyform.generation.openfoam import write_files


def growing_steps(first: float, total: float, count: int) -> np.ndarray:
    """Return [count + 1] distances from 0 to ``total``, in steps that grow from ``first`` by a constant factor."""
    powers = np.arange(count)
    factor = brentq(lambda factor: first * np.sum(factor**powers) - total, 1, 10)
    return np.append(0, first * np.cumsum(factor**powers))


def write_layers(case: Path, layers: np.ndarray, quads: np.ndarray, patches: Sequence[tuple[str, str]]) -> None:
    """Write the mesh that a surface sweeps out on its way from the wall to the far field.

    Args:
        layers: [L + 1, P, 3], the points of the surface at each step, the wall first.
        quads: [Q, 4], the faces of the surface, anticlockwise as seen from the fluid.
        patches: The name and type of the wall, of the far field and, if the surface is open, of what its rim sweeps.
    """
    steps, size = len(layers) - 1, layers.shape[1]
    shells = quads + size * np.arange(steps + 1)[:, None, None]  # [L + 1, Q, 4]
    cells = np.arange(steps * len(quads)).reshape(steps, -1)
    edges, left, right = _edges(quads)
    sides = np.hstack([edges, edges[:, ::-1] + size]) + size * np.arange(steps)[:, None, None]  # [L, E, 4]
    shared = right >= 0

    inner = np.concatenate([shells[1:-1].reshape(-1, 4), sides[:, shared].reshape(-1, 4)])
    owners = np.concatenate([cells[:-1].ravel(), cells[:, left[shared]].ravel()])
    neighbours = np.concatenate([cells[1:].ravel(), cells[:, right[shared]].ravel()])
    order = np.lexsort((neighbours, owners))  # OpenFOAM's matrices are in this order
    faces = [inner[order], shells[0, :, ::-1], shells[-1], sides[:, ~shared].reshape(-1, 4)]
    owner = np.concatenate([owners[order], cells[0], cells[-1], cells[:, left[~shared]].ravel()])

    starts = np.cumsum([len(group) for group in faces])
    boundary = [
        f"{name} {{ type {kind}; nFaces {len(group)}; startFace {start}; }}"
        for (name, kind), group, start in zip(patches, faces[1:], starts, strict=False)
    ]
    lists = {
        "points": [f"({x!r} {y!r} {z!r})" for x, y, z in layers.reshape(-1, 3).tolist()],
        "faces": [f"4({a} {b} {c} {d})" for a, b, c, d in np.concatenate(faces).tolist()],
        "owner": [str(cell) for cell in owner.tolist()],
        "neighbour": [str(cell) for cell in neighbours[order].tolist()],
        "boundary": boundary,
    }
    texts = {name: "\n".join([str(len(rows)), "(", *rows, ")"]) for name, rows in lists.items()}
    write_files(case / "constant/polyMesh", texts)


def _edges(quads: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the edges [E, 2], the face [E] that runs along each, and the face [E] across it, or -1 on the rim."""
    directed = np.stack([quads, np.roll(quads, -1, axis=1)], axis=-1).reshape(-1, 2)
    _, first, which = np.unique(np.sort(directed, axis=1), axis=0, return_index=True, return_inverse=True)
    last = np.zeros_like(first)
    np.maximum.at(last, which.ravel(), np.arange(len(directed)))
    return directed[first], first // 4, np.where(last > first, last // 4, -1)
