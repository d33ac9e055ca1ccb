"""Choosing and sizing a model for steady cases: POD with regression, a U-Net or the slice model."""

from collections.abc import Mapping
from dataclasses import replace

from eddyform.batch.spec import DataSpec
from eddyform.datasets.fitting.laws import with_definitions
from eddyform.datasets.fitting.natural_units import NaturalUnits
from eddyform.datasets.fitting.spec import fit_region
from eddyform.datasets.windows import Windows
from eddyform.fields.formula import parameters_in
from eddyform.models.pod import PodModel
from eddyform.quantities.declared import Quantities
from eddyform.quantities.force import main_columns
from eddyform.run.calibrating import FEWEST_CASES_FOR_FOLDS
from eddyform.run.folds import USUAL_FOLDS
from eddyform.study.choices import Choices, Node
from eddyform.study.field_quantities import internal_flow
from eddyform.study.loads import directions_and_sizes, find_loads
from eddyform.study.power_laws import find_factors, find_scales, scales_of_responses
from eddyform.study.quantities import steady_quantities
from eddyform.study.references import find_references, references_of_results
from eddyform.study.study import Region, Study
from eddyform.study.surrogate_choices import choose_surrogate
from eddyform.tasks.baselines import whole_cases

_QUERIES, _WALL_POINTS, _BATCH, _INPUTS = 128, 384, 4, 512
_INPUTS_OF_FLAGS = 64  # flags beside known walls mark a few large parts, which few points outline
_UPDATES, _POINTS_IN_AN_UPDATE = 4000, 2400
_MOST_EPOCHS, _FEWEST_UPDATES = 400, 500
_UPDATES_OF_A_FOLD, _EPOCHS_OF_A_FOLD = 3500, 200  # five models answer together
_MOST_CASES_FOR_FOLDS = 300  # A larger study holds out enough cases.
_FEWEST_CASES_FOR_POD = 4
_GOOD_POD_ERROR = 0.1  # relative to the fields' standard deviation. Minutes of training do not beat it
_QUANTITY_WEIGHTS = {"force": 0.3, "maximum": 0.05, "mean": 0.05, "result": 0.02}
_REGION_WEIGHT, _OPENING_WEIGHT = 3, 0.5  # forces and peaks come from the regions, not from the volume


def choose_steady_model(study: Study, choices: Choices, *, is_fine_tuned: bool) -> None:
    """Fill in ``choices`` for a model and its training. A model that ``is_fine_tuned`` stays a slice model."""
    of_the_flow, needed = internal_flow(study)
    openings = study.inlets | study.outlets
    regions = study.regions | {name: replace(openings[name], fields=fields) for name, fields in needed.items()}
    specs = {
        name: fit_region(study.spec, region.source, region.cases, region.fields, region.input_fields)
        for name, region in regions.items()
    }
    spec = with_definitions(replace(study.spec, regions=specs), study.source, study.examples)
    quantities = steady_quantities(study, spec, of_the_flow)
    spec = replace(spec, quantities=quantities)
    units = _natural_units(study, spec)
    pod = None if is_fine_tuned else _fitted_pod(study, spec, regions, units)
    pod_error = None if pod is None else pod.cross_validation_error()
    pod_is_good = pod is not None and pod_error is not None and pod_error < _GOOD_POD_ERROR and pod.explains_the_cases()
    if study.grid and not (pod_is_good or is_fine_tuned):
        # A U-Net predicts the main region alone, and has no head for results.
        of_fields = _natural_units(study, replace(spec, quantities={}), may_superpose=False)
        choices.references, choices.scales = of_fields.references, of_fields.scales
        choices.scales = {name: scale for name, scale in choices.scales.items() if name in study.main.fields}
        choose_surrogate(study, choices)
        return
    for name, region in regions.items():
        choices.regions[name] = {"fields": region.fields, "input_fields": region.input_fields}
    choices.references, choices.scales, choices.loads = units.references, units.scales, units.loads
    choices.quantities, choices.pod_error = quantities, pod_error
    is_small = FEWEST_CASES_FOR_FOLDS <= sum(choices.split_sizes.values()) <= _MOST_CASES_FOR_FOLDS
    if is_small and quantities and choices.split_seed is not None and not (is_fine_tuned or study.has_large_cases):
        choices.cross_validation = USUAL_FOLDS
    choices.loss, choices.terms = "relative_l2", _loss_terms(spec, quantities)
    if Quantities(spec).read_main_region:
        choices.scored_points = None  # a peak or a force is right only on all points
    if pod_is_good:
        choices.family = "pod"
    else:
        _choose_slice_model(study, regions, choices)


