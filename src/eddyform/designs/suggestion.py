"""What to simulate next: again and again the candidate that is farthest from all that is known or chosen already."""

import logging
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from eddyform.cases.frames import NOVELTY, predicted_fields
from eddyform.core.errors import UserError
from eddyform.designs.table import RANK, Design, by_case
from eddyform.inference.answers import CaseSweep
from eddyform.inference.inputs.cases import InputCases
from eddyform.inference.outputs.quantity_table import CASE, DESIGN, Row
from eddyform.inference.predictor import Predictor
from eddyform.inference.samples import Question
from eddyform.trust.intervals import Estimate
from eddyform.trust.novelty import PARAMETER, Description, describe_parameters, joined

logger = logging.getLogger(__name__)

_AT_ONCE = 1024


def suggest_designs(predictor: Predictor, designs: Sequence[Design], count: int) -> list[Row]:
    """Choose among ``designs`` that have no geometry, and so are told apart by their parameters alone."""
    candidates: list[Row] = [
        {DESIGN: design.name or design.case or str(number), **design.parameters}
        for number, design in enumerate(designs)
    ]
    return _ranked(predictor, candidates, describe_parameters([design.parameters for design in designs]), None, count)


def suggest_cases(inputs: InputCases, designs: Sequence[Design], count: int) -> list[Row]:
    """Choose among the ``designs`` of each case. An ensemble prefers the designs on which its members disagree."""
    inputs, predictor = replace(inputs, parameters=designs[0].parameters), inputs.predictor
    steps = predictor.spec.num_timesteps if predictor.spec.history else 1
    question = Question(stepper=predictor.rollout_settings(None, None), steps=steps)
    is_ensemble = len(predictor.models) > 1 or bool(question.stepper.members)
    candidates: list[Row] = []
    parts, spreads = [], []
    for case, of_case in by_case(designs, inputs.names, inputs.path).items():
        sweep = CaseSweep(predictor, inputs.start(case, steps), question, may_move=True)
        parameters = [design.parameters for design in of_case]
        sweep.check(parameters)
        candidates += [{CASE: case, **design} for design in parameters]
        parts.append({aspect: rows.expand(len(of_case), -1) for aspect, rows in sweep.describe(parameters).items()})
        if is_ensemble:
            spreads += [_disagreement(predictor, rollout) for rollout in sweep.estimates(parameters)]
    return _ranked(predictor, candidates, joined(parts), torch.tensor(spreads) if is_ensemble else None, count)


def _ranked(
    predictor: Predictor, candidates: Sequence[Row], rows: Description, spreads: Tensor | None, count: int
) -> list[Row]:
    known = predictor.known
    assert known is not None
    if not 1 <= count <= len(candidates):
        raise UserError(f"there are {len(candidates)} candidates, so --count can be 1 to that, and not {count}.")
    # A load that only scales the answer teaches the network nothing.
    unread = [PARAMETER + name for name in predictor.parameters if name not in predictor.read]
    telling = {aspect: values for aspect, values in rows.items() if aspect in known.rows and aspect not in unread}
    if not telling:
        raise UserError("the candidates differ in nothing that the model reads. Give cases with their geometry.")
    parts = torch.arange(len(candidates)).split(_AT_ONCE)
    gaps = torch.cat([known.distances(_selected(telling, part), known.rows).amin(dim=1) for part in parts])
    is_open = torch.ones(len(candidates), dtype=torch.bool)
    chosen = []
    for _ in range(count):
        gains = gaps if spreads is None else gaps * spreads.nan_to_num(torch.inf).clamp(max=1e6)
        best = int(gains.where(is_open, -1).argmax())
        chosen.append(best)
        if gaps[best] == 0:
            logger.warning("some of these are no different from a training case or from an earlier suggestion")
        is_open[best] = False
        gaps = gaps.minimum(known.distances(telling, _selected(telling, torch.tensor([best])))[:, 0])
    novelties = known.novelty(_selected(rows, torch.tensor(chosen))).tolist()
    return [{RANK: rank + 1, **candidates[best], NOVELTY: novelties[rank]} for rank, best in enumerate(chosen)]


def _selected(rows: Description, chosen: Tensor) -> dict[str, Tensor]:
    return {aspect: values[chosen] for aspect, values in rows.items()}


def _disagreement(predictor: Predictor, rollout: Iterable[Estimate]) -> float:
    """Return the members' last spread as a share of how much a field varies, as the mean over the fields."""
    (estimate,) = deque(rollout, maxlen=1)
    names = [name for name, _, _ in predicted_fields(predictor.spec) if name in estimate.field_spreads]
    return float(np.mean([estimate.field_spreads[name].mean() / (estimate.fields[name].std() or 1) for name in names]))
