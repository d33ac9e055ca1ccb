"""The one training loop."""

import enum
import itertools
import logging
import math
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from typing import Any

import torch

from eddyform.balancing.balancer import Balancer
from eddyform.batch.batch import Batch
from eddyform.core.clock import Clock
from eddyform.core.errors import TrainingError
from eddyform.core.interrupt import AbandonedError
from eddyform.core.world import SharedError
from eddyform.engine.callback import Action, Callback, Evaluation, Hooks
from eddyform.engine.context import Context, Wanted
from eddyform.engine.evaluator import Evaluator
from eddyform.engine.feeding import choose_training_set
from eddyform.engine.gradients import Gradients
from eddyform.engine.loss_terms import LossTerms
from eddyform.engine.passes import Passes
from eddyform.engine.readings import Reading
from eddyform.engine.state import TrainingState
from eddyform.loading.feed import Feed, LoaderSettings
from eddyform.loading.plan import TRAINING, Plan
from eddyform.store.checkpoints import LAST, LATEST
from eddyform.store.metric_log import MetricLog
from eddyform.store.run_store import Record

logger = logging.getLogger(__name__)

_MOST_UNCHECKED = 1000  # updates that a run with rare log lines may go on after a loss that is not finite


class Outcome(enum.Enum):
    FINISHED = "finished"
    """The schedule is complete, or an early stopper ended it."""
    STOPPED = "stopped"
    """At ``stop_at_*``."""
    INTERRUPTED = "interrupted"
    """By a signal."""


