"""How well a model that superposes knows the answer to loads outside their training range."""

from collections.abc import Sequence

import torch

from eddyform.batch.natural_units import case_units, load_directions
from eddyform.batch.spec import DataSpec
from eddyform.cases.frames import Frames, Parameters, parameter_columns

MOST_AMPLIFICATION = 1 / 0.15
_TRAINING_MIXES = 256


def amplifications(spec: DataSpec, frames: Frames, designs: Sequence[Parameters]) -> list[float]:
    """Return how many times its usual relative error is expected of each design. Within the ranges that is 1."""
    factors = [1.0] * len(designs)
    are_new = [
        any(not spec.ranges[name][0] <= design[name] <= spec.ranges[name][1] for name in spec.free_loads)
        for design in designs
    ]
    for number, leverage in enumerate(_leverages(spec, designs) if any(are_new) else ()):
        if are_new[number]:
            fields = {name: rows[number] for name, rows in frames.items()}
            factors[number] = max(leverage, 1) / max(_faintest(spec, fields, designs[number]), 1e-3)
    return factors


def _leverages(spec: DataSpec, designs: Sequence[Parameters]) -> list[float]:
    """Return how uncertain a linear regression is at each mix of the loads, against a typical mix of the ranges.

    Loads that always acted together, as a weight and a force do, are told apart only by how their ratio varied.
    """
    names = spec.load_parameters
    shares = torch.quasirandom.SobolEngine(len(names)).draw(_TRAINING_MIXES, dtype=torch.float64)
    known, new = {}, parameter_columns(designs)
    for name, share in zip(names, shares.T, strict=True):
        low, high = spec.ranges[name]
        known[name] = low + share * (high - low)
    usual, asked = (load_directions(spec, columns, columns[names[0]]) for columns in (known, new))
    inverse = torch.linalg.pinv(usual)
    return ((asked @ inverse).norm(dim=1) / (usual @ inverse).norm(dim=1).median()).tolist()


def _faintest(spec: DataSpec, fields: Frames, design: Parameters) -> float:
    """Return the least size of a field, as a share of its usual one under loads that are as large, and at most 1.

    The error of a response is a share of the usual field, so it can be most of a small one.
    """
    least = 1.0
    for name, channels in spec.grouped(spec.fields).items():
        if name in fields and name not in spec.definitions and spec.normalizer.mean and spec.normalizer.std:
            references, units = case_units(spec, channels, design)
            columns = [spec.fields.index(channel) for channel in channels]
            usual = units * torch.tensor([spec.normalizer.mean, spec.normalizer.std])[:, columns].norm(dim=0)
            size = (torch.from_numpy(fields[name]) - references).square().mean(dim=0).sum().sqrt()
            if size < least * usual.norm():
                least = float(size / usual.norm())
    return least
