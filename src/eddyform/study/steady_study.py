"""What ``init`` finds in steady cases: their walls, their natural units, and the quantities worth declaring."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from eddyform.batch.spec import DataSpec
from eddyform.cases.shapes import CaseShape, wall_regions
from eddyform.core.errors import DataError
from eddyform.datasets.fitting.declaring import evenly
from eddyform.datasets.forces.solved_walls import SolvedWalls
from eddyform.fields.moments import Doubles
from eddyform.fields.types import CELLS, POINTS, Field
from eddyform.geometry.mesh import mesh_to_draw
from eddyform.geometry.surfaces.surface import is_surface, missing_dimensions
from eddyform.sources.source import Source
from eddyform.sources.survey.cases import CaseSummary, pool, require_sound, sound_cases, survey_together
from eddyform.study.force_study import SHEAR, ForceStudy, Node
from eddyform.study.power_laws import formula_of, power_law, proportional_to

logger = logging.getLogger(__name__)

_EQUIVALENT_STRESS = re.compile(r"(?!.*(sg|signed)[ _]?(von[ _]?)?mises).*mises.*|seqv", re.IGNORECASE)
"""A signed one is left out: its maximum would miss compression, and its scale must keep a load's sign."""
_CASES_LOOKED_AT = 6


@dataclass(frozen=True, kw_only=True)
class Region:
    """One region, with the summaries of its training cases and what is predicted and given on it."""

    source: Source
    cases: Sequence[CaseSummary]
    fields: Sequence[str]
    input_fields: Sequence[str]

    @property
    def points(self) -> int:
        return max(case.points for case in self.cases)

    def columns(self, field: str) -> list[int]:
        return [self.source.channels.index(each) for each in self.source.vectors.get(field, (field,))]

    def sizes(self, field: str) -> list[Doubles]:
        """[M] each: the root mean square of a field in each case, and its deviation."""
        columns = self.columns(field)
        squares = np.square([case.mean for case in self.cases])[:, columns].sum(axis=1)
        variances = np.array([case.variance for case in self.cases])[:, columns].sum(axis=1)
        return [np.sqrt(squares + variances), np.sqrt(variances)]


