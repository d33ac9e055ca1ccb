import numpy as np
import pytest
import torch
from matplotlib import colormaps
from PIL import Image

from eddyform.plots.dots import camera
from eddyform.plots.fields import draw_fields, save_animation
from eddyform.plots.particles import ParticleComparison


def where(picture, colour_map, share):
    """[height, width] the pixels of that colour, above the colour bars."""
    colour = np.array(colormaps[colour_map](float(share))[:3]) * 255
    return (np.abs(np.asarray(picture)[:-38] - colour) < 2).all(axis=2)


def extent(mask):
    rows, columns = np.nonzero(mask)
    return np.ptp(columns) + 1, np.ptp(rows) + 1


def lattice(*axes):
    return np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, len(axes))


def test_a_plane_has_its_true_aspect_its_holes_and_y_upwards():
    points = lattice(np.linspace(0, 2, 81), np.linspace(0, 1, 41))
    points = points[np.hypot(*(points - [0.5, 0.5]).T) > 0.2]
    picture = draw_fields(points, {"u": 1.0 * (points[:, 1] > 0.8)}, {"u": (0, 1)}, "a $ caption $_")
    high, low = where(picture, "viridis", 1), where(picture, "viridis", 0)
    assert extent(high | low) == (400, 200)
    (top, left), bottom = np.argwhere(high).min(axis=0), np.argwhere(low).max(axis=0)[0]
    assert bottom - top == 199
    assert picture.getpixel((left + 100, top + 100)) == (255, 255, 255) and low[top + 100, left + 300]


def test_errors_are_magma_and_what_is_not_finite_is_at_the_top():
    points = lattice(np.arange(5.0), np.arange(5.0))
    panels = {"p": np.full(25, 0.5), "absolute error": np.full(25, np.nan)}
    picture = draw_fields(points, panels, dict.fromkeys(panels, (0, 2)), "")
    assert extent(where(picture, "viridis", 0.25)) == extent(where(picture, "magma", 1)) == (400, 400)


def test_a_curve_does_not_depend_on_the_order_of_its_points():
    x, order = np.linspace(0, 1, 30)[:, None], np.random.default_rng(0).permutation(30)
    pictures = [draw_fields(at, {"u": at[:, 0] ** 2}, {"u": (0, 1)}, "") for at in (x, x[order])]
    assert pictures[0] == pictures[1]
    rows, columns = np.nonzero(where(pictures[0], "viridis", 0.45))
    assert np.corrcoef(-rows, (columns - columns.min()) ** 2)[0, 1] > 0.99


@pytest.mark.parametrize("longest", [0, 1, 2])
def test_a_surface_hides_its_inside_and_lies_flat(longest):
    turns, heights = np.arange(3000) * np.pi * (3 - 5**0.5), np.linspace(-1, 1, 3000)
    shell = np.column_stack([4 * heights, *(np.sqrt(1 - heights**2) * [np.cos(turns), np.sin(turns)])])
    points = np.roll(np.concatenate([shell, shell[::9] / 2]), longest, axis=1)
    picture = draw_fields(points, {"p": 1.0 * (np.arange(len(points)) >= 3000)}, {"p": (0, 1)}, "")
    width, height = extent(where(picture, "viridis", 0))
    assert not where(picture, "viridis", 1).any() and width > 1.5 * height / 2


def test_the_camera_does_not_mirror():
    assert np.linalg.det(camera(2, 1, 30, 20)) == pytest.approx(1)
    np.testing.assert_allclose(camera(0, 1, 0, 0), np.eye(3))


@pytest.mark.parametrize("dimension", [1, 2, 3])
def test_a_lone_point_can_be_drawn(dimension):
    assert draw_fields(np.ones((1, dimension)), {"u": np.zeros(1)}, {}, "").mode == "RGB"


def test_a_car(shared):
    folder = shared / "data/shapenet_car_mini/preprocessed/param0/car0"
    points, pressure = (torch.load(folder / name).numpy() for name in ("mesh_points.th", "pressure.th"))
    picture = draw_fields(points, {"p": pressure}, {"p": (-100, 100)}, "car0")
    assert where(picture, "viridis", 1).sum() > 100  # the stagnation point is in view


def test_particles_are_where_they_belong():
    comparison = ParticleComparison([(0, 4), (0, 2)], 300, top_speed=2)
    truth, wall = np.array([[1.0, 1.5], [3.0, 0.5], [2.0, 1.0]]), np.array([False, False, True])
    predicted = truth + np.array([[0, -1.0], [np.nan, 0], [0, 0]])
    picture = comparison.draw((truth, np.array([2.0, 0, 0])), (predicted, np.ones(3)), np.array([9.0, 0, 0]), wall, "")
    fast, slow, guess, wrong = (
        np.argwhere(where(picture, *colour)).mean(axis=0)
        for colour in (("viridis", 1), ("viridis", 0), ("viridis", 0.5), ("magma", 1))
    )
    unit = 300 / 4.16
    assert slow - fast == pytest.approx([unit, 2 * unit], abs=1.5)
    assert guess - fast == pytest.approx([unit, picture.width / 3], abs=1.5)
    assert wrong - fast == pytest.approx([0, 2 * picture.width / 3], abs=1.5)
    assert picture.getpixel(tuple(((fast + slow) / 2).round().astype(int)[::-1])) == (166, 166, 166)


@pytest.mark.parametrize("dimension", [2, 3])
def test_a_rollout_that_blows_up_is_still_an_animation(tmp_path, dimension):
    comparison, truth = (
        ParticleComparison([(0, 1)] * dimension, 120, 0),
        np.random.default_rng(0).random((50, dimension)),
    )
    speed, wall = truth[:, 0], truth[:, 1] < 0.1
    frames = [
        comparison.draw((truth, speed), (truth * factor, speed * factor), speed * factor, wall, str(factor))
        for factor in (1, 1e300, np.inf, np.nan)
    ]
    save_animation(frames, tmp_path / "rollout.gif", 100)
    with Image.open(tmp_path / "rollout.gif") as animation:
        assert animation.n_frames == 4 and {frame.size for frame in frames} == {animation.size}
