"""The nearest wall on meshes whose facets differ much in size, against closed forms and VTK's own search."""

import numpy as np
import pytest
import pyvista
import torch

from eddyform.geometry.surfaces.facets import Facets, area_vectors
from eddyform.geometry.surfaces.walls import Walls
from tests.support.shapes import ball, circle


def walls_of(corners):
    corners = torch.tensor(corners, dtype=torch.float64)
    return Walls(Facets(corners=corners, vectors=area_vectors(corners), cells=torch.arange(len(corners))), 1e-6)


@pytest.mark.parametrize("ndim", [2, 3])
def test_a_coarse_floor_is_found_beside_a_fine_body(ndim):
    if ndim == 2:
        points = circle(1.0, 200).points[:, :2]
        body, floor = np.stack([points, np.roll(points, -1, axis=0)], axis=1), [[(9, -1.05), (-9, -1.05)]]
    else:
        body, floor = ball().points[ball().regular_faces], [[(-9, -9, -1.05), (9, -9, -1.05), (0, 20, -1.05)]]
    positions = np.random.default_rng(0).uniform(-0.3, 0.3, (50, ndim))
    positions[:, -1] = -1.048
    found = walls_of(np.concatenate([body, floor])).nearest(torch.tensor(positions))
    assert found.distances.numpy() == pytest.approx(0.002)
    assert found.directions.numpy() == pytest.approx(np.tile(np.eye(ndim)[-1], (50, 1)))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("unit", [1e-6, 1, 1e4])
def test_distances_are_exact_among_triangles_of_any_size_and_in_any_unit(seed, unit):
    random = np.random.default_rng(seed)
    sizes = 10 ** random.uniform(-3, 0, (150, 1, 1))
    corners = random.random((150, 1, 3)) + sizes * random.normal(size=(150, 3, 3))
    soup = pyvista.PolyData.from_regular_faces(corners.reshape(-1, 3), np.arange(450).reshape(-1, 3))
    positions = random.uniform(-0.5, 1.5, (200, 3))
    places = soup.find_closest_cell(positions, return_closest_point=True)[1]
    walls, asked = walls_of(corners * unit), torch.tensor(positions * unit)
    assert walls.nearest(asked).distances.numpy() / unit == pytest.approx(np.linalg.norm(positions - places, axis=1))
    assert walls.closest_places(asked)[1].numpy() / unit == pytest.approx(places, abs=1e-6)
