"""A run's hold on its folder: taking it, deciding what it calls for, and recording its state."""

import difflib
import logging
from contextlib import ExitStack

from eddyform.config.yaml_file import dump_yaml
from eddyform.core.clock import Clock
from eddyform.core.errors import UserError
from eddyform.engine.settings import TrainerSettings
from eddyform.engine.trainer import Outcome
from eddyform.files.atomic import write_text
from eddyform.files.yaml_reading import read_text
from eddyform.report.page import COVERAGE, NOVELTY_PICTURE
from eddyform.runfile.checking import CheckedRun
from eddyform.runfile.hidden_values import hidden_in_arguments, hidden_in_config, hidden_in_text
from eddyform.runfile.parts import is_fitted_directly
from eddyform.store.run_store import RunStore

logger = logging.getLogger(__name__)

TRAINING, EVALUATION, SMOKE_TEST = "training run", "evaluation", "smoke test"


def purpose_of(store: RunStore) -> str:
    return store.status().get("purpose", TRAINING)


class RunFolder:
    """The first rank's hold on the folder. ``held`` keeps the lock. ``has_weights`` means a trained model is scored."""

    def __init__(
        self, store: RunStore, run: CheckedRun, settings: TrainerSettings, held: ExitStack, *, has_weights: bool
    ) -> None:
        self._store, self._run, self._settings, self._held = store, run, settings, held
        self._existed = False
        trains = 0 not in (settings.max_epochs, settings.max_updates, settings.max_samples)
        trains = trains or (is_fitted_directly(run.file.model) and not has_weights)
        self.purpose = TRAINING if trains else EVALUATION
        if run.flags.is_smoke_test:
            self.purpose = SMOKE_TEST

    def claim_existing(self) -> bool:
        """Return whether the folder exists, and is now this run's to continue."""
        store = self._store
        if not store.root.exists():
            return False
        if self._run.flags.resume is None:
            raise store.taken()
        self._held.enter_context(store.locked())
        # A short run would mark a long one as finished, or be taken for it.
        if (earlier := purpose_of(store)) != self.purpose and any(store.root.glob("[!.]*")):
            raise UserError(f"{store.root} belongs to a {earlier}, so this {self.purpose} needs another --stage_id.")
        self._existed = True
        return True

    def nothing_to_do(self) -> Outcome | None:
        status, root = self._store.status(), self._store.root
        if status.get("state") == Outcome.FINISHED.value:
            logger.info(f"{root} is finished, so there is nothing to do. Another run needs another --stage_id")
            return Outcome.FINISHED
        marks = {unit: getattr(self._settings, f"stop_at_{unit}") for unit in ("epoch", "update", "sample")}
        reached = [unit for unit, mark in marks.items() if mark is not None and status.get(unit, -1) >= mark]
        if status.get("state") == Outcome.STOPPED.value and reached:
            logger.info(f"{root} has reached its stop. To go on, add trainer.stop_at_{reached[0]}=none")
            return Outcome.STOPPED
        return None

    def open(self) -> None:
        store, run = self._store, self._run
        if not self._existed:
            store.create()
            self._held.enter_context(store.locked())
        try:
            self.record("running")
            resolved = dump_yaml(hidden_in_config(run.config) | {"stage_id": store.stage_id})
            file = store.root / "hp_resolved.yaml"
            if file.is_file() and file.read_text("utf-8") != resolved:
                earlier = store.root / f"hp_resolved.{len(list(store.root.glob('hp_resolved.*')))}.yaml"
                logger.info(f"the configuration has changed since the last start, whose file is now {earlier.name}")
                for line in difflib.unified_diff(file.read_text("utf-8").splitlines(), resolved.splitlines(), n=0):
                    if line[0] in "+-" and not line.startswith(("+++", "---")):
                        logger.info(f"  {'now' if line[0] == '+' else 'was'} {line[1:].strip()}")
                file.replace(earlier)
            write_text(file, resolved)
            write_text(store.root / "hp_unresolved.yaml", hidden_in_text(read_text(run.document.file), run.file.env))
        except OSError as error:
            raise UserError(f"cannot write to {store.root}: {error.strerror}.") from error
        logger.info(f"run folder: {store.root}")

    def record(self, state: str, clock: Clock | None = None) -> None:
        """Write the status. What calibrating has added to the report is removed, since it was of earlier weights."""
        for name in (COVERAGE, NOVELTY_PICTURE):
            (self._store.root / name).unlink(missing_ok=True)
        self._store.write_status({"state": state, "purpose": self.purpose, **(clock.counters() if clock else {})})

    def continuation(self, outcome: Outcome) -> list[str]:
        """Return the arguments with which the run goes on from here."""
        flags = self._run.flags
        arguments = hidden_in_arguments(flags.arguments, self._run.file.env)
        if not any(word.partition("=")[0] == "--stage_id" for word in arguments):
            arguments += ["--stage_id", self._store.stage_id]
        if not flags.resume:
            arguments += ["--resume", "auto"]
        for key in ("stop_at_epoch", "stop_at_update", "stop_at_sample"):
            if outcome is Outcome.STOPPED and getattr(self._settings, key) is not None:
                arguments.append(f"trainer.{key}=none")
        return arguments
