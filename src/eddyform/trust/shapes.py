"""Whether a mesh agrees with the parameters that describe its shape, and which values it shows."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from eddyform.batch.shape_law import noise_of_facets, shape_moments
from eddyform.batch.spec import DataSpec
from eddyform.cases.start import Start
from eddyform.fields.moments import Doubles
from eddyform.geometry.surfaces.facets import Facets

_ANOTHER_FAMILY = "its walls differ from those in training in a way that no parameter describes, or are far coarser"


@dataclass(frozen=True)
class Fit:
    """Values of the parameters of the shape, and whether the walls are those that they stand for."""

    values: dict[str, float]
    matches: bool


class MeshedShape:
    """The shape that the mesh of a ``start`` has, whatever its parameters say."""

    def __init__(self, spec: DataSpec, start: Start) -> None:
        self._spec, self._law, self._start = spec, spec.shape_law, start

    def contradictions(self, names: Collection[str]) -> dict[str, tuple[float, float]]:
        """Return for each of ``names`` that describes the shape the value that the shape has, and how far off it is.

        Beyond 1, the shape contradicts the parameter.
        """
        law = self._law
        if law is None or not law.weights.keys() & set(names):
            return {}
        values = {name: value for name, value in self._read_off.items() if name in names}
        stated = {name: self._start.parameters[name] for name in values}
        excesses = {name: abs(values[name] - stated[name]) / law.tolerances[name] for name in values}
        is_in_dispute = law.course is not None and max(excesses.values()) > 1
        if is_in_dispute and self._fit(stated).matches and not self._fit(values).matches:
            return {name: (value, 0.0) for name, value in stated.items()}  # It is the reading that is off.
        return {name: (values[name], excesses[name]) for name in values}

    @cached_property
    def is_of_another_family(self) -> bool:
        return bool(self._law and self._spec.walls and self._law.is_of_another_family(self._walls))

    @cached_property
    def best_fit(self) -> Fit:
        return self._fit({})

    def unstated(self, stated: Collection[str]) -> dict[str, float]:
        """Return what the walls show of the parameters of the shape that are not ``stated``."""
        if self._law is None or self._spec.walls is None or self._law.weights.keys() <= set(stated):
            return {}
        return {name: value for name, value in self.best_fit.values.items() if name not in stated}

    def doubts(self, read: Collection[str]) -> Iterator[str]:
        """Check the walls against the parameters that a model ``read``s, and trusts more than small differences."""
        law = self._law
        given = {name: self._start.parameters[name] for name in read if law and law.course and name in law.weights}
        if self.is_of_another_family:
            yield _ANOTHER_FAMILY
        elif not given or self._fit(given).matches:
            return
        elif self.best_fit.matches:
            stated, shown = (
                ", ".join(f"{name} = {values[name]:.4g}" for name in given) for values in (given, self.best_fit.values)
            )
            yield f"it states {stated}, but its walls are those of {shown}"
        else:
            yield _ANOTHER_FAMILY

    def _fit(self, fixed: Mapping[str, float]) -> Fit:
        """Fit the parameters beside the ``fixed`` ones. A law without a ``course`` has only what it reads off."""
        assert self._law is not None
        values = {name: fixed.get(name, value) for name, value in self._read_off.items()}
        if (course := self._law.course) is None:
            return Fit(values, matches=True)
        moments, noise = self._moments_and_noise
        values = course.nearest(moments, noise, values, values.keys() - fixed.keys())
        return Fit(values, matches=course.misfit(moments, noise, values) <= 1)

    @cached_property
    def _walls(self) -> Facets:
        return Facets.of(self._start.shape.walls)

    @cached_property
    def _read_off(self) -> dict[str, float]:
        assert self._law is not None
        outline = self._start.positions() if self._spec.walls is None else self._walls
        return {name: float(value) for name, value in self._law.read_off(outline).items()}

    @cached_property
    def _moments_and_noise(self) -> tuple[Doubles, Doubles]:
        assert self._law is not None
        centre, size = self._law.centre, self._law.size
        return shape_moments(self._walls, centre, size).numpy(), noise_of_facets(self._start.shape.walls, centre, size)
