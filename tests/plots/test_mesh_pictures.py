"""Pictures of true cells. Most tests draw the coordinates themselves, so each pixel says where it is."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from matplotlib import colormaps
from PIL import Image
from scipy import ndimage

from eddyform.core.errors import DataError
from eddyform.fields.types import MESH_DISPLACEMENT, Field
from eddyform.fields.units import StatedUnits
from eddyform.geometry.mesh import Mesh
from eddyform.plots.fields import Painter, draw_fields
from eddyform.plots.mesh_views import view_of
from eddyform.plots.scanlines import cover
from eddyform.plots.view import Window
from eddyform.sources.opening import open_source
from eddyform.sources.source import Source
from eddyform.study import findings

pv = pytest.importorskip("pyvista")
XY, XYZ = (0, 1), (0, 1, 2)


def positions_of(mesh):
    places = np.asarray((mesh.dataset.cell_centers() if mesh.on_cells else mesh.dataset).points, dtype=float)
    return (places if mesh.order is None else places[mesh.order])[:, list(mesh.axes)]


def parts(view, values):
    """The images of the stacked views, from top to bottom."""
    image = view(values)
    bands = ndimage.find_objects(ndimage.label(~view.is_paper.all(axis=1))[0])
    return [image[band][:, ~view.is_paper[band].all(axis=0)] for band in bands]


def coordinates(mesh, **options):
    """For each stacked view, [height, width, D] the position that each pixel shows."""
    positions = positions_of(mesh)
    view = view_of(positions, mesh, **options)
    return [np.stack(own, axis=-1) for own in zip(*(parts(view, column) for column in positions.T), strict=True)]


def centres(lower, upper, shape):
    """The x and y [height, width] of the pixels of an image of that rectangle."""
    across, down = ((np.arange(count) + 0.5) / count for count in shape[::-1])
    return np.meshgrid(lower[0] + across * (upper[0] - lower[0]), upper[1] - down * (upper[1] - lower[1]))


def box(cells, *removed):
    """Unit cells, without those between each (lower, upper) of ``removed``. 0 cells along z make it flat."""
    grid = pv.ImageData(dimensions=np.add(cells, 1))
    places = grid.cell_centers().points
    gone = [((places >= lower) & (places <= upper)).all(axis=1) for lower, upper in removed]
    grid = grid.extract_cells(~np.any([*gone, np.zeros(len(places), bool)], axis=0))
    grid.points = grid.points.astype(float)
    return grid


def c_grid():
    """Around a Joukowski airfoil from -2 to 2. The two sides of the cut in the wake have points of their own."""
    wake = 2 + 60 * np.linspace(0, 1, 13)[1:] ** 2
    circle = -0.1 + 1.1 * np.exp(-1j * np.linspace(0, 2 * np.pi, 81))
    line = np.concatenate([wake[::-1], circle + 1 / circle, wake]) + 1.95
    roots = np.sqrt(np.abs(line)) * np.exp(0.5j * np.unwrap(np.angle(line)))
    places = (roots[:, None] - 1j * np.append(0, np.geomspace(1e-3, 6, 30))) ** 2 - 1.95
    return pv.StructuredGrid(places.real[..., None], places.imag[..., None], np.zeros((*places.shape, 1)))


def holes_of(image):
    """The (height, width) of each empty patch that does not reach the image's edge."""
    empty = np.isnan(image).reshape(*image.shape[:2], -1)[..., 0]
    labels = ndimage.label(np.pad(empty, 1, constant_values=True), np.ones((3, 3)))[0]
    return [
        (rows.stop - rows.start, columns.stop - columns.start) for rows, columns in ndimage.find_objects(labels)[1:]
    ]


class OneCase(Source):
    def __init__(self, mesh, values=None, fields=None, role="volume"):
        self.origin, self.cases, self.role, self._mesh = "memory", ["a"], role, mesh
        self._values = positions_of(mesh)[:, :1] if values is None else values
        self.fields = fields or (Field("p", ("p",)),)

    def num_frames(self, case):
        return 1

    def positions(self, case):
        return torch.tensor(positions_of(self._mesh))

    def frame(self, case, step):
        return torch.tensor(self._values)

    def parameters(self, case):
        return {}

    def mesh(self, case):
        return self._mesh


