"""How far a model's predictions are off on solved cases, against the size that their errors are expected to have."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from eddyform.batch.spec import DataSpec
from eddyform.cases.frames import Frame, field_key, predicted_fields
from eddyform.cases.start import Start
from eddyform.core.errors import DataError
from eddyform.core.large import spaced_indices
from eddyform.inference.answers import AS_IT_IS, CaseSweep
from eddyform.inference.estimates import CaseQuantities, moments_of
from eddyform.inference.inputs.cases import InputCases
from eddyform.inference.predictor import Predictor
from eddyform.inference.samples import Question
from eddyform.quantities.in_batches import RESULTS
from eddyform.tasks.rollout import RolloutSettings
from eddyform.trust.choosing import Solved
from eddyform.trust.intervals import Measured, field_sizes, ratios
from eddyform.trust.novelty import KnownCases, describe_parameters, describe_shape, joined, probes_in

MOST_KNOWN = 1000
_AS_GOOD_AS_ZERO = 1e-6  # of the greatest value
_CASES_FOR_PROBES = 16

InputCase = tuple[InputCases, str]


def known_cases(
    predictor: Predictor, cases: Sequence[InputCase], *, with_truth: bool = False
) -> tuple[KnownCases, list[Solved]]:
    """Describe what novelty is measured against, but for the parameters that vary and that a prediction ignores.

    ``with_truth`` also returns each steady case with its true quantities.
    """
    spec = predictor.spec
    cases = [cases[index] for index in spaced_indices(len(cases), MOST_KNOWN)]
    few = [cases[index] for index in spaced_indices(len(cases), _CASES_FOR_PROBES)]
    probes = probes_in(spec, [inputs.start(case) for inputs, case in few])
    ignored = {name for name in predictor.unread if len(set(spec.ranges.get(name, ()))) != 1}
    ignored |= set(spec.free_loads)
    descriptions, solved = [], []
    for inputs, case in cases:
        start = inputs.start(case)
        parameters = {name: value for name, value in start.parameters.items() if name not in ignored}
        descriptions.append(describe_shape(spec, probes, start) | describe_parameters([parameters]))
        if with_truth:
            quantities = CaseQuantities(spec, start.shape, is_bare=start.is_bare)
            ((_, columns),) = _truths(predictor, start, quantities, 1)
            moments = moments_of(spec, start)
            solved.append(Solved(name=case, parameters=start.parameters, moments=moments, columns=columns))
    return KnownCases(spec, probes, joined(descriptions)), solved


def measure(inputs: InputCases, case: str, known: KnownCases, stepper: RolloutSettings, level: float) -> Measured:
    """Score a solved case. A field's score is the ``level`` quantile of its values, so an interval holds that share."""
    predictor, spec, source = inputs.predictor, inputs.predictor.spec, inputs.source
    last_step = source.num_frames(case) - 1
    steps = last_step - inputs.present_frame(case) if spec.history else 1
    if not steps:
        raise DataError(
            f"{inputs.path}: {case} has one frame, so nothing to compare a rollout with. Give solved cases."
        )
    start = inputs.start(case, steps)
    sweep = CaseSweep(predictor, start, Question(stepper=stepper, steps=steps))
    (estimates,) = sweep.estimates(AS_IT_IS)
    fields: dict[str, list[Sequence[float]]] = {}
    answers = []
    for (truth, columns), estimate in zip(_truths(predictor, start, sweep.quantities, steps), estimates, strict=True):
        for name, size in field_sizes(spec, estimate).items():
            errors = np.abs(estimate.fields[name] - truth[name])
            scores, magnitudes = ratios(errors, size), np.abs(truth[name])
            # A reaction is zero at most points, and an interval must hold at the others too.
            parts = (scores, scores[magnitudes >= _AS_GOOD_AS_ZERO * magnitudes.max()])
            score = max(np.quantile(part, level, method="higher") for part in parts if part.size)
            fields.setdefault(name, []).append((score, errors.mean(), size.mean()))
        answers.append(([replace(estimate, fields={}, field_spreads={})], columns))
    description = known.describe(start)
    return Measured(
        case=case,
        novelty=float(known.novelty(description)),
        digest=hashlib.sha256(source.frame(case, last_step).float().numpy().tobytes()).hexdigest()[:16],
        is_known=known.has(description),
        fields={name: np.array(rows) for name, rows in fields.items()},
        answers=answers,
        moments=None if spec.history else moments_of(spec, start),
    )


def _truths(
    predictor: Predictor, start: Start, quantities: CaseQuantities, steps: int
) -> Iterator[tuple[Frame, dict[str, float]]]:
    """Yield the true fields and the true columns of each step."""
    solved, results = start.source.results(start.name), {}
    for name, column in predictor.quantities.results.items():
        if column in solved:
            results[field_key(RESULTS, name)] = np.array([solved[column]], dtype=np.float64)
    columns = None
    first = 0 if predictor.spec.history and predictor.quantities.over_time else 1
    for step, truth in enumerate(_true_frames(predictor.spec, start, range(first, steps + 1)), start=first):
        frames = {name: values[None] for name, values in (truth | results).items()}
        columns = quantities(frames, [start.parameters_at(step)], columns)
        if step:
            yield truth, {name: float(values) for name, values in columns.items()}


def _true_frames(spec: DataSpec, start: Start, steps: range) -> Iterator[Frame]:
    case = start.name
    sources = {region: start.source.regions[region] if region else start.source for region in start.case.regions}
    predicted = [(name, region, channels) for name, region, channels in predicted_fields(spec) if region in sources]
    for name, region, channels in predicted:
        if not set(channels) <= set(sources[region].channels):
            raise DataError(f"{sources[region].origin}: {case} lacks '{name}' to compare with. Give solved cases.")
    for step in [start.frame + ahead for ahead in steps] if spec.history else [start.frame]:
        truth, frames = {}, {}
        for name, region, channels in predicted:
            source = sources[region]
            if region not in frames:
                frames[region] = source.frame(case, min(step, source.num_frames(case) - 1)).double().numpy()
            values = frames[region][:, list(map(source.channels.index, channels))]
            if not np.isfinite(values).all():
                raise DataError(f"{source.origin}: {name} of {case} holds NaN or infinity. Repair or remove it.")
            truth[name] = values[:, 0] if len(channels) == 1 else values
        yield truth
