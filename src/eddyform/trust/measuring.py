"""How far a model's predictions are off on solved cases, against the size that their errors are expected to have."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from eddyform.batch.spec import DataSpec
from eddyform.core.errors import DataError
from eddyform.core.picking import spaced_indices
from eddyform.inference.answers import CaseAnswers
from eddyform.inference.frames import Frame, predicted_fields
from eddyform.inference.inputs.cases import InputCases, Start
from eddyform.inference.predictor import Predictor
from eddyform.quantities.in_batches import RESULTS
from eddyform.sources.source import Source
from eddyform.tasks.rollout import RolloutSettings
from eddyform.trust.descriptions import describe_parameters, describe_shape, probes_in
from eddyform.trust.intervals import Array, column_units, field_sizes
from eddyform.trust.novelty import KnownCases, stacked_rows

_MOST_KNOWN, _CASES_FOR_PROBES = 1000, 16

Case = tuple[InputCases, str]


@dataclass(frozen=True, kw_only=True)
class Measured:
    """One solved case.

    Attributes:
        fields: [steps, 3] each: the score, the mean absolute error and the mean expected size.
        columns: [steps, 3] each: the absolute error, the spread and the natural unit.
        digest: Of its true values, by which it is known again.
        is_known: It is a copy of a training case.
    """

    case: str
    novelty: float
    digest: str
    is_known: bool
    fields: dict[str, Array]
    columns: dict[str, Array]


def known_cases(predictor: Predictor, cases: Sequence[Case]) -> KnownCases:
    """What novelty is measured against. It leaves out the parameters that vary and that a prediction does without."""
    spec, cases = predictor.spec, [cases[index] for index in spaced_indices(len(cases), _MOST_KNOWN)]
    few = [cases[index] for index in spaced_indices(len(cases), _CASES_FOR_PROBES)]
    probes = probes_in(spec, [inputs.start(case).state for inputs, case in few])
    names = [
        name for name in spec.parameters if name in predictor.parameters or len(set(spec.ranges.get(name, ()))) == 1
    ]
    descriptions = []
    for state in (inputs.start(case).state for inputs, case in cases):
        parameters = describe_parameters({name: state.parameters[name] for name in names})
        descriptions.append(describe_shape(spec, probes, state) | parameters)
    return KnownCases(spec, probes, stacked_rows(descriptions))


def measure(inputs: InputCases, case: str, known: KnownCases, stepper: RolloutSettings, level: float) -> Measured:
    """A field's score is the ``level`` quantile over its values, so that an interval holds that share of them."""
    predictor, spec = inputs.predictor, inputs.predictor.spec
    steps = inputs.source.num_frames(case) - 1 - inputs.present_frame(case) if spec.history else 1
    if not steps:
        raise DataError(
            f"{inputs.path}: {case} has one frame, so nothing to compare a rollout with. Give solved cases."
        )
    start = inputs.start(case, steps)
    answers = CaseAnswers(predictor, start.state, case, is_bare=start.is_bare)
    fields: dict[str, list[Sequence[float]]] = {}
    columns: dict[str, list[Sequence[float]]] = {}
    for truth, estimate in zip(_truths(spec, start, steps), answers.estimates(steps, None, stepper), strict=True):
        for name, size in field_sizes(spec, estimate).items():
            errors = np.abs(estimate.fields[name] - truth[name])
            score = np.quantile(ratios(errors, size), level, method="higher")
            fields.setdefault(name, []).append((score, errors.mean(), size.mean()))
        results = inputs.source.results(case)
        truth |= {
            f"{RESULTS}/{name}": np.array([results[own]])
            for name, own in predictor.quantities.results.items()
            if own in results
        }
        units = column_units(predictor.quantities, estimate)
        for name, true in answers.quantities(truth, estimate.parameters).items() if answers.quantities else ():
            row = (abs(estimate.columns[name] - true), estimate.column_spreads.get(name, 0.0), units[name])
            columns.setdefault(name, []).append(row)
    description, last = known.describe(start.state), inputs.source.frame(case, inputs.source.num_frames(case) - 1)
    return Measured(
        case=case,
        novelty=float(known.novelty(stacked_rows([description]))),
        digest=hashlib.sha256(last.float().numpy().tobytes()).hexdigest()[:16],
        is_known=known.has(description),
        fields={name: np.array(rows) for name, rows in fields.items()},
        columns={name: np.array(rows) for name, rows in columns.items()},
    )


def ratios(errors: Array, sizes: Array) -> Array:
    """No error is within any interval, and that of a rollout that has diverged within none."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(errors == 0, 0, np.nan_to_num(errors / sizes, nan=np.inf, posinf=np.inf))


def _truths(spec: DataSpec, start: Start, steps: int) -> Iterator[Frame]:
    now = start.state.frame
    for step in range(now + 1, now + steps + 1) if spec.history else [now]:
        truth: Frame = {}
        regions: dict[str | None, tuple[Source, Array]] = {}
        for name, region, channels in predicted_fields(spec):
            if region is not None and region not in start.state.regions:
                continue
            if region not in regions:
                own = start.source if region is None else start.source.regions[region]
                regions[region] = own, own.frame(start.case, min(step, own.num_frames(start.case) - 1)).double().numpy()
            source, frame = regions[region]
            if not set(channels) <= set(source.channels):
                raise DataError(f"{source.origin}: {start.case} lacks '{name}' to compare with. Give solved cases.")
            values = frame[:, list(map(source.channels.index, channels))]
            if not np.isfinite(values).all():
                raise DataError(f"{source.origin}: {name} of {start.case} holds NaN or infinity. Repair or remove it.")
            truth[name] = values[:, 0] if len(channels) == 1 else values
        yield truth
