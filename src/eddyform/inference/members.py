"""Running the members of an ensemble on one case, block by block. A single model is an ensemble of one."""

import logging
import math
import mmap
import tempfile
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from itertools import accumulate, product
from typing import IO, Any

import numpy as np
import torch
from torch import Tensor, nn

from eddyform.batch.batch import QUERIES, SUPERNODES, Batch
from eddyform.batch.collating import collate
from eddyform.batch.natural_units import to_physical
from eddyform.cases.frames import Frames, Parameters, field_key, named_fields, parameter_columns
from eddyform.cases.start import Start
from eddyform.core.errors import UserError
from eddyform.core.large import announced, blocks
from eddyform.core.process import release_heap
from eddyform.inference.predictor import Predictor
from eddyform.inference.samples import FieldSamples, ParticleSamples, Question
from eddyform.models.contract import predict
from eddyform.quantities.in_batches import RESULTS, results_in_physical_units

logger = logging.getLogger(__name__)

_CONVOLUTIONS = torch.backends.cudnn.conv  # type: ignore[attr-defined]

_POINTS_IN_A_MODEL, _POINTS_IN_FRAMES = 2**14, 2**18  # of all designs together
Steps = Iterator[list[Frames]]
"""At each step the frames of each member."""
_Rows = list[dict[str, Tensor]]
"""What each member predicts at one step, by the set of points."""
_Places = dict[tuple[int, int, str], tuple[int, tuple[int, ...]]]
"""The first byte and the shape of each array, by its step, member and field."""


class _Predicting(torch.no_grad):
    """Only without gradients do models decode in chunks, and let go of what they have computed.

    Convolutions on a GPU stay in fp32 meanwhile. By default cuDNN rounds their inputs to 10 bits.
    """

    def __enter__(self) -> None:
        super().__enter__()
        self._before = _CONVOLUTIONS.fp32_precision
        _CONVOLUTIONS.fp32_precision = "ieee"

    def __exit__(self, *error: Any) -> None:
        _CONVOLUTIONS.fp32_precision = self._before
        super().__exit__(*error)


