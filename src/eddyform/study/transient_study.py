"""What ``init`` finds in cases that change in time: their boundaries, their natural units and their symmetry."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from eddyform.batch.boundaries import FROM_FILES, Patch
from eddyform.batch.spec import DataSpec
from eddyform.core.errors import UserError
from eddyform.core.large import thinned_rows
from eddyform.core.progress import announced
from eddyform.datasets.fitting.boundaries import are_alike, boundary_regions, with_boundaries
from eddyform.datasets.fitting.constants import shared_constants
from eddyform.datasets.fitting.declaring import evenly
from eddyform.fields.formula import written_name
from eddyform.fields.moments import Doubles
from eddyform.fields.types import MESH_DISPLACEMENT
from eddyform.geometry.mesh import mesh_to_draw
from eddyform.geometry.surfaces.surface import Surface, missing_dimensions
from eddyform.quantities.force import pressure_among
from eddyform.sources.source import MissingRegion, Source
from eddyform.sources.survey.cases import CaseSummary, pool
from eddyform.study.power_laws import formula_of, power_law
from eddyform.study.steady_study import Region

logger = logging.getLogger(__name__)

_CASES_LOOKED_AT, _FRAMES_LOOKED_AT = 6, 5
_ROUNDING = 1e-5  # of a field's size: files in text keep six digits
_LOPSIDED = 0.1  # of a velocity's deviation: the mean across a flow from which that is not its own mirror image
_LONG_STEP = 0.05  # the mean squared change in a step, over a frame's variance

Given = dict[str, Any]


class TransientStudy:
    """``spec`` is fitted to the ``training`` cases. ``parameters`` are those that a model may read.

    Attributes:
        boundaries: The given values on each region that is one. None if the model cannot be shown any.
    """

    def __init__(
        self, source: Source, spec: DataSpec, training: Sequence[CaseSummary], parameters: Sequence[str]
    ) -> None:
        self._source, self._spec, self._training, self._read = source, spec, training, parameters
        few = [training[index] for index in evenly(len(training), _CASES_LOOKED_AT)]
        # A setting that those few share by chance must not be written down for all.
        for case in training:
            if shared_constants([*few, case]).keys() != shared_constants(few).keys():
                few.append(case)
        self._few = [case.name for case in few]
        pooled = pool(training)
        self._sizes = dict(
            zip(source.channels, np.maximum(np.abs(pooled.minimum), np.abs(pooled.maximum)), strict=True)
        )
        self._means = dict(zip(source.channels, np.divide(pooled.mean, pooled.std), strict=True))
        self.boundaries: dict[str, Given] | None = None
        if self._has_fixed_cells():
            try:
                found = {name: self._given_on(name) for name in boundary_regions(source, self._few[0])}
                self._spec, self.boundaries = with_boundaries(spec, source, self._few, found), found
            except UserError as error:
                logger.warning(f"the model will not be shown the boundaries: {error}")

    def scales(self) -> dict[str, str]:
        """The formula of each predicted field that follows a power law of the parameters that stay as they are."""
        spec, fields = self._spec, self._spec.grouped(self._spec.fields)
        constant = [name for name in self._read if name not in spec.changing_parameters]
        parameters = {name: np.array([case.parameters[name] for case in self._training]) for name in constant}
        main = Region(source=self._source, cases=self._training, fields=list(fields), input_fields=[])
        laws = {name: power_law(parameters, main.sizes(name)) for name in fields if name != MESH_DISPLACEMENT}
        # In a few cases, bodies of many shapes hide how a field's deviation grows. That measure only guards against an
        # offset, which a field that is held at zero somewhere does not have.
        velocity = next((name for name, own in fields.items() if own == spec.velocity_fields), None)
        if velocity and not laws[velocity] and self._is_held_at_zero(spec.velocity_fields):
            laws[velocity] = power_law(parameters, main.sizes(velocity)[:1])
        pressure = pressure_among(spec.fields)
        if velocity and pressure and not laws[pressure] and self._is_held_at_zero([pressure]):
            laws[pressure] = {name: 2 * power for name, power in laws[velocity].items()}
        return {name: formula_of(law, parameters) for name, law in laws.items() if law}

    def _is_held_at_zero(self, channels: Sequence[str]) -> bool:
        return any(all(patch.given.get(name) == 0 for name in channels) for patch in self._spec.boundaries.values())

    def has_long_steps(self) -> bool:
        """Whether a frame differs so much from the one before it that a model should not start from that."""
        source, changes = self._source, []
        columns = [source.channels.index(name) for name in self._spec.fields]
        for case in announced(self._few, "comparing frames", "cases"):
            for step in evenly(source.num_frames(case) - 1, _FRAMES_LOOKED_AT):
                frames = (source.frame(case, step + later) for later in (0, 1))
                before, after = (frame[thinned_rows(len(frame))][:, columns].double().numpy() for frame in frames)
                varies = after.var(axis=0) > 0
                changes += (np.square(after - before).mean(axis=0)[varies] / after.var(axis=0)[varies]).tolist()
        return bool(changes) and bool(np.median(changes) > _LONG_STEP)

    def mirrors(self) -> list[str]:
        """The axes across which a flow's fixed boundaries and their values are their own mirror image.

        Only for a velocity and a pressure alone. A temperature or a phase may feel gravity, which no file shows.
        """
        spec = self._spec
        is_plain = set(spec.fields) <= {*spec.velocity_fields, pressure_among(spec.fields)} and not spec.given_channels
        patches = list(spec.boundaries.values())
        if not (is_plain and len(spec.velocity_fields) == spec.ndim and any(patch.facets for patch in patches)):
            return []
        if any(FROM_FILES in patch.given.values() or (patch.role != "wall" and not patch.facets) for patch in patches):
            return []
        return [
            "xyz"[axis]
            for axis, across in enumerate(spec.velocity_fields)
            if abs(self._means[across]) < _LOPSIDED
            and all(patch.given.get(across, 0) == 0 for patch in patches)
            and all(self._is_own_image(patch, axis) for patch in patches if patch.facets)
        ]

    def _is_own_image(self, patch: Patch, axis: int) -> bool:
        """Together with the boundaries that are like it, as a channel's top is with its bottom."""
        like = [own for own in self._spec.boundaries.values() if (own.role, own.given) == (patch.role, patch.given)]
        corners = np.array([facet for own in like for facet in own.facets])
        vectors = np.array([vector for own in like for vector in own.vectors])
        cells, signs = np.arange(len(corners)), np.where(np.arange(self._spec.ndim) == axis, -1, 1)
        surface = Surface(corners=corners, vectors=vectors, cells=cells, pieces=0 * cells)
        # The centres of the outermost cells span the domain only to within a cell, so the boundaries give its middle.
        every = np.concatenate(
            [np.array(patch.facets)[..., axis].ravel() for patch in self._spec.boundaries.values() if patch.facets]
        )
        image = corners * signs + (signs < 0) * (every.min() + every.max())
        return are_alike([surface, replace(surface, corners=image, vectors=vectors * signs)])

    def _has_fixed_cells(self) -> bool:
        source = self._source
        if any(each.name == MESH_DISPLACEMENT for each in source.fields):
            return False
        mesh = mesh_to_draw(partial(source.mesh, self._few[0]))
        return mesh is not None and missing_dimensions(mesh) == 0

    def _given_on(self, name: str) -> Given:
        """A value that the solver computes must never be among these, or the model would be told its future."""
        region, given = self._source.regions[name], Given()
        for field, channels in self._spec.grouped(self._spec.fields).items():
            if not set(channels) <= set(region.channels):
                continue
            values, parameters = self._samples(region, channels)
            tolerance = _ROUNDING * max(self._sizes[channel] for channel in channels)
            formulas = [
                _formula([own[..., at] for own in values], parameters, tolerance) for at in range(len(channels))
            ]
            if None not in formulas:
                given[field] = formulas if len(formulas) > 1 else formulas[0]
                continue
            is_constant = all(np.ptp(own, axis=0).max() <= tolerance for own in values)
            is_driven = region.role in ("inlet", "wall") and all(_keeps_its_profile(own, tolerance) for own in values)
            if is_constant or is_driven:
                given[field] = FROM_FILES
        # A solver is given the pressure or the velocity. Where both look given, the flow is too plain to tell which.
        if given.get(pressure := pressure_among(self._spec.fields) or "") == FROM_FILES and len(given) > 1:
            del given[pressure]
        return given

    def _samples(self, region: Source, channels: Sequence[str]) -> tuple[list[Doubles], dict[str, Doubles]]:
        """[frames, n, k] for each of a few cases, and the parameters at all those frames, one case after the other."""
        columns, values, rows = [region.channels.index(each) for each in channels], [], []
        for case in self._few:
            try:
                # A first frame may hold the initial values that the user wrote, and not the solver's.
                steps = [step + 1 for step in evenly(region.num_frames(case) - 1, _FRAMES_LOOKED_AT)]
                values.append(
                    np.stack([region.frame(case, step)[:, columns].double().numpy() for step in steps or [0]])
                )
            except MissingRegion:
                continue
            rows += [self._source.parameters_at(case, step) for step in steps or [0]]
        return values, {name: np.array([row[name] for row in rows]) for name in self._read}


def _formula(values: Sequence[Doubles], parameters: dict[str, Doubles], tolerance: float) -> str | float | None:
    """A number, or a multiple of a parameter, that ``values`` [frames, n] are in all cases."""
    if any(np.ptp(own, axis=1).max() > tolerance for own in values):
        return None
    means = np.concatenate([own.mean(axis=1) for own in values])
    if np.ptp(means) <= tolerance:
        return 0 if np.abs(means).max() <= tolerance else float(f"{means.mean():.6g}")
    for name, own in parameters.items():
        factor = float(f"{own @ means / max(own @ own, 1e-300):.6g}")
        if np.abs(factor * own - means).max() <= 2 * tolerance:
            return written_name(name) if abs(factor - 1) < 2 * _ROUNDING else f"{factor:g} * {written_name(name)}"
    return None


def _keeps_its_profile(values: Doubles, tolerance: float) -> bool:
    """Whether ``values`` [frames, n, k] are one profile times a signal. What a solver computes is not so tidy."""
    if len(values) < 3 or values.shape[1] < 3:
        return False
    strengths = np.linalg.svd(values.reshape(len(values), -1), compute_uv=False)
    return bool(strengths[1] <= tolerance * values.size**0.5 / 10)
