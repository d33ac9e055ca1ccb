"""Calibrating runs on the cases that they held out, and checking a calibration on others."""

import json
import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import torch

from eddyform.batch.needs import stated_needs
from eddyform.batch.spec import DataSpec
from eddyform.cases.frames import ENDINGS, NOVELTY, predicted_fields
from eddyform.core.errors import CheckpointError, DataError, UserError, listed
from eddyform.datasets.digests import cases_among
from eddyform.files.destinations import Inputs, claimed_file
from eddyform.inference.inputs.cases import InputCases
from eddyform.inference.inputs.reading import fitting_layout
from eddyform.inference.measuring import InputCase, known_cases, measure
from eddyform.inference.predictor import Predictor
from eddyform.models.contract import has_members
from eddyform.quantities.declared import MAIN_COLUMNS
from eddyform.report.page import COVERAGE, NOVELTY_PICTURE, write_report
from eddyform.run.trained_run import CALIBRATION, RecordedCases, TrainedRun
from eddyform.sources.layout import Layout
from eddyform.sources.opening import open_source
from eddyform.sources.survey.cases import survey
from eddyform.store.checkpoints import BEST
from eddyform.store.export_file import Calibration, Export, peers_in, write_calibration
from eddyform.store.run_store import RunStore
from eddyform.trust.intervals import Measured, coverage, fewest_cases, fit_intervals, mean_errors
from eddyform.trust.novelty import TRUSTED_NOVELTY, KnownCases

logger = logging.getLogger(__name__)

COVERAGE_VERSION = 1
_MEMBERS, _MOST_PANELS = 8, 12

_Unusable = Mapping[str, list[RecordedCases]]
"""Held-out cases on which a model does better than on new ones, which would narrow its intervals, by the reason."""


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
        """Write the calibration to the first run's folder, and return its coverage."""
        if not 0.5 <= self.level < 1:
            raise UserError(f"the level is a share from 0.5 to under 1, not {self.level:g}. For 90%, write 0.9.")
        runs = [TrainedRun(root, self.trust_code) for root in self.runs]
        with claimed_file(runs[0].root / CALIBRATION, Inputs(self.data), "run folder", overwrite=True):
            return self._calibrate(runs)

    def _calibrate(self, runs: Sequence[TrainedRun]) -> dict[str, Any]:
        export, *peers = (run.export(self.checkpoint, self.ema) for run in runs)
        _check_ensemble(runs, [export, *peers])
        _check_lost_members(runs[0], peers)
        ensemble = Calibration(intervals={}, known_cases={}, peers=peers)
        predictor = Predictor(replace(export, calibration=ensemble), self.device, self.trust_code)
        _check_model(predictor, runs)
        members = _MEMBERS if self.members is None and has_members(predictor.model) else self.members
        stepper = predictor.rollout_settings(None, members)
        predictor.check(1, None, stepper)

        known = training_cases(runs[0], predictor)
        unlike_new = _unlike_new_cases(runs, [export, *peers], predictor.spec)
        held_out = self._held_out(runs, predictor, unlike_new)
        self._require_enough(len(held_out), unlike_new)
        logger.info(f"predicting {len(held_out)} cases")
        knows_training = known is not None
        if not knows_training:
            logger.warning("the training cases cannot be read, so novelty is measured against the held-out ones")
        known = known or known_cases(predictor, held_out)
        measured = [measure(inputs, case, known, stepper, self.level) for inputs, case in held_out]
        was_trained_on = _were_trained_on(held_out, runs[0].cache)
        measured = _without_copies(measured, was_trained_on, knows_training=knows_training)
        self._require_enough(len(measured), unlike_new)

        intervals = fit_intervals(measured, self.level, stepper)
        calibration = Calibration(intervals=asdict(intervals), known_cases=known.as_tensors(), peers=peers)
        write_calibration(runs[0].root / CALIBRATION, replace(export, calibration=calibration))
        table = coverage(measured, intervals, were_fitted=True) | {"weights": export.origin}
        return _add_to_report(runs[0].store, table, measured, predictor)

    def _held_out(self, runs: Sequence[TrainedRun], predictor: Predictor, unlike_new: _Unusable) -> list[InputCase]:
        """Return the first run's cases that have shaped no model, and the further ones of ``data``."""
        used = [cases for run in runs for cases in run.recorded_cases() if cases.is_trained_on]
        for reason, unusable in unlike_new.items():
            logger.info(reason)
            used += unusable
        taken = {(cases.path.resolve(), name) for cases in used for name in cases.names}
        sets = [cases.for_model(predictor) for cases in runs[0].recorded_cases() if not cases.is_trained_on]
        if self.data:
            sets = [inputs for inputs in sets if inputs.path.exists()]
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

    def _require_enough(self, count: int, unlike_new: _Unusable) -> None:
        if count < (needed := fewest_cases(self.level)):
            raise UserError(
                f"{100 * self.level:g}% intervals need {needed} cases that the model was not trained on, and "
                f"{self.runs[0]} has {count}. Give {needed - count} or more further solved cases as --data PATH, hold "
                "out more with split_sizes, or choose a lower --level." + "".join(f" {reason}" for reason in unlike_new)
            )


