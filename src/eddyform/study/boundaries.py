"""The boundaries of transient cases: the values that the solver was given on them, and their symmetry."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from eddyform.batch.boundaries import FROM_FILES, Patch
from eddyform.core.errors import UserError
from eddyform.core.large import spaced_indices
from eddyform.datasets.fitting.boundaries import are_alike, boundary_regions, with_boundaries
from eddyform.fields.formula import written_name
from eddyform.fields.moments import Doubles
from eddyform.fields.types import MESH_DISPLACEMENT
from eddyform.geometry.surfaces.surface import Surface
from eddyform.quantities.force import pressure_among
from eddyform.sources.source import MissingRegion, Source
from eddyform.sources.survey.cases import pool
from eddyform.study.choices import Node
from eddyform.study.study import Study

logger = logging.getLogger(__name__)

_FRAMES_LOOKED_AT = 5
_ROUNDING = 1e-5  # relative to a field's size: text files keep six digits
_LOPSIDED = 0.1  # a mean cross-flow of this many standard deviations breaks the symmetry


def find_boundaries(study: Study) -> tuple[dict[str, Node] | None, Sequence[Patch]]:
    """Return the run file's ``boundaries`` and their patches, or None and no patches if a model cannot be shown any."""
    source = study.source
    is_moving = any(field.name == MESH_DISPLACEMENT for field in source.fields)
    if is_moving or not study.is_volume:
        return None, []
    pooled = pool(study.training)
    sizes = dict(zip(source.channels, np.maximum(np.abs(pooled.minimum), np.abs(pooled.maximum)), strict=True))
    try:
        names = boundary_regions(source, study.examples[0])
        boundaries = {name: _given_values(study, source.regions[name], sizes) for name in names}
        return boundaries, list(with_boundaries(study.spec, source, study.examples, boundaries).boundaries.values())
    except UserError as error:
        logger.warning(f"the model will not be shown the boundaries: {error}")
        return None, []


def _given_values(study: Study, region: Source, sizes: Mapping[str, float]) -> Node:
    """Return the values that the solver was given. One that it computed would tell the model its own future."""
    given: Node = {}
    for field, channels in study.spec.grouped(study.spec.fields).items():
        if not set(channels) <= set(region.channels):
            continue
        cases, parameters = _sampled_frames(study, region, channels)
        tolerance = _ROUNDING * max(sizes[channel] for channel in channels)
        formulas = [
            _formula([frames[..., column] for frames in cases], parameters, tolerance)
            for column in range(len(channels))
        ]
        if None not in formulas:
            given[field] = formulas if len(formulas) > 1 else formulas[0]
            continue
        is_constant = all(np.ptp(frames, axis=0).max() <= tolerance for frames in cases)
        is_driven = region.role in ("inlet", "wall") and all(_keeps_its_profile(frames, tolerance) for frames in cases)
        if is_constant or is_driven:
            given[field] = FROM_FILES
    # A solver is given the pressure or the velocity. Where both look given, the flow is too plain to tell which.
    pressure = pressure_among(study.spec.fields)
    if pressure and given.get(pressure) == FROM_FILES and len(given) > 1:
        del given[pressure]
    return given


def _sampled_frames(study: Study, region: Source, channels: Sequence[str]) -> tuple[list[Doubles], dict[str, Doubles]]:
    """Return [frames, n, k] for each example case, and the parameters at all those frames, one case after another."""
    columns = [region.channels.index(channel) for channel in channels]
    cases, parameters = [], []
    for case in study.examples:
        try:
            # A first frame may hold the initial values that the user wrote, and not the solver's.
            steps = [step + 1 for step in spaced_indices(region.num_frames(case) - 1, _FRAMES_LOOKED_AT)] or [0]
            cases.append(np.stack([region.frame(case, step)[:, columns].double().numpy() for step in steps]))
        except MissingRegion:
            continue
        parameters += [study.source.parameters_at(case, step) for step in steps]
    return cases, {name: np.array([row[name] for row in parameters]) for name in study.parameters}


def _formula(cases: Sequence[Doubles], parameters: Mapping[str, Doubles], tolerance: float) -> str | float | None:
    """Return the number, or the multiple of a parameter, that the values [frames, n] of all ``cases`` equal."""
    if any(np.ptp(frames, axis=1).max() > tolerance for frames in cases):
        return None
    means = np.concatenate([frames.mean(axis=1) for frames in cases])
    if np.ptp(means) <= tolerance:
        return 0 if np.abs(means).max() <= tolerance else float(f"{means.mean():.6g}")
    for name, values in parameters.items():
        factor = float(f"{values @ means / max(values @ values, 1e-300):.6g}")
        if np.abs(factor * values - means).max() <= 2 * tolerance:
            return written_name(name) if abs(factor - 1) < 2 * _ROUNDING else f"{factor:g} * {written_name(name)}"
    return None


def _keeps_its_profile(frames: Doubles, tolerance: float) -> bool:
    """Return whether ``frames`` [frames, n, k] are one profile times a signal. A computed field is never so tidy."""
    if len(frames) < 3 or frames.shape[1] < 3:
        return False
    singular_values = np.linalg.svd(frames.reshape(len(frames), -1), compute_uv=False)
    return bool(singular_values[1] <= tolerance * frames.size**0.5 / 10)


def mirror_axes(study: Study, patches: Sequence[Patch]) -> list[str]:
    """Return the axes across which a flow's fixed boundaries and their values are symmetric.

    The flow must have only a velocity and a pressure. A temperature or a phase may feel gravity, which no file shows.
    """
    spec = study.spec
    fixed = [patch for patch in patches if patch.facets]
    is_plain = set(spec.fields) <= {*spec.velocity_fields, pressure_among(spec.fields)} and not spec.given_channels
    if not (is_plain and fixed and len(spec.velocity_fields) == spec.ndim):
        return []
    if any(FROM_FILES in patch.given.values() or (patch.role != "wall" and not patch.facets) for patch in patches):
        return []
    pooled = pool(study.training)
    means = dict(zip(study.source.channels, np.divide(pooled.mean, pooled.std), strict=True))
    return [
        "xyz"[axis]
        for axis, cross_flow in enumerate(spec.velocity_fields)
        if abs(means[cross_flow]) < _LOPSIDED
        and all(patch.given.get(cross_flow, 0) == 0 for patch in patches)
        and all(_is_symmetric(patch, fixed, axis) for patch in fixed)
    ]


def _is_symmetric(patch: Patch, patches: Sequence[Patch], axis: int) -> bool:
    """Return whether ``patch`` is symmetric together with the patches like it, as a channel's top and bottom are."""
    alike = [candidate for candidate in patches if (candidate.role, candidate.given) == (patch.role, patch.given)]
    corners = np.concatenate([member.facets for member in alike])
    vectors = np.concatenate([member.vectors for member in alike])
    cells = np.arange(len(corners))
    surface = Surface(corners=corners, vectors=vectors, cells=cells, pieces=np.zeros_like(cells))
    # The centres of the outermost cells span the domain only to within a cell, so the boundaries give its middle.
    coordinates = np.concatenate([member.facets for member in patches])[..., axis]
    signs = np.where(np.arange(corners.shape[-1]) == axis, -1, 1)
    image = corners * signs + (signs < 0) * (coordinates.min() + coordinates.max())
    return are_alike([surface, replace(surface, corners=image, vectors=vectors * signs)])
