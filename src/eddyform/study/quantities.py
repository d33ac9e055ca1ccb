"""The quantities that ``init`` declares: forces, peaks and the solver's results."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from eddyform.cases.shapes import CaseShape, wall_regions
from eddyform.datasets.forces.solved_walls import SolvedWalls
from eddyform.fields.moments import Doubles
from eddyform.geometry.surfaces.surface import is_surface
from eddyform.study.choices import Node
from eddyform.study.forces import ForceFinder
from eddyform.study.study import Region, Study

EQUIVALENT_STRESS = re.compile(r"(?!.*(sg|signed)[ _]?(von[ _]?)?mises).*mises.*|seqv", re.IGNORECASE)
"""A signed stress is left out: its maximum would miss compression, and its scale must keep a load's sign."""


def transient_quantities(study: Study) -> dict[str, Node]:
    """Return the force of the pressure beside each wall, since transient cases are predicted in the volume alone."""
    names = wall_regions(study.source)
    if not names or study.mesh is None:
        return {}
    case = study.examples[0]
    walls = SolvedWalls(study.source, {case: CaseShape(study.source, case, is_in_medium=True)}, ())
    return ForceFinder(walls, study.training, (), is_steady=False).forces(dict.fromkeys(names, study.spec.fields))


def steady_quantities(study: Study) -> dict[str, Node]:
    """Return the force on each wall, the peak of an equivalent stress, and the columns of the results."""
    quantities = _steady_forces(study)
    for region_name, region in (*study.regions.items(), (None, study.main)):
        for field in region.fields:
            if len(region.columns(field)) > 1:
                continue
            names = _results_that_are_its_peak(region, field, study.results)
            has_a_peak = any(node.get("field") == field for node in quantities.values())
            if not names and not has_a_peak and EQUIVALENT_STRESS.fullmatch(field):
                names = [f"peak_{field}"]
            peak = {"kind": "maximum", "field": field} | ({"region": region_name} if region_name else {})
            for name in names:
                quantities.setdefault(name, peak)
    for name in study.results:
        if name not in (*quantities, "case", "time"):
            quantities[name] = {"kind": "result"}
        elif quantities.get(name, {}).get("kind") != "maximum":
            quantities[f"{name}_result"] = {"kind": "result", "column": name}
    return quantities


def _results_that_are_its_peak(region: Region, field: str, results: Mapping[str, Doubles]) -> list[str]:
    peaks = np.array([case.maximum[region.columns(field)[0]] for case in region.cases])
    # Any two absolute pressures or temperatures agree to four digits, so the spread limits the tolerance too.
    rounding = min(1e-4 * np.abs(peaks).max(), 0.01 * np.ptp(peaks))
    return [name for name, values in results.items() if np.allclose(values, peaks, rtol=0, atol=rounding)]


def _steady_forces(study: Study) -> dict[str, Node]:
    fields: dict[str | None, Sequence[str]] = {name: wall.fields for name, wall in study.walls.items()}
    if not fields and study.has_geometry and _is_a_body(study.shapes[study.examples[0]]):
        fields = {None: study.main.fields}
    if not fields:
        return {}
    walls = SolvedWalls(study.source, study.shapes, list(study.walls))
    return ForceFinder(walls, study.training, study.spec.velocity_fields, is_steady=True).forces(fields)


def _is_a_body(shape: CaseShape) -> bool:
    """Return whether the main region is a surface, or a volume with holes in it."""
    return is_surface(shape.mesh(None)) or bool((shape.walls.enclosed() > 0).any())
