"""Predicting at the points of a large case piece by piece, and joining the pieces to whole frames."""

import tempfile
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import IO

import numpy as np
import torch
from torch import Tensor

from eddyform.batch.batch import Batch
from eddyform.batch.needs import Needs
from eddyform.batch.spec import DataSpec
from eddyform.core.errors import UserError
from eddyform.core.large import blocks
from eddyform.core.progress import announced
from eddyform.datasets.sampling import scored_inputs
from eddyform.geometry.points import Points, concatenate
from eddyform.inference.frames import Frame
from eddyform.inference.samples import field_sample
from eddyform.inference.state import State

Steps = Iterator[list[Frame]]
"""At each step the frame of each member."""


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


def joined_pieces(
    predict: Callable[[slice], Steps], points: int, steps: int, fields: Collection[str], name: str
) -> Steps:
    """The frames at all ``points``, of which ``predict`` gives some rows. Only ``fields`` are on those points.

    Each piece is rolled out to its end, so that what a model keeps for its queries is held for one piece only. The
    values wait in a temporary file, because the frames of a long rollout would not fit into memory together.
    """
    pieces = blocks(points)
    starts: list[list[int]] = [[] for _ in range(steps)]
    others: list[list[Frame]] = []
    with _temporary_file() as file:
        for rows in announced(pieces, f"predicting {name}", "pieces"):
            for step, members in enumerate(predict(rows)):
                starts[step].append(file.tell())
                for values in (member[field] for member in members for field in fields):
                    np.save(file, values)
                if rows.start == 0:
                    others.append([{key: own for key, own in each.items() if key not in fields} for each in members])
        for step in announced(range(steps), f"writing {name}", "steps"):
            yield _read(file, dict(zip(starts[step], pieces, strict=True)), fields, others[step])


def _read(file: IO[bytes], pieces: dict[int, slice], fields: Collection[str], others: list[Frame]) -> list[Frame]:
    """One step. ``pieces`` has the rows whose values begin at each byte, and ``others`` the rest of each member."""
    points, members = max(rows.stop for rows in pieces.values()), [Frame() for _ in others]
    for start, rows in pieces.items():
        file.seek(start)
        for member, field in ((member, field) for member in members for field in fields):
            values = np.load(file)
            if field not in member:
                member[field] = np.empty((points, *values.shape[1:]))
            member[field][rows] = values
    return [member | rest for member, rest in zip(members, others, strict=True)]


@contextmanager
def _temporary_file() -> Iterator[IO[bytes]]:
    try:
        with tempfile.TemporaryFile(prefix="eddyform_") as file:
            yield file
    except OSError as error:
        problem = f"cannot keep the pieces of a large prediction in {tempfile.gettempdir()}: {error.strerror or error}"
        raise UserError(f"{problem}. Free some space, or set TMPDIR to another folder.") from error
