"""What an exported graph does with facets: it finds the nearest, and turns them towards the medium."""

from types import SimpleNamespace

import numpy as np
import onnxruntime
import pytest
import pyvista
import torch

from eddyform.fields.units import StatedUnits
from eddyform.geometry.surfaces.walls import exported_nearest_facets, offsets_from
from eddyform.onnx.graph import Input
from eddyform.onnx.orienting import sides_of
from eddyform.onnx.writing import write_onnx
from tests.support.shapes import ball, circle, ring

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("onnx_facets")]


class FacetGraph(torch.nn.Module):
    """The distances, and the sides for a flow around bodies in a plane or for one within walls in space."""

    spec = SimpleNamespace(time_step=None, stated_units=StatedUnits())
    fewest_points = 0

    def __init__(self, ndim):
        super().__init__()
        self.inputs = {
            "corners": Input(axes=("facets", ndim, ndim), meaning=""),
            "positions": Input(axes=("points", ndim), meaning=""),
        }

    def forward(self, *values):
        corners, positions = values
        distances = offsets_from(corners[exported_nearest_facets(corners, positions)], positions).norm(dim=1)
        sides = sides_of(corners, positions, is_mesh=False, encloses=corners.shape[1] == 3)
        return {"distances": distances, "sides": sides}


@pytest.fixture(scope="module")
def graph(tmp_path_factory):
    sessions = {}
    for ndim in (2, 3):
        write_onnx(FacetGraph(ndim), file := tmp_path_factory.mktemp("facets") / "graph.onnx", {})
        sessions[ndim] = onnxruntime.InferenceSession(file)

    def run(output, corners, positions):
        feeds = {"corners": np.array(corners, dtype=float), "positions": np.array(positions, dtype=float)}
        return sessions[len(positions[0])].run([output], feeds)[0]

    return run


def around(radius, centre=(0, 0)):
    """Lines that run anticlockwise, and so face outwards."""
    points = circle(radius, 60).points[:, :2] + centre
    return np.stack([points, np.roll(points, -1, axis=0)], axis=1)


def wound_at_random(corners, seed):
    """The facets, and -1 for each that has been turned."""
    signs = np.random.default_rng(seed).choice([-1, 1], len(corners))
    return np.where(signs[:, None, None] > 0, corners, corners[:, ::-1]), signs


def test_distances_are_exact_among_facets_of_any_size(graph):
    random = np.random.default_rng(0)
    corners = random.random((300, 1, 3)) + 10 ** random.uniform(-3, 0, (300, 1, 1)) * random.normal(size=(300, 3, 3))
    soup = pyvista.PolyData.from_regular_faces(corners.reshape(-1, 3), np.arange(900).reshape(-1, 3))
    positions = random.uniform(-0.5, 1.5, (500, 3))
    offsets = positions - soup.find_closest_cell(positions, return_closest_point=True)[1]
    without_area = np.full((1, 3, 3), 50.0)
    found = graph("distances", np.concatenate([without_area, corners]), positions)
    assert found == pytest.approx(np.linalg.norm(offsets, axis=1))
    floor = [[(9, -1.05), (-9, -1.05)]]
    found = graph("distances", np.concatenate([around(1), floor]), [(0.1, -1.048), (12, -5.05)])
    assert found == pytest.approx([0.002, 5])


@pytest.mark.parametrize("seed", range(3))
def test_bodies_face_outwards_however_they_are_wound_and_wherever_the_positions_are(graph, seed):
    corners, signs = wound_at_random(np.concatenate([around(1), around(0.5, (6, 0))]), seed)
    lattice = np.stack(np.meshgrid(*[np.linspace(-7, 7, 90)] * 2), axis=-1).reshape(-1, 2)
    for positions in (ring(1, 60).points[:, :2], [(9, 9)], [(0, 0)], lattice):
        assert graph("sides", corners, positions).tolist() == signs.tolist()


def test_the_walls_of_a_channel_face_its_cells(graph):
    x = np.linspace(0, 4, 21)
    floor, lid = (np.column_stack([x, y]) for y in (0.3 * np.sin(x), np.full(21, 2)))
    facing_the_cells = [np.stack([floor[1:], floor[:-1]], axis=1), np.stack([lid[:-1], lid[1:]], axis=1)]
    nodes = np.linspace(floor, lid, 12)
    for positions in (nodes.reshape(-1, 2), (nodes[1:, 1:] + nodes[:-1, :-1]).reshape(-1, 2) / 2):
        for seed in range(3):
            corners, signs = wound_at_random(np.concatenate(facing_the_cells), seed)
            assert graph("sides", corners, positions).tolist() == signs.tolist()


def test_a_side_that_cannot_be_told_is_not_guessed(graph):
    half = around(1)[:30]
    assert (graph("sides", half, [(0, 9)]) == 1).all()
    assert np.isnan(graph("sides", half, [(0, 0.5)])).all()  # within a half body, or in the medium under a vault


def test_a_vessel_faces_inwards_and_a_body_in_it_outwards(graph):
    vessel, body = (sphere.points[sphere.regular_faces] for sphere in (ball(3, 2), ball(1, 2)))
    corners, signs = wound_at_random(np.concatenate([vessel[:, ::-1], body]), 0)
    for positions in ([(2, 0, 0)], np.concatenate([ball(1.1, 2).points, ball(2.8, 2).points])):
        assert graph("sides", corners, positions).tolist() == signs.tolist()


def test_both_sides_of_a_wall_without_thickness_stay_as_they_are(graph):
    side = around(1)[:20]
    assert (graph("sides", np.concatenate([side, side[:, ::-1]]), ring(1.05, 60).points[:, :2]) == 1).all()
