"""The mesh of a design, where it moves with the parameters and ``pod_model`` has learnt how."""

import logging
from dataclasses import replace

import numpy as np
from torch import Tensor

from eddyform.batch.batch import QUERIES
from eddyform.cases.frames import Parameters
from eddyform.cases.reading import shape_of
from eddyform.cases.start import Start
from eddyform.geometry.mesh import Mesh
from eddyform.inference.inputs.parameter_checks import placed_points
from eddyform.inference.inputs.starts import read_start
from eddyform.inference.predictor import Predictor
from eddyform.models.pod import PodModel
from eddyform.sources.source import Source, SourceView

logger = logging.getLogger(__name__)


def moves_with_parameters(predictor: Predictor, start: Start) -> bool:
    """Return whether the case has the model's own mesh, point for point, and that differs from design to design."""
    return isinstance(predictor.model, PodModel) and predictor.model.moves(placed_points(predictor.spec, start))


def moved(predictor: Predictor, start: Start, design: Parameters) -> Start:
    """Return ``start`` under the parameters of a ``design``, with its points where those put them."""
    spec, model, start = predictor.spec, predictor.model, start.under(design)
    assert isinstance(model, PodModel)
    places = model.moving_places(spec.conditions(start.parameters))

    def view(name: str, region: Source) -> Source:
        return _Moved(region, spec.locate(places[name].cpu())) if name in places else SourceView(region)

    source = view(QUERIES, start.source)
    further = [*filter(None, start.case.regions), *(spec.walls.regions if spec.walls else ())]
    source.regions = {name: view(name, start.source.regions[name]) for name in further}
    there = read_start(spec, shape_of(spec, source, start.name), range(start.frame, start.frame + 1), 1)
    return replace(start, case=replace(there.case, parameters=start.case.parameters), shape=there.shape)


class _Moved(SourceView):
    """A region of one case, with its points at other ``positions``."""

    def __init__(self, source: Source, positions: Tensor) -> None:
        super().__init__(source)
        self._positions = positions

    def positions(self, case: str) -> Tensor:
        return self._positions

    def grid(self, case: str) -> None:
        return None

    def mesh(self, case: str) -> Mesh | None:
        if (mesh := self._source.mesh(case)) is None:
            return None
        if mesh.on_cells:
            logger.warning(
                "the cells move with the parameters, and only their centres are predicted, so they have no areas"
            )
            return None
        dataset = mesh.dataset.cast_to_unstructured_grid().copy()
        points = np.array(dataset.points, dtype=np.float64)
        rows = np.arange(len(points)) if mesh.order is None else mesh.order
        points[np.ix_(rows, np.array(mesh.axes))] = self._positions.numpy()
        dataset.points = points
        return replace(mesh, dataset=dataset)
