"""The Gaussian process of a quantity, against closed forms."""

import numpy as np
import pytest
import torch
from scipy.optimize import approx_fprime
from scipy.stats import qmc

from eddyform.quantities.gaussian_process import _surprise, fit_process


def predicted(known, values, new):
    return fit_process(known, values)(torch.from_numpy(known), torch.from_numpy(new)).numpy()


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("seed", range(3))
def test_a_power_law_over_decades_is_found(seed, sign):
    known, new = np.split(10 ** np.random.default_rng(seed).uniform(-2, 0, (50, 3)), [20])

    def deflection(rows):
        return sign * rows[:, 0] ** 3 / (rows[:, 1] * rows[:, 2] ** 2)

    assert predicted(known, deflection(known), new) == pytest.approx(deflection(new), rel=1e-3)


def test_a_wave_that_changes_its_sign_among_idle_parameters_and_unknown_values():
    known, new = np.split(np.random.default_rng(0).uniform(-2, 2, (90, 4)), [60])
    values = np.sin(2 * known[:, 0]) + known[:, 1]
    values[::6] = np.nan
    assert np.abs(predicted(known, values, new) - np.sin(2 * new[:, 0]) - new[:, 1]).mean() < 0.01


def test_noise_is_not_followed():
    random = np.random.default_rng(0)
    known = random.uniform(-1, 1, (80, 2))
    errors = predicted(known, known[:, 0] + 0.2 * random.normal(size=80), known) - known[:, 0]
    assert np.abs(errors).mean() < 0.06


def test_the_gradient_of_the_likelihood():
    random = np.random.default_rng(0)
    settings, places, targets = random.normal(size=5), random.normal(size=(12, 2)), random.normal(size=12)
    differences = approx_fprime(settings, lambda changed: _surprise(changed, places, targets)[0], 1e-7)
    assert _surprise(settings, places, targets)[1] == pytest.approx(differences, abs=1e-4)


@pytest.mark.parametrize("seed", [0, 5, 10, 11])
def test_a_slight_curvature_is_not_taken_for_noise(seed):
    known, new = 1 + qmc.LatinHypercube(5, seed=seed).random(40), np.random.default_rng(0).uniform(1, 2, (200, 5))

    def heat_of_a_fin(rows):
        length, film, conductivity, thickness, excess = rows.T
        efficiency = np.tanh(length * np.sqrt(film / conductivity / thickness) / 2)
        return efficiency * np.sqrt(film * conductivity * thickness) * excess

    assert np.quantile(np.abs(predicted(known, heat_of_a_fin(known), new) / heat_of_a_fin(new) - 1), 0.9) < 0.004
