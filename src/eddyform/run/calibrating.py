"""Calibrating runs on cases that their models have not seen: those that they held out, or all by cross-validation."""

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
from eddyform.core.large import spaced_indices
from eddyform.datasets.digests import cases_among, joined
from eddyform.files.destinations import Inputs, claimed_file
from eddyform.inference.inputs.cases import InputCases
from eddyform.inference.inputs.reading import fitting_layout
from eddyform.inference.measuring import MOST_KNOWN, InputCase, known_cases, measure
from eddyform.inference.predictor import Predictor
from eddyform.models.contract import has_members
from eddyform.models.pod import PodModel, varying_parameters
from eddyform.models.slice_model import SliceModel
from eddyform.run.coverage import add_to_report
from eddyform.run.folds import cases_in_folds, obstacle_to_folds, trained_folds
from eddyform.run.trained_run import CALIBRATION, RecordedCases, TrainedRun
from eddyform.sources.layout import Layout
from eddyform.sources.opening import open_source
from eddyform.sources.survey.cases import survey
from eddyform.store.checkpoints import BEST, LAST
from eddyform.store.export_file import Calibration, Export, peers_in, write_calibration
from eddyform.tasks.rollout import RolloutSettings
from eddyform.trust.choosing import Choice, Solved, Trial
from eddyform.trust.intervals import Measured, coverage, fewest_cases, fit_intervals
from eddyform.trust.novelty import KnownCases

logger = logging.getLogger(__name__)

FEWEST_CASES_FOR_FOLDS = 20
_MEMBERS = 8

_Unusable = Mapping[str, list[RecordedCases]]
"""Held-out cases on which a model does better than on new ones, which would narrow its intervals, by the reason."""
_Place = tuple[Path, str]
"""The folder and the name of a case."""


@dataclass(frozen=True)
class _Split:
    """Some ``unseen`` cases, whose inputs have a model that was trained on all known cases but those ``left_out``."""

    unseen: Sequence[InputCase]
    left_out: frozenset[_Place] = frozenset()


