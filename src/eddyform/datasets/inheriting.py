"""Keeping the units of an earlier model for all that new data has in common with it."""

import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import torch

from eddyform.batch.spec import DataSpec
from eddyform.core.errors import SettingError
from eddyform.fields.normalizer import Normalizer

logger = logging.getLogger(__name__)

_MARGIN = 0.1  # of the longest side: how far the cases may reach beyond the earlier domain, before that grows


def in_place_of(spec: DataSpec, earlier: DataSpec) -> DataSpec:
    """``spec``, which was just fitted to new cases, with the positions and the parameters in the ``earlier`` units."""
    if spec.ndim != earlier.ndim or bool(spec.history) != bool(earlier.history) or earlier.motion:
        problem = f"holds {_called(spec)}, and the model to fine-tune is for {_called(earlier)}"
        raise SettingError("path", f"{problem}. Start from another model, or from none.")
    _require_same_unit("its lengths", spec.stated_units.length, earlier.stated_units.length)
    for name, unit in spec.stated_units.parameters.items():
        _require_same_unit(name, unit, earlier.stated_units.parameters.get(name))
    corners, old = earlier.place(spec.physical_bounds().T).double().T, torch.tensor(earlier.bounds, dtype=torch.float64)
    both = torch.stack([old[:, 0].minimum(corners[:, 0]), old[:, 1].maximum(corners[:, 1])], dim=1)
    has_grown = (both - old).abs().max() > _MARGIN * earlier.extent
    return replace(
        spec,
        bounds=tuple(map(tuple, both.tolist())) if has_grown else earlier.bounds,
        position_normalizer=earlier.position_normalizer,
        axes=earlier.axes,
        space=earlier.space,
        parameter_normalizer=_kept(
            spec.parameter_normalizer, spec.parameters, earlier.parameter_normalizer, earlier.parameters
        ),
    )


def with_units_of(spec: DataSpec, earlier: DataSpec) -> DataSpec:
    """The finished ``spec`` with the normalisation of each field and result that ``earlier`` has, and its walls'."""
    walls = spec.walls
    if walls is not None and earlier.walls is not None:
        of_the_files = ("regions", "axes", "is_surface", "has_points_on_walls", "openness")
        walls = replace(earlier.walls, **{name: getattr(walls, name) for name in of_the_files})
    regions = {
        name: replace(
            _with_fields_of(own, earlier.regions[name]) if name in earlier.regions else own, walls=own.walls and walls
        )
        for name, own in spec.regions.items()
    }
    alike = _with_the_same_scale(
        list(earlier.typical_results), spec.result_scales, earlier.result_scales, spec.typical_results
    )
    results = spec.typical_results | {name: earlier.typical_results[name] for name in alike if name is not None}
    return replace(_with_fields_of(spec, earlier), walls=walls, regions=regions, typical_results=results)


def _with_fields_of(spec: DataSpec, earlier: DataSpec) -> DataSpec:
    for name, unit in spec.stated_units.fields.items():
        _require_same_unit(name, unit, earlier.stated_units.fields.get(name))
    alike = _with_the_same_scale(earlier.fields, spec.scales, earlier.scales, spec.fields)
    return replace(
        spec,
        normalizer=_kept(spec.normalizer, spec.fields, earlier.normalizer, alike),
        input_normalizer=_kept(
            spec.input_normalizer, spec.input_fields, earlier.input_normalizer, earlier.input_fields
        ),
    )


def _with_the_same_scale(
    names: Sequence[str], scales: Mapping[str, str], earlier: Mapping[str, str], wanted: Collection[str]
) -> list[str | None]:
    """The earlier ``names``, with None for each that is not ``wanted`` or is in other natural units now."""
    for name in (name for name in names if name in wanted and scales.get(name) != earlier.get(name)):
        logger.warning(
            f"{name} had the scale {earlier.get(name, 'none')} in the model to fine-tune, so it is normalised anew"
        )
    return [name if name in wanted and scales.get(name) == earlier.get(name) else None for name in names]


def _kept(
    own: Normalizer, names: Sequence[str], earlier: Normalizer, earlier_names: Sequence[str | None]
) -> Normalizer:
    if not (own.mean and own.std and earlier_names):
        return own
    unchanged = (0.0,) * len(earlier_names), (1.0,) * len(earlier_names)
    known = dict(
        zip(earlier_names, zip(earlier.mean or unchanged[0], earlier.std or unchanged[1], strict=True), strict=True)
    )
    means, deviations = zip(
        *(known.get(name, pair) for name, pair in zip(names, zip(own.mean, own.std, strict=True), strict=True)),
        strict=True,
    )
    return replace(earlier, mean=means, std=deviations)


def _require_same_unit(what: str, own: str | None, earlier: str | None) -> None:
    if own and earlier and own != earlier:
        problem = f"has {what} in {own}, and the model to fine-tune in {earlier}"
        raise SettingError("path", f"{problem}. Export it in the same units.")


def _called(spec: DataSpec) -> str:
    return f"{'particles' if spec.motion else 'fields in time' if spec.history else 'steady fields'} in {spec.ndim}D"
