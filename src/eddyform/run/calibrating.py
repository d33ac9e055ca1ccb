"""Calibrating runs on the cases that they held out, and checking a calibration on others."""

import json
import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from eddyform.batch.needs import stated_needs
from eddyform.core.errors import CheckpointError, DataError, UserError, listed
from eddyform.inference.cases import InputCases
from eddyform.inference.frames import ENDINGS, NOVELTY, predicted_fields
from eddyform.inference.predictor import Predictor
from eddyform.inference.trust.fitting import coverage, fit_intervals, mean_errors
from eddyform.inference.trust.intervals import fewest_cases
from eddyform.inference.trust.measuring import Case, Measured, known_cases, measure
from eddyform.inference.trust.novelty import TRUSTED_NOVELTY, KnownCases
from eddyform.quantities.force import main_columns
from eddyform.report.page import write_report
from eddyform.report.run_view import COVERAGE, NOVELTY_PICTURE
from eddyform.run.recorded_cases import recorded_cases
from eddyform.run.trained_run import CALIBRATION, TrainedRun
from eddyform.sources.layout import Layout
from eddyform.store.export_file import Calibration, Export, peers_in, write_calibration
from eddyform.store.run_store import RunStore
from eddyform.tasks.members import has_members

logger = logging.getLogger(__name__)

COVERAGE_VERSION = 1
_MEMBERS, _MOST_PANELS = 8, 12


@dataclass(frozen=True, kw_only=True)
class Calibrating:
    """The flags of ``eddyform calibrate``."""

    runs: Sequence[Path]
    level: float = 0.9
    data: Sequence[Path] = ()
    layout: Layout | None = None
    members: int | None = None
    checkpoint: str | None = None
    ema: bool | float = False
    device: str | None = None
    trust_code: bool = False

    def run(self) -> dict[str, Any]:
        """Writes the calibration to the first run's folder, and returns its coverage."""
        if not 0.5 <= self.level < 1:
            raise UserError(f"the level is a share from 0.5 to under 1, not {self.level:g}. For 90%, write 0.9.")
        runs = [TrainedRun(root, self.trust_code) for root in self.runs]
        export, *peers = (run.export(self.checkpoint, self.ema) for run in runs)
        _check_ensemble(runs, [export, *peers])
        ensemble = Calibration(intervals={}, known_cases={}, peers=peers)
        predictor = Predictor(replace(export, calibration=ensemble), self.device, self.trust_code)
        _check_model(predictor, runs)
        members = _MEMBERS if self.members is None and has_members(predictor.model) else self.members
        stepper = predictor.rollout_settings(None, members)
        predictor.check(1, None, stepper)

        held_out = self._held_out(runs, predictor)
        self._require_enough(len(held_out))
        logger.info(f"describing the training cases, and predicting {len(held_out)} others")
        known = training_cases(runs[0], predictor)
        if not (knows_training := known is not None):
            logger.warning("the training cases cannot be read, so novelty is measured against the held-out ones")
        known = known or known_cases(predictor, held_out)
        measured = [measure(inputs, case, known, stepper, self.level) for inputs, case in held_out]
        measured = _without_copies(measured, knows_training=knows_training)
        self._require_enough(len(measured))

        intervals = fit_intervals(measured, self.level, stepper)
        calibration = Calibration(intervals=asdict(intervals), known_cases=known.as_tensors(), peers=peers)
        _warn_of_lost_members(runs[0].root / CALIBRATION, export, peers)
        write_calibration(runs[0].root / CALIBRATION, replace(export, calibration=calibration))
        found = coverage(measured, intervals, were_fitted=True)
        _add_to_report(runs[0].store, found, measured)
        return found

    def _held_out(self, runs: Sequence[TrainedRun], predictor: Predictor) -> list[Case]:
        """Those of the first run that none was trained on, and the further ones of ``data``."""
        trained_on = (each for run in runs for each in recorded_cases(run) if each.is_trained_on)
        taken = {(each.path.resolve(), case) for each in trained_on for case in each.names}
        sets = [each.for_model(predictor) for each in recorded_cases(runs[0]) if not each.is_trained_on]
        if self.data:
            sets = [each for each in sets if each.path.exists()]
            sets += [InputCases(predictor=predictor, path=path, layout=self.layout) for path in self.data]
        cases = []
        for inputs in sets:
            if inputs.path not in self.data and not inputs.path.exists():
                raise DataError(f"the held-out cases are no longer in {inputs.path}. Give solved ones as --data PATH.")
            new = [case for case in inputs.names if (inputs.path.resolve(), case) not in taken]
            if inputs.chosen is None and len(new) < len(inputs.names):
                logger.warning(f"{inputs.path} adds {len(new)} cases. The run has the others already")
            taken |= {(inputs.path.resolve(), case) for case in new}
            cases += [(inputs, case) for case in new]
        return cases

    def _require_enough(self, count: int) -> None:
        if count < (needed := fewest_cases(self.level)):
            raise UserError(
                f"{100 * self.level:g}% intervals need {needed} cases that the model was not trained on, and "
                f"{self.runs[0]} has {count}. Give {needed - count} or more further solved cases as --data PATH, hold "
                "out more with split_sizes, or choose a lower --level."
            )


