"""The thickness of a plane mesh or a wedge. A model does not see it, but a total such as a flow rate grows with it."""

import numpy as np

from eddyform.geometry.surfaces.surface import depth_of
from eddyform.sources.source import Source

DEPTH, WEDGE_ANGLE = "the mesh's depth", "the wedge's angle"
_TOTALS = ("FlowRate", "is absolute")


def settings_of_case(source: Source, case: str, *, has_totals: bool | None = None) -> dict[str, float]:
    """Return the constants of a case, and its thickness if it ``has_totals``: by default, results or a total source."""
    constants = source.constants(case)
    if has_totals is None:
        has_totals = bool(source.results(case)) or any(name.endswith(_TOTALS) for name in constants)
    if not has_totals or source.positions(case).shape[1] > 2 or not (mesh := source.mesh(case)) or not depth_of(mesh):
        return constants
    points = np.array(mesh.dataset.points, dtype=np.float64)
    across = np.delete(points, list(mesh.axes), axis=1)
    from_middle = np.abs(across - (across.min(axis=0) + across.max(axis=0)) / 2)
    if np.ptp(from_middle, axis=0).max() < 0.01 * from_middle.max():
        return constants | {DEPTH: float(f"{np.ptp(across, axis=0).prod():.4g}")}
    slopes = np.linalg.lstsq((points - points.mean(axis=0))[:, list(mesh.axes)], from_middle, rcond=None)[0]
    return constants | {WEDGE_ANGLE: float(f"{2 * np.degrees(np.arctan(np.linalg.norm(slopes))):.4g}")}
