"""A picture of one case: its fields at the last frame."""

from contextlib import suppress
from functools import partial

import numpy as np
from PIL import Image

from eddyform.core.errors import UserError
from eddyform.core.large import thinned_rows
from eddyform.fields.types import MESH_DISPLACEMENT
from eddyform.geometry.mesh import mesh_to_draw
from eddyform.plots.fields import draw_fields
from eddyform.plots.mesh_views import view_of
from eddyform.plots.view import Array
from eddyform.sources.source import Source

_MOST_PANELS, _MOST_BARE_POINTS = 12, 250_000


def draw_case(source: Source, case: str) -> Image.Image:
    """Draw a panel for each of the first channels. A bare geometry is coloured by its first coordinate."""
    last = source.num_frames(case) - 1
    mesh = mesh_to_draw(partial(source.mesh, case))
    stored = (source.positions(case), source.frame(case, last))
    # Cells need all of their values. Bare points only have to outnumber the pixels.
    rows = thinned_rows(len(stored[0]), _MOST_BARE_POINTS) if mesh is None else slice(None)
    positions, values = (table[rows].double().numpy() for table in stored)
    units = {channel: source.units.fields.get(field.name) for field in source.fields for channel in field.channels}
    panels = {
        _title(channel, units[channel]): column
        for channel, column in zip(source.channels[:_MOST_PANELS], values.T, strict=False)
    }
    caption = case + (f", frame {last}" if last else "")
    if len(panels) < len(source.channels):
        caption += f", {len(panels)} of {len(source.channels)} fields"
    moves = _displacement(source, values, positions.shape[1])
    view = view_of(positions, mesh, walls=_wall_points(source, case, positions.shape[1]), displacement=moves)
    panels = panels or {_title("x", source.units.length): positions[:, 0]}
    return draw_fields(positions if moves is None else positions + moves, panels, {}, caption, view)


def _title(name: str, unit: str | None) -> str:
    return f"{name} [{unit}]" if unit else name


def _displacement(source: Source, values: Array, ndim: int) -> Array | None:
    """Return how far [N, D] the mesh has moved in the frame ``values`` [N, C]."""
    moves = values[:, [source.channels.index(channel) for channel in source.vectors.get(MESH_DISPLACEMENT, ())]]
    return moves if moves.shape[1] == ndim and moves.any() and np.isfinite(moves).all() else None


def _wall_points(source: Source, case: str, ndim: int) -> Array | None:
    """Return the corners [W, D] of the walls' cells, or their points where they have no cells."""
    walls = []
    for name in source.regions:
        # A region that cannot be read is for the checks to report.
        with suppress(UserError):
            region = source.regions[name]
            if region.role == "wall":
                mesh = mesh_to_draw(partial(region.mesh, case))
                points = region.positions(case) if mesh is None else mesh.dataset.points[:, list(mesh.axes)]
                walls.append(np.asarray(points, dtype=np.float64))
    usable = [points for points in walls if points.shape[1] == ndim and len(points) and np.isfinite(points).all()]
    return np.concatenate(usable) if usable else None