@pytest.fixture
def drawn(monkeypatch):
    """What ``draw_case`` hands on to be drawn: the panels and the view."""

    def draw(source):
        seen = []
        monkeypatch.setattr(findings, "draw_fields", lambda *given: seen.extend(given) or draw_fields(*given))
        assert findings.draw_case(source, source.cases[0]).mode == "RGB"
        return seen[1], seen[4]

    return draw


@pytest.mark.parametrize("seed", range(5))
def test_each_pixel_shows_the_nearest_triangle_over_its_centre(seed):
    rng = np.random.default_rng(seed)
    points, depths, corners = rng.uniform(-0.3, 1.3, (36, 2)), rng.random(36), np.arange(36).reshape(12, 3)
    shown, facets, shares = cover(Window(np.zeros(2), np.ones(2), (30, 50)), points, corners, depths)
    pixels = np.stack([*centres((0, 0), (1, 1), (30, 50)), np.ones((30, 50))]).reshape(3, -1)
    weights = np.stack([np.linalg.solve(np.vstack([points[own].T, np.ones(3)]), pixels) for own in corners])
    depth = np.where((weights >= 0).all(axis=1), np.einsum("tkp,tk->tp", weights, depths[corners]), -1)
    assert shown.tolist() == np.flatnonzero(depth.max(axis=0) >= 0).tolist()
    assert facets.tolist() == depth.argmax(axis=0)[shown].tolist()
    np.testing.assert_allclose(shares, weights[facets, :, shown], atol=1e-9)


def as_polyhedra(grid):
    cells = []
    for cell in grid.cell:
        faces = [number for face in cell.faces for number in (face.n_points, *face.point_ids)]
        cells += [len(faces) + 1, cell.n_faces, *faces]
    return pv.UnstructuredGrid(cells, [pv.CellType.POLYHEDRON] * grid.n_cells, grid.points)


def hexahedra(grid):
    """Voxels as the hexahedra that solvers write."""
    corners = grid.cell_connectivity.reshape(-1, 8)[:, [0, 1, 3, 2, 4, 5, 7, 6]]
    return pv.UnstructuredGrid({pv.CellType.HEXAHEDRON: corners}, grid.points)


def as_wedge(grid):
    """Axisymmetric, with the axis at y = 0."""
    grid.points[:, 2] = (grid.points[:, 2] - 0.5) * 0.08 * grid.points[:, 1]
    return grid


HOLE = ((2, 1, -1), (5, 3, 2))
PLANES = {
    "pixels": lambda: (box((8, 4, 0), HOLE), XY),
    "polygons": lambda: (box((8, 4, 0), HOLE).extract_surface(algorithm="dataset_surface"), XY),
    "hexahedra": lambda: (hexahedra(box((8, 4, 1), HOLE)), XY),
    "polyhedra": lambda: (as_polyhedra(hexahedra(box((8, 4, 1), HOLE))), XY),
    "wedge": lambda: (as_wedge(hexahedra(box((8, 4, 1), HOLE))), XY),
    "along y": lambda: (box((8, 1, 4), ((2, -1, 1), (5, 2, 3))), (0, 2)),
}


@pytest.mark.parametrize("kind", PLANES)
def test_each_cell_has_its_own_value_and_the_hole_is_exactly_empty(kind):
    dataset, axes = PLANES[kind]()
    order = np.random.default_rng(0).permutation(dataset.n_cells)
    (image,) = coordinates(Mesh(dataset=dataset, axes=axes, on_cells=True, order=order))
    x, y = centres((0, 0), (8, 4), (200, 400))
    expected = np.floor(np.stack([x, y], axis=-1)) + 0.5
    expected[(x > 2) & (x < 5) & (y > 1) & (y < 3)] = np.nan
    np.testing.assert_allclose(image, expected, atol=1e-9)


