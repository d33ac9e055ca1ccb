"""Recognise the format of a path, and open it."""

import os
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

from eddyform.core.errors import DataError, suggest
from eddyform.data.formats import frame_files, openfoam
from eddyform.data.formats.arrays import ArraySource
from eddyform.data.formats.car_folder import CarFolder, holds_cars
from eddyform.data.formats.cases import SUFFIXES, chosen, contents, find_cases, format_of
from eddyform.data.formats.csv_points import CsvSeries
from eddyform.data.formats.lagrangebench import holds_particles
from eddyform.data.formats.layout import Layout
from eddyform.data.formats.memory import Notices
from eddyform.data.formats.snapshots import SnapshotSource
from eddyform.data.formats.upt_folder import UptFolder, is_upt_case
from eddyform.data.formats.vtk_files import VtkSeries
from eddyform.data.formats.well import is_well
from eddyform.data.source import Source

_SELF_DESCRIBING = ("packed", "lagrangebench", "cars")
_DEPTH = 3
_PROBED_FOLDERS = 8
_COMMON_KEYS = ("format", "fields", "parameters", "first_frame")
_KEYS = {
    "openfoam": (*_COMMON_KEYS, "keep_flat_axes"),
    "vtk": (*_COMMON_KEYS, "files", "series", "location", "keep_flat_axes"),
    "csv": (*_COMMON_KEYS, "files", "series", "positions", "times", "keep_flat_axes"),
    "arrays": (*_COMMON_KEYS, "files", "positions", "times", "cells"),
    "well": (*_COMMON_KEYS, "files"),
    "upt": ("format", "parameters", "first_frame"),
    "cars": (),
}
MAY_BE_FLAT = tuple(kind for kind, keys in _KEYS.items() if "keep_flat_axes" in keys)


def detect_format(path: Path) -> str:
    """One of openfoam, vtk, arrays, csv, well, upt, cars, lagrangebench and packed. At most one file is opened."""
    return _detect(path, Layout())


def how_read(path: Path, layout: Layout | None) -> dict[str, Any] | None:
    """The layout node of the original files, with their format. For a pack it is that of its source."""
    layout, own = layout or Layout(), _marked_format(path)
    if own == "packed":
        from eddyform.data.formats.packed import read_index

        return read_index(path).get("layout")
    return None if own in _SELF_DESCRIBING else layout.as_node() | {"format": layout.format or _detect(path, layout)}


def open_source(path: Path, layout: Layout | None = None, *, targets_optional: bool = False) -> Source:
    """The simulations in a file or folder.

    With ``targets_optional``, fields that the layout names and the first case lacks are left out instead of
    refused. That lets the layout of a training set read the inputs of a prediction.
    """
    layout = layout or Layout()
    _check_exists(path)
    own = _marked_format(path)
    kind = own if own in _SELF_DESCRIBING else layout.format or _detect(path, layout)
    if kind == "lagrangebench":
        raise DataError(f"{path} holds particles in LagrangeBench's layout. This needs fields on a fixed mesh.")
    if kind == "packed":
        from eddyform.data.formats.packed import PackedSource

        return PackedSource(path)
    # decimal also serves parameters.csv, which any format may have.
    given = [key for key, value in vars(layout).items() if value != getattr(Layout, key) and key != "decimal"]
    Notices().skipped(path, [f"layout.{key}" for key in given if key not in _KEYS[kind]], f"no meaning for {kind}")
    if kind == "cars":
        return CarFolder(path)
    if kind == "upt":
        return UptFolder(path, layout, needs_inflow=False)
    if kind in ("arrays", "well"):
        return ArraySource(path, replace(layout, format="well" if kind == "well" else "arrays"), targets_optional)
    notices = Notices()
    if kind == "openfoam":
        path = path if path.is_dir() else path.parent  # the stub that ParaView users keep in a case
        cases = find_cases(path, lambda folder: openfoam.cases_in(folder, notices))
        return SnapshotSource(path, cases, openfoam.FoamSeries, layout, targets_optional)
    cases = find_cases(path, lambda folder: frame_files.cases_in(folder, kind, layout, notices))
    return SnapshotSource(path, cases, VtkSeries if kind == "vtk" else CsvSeries, layout, targets_optional)


def _check_exists(path: Path) -> None:
    if not os.path.exists(path):
        hint = suggest(path.name, os.listdir(path.parent)) if os.access(path.parent, os.R_OK | os.X_OK) else ""
        raise DataError(f"{path} does not exist. {hint if hint.startswith('Did') else 'Check the path.'}")


def _detect(path: Path, layout: Layout) -> str:
    _check_exists(path)
    if found := _probe(path, layout, _DEPTH):
        kind, example = found
        return "well" if kind == "arrays" and is_well(example) else kind
    endings = ", ".join(suffix for suffixes in SUFFIXES.values() for suffix in suffixes)
    remedy = "For tables with another ending, write layout: {format: csv, files: '*.txt'}."
    pattern = f" that match {layout.files}" if layout.files else ""
    raise DataError(f"{path} has no OpenFOAM or UPT cases, and no files ending in {endings}{pattern}. {remedy}")


def _marked_format(path: Path) -> str | None:
    """The formats in which a folder is known by the names in it."""
    if not path.is_dir():
        return "openfoam" if path.suffix in (".foam", ".OpenFOAM") else None
    if os.path.exists(path / "eddyform_pack.json"):
        return "packed"
    if holds_particles(path):
        return "lagrangebench"
    if holds_cars(path):
        return "cars"
    return "openfoam" if openfoam.is_foam_case(path) else "upt" if is_upt_case(path) else None


def _probe(path: Path, layout: Layout, depth: int) -> tuple[str, Path] | None:
    """The format that most entries of a folder have, and one such entry."""
    if kind := _marked_format(path):
        return kind, path
    if not path.is_dir():
        return (kind, path) if (kind := format_of(path)) else None
    files, folders = contents(path)
    groups = {kind: found for kind in SUFFIXES if (found := chosen(files, kind, layout))}
    if len(groups) > 1:
        groups.pop("csv", None)  # beside results in another format, tables are probes and residuals
    votes = Counter({kind: len(found) for kind, found in groups.items()})
    examples = {kind: found[0] for kind, found in groups.items()}
    probed = folders[:: max(len(folders) // _PROBED_FOLDERS, 1)] if depth else []
    for folder in probed:
        inner = _probe(folder, layout, depth - 1) if os.access(folder, os.R_OK | os.X_OK) else None
        if inner and inner[0] not in _SELF_DESCRIBING:
            votes[inner[0]] += len(folders) // len(probed)
            examples.setdefault(*inner)
    best = [kind for kind, count in votes.items() if count == max(votes.values())]
    best = [kind for kind in best if kind != "csv"] or best
    if len(best) > 1 and depth == _DEPTH:
        both = " and ".join(f"{kind} ({examples[kind].name})" for kind in best)
        raise DataError(f"{path} holds {both}. Choose one with layout: {{format: {best[0]}}}, or give a file's path.")
    return (best[0], examples[best[0]]) if best else None