def training_cases(run: TrainedRun, predictor: Predictor) -> KnownCases | None:
    """Describe the cases that the run was trained on. None if it does not say where they are, or they are gone."""
    recorded = [cases for cases in run.recorded_cases() if cases.is_trained_on]
    if not recorded or not all(cases.path.exists() for cases in recorded):
        return None
    for cases in recorded:
        if cases.have_changed(predictor.spec):
            raise DataError(
                f"the cases in {cases.path} have changed since {run.root} was trained on them, so they cannot say "
                "what is novel to it. Put the earlier ones back, or train again."
            )
    logger.info("describing the training cases")
    sets = [cases.for_model(predictor) for cases in recorded]
    return known_cases(predictor, [(inputs, case) for inputs in sets for case in inputs.names])


def _unlike_new_cases(runs: Sequence[TrainedRun], exports: Sequence[Export], spec: DataSpec) -> _Unusable:
    """Return the held-out cases that chose the weights, and those that were themselves chosen to be easy."""
    parameters_vary = any(len(set(spec.ranges.get(name, ()))) > 1 for name in spec.parameters)
    unusable: dict[str, list[RecordedCases]] = {}
    for run, export in zip(runs, exports, strict=True):
        metrics = [str((run.config["trainer"].get("early_stopper") or {}).get("metric_key"))]
        if export.origin["checkpoint"].startswith(BEST):
            metrics.append(export.origin["checkpoint"])
        for cases in run.recorded_cases():
            node = run.config["datasets"][cases.key]
            if cases.is_trained_on or node.get("split") == "train":
                continue
            # Without digests, a run is from before this key drew at random.
            if node.get("hold_out") == "interior" and parameters_vary and not spec.trained_on:
                reason = "The run held out its easiest cases, with hold_out: interior, so those cannot calibrate it."
                unusable.setdefault(reason, []).append(cases)
            elif any(f".{cases.key}." in metric.replace("/", ".") + "." for metric in metrics):
                reason = f"The cases of '{cases.key}' chose the weights, so they do not count."
                unusable.setdefault(reason, []).append(cases)
    return unusable


def _were_trained_on(cases: Sequence[InputCase], cache: Path | None) -> list[bool]:
    """Say for each case whether it has trained these weights, or an earlier model that they started from."""
    seen: dict[int, set[str]] = {}
    for inputs in {id(inputs): inputs for inputs, _ in cases}.values():
        spec = inputs.predictor.spec
        channels = (*spec.fields, *spec.given_channels)
        layout = inputs.layout or fitting_layout(inputs.path, inputs.predictor.layout, spec, channels)
        source = open_source(inputs.path, layout, targets_optional=True)
        seen[id(inputs)] = cases_among(source, survey(source, inputs.names, cache), spec.trained_on)
    return [case in seen[id(inputs)] for inputs, case in cases]


