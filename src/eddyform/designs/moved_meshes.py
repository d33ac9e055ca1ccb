"""The mesh of a design, where it moves with the parameters and ``pod_model`` has learnt how."""

import logging
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from eddyform.batch.batch import QUERIES
from eddyform.cases.shapes import CaseShape
from eddyform.geometry.mesh import Mesh
from eddyform.inference.frames import Parameters
from eddyform.inference.inputs.cases import Start
from eddyform.inference.inputs.given_meshes import CASE, GivenMeshes
from eddyform.inference.predictor import Predictor
from eddyform.models.pod import PodModel

logger = logging.getLogger(__name__)


def moves_with_parameters(predictor: Predictor, start: Start) -> bool:
    """Whether the case has the model's own mesh, point for point, and that differs from design to design."""
    model, state = predictor.model, start.state
    given = {QUERIES: state.positions} | {name: own.positions for name, own in state.regions.items()}
    return isinstance(model, PodModel) and model.moves({name: predictor.spec.place(own) for name, own in given.items()})


def moved(predictor: Predictor, start: Start, parameters: Parameters) -> Start:
    """``start`` with these ``parameters``, and its points where they put them."""
    spec, state, model = predictor.spec, start.state, predictor.model
    assert isinstance(model, PodModel)
    places = {name: spec.locate(own.cpu()) for name, own in model.moving_places(spec.conditions(parameters)).items()}

    def region(name: str) -> GivenMeshes:
        source = start.source if name == QUERIES else start.source.regions[name]
        if name not in places:
            return GivenMeshes(source.positions(start.case), source.mesh(start.case))
        return GivenMeshes(places[name], _with_points(source.mesh(start.case), places[name]))

    walls = spec.walls.regions if spec.walls else ()
    source = region(QUERIES)
    source.regions = {name: region(name) for name in (*state.regions, *walls)}
    regions = {name: replace(own, positions=places.get(name, own.positions)) for name, own in state.regions.items()}
    shape = state.shape and CaseShape(source, CASE, walls)
    state = replace(state, positions=source.positions(CASE), parameters=parameters, regions=regions, shape=shape)
    return replace(start, source=source, case=CASE, state=state)


def _with_points(mesh: Mesh | None, positions: Tensor) -> Mesh | None:
    if mesh is None:
        return None
    if mesh.on_cells:
        logger.warning(
            "the cells move with the parameters, and only their centres are predicted, so they have no areas"
        )
        return None
    dataset = mesh.dataset.cast_to_unstructured_grid().copy()
    points = np.array(dataset.points, dtype=np.float64)
    rows = np.arange(len(points)) if mesh.order is None else mesh.order
    points[np.ix_(rows, np.array(mesh.axes))] = positions.to(torch.float64).numpy()
    dataset.points = points
    return replace(mesh, dataset=dataset)
