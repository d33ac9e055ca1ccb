"""The ``DataSpec`` of a ``simulation_dataset``: fitted to the training cases, or stored and checked against them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from eddyform.batch.batch import GRID, INPUTS, QUERIES, SUPERNODES
from eddyform.batch.spec import DataSpec
from eddyform.cases.conforming import conform, other_step, with_names_of
from eddyform.core.errors import SettingError, suggest
from eddyform.core.schema import PositiveInt
from eddyform.datasets.access import DataAccess
from eddyform.datasets.fitting.common_mesh import with_common_mesh
from eddyform.datasets.fitting.constants import other_constants
from eddyform.datasets.fitting.declaring import Declared
from eddyform.datasets.fitting.inheriting import in_place_of, with_units_of
from eddyform.datasets.fitting.inner_parameters import with_inner_parameters
from eddyform.datasets.fitting.shape_parameters import with_shape_law
from eddyform.datasets.fitting.spec import fit_region, fit_spec
from eddyform.datasets.fitting.start_law import with_start_law, with_start_time
from eddyform.datasets.fitting.start_levels import with_start_levels
from eddyform.quantities.declared import QuantityNode
from eddyform.sources.source import Source
from eddyform.sources.survey.cases import CaseSummary, survey_together


@dataclass(frozen=True, kw_only=True)
class RegionChoice:
    """What a model gets of a further region. Training draws ``num_points`` of its points, by default all."""

    fields: Sequence[str] | None = None
    input_fields: Sequence[str] | None = None
    num_points: PositiveInt | None = None


def fitted_spec(
    access: DataAccess,
    source: Source,
    training: Sequence[CaseSummary],
    main: RegionChoice,
    regions: Mapping[str, RegionChoice],
    declared: Declared,
) -> DataSpec:
    """Describe the ``training`` cases, in the units of the model that is fine-tuned if there is one."""
    spec = fit_spec(source, training, main.fields, main.input_fields)
    if access.inherited:
        spec = in_place_of(spec, access.inherited)
    names = [case.name for case in training]
    spec = replace(spec, regions=_fit_regions(access, source, names, spec, regions), num_cases=len(names))
    spec = declared.added_to(spec, with_names_of(source, spec), training, access)
    of_the_start = with_start_levels, with_start_time, with_start_law
    for with_more in (with_shape_law, with_inner_parameters, *of_the_start, with_common_mesh):
        spec = access.world.on_main(partial(with_more, spec, with_names_of(source, spec), training))
    return with_units_of(spec, access.inherited) if access.inherited else spec


def resumed_spec(
    access: DataAccess,
    stored: DataSpec,
    source: Source,
    training: Sequence[CaseSummary],
    regions: Mapping[str, RegionChoice],
    quantities: Mapping[str, QuantityNode | None],
) -> DataSpec:
    """Return a resumed run's ``stored`` spec, with the quantities and the numbers of points that are asked for now."""
    if regions.keys() != stored.regions.keys():
        raise SettingError("regions", f"must be those that the run began with: {', '.join(stored.regions) or 'none'}.")
    # A case that lacks a parameter is refused, even if the run had it.
    lacking = [case for case in training if set(stored.parameters) - case.parameters.keys()]
    if unchecked := lacking or [case for case in training if case.name not in access.past.splits]:
        check_against(stored, source, unchecked)
    region_specs = {}
    for name, choice in regions.items():
        conform(region_of(source, name), stored.regions[name], choice.fields, choice.input_fields)
        region_specs[name] = replace(stored.regions[name], num_inputs=choice.num_points)
    spec = replace(stored, regions=region_specs, mixed_with=(), sensitivities={})
    spec = Declared(quantities=quantities).added_to(spec, source, training, access)
    typical = {name: stored.typical_results.get(name, moments) for name, moments in spec.typical_results.items()}
    return replace(spec, typical_results=typical)


def check_against(spec: DataSpec, source: Source, cases: Sequence[CaseSummary]) -> None:
    """Refuse ``cases`` that a model of ``spec`` cannot be scored or trained on."""
    case = cases[0]
    if len(case.lower) != spec.ndim:
        raise SettingError("path", f"{source.origin} is in {len(case.lower)}D, and the training data in {spec.ndim}D.")
    if (case.frames == 1) != (spec.history == 0):
        raise SettingError("path", f"of {source.origin} and the training data, one is steady and the other is not.")
    if missing := [name for name in spec.parameters if name not in case.parameters]:
        raise SettingError("path", f"{source.origin} lacks the parameter '{missing[0]}'. Add a parameters.json.")
    for other in cases:
        if differences := other_constants(spec, other.constants, other.parameters):
            remedy = "Correct it or leave it out, or make that a parameter and train on cases in which it varies."
            raise SettingError("path", f"{source.origin}: {other.name}: {differences[0]}. {remedy}")
    changing = {name for case in cases for name in case.schedules if name in spec.parameters}
    if unexpected := sorted(changing - set(spec.changing_parameters)):
        problem = f"in {source.origin}, {unexpected[0]} changes in time, but it did in no training case"
        raise SettingError("path", f"{problem}. Leave out the cases in which it changes, or train on some of them.")
    if spec.time_step and case.time_step and (difference := other_step(spec, case.time_step)):
        problem = f"{source.origin} {difference}"
        if case.time_step > spec.time_step:
            raise SettingError("path", f"{problem}. Write its frames more often, or train on the longer step.")
        raise SettingError("layout", f"{problem}. To resample it, set time_step: {spec.time_step:g} in the layout.")


def region_of(source: Source, name: str) -> Source:
    if name not in source.regions:
        hint = suggest(name, source.regions) if source.regions else "Say where it is under layout.regions."
        raise SettingError("regions", f"{source.origin} has no region '{name}'. {hint}")
    return source.regions[name]


def _fit_regions(
    access: DataAccess, source: Source, cases: Sequence[str], main: DataSpec, chosen: Mapping[str, RegionChoice]
) -> dict[str, DataSpec]:
    known = [source.regions[name] for name in chosen if name in source.regions]
    if len(known) > 1:  # which fills the cache with one reading of each case
        access.world.on_main(partial(survey_together, known, cases, access.cache))
    specs = {}
    for name, choice in chosen.items():
        if name in (INPUTS, QUERIES, SUPERNODES, GRID):
            raise SettingError("regions", f"a batch has points called '{name}' already. Rename the region.")
        region = region_of(source, name)
        try:
            spec = fit_region(main, region, access.sound_cases(region, cases), choice.fields, choice.input_fields)
        except SettingError as error:
            raise SettingError("regions", f"{name}.{error}") from error
        specs[name] = replace(spec, num_inputs=choice.num_points)
    return specs
