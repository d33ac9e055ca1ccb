"""Holding a run's data to the units that earlier weights were trained in."""

import math
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from eddyform.batch.spec import NORMALIZERS, DataSpec
from eddyform.core.errors import CheckpointError, Problem
from eddyform.schema.recipe import Recipe
from eddyform.store.checkpoints import Checkpoints
from eddyform.store.export_file import read_export
from eddyform.upt.flow_dataset import lacks_upts_statistics

WITH_UPTS_STATISTICS = "was trained with statistics of UPT's that are not built in. Give those as mean and std."


def takes_units(dataset: Recipe) -> bool:
    """Return whether this kind of dataset can be told its units. Other kinds fix them, or have keys for them."""
    return dataset.names("reference")


def stored_spec(path: Path) -> DataSpec:
    """Return the description of the data that a run folder or an export was trained on."""
    if not path.is_dir():
        return DataSpec.from_dict(read_export(path).spec)
    if (stored := Checkpoints(path / "checkpoints").any_weights().get("spec")) is None:
        raise CheckpointError(f"{path} has no checkpoint that states its units. Name another run, or an export.")
    return DataSpec.from_dict(stored)


def difference_in_units(training: Recipe, spec: DataSpec, payload: Mapping[str, Any], run: Path) -> str | None:
    """If the weights in ``payload`` have other units than ``spec``, say so and how to get those of their ``run``."""
    then, now = payload.get("spec"), asdict(spec)
    if payload and then is None and lacks_upts_statistics(training):  # UPT's files state no units
        return WITH_UPTS_STATISTICS
    if then is None or not (changed := [key for key in NORMALIZERS if not _same(then[key], now[key])]):
        return None
    if takes_units(training):
        remedy = f"To match it, give the training set units_from: {run.resolve()}"
    elif changed == ["normalizer"] and "mean" in training.arguments:
        remedy = f"To match it, give the datasets {_as_keys(then['normalizer'])}."
    else:
        remedy = "Use the data that it was trained on."
    return f"was trained on data normalised differently. {remedy}"


def differences_between(specs: Mapping[str, DataSpec], recipes: Mapping[str, Recipe]) -> list[Problem]:
    """Return what would make a dataset show the model other numbers than the first of ``specs``, its training set."""
    (first_key, first), *others = specs.items()
    expected = asdict(first.normalizer)
    problems = []
    for key, spec in others:
        if spec.periodic_search != first.periodic_search:
            problems.append(Problem(("datasets", key), f"differs from '{first_key}' in periodic_search. Match that."))
        if not _same(expected, asdict(spec.normalizer)):
            remedy = f"Give it {_as_keys(expected)}." if "mean" in recipes[key].arguments else "Give it the same units."
            message = f"is normalised differently from '{first_key}', so its scores would be wrong. {remedy}"
            problems.append(Problem(("datasets", key), message))
    return problems


def _same(then: Mapping[str, Any], now: Mapping[str, Any]) -> bool:
    if then["clamp"] != now["clamp"] or (then["clamp"] is not None and then["clamp_mode"] != now["clamp_mode"]):
        return False
    if len(then["std"] or ()) != len(now["std"] or ()):
        return False
    channels = zip(then["mean"] or (), then["std"] or (), now["mean"] or (), now["std"] or (), strict=True)
    return all(
        math.isclose(mean, new_mean, rel_tol=1e-6, abs_tol=1e-6 * std) and math.isclose(std, new_std, rel_tol=1e-6)
        for mean, std, new_mean, new_std in channels
    )


def _as_keys(normalizer: Mapping[str, Any]) -> str:
    keys = "norm: none, mean: none, std: none"
    if normalizer["mean"] is not None:
        keys = f"mean: {list(normalizer['mean'])}, std: {list(normalizer['std'])}"
    if normalizer["clamp"] is None:
        return f"{keys}, clamp: none"
    return f"{keys}, clamp: {normalizer['clamp']}, clamp_mode: {normalizer['clamp_mode']}"
