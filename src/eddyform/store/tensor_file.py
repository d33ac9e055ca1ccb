"""Reading and writing one ``.th`` file. Reading never runs code from it."""

import pickle
import zipfile
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from eddyform.core.errors import CheckpointError
from eddyform.files.atomic import write_files
from eddyform.store.migrations import CHECKPOINT_VERSION, upgrade_checkpoint


class _UptCounters:
    """Takes the place of the ``Checkpoint`` object that UPT pickles into its EMA files."""


def _upt_allow_list() -> list[Any]:
    """Return the types that UPT's files hold besides tensors: its counters, and NumPy's random state."""
    rebuild = np.zeros(0).__reduce__()[0]
    return [
        (_UptCounters, "utils.checkpoint.Checkpoint"),
        (rebuild, "numpy.core.multiarray._reconstruct"),
        (rebuild, "numpy._core.multiarray._reconstruct"),
        np.ndarray,
        np.dtype,
        type(np.dtype(np.uint32)),
    ]


def write_tensors(files: Mapping[Path, dict[str, Any]]) -> None:
    """Write all of the files or, if the disk refuses, none."""
    versioned = {path: contents | {"format_version": CHECKPOINT_VERSION} for path, contents in files.items()}
    try:
        write_files({path: partial(torch.save, contents) for path, contents in versioned.items()})
    except (OSError, RuntimeError) as error:  # torch reports a failed write as a RuntimeError
        cause = error.__context__ if isinstance(error.__context__, OSError) else error
        raise CheckpointError(
            f"cannot write to {next(iter(files)).parent}: {cause}. Earlier checkpoints are intact."
        ) from error


def read_tensors(path: Path) -> dict[str, Any]:
    try:
        with zipfile.ZipFile(path) as archive:  # torch writes checksums, but does not read them
            if archive.testzip() is not None:
                raise zipfile.BadZipFile
        with torch.serialization.safe_globals(_upt_allow_list()):
            contents = torch.load(path, map_location="cpu", weights_only=True)
    except FileNotFoundError:
        raise CheckpointError(f"{path} does not exist") from None
    except pickle.UnpicklingError as error:
        raise CheckpointError(f"{path} is damaged, or holds objects that could run code when loaded") from error
    except Exception as error:  # a damaged archive can fail anywhere in torch
        raise CheckpointError(f"{path} is damaged or cut short ({type(error).__name__})") from error
    if not isinstance(contents, dict):
        raise CheckpointError(f"{path} is not a checkpoint: it holds a {type(contents).__name__}")
    contents = upgrade_checkpoint(contents, path)
    return {key: vars(value) if isinstance(value, _UptCounters) else value for key, value in contents.items()}
