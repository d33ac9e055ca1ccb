"""Choosing and sizing a model for steady cases: POD with regression, an FNO or the slice model."""

from collections.abc import Mapping
from dataclasses import replace

from eddyform.batch.spec import DataSpec
from eddyform.datasets.fitting.declaring import with_scales
from eddyform.datasets.fitting.spec import fit_region
from eddyform.datasets.windows import Windows
from eddyform.models.pod import PodModel
from eddyform.quantities.declared import Quantities
from eddyform.quantities.force import main_columns
from eddyform.study.choices import Choices, Node
from eddyform.study.power_laws import find_loads, find_scales
from eddyform.study.quantities import steady_quantities
from eddyform.study.study import Region, Study
from eddyform.study.surrogate_choices import choose_surrogate
from eddyform.tasks.baselines import whole_cases

_QUERIES, _WALL_POINTS, _BATCH, _INPUTS = 128, 384, 4, 512
_INPUTS_OF_FLAGS = 64  # flags beside known walls mark a few large parts, which few points outline
_UPDATES, _POINTS_IN_AN_UPDATE = 4000, 2400
_MOST_EPOCHS, _FEWEST_UPDATES = 400, 500
_FEWEST_CASES_FOR_POD = 4
_GOOD_POD_ERROR = 0.1  # relative to the fields' standard deviation. Minutes of training do not beat it
_QUANTITY_WEIGHTS = {"force": 0.3, "maximum": 0.05, "result": 0.02}
_REGION_WEIGHT = 3  # forces and peaks come from the regions, not from the volume


def choose_steady_model(study: Study, choices: Choices, *, is_fine_tuned: bool) -> None:
    """Fill in ``choices`` for a model and its training. A model that ``is_fine_tuned`` stays a slice model."""
    quantities = steady_quantities(study)
    scales = find_scales(study, results=[name for name, node in quantities.items() if node["kind"] == "result"])
    regions = {
        name: fit_region(study.spec, region.source, region.cases, region.fields, region.input_fields)
        for name, region in study.regions.items()
    }
    spec = replace(study.spec, regions=regions, quantities=quantities)
    pod = None if is_fine_tuned else _fitted_pod(study, spec, scales)
    pod_error = None if pod is None else pod.cross_validation_error()
    pod_is_good = pod is not None and pod_error is not None and pod_error < _GOOD_POD_ERROR and pod.explains_the_cases()
    if study.grid and not (pod_is_good or is_fine_tuned):
        # An FNO predicts the main region alone, and has no head for results.
        choices.scales = {name: scales[name] for name in study.main.fields if name in scales}
        choose_surrogate(study, choices)
        return
    for name, region in study.regions.items():
        choices.regions[name] = {"fields": region.fields, "input_fields": region.input_fields}
    choices.scales, choices.quantities, choices.pod_error = scales, quantities, pod_error
    choices.loss, choices.terms = "relative_l2", _loss_terms(spec, quantities)
    if Quantities(spec).read_main_region:
        choices.scored_points = None  # a peak or a force is right only on all points
    if pod_is_good:
        choices.family = "pod"
    else:
        _choose_slice_model(study, choices)


def _choose_slice_model(study: Study, choices: Choices) -> None:
    choices.family, choices.dim = "slice", 48
    choices.optimizer, choices.lr = "small_muon", 2e-2
    choices.geometry, choices.walls = study.has_geometry, study.shaping_walls()
    choices.loads = find_loads(study)
    region_points = sum(region.points for region in study.regions.values())
    if region_points > _WALL_POINTS:
        # The walls share their points by size, so that a hundred patches cost little more than one.
        for name, region in study.regions.items():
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
    updates = min(_UPDATES / max(cost, 1), _MOST_EPOCHS * len(study.training) / choices.batch_size)
    choices.updates = max(int(round(updates, -2)), _FEWEST_UPDATES)


def _fitted_pod(study: Study, spec: DataSpec, scales: Mapping[str, str]) -> PodModel | None:
    """Fit POD with regression, if the training cases share a mesh and fit in memory together."""
    regions: dict[str | None, Region] = dict([(None, study.main), *study.regions.items()])
    share_a_mesh = all(len({case.points for case in region.cases}) == 1 for region in regions.values())
    has_enough_cases = len(study.training) >= _FEWEST_CASES_FOR_POD
    if not (share_a_mesh and has_enough_cases and study.parameters) or study.has_large_cases:
        return None
    fields = {name for region in regions.values() for name in region.fields}
    field_scales = {name: scale for name, scale in scales.items() if name in fields}
    surveyed = {name: (region.source, region.cases) for name, region in regions.items()}
    spec = with_scales(replace(spec, quantities={}), surveyed, field_scales)
    model = PodModel(spec=spec, parameters=study.parameters)
    steps = {case.name: 1 for case in study.training}
    model.fit(whole_cases(Windows(study.source, steps, spec)))
    return model


def _loss_terms(spec: DataSpec, quantities: Mapping[str, Node]) -> dict[str, Node]:
    """Return a term for each further region, each result, and the main columns of a quantity on a single region."""
    terms: dict[str, Node] = {}

    def add(name: str, node: Node) -> None:
        key = "".join(letter if letter.isalnum() else "_" for letter in name)[:100]
        while key in (*terms, "x_hat", "prev_x_hat", "dynamics_hat", "total", "rollout"):
            key += "_"
        terms[key] = node

    for name in spec.regions:
        loss = {"kind": "relative_l2"}
        add(name, {"kind": "region_error", "region": name, "weight": _REGION_WEIGHT, "loss_function": loss})
    columns = Quantities(spec).columns
    for column in main_columns(list(columns)):
        quantity = quantities[columns[column]]
        if quantity["kind"] == "result" or isinstance(quantity.get("region"), str):
            add(column, {"kind": "quantity_error", "quantity": column, "weight": _QUANTITY_WEIGHTS[quantity["kind"]]})
    return terms
