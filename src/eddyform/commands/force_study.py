"""The forces that ``init`` declares: on each wall, and on all of them together."""

import json
import logging
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from eddyform.batch.spec import DataSpec
from eddyform.core.errors import DataError, SettingError
from eddyform.datasets.force_checks import ForceChecks
from eddyform.datasets.force_settings import ForceSettings
from eddyform.datasets.shapes import CaseShape, regions_of_role, wall_regions
from eddyform.datasets.solved_walls import SolvedWalls
from eddyform.fields.formula import written_name
from eddyform.fields.moments import Doubles
from eddyform.geometry.mesh import mesh_to_draw
from eddyform.geometry.surface import is_surface, unit_length
from eddyform.quantities.force import PRESSURE, Force
from eddyform.sources.source import Source
from eddyform.sources.survey import CaseSummary

logger = logging.getLogger(__name__)

Node = dict[str, Any]

SHEAR = re.compile(r"(sv_)?wall[ _-]?shear([ _-]?stress)?(mean\w*)?", re.IGNORECASE)
ALL_WALLS = "all_walls"
_OF_AN_INLET, _OF_THE_MEAN, _OF_A_TURNED_MEAN = map(math.radians, (0.02, 0.3, 1.5))
"""How far a direction may be from that of the flow. Lift turns the mean flow, which a parameter still follows."""


