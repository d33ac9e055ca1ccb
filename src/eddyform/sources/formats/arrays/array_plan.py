"""What the first file of arrays settles for all others, and what a convention contributes to that."""

from dataclasses import dataclass, field

from eddyform.sources.formats.arrays.views import Axes
from eddyform.sources.layout import Entry, Layout

POSITION_KEYS = ("pos", "positions", "points", "coords", "coordinates", "array", "mesh_pos")
TIME_KEYS = ("time", "times", "t")
CELL_KEYS = ("cells", "triangles", "faces", "elements", "connectivity")


@dataclass(frozen=True, kw_only=True)
class Convention:
    """What a file says of itself, by named dimensions or by being a known benchmark. The layout wins over it.

    Attributes:
        positions: The keys of the coordinates. A bare grid has none.
        fields: The fields that are read if the layout lists none.
        parameters: The keys of the parameters. None stands for all single numbers.
        axes: The axes of each key that the convention understands.
        scalars: The keys whose components are unrelated to the axes of space.
        labels: The names that an array of text gives to components, by its key.
        silent: The keys that only describe others, and are left out without a warning.
        skipped: The keys that could be fields, by the reason why they are not.
        sorts_axes: Whether the coordinates of a grid are put in ascending order.
    """

    positions: list[str] = field(default_factory=list)
    times: str | None = None
    fields: dict[str, Entry] = field(default_factory=dict)
    parameters: list[str] | None = None
    axes: dict[str, Axes] = field(default_factory=dict)
    scalars: tuple[str, ...] = ()
    labels: dict[str, list[str]] = field(default_factory=dict)
    silent: tuple[str, ...] = ()
    skipped: dict[str, list[str]] = field(default_factory=dict)
    sorts_axes: bool = False


@dataclass(frozen=True, kw_only=True)
class Plan:
    """How every file is read.

    One plan for all files shows up a field that one file lacks, and settles a later case that happens to have as many
    frames as points.

    Attributes:
        layout: With every key spelled out, and all axes that the ``convention`` does not have.
        dimensions: The names of the axes of each key in the first file, since another may store them in another order.
    """

    layout: Layout
    convention: Convention = field(default_factory=Convention)
    dimensions: dict[str, tuple[str, ...]] = field(default_factory=dict)
