"""The forces that ``init`` declares: on each wall, and on all of them together."""

import json
import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from eddyform.batch.spec import DataSpec
from eddyform.cases.shapes import CaseShape, wall_regions
from eddyform.core.errors import DataError, SettingError
from eddyform.datasets.forces.checks import ForceChecks
from eddyform.datasets.forces.settings import ForceSettings
from eddyform.datasets.forces.solved_walls import SolvedWalls
from eddyform.geometry.mesh import mesh_to_draw
from eddyform.quantities.force import PRESSURE, Force
from eddyform.sources.source import Source
from eddyform.sources.survey.cases import CaseSummary
from eddyform.study.flow_direction import flow_direction

logger = logging.getLogger(__name__)

Node = dict[str, Any]

SHEAR = re.compile(r"(sv_)?wall[ _-]?shear([ _-]?stress)?(mean\w*)?", re.IGNORECASE)
ALL_WALLS = "all_walls"


class ForceStudy:
    """``walls`` has a few of the ``training`` cases. ``velocity`` are the main region's channels of that field."""

    def __init__(self, walls: SolvedWalls, training: Sequence[CaseSummary], velocity: Sequence[str]) -> None:
        self._walls, self._training, self._velocity = walls, training, velocity
        self._settings, self._checks = ForceSettings(walls, training, velocity), ForceChecks(walls)
        self._ndim = len(training[0].lower)

    def forces(self, fields: Mapping[str | None, Sequence[str]], *, is_steady: bool) -> dict[str, Node]:
        """Return the node of each force, given the predicted ``fields`` on each wall. None is the main region."""
        direction = flow_direction(self._walls, self._training, self._velocity) if is_steady else {}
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
            if isinstance(error, SettingError) and error.key == "whole_body":
                logger.warning(f"{name} gets the force on the meshed part, and no drag. For that, {error}")
                return self._node(name, replace(force, flow_direction=None, lift_direction=None), is_steady=is_steady)
            node = json.dumps(_as_node(force), ensure_ascii=False)
            logger.warning(f"no force is declared on {name}: {error} Then add it under quantities: {node}")
            return None
        if force.whole_body is not None:
            part = f"a wedge of {settled.sector:g} degrees" if settled.sector else "cut by a plane of symmetry"
            whole = "Its drag and whole_force columns are the whole body's, and the others are the meshed part's"
            logger.info(f"{name} is {part}. {whole}")
        return _as_node(_with_lift(force))


def transient_forces(source: Source, spec: DataSpec, training: Sequence[CaseSummary]) -> dict[str, Node]:
    """Return the force of the pressure beside each wall, since data in time is predicted in the volume alone."""
    case, walls = training[0].name, wall_regions(source)
    study = ForceStudy(SolvedWalls(source, {case: CaseShape(source, case, is_in_medium=True)}, ()), training, ())
    has_cells = bool(walls) and mesh_to_draw(partial(source.mesh, case)) is not None
    return study.forces(dict.fromkeys(walls, spec.fields), is_steady=False) if has_cells else {}


def _with_lift(force: Force) -> Force:
    """Give a half model in space its lift, which lies in the plane of symmetry and across the flow."""
    flow, factors = force.flow_direction, force.whole_body
    if flow is None or factors is None or force.lift_direction is not None or len(flow) < 3:
        return force
    lift = [int(bool(factor) and not along) for along, factor in zip(flow, factors, strict=True)]
    return replace(force, lift_direction=lift) if sum(lift) == 1 else force


def _as_node(force: Force) -> Node:
    """Return the keys of ``force`` that differ from the defaults."""
    keys = {key: value for key, value in vars(force).items() if value is not None and value is not False}
    return {"kind": "force", **keys}