def training_cases(run: TrainedRun, predictor: Predictor) -> KnownCases | None:
    """None if the run does not say where they are, or they are no longer there."""
    sets = [each.for_model(predictor) for each in recorded_cases(run) if each.is_trained_on]
    if not sets or not all(each.path.exists() for each in sets):
        return None
    return known_cases(predictor, [(inputs, case) for inputs in sets for case in inputs.names])


def check_on(inputs: InputCases, store: RunStore) -> dict[str, Any] | None:
    """The coverage of a calibrated model on the cases that are new to it, if any. The report in ``store`` gets it."""
    predictor, intervals = inputs.predictor, inputs.predictor.intervals
    assert intervals is not None and predictor.known is not None
    stepper = predictor.rollout_settings(None, None)
    measured = [measure(inputs, case, predictor.known, stepper, intervals.level) for case in inputs.names]
    new = [each for each in measured if not each.is_known and each.digest not in intervals.fitted_on]
    if len(new) < len(measured):
        seen = f"{len(measured) - len(new)} of the {len(measured)} cases were trained or calibrated on"
        logger.warning(f"{seen}, so they cannot check the intervals")
    if not new:
        return None
    found = coverage(new, intervals, were_fitted=False)
    _add_to_report(store, found, new)
    return found


def _without_copies(measured: Sequence[Measured], *, knows_training: bool) -> list[Measured]:
    """Each case once, and none that is a training case under another name."""
    firsts = {each.digest: each for each in reversed(measured)}
    kept = [each for each in measured if firsts[each.digest] is each and not (knows_training and each.is_known)]
    if count := len(measured) - len(kept):
        logger.warning(f"leaving out {count} cases that are copies of training cases or of each other")
    return kept


def _warn_of_lost_members(file: Path, export: Export, peers: Sequence[Export]) -> None:
    with suppress(CheckpointError):  # a damaged file is what calibrating again repairs
        earlier = peers_in(file) if file.exists() else []
        if lost := [run for run in earlier if run not in (each.origin["run"] for each in peers)]:
            ensemble = f"{export.origin['run']} was an ensemble with {listed(lost)}, and now predicts without"
            logger.warning(f"{ensemble}. To keep that, give all the runs")


def _check_ensemble(runs: Sequence[TrainedRun], exports: Sequence[Export]) -> None:
    def settings(export: Export) -> str:
        return json.dumps([export.spec, export.preparation.as_dict(), export.unrolled_in_latent], sort_keys=True)

    for number, (run, export) in enumerate(zip(runs, exports, strict=True)):
        if settings(export) != settings(exports[0]):
            raise UserError(
                f"{run.root} has other data, splits or preparation than {runs[0].root}, so they are no ensemble. "
                "Give runs of one run file that differ in their seed."
            )
        for earlier, other in zip(runs[:number], exports, strict=False):
            if _have_the_same_weights(export, other):
                remedy = "Give it once, or train it with another seed."
                raise UserError(f"{run.root} has the same weights as {earlier.root}, so it adds nothing. {remedy}")


def _have_the_same_weights(first: Export, second: Export) -> bool:
    own, other = ([value for part in each.weights.values() for value in part.values()] for each in (first, second))
    return len(own) == len(other) and all(a.shape == b.shape and a.equal(b) for a, b in zip(own, other, strict=True))


def _check_model(predictor: Predictor, runs: Sequence[TrainedRun]) -> None:
    if predictor.spec.motion is not None:
        raise UserError(f"{runs[0].root} moves particles, and only fields on a mesh can be calibrated.")
    for run, model in zip(runs, predictor.models, strict=True):
        if stated_needs(model) != predictor.needs:
            raise UserError(f"the model of {run.root} takes other inputs than that of {runs[0].root}. Leave it out.")
    fields = [name for name, _, _ in predicted_fields(predictor.spec)]
    for names in (fields, list(predictor.quantities.columns)):
        added = [NOVELTY, *(name + ending for name in names for ending in ENDINGS[1:])]
        if taken := [name for name in added if name in names]:
            raise UserError(f"the model predicts '{taken[0]}', which is a name that calibration adds. Rename it.")


def _add_to_report(store: RunStore, found: dict[str, Any], measured: Sequence[Measured]) -> None:
    from eddyform.plots.quantities import plot_errors_against_novelty  # takes a second to import

    errors = mean_errors(measured)
    shown = {name: errors[name] for name in main_columns(list(errors))[:_MOST_PANELS]}
    plot_errors_against_novelty(
        [each.novelty for each in measured], shown, TRUSTED_NOVELTY, store.root / NOVELTY_PICTURE
    )
    store.write_yaml(COVERAGE, {"format_version": COVERAGE_VERSION, **found}, sort_keys=False)
    write_report([store.root], store.root / "report.html")
