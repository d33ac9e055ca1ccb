"""The strongest cheap regression of a generated case's results, when it is told the shape that a model has to find."""

import json
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import combinations_with_replacement
from pathlib import Path

import numpy as np
import torch

from eddyform.layers.regression import ModalRegression

Fit = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]
"""(known variables [M, P], their values [M], new variables [N, P]) -> [N]"""

FOLDS = 10


def variables_of(case: Path) -> dict[str, float]:
    """Return the case's parameters and those of its shape."""
    lines = (line.partition(" = ") for line in (case / "shape.txt").read_text().splitlines())
    return {name: float(value) for name, _, value in lines} | json.loads((case / "parameters.json").read_text())


def of_an_ellipse(variables: Mapping[str, float]) -> dict[str, float]:
    """Describe a plate's hole so that one ellipse has one description. The plate is linear, so its load is left out."""
    a, b, angle = variables["a"], variables["b"], variables["angle"]
    stretch = (a - b) / (a + b)
    form = {"size": a + b, "along": stretch * np.cos(2 * angle), "diagonal": stretch * np.sin(2 * angle)}
    return form | {"x": variables["x"], "y": variables["y"]}


def quadratic(known: np.ndarray, values: np.ndarray, new: np.ndarray) -> np.ndarray:
    def terms(rows: np.ndarray) -> np.ndarray:
        factors = [np.ones(len(rows)), *rows.T]
        return np.column_stack([first * second for first, second in combinations_with_replacement(factors, 2)])

    return terms(new) @ np.linalg.lstsq(terms(known), values, rcond=None)[0]


def gaussian_process(known: np.ndarray, values: np.ndarray, new: np.ndarray) -> np.ndarray:
    regression = ModalRegression()
    regression.fit(torch.from_numpy(known), torch.from_numpy(values)[:, None])
    return regression(torch.from_numpy(new))[:, 0].numpy()


def of_the_logarithm(fit: Fit, known: np.ndarray, values: np.ndarray, new: np.ndarray) -> np.ndarray:
    return np.exp(fit(known, np.log(values), new))


def cross_validation_error(fit: Fit, known: np.ndarray, values: np.ndarray) -> float:
    folds, errors = np.arange(len(values)) % FOLDS, []
    for fold in np.unique(folds):
        held = folds == fold
        errors.append(fit(known[~held], values[~held], known[held]) - values[held])
    return float(np.abs(np.concatenate(errors)).mean())


def best_regression(
    training: Sequence[Mapping[str, float]], values: np.ndarray, scored: Sequence[Mapping[str, float]]
) -> tuple[str, np.ndarray]:
    """Return the name of the fit that is best in cross-validation on ``training``, and its values for ``scored``."""
    known, new = (np.array([list(case.values()) for case in cases]) for cases in (training, scored))
    mean, deviation = known.mean(axis=0), known.std(axis=0)
    known, new = (known - mean) / deviation, (new - mean) / deviation
    fits: dict[str, Fit] = {"a quadratic": quadratic, "a Gaussian process": gaussian_process}
    if (values > 0).all():
        fits |= {f"{name} of the logarithm": partial(of_the_logarithm, fit) for name, fit in fits.items()}
    best = min(fits, key=lambda name: cross_validation_error(fits[name], known, values))
    return best, fits[best](known, values, new)
