"""The choices of a first run file for steady cases. ``steady_starter.yaml.j2`` has the wording."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from eddyform.batch.spec import DataSpec
from eddyform.core.large import is_large
from eddyform.datasets.dataset import NO_DEMAND
from eddyform.datasets.fitting.declaring import with_scales
from eddyform.datasets.fitting.spec import fit_region
from eddyform.datasets.sampling import PointSampling
from eddyform.datasets.windows import Windows
from eddyform.models.pod import PodModel
from eddyform.quantities.declared import Quantities
from eddyform.quantities.force import main_columns
from eddyform.study.force_study import Node
from eddyform.study.steady_study import Region, SteadyStudy
from eddyform.tasks.baselines import whole_cases

_QUERIES, _WALL_POINTS, _BATCH = 128, 384, 4
_INPUTS, _INPUTS_OF_FLAGS = 512, 64  # flags beside known walls mark a few large parts, which few points outline
_UPDATES, _POINTS_IN_AN_UPDATE = 4000, 2400
_MOST_EPOCHS, _FEWEST_UPDATES = 400, 500
_FEWEST_CASES_FOR_MODES = 4
_WEIGHTS = {"force": 0.3, "maximum": 0.05, "result": 0.02}
_REGION_WEIGHT = 3  # forces and peaks come from the regions, not from the volume
_GOOD_ENOUGH = 0.1
"""The error in cross-validation, as a share of the fields' deviation, that minutes of training do not beat."""


def steady_values(
    study: SteadyStudy, spec: DataSpec, parameters: Sequence[str], *, is_grid: bool, is_fine_tuned: bool
) -> dict[str, Any]:
    """What the template needs. A network on a grid predicts the main region alone, and has no head for results."""
    quantities = study.quantities()
    scales = study.scales([name for name, node in quantities.items() if node["kind"] == "result"])
    regions = {
        name: fit_region(spec, own.source, own.cases, own.fields, own.input_fields)
        for name, own in study.regions.items()
    }
    spec = replace(spec, regions=regions, quantities=quantities)
    modes = None if is_fine_tuned else _fitted_modes(study, spec, scales, parameters)
    error = None if modes is None else modes.cross_validation_error()
    is_pod = modes is not None and modes.explains_the_cases() and modes.cross_validation_error() < _GOOD_ENOUGH
    if is_grid and not (is_pod or is_fine_tuned):
        return {"is_pod": False, "scales": {name: scales[name] for name in study.main.fields if name in scales}}
    values = {
        "is_pod": is_pod,
        "error": error,
        "scales": scales,
        "quantities": quantities,
        "terms": _terms(spec, quantities),
    }
    if Quantities(spec).read_main_region:
        values["scored"] = None  # a peak or a force is right only on all points
    nodes: dict[str, Node] = {
        name: {"fields": list(own.fields), "input_fields": list(own.input_fields)}
        for name, own in study.regions.items()
    }
    if is_pod:
        return values | {"regions": nodes, "queries": None, "inputs": None}
    # The walls share their points by their sizes, so that a hundred patches cost little more than one.
    total = sum(own.points for own in study.regions.values())
    for name, own in study.regions.items() if total > _WALL_POINTS else ():
        nodes[name]["num_points"] = max(_WALL_POINTS * own.points // total, 16)
    points, has_walls = study.main.points, study.has_geometry
    queries = min(points, _QUERIES if nodes else _QUERIES + _WALL_POINTS)
    inputs = min(points, _INPUTS if spec.input_fields or not has_walls else _INPUTS_OF_FLAGS if spec.categories else 0)
    batch = min(_BATCH, len(study.main.cases))
    # About half of an update's time on a CPU does not depend on its points.
    cost = 0.5 + 0.5 * batch * (queries + inputs + min(total, _WALL_POINTS)) / _POINTS_IN_AN_UPDATE
    updates = min(_UPDATES / max(cost, 1), _MOST_EPOCHS * len(study.main.cases) / batch)
    return values | {
        "regions": nodes,
        "loads": study.loads(),
        "geometry": has_walls,
        "walls": study.walls(),
        "queries": queries if queries < points else None,
        "inputs": inputs if 0 < inputs < points else None,
        "batch": batch,
        "updates": max(int(round(updates, -2)), _FEWEST_UPDATES),
    }


def _fitted_modes(
    study: SteadyStudy, spec: DataSpec, scales: dict[str, str], parameters: Sequence[str]
) -> PodModel | None:
    """POD with regression on the training cases, if they allow it. It holds them all, so not if they are large."""
    regions: dict[str | None, Region] = dict([(None, study.main), *study.regions.items()])
    cases = study.main.cases
    share_a_mesh = all(len({case.points for case in own.cases}) == 1 for own in regions.values())
    if not (share_a_mesh and parameters and len(cases) >= _FEWEST_CASES_FOR_MODES) or is_large(study.main.points):
        return None
    of_fields = {name: scale for name, scale in scales.items() if any(name in own.fields for own in regions.values())}
    surveyed = {name: (own.source, own.cases) for name, own in regions.items()}
    spec = with_scales(replace(spec, quantities={}), surveyed, of_fields)
    model = PodModel(spec=spec, parameters=parameters)
    steps = {case.name: 1 for case in cases}
    model.fit(whole_cases(Windows(study.main.source, steps, spec, PointSampling(), NO_DEMAND)))
    return model


def _terms(spec: DataSpec, quantities: dict[str, Node]) -> dict[str, Node]:
    """One for each further region and each result, and for the main parts of a force on a region of its own."""
    terms: list[tuple[str, Node]] = [
        (
            name,
            {
                "kind": "region_error",
                "region": name,
                "weight": _REGION_WEIGHT,
                "loss_function": {"kind": "relative_l2"},
            },
        )
        for name in spec.regions
    ]
    declared = Quantities(spec)
    for column in main_columns(list(declared.columns)):
        node = quantities[declared.columns[column]]
        if node["kind"] == "result" or isinstance(node.get("region"), str):
            terms.append((column, {"kind": "quantity_error", "quantity": column, "weight": _WEIGHTS[node["kind"]]}))
    named: dict[str, Node] = {}
    for name, node in terms:
        word = "".join(letter if letter.isalnum() else "_" for letter in name)[:100]
        while word in (*named, "x_hat", "prev_x_hat", "dynamics_hat", "total", "rollout"):
            word += "_"
        named[word] = node
    return named
