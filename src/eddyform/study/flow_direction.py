"""Finding the direction of the flow, along which ``init`` declares a drag."""

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from eddyform.cases.shapes import CaseShape, regions_of_role
from eddyform.datasets.forces.solved_walls import SolvedWalls
from eddyform.fields.formula import written_name
from eddyform.fields.moments import Doubles
from eddyform.geometry.surfaces.boundaries import sizes_at_values
from eddyform.geometry.surfaces.surface import is_surface, unit_length
from eddyform.sources.source import Source
from eddyform.sources.survey.cases import CaseSummary
from eddyform.study.choices import Node

# By how much a direction may differ from the flow's. Lift turns the mean flow, so an angle gets more room there.
_AT_INLETS, _OF_THE_MEAN, _OF_A_TURNED_MEAN = map(math.radians, (0.02, 0.3, 1.5))


def flow_direction(walls: SolvedWalls, training: Sequence[CaseSummary], velocity: Sequence[str]) -> Node:
    """Return the keys of a force for the flow's direction, if that is the same in all cases or turns by a parameter.

    It is read in the cases of ``walls``, and in those at the ends of each parameter's range.
    """
    ndim = len(training[0].lower)
    if len(velocity) < ndim or is_surface(next(iter(walls.shapes.values())).mesh(None)):
        return {}
    parameters = {case.name: case.parameters for case in training}
    cases = list(walls.shapes)
    for name in training[0].parameters:
        ordered = sorted(parameters, key=lambda case: parameters[case][name])
        cases += [case for case in (ordered[0], ordered[-1]) if case not in cases]

    inflows, means = zip(*(_flows_in(walls.source, case, velocity[:ndim]) for case in cases), strict=True)
    has_inlets = all(inflow is not None for inflow in inflows)
    flows = unit_length(np.array(inflows if has_inlets else means))
    axis_tolerance = _AT_INLETS if has_inlets else _OF_THE_MEAN
    angle_tolerance = _AT_INLETS if has_inlets else _OF_A_TURNED_MEAN

    axes = np.eye(ndim, dtype=int)
    for axis in (*axes, *-axes):
        if np.linalg.norm(flows - axis, axis=1).max() < axis_tolerance:
            return {"flow_direction": axis.tolist()}
    turned = _turned_directions([parameters[case] for case in cases], ndim, 2 * angle_tolerance)
    misfits = [(np.linalg.norm(flows - directions, axis=1).max(), keys) for keys, directions in turned]
    misfit, best = min(misfits, key=lambda pair: pair[0], default=(math.inf, {}))
    if misfit < angle_tolerance:
        return best
    if has_inlets and np.ptp(flows, axis=0).max() < _AT_INLETS:
        return {"flow_direction": flows[0].round(6).tolist()}
    return {}


def _flows_in(source: Source, case: str, velocity: Sequence[str]) -> tuple[Doubles | None, Doubles]:
    """Return the velocity [D] at the inlets, if it has one direction there, and its integral [D] over the volume."""
    solved = SolvedWalls(source, {case: CaseShape(source, case)}, ())
    mesh = solved.shapes[case].mesh(None)
    assert mesh is not None
    integral = sizes_at_values(mesh) @ solved.values(case, None, *velocity)
    inlets = [name for name in regions_of_role(source, "inlet") if solved.has(name, velocity[0])]
    flow = np.concatenate([np.zeros((0, len(velocity))), *(solved.values(case, name, *velocity) for name in inlets)])
    directions = unit_length(flow[flow.any(axis=1)])
    is_uniform = len(directions) > 0 and np.ptp(directions, axis=0).max() < _AT_INLETS
    return flow.mean(axis=0) if is_uniform else None, integral


def _turned_directions(
    cases: Sequence[Mapping[str, float]], ndim: int, least_turn: float
) -> Iterator[tuple[Node, Doubles]]:
    """Yield the keys of a flow along x that a parameter turns, with its direction in each of the ``cases``."""
    axes = np.eye(ndim)
    for name in cases[0]:
        values = np.array([case[name] for case in cases])
        for angle, angles in ((f"radians({written_name(name)})", np.radians(values)), (written_name(name), values)):
            if np.ptp(angles) <= least_turn:
                continue  # any small number would fit
            for up in range(1, ndim):
                flow = [{0: f"cos({angle})", up: f"sin({angle})"}.get(axis, 0) for axis in range(ndim)]
                lift = [{0: f"-sin({angle})", up: f"cos({angle})"}.get(axis, 0) for axis in range(ndim)]
                keys = {"flow_direction": flow} | ({"lift_direction": lift} if ndim == 3 else {})
                yield keys, np.outer(np.cos(angles), axes[0]) + np.outer(np.sin(angles), axes[up])
