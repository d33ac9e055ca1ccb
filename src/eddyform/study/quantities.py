"""The quantities that ``init`` declares: forces with the direction of their drag, peaks, and the solver's results."""

import json
import logging
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from eddyform.batch.spec import DataSpec
from eddyform.cases.shapes import CaseShape, regions_of_role, wall_regions
from eddyform.core.errors import DataError, SettingError
from eddyform.core.large import spaced_indices
from eddyform.core.seeding import WHOLE_DRAW
from eddyform.datasets.forces.settings import ForceSettings
from eddyform.datasets.forces.settling import ForceChecks
from eddyform.datasets.forces.solved_walls import SolvedWalls
from eddyform.datasets.windows import Windows
from eddyform.fields.formula import written_name
from eddyform.fields.moments import Doubles
from eddyform.geometry.surfaces.boundaries import sizes_at_values
from eddyform.geometry.surfaces.surface import is_surface, unit_length
from eddyform.quantities.declared import Quantities
from eddyform.quantities.force import PRESSURE, Force
from eddyform.quantities.in_batches import true_quantities
from eddyform.sources.deck_settings import MID_SURFACE
from eddyform.sources.source import Source
from eddyform.study.choices import Node
from eddyform.study.field_quantities import EQUIVALENT_STRESS, extremes
from eddyform.study.study import SHEAR, Region, Study

logger = logging.getLogger(__name__)

_SAME_QUANTITY = 5e-3  # of the deviation of a result
_ALL_WALLS = "all_walls"
# By how much a direction may differ from the flow's. Lift turns the mean flow, so an angle gets more room there.
_AT_INLETS, _OF_THE_MEAN, _OF_A_TURNED_MEAN = map(math.radians, (0.02, 0.3, 1.5))


def transient_quantities(study: Study) -> dict[str, Node]:
    """Return the extremes, and the force of the pressure beside each wall: these cases are predicted in the volume."""
    names = wall_regions(study.source)
    if not names or study.mesh is None:
        return extremes(study)
    case = study.examples[0]
    walls = SolvedWalls(study.source, {case: CaseShape(study.source, case, is_in_medium=True)}, ())
    return _ForceFinder(study, walls).forces(dict.fromkeys(names, study.spec.fields)) | extremes(study)


def steady_quantities(study: Study, spec: DataSpec, of_the_flow: Mapping[str, Node]) -> dict[str, Node]:
    """Return the force on each wall, those ``of_the_flow``, the extremes, and the columns of the results."""
    quantities = _steady_forces(study)
    of_fields = {name: node for name, node in (dict(of_the_flow) | extremes(study)).items() if name not in quantities}
    named = _named_as_results(study, spec, of_fields)
    quantities |= named
    for region_name, region in (*study.regions.items(), (None, study.main)):
        for field in region.fields:
            if len(region.columns(field)) > 1:
                continue
            names = _results_that_are_its_peak(region, field, study.results)
            has_a_peak = any(node.get("field") == field for node in quantities.values())
            if EQUIVALENT_STRESS.fullmatch(field):
                usual = _name_of_peak_stress(study, field)
                names = names or ([] if has_a_peak else [usual])
            peak = {"kind": "maximum", "field": field} | ({"region": region_name} if region_name else {})
            for name in names:
                quantities.setdefault(name, peak)
    for name in study.results:
        if name not in (*quantities, "case", "time"):
            quantities[name] = {"kind": "result"}
        elif quantities.get(name, {}).get("kind") != "maximum" and name not in named.keys() - of_fields.keys():
            quantities[f"{name}_result"] = {"kind": "result", "column": name}
    return quantities


def _name_of_peak_stress(study: Study, field: str) -> str:
    if MID_SURFACE not in study.training[0].constants:
        return f"peak_{field}"
    logger.warning(
        f"with OUTPUT=2D, {field} is the mean through the thickness, and lacks the bending stress. For the peak "
        "stress at the surfaces, solve with OUTPUT=3D"
    )
    return f"peak_{field}_without_bending"


def _named_as_results(study: Study, spec: DataSpec, nodes: Mapping[str, Node]) -> dict[str, Node]:
    """Return the ``nodes``, each under the name of the column of the results that it equals, if there is one."""
    if not (nodes and study.results):
        return dict(nodes)
    spec, rows = replace(spec, quantities=dict(nodes)), spaced_indices(len(study.training), len(study.examples))
    cases = Windows(study.source, {study.training[row].name: 1 for row in rows}, spec)
    declared = Quantities(spec)
    true = np.concatenate([true_quantities(declared, cases.sample(case, WHOLE_DRAW)) for case in range(len(rows))])
    read = {column for name in declared.formulas for column in declared.columns_read_by(name)}
    names = {name: name for name in nodes}
    for name, values in zip(declared.columns, true.T, strict=True):
        for result, stated in study.results.items():
            is_equal = np.allclose(values, stated[rows], rtol=0, atol=_SAME_QUANTITY * np.nanstd(stated))
            if is_equal and name not in read and result not in (*names.values(), "case", "time"):
                names[name] = result
                break
    return {names[name]: node for name, node in nodes.items()}


