"""The dimension that a mesh states by its patches of the type ``empty``."""

from collections.abc import Sequence

import numpy as np

from eddyform.sources.coordinates import spanned_axes
from eddyform.sources.formats.openfoam.piece import Piece

_MOST_TILT = np.radians(1)


def axes_across_empty_patches(pieces: Sequence[Piece], time: float, centres: np.ndarray) -> tuple[int, ...]:
    """Return the axes that are solved for, or none if there are no such patches or they are tilted."""
    empty = {
        piece: [patch for patch in piece.patches(time).values() if patch.kind == "empty" and patch.num_faces]
        for piece in pieces
    }
    # Each cell has two such faces for each direction that is not solved for.
    num_empty_faces = sum(patch.num_faces for patches in empty.values() for patch in patches)
    num_flat, rest = divmod(num_empty_faces, 2 * len(centres))
    if rest or num_flat not in (1, 2):
        return ()
    # This settles nearly every case without a look at the faces, for which VTK reads the mesh again.
    if len(spanned := spanned_axes(centres)) == 3 - num_flat:
        return spanned
    areas_by_patch = [
        faces.centres_and_areas(piece.cells(time).points)[1]
        for piece, patches in empty.items()
        for faces in piece.faces(time, [patch.name for patch in patches]).values()
    ]
    areas = np.abs(np.concatenate(areas_by_patch))
    flat = set(areas.argmax(axis=1).tolist())
    is_upright = areas.max(axis=1).sum() >= np.cos(_MOST_TILT) * np.linalg.norm(areas, axis=1).sum()
    return tuple(axis for axis in range(3) if axis not in flat) if is_upright and len(flat) == num_flat else ()