class ForceStudy:
    """``walls`` has a few of the ``training`` cases. ``velocity`` are the main region's channels of that field."""

    def __init__(self, walls: SolvedWalls, training: Sequence[CaseSummary], velocity: Sequence[str]) -> None:
        self._walls, self._velocity = walls, velocity
        self._settings, self._checks = ForceSettings(walls, training, velocity), ForceChecks(walls)
        self._ndim, self._parameters = len(training[0].lower), {case.name: case.parameters for case in training}

    def forces(self, fields: Mapping[str | None, Sequence[str]], *, is_steady: bool) -> dict[str, Node]:
        """Return the node of each force, given the predicted ``fields`` on each wall. None is the main region."""
        direction = self._flow_direction() if is_steady else {}
        candidates = {}
        for wall, names in fields.items():
            if (pressure := self._find(wall, names, PRESSURE, (1,))) is not None:
                shear = self._find(wall, names, SHEAR, (self._ndim, 3)) if is_steady else None
                force = Force(region=wall, pressure=pressure, shear=shear, pressure_only=not shear, **direction)
                candidates[wall or self._walls.source.name or "body"] = force
        alike = {replace(force, region=None).fields for force in candidates.values()}
        if len(candidates) > 1 and len(alike) == 1 and ALL_WALLS not in candidates:
            candidates[ALL_WALLS] = replace(next(iter(candidates.values())), region=list(candidates))
        nodes = {name: self._node(name, force, is_steady=is_steady) for name, force in candidates.items()}
        return {name: node for name, node in nodes.items() if node}

    def _find(
        self, wall: str | None, names: Sequence[str], pattern: re.Pattern[str], widths: Sequence[int]
    ) -> str | None:
        """Return the first field of this name and number of components. A mean over time comes before a moment."""
        vectors = self._walls.region(self._walls.holder(wall)).vectors
        found = [name for name in names if pattern.fullmatch(name) and len(vectors.get(name, [name])) in widths]
        return max(found, key=lambda name: "mean" in name.lower(), default=None)

    def _node(self, name: str, force: Force, *, is_steady: bool) -> Node | None:
        """Return ``force`` with all that the cases establish, or None if they leave something open."""
        try:
            self._settings.require_shear_sign(force)
            if self._settings.is_per_density(force) and self._settings.stated_density() != 1:
                force = replace(force, density=self._settings.stated_density())
            force = self._settings.established(force)
            settled = self._settings.settled(force)
            if is_steady:
                self._checks.check(settled)
        except (SettingError, DataError) as error:
            node = json.dumps(_as_node(force), ensure_ascii=False)
            logger.warning(f"no force is declared on {name}: {error} Then add it under quantities: {node}")
            return None
        if force.whole_body is not None:
            part = f"a wedge of {settled.sector:g} degrees" if settled.sector else "cut by a plane of symmetry"
            whole = "Its drag and whole_force columns are the whole body's, and the others are the meshed part's"
            logger.info(f"{name} is {part}. {whole}")
        return _as_node(force)

    def _flow_direction(self) -> Node:
        """Return the keys for the direction of the flow, if that is the same in all cases or turns by a parameter."""
        shape = next(iter(self._walls.shapes.values()))
        if len(self._velocity) < self._ndim or is_surface(shape.mesh(None)):
            return {}
        inflows = [self._inflow(case) for case in self._walls.shapes]
        if all(inflow is not None for inflow in inflows):
            flows, tolerances = unit_length(np.array(inflows)), (_OF_AN_INLET, _OF_AN_INLET)
        else:
            flows = unit_length(np.array([self._mean_flow(case) for case in self._walls.shapes]))
            tolerances = (_OF_THE_MEAN, _OF_A_TURNED_MEAN)

        fits = []
        for keys, directions, is_turned in self._directions(2 * tolerances[True]):
            if (misfit := np.linalg.norm(flows - directions, axis=1).max()) < tolerances[is_turned]:
                fits.append((misfit, keys))
        if fits:
            return min(fits, key=lambda fit: round(fit[0], 6))[1]
        if tolerances[0] == _OF_AN_INLET and np.ptp(flows, axis=0).max() < _OF_AN_INLET:
            return {"flow_direction": flows[0].round(6).tolist()}
        return {}

    def _directions(self, least_turn: float) -> Iterator[tuple[Node, Doubles, bool]]:
        """Yield the keys for each axis and each angle that is a parameter, with the direction in each case."""
        axes = np.eye(self._ndim, dtype=int)
        for axis in (*axes, *-axes):
            yield {"flow_direction": axis.tolist()}, axis.astype(float), False
        cases = [self._parameters[case] for case in self._walls.shapes]
        for name in cases[0]:
            values = np.array([case[name] for case in cases])
            for angle, angles in ((f"radians({written_name(name)})", np.radians(values)), (written_name(name), values)):
                if np.ptp(angles) <= least_turn:
                    continue  # any small number would fit
                for up in range(1, self._ndim):
                    directions = np.outer(np.cos(angles), axes[0]) + np.outer(np.sin(angles), axes[up])
                    yield _turned_by(angle, up, self._ndim), directions, True

    def _inflow(self, case: str) -> Doubles | None:
        """Return [D] the velocity at the inlets, if it has one direction all over them."""
        walls, channels = self._walls, self._velocity[: self._ndim]
        inlets = [name for name in regions_of_role(walls.source, "inlet") if all(walls.has(name, c) for c in channels)]
        if not inlets:
            return None
        flow = np.concatenate(
            [np.hstack([walls.values(case, name, channel) for channel in channels]) for name in inlets]
        )
        mean = flow.mean(axis=0)
        across = np.linalg.norm(unit_length(flow[flow.any(axis=1)]) - unit_length(mean[None]), axis=1)
        return mean if mean.any() and across.max() < _OF_AN_INLET else None

    def _mean_flow(self, case: str) -> Doubles:
        measures = self._walls.shapes[case].measures(None)
        assert measures is not None
        channels = self._velocity[: self._ndim]
        return np.asarray(measures.sizes @ np.hstack([self._walls.values(case, None, name) for name in channels]))


def transient_forces(source: Source, spec: DataSpec, training: Sequence[CaseSummary]) -> dict[str, Node]:
    """Return the force of the pressure beside each wall, since data in time is predicted in the volume alone."""
    case, walls = training[0].name, wall_regions(source)
    study = ForceStudy(SolvedWalls(source, {case: CaseShape(source, case, is_in_medium=True)}, ()), training, ())
    has_cells = bool(walls) and mesh_to_draw(partial(source.mesh, case)) is not None
    return study.forces(dict.fromkeys(walls, spec.fields), is_steady=False) if has_cells else {}


def _as_node(force: Force) -> Node:
    """Return the keys of ``force`` that differ from the defaults."""
    keys = {key: value for key, value in vars(force).items() if value is not None and value is not False}
    return {"kind": "force", **keys}


def _turned_by(angle: str, up: int, ndim: int) -> Node:
    """The directions of a flow along x that is turned towards the axis ``up``."""
    flow = [{0: f"cos({angle})", up: f"sin({angle})"}.get(axis, 0) for axis in range(ndim)]
    lift = [{0: f"-sin({angle})", up: f"cos({angle})"}.get(axis, 0) for axis in range(ndim)]
    return {"flow_direction": flow} | ({"lift_direction": lift} if ndim == 3 else {})