@dataclass(frozen=True, kw_only=True)
class Calibrating:
    """The flags of ``eddyform calibrate``, and the ``fold_flags`` with which it trains folds."""

    runs: Sequence[Path]
    level: float = 0.9
    data: Sequence[Path] = ()
    layout: Layout | None = None
    members: int | None = None
    checkpoint: str | None = None
    ema: bool | float = False
    device: str | None = None
    trust_code: bool = False
    fold_flags: Sequence[str] = ()

    def run(self) -> dict[str, Any]:
        """Write the calibration to the first run's folder, and return its coverage."""
        if not 0.5 <= self.level < 1:
            raise UserError(f"the level is a share from 0.5 to under 1, not {self.level:g}. For 90%, write 0.9.")
        runs = [TrainedRun(root, self.trust_code) for root in self.runs]
        with claimed_file(runs[0].root / CALIBRATION, Inputs(self.data), "run folder", overwrite=True):
            return self._calibrate(runs)

    def _calibrate(self, runs: Sequence[TrainedRun]) -> dict[str, Any]:
        run, (export, *peers) = runs[0], (run.export(self.checkpoint, self.ema) for run in runs)
        _check_ensemble(runs, [export, *peers])
        _check_lost_members(run, peers)
        calibration = Calibration(intervals={}, known_cases={}, peers=peers)
        predictor = Predictor(replace(export, calibration=calibration), self.device, self.trust_code)
        _check_model(predictor, runs)
        members = _MEMBERS if self.members is None and has_members(predictor.model) else self.members
        stepper = predictor.rollout_settings(None, members)
        predictor.check(1, None, stepper)

        trained_on = _training_cases(run, predictor)
        unlike_new = _unlike_new_cases(runs, [export, *peers], predictor.spec)
        held_out = self._held_out(runs, predictor, unlike_new)
        splits = [_Split(held_out)]
        if trained_on and not peers and self._needs_folds(run, export, len(held_out)):
            trained_on, splits, calibration = self._cross_validated(run, predictor, held_out)
        self._require_enough(sum(len(split.unseen) for split in splits), unlike_new)
        logger.info(f"predicting {sum(len(split.unseen) for split in splits)} cases")
        if not trained_on:
            logger.warning("the training cases cannot be read, so novelty is measured against the held-out ones")

        trained_on = [trained_on[index] for index in spaced_indices(len(trained_on), MOST_KNOWN)]
        has_a_choice = bool(trained_on and predictor.spec.quantities and not predictor.spec.history)
        known, solved = known_cases(predictor, trained_on or held_out, with_truth=has_a_choice)
        by_split, trials = [], []
        for split in splits:
            rows = [row for row, case in enumerate(trained_on) if _place_of(case) not in split.left_out]
            by_split.append(self._measured(split, known.only(rows) if rows else known, stepper, run, bool(rows)))
            if has_a_choice and by_split[-1]:
                trials.append(_trial([solved[row] for row in rows], by_split[-1]))
        measured = [case for cases in by_split for case in cases]
        self._require_enough(len(measured), unlike_new)

        table: dict[str, Any] = {"weights": export.origin, "folds": len(splits)}
        parameters = [name for name in varying_parameters(predictor.spec) if name in predictor.parameters]
        choice = Choice(predictor.quantities, parameters, solved, trials) if has_a_choice else None
        if choice and (choice.answers.processes or choice.answers.suspects):
            measured = [
                case.answered_by(choice.unseen, row, choice.remoteness[row]) for row, case in enumerate(measured)
            ]
            calibration, table["answers"] = replace(calibration, answers=asdict(choice.answers)), choice.errors()
            if choice.answers.suspects:
                table["suspects"] = sorted({case for found in choice.answers.suspects.values() for case in found.cases})
            for column, suspects in choice.answers.suspects.items():
                logger.warning(
                    f"the other cases contradict the {column} of {listed(suspects.cases)}, so answers that rest on it "
                    "will be doubtful. Check that it has converged, and states its true parameters and results. "
                    "If it is right, solve more cases near it"
                )
        intervals = fit_intervals(measured, predictor.quantities, self.level, stepper)
        calibration = replace(calibration, intervals=asdict(intervals), known_cases=known.as_tensors())
        write_calibration(run.root / CALIBRATION, replace(export, calibration=calibration))
        table = coverage(measured, predictor.quantities, intervals, were_fitted=True) | table
        return add_to_report(run.store, table, measured, predictor)

    def _needs_folds(self, run: TrainedRun, export: Export, held_out: int) -> bool:
        """Return whether the run file asks for folds, or the run has enough cases but has held out too few."""
        if export.origin["checkpoint"] != LAST or export.origin["average"] or obstacle_to_folds(run):
            return False
        cases, needed = sum(len(cases.names) for cases in cases_in_folds(run)), fewest_cases(self.level)
        is_of_use = held_out < needed and cases >= max(needed, FEWEST_CASES_FOR_FOLDS)
        return bool(run.config.get("cross_validation")) or is_of_use

    def _cross_validated(
        self, run: TrainedRun, predictor: Predictor, held_out: Sequence[InputCase]
    ) -> tuple[list[InputCase], list[_Split], Calibration]:
        """Return all cases that the folds share, the split of each fold, and what their weights add to the run's."""
        flags = [*self.fold_flags, *(["--accelerator=cpu"] if predictor.device.type == "cpu" else [])]
        is_pod = isinstance(predictor.model, PodModel)
        folds = trained_folds(run, predictor.spec, flags, with_all=is_pod, trust_code=self.trust_code)
        training, *drawn = cases_in_folds(run)
        inputs = training.for_model(predictor, [name for cases in (training, *drawn) for name in cases.names])
        pool = [(inputs, name) for name in dict.fromkeys(inputs.names)]
        splits = [_Split(held_out, frozenset(_place_of(case) for case in pool if case[1] not in training.names))]
        exports = [fold.export(None, False) for fold in folds]
        for fold, export in zip(folds, exports, strict=True):
            if names := [name for name in training.names if name not in fold.records["train"]["cases"]]:
                unseen = training.for_model(Predictor(export, self.device, self.trust_code), names)
                cases = [(unseen, name) for name in names]
                splits.append(_Split(cases, frozenset(map(_place_of, cases))))
        # A Gaussian process on the parameters has seen them all too, even where the folds' weights do not count.
        digests = joined(*(DataSpec.from_dict(export.spec).trained_on for export in exports))
        answering = exports[-1:] if is_pod else exports  # The last fold of a POD is its fit to all cases.
        takes_folds = is_pod or isinstance(predictor.model, SliceModel)
        committee = [export.weights for export in answering] if takes_folds else []
        calibration = Calibration(intervals={}, known_cases={}, peers=(), committee=committee, trained_on=digests)
        return pool, [split for split in splits if split.unseen], calibration

    def _measured(
        self, split: _Split, known: KnownCases, stepper: RolloutSettings, run: TrainedRun, knows_training: bool
    ) -> list[Measured]:
        """Measure each case once, and none that is a training case under another name."""
        kept: dict[str, Measured] = {}
        for (inputs, name), was_trained_on in zip(split.unseen, _were_trained_on(split.unseen, run.cache), strict=True):
            case = measure(inputs, name, known, stepper, self.level)
            if not (was_trained_on or (knows_training and case.is_known)):
                kept.setdefault(case.digest, case)
        if count := len(split.unseen) - len(kept):
            logger.warning(f"leaving out {count} cases that are copies of training cases or of each other")
        return list(kept.values())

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
    cases = _training_cases(run, predictor)
    return known_cases(predictor, cases)[0] if cases else None


def _training_cases(run: TrainedRun, predictor: Predictor) -> list[InputCase]:
    recorded = [cases for cases in run.recorded_cases() if cases.is_trained_on]
    if not recorded or not all(cases.path.exists() for cases in recorded):
        return []
    for cases in recorded:
        if cases.have_changed(predictor.spec):
            raise DataError(
                f"the cases in {cases.path} have changed since {run.root} was trained on them, so they cannot say "
                "what is novel to it. Put the earlier ones back, or train again."
            )
    sets = [cases.for_model(predictor) for cases in recorded]
    return [(inputs, case) for inputs in sets for case in inputs.names]


def _place_of(case: InputCase) -> _Place:
    return case[0].path.resolve(), case[1]


def _trial(trained: Sequence[Solved], measured: Sequence[Measured]) -> Trial:
    unseen, modelled = [], []
    for case in measured:
        (((estimate,), true),) = case.answers
        unseen.append(Solved(parameters=estimate.parameters, moments=case.moments, columns=true))
        modelled.append(estimate.columns)
    return Trial(trained=trained, unseen=unseen, modelled=modelled)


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
