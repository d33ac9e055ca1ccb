"""What the parts of a model tell each other, and what they all ask of the data.

A part may say in ``takes`` and ``gives`` how its latent state is laid out, so that a mismatch is explained, and
in ``graphs`` which neighbours it reads, so that ``--check`` can tell what a run file lacks. One with
``keeps_resolution`` is given its training grid in predictions, whatever the resolution of the input.
"""

from typing import Annotated

from eddyform.core.errors import SettingError
from eddyform.core.schema import Bounds
from eddyform.data.grid import Grid
from eddyform.data.spec import DataSpec
from eddyform.layers.positions import PositionEmbedding

TOKENS = "tokens"
"""[B, T, d]"""
GRID = "a grid"
"""[B, *shape, d]"""

Cycles = Annotated[float, Bounds(at_least=1, at_most=1e6)]


def position_embedding(dim: int, spec: DataSpec, cycles: float | None, key: str) -> PositionEmbedding:
    """``key`` is the argument to blame for too small a ``dim``."""
    if dim < 2 * spec.ndim:
        raise SettingError(key, f"{dim} leaves no room for a sine and a cosine per axis. Use {2 * spec.ndim} or more.")
    return PositionEmbedding(dim, spec.ndim, spec.extent, cycles)


def grid_of(spec: DataSpec, *, ndim: int | None = None, multiple: int = 1, filled: bool = False) -> Grid:
    """The dataset's grid, if it has ``ndim`` axes that divide by ``multiple`` and, if asked, values."""
    if spec.grid is None:
        raise SettingError("kind", "works on a grid. Set grid_resolution on the datasets.")
    if ndim not in (None, spec.ndim):
        raise SettingError("kind", f"is for {ndim} dimensions, and the data has {spec.ndim}. Use latent.unet_model.")
    if any(size % multiple for size in spec.grid.shape):
        shape = list(spec.grid.shape)
        raise SettingError("kind", f"needs a grid_resolution that divides by {multiple}, which {shape} does not.")
    if filled and not spec.grid_channels:
        raise SettingError("kind", "reads a signed distance on the grid, which only shapenet_car has.")
    return spec.grid
