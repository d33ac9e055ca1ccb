"""A trained model in one file: safetensors, with everything but the weights as JSON in its header."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

import safetensors.torch
import torch
from torch import Tensor

from eddyform.core.errors import CheckpointError
from eddyform.store.atomic import write_files

FORMAT_VERSION = 1
_HEADER = "eddyform"


@dataclass(frozen=True, kw_only=True)
class Regime:
    """How a model was given its inputs in training, and so must be given them again.

    Attributes:
        nearest: Neighbours are this many nearest points, whatever the radius.
        constant_timestep: The model was always told that it is timestep 0.
        latent_rollouts: It had the reconstruction terms, which keep a rollout in its tokens meaningful.
        unrolled_in_latent: It was trained on such rollouts, so they are what it does best.
    """

    supernodes: int | None = None
    supernode_selection: Literal["uniform", "spread"] = "uniform"
    radius: float | None = None
    max_neighbours: int | None = None
    selection: Literal["uniform", "nearest"] = "uniform"
    nearest: int | None = None
    constant_timestep: bool = False
    latent_rollouts: bool = False
    unrolled_in_latent: bool = False


@dataclass(frozen=True, kw_only=True)
class Export:
    """
    Attributes:
        architecture: The ``model:`` node without what only training needs.
        spec: The training set's ``DataSpec``, as a mapping.
        layout: How the training set's files were read, with their format.
        origin: The ``run``, the ``checkpoint`` and its ``update``.
        weights: A state dict for each part, by its path in the model.
    """

    architecture: dict[str, Any]
    spec: dict[str, Any]
    regime: Regime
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
    header = vars(export) | {"regime": asdict(export.regime), "weights": list(export.weights)}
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
        plain = {key: header[key] for key in ("architecture", "spec", "layout", "origin")}
        return Export(**plain, regime=Regime(**header["regime"]), weights=weights)
    except FileNotFoundError:
        raise CheckpointError(f"{path} does not exist. {remedy}") from None
    except (safetensors.SafetensorError, OSError, KeyError, TypeError, ValueError) as error:
        raise CheckpointError(f"{path} is cut short, or is not an exported model. {remedy}") from error


def _digest(tensors: Mapping[str, Tensor]) -> str:
    digest = hashlib.sha256()
    for name in sorted(tensors):
        digest.update(tensors[name].reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()