def check_on(inputs: InputCases, store: RunStore) -> dict[str, Any] | None:
    """Return a calibrated model's coverage on the cases that are new to it, and add it to the report in ``store``."""
    predictor, intervals = inputs.predictor, inputs.predictor.intervals
    assert intervals is not None and predictor.known is not None
    stepper = predictor.rollout_settings(None, None)
    measured = [measure(inputs, case, predictor.known, stepper, intervals.level) for case in inputs.names]
    new = [case for case in measured if not case.is_known and case.digest not in intervals.fitted_on]
    if len(new) < len(measured):
        seen = f"{len(measured) - len(new)} of the {len(measured)} cases were trained or calibrated on"
        logger.warning(f"{seen}, so they cannot check the intervals")
    if not new:
        return None
    return _add_to_report(store, coverage(new, intervals, were_fitted=False), new, predictor)


def _without_copies(
    measured: Sequence[Measured], were_trained_on: Sequence[bool], *, knows_training: bool
) -> list[Measured]:
    """Return each case once, and none that is a training case under another name."""
    kept: dict[str, Measured] = {}
    for case, was_trained_on in zip(measured, were_trained_on, strict=True):
        if not (was_trained_on or (knows_training and case.is_known)):
            kept.setdefault(case.digest, case)
    if count := len(measured) - len(kept):
        logger.warning(f"leaving out {count} cases that are copies of training cases or of each other")
    return list(kept.values())


def _check_lost_members(run: TrainedRun, peers: Sequence[Export]) -> None:
    """An ensemble's calibration may hold the only copy of the other members' weights."""
    file, earlier = run.root / CALIBRATION, []
    with suppress(CheckpointError):  # a damaged file is what calibrating again repairs
        earlier = peers_in(file) if file.exists() else []
    if lost := [name for name in earlier if name not in (peer.origin["run"] for peer in peers)]:
        ensemble = f"{run.store.stage_id} was an ensemble with {listed(lost)}"
        if not all(run.store.sibling(name).root.is_dir() for name in lost):
            raise UserError(f"{ensemble}, whose weights may now be only in {file}. Give all the runs, or remove that.")
        logger.warning(f"{ensemble}, and now predicts without. To keep that, give all the runs")


def _check_ensemble(runs: Sequence[TrainedRun], exports: Sequence[Export]) -> None:
    def settings(export: Export) -> str:
        return json.dumps([export.spec, asdict(export.preparation), export.unrolled_in_latent], sort_keys=True)

    for number, (run, export) in enumerate(zip(runs, exports, strict=True)):
        if settings(export) != settings(exports[0]):
            raise UserError(
                f"{run.root} has other data, splits or preparation than {runs[0].root}, so they are no ensemble. "
                "Give runs of one run file that differ in their seed."
            )
        for earlier, earlier_export in zip(runs[:number], exports, strict=False):
            if _have_the_same_weights(export, earlier_export):
                remedy = "Give it once, or train it with another seed."
                raise UserError(f"{run.root} has the same weights as {earlier.root}, so it adds nothing. {remedy}")


def _have_the_same_weights(first: Export, second: Export) -> bool:
    left = [value for part in first.weights.values() for value in part.values()]
    right = [value for part in second.weights.values() for value in part.values()]
    return len(left) == len(right) and all(map(torch.equal, left, right))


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


def _add_to_report(
    store: RunStore, table: dict[str, Any], measured: Sequence[Measured], predictor: Predictor
) -> dict[str, Any]:
    """Write the ``table`` of coverage and the picture of novelty. Return the table with the columns to print."""
    from eddyform.plots.charts import plot_errors_against_novelty  # takes a second to import

    quantities = predictor.quantities
    hidden = set(quantities.columns) - set(quantities.main_columns)
    errors = [(name, values) for name, values in mean_errors(measured).items() if name not in hidden]
    novelties = [case.novelty for case in measured]
    plot_errors_against_novelty(novelties, dict(errors[:_MOST_PANELS]), TRUSTED_NOVELTY, store.root / NOVELTY_PICTURE)
    table = table | {MAIN_COLUMNS: [name for name in table["quantities"] if name not in hidden]}
    store.write_yaml(COVERAGE, {"format_version": COVERAGE_VERSION, **table}, sort_keys=False)
    write_report([store.root], store.root / "report.html")
    return table
