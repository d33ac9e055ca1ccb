"""A trained model in one file: safetensors, with everything but the weights as JSON in its header."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from eddyform.batch.preparation import HoldTimestep, Preparation, SetSearch, Step, node_of
from eddyform.batch.supernodes import PickSupernodes
from eddyform.core.atomic import write_files
from eddyform.core.errors import CheckpointError

FORMAT_VERSION = 2
_HEADER = "eddyform"
_ADDED_WITHIN_VERSION_1 = {"supernode_selection": "uniform", "unrolled_in_latent": False}
_PLAIN = ("architecture", "spec", "layout", "origin")


@dataclass(frozen=True, kw_only=True)
class Export:
    """A trained model, and all that is needed to use it.

    Attributes:
        architecture: The ``model:`` node without what only training needs.
        spec: The training set's ``DataSpec``, as a mapping.
        latent_rollouts: It had the reconstruction terms, which keep a rollout in its tokens meaningful.
        unrolled_in_latent: It was trained on such rollouts, so they are what it does best.
        layout: How the training set's files were read, with their format.
        origin: The ``run``, the ``checkpoint`` and its ``update``.
        weights: A state dict for each part, by its path in the model.
    """

    architecture: dict[str, Any]
    spec: dict[str, Any]
    preparation: Preparation
    latent_rollouts: bool
    unrolled_in_latent: bool
    layout: dict[str, Any] | None
    origin: dict[str, Any]
    weights: dict[str, dict[str, Tensor]]


def write_export(path: Path, export: Export) -> None:
    # Copies, because safetensors refuses tensors that share memory.
    tensors = {
        f"{part}/{name}": value.clone(memory_format=torch.contiguous_format)
        for part, weights in export.weights.items()
        for name, value in weights.items()
    }
    header = {key: getattr(export, key) for key in _PLAIN} | {"weights": list(export.weights)}
    header |= {"preparation": export.preparation.as_dict(), "regime": _regime(export)}
    text = json.dumps(header | {"format_version": FORMAT_VERSION, "sha256": _digest(tensors)})
    try:
        write_files({path: lambda file: file.write(safetensors.torch.save(tensors, {_HEADER: text}))})
    except OSError as error:
        raise CheckpointError(f"cannot write {path}: {error.strerror}. Choose another place.") from error


def read_export(path: Path) -> Export:
    remedy = "Give a run folder, or a file from eddyform export."
    try:
        with safetensors.safe_open(path, "pt") as file:
            header = json.loads((file.metadata() or {})[_HEADER])
            tensors = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118 (it is not a dict)
        if (version := header["format_version"]) > FORMAT_VERSION:
            raise CheckpointError(f"{path} has format version {version}. Upgrade eddyform to read it.")
        if header["sha256"] != _digest(tensors):
            raise CheckpointError(f"the weights in {path} are damaged. Copy or export it again.")
        weights: dict[str, dict[str, Tensor]] = {part: {} for part in header["weights"]}
        for key, value in tensors.items():
            part, _, name = key.partition("/")
            weights[part][name] = value
        regime = _ADDED_WITHIN_VERSION_1 | header["regime"]
        return Export(
            **{key: header[key] for key in _PLAIN},
            preparation=Preparation.from_dict(header["preparation"])
            if version > 1
            else _migrated(regime, header["spec"]),
            latent_rollouts=regime["latent_rollouts"],
            unrolled_in_latent=regime["unrolled_in_latent"],
            weights=weights,
        )
    except FileNotFoundError:
        raise CheckpointError(f"{path} does not exist. {remedy}") from None
    except (safetensors.SafetensorError, OSError, KeyError, TypeError, ValueError) as error:
        raise CheckpointError(f"{path} is cut short, or is not an exported model. {remedy}") from error


def _regime(export: Export) -> dict[str, Any]:
    """The summary that version 1 had in place of a preparation. Programs that read the header may rely on it."""
    search, supernodes, held = map(export.preparation.settings_of, ("search", "supernodes", "hold_timestep"))
    return {
        "supernodes": supernodes.get("num_supernodes"),
        "supernode_selection": supernodes.get("selection", "uniform"),
        "radius": search.get("radius"),
        "max_neighbours": search.get("max_neighbors"),
        "selection": search.get("selection", "uniform"),
        "nearest": search.get("num_nearest"),
        "constant_timestep": bool(held),
        "latent_rollouts": export.latent_rollouts,
        "unrolled_in_latent": export.unrolled_in_latent,
    }


def _migrated(regime: Mapping[str, Any], spec: Mapping[str, Any]) -> Preparation:
    """The preparation of an export of version 1."""
    steps: list[Step] = []
    if radius := regime["radius"] or spec["radius"]:
        limits = {"max_neighbors": regime["max_neighbours"], "num_nearest": regime["nearest"]}
        steps.append(SetSearch(radius=radius, selection=regime["selection"], **limits))
    if regime["supernodes"]:
        steps.append(PickSupernodes(num_supernodes=regime["supernodes"], selection=regime["supernode_selection"]))
    if regime["constant_timestep"]:
        steps.append(HoldTimestep())
    return Preparation(steps=[node_of(step) for step in steps], scores_by_index=True)


def _digest(tensors: Mapping[str, Tensor]) -> str:
    digest = hashlib.sha256()
    for name in sorted(tensors):
        digest.update(tensors[name].reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()
