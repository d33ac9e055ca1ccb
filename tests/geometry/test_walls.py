"""Normals, areas, boundaries and distances, against closed forms and VTK's own."""

import numpy as np
import pytest
import pyvista
import torch
from hypothesis import given
from hypothesis import strategies as st

from eddyform.geometry.surfaces.boundaries import boundary_of, cell_centres, sizes_at_values
from eddyform.geometry.surfaces.facets import Facets
from eddyform.geometry.surfaces.refining import is_extruded, refined
from eddyform.geometry.surfaces.surface import areas_at_values, is_surface, surface_of, unit_length
from eddyform.geometry.surfaces.walls import Walls
from tests.support.shapes import ball, circle, mesh_of, ring, shuffled


@given(st.integers(0, 1000), st.sampled_from([2, 3]))
def test_normals_point_out_of_a_body_however_its_facets_are_wound(seed, ndim):
    body = circle(2.0, 24) if ndim == 2 else ball(2.0, 1)
    surface = surface_of(mesh_of(shuffled(body, seed), ndim))
    assert ((unit_length(surface.vectors) * unit_length(surface.centres)).sum(axis=1) > 0.99).all()
    assert surface.areas.sum() == pytest.approx(24 * 4 * np.sin(np.pi / 24) if ndim == 2 else body.area)


def test_the_wall_of_a_pipe_faces_the_cells_inside_it():
    surface = surface_of(mesh_of(circle(4.0), 2), cell_centres(mesh_of(ring(), 2)))
    assert ((surface.vectors * surface.centres).sum(axis=1) < 0).all()


def test_an_extruded_outline_keeps_its_depth_and_loses_its_lids():
    cylinder = pyvista.Cylinder(direction=(0, 0, 1), radius=1, height=0.3, resolution=40).triangulate()
    mesh = mesh_of(cylinder, 2, on_cells=True)
    assert is_surface(mesh) and is_extruded(mesh) and not is_extruded(mesh_of(ball(), 2))
    areas, vectors = areas_at_values(surface_of(mesh), mesh)
    assert areas.sum() == pytest.approx(0.3 * 40 * 2 * np.sin(np.pi / 40), rel=1e-6)
    assert (vectors * cell_centres(mesh)).sum() == pytest.approx(2 * cylinder.volume, rel=1e-6)  # by Gauss


@pytest.mark.parametrize("is_merged", [True, False])
def test_the_holes_of_a_mesh_are_its_walls(is_merged):
    grid = ring(1.0, 48) if is_merged else ring(1.0, 48).separate_cells()
    boundary = boundary_of(mesh_of(grid, 2))
    for surface, radius, sign in ((boundary.walls, 1, 1), (boundary.outline, 4, -1)):
        assert surface.areas.sum() == pytest.approx(96 * radius * np.sin(np.pi / 48))
        assert (sign * (surface.vectors * surface.centres).sum(axis=1) > 0).all()


def test_a_plane_that_is_one_cell_thick_has_its_holes_too():
    flat = ring(1.0, 48)
    quads, points = flat.cells.reshape(-1, 5)[:, 1:], np.vstack([flat.points, np.add(flat.points, (0, 0, 0.3))])
    grid = pyvista.UnstructuredGrid({pyvista.CellType.HEXAHEDRON: np.hstack([quads, quads + flat.n_points])}, points)
    boundary = boundary_of(mesh_of(grid, 2, on_cells=True))
    for surface, radius, sign in ((boundary.walls, 1, 1), (boundary.outline, 4, -1)):
        assert surface.areas.sum() == pytest.approx(0.3 * 96 * radius * np.sin(np.pi / 48))
        assert (sign * (surface.vectors * surface.centres).sum(axis=1) > 0).all()


def test_a_solid_without_holes_has_its_outline_as_the_wall_also_with_faces_among_its_cells():
    block = pyvista.ImageData(dimensions=(3, 4, 5), spacing=(1, 1, 0.5)).cast_to_unstructured_grid()
    mesh = mesh_of(block.merge(block.extract_surface(algorithm="dataset_surface")))
    boundary = boundary_of(mesh)
    assert boundary.outline is None and boundary.walls.areas.sum() == pytest.approx(2 * (6 + 4 + 6))
    assert (boundary.walls.vectors * boundary.walls.centres).sum() == pytest.approx(-3 * 12)
    assert sizes_at_values(mesh).sum() == pytest.approx(12)


def test_distances_are_those_that_vtk_finds():
    body = pyvista.ParametricTorus(u_res=24, v_res=12).clean(tolerance=1e-9)
    points = np.random.default_rng(0).uniform(-2, 2, (300, 3))
    offsets = points - body.find_closest_cell(points, return_closest_point=True)[1]
    found = Walls(Facets.of(surface_of(mesh_of(body))), 1e-6).nearest(torch.from_numpy(points))
    assert found.distances.numpy() == pytest.approx(np.linalg.norm(offsets, axis=1), abs=1e-5)
    assert found.directions.numpy() == pytest.approx(unit_length(offsets), abs=1e-3)


@pytest.mark.parametrize("fineness", [0, 1, 2])
@pytest.mark.parametrize("ndim", [2, 3])
def test_curvature_and_patches_do_not_depend_on_the_mesh(ndim, fineness):
    body = circle(2.0, 30 * 4**fineness) if ndim == 2 else ball(2.0, 3 + fineness)
    walls = Walls(Facets.of(surface_of(mesh_of(body, ndim))), 0.3)
    on_it = walls.nearest(torch.tensor(np.array(body.points[:30, :ndim], dtype=float)))
    assert on_it.curvatures.numpy() == pytest.approx(0.5, rel=0.06) and on_it.distances.max() < 1e-9
    assert on_it.directions.numpy() == pytest.approx(body.points[:30, :ndim] / 2, abs=0.02)
    _, areas, _ = walls.patches(0.8)
    assert float(areas.sum()) == pytest.approx(4 * np.pi if ndim == 2 else 16 * np.pi, rel=0.01)
    assert areas.count_nonzero() < 250


def test_a_coarse_surface_is_cut_finer_and_keeps_its_shape_and_its_side():
    box = mesh_of(shuffled(pyvista.Cube(x_length=3).triangulate(), 0), on_cells=True)
    surface = surface_of(refined(box, 0.4))
    assert surface.lengths.max() <= 0.4 and surface.areas.sum() == pytest.approx(14)
    assert (surface.vectors * surface.centres).sum() == pytest.approx(3 * 3)
    assert refined(box, 4.0) is box