class Members:
    """The frames that the members give for one ``question``. A steady model gives ``point_sets``, or with None all.

    ``models`` take the place of the predictor's.
    """

    def __init__(
        self,
        predictor: Predictor,
        start: Start,
        question: Question,
        point_sets: Collection[str] | None,
        models: Sequence[nn.Module] = (),
    ) -> None:
        self._models = models or predictor.models
        self._predictor, self._spec, self._start, self._question = predictor, predictor.spec, start, question
        self.point_sets = None if self._spec.history else point_sets
        size = len(start.positions())
        wanted = size if question.queries is None else len(question.queries)
        if predictor.has_independent_queries and not self._is_wanted(QUERIES):
            wanted = 1
        # A model that is given all points has to hold them all anyway.
        is_divisible = predictor.has_independent_queries and (self._spec.num_inputs or math.inf) < size
        self._blocks = blocks(wanted) if is_divisible and not self._spec.motion else [slice(0, wanted)]
        samples = ParticleSamples if self._spec.motion else FieldSamples
        self._samples = samples(predictor, start, question, self._blocks)
        self._sample = lru_cache(1)(self._samples.prepared)
        self._ahead: list[_Rows] = []

    @staticmethod
    @_Predicting()
    def run_together(cases: Sequence["Members"]) -> None:
        """Predict in common batches what ``steps`` will give for each of the ``cases`` under its own parameters.

        They share a predictor and a question, except for the queries. One that fits no other is left to run alone.
        """
        groups: dict[Hashable, list[Members]] = {}
        for case in cases:
            if len(case._blocks) == 1:
                groups.setdefault(case._form(), []).append(case)
        for group in groups.values():
            if len(group) == 1:
                continue
            batch = collate([case._sample(0) for case in group])
            for members in group[0]._predicted(batch):
                shares = [{name: _by_sample(batch, name, rows) for name, rows in one.items()} for one in members]
                for number, case in enumerate(group):
                    case._ahead.append([{name: rows[number] for name, rows in one.items()} for one in shares])

    def _form(self) -> Hashable:
        """Return what the samples of one batch must have in common."""
        sample, sets = self._sample(0), self._sample(0).point_sets
        takes_any_sizes = self._predictor.has_independent_queries  # Of other models, that is not known.
        return (
            None if takes_any_sizes else tuple(points.sizes for points in sets.values()),
            tuple((name, key, rows.shape[1:]) for name in sets for key, rows in sets[name].tensors.items()),
            tuple((name, values.shape) for name, values in (sample.conditions | sample.schedules).items()),
            tuple((name, edges.radius) for name, edges in sample.edges.items()),
            (*sets, sample.asks_at_inputs, sample.count(SUPERNODES), sample.search),
            sample.grid and replace(sample.grid, values=None),
        )

    @property
    def designs_at_once(self) -> int:
        """How many designs of a steady case ``steps`` may be given."""
        return 1 if len(self._blocks) > 1 else _copies_within(_POINTS_IN_FRAMES, self._sample(0))

    @_Predicting()
    def steps(self, designs: Sequence[Parameters]) -> Steps:
        """Yield each member's frames at each step. A rollout takes the one design that changes no parameter."""
        if self._question.with_present:
            count = min(len(self._models) * (self._question.stepper.members or 1), 2)
            for alone in self._joined(lambda block: iter([[self._samples.present(block)]])):
                yield alone * count  # Two members that agree have the spread 0.
        predicted = partial(self._as_it_is if self._spec.history or self._ahead else self._steady, designs)
        is_watched = self.point_sets is None
        for step, members in enumerate(self._joined(predicted), start=1):
            if is_watched and not all(np.isfinite(values).all() for frames in members for values in frames.values()):
                logger.warning(
                    f"{self._start.name}: the prediction has diverged, and is not finite from step {step} on"
                )
                is_watched = False
            yield members

    def _joined(self, predicted: Callable[[int], Steps]) -> Steps:
        return joined_blocks(predicted, self._blocks, self._spec.grouped(self._spec.fields), self._start.name)

    def _is_wanted(self, point_set: str) -> bool:
        return self.point_sets is None or point_set in (*self.point_sets, RESULTS)

    def _as_it_is(self, designs: Sequence[Parameters], block: int) -> Steps:
        parameters = self._parameters(designs)
        for members in self._ahead or self._predicted(self._sample(block)):
            predictions = ({name: rows[None] for name, rows in member.items()} for member in members)
            yield [self._physical(prediction, parameters, block) for prediction in predictions]

    def _predicted(self, batch: Batch) -> Iterator[_Rows]:
        models, question, batch = self._models, self._question, batch.to(self._predictor.device)
        if not self._spec.history:
            yield [{name: rows.cpu() for name, rows in predict(model, batch).items()} for model in models]
            return
        rollouts = [question.stepper.ensemble(model, self._spec, batch, question.steps) for model in models]
        for by_model in zip(*rollouts, strict=True):
            yield [{QUERIES: rows} for rows in torch.cat(by_model).cpu()]

    def _steady(self, designs: Sequence[Parameters], block: int) -> Steps:
        """Run the models once for all designs that agree in what they read, such as loads that only scale a field."""
        readings = [tuple(map(design.get, self._predictor.read)) for design in designs]
        distinct = dict(zip(readings, designs, strict=True))
        numbers = {reading: number for number, reading in enumerate(distinct)}
        parts: list[dict[str, list[Tensor]]] = [{} for _ in self._models]
        for batch in self._batches(self._sample(block), list(distinct.values())):
            for model, by_point_set in zip(self._models, parts, strict=True):
                for name, rows in predict(model, batch).items():
                    if self._is_wanted(name):
                        by_point_set.setdefault(name, []).append(rows.cpu().unflatten(0, (len(batch), -1)))
        order, parameters = [numbers[reading] for reading in readings], self._parameters(designs)
        predictions = ({name: torch.cat(rows)[order] for name, rows in by_point_set.items()} for by_point_set in parts)
        yield [self._physical(prediction, parameters, block) for prediction in predictions]

    def _parameters(self, designs: Sequence[Parameters]) -> dict[str, Tensor]:
        return parameter_columns([{**self._start.parameters, **design} for design in designs])

    def _batches(self, sample: Batch, designs: Sequence[Parameters]) -> Iterator[Batch]:
        """Yield copies of the ``sample`` under the parameters of the ``designs``, some designs at a time."""
        spec, size = self._spec, _copies_within(_POINTS_IN_A_MODEL, sample)
        changed = {}
        if designs[0]:  # Otherwise the sample keeps its conditions, which a user's transform may have changed.
            physical = self._parameters(designs)
            encoded = spec.parameter_normalizer.encode(torch.stack([physical[name] for name in spec.parameters], dim=1))
            changed = dict(zip(spec.parameters, encoded.T.contiguous(), strict=True))
        for first in range(0, len(designs), size):
            count = min(size, len(designs) - first)
            batch = sample if count == 1 else collate([sample] * count)
            conditions = {name: values[first : first + count] for name, values in changed.items()}
            yield replace(batch, conditions=batch.conditions | conditions).to(self._predictor.device)

    def _physical(self, prediction: Mapping[str, Tensor], parameters: Mapping[str, Tensor], block: int) -> Frames:
        """Return the frames of a normalised ``prediction``, which has [B, N, C] on each set of points."""
        frames: Frames = {}
        wanted = self._blocks[block].stop - self._blocks[block].start
        for name, rows in prediction.items():
            if name == QUERIES:
                if rows.shape[1] < wanted:
                    gave = f"the model gave {rows.shape[1]} values for {wanted} points"
                    raise UserError(f"{gave}. It must answer at batch.queries.")
                frames |= self._samples.to_physical(rows[:, -wanted:].double(), parameters)
            elif name == RESULTS:
                results = results_in_physical_units(self._predictor.quantities, rows[:, 0].double(), parameters)
                frames |= {field_key(RESULTS, result): values[:, None].numpy() for result, values in results.items()}
            else:
                region_spec = self._spec.regions[name]
                frames |= named_fields(region_spec, to_physical(region_spec, rows.double(), parameters), name)
        return frames