@pytest.mark.parametrize("offset", [0, 5e6])
def test_values_on_points_are_interpolated_beside_stored_edges_and_at_any_offset(offset):
    dataset = pv.merge([pv.Line((0, 0, 0), (8, 0, 0), resolution=8), box((8, 4, 0), HOLE)])
    dataset.points = dataset.points.astype(float) / 100 + [offset, offset, 0]
    (image,) = coordinates(Mesh(dataset=dataset, axes=XY))
    x, y = centres((0, 0), (8, 4), (200, 400))
    expected = np.where(((x > 2) & (x < 5) & (y > 1) & (y < 3))[..., None], np.nan, np.stack([x, y], axis=-1))
    np.testing.assert_allclose(100 * (image - offset), expected, atol=1e-5)


def test_a_concave_polygon_and_a_curved_quadratic_cell_keep_their_shapes():
    corners = np.array([(2, 1, 0), (1, 1, 0), (1, 2, 0), (0, 2, 0), (0, 0, 0), (2, 0, 0)], dtype=float)
    (image,) = coordinates(Mesh(dataset=pv.PolyData(corners, [6, *range(6)]), axes=XY))
    assert np.isnan(image[:200, 200:]).all() and np.isnan(image[..., 0]).sum() == 200 * 200
    nodes = [(0, 0), (2, 0), (2, 2), (0, 2), (1, 0), (2, 1), (1, 1.5), (0, 1)]
    dented = pv.UnstructuredGrid([8, *range(8)], [pv.CellType.QUADRATIC_QUAD], np.pad(nodes, ((0, 0), (0, 1))))
    (image,) = coordinates(Mesh(dataset=dented, axes=XY))
    assert np.isnan(image[..., 0]).mean() == pytest.approx(0.5 / 4, abs=0.005)


@pytest.mark.parametrize("has_cells", [True, False])
def test_a_wake_is_filled_and_the_airfoil_fills_the_close_up(has_cells):
    mesh = Mesh(dataset=c_grid(), axes=XY, on_cells=True)
    positions = positions_of(mesh)
    whole, close = parts(view_of(positions, mesh if has_cells else None), positions[:, 0])
    assert all(width < 20 for _, width in holes_of(whole))
    ((height, width),) = holes_of(close)
    assert width > (0.6 if has_cells else 0.4) * close.shape[1] and 0.1 < height / width < 0.16


def test_the_close_up_finds_a_half_model_but_no_seam_between_blocks():
    left, right = box((50, 40, 0), ((20, 0, -1), (26, 2, 1))), box((50, 40, 0)).translate((50, 0, 0))
    _, close = coordinates(Mesh(dataset=pv.merge([left, right], merge_points=False), axes=XY))
    assert (np.nanmin(close[..., 0]), np.nanmax(close[..., 0])) == pytest.approx((18.5, 27.5), abs=0.05)
    assert np.isnan(close[-1, :, 0]).mean() == pytest.approx(6 / 9, abs=0.01)


def test_named_walls_choose_the_close_up_and_a_broken_region_does_not_stop_it(drawn):
    class Regions(dict):
        def __getitem__(self, name):
            if name == "broken":
                raise DataError("cannot be read")
            return super().__getitem__(name)

    source = OneCase(Mesh(dataset=box((100, 40, 0), ((10, 10, -1), (20, 20, 1)), ((70, 8, -1), (74, 10, 1))), axes=XY))
    rim = box((4, 2, 0)).translate((70, 8, 0)).extract_feature_edges()
    source.regions = Regions(broken=None, body=OneCase(Mesh(dataset=rim, axes=XY, on_cells=True), role="wall"))
    source.units = StatedUnits(fields={"p": "Pa"})
    panels, view = drawn(source)
    assert np.nanmean(parts(view, panels["p [Pa]"])[1]) == pytest.approx(72, abs=0.05)


@pytest.mark.parametrize("is_patch", [False, True])
def test_a_curve_is_a_thick_line_with_its_own_values(is_patch):
    angles = np.linspace(0, 2 * np.pi, 100)
    curve = pv.lines_from_points(np.column_stack([np.cos(angles), np.sin(angles), 0 * angles]))
    curve = curve.extrude((0, 0, 0.1), capping=False).triangulate() if is_patch else curve
    (image,) = coordinates(Mesh(dataset=curve, axes=XY, on_cells=is_patch))
    places, is_drawn = np.stack(centres((-1.06, -1.06), (1.06, 1.06), (400, 400)), -1), ~np.isnan(image[..., 0])
    off_curve = np.abs(np.linalg.norm(places, axis=-1) - 1)
    assert is_drawn[off_curve < 0.01].all() and not is_drawn[off_curve > 0.02].any()
    np.testing.assert_allclose(image[is_drawn], places[is_drawn], atol=0.06)


