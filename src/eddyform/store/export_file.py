"""A trained model in one file: safetensors, with everything but the weights as JSON in its header."""

import hashlib
import json
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from eddyform.batch.preparation import Preparation
from eddyform.batch.spec import CaseDigests, DataSpec, with_tuples
from eddyform.core.errors import CheckpointError, ConfigError
from eddyform.datasets.digests import joined
from eddyform.files.atomic import write_files
from eddyform.quantities.declared import Quantities
from eddyform.store.migrations import CALIBRATION_VERSION, EXPORT_VERSION, Stored, upgrade_calibration, upgrade_export

logger = logging.getLogger(__name__)

_HEADER = "eddyform"
_PLAIN_KEYS = ("architecture", "spec", "layout", "origin")
_REGIME_KEYS = ("latent_rollouts", "unrolled_in_latent")
_ORIGIN_KEYS = ("run", "checkpoint", "average", "update")
_DAMAGE = (safetensors.SafetensorError, OSError, AttributeError, LookupError, TypeError, ValueError)
_KNOWN_PREFIX, _PEER_PREFIX, _FOLD_PREFIX = "(known cases)/", "(peer {})", "(fold {})"


@dataclass(frozen=True, kw_only=True)
class Calibration:
    """What ``eddyform calibrate`` adds to a model.

    Attributes:
        intervals: The fields of ``Intervals``.
        known_cases: What novelty is measured against.
        peers: The other models of an ensemble, which have the same data and preparation as the first.
        answers: The fields of ``BestAnswers``.
        committee: The weights of the folds that answer together with the model, whose architecture they have.
            A POD has one, its fit to all cases, which answers alone.
            Those of a POD are one fit to all cases, which answers in its place.
        trained_on: The further cases that the folds have been trained on.
    """

    intervals: dict[str, Any]
    known_cases: dict[str, Tensor]
    peers: "Sequence[Export]"
    answers: dict[str, Any] | None = None
    committee: Sequence[dict[str, dict[str, Tensor]]] = ()
    trained_on: Sequence[CaseDigests] = ()


@dataclass(frozen=True, kw_only=True)
class Export:
    """A trained model, and all that is needed to use it.

    Attributes:
        architecture: The ``model:`` node without what only training needs.
        spec: The training set's ``DataSpec``, as a mapping.
        latent_rollouts: It had the reconstruction terms, which keep a rollout in its tokens meaningful.
        unrolled_in_latent: It was trained on such rollouts, so they are what it does best.
        layout: How the training set's files were read, with their format.
        origin: The ``run``, the ``checkpoint``, the ``average`` and the ``update`` of the weights.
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
    header = {key: getattr(export, key) for key in _PLAIN_KEYS}
    header["weights"] = list(export.weights)
    header["preparation"] = asdict(export.preparation)
    header["regime"] = {key: getattr(export, key) for key in _REGIME_KEYS}
    tensors = _flat_weights(export.weights)
    if export.calibration is not None:
        header["calibration"], calibration_tensors = _flat_calibration(export.calibration)
        tensors |= calibration_tensors
    _write(path, header, tensors, EXPORT_VERSION)


def read_export(path: Path) -> Export:
    remedy = "Give a run folder, or a file from eddyform export."
    try:
        header, tensors = _read(path, upgrade_export)
        export = Export(
            **{key: header[key] for key in _PLAIN_KEYS},
            **{key: header["regime"][key] for key in _REGIME_KEYS},
            preparation=Preparation(**header["preparation"]),
            weights={part: _with_prefix(f"{part}/", tensors) for part in header["weights"]},
        )
        with explaining_damage(str(path)):
            Quantities(DataSpec.from_dict(export.spec))
            if missing := [key for key in _ORIGIN_KEYS if key not in export.origin]:
                raise KeyError(missing[0])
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
    """Write only the calibration of ``export``. This is for a run folder, which has the weights already."""
    assert export.calibration is not None
    header, tensors = _flat_calibration(export.calibration)
    header |= {"of_weights": _digest(_flat_weights(export.weights)), "origin": export.origin}
    _write(path, header, tensors, CALIBRATION_VERSION)


def with_calibration(export: Export, path: Path) -> Export:
    """Return ``export`` with the calibration at ``path``, if that was made for these weights."""
    with _explaining_damaged_calibration(path):
        header, tensors = _read(path, upgrade_calibration)
        if header["of_weights"] == _digest(_flat_weights(export.weights)):
            return _calibrated(export, header, tensors)
        origin = header["origin"]
        checkpoint = " ".join(filter(None, (origin["checkpoint"], origin["average"])))
        mismatch = f"{path} is for other weights: '{checkpoint}' at update {origin['update']}"
    logger.warning(f"{mismatch}. These have no intervals. Choose those, or run eddyform calibrate again")
    return export


def peers_in(path: Path) -> list[str]:
    """Return the other runs of the ensemble in a run folder's calibration."""
    with _explaining_damaged_calibration(path):
        header, _ = _read(path, upgrade_calibration)
        return [peer["origin"]["run"] for peer in header["peers"]]


