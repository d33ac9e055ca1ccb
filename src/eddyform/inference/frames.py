"""What a model has computed, as named arrays in physical units."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from eddyform.batch.natural_units import by_field, case_factors
from eddyform.batch.spec import DataSpec

POSITION, VELOCITY = "position", "velocity"
SPREAD, LOW, HIGH = "_spread", "_low", "_high"
"""After a name: the standard deviation among the members of an ensemble, and the ends of an interval."""
ENDINGS = ("", SPREAD, LOW, HIGH)
NOVELTY = "novelty"
DOUBTFUL = "doubtful"
"""The column that is 1 for an answer which the training does not vouch for, and else 0."""

Frame = dict[str, NDArray[np.float64]]
"""Physical values by field: [N], or [N, k] for a vector. Particles have a position and a velocity.

The fields of a further region are called ``<region>/<field>``, and a result [1] is under the region ``RESULTS``.
"""
Parameters = Mapping[str, float]


def physical_fields(spec: DataSpec, rows: Tensor, parameters: Parameters) -> Frame:
    """Of the normalised ``rows`` [N, C] on one region."""
    values = spec.normalizer.decode(rows.double())
    return named(spec, values * case_factors(spec.scales, spec.fields, parameters) if spec.scales else values)


def named(spec: DataSpec, values: Tensor) -> Frame:
    return {name: own.squeeze(1).numpy() for name, own in by_field(spec, values).items()}


def predicted_fields(spec: DataSpec) -> Iterator[tuple[str, str | None, tuple[str, ...]]]:
    """The name in a frame of each predicted field, its region, and its channels."""
    for name, channels in spec.grouped(spec.fields).items():
        yield name, None, channels
    for region, own in spec.regions.items():
        for name, channels in own.grouped(own.fields).items():
            yield f"{region}/{name}", region, channels


def on_region(spec: DataSpec, frame: Frame, region: str | None) -> Frame:
    """The fields of one region under their own names, with their spreads and intervals."""
    prefix = "" if region is None else f"{region}/"
    keys = (name + ending for name, own, _ in predicted_fields(spec) if own == region for ending in ENDINGS)
    return {key.removeprefix(prefix): frame[key] for key in keys if key in frame}


def mean_and_spread(members: Sequence[Frame]) -> tuple[Frame, Frame]:
    """A single member has no spread."""
    if len(members) == 1:
        return members[0], {}
    stacks = {name: np.stack([member[name] for member in members]) for name in members[0]}
    with np.errstate(invalid="ignore", over="ignore"):  # a diverged rollout has its own warning
        means = {name: own.mean(axis=0) for name, own in stacks.items()}
        return means, {name: own.std(axis=0, ddof=1) for name, own in stacks.items()}