@pytest.mark.parametrize("on_cells", [False, True])
def test_a_moving_mesh_is_drawn_where_it_is(drawn, on_cells):
    mesh = Mesh(dataset=box((80, 40, 0)), axes=XY, on_cells=on_cells)
    field = Field(MESH_DISPLACEMENT, ("dx", "dy"), "vector")
    _, view = drawn(OneCase(mesh, positions_of(mesh) * [0, -0.5], (field,)))
    assert view.shape == pytest.approx((100, 400), abs=3)


def test_a_mesh_is_not_used_for_other_points():
    mesh = Mesh(dataset=box((8, 4, 0)), axes=XY, on_cells=True)
    positions = positions_of(mesh)
    assert view_of(positions, mesh).shape == (200, 400)
    for other in (positions[::-1], positions[1:], positions * [-1, 1]):
        np.testing.assert_array_equal(view_of(other, mesh)(other[:, 0]), view_of(other)(other[:, 0]))


@pytest.mark.parametrize("kind", ["points", "cells", "polyhedra", "stored faces"])
def test_a_volume_shows_the_body_inside_and_a_slice_through_it(kind):
    dataset = hexahedra(box((10, 7, 5), ((2, 1, 1), (6, 4, 3))))
    if kind == "stored faces":
        dataset = pv.merge([dataset.extract_surface(algorithm="dataset_surface"), dataset])
    on_cells = kind in ("cells", "polyhedra")
    mesh = Mesh(dataset=as_polyhedra(dataset) if kind == "polyhedra" else dataset, axes=XYZ, on_cells=on_cells)
    skin, body, cut = coordinates(mesh)
    assert (
        np.nanmax(skin[..., 0]) > 9.4 and (np.nanmax(np.abs(body - [4, 2.5, 2]), axis=(0, 1)) < [2.6, 2.1, 1.6]).all()
    )
    x, z = centres((0, 0), (10, 5), (200, 400))
    expected = np.stack([x, np.full_like(x, 2.5), z], axis=-1)
    expected[(x > 2) & (x < 6) & (z > 1) & (z < 3)] = np.nan
    np.testing.assert_allclose(cut, np.floor(expected) + 0.5 if on_cells else expected, atol=1e-3)


@pytest.mark.parametrize("kind", ["QuadraticTetrahedron", "BiQuadraticQuadraticHexahedron", "TriQuadraticPyramid"])
def test_a_slice_through_quadratic_cells_shows_the_one_that_it_cuts(kind):
    cell = getattr(pytest.importorskip("pyvista.examples.cells"), kind)()
    dataset = pv.merge([cell.translate((5, 0, 0)), cell], merge_points=False)
    cut = coordinates(Mesh(dataset=dataset, axes=XYZ, on_cells=True))[-1][..., 0]
    middle, places = cut.shape[1] // 2, sorted(dataset.cell_centers().points[:, 0])
    for half, place in zip((cut[:, :middle], cut[:, middle:]), places, strict=True):
        assert np.unique(half[~np.isnan(half)]).tolist() == [place]


def test_a_named_body_on_the_ground_is_shown_without_the_ground():
    mesh = Mesh(dataset=box((30, 12, 8), ((5, 4, 0), (9, 7, 2))), axes=XYZ)
    points = positions_of(mesh)
    is_wall = (points[:, 2] == 0) | (np.abs(points - [7, 5.5, 1]) <= [2, 1.5, 1]).all(axis=1)
    body, _, close = coordinates(mesh, walls=points[is_wall])
    assert (np.nanmax(np.abs(body - [7, 5.5, 1]), axis=(0, 1)) <= np.add([2, 1.5, 1], 1e-9)).all()
    assert np.isnan(close[-1, :, 0]).mean() == pytest.approx(4 / 6, abs=0.01)


