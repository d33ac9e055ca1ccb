"""Settling the declared quantities on the training cases, before they are saved with the weights."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from eddyform.batch.spec import DataSpec
from eddyform.cases.bounded_shape import BoundedShape
from eddyform.cases.shapes import CaseShape, wall_regions
from eddyform.core.errors import DataError, SettingError
from eddyform.datasets.forces.checks import ForceChecks
from eddyform.datasets.forces.settings import ForceSettings
from eddyform.datasets.forces.solved_walls import SolvedWalls
from eddyform.datasets.forces.symmetry import refuse_flat_revolution
from eddyform.fields.types import CELLS, POINTS
from eddyform.geometry.surfaces.boundaries import has_loose_shells
from eddyform.geometry.surfaces.surface import LEAKY
from eddyform.quantities.declared import Quantities, node_of, quantity_of
from eddyform.quantities.force import Force
from eddyform.quantities.quantity import FieldQuantity
from eddyform.quantities.reductions import Flux, Integral, Maximum, Mean
from eddyform.sources.source import Source
from eddyform.sources.survey.cases import CaseSummary

_CASES_LOOKED_AT = 3


def with_settled_quantities(
    spec: DataSpec, source: Source, training: Sequence[CaseSummary], resumed: DataSpec | None
) -> DataSpec:
    """Return ``spec`` with each force settled and checked. A resumed run keeps a force that was never settled."""
    if not Quantities(spec).of_fields:
        return spec
    few = [case.name for case in training[:: max(len(training) // _CASES_LOOKED_AT, 1)][:_CASES_LOOKED_AT]]
    regions = spec.walls.regions if spec.walls else ()
    shapes = {
        case: BoundedShape(spec, source, case) if spec.boundaries else CaseShape(source, case, regions) for case in few
    }
    walls = SolvedWalls(source, shapes, [name for name, region in spec.regions.items() if region.fields])
    settings, checks = ForceSettings(walls, training, spec.velocity_fields), ForceChecks(walls)
    nodes = dict(spec.quantities)
    for name, node in spec.quantities.items():
        quantity = quantity_of(node)
        try:
            if resumed is None and isinstance(quantity, Integral | Mean | Flux):
                refuse_flat_revolution(source, few[0], shapes[few[0]])
            if resumed is not None and _is_the_same_force(node, resumed.quantities.get(name, {})):
                nodes[name] = resumed.quantities[name]
            elif isinstance(quantity, Force) and _has_facets(walls, quantity):
                force = settings.settled(quantity)
                if not spec.history:
                    checks.check(force)
                    if set(force.regions) >= set(wall_regions(source)) or force.region is None:
                        checks.check_drag(force)
                nodes[name] = node_of(force)
            elif resumed is not None and name in resumed.quantities and not isinstance(quantity, Force):
                continue
            elif isinstance(quantity, Integral | Mean):
                _check_sizes(shapes[few[0]], quantity.region)
            elif isinstance(quantity, Maximum) and quantity.region is None:
                _check_not_carried(spec, quantity.field, source)
            elif isinstance(quantity, Flux) and _has_facets(walls, quantity):
                _check_side(walls, quantity.region)
        except SettingError as error:
            raise SettingError("quantities", f"{name}.{error}") from error
    return replace(spec, quantities=nodes)


def _is_the_same_force(declared: Mapping[str, Any], stored: Mapping[str, Any]) -> bool:
    """Return whether a run has trained on the ``declared`` force as it stands, with no key settled by the cases.

    A settled force has units folded into its keys, so it is settled anew, which gives the same unless a key is edited.
    """
    if declared["kind"] != "force" or stored.get("kind") != "force" or "force_unit" in stored:
        return False
    neutral = {"reference_pressure": 0, "density": 1}
    stored_keys = vars(quantity_of(stored))
    for key, value in vars(quantity_of(declared)).items():
        if _as_list(stored_keys[key]) not in (_as_list(value), neutral.get(key) if value is None else value):
            return False
    return True


def _as_list(value: Any) -> Any:
    return list(value) if isinstance(value, tuple) else value


def _has_facets(walls: SolvedWalls, quantity: FieldQuantity) -> bool:
    """Return whether there is a wall to sum over. Without one, computing the quantity says what is missing."""
    case, shape = next(iter(walls.shapes.items()))
    if any(shape.mesh(walls.holder(region)) is None for region in quantity.regions):
        return False
    try:
        return len(walls.surface(case, quantity.regions).cells) > 0
    except DataError:
        return False


def _check_sizes(shape: CaseShape, region: str | None) -> None:
    if (mesh := shape.mesh(region)) is not None and has_loose_shells(mesh):
        problem = "has shells or beams beside its solids, whose thickness the files do not state"
        raise SettingError("region", f"{problem}. Choose a region of one kind of cell.")


def _check_side(walls: SolvedWalls, region: str | None) -> None:
    case, shape = next(iter(walls.shapes.items()))
    if not shape.knows_the_medium(region) and (shape.whole_surface or walls.surface(case, [region])).leakiness > LEAKY:
        problem = "is an open surface without a volume beside it, so the way out is not known"
        raise SettingError("region", f"{problem}. Give the cases with their volume.")


def _check_not_carried(spec: DataSpec, field: str, source: Source) -> None:
    if field in spec.carried_fields or set(spec.vectors.get(field, ())) & set(spec.carried_fields):
        region = CELLS if CELLS in source.regions else POINTS
        problem = f"is needed, since the main region has only means of {field}, which lose its extremes"
        raise SettingError("region", f"{problem}. Give {region}, and list that under regions with this field.")
