"""The runs that cross-validate a run. Each holds out other cases, and is kept in ``folds/<number>`` of its folder."""

import logging
import os
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import IO, Any

import torch

from eddyform.batch.spec import DataSpec
from eddyform.cluster.launch import forwarding_signals, train_command
from eddyform.cluster.placement import Placement
from eddyform.config.yaml_file import dump_yaml
from eddyform.core.errors import TrainingError, UserError
from eddyform.datasets.splits import folds_of
from eddyform.engine.trainer import Outcome
from eddyform.run.trained_run import RESOLVED, RecordedCases, TrainedRun
from eddyform.sources.opening import open_with_fields

logger = logging.getLogger(__name__)

USUAL_FOLDS = 5
_WHAT_SPLITS = ("path", "layout", "split_sizes", "split_seed", "hold_out")
_ONLY_OF_THE_RUN = ("cross_validation", "wandb", "on_finish", "processors", "stage_summarizers", "summary_summarizers")


class FoldsInterruptedError(UserError):
    """Stop signals have ended the folds, which are saved."""

    def __init__(self, message: str, signals: Sequence[int]) -> None:
        super().__init__(message)
        self.signals = signals


def obstacle_to_folds(run: TrainedRun) -> str | None:
    """Return why ``run`` cannot be cross-validated."""
    if next(run.recorded_cases(), None) is None or len(run.trained_keys) > 1:
        return "only a run on a single simulation_dataset can be cross-validated"
    if run.store.status().get("state") != Outcome.FINISHED.value:
        return "only a finished run can be cross-validated"
    return None


def cases_in_folds(run: TrainedRun) -> list[RecordedCases]:
    """Return the training set, and the sets that were drawn at random beside it. Other held-out cases stay unseen."""
    training, *others = run.recorded_cases()
    node = run.config["datasets"][training.key]
    is_random = node.get("split_seed") is not None or node.get("hold_out") == "interior"
    drawn = []
    for cases in others if is_random else ():
        other = run.config["datasets"][cases.key]
        if other.get("split") in ("valid", "test") and all(other.get(key) == node.get(key) for key in _WHAT_SPLITS):
            drawn.append(cases)
    return [training, *drawn]


def trained_folds(
    run: TrainedRun, spec: DataSpec, flags: Sequence[str], *, with_all: bool, trust_code: bool
) -> list[TrainedRun]:
    """Return the folds of ``run``, after training those that are not finished with these further ``flags``.

    The run itself is one of the folds if it has held out cases at random. ``with_all`` adds a last that holds out none.
    """
    training, *drawn = cases_in_folds(run)
    count = (run.config.get("cross_validation") or USUAL_FOLDS) - bool(drawn)
    source = open_with_fields(training.path, training.layout, (*spec.fields, *spec.given_channels))
    groups = folds_of(source, training.names, count, spec.trained_on[:-1], run.cache)
    if with_all:
        groups.append([])
    pool = list(dict.fromkeys(name for cases in (training, *drawn) for name in cases.names))
    stores = {number: run.store.fold(number) for number in range(1, len(groups) + 1)}
    commands = {}
    for number, group in enumerate(groups, start=1):
        if stores[number].status().get("state") != Outcome.FINISHED.value:
            overrides = _overrides(run, number, [name for name in pool if name not in group])
            commands[number] = train_command([*_flags(run, number, trust_code=trust_code), *flags, *overrides])
    if commands:
        logger.info(f"cross-validating: training {len(commands)} more models")
        _run_all(commands, f"eddyform calibrate {run.root}")
    return [TrainedRun(store.root, trust_code) for store in stores.values()]


def _flags(run: TrainedRun, number: int, *, trust_code: bool) -> list[str]:
    flags = {"hp": run.root / RESOLVED, "output_path": run.store.output_path, "stage_id": run.store.stage_id}
    flags |= {"fold": number, "resume": "auto", "wandb_mode": "disabled"} | ({"module_path": "."} if trust_code else {})
    return [f"--{name}={value}" for name, value in flags.items()]


def _overrides(run: TrainedRun, number: int, cases: Sequence[str]) -> list[str]:
    """Return what turns the run's file into one that trains on ``cases`` in the run's units, and scores nothing."""
    node = run.relocated(run.config["datasets"][run.trained_keys[0]])
    node = {key: value for key, value in node.items() if key not in ("split_sizes", "split_seed", "hold_out")}
    trainer = {key: value for key, value in run.config["trainer"].items() if not key.startswith("stop_at_")}
    changes: dict[str, Any] = {
        "stage_name": run.store.stage_name,
        "seed": run.config.get("seed", 0) + 1000 * number,  # so that it differs from the seeds of other runs too
        "env": {},
        "datasets": {"train": node | {"cases": list(cases), "units_from": str(run.root.resolve())}},
        "trainer": trainer | {"callbacks": [], "early_stopper": None, "initializer": None},
        **dict.fromkeys(_ONLY_OF_THE_RUN),
    }
    return [f"{key}={dump_yaml(value)}" for key, value in changes.items()]


def _run_all(commands: Mapping[int, Sequence[str]], to_continue: str) -> None:
    """Run the commands side by side on the CPU, whose threads a small model cannot use, or in turn on a GPU."""
    cores = min(Placement.of({}).cpus, torch.get_num_threads())
    at_once = 1 if torch.cuda.is_available() else min(cores, len(commands))
    env = os.environ | {"OMP_NUM_THREADS": str(cores // at_once)}
    waiting, children = list(commands), list[subprocess.Popen[bytes]]()
    running: dict[int, tuple[subprocess.Popen[bytes], IO[bytes]]] = {}
    with ExitStack() as held:
        received = held.enter_context(forwarding_signals(children))
        while running or (waiting and not received):
            while waiting and not received and len(running) < at_once:
                number = waiting.pop(0)
                errors: IO[bytes] = held.enter_context(tempfile.TemporaryFile())
                child = subprocess.Popen(commands[number], env=env, stdout=subprocess.DEVNULL, stderr=errors)
                held.enter_context(child)
                held.callback(child.terminate)
                children.append(child)
                running[number] = child, errors
            time.sleep(0.1)
            for number in [number for number, (child, _) in running.items() if child.poll() is not None]:
                child, errors = running.pop(number)
                if child.returncode and not received:
                    errors.seek(0)
                    reason = errors.read().decode(errors="replace").rpartition("error: ")[2].strip()
                    raise TrainingError(f"fold {number} has failed: {reason}\nTo continue: {to_continue}")
                if not child.returncode:
                    logger.info(f"fold {number} is trained")
    if received:
        raise FoldsInterruptedError(f"the cross-validation was interrupted. To continue: {to_continue}", received)
