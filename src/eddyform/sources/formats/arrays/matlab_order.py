"""In which order a layout with ``format: arrays`` names the axes of a file of MATLAB 7.3.

Such a file is HDF5, which shows its axes in the reverse of MATLAB's order, and layouts exist for either.
"""

from pathlib import Path

from eddyform.core.errors import DataError
from eddyform.sources.formats.arrays.archives import open_archive
from eddyform.sources.formats.arrays.array_binding import bind
from eddyform.sources.formats.arrays.array_groups import group_pattern
from eddyform.sources.formats.arrays.array_layout import make_plan
from eddyform.sources.formats.arrays.benchmarks import benchmark_convention
from eddyform.sources.formats.arrays.variables import Archive
from eddyform.sources.layout import Layout, entries_of, parse_axes
from eddyform.sources.memory import WarnOnce


def is_meant_as_hdf5(file: Path, layout: Layout, targets_optional: bool, warn: WarnOnce) -> bool:
    """Tell which order is meant: the only one that fits the shapes, or else HDF5's, as for any other HDF5 file."""
    as_matlab, as_hdf5 = open_archive(file), open_archive(file, matlab_as_hdf5=True)
    if group_pattern(file, as_matlab, layout):
        return False
    in_matlab, in_hdf5 = (_sizes(file, archive, layout, targets_optional) for archive in (as_matlab, as_hdf5))
    if in_matlab is None or in_hdf5 is None:
        return in_hdf5 is not None
    if benchmark := benchmark_convention(file, as_matlab):
        for name, entry in entries_of(layout.fields or list(benchmark.fields)).items():
            known = benchmark.axes.get(entry.keys_or(name)[0], [])
            given = parse_axes(entry.axes) if entry.axes else known
            known_order, reversed_order, given_order = map(_case_axis, (known, known[::-1], given))
            if known_order != reversed_order and given_order in (known_order, reversed_order):
                return given_order != known_order
    hdf5_sizes, matlab_sizes = (
        ", ".join(f"{axis} {size}" for axis, size in sizes.items()) for sizes in (in_hdf5, in_matlab)
    )
    remedy = f"For the order that MATLAB shows ({matlab_sizes}), write format: matlab in the layout"
    warn.once(file, f"its axes are taken in the order of HDF5, the reverse of MATLAB's ({hdf5_sizes}). {remedy}")
    return True


def _sizes(file: Path, archive: Archive, layout: Layout, targets_optional: bool) -> dict[str, int] | None:
    """Return the length of each axis, or None if the layout does not fit."""
    try:
        return bind(file, archive, make_plan(file, archive, layout, targets_optional)).sizes
    except DataError:
        return None


def _case_axis(axes: list[list[str]]) -> list[bool]:
    return ["case" in names for names in axes]
