"""Passes over evaluation data: who shares one, and the means that come out of it."""

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

import torch
from torch import Tensor

from eddyform.batch.batch import Batch
from eddyform.batch.graphs import connect
from eddyform.batch.needs import stated_needs
from eddyform.core.errors import TrainingError
from eddyform.core.interrupt import AbandonedError
from eddyform.core.seeding import derive_seed, seed_torch
from eddyform.engine.callback import Callback, Evaluation
from eddyform.engine.context import Context
from eddyform.engine.passes import is_out_of_memory
from eddyform.geometry.grid import Grid
from eddyform.loading.feed import Feed
from eddyform.loading.plan import Stream


class _Totals:
    """Sums over a dataset. In float64, the order of samples matters no more than rounding at the sixteenth digit."""

    def __init__(self) -> None:
        self.sums: dict[str, Tensor] = {}
        self.counts: Counter[str] = Counter()

    def add(self, rows: Mapping[str, Tensor]) -> None:
        """Add the rows [B, ...] of a batch under each key."""
        for key, values in rows.items():
            self.sums[key] = values.detach().double().sum(dim=0).cpu() + self.sums.get(key, 0)
            self.counts[key] += len(values)


def _means(ranks: Sequence[_Totals]) -> dict[str, Tensor]:
    sums: dict[str, Tensor] = {}
    for totals in ranks:
        sums |= {key: total + sums.get(key, 0) for key, total in totals.sums.items()}
    return {key: total / sum(totals.counts[key] for totals in ranks) for key, total in sums.items()}


def weight_labels(wanted: str, callbacks: Sequence[Callback]) -> list[str]:
    """Return the offered weights that ``wanted`` can mean: ``ema`` stands for any ``ema=<factor>``."""
    offered = {label for callback in callbacks for label in callback.weight_sets()}
    return sorted(label for label in offered if wanted in (label, label.partition("=")[0]))


def _on_the_grid_of_predictions(ctx: Context, batch: Batch) -> Batch:
    """Give a model that is bound to its training resolution that grid, as predicting does."""
    trained, given = ctx.spec.grid, batch.grid
    if trained is None or given is None or not given.is_mesh or given.shape == trained.shape:
        return batch
    if not stated_needs(ctx.model).training_resolution:
        return batch
    return replace(batch, grid=Grid(trained.shape, trained.bounds))


class Evaluator:
    """Runs the evaluations. Those that share a dataset, weights and work take one pass together."""

    def __init__(self, callbacks: Sequence[Callback], ctx: Context, batch_size: int) -> None:
        self._callbacks = callbacks
        groups: dict[Hashable, list[Evaluation]] = {}
        for callback in callbacks:
            if isinstance(callback, Evaluation):
                work = (callback.dataset_key, callback.settings.weights, callback.shared_work)
                groups.setdefault(work, []).append(callback)
        self._passes: dict[Stream, list[Evaluation]] = {}
        for members in groups.values():
            key, name = members[0].dataset_key, members[0].name
            if len(members) > 1:
                name += f" and {len(members) - 1} more"
            size = min(filter(None, (member.settings.batch_size for member in members)), default=batch_size)
            if ctx.datasets[key].sample_grids:  # a batch has one grid
                size = 1
            intervals = tuple(member.interval for member in members)
            self._passes[Stream(name, key, len(ctx.datasets[key]), size, intervals, ctx.end.update)] = members

    def streams_of(self, callbacks: Sequence[Callback]) -> list[Stream]:
        """Return the streams that ``run`` takes for these callbacks, in its order."""
        return [stream for stream, members in self._passes.items() if any(member in callbacks for member in members)]

    def run(self, ctx: Context, due: Sequence[Callback], feed: Feed, limit: int) -> dict[str, dict[str, Tensor]]:
        """Return the means of each evaluation that is due, by its name. Raises AbandonedError on all ranks or on none.

        ``limit`` is the most samples to hold on the device, for evaluations without a batch size of their own.
        """
        means = {}
        for stream in self.streams_of(due):
            members = [member for member in self._passes[stream] if member in due]
            has_batch_size = any(member.settings.batch_size for member in self._passes[stream])
            ctx.model.eval()
            with ctx.timings.section(stream.name), self._weights(ctx, members[0].settings.weights):
                totals = self._pass(ctx, stream, members, feed, stream.batch_size if has_batch_size else limit)
            ranks = ctx.world.gather_objects(totals)
            for number, member in enumerate(members):
                means[member.name] = _means([of_rank[number] for of_rank in ranks])
        return means

    def _pass(
        self, ctx: Context, stream: Stream, members: Sequence[Evaluation], feed: Feed, limit: int
    ) -> list[_Totals]:
        totals = [_Totals() for _ in members]
        for member in members:
            member.begin(ctx)
        batches_of_rank = stream.batches_of(ctx.world.rank, ctx.world.size)
        # Rank 0 has the most batches. All ranks meet as often, so that a signal to one of them stops all soon.
        for number in range(stream.batches_of(0, ctx.world.size)):
            batches, failure = [], None
            try:
                if number < batches_of_rank:
                    batches = feed.take(stream.name, ctx.clock.update).batch.split(limit)
            except Exception as error:
                failure = error
            try:
                for batch in batches:
                    self._score(ctx, members, batch, totals)
            except AbandonedError:
                assert ctx.interrupt
            interrupted, failed = ctx.world.any([bool(ctx.interrupt), failure is not None])
            if failed:
                ctx.world.raise_together(failure)
            if interrupted:
                raise AbandonedError
        return totals

    def _score(self, ctx: Context, members: Sequence[Evaluation], batch: Batch, totals: Sequence[_Totals]) -> None:
        seed_torch(derive_seed("evaluation", int(batch.index[0])), ctx.world.device)
        batch = _on_the_grid_of_predictions(ctx, batch)
        try:
            batch = connect(batch.to(ctx.world.device), stated_needs(ctx.model).edges)
            with torch.no_grad(), ctx.precision.autocast():
                results = type(members[0]).evaluate_together(members, ctx, batch)
        except RuntimeError as error:
            if is_out_of_memory(error):
                message = f"{members[0].display_name} ran out of memory. Give it a lower batch_size."
                raise TrainingError(message) from error
            raise
        for member, total, rows in zip(members, totals, results, strict=True):
            if wrong := [key for key, values in rows.items() if values.shape[:1] != (len(batch),)]:
                raise TrainingError(f"{member.name} must return one row per sample, but '{wrong[0]}' has another size.")
            total.add(rows)

    @contextmanager
    def _weights(self, ctx: Context, wanted: str) -> Iterator[None]:
        """Point the model at other weights. The live ones are neither copied nor written to."""
        labels = [] if wanted == "live" else weight_labels(wanted, self._callbacks)
        sets = [callback.weight_sets().get(label, {}) for callback in self._callbacks for label in labels]
        if None in sets:
            raise TrainingError(
                f"a run without updates has no weights '{wanted}' of its own. Load them with model_info: {labels[0]} "
                "on the initializer and remove 'weights', or use --resume_stage_id."
            )
        others = {name: value for weights in sets for name, value in (weights or {}).items()}
        tensors = ctx.model.state_dict(keep_vars=True) if others else {}
        live = {name: tensors[name].data for name in others}
        try:
            for name, value in others.items():
                tensors[name].data = value
            yield
        finally:
            for name, value in live.items():
                tensors[name].data = value
