"""The values of a case as named arrays in physical units, which is how a prediction gives them."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from eddyform.batch.natural_units import by_field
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
Frames = Frame
"""The frames of B designs of one case, along a first axis."""
Parameters = Mapping[str, float]


def field_key(region: str | None, name: str) -> str:
    """Return what a frame calls a field of a region."""
    return name if region is None else f"{region}/{name}"


def named_fields(spec: DataSpec, values: Tensor, region: str | None = None) -> Frames:
    """Return the physical channels [B, N, C] of a region by field. ``spec`` is that region's."""
    return {field_key(region, name): field.squeeze(-1).numpy() for name, field in by_field(spec, values).items()}


def predicted_fields(spec: DataSpec) -> Iterator[tuple[str, str | None, tuple[str, ...]]]:
    """Yield each predicted field's key in a frame, its region, and its channels."""
    for region, region_spec in ((None, spec), *spec.regions.items()):
        for name, channels in region_spec.grouped(region_spec.fields).items():
            yield field_key(region, name), region, channels


def on_region(spec: DataSpec, frame: Frame, region: str | None) -> Frame:
    """Return the fields of one region under their own names, with their spreads and intervals."""
    keys = [key + ending for key, holder, _ in predicted_fields(spec) if holder == region for ending in ENDINGS]
    return {key.removeprefix(field_key(region, "")): frame[key] for key in keys if key in frame}


def parameter_columns(designs: Sequence[Parameters]) -> dict[str, Tensor]:
    """Return the values [B] of each parameter, in float64."""
    return {name: torch.tensor([design[name] for design in designs], dtype=torch.float64) for name in designs[0]}
