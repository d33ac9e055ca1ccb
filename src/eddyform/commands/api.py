"""The commands as Python functions. They raise ``UserError`` where a command prints it."""

import os
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from eddyform.cluster.placement import Placement
from eddyform.config.flags import parse_train_flags
from eddyform.config.yaml_file import dump_yaml
from eddyform.core.errors import TrainingError, UserError
from eddyform.core.interrupt import Interrupt
from eddyform.core.names import user_path
from eddyform.designs.sweep import Sweep, as_columns
from eddyform.designs.table import Design, combined
from eddyform.inference.inputs.cases import InputCases
from eddyform.inference.inputs.starts import as_numbers
from eddyform.inference.job import Job
from eddyform.inference.model import TrainedModel
from eddyform.run.calibrating import Calibrating
from eddyform.run.logs import RunLog
from eddyform.run.opening import ModelChoice, optimum, suggestions
from eddyform.run.training import run_stage
from eddyform.runfile.own_kinds import trusting

PathLike = str | os.PathLike[str]
Table = dict[str, np.ndarray]


def train(
    config: PathLike | Mapping[str, Any],
    overrides: Mapping[str, Any] | Sequence[str] = (),
    *,
    flags: Sequence[str] = (),
) -> Path:
    """Train in this process, and return the run folder.

    Args:
        config: A run file, the name of a shipped one, or its contents.
        overrides: Such as ``{"vars.lr": 1e-3}`` or ``["vars.lr=1e-3"]``.
        flags: The flags of ``eddyform train``, such as ``["--stage_id", "first"]``.
    """
    if isinstance(overrides, Mapping):
        overrides = [f"{key}={dump_yaml(value, references=True)}" for key, value in overrides.items()]
    with ExitStack() as stack:
        if isinstance(config, Mapping):
            file = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "config.yaml"
            file.write_text(dump_yaml(config, references=True), "utf-8")
            config = file
        listed = [overrides] if isinstance(overrides, str) else overrides
        parsed = parse_train_flags(["--hp", os.fspath(config), *listed, *flags])
        placement = Placement.of(os.environ)
        if parsed.check or (placement.launcher is None and len(parsed.devices or ()) > 1):
            raise UserError("--check and several --devices are for the command. Use eddyform.main(['train', ...]).")
        messages = stack.enter_context(RunLog(placement.rank, placement.size).installed())
        interrupt = stack.enter_context(Interrupt().listening())
        status, root = run_stage(parsed, placement, "eddyform train", messages, interrupt)
    if status != 0:
        raise TrainingError(f"the run was interrupted, and is saved in {root}.")
    return root


def load(
    path: PathLike,
    *,
    checkpoint: str | None = None,
    ema: bool | float = False,
    device: str | None = None,
    trust_code: bool = False,
) -> TrainedModel:
    """Load a model from a file of ``eddyform export``, or from a run folder.

    Args:
        checkpoint: Which weights of a run folder: ``last`` (the default), ``best``, ``E5`` or any tag.
        ema: Take a run's moving average of the weights, or the average with this factor.
        device: By default a GPU if there is one.
        trust_code: Allow a model with custom classes to run their code.
    """
    choice = ModelChoice(path=_path(path), checkpoint=checkpoint, ema=ema, device=device, trust_code=trust_code)
    with trusting(None):  # ``trust_code`` decides, also for a class that loads a model while it is being trained
        return TrainedModel(choice.open())


def calibrate(*runs: PathLike, level: float = 0.9, data: PathLike | None = None, **model: Any) -> dict[str, Any]:
    """Fit intervals as ``eddyform calibrate`` does, and return their coverage by ``quantities`` and ``fields``.

    ``model`` takes the keywords of ``load``, here and in ``sweep``, ``suggest`` and ``optimize``.
    """
    if not runs:
        raise UserError("calibrate needs a run folder.")
    return Calibrating(runs=list(map(_path, runs)), level=level, data=[_path(data)] if data else [], **model).run()


def sweep(path: PathLike, cases: PathLike, values: Mapping[str, ArrayLike], **model: Any) -> Table:
    """Return the columns of ``quantities.csv`` for the ``cases``, with every combination of the ``values``."""
    predictor = ModelChoice(path=_path(path), **model).open()
    designs = combined([Design()], _numbers(values))
    inputs = InputCases(predictor=predictor, path=_path(cases), parameters=designs[0].parameters)
    table = Sweep(job=Job(inputs=inputs, steps=None, queries=None, latent=None), designs=designs)
    return as_columns(table.header, list(table.rows()))


def suggest(
    path: PathLike, candidates: PathLike, count: int, values: Mapping[str, ArrayLike] | None = None, **model: Any
) -> Table:
    """Return the columns of ``eddyform suggest``, best first. ``values`` are its ``--set``."""
    rows = suggestions(ModelChoice(path=_path(path), **model), _path(candidates), None, _numbers(values or {}), count)
    return as_columns(list(rows[0]), rows)


def optimize(
    path: PathLike,
    cases: PathLike | None = None,
    *,
    minimize: str | None = None,
    maximize: str | None = None,
    constraints: Sequence[str] = (),
    bounds: Mapping[str, tuple[float, float]] | None = None,
    parameters: Mapping[str, float] | None = None,
    integers: Sequence[str] = (),
    **model: Any,
) -> dict[str, str | float]:
    """Return the best design, as ``eddyform optimize`` finds it. ``parameters`` are held fixed."""
    best, _ = optimum(
        ModelChoice(path=_path(path), **model),
        _path(cases) if cases else None,
        None,
        minimize=minimize,
        maximize=maximize,
        constraints=[constraints] if isinstance(constraints, str) else constraints,
        bounds={name: (min(ends), max(ends)) for name, ends in _numbers(bounds or {}).items()},
        parameters=parameters or {},
        integers=integers,
    )
    return dict(best)


def _path(path: PathLike) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise UserError(f"a {type(path).__name__} is no path. Give that of each run, export or folder of cases.")
    return user_path(os.fspath(path))


def _numbers(values: Mapping[str, ArrayLike]) -> dict[str, list[float]]:
    numbers = {name: as_numbers(name, given).flatten().tolist() for name, given in values.items()}
    for name in numbers:
        if not numbers[name]:
            raise UserError(f"{name} has no values. Give it at least one.")
    return numbers
