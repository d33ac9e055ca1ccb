"""Whether a mesh agrees with the parameters that describe its shape, and which values it shows."""

from collections.abc import Collection, Iterator, Mapping

from eddyform.batch.shape_law import noise_of_facets, shape_moments
from eddyform.batch.spec import DataSpec
from eddyform.cases.start import Start
from eddyform.geometry.surfaces.facets import Facets

_ANOTHER_FAMILY = "its walls differ from those in training in a way that no parameter describes, or are far coarser"


def contradictions(spec: DataSpec, start: Start, names: Collection[str]) -> dict[str, tuple[float, float]]:
    """Return for each of ``names`` that describes the shape the value that the shape has, and how far off it is.

    Beyond 1, the shape contradicts the parameter.
    """
    law = spec.shape_law
    if law is None or not law.weights.keys() & set(names):
        return {}
    outline = start.positions() if spec.walls is None else Facets.of(start.shape.walls)
    values = {name: float(value) for name, value in law.read_off(outline).items() if name in names}
    stated = {name: start.parameters[name] for name in values}
    excesses = {name: abs(values[name] - stated[name]) / law.tolerances[name] for name in values}
    is_in_dispute = law.course is not None and max(excesses.values()) > 1
    if is_in_dispute and best_fit(spec, start, stated)[1] <= 1 < best_fit(spec, start, values)[1]:
        return {name: (value, 0.0) for name, value in stated.items()}  # It is the reading that is off.
    return {name: (values[name], excesses[name]) for name in values}


def is_of_another_family(spec: DataSpec, start: Start) -> bool:
    law = spec.shape_law
    return bool(law and spec.walls and law.is_of_another_family(Facets.of(start.shape.walls)))


def best_fit(spec: DataSpec, start: Start, fixed: Mapping[str, float]) -> tuple[dict[str, float], float]:
    """Return the parameters of the shape that fit the walls best beside the ``fixed`` ones, and the misfit with them.

    A law without a ``course`` has only the values that it reads off, and the misfit 0.
    """
    law = spec.shape_law
    assert law is not None and spec.walls is not None
    walls = Facets.of(start.shape.walls)
    values = {name: fixed.get(name, float(value)) for name, value in law.read_off(walls).items()}
    if (course := law.course) is None:
        return values, 0.0
    moments = shape_moments(walls, law.centre, law.size).numpy()
    noise = noise_of_facets(start.shape.walls, law.centre, law.size)
    values = course.nearest(moments, noise, values, values.keys() - fixed.keys())
    return values, course.misfit(moments, noise, values)


def unfamiliar_walls(spec: DataSpec, start: Start, read: Collection[str]) -> Iterator[str]:
    """Check the walls against the parameters that a model ``read``s. It trusts those more than small differences."""
    law = spec.shape_law
    given = {name: start.parameters[name] for name in read if law and law.course and name in law.weights}
    if is_of_another_family(spec, start):
        yield _ANOTHER_FAMILY
        return
    if not given or best_fit(spec, start, given)[1] <= 1:
        return
    values, misfit = best_fit(spec, start, {})
    if misfit > 1:
        yield _ANOTHER_FAMILY
    else:
        stated, shown = (", ".join(f"{name} = {row[name]:.4g}" for name in given) for row in (given, values))
        yield f"it states {stated}, but its walls are those of {shown}"
