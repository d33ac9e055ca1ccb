"""A trained model in one file: safetensors, with everything but the weights as JSON in its header."""

import hashlib
import json
import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from eddyform.batch.preparation import HoldTimestep, Preparation, SetSearch, Step, node_of
from eddyform.batch.spec import DataSpec
from eddyform.batch.supernodes import PickSupernodes
from eddyform.core.errors import CheckpointError, ConfigError
from eddyform.files.atomic import write_files
from eddyform.quantities.declared import Quantities

logger = logging.getLogger(__name__)

FORMAT_VERSION = 4
CALIBRATION_VERSION = 1
_HEADER = "eddyform"
_ADDED_WITHIN_VERSION_1 = {"supernode_selection": "uniform", "unrolled_in_latent": False}
_PLAIN = ("architecture", "spec", "layout", "origin")
_ORIGIN = ("run", "checkpoint", "average", "update")
_DAMAGE = (safetensors.SafetensorError, OSError, AttributeError, LookupError, TypeError, ValueError)
_KNOWN, _PEER = "(known cases)/", "(peer {})"


@dataclass(frozen=True, kw_only=True)
class Calibration:
    """What ``eddyform calibrate`` adds to a model.

    Attributes:
        intervals: The fields of ``Intervals``.
        known_cases: What novelty is measured against.
        peers: The other models of an ensemble, which have the same data and preparation as the first.
    """

    intervals: dict[str, Any]
    known_cases: dict[str, Tensor]
    peers: "Sequence[Export]"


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
    calibration: Calibration | None = None


def write_export(path: Path, export: Export) -> None:
    header = {key: getattr(export, key) for key in _PLAIN} | {"weights": list(export.weights)}
    header |= {"preparation": export.preparation.as_dict(), "regime": _regime(export)}
    if export.calibration is None:
        _write(path, header, _tensors_of(export), FORMAT_VERSION)
    else:
        described, tensors = _flattened(export.calibration)
        _write(path, header | {"calibration": described}, _tensors_of(export) | tensors, FORMAT_VERSION)


def read_export(path: Path) -> Export:
    remedy = "Give a run folder, or a file from eddyform export."
    try:
        header, tensors = _read(path, FORMAT_VERSION)
        regime = _ADDED_WITHIN_VERSION_1 | header["regime"]
        export = Export(
            **{key: header[key] for key in _PLAIN},
            preparation=Preparation.from_dict(header["preparation"])
            if header["format_version"] > 1
            else _migrated(regime, header["spec"]),
            latent_rollouts=regime["latent_rollouts"],
            unrolled_in_latent=regime["unrolled_in_latent"],
            weights={part: _under(f"{part}/", tensors) for part in header["weights"]},
        )
        with explaining_damage(str(path)):
            Quantities(DataSpec.from_dict(export.spec))
            if lacking := [key for key in _ORIGIN if key not in export.origin]:
                raise KeyError(lacking[0])
        return _calibrated(export, header["calibration"], tensors) if "calibration" in header else export
    except FileNotFoundError:
        raise CheckpointError(f"{path} does not exist. {remedy}") from None
    except _DAMAGE as error:
        raise CheckpointError(f"{path} is cut short, or is not an exported model. {remedy}") from error


@contextmanager
def explaining_damage(name: str) -> Iterator[None]:
    """Blame the stored model of this ``name`` for a failure to build what it describes."""
    try:
        yield
    except (ConfigError, *_DAMAGE) as error:
        cause = error.problems[0] if isinstance(error, ConfigError) else f"{type(error).__name__}: {error}"
        remedy = "Export it again, or upgrade eddyform if a newer one wrote it."
        raise CheckpointError(f"{name} describes a model that cannot be built ({cause}). {remedy}") from error


def write_calibration(path: Path, export: Export) -> None:
    """That of ``export`` alone, for a run folder, which has the weights already."""
    assert export.calibration is not None
    described, tensors = _flattened(export.calibration)
    _write(
        path,
        described | {"of_weights": _digest(_tensors_of(export)), "origin": export.origin},
        tensors,
        CALIBRATION_VERSION,
    )


def with_calibration(export: Export, path: Path) -> Export:
    """``export`` with the calibration at ``path``, if that is of these weights."""
    try:
        header, tensors = _read(path, CALIBRATION_VERSION)
        if header["of_weights"] == _digest(_tensors_of(export)):
            return _calibrated(export, header, tensors)
        origin = header["origin"]
        which = " ".join(filter(None, (origin["checkpoint"], origin["average"])))
        fitted = f"{path} is for other weights: '{which}' at update {origin['update']}"
    except _DAMAGE as error:
        raise CheckpointError(f"{path} is damaged. Run eddyform calibrate again, or remove it.") from error
    logger.warning(f"{fitted}. These have no intervals. Choose those, or run eddyform calibrate again")
    return export


def peers_in(path: Path) -> list[str]:
    """The other runs of the ensemble in a run folder's calibration."""
    try:
        return [peer["origin"]["run"] for peer in _read(path, CALIBRATION_VERSION)[0]["peers"]]
    except _DAMAGE as error:
        raise CheckpointError(f"{path} is damaged. Run eddyform calibrate again, or remove it.") from error


def _tensors_of(export: Export, prefix: str = "") -> dict[str, Tensor]:
    return {f"{prefix}{part}/{name}": value for part, own in export.weights.items() for name, value in own.items()}


def _under(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): value for name, value in tensors.items() if name.startswith(prefix)}


def _flattened(calibration: Calibration) -> tuple[dict[str, Any], dict[str, Tensor]]:
    tensors = {_KNOWN + name: value for name, value in calibration.known_cases.items()}
    peers = []
    for number, peer in enumerate(calibration.peers):
        tensors |= _tensors_of(peer, _PEER.format(number))
        peers.append({"architecture": peer.architecture, "origin": peer.origin, "weights": list(peer.weights)})
    return {"intervals": calibration.intervals, "peers": peers}, tensors


def _calibrated(export: Export, described: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> Export:
    peers = [
        replace(
            export,
            architecture=peer["architecture"],
            origin=peer["origin"],
            weights={part: _under(f"{_PEER.format(number)}{part}/", tensors) for part in peer["weights"]},
        )
        for number, peer in enumerate(described["peers"])
    ]
    calibration = Calibration(intervals=described["intervals"], known_cases=_under(_KNOWN, tensors), peers=peers)
    return replace(export, calibration=calibration)


def _write(path: Path, header: Mapping[str, Any], tensors: Mapping[str, Tensor], version: int) -> None:
    # Copies, because safetensors refuses tensors that share memory.
    copies = {name: value.clone(memory_format=torch.contiguous_format) for name, value in tensors.items()}
    text = json.dumps({**header, "format_version": version, "sha256": _digest(copies)})
    try:
        write_files({path: lambda file: file.write(safetensors.torch.save(copies, {_HEADER: text}))})
    except OSError as error:
        raise CheckpointError(f"cannot write {path}: {error.strerror}. Choose another place.") from error


def _read(path: Path, newest: int) -> tuple[dict[str, Any], dict[str, Tensor]]:
    with safetensors.safe_open(path, "pt") as file:
        header = json.loads((file.metadata() or {})[_HEADER])
        tensors = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118 (it is not a dict)
    if (version := header["format_version"]) > newest:
        raise CheckpointError(f"{path} has format version {version}. Upgrade eddyform to read it.")
    if header["sha256"] != _digest(tensors):
        raise CheckpointError(f"the weights in {path} are damaged. Copy or export it again.")
    return header, tensors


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
        digest.update(tensors[name].contiguous().reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()