class SteadyStudy:
    """``spec`` is fitted to the ``training`` cases of the main region. ``parameters`` are those that a model may read.

    Attributes:
        regions: Those that are predicted besides the main one: the walls, and the cells beside the points.
        has_geometry: Whether the cases have cells from which walls can be derived.
    """

    def __init__(
        self,
        source: Source,
        spec: DataSpec,
        training: Sequence[CaseSummary],
        parameters: Sequence[str],
        asked_fields: Sequence[str] | None,
        cache: Path,
    ) -> None:
        self._source, self._spec, self._cache, self._asked = source, spec, cache, asked_fields
        self._cases = [case.name for case in training]
        few = [self._cases[index] for index in evenly(len(training), _CASES_LOOKED_AT)]
        self._shapes = {case: CaseShape(source, case) for case in few}
        self._parameters = {name: np.array([case.parameters[name] for case in training]) for name in parameters}
        fields, given = (list(spec.grouped(each)) for each in (spec.fields, spec.given_channels))
        self.main = Region(source=source, cases=training, fields=fields, input_fields=given)
        has_cells = self._has_cells()
        self._walls = self._wall_regions() if has_cells else {}
        self.has_geometry = has_cells and (bool(self._walls) or self._can_find_walls())
        self.regions = {name: own for name, own in self._walls.items() if own.fields} | self._exact_regions()

    def walls(self) -> list[str]:
        """The regions that make the shape. Those that never change, as a tunnel's do, say nothing about a case."""
        changing = [name for name, own in self._walls.items() if self._changes(name, own)]
        return changing or list(self._walls)

    def scales(self, results: Sequence[str]) -> dict[str, str]:
        """The formula of each predicted field, and of each of the ``results``, that follows a power law."""
        laws = {}
        for region in (self.main, *self.regions.values()):
            for name in (name for name in region.fields if name not in laws):
                laws[name] = power_law(self._parameters, region.sizes(name))
        for name in (name for name in results if name not in laws):
            laws[name] = self._law_of_result(name)
        # An equivalent stress stays positive when its load turns round.
        return {
            name: formula_of(law, self._parameters, keeps_sign=not _EQUIVALENT_STRESS.fullmatch(name))
            for name, law in laws.items()
            if law
        }

    def loads(self) -> list[str]:
        """The parameters to which all fields are in proportion, as in linear elasticity. A flow is never linear."""
        if self._spec.velocity_fields:
            return []
        regions = (self.main, *self.regions.values())
        sizes = [size for region in regions for name in region.fields for size in region.sizes(name)]
        return proportional_to(self._parameters, sizes, self._results().values())

    def quantities(self) -> dict[str, Node]:
        """The force on each wall, the peak of an equivalent stress, and the columns of the results."""
        found, results = self._forces(), self._results()
        for region_name, region in (*self.regions.items(), (None, self.main)):
            for field in (field for field in region.fields if len(region.columns(field)) == 1):
                peaks = np.array([case.maximum[region.columns(field)[0]] for case in region.cases])
                # An absolute pressure or temperature is the same as any other to four digits.
                rounding = min(1e-4 * np.abs(peaks).max(), 0.01 * np.ptp(peaks))
                names = [name for name, values in results.items() if np.allclose(values, peaks, rtol=0, atol=rounding)]
                is_new = all(node.get("field") != field for node in found.values())
                if not names and is_new and _EQUIVALENT_STRESS.fullmatch(field):
                    names = [f"peak_{field}"]
                for name in (name for name in names if name not in found):
                    found[name] = {"kind": "maximum", "field": field} | ({"region": region_name} if region_name else {})
        for name in (name for name in results if found.get(name, {}).get("kind") != "maximum"):
            is_taken = name in (*found, "case", "time")
            found[f"{name}_result" if is_taken else name] = {"kind": "result"} | ({"column": name} if is_taken else {})
        return found

    def _has_cells(self) -> bool:
        mesh = mesh_to_draw(partial(self._source.mesh, self._cases[0]))
        return mesh is not None and missing_dimensions(mesh) is not None

    def _can_find_walls(self) -> bool:
        try:
            return len(self._shapes[self._cases[0]].walls.cells) > 0
        except DataError as error:
            logger.warning(f"the model will not be shown the walls: {error}")
            return False

    def _wall_regions(self) -> dict[str, Region]:
        if is_surface(self._source.mesh(self._cases[0])):
            return {}
        regions = {name: self._source.regions[name] for name in wall_regions(self._source)}
        regions = {name: region for name, region in regions.items() if is_surface(region.mesh(self._cases[0]))}
        surveys = survey_together(list(regions.values()), self._cases, self._cache)
        walls = {}
        for (name, region), summaries in zip(regions.items(), surveys, strict=True):
            cases = require_sound(region, summaries)
            fields = [field.name for field in varying_fields(region, cases) if self._is_wanted_on_a_wall(field)]
            walls[name] = Region(source=region, cases=cases, fields=fields, input_fields=[])
        for shape in self._shapes.values():  # case by case, as they are read
            for name in walls:
                shape.surface(name)
        return walls

    def _is_wanted_on_a_wall(self, field: Field) -> bool:
        if field.name in self.main.input_fields:
            return False
        return self._asked is None or field.name in self.main.fields or is_wall_shear(field.name)

    def _exact_regions(self) -> dict[str, Region]:
        """Fields on cells beside fields on points are only means on the main region, which lose their peaks."""
        carried, found = self._spec.carried_fields, {}
        for name in self._source.regions if carried and self.has_geometry else ():
            own = self._source.regions[name]
            names = [each.name for each in own.fields]
            if own.role == "volume" and own.kind is None and name in (CELLS, POINTS) and set(carried) <= set(names):
                given = [each.name for each in own.fields if each.name in self.main.input_fields]
                found[name] = Region(
                    source=own, cases=sound_cases(own, self._cases, self._cache), fields=carried, input_fields=given
                )
        return found

    def _changes(self, name: str, region: Region) -> bool:
        boxes = np.array([(*case.lower, *case.upper) for case in region.cases])
        size = max(float(np.subtract(case.upper, case.lower).max()) for case in region.cases)
        areas = [shape.surface(name).areas.sum() for shape in self._shapes.values()]
        # The centres of the cells at its ends move by a cell when the same wall is meshed again.
        return bool(np.ptp(boxes, axis=0).max() > 0.05 * size or np.ptp(areas) > 0.002 * max(areas))

    def _forces(self) -> dict[str, Node]:
        fields: dict[str | None, Sequence[str]] = {name: wall.fields for name, wall in self._walls.items()}
        if not fields and self.has_geometry and self._is_a_body():
            fields = {None: self.main.fields}
        if not fields:
            return {}
        walls = SolvedWalls(self._source, self._shapes, list(self._walls))
        return ForceStudy(walls, self.main.cases, self._spec.velocity_fields).forces(fields, is_steady=True)

    def _is_a_body(self) -> bool:
        """Whether the main region is a surface, or a volume with holes in it."""
        shape = self._shapes[self._cases[0]]
        return is_surface(shape.mesh(None)) or bool((shape.walls.enclosed() > 0).any())

    def _results(self) -> dict[str, Doubles]:
        """The value in each training case, or NaN, of the columns that half of them have and that vary."""
        rows = [self._source.results(case) for case in self._cases]
        names = dict.fromkeys(name for row in rows for name in row)
        columns = {name: np.array([row.get(name, np.nan) for row in rows]) for name in names}
        return {name: own for name, own in columns.items() if np.isfinite(own).mean() >= 0.5 and np.nanstd(own) > 0}

    def _law_of_result(self, name: str) -> dict[str, float]:
        values = self._results().get(name, np.zeros(0))
        known = np.isfinite(values) & (values != 0)
        if not known.any():
            return {}
        parameters = {key: own[known] for key, own in self._parameters.items() if np.ptp(own[known]) > 0}
        return power_law(parameters, [np.abs(values[known])])


def is_wall_shear(name: str) -> bool:
    return SHEAR.fullmatch(name) is not None


def varying_fields(source: Source, cases: Sequence[CaseSummary]) -> list[Field]:
    """Those that could be predicted: they are no flags, and not the same everywhere."""
    pooled = pool(cases)
    varies = {
        name for name, low, high in zip(source.channels, pooled.minimum, pooled.maximum, strict=True) if low < high
    }
    return [each for each in source.fields if each.type not in ("category", "mask") and varies & set(each.channels)]
