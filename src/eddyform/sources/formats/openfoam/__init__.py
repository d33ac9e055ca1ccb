"""OpenFOAM cases: ascii or binary, compressed, whole or decomposed, solved or not.

VTK reads the meshes. The fields are read here, since VTK rounds them to single precision, and knows few of their
macros and no boundary condition.
"""

import os
from functools import partial
from pathlib import Path

from eddyform.sources.cases import contents, find_cases
from eddyform.sources.formats.openfoam.case import FoamSeries
from eddyform.sources.formats.openfoam.folders import find_roots, main_region
from eddyform.sources.formats.snapshots.snapshot_source import open_snapshots
from eddyform.sources.layout import Layout
from eddyform.sources.memory import WarnOnce
from eddyform.sources.source import Source


def is_foam_case(folder: Path) -> bool:
    return any(os.path.exists(folder / name) for name in ("system/controlDict", "constant/polyMesh"))


def recognises(path: Path) -> bool:
    """A case, or the stub that ParaView users keep in one."""
    return is_foam_case(path) if path.is_dir() else path.suffix in (".foam", ".OpenFOAM")


def open_cases(path: Path, layout: Layout, targets_optional: bool) -> Source:
    folder, notices = path if path.is_dir() else path.parent, WarnOnce()
    cases = foam_cases(path, notices)
    # The first case decides, since another region may have most cells in the next.
    main = main_region(find_roots(next(iter(cases.values()))))
    return open_snapshots(folder, cases, partial(FoamSeries, main=main), layout, targets_optional)


def foam_cases(path: Path, notices: WarnOnce) -> dict[str, Path]:
    """The folder of each case, by its name."""
    return find_cases(path if path.is_dir() else path.parent, lambda each: _cases_in(each, notices))


def _cases_in(folder: Path, notices: WarnOnce) -> list[Path]:
    if is_foam_case(folder):
        return [folder]
    found = {each: is_foam_case(each) for each in contents(folder)[1]}
    notices.skipped(folder, [each.name for each, is_case in found.items() if not is_case], "not an OpenFOAM case")
    return [each for each, is_case in found.items() if is_case]
