"""Keeping the units of an earlier model for all that new data has in common with it."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import torch

from eddyform.batch.spec import DataSpec
from eddyform.cases.conforming import warn_of_another_step
from eddyform.core.errors import SettingError
from eddyform.fields.normalizer import Normalizer

logger = logging.getLogger(__name__)

Moments = dict[str, tuple[float, float]]
"""The mean and the deviation, by channel."""

_MARGIN = 0.1  # of the longest side: how far the cases may reach beyond the earlier domain, before that grows


def in_place_of(spec: DataSpec, earlier: DataSpec) -> DataSpec:
    """Return ``spec``, which was fitted to new cases, with positions and parameters in the ``earlier`` units."""
    if spec.ndim != earlier.ndim or bool(spec.history) != bool(earlier.history) or earlier.motion:
        problem = f"holds {_called(spec)}, and the model to fine-tune is for {_called(earlier)}"
        raise SettingError("path", f"{problem}. Start from another model, or from none.")
    _require_same_unit("its lengths", spec.stated_units.length, earlier.stated_units.length)
    for name, unit in spec.stated_units.parameters.items():
        _require_same_unit(name, unit, earlier.stated_units.parameters.get(name))
    corners = earlier.place(spec.physical_bounds().T).double().T
    old = torch.tensor(earlier.bounds, dtype=torch.float64)
    both = torch.stack([old[:, 0].minimum(corners[:, 0]), old[:, 1].maximum(corners[:, 1])], dim=1)
    has_grown = (both - old).abs().max() > _MARGIN * earlier.extent
    if has_grown:
        now, then = (float(data.physical_bounds().diff(dim=1).max()) for data in (spec, earlier))
        logger.warning(f"the cases reach beyond those of the earlier model: they span {now:.4g}, and those {then:.4g}")
    warn_of_another_step(earlier, "the new data", spec.time_step)
    of_parameters = _moments(earlier.parameter_normalizer, earlier.parameters)
    return replace(
        spec,
        bounds=tuple(map(tuple, both.tolist())) if has_grown else earlier.bounds,
        position_normalizer=earlier.position_normalizer,
        axes=earlier.axes,
        space=spec.space.in_units_of(earlier.space),
        parameter_normalizer=_keeping(of_parameters, spec.parameter_normalizer, spec.parameters),
    )


def with_units_of(spec: DataSpec, earlier: DataSpec) -> DataSpec:
    """Return the finished ``spec`` with the normalisation that ``earlier`` has for its fields, results and walls."""
    walls = spec.walls
    if walls is not None and earlier.walls is not None:
        of_the_files = ("regions", "apart", "axes", "is_surface", "has_points_on_walls")
        of_the_shapes = ("openness", "are_closed", "medium", "asymmetries")
        walls = replace(earlier.walls, **{name: getattr(walls, name) for name in (*of_the_files, *of_the_shapes)})
    regions = {}
    for name, region in spec.regions.items():
        region = _with_fields_of(region, earlier.regions[name]) if name in earlier.regions else region
        regions[name] = region if region.walls is None else replace(region, walls=walls)
    shared = [name for name in spec.typical_results if name in earlier.typical_results]
    alike = _in_the_same_units(shared, spec, earlier, of_results=True)
    results = spec.typical_results | {name: earlier.typical_results[name] for name in alike}
    shape_law = spec.shape_law or earlier.shape_law  # few new cases may not show it
    spec = replace(_with_fields_of(spec, earlier), inner_parameters=spec.inner_parameters or earlier.inner_parameters)
    return replace(spec, walls=walls, regions=regions, typical_results=results, shape_law=shape_law)


def _with_fields_of(spec: DataSpec, earlier: DataSpec) -> DataSpec:
    for name, unit in spec.stated_units.fields.items():
        _require_same_unit(name, unit, earlier.stated_units.fields.get(name))
    alike = _in_the_same_units([name for name in spec.fields if name in earlier.fields], spec, earlier)
    moments = _moments(earlier.normalizer, earlier.fields)
    held = {channel for clamp in spec.clamps for channel in clamp.channels}
    is_exact = all(moments[name][0] == 0 for name in held.intersection(alike))  # A clamp needs the mean 0.
    of_inputs = _moments(earlier.input_normalizer, earlier.input_fields)
    normalizer = _keeping({name: moments[name] for name in alike}, spec.normalizer, spec.fields)
    return replace(
        spec,
        normalizer=replace(earlier.normalizer, mean=normalizer.mean, std=normalizer.std),  # with the earlier clamp
        input_normalizer=_keeping(of_inputs, spec.input_normalizer, spec.input_fields),
        clamps=spec.clamps if is_exact else (),
    )


def _in_the_same_units(names: Sequence[str], spec: DataSpec, earlier: DataSpec, of_results: bool = False) -> list[str]:
    def units(of: DataSpec, name: str) -> tuple[str | None, str | None]:
        if of_results:
            return of.result_references.get(name), of.result_scales.get(name)
        return of.references.get(name), of.scales_with_loads.get(name)

    alike = [name for name in names if units(spec, name) == units(earlier, name)]
    for name in names:
        if name not in alike:
            reference, scale = units(earlier, name)
            had = f"the scale {scale or 'none'}" + (f" and the reference {reference}" if reference else "")
            logger.warning(f"{name} had {had} in the model to fine-tune, so it is normalised anew")
    return alike


def _moments(normalizer: Normalizer, names: Sequence[str]) -> Moments:
    if not (normalizer.mean and normalizer.std):
        return dict.fromkeys(names, (0.0, 1.0))
    return {name: (normalizer.mean[place], normalizer.std[place]) for place, name in enumerate(names)}


def _keeping(earlier: Moments, fitted: Normalizer, names: Sequence[str]) -> Normalizer:
    moments = _moments(fitted, names) | earlier
    kept = [moments[name] for name in names]
    return replace(fitted, mean=tuple(mean for mean, _ in kept), std=tuple(std for _, std in kept))


def _require_same_unit(what: str, unit: str | None, earlier: str | None) -> None:
    if unit and earlier and unit != earlier:
        problem = f"has {what} in {unit}, and the model to fine-tune in {earlier}"
        raise SettingError("path", f"{problem}. Export it in the same units.")


def _called(spec: DataSpec) -> str:
    if spec.motion:
        return f"particles in {spec.ndim}D"
    return f"{'fields in time' if spec.history else 'steady fields'} in {spec.ndim}D"