def _natural_units(study: Study, spec: DataSpec, *, may_superpose: bool = True) -> NaturalUnits:
    results = list(Quantities(spec).results)
    references = find_references(study)
    references |= references_of_results(study, references, results)
    zeros = {name: study.values_of(formula) for name, formula in references.items()}
    scales = find_scales(study, results=results, references=zeros)
    if loads := find_loads(study, spec, zeros) if may_superpose else []:
        directions, lengths = directions_and_sizes(study, loads)
        of_loads = {name for load in loads for name in parameters_in(load)}
        parameters = {name: rows for name, rows in study.parameter_values.items() if name not in of_loads}
        sizes = {name: study.main.sizes(name, zeros.get(name, 0.0))[0] / lengths for name in study.main.fields}
        scales = {name: scales[name] for name in results if name in scales}
        if len(loads) > 1:  # A sum of responses does not vanish with one of its loads.
            scales = {name: scale for name, scale in scales.items() if of_loads.isdisjoint(parameters_in(scale))}
        scales |= scales_of_responses(parameters, sizes, directions)
    defined = {name for region in (spec, *spec.regions.values()) for name in region.definitions}
    needless = defined if loads else defined - set(spec.carried_fields)  # These have the scales of their sources.
    scales = {name: scale for name, scale in scales.items() if name not in needless}
    return NaturalUnits(references=references, scales=scales, loads=loads)


def _choose_slice_model(study: Study, regions: Mapping[str, Region], choices: Choices) -> None:
    choices.family, choices.dim = "slice", 48
    choices.optimizer, choices.lr = "small_muon", 2e-2
    choices.geometry, choices.walls = study.has_geometry, study.shaping_walls()
    zeros = {name: study.values_of(formula) for name, formula in choices.references.items()}
    choices.factors = [] if choices.loads else find_factors(study, zeros)
    region_points = sum(region.points for region in regions.values())
    if region_points > _WALL_POINTS:
        # The walls share their points by size, so that a hundred patches cost little more than one.
        for name, region in regions.items():
            choices.regions[name]["num_points"] = max(_WALL_POINTS * region.points // region_points, 16)
    points = study.main.points
    queries = min(points, _QUERIES if study.regions else _QUERIES + _WALL_POINTS)
    if study.spec.input_fields or not study.has_geometry:
        inputs = min(points, _INPUTS)
    else:
        inputs = min(points, _INPUTS_OF_FLAGS) if study.spec.categories else 0
    choices.num_input_points = inputs if 0 < inputs < points else None
    choices.num_query_points = queries if queries < points else None
    choices.batch_size = min(_BATCH, len(study.training))
    points_in_an_update = choices.batch_size * (queries + inputs + min(region_points, _WALL_POINTS))
    # About half of an update's time on a CPU does not depend on its points.
    cost = 0.5 + 0.5 * points_in_an_update / _POINTS_IN_AN_UPDATE
    most, epochs = (_UPDATES_OF_A_FOLD, _EPOCHS_OF_A_FOLD) if choices.cross_validation else (_UPDATES, _MOST_EPOCHS)
    updates = min(most / max(cost, 1), epochs * len(study.training) / choices.batch_size)
    choices.updates = max(int(round(updates, -2)), _FEWEST_UPDATES)


def _fitted_pod(study: Study, spec: DataSpec, further: Mapping[str, Region], units: NaturalUnits) -> PodModel | None:
    """Fit POD with regression, if the training cases share a mesh and fit in memory together."""
    regions: dict[str | None, Region] = dict([(None, study.main), *further.items()])
    share_a_mesh = all(len({case.points for case in region.cases}) == 1 for region in regions.values())
    has_enough_cases = len(study.training) >= _FEWEST_CASES_FOR_POD
    if not (share_a_mesh and has_enough_cases and study.parameters) or study.has_large_cases:
        return None
    fields = {name for region in regions.values() for name in region.fields}
    references, scales = (
        {name: rest[name] for name in rest if name in fields} for rest in (units.references, units.scales)
    )
    surveyed = {name: (region.source, region.cases) for name, region in regions.items()}
    spec = replace(units, references=references, scales=scales).added_to(replace(spec, quantities={}), surveyed)
    model = PodModel(spec=spec, parameters=study.parameters)
    steps = {case.name: 1 for case in study.training}
    model.fit(whole_cases(Windows(study.source, steps, spec)))
    return model


def _loss_terms(spec: DataSpec, quantities: Mapping[str, Node]) -> dict[str, Node]:
    """Return a term for each further region, result and peak, and for the main columns of a quantity on one region."""
    terms: dict[str, Node] = {}

    def add(name: str, node: Node) -> None:
        key = "".join(letter if letter.isalnum() else "_" for letter in name)[:100]
        while key in (*terms, "x_hat", "prev_x_hat", "dynamics_hat", "total", "rollout"):
            key += "_"
        terms[key] = node

    for name, region in spec.regions.items():
        # A case whose inlet has the mean pressure would have no size to relate its error to.
        weight, loss = (
            (_OPENING_WEIGHT, "l1") if region.role in ("inlet", "outlet") else (_REGION_WEIGHT, "relative_l2")
        )
        add(name, {"kind": "region_error", "region": name, "weight": weight, "loss_function": {"kind": loss}})
    columns = Quantities(spec).columns
    for column in main_columns(list(columns)):
        quantity = quantities[columns[column]]
        if quantity["kind"] in ("result", "maximum") or isinstance(quantity.get("region"), str):
            add(column, {"kind": "quantity_error", "quantity": column, "weight": _QUANTITY_WEIGHTS[quantity["kind"]]})
    return terms
