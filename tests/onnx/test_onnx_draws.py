"""An exported graph draws the inputs, the supernodes and the neighbours that a prediction does."""

from types import SimpleNamespace

import onnxruntime
import pytest
import torch

from eddyform.batch.batch import Batch
from eddyform.batch.graphs import edges_of
from eddyform.batch.preparation import SetSearch
from eddyform.batch.supernodes import PickSupernodes
from eddyform.core.seeding import PREDICTION_DRAW
from eddyform.datasets.sampling import scored_inputs
from eddyform.fields.units import StatedUnits
from eddyform.geometry.points import Points
from eddyform.onnx.graph import Input
from eddyform.onnx.writing import write_onnx


class DrawGraph(torch.nn.Module):
    spec = SimpleNamespace(time_step=None, stated_units=StatedUnits())
    fewest_points = 11

    def __init__(self):
        super().__init__()
        self.inputs = {"positions": Input(("points", 2), "", torch.float32)}

    def forward(self, *values):
        rows = scored_inputs(values[0].shape[0], 100)
        points = Points(values[0][rows], None, (rows.shape[0],))
        batch = SetSearch(radius=0.2, max_neighbors=4, selection="nearest")(Batch(points, points, points.pos), [])
        outputs = {"inputs": rows}
        for selection in ("uniform", "spread"):
            batch = PickSupernodes(num_supernodes=11, selection=selection, allows_fewer=True)(batch, [PREDICTION_DRAW])
            outputs[selection] = batch.supernodes
        edges = edges_of(batch, "supernodes")
        return outputs | {"receivers": edges.receivers, "senders": edges.senders}


@pytest.mark.slow
def test_draws_are_equal_on_meshes_of_any_size(tmp_path):
    graph = DrawGraph()
    names = write_onnx(graph, tmp_path / "graph.onnx", {})
    session = onnxruntime.InferenceSession(tmp_path / "graph.onnx")
    for size in (11, 12, 30, 88, 89, 99, 100, 101, 257, 1_000_003):
        positions = torch.rand(size, 2, generator=torch.Generator().manual_seed(size))
        exported = dict(zip(names, session.run(None, {"positions": positions.numpy()}), strict=True))
        for name, expected in graph(positions).items():
            assert exported[name].tolist() == expected.tolist(), (size, name)
