"""Telling shells and beams, which are a part of a body, from the boundaries of its solids."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

_OF_A_STRUCTURE = re.compile(r"(?i:.*(mises|stress|strain(?![ _]?rate)).*|disp(lacement)?s?([ _]?[xyz])?)|S(\d\d)?")
_OF_A_FLOW = re.compile(r"(?i:.*(velocity|momentum|wall[ _]?shear|reynolds|mach).*|pressure)|p|p_rgh|U")
_ONLY_OF_A_STRUCTURE = re.compile(r"(?i:.*mises.*|disp)|S(\d\d)?")
_PROBED_CELLS = 256


def is_structure(arrays: Iterable[str]) -> bool:
    """Tell whether fields of these names are the stresses or the displacements of a body."""
    names = list(arrays)
    if any(map(_ONLY_OF_A_STRUCTURE.fullmatch, names)):
        return True
    return any(map(_OF_A_STRUCTURE.fullmatch, names)) and not any(map(_OF_A_FLOW.fullmatch, names))


def is_shell(dataset: Any, solids: Sequence[Any]) -> bool:
    """Tell whether cells of a lower dimension than the ``solids`` have results of their own."""
    names = {name for solid in solids for name in results_of(solid)}
    shared = names & results_of(dataset)
    if not dataset.n_cells or not dataset.GetMaxSpatialDimension():
        return False
    if is_structure(names):
        has_results = bool(shared) or is_structure(results_of(dataset))
        return has_results and not (shared and all(_repeats_values(dataset, solids, name) for name in shared))
    return bool(shared) and not any(map(_OF_A_FLOW.fullmatch, names)) and _sticks_out(dataset, solids)


def results_of(dataset: Any) -> set[str]:
    """Return the names of the arrays that are not labels."""
    return {name for data in (dataset.point_data, dataset.cell_data) for name in data if data[name].dtype.kind == "f"}


def _repeats_values(dataset: Any, solids: Sequence[Any], name: str) -> bool:
    """Tell whether a field has only values of the solids, as on a surface that was extracted from them."""
    of_solids = [np.ravel(solid[name]) for solid in solids if name in solid.array_names]
    return bool(np.isin(dataset[name], np.concatenate(of_solids)).all()) and not _sticks_out(dataset, solids)


def _sticks_out(dataset: Any, solids: Sequence[Any]) -> bool:
    probed = dataset.extract_cells(np.unique(np.linspace(0, dataset.n_cells - 1, _PROBED_CELLS).astype(int)))
    centres = np.asarray(probed.cell_centers().points)
    widths = np.array([np.ptp(cell.points, axis=0).max() for cell in probed.cell])
    nearest = [solid.find_closest_cell(centres, return_closest_point=True)[1] for solid in solids]
    distances = np.min([np.linalg.norm(np.atleast_2d(points) - centres, axis=1) for points in nearest], axis=0)
    return bool((distances > 0.25 * widths).any())
