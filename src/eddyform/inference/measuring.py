"""How far a model's predictions are off on solved cases, against the size that their errors are expected to have."""

import hashlib
from collections.abc import Iterator, Sequence

import numpy as np

from eddyform.batch.spec import DataSpec
from eddyform.cases.frames import Frame, field_key, parameter_columns, predicted_fields
from eddyform.cases.start import Start
from eddyform.core.errors import DataError
from eddyform.core.large import spaced_indices
from eddyform.inference.answers import AS_IT_IS, CaseSweep
from eddyform.inference.inputs.cases import InputCases
from eddyform.inference.predictor import Predictor
from eddyform.inference.samples import Question
from eddyform.quantities.in_batches import RESULTS
from eddyform.tasks.rollout import RolloutSettings
from eddyform.trust.intervals import Measured, column_units, field_sizes, ratios
from eddyform.trust.novelty import KnownCases, describe_parameters, describe_shape, joined, probes_in

_MOST_KNOWN, _CASES_FOR_PROBES = 1000, 16

InputCase = tuple[InputCases, str]


def known_cases(predictor: Predictor, cases: Sequence[InputCase]) -> KnownCases:
    """Describe what novelty is measured against, but for the parameters that vary and that a prediction ignores."""
    spec = predictor.spec
    cases = [cases[index] for index in spaced_indices(len(cases), _MOST_KNOWN)]
    few = [cases[index] for index in spaced_indices(len(cases), _CASES_FOR_PROBES)]
    probes = probes_in(spec, [inputs.start(case) for inputs, case in few])
    ignored = [name for name in predictor.unread if len(set(spec.ranges.get(name, ()))) != 1]
    descriptions = []
    for inputs, case in cases:
        start = inputs.start(case)
        parameters = {name: value for name, value in start.parameters.items() if name not in ignored}
        descriptions.append(describe_shape(spec, probes, start) | describe_parameters([parameters]))
    return KnownCases(spec, probes, joined(descriptions))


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
    solved, results = source.results(case), {}
    for name, column in predictor.quantities.results.items():
        if column in solved:
            results[field_key(RESULTS, name)] = np.array([solved[column]], dtype=np.float64)
    fields: dict[str, list[Sequence[float]]] = {}
    columns: dict[str, list[Sequence[float]]] = {}
    for truth, estimate in zip(_true_frames(spec, start, steps), estimates, strict=True):
        for name, size in field_sizes(spec, estimate).items():
            errors = np.abs(estimate.fields[name] - truth[name])
            score = np.quantile(ratios(errors, size), level, method="higher")
            fields.setdefault(name, []).append((score, errors.mean(), size.mean()))
        units = column_units(predictor.quantities, estimate)
        frames = {name: values[None] for name, values in (truth | results).items()}
        for name, true in sweep.quantities(frames, parameter_columns([estimate.parameters])).items():
            error = abs(estimate.columns[name] - float(true))
            columns.setdefault(name, []).append((error, estimate.column_spreads.get(name, 0.0), units[name]))
    description = known.describe(start)
    return Measured(
        case=case,
        novelty=float(known.novelty(description)),
        digest=hashlib.sha256(source.frame(case, last_step).float().numpy().tobytes()).hexdigest()[:16],
        is_known=known.has(description),
        fields={name: np.array(rows) for name, rows in fields.items()},
        columns={name: np.array(rows) for name, rows in columns.items()},
    )


def _true_frames(spec: DataSpec, start: Start, steps: int) -> Iterator[Frame]:
    case = start.name
    sources = {region: start.source.regions[region] if region else start.source for region in start.case.regions}
    predicted = [(name, region, channels) for name, region, channels in predicted_fields(spec) if region in sources]
    for name, region, channels in predicted:
        if not set(channels) <= set(sources[region].channels):
            raise DataError(f"{sources[region].origin}: {case} lacks '{name}' to compare with. Give solved cases.")
    for step in range(start.frame + 1, start.frame + steps + 1) if spec.history else [start.frame]:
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
