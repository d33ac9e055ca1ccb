"""Settling the declared quantities on the training cases, before they are saved with the weights."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from eddyform.batch.spec import DataSpec, with_tuples
from eddyform.cases.reading import shape_of
from eddyform.core.errors import DataError, SettingError
from eddyform.core.picking import spaced_indices
from eddyform.datasets.forces.checks import ForceChecks
from eddyform.datasets.forces.settings import ForceSettings
from eddyform.datasets.forces.solved_walls import SolvedWalls
from eddyform.datasets.forces.symmetry import refuse_flat_revolution
from eddyform.fields.types import CELLS, POINTS
from eddyform.geometry.surfaces.boundaries import has_loose_shells
from eddyform.geometry.surfaces.surface import LEAKY
from eddyform.quantities.declared import Quantities, Quantity, node_of, quantity_of
from eddyform.quantities.force import Force
from eddyform.quantities.quantity import FieldQuantity
from eddyform.quantities.reductions import Flux, Integral, Maximum, Mean
from eddyform.sources.source import Source
from eddyform.sources.survey.cases import CaseSummary

_CASES_LOOKED_AT = 3


def with_settled_quantities(
    spec: DataSpec, source: Source, training: Sequence[CaseSummary], resumed: DataSpec | None
) -> DataSpec:
    """Return ``spec`` with each force settled, after checking each quantity on a few of the ``training`` cases."""
    if not Quantities(spec).of_fields:
        return spec
    cases = [training[index].name for index in spaced_indices(len(training), _CASES_LOOKED_AT)]
    shapes = {case: shape_of(spec, source, case) for case in cases}
    walls = SolvedWalls(source, shapes, [name for name, region in spec.regions.items() if region.fields])
    settings, checks = ForceSettings(walls, training, spec.velocity_fields), ForceChecks(walls)
    nodes = dict(spec.quantities)
    for name, node in spec.quantities.items():
        quantity = quantity_of(node)
        stored = resumed.quantities.get(name, {}) if resumed else {}
        try:
            if not isinstance(quantity, Force):
                if node != stored:
                    _check_reduction(spec, walls, quantity)
            elif _has_trained_unsettled(quantity, stored):
                nodes[name] = stored
            elif _has_facets(walls, quantity):
                force = settings.settled(settings.established(quantity))
                if not spec.history:
                    checks.check(force)
                    checks.check_drag(force)
                nodes[name] = node_of(force)
        except SettingError as error:
            raise SettingError("quantities", f"{name}.{error}") from error
    return replace(spec, quantities=nodes)


def _has_trained_unsettled(force: Force, stored: Mapping[str, Any]) -> bool:
    """Return whether a resumed run has trained on ``force`` as it is declared, with no key settled by the cases.

    A settled force has units folded into its keys, so it is settled anew, which gives the same unless a key is edited.
    """
    if stored.get("kind") != "force" or "force_unit" in stored:
        return False
    neutral = {"reference_pressure": 0, "density": 1}
    stored_keys = with_tuples(vars(quantity_of(stored)))
    for key, value in with_tuples(vars(force)).items():
        if stored_keys[key] not in (value, neutral.get(key) if value is None else value):
            return False
    return True


def _has_facets(walls: SolvedWalls, quantity: FieldQuantity) -> bool:
    """Return whether there is a wall to sum over. Without one, computing the quantity says what is missing."""
    if any(walls.shape.mesh(walls.holder(region)) is None for region in quantity.regions):
        return False
    try:
        return len(walls.surface(walls.case, quantity.regions).cells) > 0
    except DataError:
        return False


def _check_reduction(spec: DataSpec, walls: SolvedWalls, quantity: Quantity) -> None:
    """Refuse an integral, a mean, a flux or an extreme that the cases' files cannot give."""
    shape = walls.shape
    if isinstance(quantity, Integral | Mean | Flux):
        refuse_flat_revolution(walls)
    if isinstance(quantity, Integral | Mean):
        mesh = shape.mesh(quantity.region)
        if mesh is not None and has_loose_shells(mesh):
            problem = "has shells or beams beside its solids, whose thickness the files do not state"
            raise SettingError("region", f"{problem}. Choose a region of one kind of cell.")
    if isinstance(quantity, Flux) and _has_facets(walls, quantity) and not shape.knows_the_medium(quantity.region):
        surface = shape.whole_surface or walls.surface(walls.case, quantity.regions)
        if surface.leakiness > LEAKY:
            problem = "is an open surface without a volume beside it, so the way out is not known"
            raise SettingError("region", f"{problem}. Give the cases with their volume.")
    if isinstance(quantity, Maximum) and quantity.region is None:
        field = quantity.field
        if {field, *spec.vectors.get(field, ())} & set(spec.carried_fields):
            region = CELLS if CELLS in walls.source.regions else POINTS
            problem = f"is needed, since the main region has only means of {field}, which lose its extremes"
            raise SettingError("region", f"{problem}. Give {region}, and list that under regions with this field.")
