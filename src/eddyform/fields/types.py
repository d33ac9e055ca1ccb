"""The types of fields. A type decides how values are normalised, and what a mirror or a rotation does to them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

FieldType = Literal["scalar", "vector", "pseudovector", "symmetric_tensor", "tensor", "category", "mask"]
RegionRole = Literal["volume", "wall", "inlet", "outlet", "symmetry", "boundary", "particles"]

MOST_CATEGORIES = 256
MESH_DISPLACEMENT = "mesh_displacement"
"""The field that says how far each point of a moving mesh is from its place in the first frame."""
CELLS, POINTS = "cells", "points"
"""The further region with the values on a mesh's cells where the main one has those on its points, and the reverse."""
SYMMETRIC_ORDER, PLANE_SYMMETRIC_ORDER = ("xx", "yy", "zz", "xy", "yz", "xz"), ("xx", "yy", "xy")
"""The components of a symmetric tensor, in VTK's order."""

_WIDTHS: dict[FieldType, tuple[int, ...]] = {
    "vector": (1, 2, 3),
    "pseudovector": (1, 3),
    "symmetric_tensor": (3, 6),
    "tensor": (4, 9),
    "category": (1,),
}


@dataclass(frozen=True)
class Field:
    """One physical quantity.

    Attributes:
        channels: The name of each component. A scalar may have several, which then are unrelated to the axes.
        is_static: It is stored without time, and every frame repeats it.
        is_type_stated: Its file or its layout says what it is. Otherwise the number of its components suggests it.
        stored_as: The file's own name for each channel, where that is another. A run file may use either.
        is_carried: Its file has it on the cells and the other fields on the points, or the other way round. Its values
            here are means of those, which stand unchanged in a further region.
    """

    name: str
    channels: tuple[str, ...]
    type: FieldType = "scalar"
    is_static: bool = False
    is_type_stated: bool = False
    stored_as: tuple[str, ...] = ()
    is_carried: bool = False


def default_type(width: int, ndim: int) -> FieldType:
    """Return the type of a field of ``width`` components whose file states none."""
    return "vector" if width == ndim > 1 else "scalar"


def type_problem(type: FieldType, width: int, ndim: int) -> str | None:
    """Return why a field of ``width`` components cannot have this type in ``ndim`` dimensions, or None."""
    least = {"vector": ndim, "symmetric_tensor": ndim * (ndim + 1) // 2, "tensor": ndim**2}.get(type, 1)
    widths = [allowed for allowed in _WIDTHS.get(type, (width,)) if allowed >= least]
    if width in widths:
        return None
    return f"has {width} components, but a {type} in {ndim}D has {' or '.join(map(str, widths))}"


def channels_of(fields: Sequence[Field]) -> tuple[str, ...]:
    return tuple(channel for field in fields for channel in field.channels)
