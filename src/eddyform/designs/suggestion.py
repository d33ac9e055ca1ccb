"""What to simulate next: again and again the candidate that is farthest from all that is known or chosen already."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from eddyform.core.errors import UserError
from eddyform.designs.case_sweep import CaseSweep, parameter_rows
from eddyform.designs.table import DESIGN, RANK, Design, by_case
from eddyform.inference.frames import NOVELTY, predicted_fields
from eddyform.inference.inputs.cases import InputCases
from eddyform.inference.outputs.quantity_table import CASE, Row
from eddyform.inference.predictor import Predictor
from eddyform.trust.descriptions import PARAMETER
from eddyform.trust.intervals import Estimate

logger = logging.getLogger(__name__)

_AT_ONCE = 1024

Rows = Mapping[str, Tensor]


def suggest_designs(predictor: Predictor, designs: Sequence[Design], count: int) -> list[Row]:
    """Among ``designs`` that have no geometry, and so are told apart by their parameters alone."""
    candidates: list[Row] = [
        {DESIGN: each.name or each.case or str(number), **each.parameters} for number, each in enumerate(designs)
    ]
    return _ranked(predictor, candidates, parameter_rows([each.parameters for each in designs]), None, count)


def suggest_cases(inputs: InputCases, designs: Sequence[Design], count: int) -> list[Row]:
    """Among the ``designs`` of each case. An ensemble prefers those on which its members disagree."""
    inputs, predictor = replace(inputs, parameters=designs[0].parameters), inputs.predictor
    stepper, steps = (
        predictor.rollout_settings(None, None),
        predictor.spec.num_timesteps if predictor.spec.history else 1,
    )
    is_ensemble = len(predictor.models) > 1 or bool(stepper.members)
    candidates: list[Row] = []
    parts, spreads = [], []
    for case, own in by_case(designs, inputs.names, inputs.path).items():
        sweep = CaseSweep(predictor, inputs.start(case, steps), steps, stepper, with_fields=True)
        parameters = [design.parameters for design in own]
        candidates += [{CASE: case, **each} for each in parameters]
        parts.append({aspect: rows.expand(len(own), -1) for aspect, rows in sweep.rows(parameters).items()})
        spreads += [_disagreement(predictor, each[-1]) for each in sweep.estimates(parameters)] if is_ensemble else []
    rows = {
        aspect: torch.cat([part[aspect] for part in parts])
        for aspect in parts[0]
        if all(aspect in each for each in parts)
    }
    return _ranked(predictor, candidates, rows, torch.tensor(spreads) if is_ensemble else None, count)


def _ranked(
    predictor: Predictor, candidates: Sequence[Row], rows: Rows, spreads: Tensor | None, count: int
) -> list[Row]:
    known = predictor.known
    assert known is not None
    if not 1 <= count <= len(candidates):
        raise UserError(f"there are {len(candidates)} candidates, so --count can be 1 to that, and not {count}.")
    # A load that only scales the answer teaches the network nothing.
    unread = [PARAMETER + name for name in predictor.parameters if name not in predictor.read]
    telling = {aspect: own for aspect, own in rows.items() if aspect in known.rows and aspect not in unread}
    if not telling:
        raise UserError("the candidates differ in nothing that the model reads. Give cases with their geometry.")
    parts = torch.arange(len(candidates)).split(_AT_ONCE)
    gaps = torch.cat([known.distances(_some(telling, part), known.rows).amin(dim=1) for part in parts])
    is_open, chosen = torch.ones(len(candidates), dtype=torch.bool), list[int]()
    for _ in range(count):
        gains = gaps if spreads is None else gaps * spreads.nan_to_num(torch.inf).clamp(max=1e6)
        chosen.append(best := int(gains.where(is_open, -1).argmax()))
        if gaps[best] == 0:
            logger.warning("some of these are no different from a training case or from an earlier suggestion")
        is_open[best] = False
        gaps = gaps.minimum(known.distances(telling, _some(telling, torch.tensor([best])))[:, 0])
    novelties = known.novelty(_some(rows, torch.tensor(chosen))).tolist()
    return [{RANK: rank + 1, **candidates[best], NOVELTY: novelties[rank]} for rank, best in enumerate(chosen)]


def _some(rows: Rows, chosen: Tensor) -> dict[str, Tensor]:
    return {aspect: own[chosen] for aspect, own in rows.items()}


def _disagreement(predictor: Predictor, estimate: Estimate) -> float:
    """The members' spread as a share of how much each field varies over the case; the mean over the fields."""
    names = [name for name, _, _ in predicted_fields(predictor.spec) if name in estimate.field_spreads]
    return float(np.mean([estimate.field_spreads[name].mean() / (estimate.fields[name].std() or 1) for name in names]))