def _results_that_are_its_peak(region: Region, field: str, results: Mapping[str, Doubles]) -> list[str]:
    peaks = region.extremes(field)[1]
    # Any two absolute pressures or temperatures agree to four digits, so the spread limits the tolerance too.
    rounding = min(1e-4 * np.abs(peaks).max(), 0.01 * np.ptp(peaks))
    return [name for name, values in results.items() if np.allclose(values, peaks, rtol=0, atol=rounding)]


def _steady_forces(study: Study) -> dict[str, Node]:
    fields: dict[str | None, Sequence[str]] = {name: wall.fields for name, wall in study.walls.items()}
    if not fields and study.has_geometry:
        shape = study.shapes[study.examples[0]]
        if is_surface(shape.mesh(None)) or (shape.walls.enclosed() > 0).any():  # a body, or a volume with holes
            fields = {None: study.main.fields}
    if not fields:
        return {}
    walls = SolvedWalls(study.source, study.shapes, list(study.walls))
    return _ForceFinder(study, walls).forces(fields)


class _ForceFinder:
    """Finds the forces on the ``walls`` of a study's example cases."""

    def __init__(self, study: Study, walls: SolvedWalls) -> None:
        self._walls, self._is_steady = walls, study.is_steady
        velocity = study.spec.velocity_fields if study.is_steady else ()
        self._settings = ForceSettings(walls, study.training, velocity)
        self._checks = ForceChecks(walls)
        self._direction = _flow_direction(study, walls) if study.is_steady else {}
        self._ndim = len(study.training[0].lower)

    def forces(self, fields: Mapping[str | None, Sequence[str]]) -> dict[str, Node]:
        """Return the node of each force, given the predicted ``fields`` on each wall. None is the main region."""
        forces = {}
        for wall, names in fields.items():
            pressure = self._find_field(wall, names, PRESSURE, (1,))
            if pressure is not None:
                shear = self._find_field(wall, names, SHEAR, (self._ndim, 3)) if self._is_steady else None
                force = Force(region=wall, pressure=pressure, shear=shear, pressure_only=not shear, **self._direction)
                forces[wall or self._walls.source.name or "body"] = force
        share_their_fields = len({force.fields for force in forces.values()}) == 1
        if len(forces) > 1 and share_their_fields and _ALL_WALLS not in forces:
            forces[_ALL_WALLS] = replace(next(iter(forces.values())), region=list(forces))
        nodes = {name: self._node(name, force) for name, force in forces.items()}
        return {name: node for name, node in nodes.items() if node}

    def _find_field(
        self, wall: str | None, names: Sequence[str], pattern: re.Pattern[str], widths: Sequence[int]
    ) -> str | None:
        """Return the first field with such a name and number of components. A time average comes before an instant."""
        vectors = self._walls.region(self._walls.holder(wall)).vectors
        matches = [name for name in names if pattern.fullmatch(name) and len(vectors.get(name, [name])) in widths]
        return max(matches, key=lambda name: "mean" in name.lower(), default=None)

    def _node(self, name: str, force: Force) -> Node | None:
        """Return ``force`` with all keys that the cases establish, or None if they leave one open."""
        settings = self._settings
        try:
            settings.require_shear_sign(force)
            if settings.is_per_density(force) and settings.stated_density() != 1:
                force = replace(force, density=settings.stated_density())
            force = self._established(name, force)
            settled = settings.settled(force)
            if self._is_steady:
                self._checks.check(settled)
        except (SettingError, DataError) as error:
            node = json.dumps(_as_node(force), ensure_ascii=False)
            logger.warning(f"no force is declared on {name}: {error} Then add it under quantities: {node}")
            return None
        if force.whole_body is not None:
            part = f"a wedge of {settled.sector:g} degrees" if settled.sector else "cut by a plane of symmetry"
            columns = "Its drag and whole_force columns are for the whole body, and the others for the meshed part"
            logger.info(f"{name} is {part}. {columns}")
        return _as_node(_with_lift(force))

    def _established(self, name: str, force: Force) -> Force:
        """Fill in the keys of ``force``. It loses its drag if the cases do not show whether the body is whole."""
        try:
            return self._settings.established(force)
        except SettingError as error:
            if error.key != "whole_body":
                raise
            logger.warning(f"{name} gets the force on the meshed part, and no drag. For a drag, {error}")
        return self._settings.established(replace(force, flow_direction=None, lift_direction=None))


def _with_lift(force: Force) -> Force:
    """Give a half model in 3D its lift, which lies in the plane of symmetry and across the flow."""
    flow, factors = force.flow_direction, force.whole_body
    if flow is None or factors is None or force.lift_direction is not None or len(flow) < 3:
        return force
    lift = [int(bool(factor) and not along) for along, factor in zip(flow, factors, strict=True)]
    return replace(force, lift_direction=lift) if sum(lift) == 1 else force


def _as_node(force: Force) -> Node:
    keys = {key: value for key, value in vars(force).items() if value is not None and value is not False}
    return {"kind": "force", **keys}


def _flow_direction(study: Study, walls: SolvedWalls) -> Node:
    """Return the keys of a force for the flow's direction, if that is the same in all cases or turns by a parameter.

    It is read in the cases of ``walls``, and in those at the ends of each parameter's range.
    """
    training, velocity = study.training, study.spec.velocity_fields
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
