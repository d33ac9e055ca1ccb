"""OpenFOAM cases: ascii or binary, compressed, whole or decomposed, solved or not.

VTK reads the meshes. The fields are read here, since VTK rounds them to single precision, and knows few of their
macros and no boundary condition.
"""

import os
from functools import partial
from pathlib import Path

from eddyform.sources.cases import find_cases, list_folder
from eddyform.sources.formats.openfoam.case import FoamSeries
from eddyform.sources.formats.openfoam.folders import find_roots, main_region
from eddyform.sources.formats.snapshots.snapshot_source import open_snapshots
from eddyform.sources.layout import Layout
from eddyform.sources.memory import WarnOnce
from eddyform.sources.source import Source


def is_foam_case(folder: Path) -> bool:
    return any(os.path.exists(folder / name) for name in ("system/controlDict", "constant/polyMesh"))


def recognises(path: Path) -> bool:
    """Tell whether a path is a case, or the stub that ParaView users keep in one."""
    return is_foam_case(path) if path.is_dir() else path.suffix in (".foam", ".OpenFOAM")


def open_cases(path: Path, layout: Layout, targets_optional: bool) -> Source:
    cases = foam_cases(path, WarnOnce())
    # The first case decides, since another region may have most cells in the next.
    main = main_region(find_roots(next(iter(cases.values()))))
    folder = path if path.is_dir() else path.parent
    return open_snapshots(folder, cases, partial(FoamSeries, main=main), layout, targets_optional)


def foam_cases(path: Path, warn: WarnOnce) -> dict[str, Path]:
    """Return the folder of each case, by its name."""
    return find_cases(path if path.is_dir() else path.parent, partial(_cases_in, warn=warn))


def _cases_in(folder: Path, warn: WarnOnce) -> list[Path]:
    if is_foam_case(folder):
        return [folder]
    is_case = {subfolder: is_foam_case(subfolder) for subfolder in list_folder(folder)[1]}
    warn.skipped(folder, [path.name for path in is_case if not is_case[path]], "not an OpenFOAM case")
    return [path for path in is_case if is_case[path]]