class Trainer:
    """Runs the updates, evaluations and saves of one run. ``ctx`` is the context as of the latest update."""

    def __init__(
        self, ctx: Context, callbacks: Sequence[Callback], terms: LossTerms, balancer: Balancer | None
    ) -> None:
        self.ctx, self._callbacks = ctx, callbacks
        world, settings = ctx.world, ctx.settings
        ticket_size = settings.loaded_at_once(world.size)
        self._passes = Passes(ctx, terms)
        self._gradients = Gradients(ctx, self._passes, terms, balancer)
        self._evaluator = Evaluator(callbacks, ctx, ticket_size)
        self._hooks = Hooks(callbacks)
        self._state = TrainingState(ctx, callbacks, balancer)
        self._plan = Plan(
            seed=ctx.seed,
            dataset=ctx.train_key,
            size=len(ctx.datasets[ctx.train_key]),
            ticket_size=ticket_size,
            streams=self._evaluator.streams_of(callbacks),
            shuffle=settings.sampler.shuffle,
            repeats=settings.sampler.num_repeats,
            rank=world.rank,
            world_size=world.size,
        )
        self._intervals = [
            (callback, callback.interval)
            for callback in callbacks
            if callback.interval or isinstance(callback, Evaluation)
        ]
        self._latest_end, self._latest_stop = ctx.end.update, ctx.stop
        has_guard = any(callback.survives_non_finite for callback in callbacks)
        self._must_be_finite = settings.exit_on_nan_loss and not has_guard
        self._frozen: list[bool] | None = None
        self._saved_at = time.monotonic()
        # Set from the end of an update until its interval hooks have run.
        self._intervals_owed = ctx.end.update == 0
        self._stopped_early = False
        self._rolled_back_at: int | None = None
        self._unchecked: dict[int, tuple[Reading, Mapping[str, float]]] = {}  # the losses, by update

    def run(self, loader: LoaderSettings, resumed: Mapping[str, Any] | None, history: Iterable[Record]) -> Outcome:
        """Train. ``resumed`` is the trainer file that the clock was restored from, and ``history`` the log up to it."""
        with self._state.writer, ExitStack() as cleanup:
            cleanup.callback(self._passes.close)
            for callback in self._callbacks:
                cleanup.callback(callback.close)
            self._start(resumed)
            self.ctx.log.replay(history)
            ctx = self.ctx
            tickets = self._plan.tickets(ctx.clock, ctx.stop, evaluate_first=self._intervals_owed)
            training = choose_training_set(ctx, loader.num_workers)
            feed = cleanup.enter_context(closing(Feed(ctx.datasets, tickets, loader, training)))
            ctx.interrupt.training = True
            try:
                self._train(feed, loader)
            except AbandonedError:
                if ctx.end.update > 0:
                    ctx.saves[LATEST].add(ctx.parts, optim=True)
                    self._save(even_if_not_finite=LATEST)
                outcome = Outcome.INTERRUPTED
            else:
                outcome = self._finish()
                feed.close()
                try:
                    self._score_final_weights(loader, is_complete=outcome is Outcome.FINISHED)
                except AbandonedError:
                    outcome = Outcome.INTERRUPTED
            with ctx.timings.section("checkpoints"):
                ctx.world.on_main(self._state.wait)
            return outcome

    def _start(self, resumed: Mapping[str, Any] | None) -> None:
        if Action.KEEP in self._hooks.ask("on_start", self.ctx):
            self._state.keep()
        if resumed is not None:
            self._state.resume(resumed)
            self._intervals_owed |= resumed.get("intervals_owed", False)
            self._stopped_early = resumed.get("stopped_early", False)
            for key, value in resumed.get("unlogged", {}).items():
                self.ctx.log.add(key, value)
            if resumed.get("world_size") == self.ctx.world.size:
                if self.ctx.settings.max_batch_size == "auto":
                    self._passes.micro_batch_size = resumed["micro_batch_sizes"][self.ctx.world.rank]
                if paddings := resumed.get("paddings"):
                    self._passes.padding.load_state_dict(paddings[self.ctx.world.rank])

    def _train(self, feed: Feed, loader: LoaderSettings) -> None:
        if self.ctx.clock.update > 0:
            self.ctx.budget.start()
        if self._intervals_owed:
            self._conclude(feed, Action.NONE, save_latest=False)
        while self.ctx.clock.update < self.ctx.stop and not self._stopped_early:
            action, interrupted, save_latest = self._update(feed)
            self.ctx.budget.start()  # The first update is part of setting up: it may compile the model.
            if self.ctx.settings.max_minutes and self.ctx.clock.update == self.ctx.end.update:
                self._log_time()
            if interrupted and action == Action.NONE and self._due():
                raise AbandonedError
            if self.ctx.budget.is_used_up:  # The feed has ordered further updates instead of the final evaluations.
                feed.close()
                with closing(self._feed_for(self._due(), loader)) as final:
                    self._conclude(final, action, save_latest=save_latest and not interrupted)
            else:
                self._conclude(feed, action, save_latest=save_latest and not interrupted)
            if interrupted and self.ctx.clock.update < self.ctx.stop and not self._stopped_early:
                raise AbandonedError

    def _log_time(self) -> None:
        minutes = self.ctx.world.broadcast(self.ctx.budget.seconds) / 60
        self.ctx.log.add("profiling/train_minutes", minutes)
        logger.info(f"trained for {self.ctx.clock.update} updates in {minutes:.3g} minutes")

    def _feed_for(self, callbacks: Sequence[Callback], loader: LoaderSettings) -> Feed:
        """Return a feed with one pass for the evaluations among ``callbacks``."""
        streams, update = self._evaluator.streams_of(callbacks), self.ctx.clock.update
        return Feed(self.ctx.datasets, itertools.chain(*(self._plan.evaluation(s, update) for s in streams)), loader)

    def _update(self, feed: Feed) -> tuple[Action, bool, bool]:
        """Do one update. Return what the guards asked for, whether a signal came, and whether it is time to save."""
        started = time.perf_counter()
        with self._rescuing(resumable=True):
            batches, counts, seconds = self._take_batches(feed)
        loaded = time.perf_counter()
        if self.ctx.settings.max_minutes:
            self._revise_end(seconds)
        ctx, clock = self.ctx, self.ctx.clock
        frozen = self._follow_clock()
        self._passes.prepare(batches[0], clock)
        self._hooks.notify("before_update", ctx)
        per_term = any(callback.wants_term_gradients(ctx) for callback in self._callbacks)
        update, reading = self._gradients.compute(batches, counts, clock, per_term=per_term)
        interrupted, save_latest = ctx.world.any(self._local_events())

        optimizers = [part.optimizer for part in ctx.parts if part.optimizer is not None]
        overflowed = ctx.precision.unscale([optimizer.algorithm for optimizer in optimizers])
        action = self._hooks.ask("before_step", replace(ctx, update=replace(update, skipped=overflowed)))
        if Action.SKIP not in action:
            self._unchecked[clock.update + 1] = reading, update.losses
        if reading.has_arrived:
            self._check_losses()
        skipped = overflowed or Action.SKIP in action
        if skipped:
            self._gradients.undo()
        with ctx.timings.section("optimizer"):
            for part, is_frozen in zip(ctx.parts, frozen, strict=True):
                if part.optimizer is not None and not (skipped or is_frozen):
                    part.optimizer.step()
        if self._unchecked and (len(self._unchecked) >= _MOST_UNCHECKED or self._logs_at(ctx.next_clock)):
            self._check_losses()
        update = replace(update, skipped=skipped, data_seconds=loaded - started, seconds=time.perf_counter() - loaded)
        self.ctx = replace(ctx, clock=ctx.next_clock, update=replace(update, term_gradients=None))
        self._hooks.notify("after_update", self.ctx)
        self._intervals_owed = True
        return action & ~Action.SKIP, interrupted, save_latest

    def _logs_at(self, clock: Clock) -> bool:
        """Return whether a callback is due, besides those that only watch a metric, as they may at every update."""
        return any(not callback.reads() for callback in self._due(clock))

    def _check_losses(self) -> None:
        """Fetch the losses that are still on the device. This precedes every log line, evaluation and save."""
        unchecked, self._unchecked = self._unchecked, {}
        with self.ctx.timings.section("reduce"):
            Reading.fetch_together([reading for reading, _ in unchecked.values()])
        for number, (_, losses) in unchecked.items():
            if self._must_be_finite and not math.isfinite(losses["total"]):
                raise TrainingError(
                    f"the loss of update {number} is {losses['total']}. Lower the learning rate, or add "
                    "nan_monitor_callback to find the module, or skip_nan_loss_callback to go on."
                )

    def _revise_end(self, seconds: float) -> None:
        ctx = self.ctx
        length = ctx.budget.plan(ctx.clock, seconds, self._latest_end)
        clock = replace(ctx.clock, length=length)
        self.ctx = replace(ctx, clock=clock, end=clock.at(length), stop=min(self._latest_stop, length))

    def _take_batches(self, feed: Feed) -> tuple[list[Batch], list[int], float]:
        """Return this rank's batches, the counts of all ranks, and the first rank's seconds of training.

        If one rank cannot load its share, all raise.
        """
        clock, world = self.ctx.clock, self.ctx.world
        batches: list[Batch] = []
        failure = None
        try:
            with self.ctx.timings.section("data"):
                batches = [feed.take(TRAINING, clock.update).batch for _ in range(self._plan.tickets_per_update(clock))]
        except Exception as error:
            failure = error
        # The time and the flag ride on the counts, so that an update needs no further collective.
        riders = [round(self.ctx.budget.seconds * 1e6) if world.is_main else 0, failure is not None]
        *counts, microseconds, failures = world.sum(torch.tensor([*self._gradients.counts(batches), *riders])).tolist()
        if failures:
            world.raise_together(failure)
        return batches, counts, microseconds / 1e6

    def _local_events(self) -> list[bool]:
        minutes = self.ctx.settings.checkpoint_every_n_minutes or math.inf
        is_time_to_save = time.monotonic() - self._saved_at > 60 * minutes
        # Saving again is what raises the failure of a save in the background, on all ranks.
        return [bool(self.ctx.interrupt), is_time_to_save or self._state.has_failed_to_write()]

    def _follow_clock(self) -> list[bool]:
        """Set the learning rates and the modes. Returns which parts are frozen for this update."""
        ctx = self.ctx
        frozen = [part.is_frozen(ctx.clock) for part in ctx.parts]
        if frozen != self._frozen or not ctx.model.training:
            ctx.model.train()
            for part, is_frozen in zip(ctx.parts, frozen, strict=True):
                part.module.train(not is_frozen)
            self._frozen = frozen
        for part in ctx.parts:
            if part.optimizer is not None:
                part.optimizer.set_clock(ctx.clock)
        return frozen

    def _due(self, at: Clock | None = None) -> list[Callback]:
        """Return the callbacks whose interval is due. At the end, so are all that score the weights or read a score."""
        clock, end = at or self.ctx.clock, self.ctx.end.update
        due = []
        for callback, interval in self._intervals:
            is_final_score = clock.update == end and (isinstance(callback, Evaluation) or callback.reads())
            if end == 0 or interval.due(clock) or is_final_score:
                due.append(callback)
        return due

    def _conclude(self, feed: Feed, action: Action, *, save_latest: bool) -> None:
        """Evaluate, run the interval hooks, roll back, log and save. Saving comes last, so it misses nothing."""
        ctx, due = self.ctx, self._due()
        if due:
            with self._rescuing(resumable=True):
                means = self._evaluator.run(ctx, due, feed, self._passes.micro_batch_size)
            with self._rescuing(resumable=False):
                action |= self._hooks.on_interval(due, means, ctx)
            self._frozen = None  # a hook may have changed modes
        self._intervals_owed = False
        self._stopped_early = Action.STOP in action
        with ctx.timings.section("log"):
            ctx.log.commit(ctx.clock)
        if Action.ROLLBACK in action:
            self._write({tag: wanted for tag, wanted in ctx.saves.items() if wanted.despite_rollback})
            self._roll_back()
        elif Action.KEEP in action:
            self._state.keep()
        if save_latest:
            ctx.saves[LATEST].add(ctx.parts, optim=True)
        if save_latest or (due and ctx.world.any([bool(ctx.saves)])[0]):
            self._save()

    def _roll_back(self) -> None:
        self._state.roll_back()
        self._rolled_back_at = self.ctx.clock.update

    def _score_final_weights(self, loader: LoaderSettings, *, is_complete: bool) -> None:
        """Run the evaluations that have not seen the saved weights, after an early stop or a rollback at the end.

        A run that is to go on has these scores in its summary only, so that its curves are those of an unbroken run.
        """
        ctx = self.ctx
        scored = [] if self._rolled_back_at == ctx.clock.update else self._due()
        owed = [callback for callback in self._callbacks if isinstance(callback, Evaluation) and callback not in scored]
        if not owed:
            return
        scoring = ctx if is_complete else replace(ctx, log=MetricLog({}))
        with closing(self._feed_for(owed, loader)) as feed:
            means = self._evaluator.run(scoring, owed, feed, self._passes.micro_batch_size)
        self._hooks.on_interval(owed, means, scoring)
        ctx.log.commit(ctx.clock)
        for key, value in scoring.log.uncommitted().items():
            ctx.log.add_summary(key, value)
            if ctx.log.direction(key):
                ctx.log.add_summary(f"{key}/last", value)

    def _finish(self) -> Outcome:
        ctx = self.ctx
        self._check_losses()
        complete = self._stopped_early or ctx.clock.update >= ctx.end.update
        if Action.ROLLBACK in self._hooks.ask("on_end", ctx):
            self._roll_back()
        ctx.log.commit(ctx.clock)
        if ctx.end.update == 0:
            ctx.saves.clear()
            if not ctx.is_fitted:
                return Outcome.FINISHED
        ctx.saves[LAST].add(ctx.parts, optim=True)
        if not complete:
            ctx.saves[LATEST].add(ctx.parts, optim=True)
        self._save(even_if_not_finite=LAST if complete else LATEST)
        return Outcome.FINISHED if complete else Outcome.STOPPED

    def _save(self, even_if_not_finite: str | None = None) -> None:
        """A run that goes on with weights that are not finite saves them only where it has to end."""
        self._check_losses()
        ctx, wanted = self.ctx, dict(self.ctx.saves)
        if not self._state.weights_are_finite():
            message = f"the weights are not finite after update {ctx.clock.update}"
            if self._must_be_finite:
                remedy = "Lower the learning rate, or add skip_nan_loss_callback."
                raise TrainingError(f"{message}, so they do not replace any checkpoint. {remedy}")
            wanted = {tag: request for tag, request in wanted.items() if tag == even_if_not_finite}
            saved = f"only {even_if_not_finite!r}" if wanted else "nothing"
            logger.warning(f"{message}, so {saved} is saved")
            self._saved_at = time.monotonic()
        self._write(wanted)

    def _write(self, wanted: Mapping[str, Wanted]) -> None:
        """Write the ``wanted`` sets, and drop all other requests."""
        ctx = self.ctx
        ctx.saves.clear()
        loop = self._loop_state(ctx.world.gather_objects(self._passes.micro_batch_size))
        if ctx.settings.fast:
            loop["paddings"] = ctx.world.gather_objects(self._passes.padding.state_dict())
        with ctx.timings.section("checkpoints"):
            ctx.world.on_main(lambda: self._state.write(ctx, wanted, loop))
        if any(request.can_resume(ctx.parts) for request in wanted.values()):
            self._saved_at = time.monotonic()

    def _loop_state(self, micro_batch_sizes: list[int]) -> dict[str, Any]:
        return {
            "seed": self._plan.seed,
            "dataset_size": self._plan.size,
            "world_size": self.ctx.world.size,
            "micro_batch_sizes": micro_batch_sizes,
            "intervals_owed": self._intervals_owed,
            "stopped_early": self._stopped_early,
            "unlogged": self.ctx.log.uncommitted(),
            **self.ctx.budget.state_dict(),
        }

    @contextmanager
    def _rescuing(self, *, resumable: bool) -> Iterator[None]:
        """Missing data, or an evaluation or a hook that crashes, must not cost the training before it.

        Once hooks have begun, their state is no longer that of one moment, so only the weights are kept. A guard that
        ends the run has judged those to be bad. Other ranks may be gone, so saving needs no collective.
        """
        try:
            yield
        except SharedError as shared:
            # The others wait, because a launcher ends all ranks as soon as one has ended.
            self.ctx.world.on_main(lambda: self._rescue(resumable=resumable))
            raise shared.error from shared.error.__cause__
        except Exception as error:
            is_deliberate = isinstance(error, AbandonedError if resumable else TrainingError)
            if self.ctx.world.is_main and not is_deliberate:
                self._rescue(resumable=resumable)
            raise

    def _rescue(self, *, resumable: bool) -> None:
        ctx = self.ctx
        if ctx.clock.update == 0 or not self._state.weights_are_finite():
            return
        tag = LATEST if resumable else "rescued"
        rescue = Wanted()
        rescue.add(ctx.parts, optim=resumable)
        self._state.write(ctx, {tag: rescue}, self._loop_state([self._passes.micro_batch_size] * ctx.world.size))
        self._state.wait()
        logger.info(f"update {ctx.clock.update} is saved as '{tag}'")
