"""The samples that ask a model for a large case piece by piece."""

from dataclasses import replace

import torch
from torch import Tensor

from eddyform.batch.batch import Batch
from eddyform.batch.needs import Needs
from eddyform.batch.spec import DataSpec
from eddyform.datasets.sampling import scored_inputs
from eddyform.geometry.points import Points, concatenate
from eddyform.inference.inputs.state import State
from eddyform.inference.samples import field_sample


class PieceSamples:
    """Makes the sample that asks at some ``rows`` of ``queries`` or of the mesh. All have the same inputs.

    The model must be one that sees only ``spec.num_inputs`` of the state's points.
    """

    def __init__(self, spec: DataSpec, state: State, queries: Tensor | None, steps: int, needs: Needs) -> None:
        self._spec, self._state, self._steps, self._needs = spec, state, steps, needs
        # What follows from the cells, or is interpolated between the points, needs all of them at once.
        self._is_whole = state.shape is not None or queries is not None
        chosen = None if self._is_whole else scored_inputs(len(state.positions), spec.num_inputs)
        self._sample = field_sample(spec, state if chosen is None else state.at(chosen), queries, steps, needs)

    def __call__(self, rows: slice) -> Batch:
        asked = concatenate([self._sample.inputs, self._wanted(rows)])
        target = torch.ones(len(asked.pos), len(self._spec.fields))
        return replace(self._sample, queries=replace(asked, sizes=(len(asked.pos),)), target=target)

    def _wanted(self, rows: slice) -> Points:
        if self._is_whole:
            first = len(self._sample.inputs.pos)
            return self._sample.queries.map(lambda values: values[first:][rows], (rows.stop - rows.start,))
        spec, state = replace(self._spec, num_inputs=None), replace(self._state.at(rows), regions={})
        return field_sample(spec, state, None, self._steps, self._needs).queries
