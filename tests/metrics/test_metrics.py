import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import pearsonr

from eddyform import Points
from eddyform.callbacks.latent_probe import probe_scores
from eddyform.metrics.fields import (
    ERRORS,
    channel_correlation,
    field_errors,
    overall_correlation,
    pooled_correlation,
    spatial_correlation,
    steps_above,
)
from eddyform.plots.mesh_views import view_of


def noise(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


def points(*sizes):
    return Points(torch.zeros(sum(sizes), 2), None, sizes)


TRUTH, OFFSETS = noise(40_000, 3), torch.tensor([10.0, 0, -10])


@pytest.mark.parametrize(
    ("prediction", "truth", "expected"),
    [
        (TRUTH[:, :1], TRUTH[:, :1], (0.0, 1.0, 1.0)),
        (TRUTH + 10 * noise(40_000, 1, seed=1), TRUTH, (1.0, 0.097, 0.097)),
        (noise(40_000, 3, seed=2) + OFFSETS, TRUTH + OFFSETS, (0.995, 0.985, 0.002)),
    ],
    ids=["perfect with one channel", "noise shared by the channels", "unrelated but for offsets"],
)
def test_the_three_correlations(prediction, truth, expected):
    forms = (channel_correlation, pooled_correlation, spatial_correlation)
    found = [float(form(prediction, truth, points(*[2000] * 20)).mean()) for form in forms]
    assert found == pytest.approx(expected, abs=0.02)


@given(sizes=st.lists(st.integers(3, 30), min_size=1, max_size=3), seed=st.integers(0, 99))
def test_spatial_correlation_is_pearsons(sizes, seed):
    a, b = noise(sum(sizes), 2, seed=seed).double(), noise(sum(sizes), 2, seed=seed + 1).double()
    expected = [pearsonr(p.numpy(), y.numpy()).statistic for p, y in zip(a.split(sizes), b.split(sizes), strict=True)]
    np.testing.assert_allclose(spatial_correlation(a, b, points(*sizes)), expected, atol=1e-9)


@given(sizes=st.lists(st.integers(1, 30), min_size=1, max_size=4), seed=st.integers(0, 99))
def test_samples_of_any_sizes_are_scored_on_their_own(sizes, seed):
    a, b = noise(sum(sizes), 2, seed=seed).double(), noise(sum(sizes), 2, seed=seed + 1).double() + 3
    b[: sizes[0], 1] = 3  # a field that does not vary in one sample
    at, by_field = points(*sizes), noise(len(sizes), 2, seed=seed).double()
    errors, pooled = field_errors(a, b, at), pooled_correlation(a, b, at)
    overall = overall_correlation(by_field, b, at)
    ends = np.cumsum(sizes)[:-1]
    for row, (p, y) in enumerate(zip(np.split(a.numpy(), ends), np.split(b.numpy(), ends), strict=True)):
        mse, variance = ((p - y) ** 2).mean(axis=0), y.var(axis=0, ddof=min(len(y) - 1, 1))
        expected = [mse, abs(p - y).mean(axis=0), np.sqrt(mse / (y**2).mean(axis=0)), np.sqrt(mse / (variance + 1e-7))]
        np.testing.assert_allclose([errors[name][row] for name in ERRORS], expected, rtol=1e-9)
        assert float(pooled[row]) == pytest.approx(np.corrcoef(p.ravel(), y.ravel())[0, 1], abs=1e-9)
        varying = by_field[row].numpy()[np.ptp(y, axis=0) > 0]
        assert float(overall[row]) == pytest.approx(varying.mean() if len(varying) else 0)


def test_a_sample_that_diverges_leaves_the_scores_of_the_others_alone():
    truth, at = noise(12, 2), points(3, 4, 5)
    prediction = truth.clone()
    prediction[4] = torch.nan
    assert field_errors(prediction, truth, at)["mse"][:, 0].tolist() == [0, math.inf, 0]
    for form in (spatial_correlation, pooled_correlation):
        assert form(prediction, truth, at).reshape(3, -1)[:, 0].tolist() == pytest.approx([1, 0, 1])


@pytest.mark.parametrize(("epsilon", "expected"), [(1e-7, 316.2), (1e-5, 31.62)])
def test_vrmse_of_a_constant_target_follows_its_epsilon(epsilon, expected):
    truth = torch.ones(10, 1)
    assert float(field_errors(truth + 0.1, truth, points(10), epsilon)["vrmse"]) == pytest.approx(expected, rel=1e-3)


def test_correlation_time_ends_at_the_first_drop():
    assert steps_above(torch.tensor([[0.9, 0.7, 0.9], [0.9, 0.8, 0.9], [0.1, 1, 1]]), 0.8).tolist() == [1, 3, 0]


def test_the_probe_against_loops():
    classes = np.arange(30) % 3
    latents = (noise(30, 3, 4) + 2 + torch.eye(4)[classes][:, None]).double().numpy()
    unit = lambda rows: rows / np.linalg.norm(rows, axis=-1, keepdims=True)  # noqa: E731
    views = unit((latents - latents[:, 0].mean(axis=0)) / latents[:, 0].std(axis=0))

    def vote(sample, view):
        votes = np.zeros(3)
        others = sorted((views[sample, view] @ views[other, 0], other) for other in range(30) if other != sample)
        for similarity, other in others[-10:]:
            votes[classes[other]] += math.exp(similarity / 0.07)
        return votes.argmax(), votes.max() / votes.sum()

    pairs = [(vote(sample, 0), vote(sample, 1)) for sample in range(30)]
    centres = unit(latents.mean(axis=1))
    within = np.mean([view @ centres[sample] for sample in range(30) for view in unit(latents[sample])])
    between = np.mean([centres[a] @ centres[b] for a in range(30) for b in range(a)])
    assert probe_scores(torch.tensor(latents), torch.tensor(classes), 10, 0.07) == pytest.approx(
        {
            "knn_accuracy": np.mean([a[0] == label for (a, _), label in zip(pairs, classes, strict=True)]),
            "invariance": within,
            "relative_invariance": within / between,
            "agreement": np.mean([math.sqrt(a[1] * b[1]) * (a[0] == b[0]) for a, b in pairs]),
        }
    )


def test_a_raster_is_exact_for_a_plane_and_leaves_an_obstacle_empty():
    grid = np.stack(np.meshgrid(np.linspace(0, 2, 81), np.linspace(0, 1, 41)), axis=-1).reshape(-1, 2)
    grid = grid[np.hypot(grid[:, 0] - 0.5, grid[:, 1] - 0.7) > 0.15]
    image = view_of(grid, size=(100, 200))(grid[:, 0] + 10 * grid[:, 1])
    x, y = np.meshgrid(np.linspace(0.005, 1.995, 200), np.linspace(0.995, 0.005, 100))
    to_centre = np.hypot(x - 0.5, y - 0.7)
    assert np.isnan(image[to_centre < 0.12]).all()
    np.testing.assert_allclose(image[to_centre > 0.18], (x + 10 * y)[to_centre > 0.18], atol=1e-9)