def _by_sample(batch: Batch, point_set: str, rows: Tensor) -> Sequence[Tensor]:
    if point_set == RESULTS:
        return rows.tensor_split(len(batch))
    return rows.tensor_split(list(accumulate(batch.sizes(point_set)))[:-1])


def _copies_within(most_points: int, sample: Batch) -> int:
    return max(most_points // sum(len(points.pos) for points in (sample.queries, *sample.regions.values())), 1)


def joined_blocks(
    predict: Callable[[int], Steps], blocks: Sequence[slice], fields: Collection[str], name: str
) -> Steps:
    """Yield the frames of one design at all points, of which ``predict`` gives a block. Only ``fields`` lie on those.

    Each block is rolled out to its end, so that what a model keeps for its queries is held for one block only. The
    values wait in a file, because the frames of a rollout would not fit into memory together.
    """
    if len(blocks) == 1:  # There is nothing to join, so no step has to wait.
        yield from predict(0)
        return
    try:
        with tempfile.TemporaryFile(prefix="eddyform_") as stream:
            places, elsewhere = _write_blocks(stream, predict, blocks, fields, name)
            memory = mmap.mmap(stream.fileno(), 0)  # It stays valid when the stream is closed.
    except OSError as error:
        problem = f"cannot keep the pieces of a large prediction in {tempfile.gettempdir()}: {error.strerror or error}"
        raise UserError(f"{problem}. Free some space, or set TMPDIR to another folder.") from error
    release_heap()
    arrays = {key: np.ndarray((1, *shape), float, memory, start) for key, (start, shape) in places.items()}
    for step in announced(range(len(elsewhere)), f"writing {name}", "steps"):
        yield [
            {field: arrays[step, member, field] for field in fields} | frames
            for member, frames in enumerate(elsewhere[step])
        ]
        if hasattr(mmap, "MADV_DONTNEED"):  # Windows lacks it.
            memory.madvise(mmap.MADV_DONTNEED)  # Whoever still holds this frame has it read from the file again.


def _write_blocks(
    stream: IO[bytes], predict: Callable[[int], Steps], blocks: Sequence[slice], fields: Collection[str], name: str
) -> tuple[_Places, list[list[Frames]]]:
    """Write the ``fields`` as doubles. Return their places, and each member's other values at each step."""
    places: _Places = {}
    elsewhere, points, end = [], blocks[-1].stop, 0
    for block in announced(range(len(blocks)), f"predicting {name}", "pieces"):
        for step, members in enumerate(predict(block)):
            for (member, frames), field in product(enumerate(members), fields):
                rows = np.ascontiguousarray(frames.pop(field)[0], dtype=np.float64)
                if block == 0:
                    places[step, member, field] = end, (points, *rows.shape[1:])
                    end += points * rows[:1].nbytes
                # These are plain writes, because a full disk would crash a process that writes to a memory map.
                stream.seek(places[step, member, field][0] + blocks[block].start * rows[:1].nbytes)
                stream.write(rows.data)
            if block == 0:
                elsewhere.append(members)
    stream.flush()
    return places, elsewhere