def test_a_grid_shows_its_skin_and_what_is_in_its_middle():
    mesh = Mesh(dataset=pv.ImageData(dimensions=(10, 8, 8)), axes=XYZ, on_cells=True)
    positions = positions_of(mesh)
    skin, cut = parts(view_of(positions, mesh), 1.0 * (positions == [4.5, 3.5, 3.5]).all(axis=1))
    assert np.nanmax(skin) == 0 and cut[cut.shape[0] // 2, cut.shape[1] // 2] == 1
    assert cut.mean() == pytest.approx(1 / 63, rel=0.05)


def test_a_surface_hides_its_far_side_and_is_shaded():
    mesh = Mesh(dataset=pv.Sphere(radius=1).scale((1.01, 1, 1)), axes=XYZ)
    first, second = (np.nanmean(image, axis=(0, 1)) for image in coordinates(mesh))
    # Over its disc, the near half of a sphere is on average 2/3 of the radius towards the viewer.
    assert np.linalg.norm(first) == pytest.approx(2 / 3, abs=0.02) and first[2] > 0 and first @ second < -0.4
    positions = positions_of(mesh)
    picture = draw_fields(positions, {"p": np.ones(len(positions))}, {"p": (0, 1)}, "", view_of(positions, mesh))
    red, _, blue = np.asarray(picture)[:-40].reshape(-1, 3).T.astype(int)
    assert np.ptp(red[red > 2 * blue + 50]) > 60


def test_a_few_wild_values_do_not_take_the_colours():
    mesh = Mesh(dataset=box((40, 20, 0)), axes=XY, on_cells=True)
    positions = positions_of(mesh)
    values = np.where(np.arange(800) == 0, 1e6, positions[:, 1])
    picture = np.asarray(draw_fields(positions, {"p": values}, {}, "", view_of(positions, mesh)))[:-40]
    top = np.array(colormaps["viridis"](1.0)[:3]) * 255
    assert (np.abs(picture - top) < 2).all(axis=2).sum() == (40 + 1) * 10 * 10


def test_the_pictures_of_training_have_the_cells_and_the_close_up(tmp_path):
    mesh = Mesh(dataset=c_grid(), axes=XY, on_cells=True)
    positions = positions_of(mesh)
    painter, values = Painter(positions, 300, mesh), np.ones(len(positions))
    panel = np.asarray(painter.comparison("p", (0, 1))(values, values, "").convert("RGB"))[54:-42, 16:316]
    is_hole = (panel == 187).all(axis=2)
    assert max(width for _, width in holes_of(np.where(is_hole, np.nan, 0))) > 150
    painter.error_map(values[:, None], ["p"], tmp_path / "error.png")
    with Image.open(tmp_path / "error.png") as picture:
        assert picture.height > 280


@pytest.mark.parametrize("has_cells", [True, False])
def test_the_airfoil_of_su2(shared, drawn, has_cells):
    source = open_source(shared / "data/su2_airfoil/vol_solution.vtu")
    positions = source.positions(source.cases[0]).double().numpy()
    _, close = parts(drawn(source)[1] if has_cells else view_of(positions), positions[:, 0])
    ((_, width),) = holes_of(close)
    chord = close.shape[1] / (np.nanmax(close) - np.nanmin(close))
    assert chord > 200 and width == pytest.approx(chord, rel=0.03 if has_cells else 0.15)


def test_the_obstacle_of_an_openfoam_case(shared, drawn):
    source = open_source(shared / "data/openfoam_raw/ascii")
    mesh = source.mesh(source.cases[0])
    panels, view = drawn(source)
    whole, close = parts(view, next(iter(panels.values())))
    sides = np.ptp(mesh.dataset.points, axis=0)
    assert np.isnan(whole).mean() == pytest.approx(1 - abs(mesh.dataset.volume) / sides.prod(), rel=0.03)
    assert max(holes_of(close)[0]) > 200


def test_cells_without_values_are_left_out():
    mesh = Mesh(dataset=box((8, 4, 0)), axes=XY, on_cells=True)
    image, _ = coordinates(replace(mesh, order=np.delete(np.arange(32), 10)))
    assert holes_of(image) == [(50, 50)]