@contextmanager
def _explaining_damaged_calibration(path: Path) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        raise CheckpointError(f"{path} is damaged. Run eddyform calibrate again, or remove it.") from error


def _flat_weights(weights: Mapping[str, Mapping[str, Tensor]], prefix: str = "") -> dict[str, Tensor]:
    return {f"{prefix}{part}/{name}": value for part, state in weights.items() for name, value in state.items()}


def _with_prefix(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): value for name, value in tensors.items() if name.startswith(prefix)}


def _flat_calibration(calibration: Calibration) -> tuple[Stored, dict[str, Tensor]]:
    tensors = {_KNOWN_PREFIX + name: value for name, value in calibration.known_cases.items()}
    peers = []
    for number, peer in enumerate(calibration.peers):
        tensors |= _flat_weights(peer.weights, _PEER_PREFIX.format(number))
        peers.append({"architecture": peer.architecture, "origin": peer.origin, "weights": list(peer.weights)})
    for number, weights in enumerate(calibration.committee):
        tensors |= _flat_weights(weights, _FOLD_PREFIX.format(number))
    header = {key: getattr(calibration, key) for key in ("intervals", "answers", "trained_on")}
    return header | {"peers": peers, "committee": len(calibration.committee)}, tensors


def _calibrated(export: Export, header: Stored, tensors: Mapping[str, Tensor]) -> Export:
    def weights_of(prefix: str, parts: Iterable[str]) -> dict[str, dict[str, Tensor]]:
        return {part: _with_prefix(f"{prefix}{part}/", tensors) for part in parts}

    if trained_on := with_tuples(header["trained_on"]):
        export = replace(
            export, spec=export.spec | {"trained_on": joined(with_tuples(export.spec["trained_on"]), trained_on)}
        )
    peers = []
    for number, peer in enumerate(header["peers"]):
        weights = weights_of(_PEER_PREFIX.format(number), peer["weights"])
        peers.append(replace(export, architecture=peer["architecture"], origin=peer["origin"], weights=weights))
    calibration = Calibration(
        intervals=header["intervals"],
        known_cases=_with_prefix(_KNOWN_PREFIX, tensors),
        peers=peers,
        answers=header["answers"],
        committee=[weights_of(_FOLD_PREFIX.format(number), export.weights) for number in range(header["committee"])],
        trained_on=trained_on,
    )
    return replace(export, calibration=calibration)


def _write(path: Path, header: Stored, tensors: Mapping[str, Tensor], version: int) -> None:
    # Copies, because safetensors refuses tensors that share memory.
    copies = {name: value.clone(memory_format=torch.contiguous_format) for name, value in tensors.items()}
    text = json.dumps({**header, "format_version": version, "sha256": _digest(copies)})
    try:
        write_files({path: lambda file: file.write(safetensors.torch.save(copies, {_HEADER: text}))})
    except OSError as error:
        raise CheckpointError(f"cannot write {path}: {error.strerror}. Choose another place.") from error


def _read(path: Path, upgrade: Callable[[Stored, Path], Stored]) -> tuple[Stored, dict[str, Tensor]]:
    with safetensors.safe_open(path, "pt") as file:
        header = upgrade(json.loads((file.metadata() or {})[_HEADER]), path)
        tensors = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118 (it is not a dict)
    if header["sha256"] != _digest(tensors):
        raise CheckpointError(f"the weights in {path} are damaged. Copy or export it again.")
    return header, tensors


def _digest(tensors: Mapping[str, Tensor]) -> str:
    digest = hashlib.sha256()
    for name in sorted(tensors):
        digest.update(tensors[name].contiguous().reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()
