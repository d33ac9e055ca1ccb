"""The commands as Python functions. They raise ``UserError`` where a command prints it."""

import os
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from eddyform.cluster.placement import Placement
from eddyform.commands.train import run_stage
from eddyform.config.flags import parse_train_flags
from eddyform.config.yaml_file import dump_yaml
from eddyform.core.errors import TrainingError, UserError
from eddyform.core.interrupt import Interrupt
from eddyform.core.names import user_path
from eddyform.inference.model import TrainedModel
from eddyform.inference.predictor import Predictor
from eddyform.run.logs import RunLog
from eddyform.run.trained_run import open_model


def train(
    config: str | os.PathLike[str] | Mapping[str, Any],
    overrides: Mapping[str, Any] | Sequence[str] = (),
    *,
    flags: Sequence[str] = (),
) -> Path:
    """Train in this process, and return the run folder.

    Args:
        config: A run file, the name of a shipped one, or its contents.
        overrides: Such as ``{"vars.lr": 1e-3}`` or ``["vars.lr=1e-3"]``.
        flags: Those of ``eddyform train``, such as ``["--stage_id", "first"]``.
    """
    if isinstance(overrides, Mapping):
        overrides = [f"{key}={dump_yaml(value, references=True)}" for key, value in overrides.items()]
    with ExitStack() as stack:
        if isinstance(config, Mapping):
            file = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "config.yaml"
            file.write_text(dump_yaml(config, references=True), "utf-8")
            config = file
        listed = [overrides] if isinstance(overrides, str) else overrides
        parsed, placement = parse_train_flags(["--hp", os.fspath(config), *listed, *flags]), Placement.of(os.environ)
        if parsed.check or (placement.launcher is None and len(parsed.devices or ()) > 1):
            raise UserError("--check and several --devices are for the command. Use eddyform.main(['train', ...]).")
        messages = stack.enter_context(RunLog(placement.rank, placement.size).installed())
        interrupt = stack.enter_context(Interrupt().listening())
        status, root = run_stage(parsed, placement, "eddyform train", messages, interrupt)
    if status != 0:
        raise TrainingError(f"the run was interrupted, and is saved in {root}.")
    return root


def load(
    path: str | os.PathLike[str],
    *,
    checkpoint: str | None = None,
    ema: bool | float = False,
    device: str | None = None,
    trust_code: bool = False,
) -> TrainedModel:
    """A model from a file of ``eddyform export``, or from a run folder.

    Args:
        checkpoint: Of a run folder: ``last`` (the default), ``best``, ``E5`` or any tag.
        ema: Of a run folder: its moving average, or the one with this factor.
        device: By default a GPU if there is one.
        trust_code: Import the classes of a model that has its own, which runs their code.
    """
    return TrainedModel(
        Predictor(open_model(user_path(os.fspath(path)), checkpoint, ema, trust_code), device, trust_code)
    )
