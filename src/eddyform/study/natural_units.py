"""The natural units of a study's fields and results, and the loads that those units fully account for."""

from collections.abc import Collection, Sequence

from eddyform.batch.boundaries import Patch
from eddyform.fields.types import MESH_DISPLACEMENT
from eddyform.quantities.force import pressure_among
from eddyform.study.power_laws import Law, formula_of, law_of_result, power_law, proportional_to
from eddyform.study.quantities import EQUIVALENT_STRESS
from eddyform.study.study import Study


def find_scales(study: Study, *, results: Collection[str] = (), patches: Sequence[Patch] = ()) -> dict[str, str]:
    """Return the formula of each predicted field, and of each of the ``results``, that follows a power law."""
    parameters = study.parameter_values
    laws: dict[str, Law] = {}
    for region in (study.main, *study.regions.values()):
        for name in region.fields:
            if name not in laws and (study.is_steady or name != MESH_DISPLACEMENT):
                laws[name] = power_law(parameters, region.sizes(name))
    for name in results:
        if name not in laws and name in study.results:
            laws[name] = law_of_result(parameters, study.results[name])
    _add_laws_of_a_flow(laws, study, patches)
    # An equivalent stress stays positive when its load is reversed.
    return {
        name: formula_of(law, parameters, keeps_sign=not EQUIVALENT_STRESS.fullmatch(name))
        for name, law in laws.items()
        if law
    }


def _add_laws_of_a_flow(laws: dict[str, Law], study: Study, patches: Sequence[Patch]) -> None:
    """Give a law to a velocity and a pressure that have none, if a boundary holds them at zero.

    In a few cases with bodies of many shapes, a field's standard deviation shows no law. That measure only guards
    against an offset, which a field that is zero on a boundary does not have.
    """

    def is_held_at_zero(channels: Sequence[str]) -> bool:
        return any(all(patch.given.get(channel) == 0 for channel in channels) for patch in patches)

    spec = study.spec
    fields = spec.grouped(spec.fields)
    velocity = next((name for name, channels in fields.items() if channels == spec.velocity_fields), None)
    if velocity is None:
        return
    if is_held_at_zero(spec.velocity_fields) and not laws[velocity]:
        laws[velocity] = power_law(study.parameter_values, study.main.sizes(velocity)[:1])
    pressure = pressure_among(spec.fields)
    if pressure and is_held_at_zero([pressure]) and not laws[pressure]:
        laws[pressure] = {name: 2 * power for name, power in laws[velocity].items()}


def find_loads(study: Study) -> list[str]:
    """Return the parameters to which all fields are proportional, as in linear elasticity. A flow is never linear."""
    if study.spec.velocity_fields:
        return []
    regions = (study.main, *study.regions.values())
    sizes = [size for region in regions for name in region.fields for size in region.sizes(name)]
    return proportional_to(study.parameter_values, sizes, study.results.values())
