"""Opening the files of new cases, in the names, axes and units that a model knows."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from eddyform.batch.spec import DataSpec
from eddyform.cases.conforming import in_units_of, with_names_of
from eddyform.core.errors import DataError
from eddyform.fields.types import MESH_DISPLACEMENT, Field
from eddyform.geometry.mesh import Mesh
from eddyform.inference.inputs.starts import needed_channels
from eddyform.sources.coordinates import spanned_axes
from eddyform.sources.layout import Layout
from eddyform.sources.memory import LazyMapping
from eddyform.sources.opening import detect_format, open_source, open_with_fields
from eddyform.sources.registry import FORMATS, MAY_BE_FLAT
from eddyform.sources.source import Source, SourceView


class _InAxes(SourceView):
    """A source that was read with three coordinates, in those of them that are ``axes``."""

    def __init__(self, source: Source, axes: tuple[int, ...]) -> None:
        super().__init__(source)
        self._axes = axes

    def positions(self, case: str) -> Tensor:
        positions = self._source.positions(case)
        if len(positions) > 1 and (extra := set(spanned_axes(positions.numpy())) - set(self._axes)):
            known = ", ".join("xyz"[axis] for axis in self._axes)
            raise DataError(f"{self.origin} extends along {'xyz'[min(extra)]}, and the model knows only {known}.")
        return positions[:, list(self._axes)]

    def grid(self, case: str) -> None:
        return None

    def mesh(self, case: str) -> Mesh | None:
        mesh = self._source.mesh(case)
        return mesh and replace(mesh, axes=self._axes)


class _AtRest(SourceView):
    """A source whose mesh has not moved, such as an unsolved case, for a model that knows of meshes that move."""

    def __init__(self, source: Source, channels: tuple[str, ...]) -> None:
        super().__init__(source)
        self.fields += (Field(MESH_DISPLACEMENT, channels, "vector"),)

    def frame(self, case: str, step: int) -> Tensor:
        return torch.nn.functional.pad(self._source.frame(case, step), (0, len(self.fields[-1].channels)))


def _open(path: Path, layout: Layout | None, spec: DataSpec) -> Source:
    source = open_with_fields(path, layout, (*spec.fields, *spec.given_channels), targets_optional=True)
    channels = spec.grouped((*spec.fields, *spec.input_fields)).get(MESH_DISPLACEMENT)
    has_motion = any(field.name == MESH_DISPLACEMENT for field in source.fields)
    return _AtRest(source, channels) if channels and not has_motion else source


def fitting_layout(path: Path, learnt: Layout | None, spec: DataSpec, needed: Sequence[str]) -> Layout | None:
    """Return the training set's layout, as far as it suits ``path`` and finds the channels that are ``needed``."""
    format = _format(path)
    # Files of a variant, such as MATLAB's, may have been read as the plain format.
    if learnt is None or (format is not None and learnt.format not in (format, FORMATS[format].variant_of)):
        return None
    for files in dict.fromkeys((learnt.files, None)):
        with suppress(DataError):
            if not _missing(_open(path, replace(learnt, files=files, first_frame=None), spec), spec, needed):
                return replace(learnt, files=files)
    return learnt if learnt.regions else None  # Only a layout finds regions, and opening says what else is missing.


def open_inputs(path: Path, spec: DataSpec, layout: Layout | None, optional_regions: Sequence[str] = ()) -> Source:
    """Open the cases at ``path``. The further regions that are optional are left out unless they are whole."""
    full_spec, spec = spec, _without_regions(spec, optional_regions)
    source = _open(path, layout, spec)
    ndim = source.positions(source.cases[0]).shape[1]
    is_flat = ndim < 3 and _format(path) in MAY_BE_FLAT
    if is_flat and (ndim < spec.ndim or _missing(source, spec, needed_channels(spec))):
        # What was dropped for being flat, a coordinate or a component that is zero, may be just what the model needs.
        whole = _open(path, replace(layout or Layout(), keep_flat_axes=True), spec)
        source = whole if spec.ndim == 3 else _InAxes(whole, spanned_axes(whole.positions(whole.cases[0]).numpy()))
    if missing := _missing(source, spec, needed_channels(spec)):
        has = ", ".join(source.channels) or "no fields"
        raise DataError(f"{path} lacks '{missing[0]}', which the model needs. It has {has}. See --layout.")
    optional = {name: replace(spec, regions={name: full_spec.regions[name]}) for name in optional_regions}
    lacking = [name for name, with_region in optional.items() if _missing(source, with_region, ())]
    spec = _without_regions(full_spec, lacking)
    converted = in_units_of(with_names_of(source, spec), spec)
    if not lacking:
        return converted
    view = SourceView(converted)
    view.regions = LazyMapping(
        {name: partial(converted.regions.__getitem__, name) for name in converted.regions if name not in lacking}
    )
    return view


def _without_regions(spec: DataSpec, names: Sequence[str]) -> DataSpec:
    return replace(spec, regions={name: region for name, region in spec.regions.items() if name not in names})


def open_points(path: Path, axes: tuple[int, ...]) -> Source:
    """Open any geometry, or a bare array of positions. ``axes`` are the coordinates that the model's data spans."""
    layout = Layout(positions="array") if path.suffix == ".npy" else Layout(keep_flat_axes=_format(path) in MAY_BE_FLAT)
    source = open_source(path, layout, targets_optional=True)
    if len(source.cases) > 1:
        raise DataError(f"{path} holds {len(source.cases)} geometries. Give one of them as --queries.")
    return _InAxes(source, axes) if source.positions(source.cases[0]).shape[1] == 3 > len(axes) else source


def _missing(source: Source, spec: DataSpec, needed: Sequence[str]) -> list[str]:
    missing = [name for name in needed if name not in with_names_of(source, spec).channels]
    for name, region in spec.regions.items():
        if name not in source.regions:
            missing.append(f"{name}/positions")
        else:
            missing += [f"{name}/{key}" for key in _missing(source.regions[name], region, region.given_channels)]
    return missing


def _format(path: Path) -> str | None:
    try:
        return detect_format(path)
    except DataError:  # A layout may settle it. If not, opening says why.
        return None
