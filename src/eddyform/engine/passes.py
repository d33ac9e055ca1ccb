"""Running a rank's micro-batches through the objective: seeding, DDP, CUDA graphs, and running out of memory."""

import gc
import logging
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from eddyform.balancing.terms import Columns
from eddyform.batch.batch import Batch
from eddyform.batch.collating import joined_on, regrouped
from eddyform.batch.graphs import connect
from eddyform.batch.needs import needs_of
from eddyform.batch.padding import Padding
from eddyform.core.clock import Clock
from eddyform.core.cuda_graphs import Recorder
from eddyform.core.errors import TrainingError
from eddyform.core.seeding import derive_seed, seed_torch
from eddyform.core.transfer import SideStream
from eddyform.engine.acceleration import compile_part
from eddyform.engine.context import Context
from eddyform.engine.loss_terms import LossTerms
from eddyform.engine.whole_pass import WholePass, obstacles_to_a_whole_pass
from eddyform.geometry.search.table import TableSearch
from eddyform.optim.algorithms import Muon
from eddyform.tasks.objective import Objective, run_objective

logger = logging.getLogger(__name__)

# Only torch's own allocator raises OutOfMemoryError. CUDA, cuBLAS, cuDNN, cuFFT and the host each have their words.
_NO_MEMORY = re.compile(r"out of memory|ALLOC(ATION)?_FAILED|can't allocate memory")

Visit = Callable[[Sequence[Tensor]], None]
"""Differentiates the term sums of one micro-batch."""


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, torch.OutOfMemoryError) or _NO_MEMORY.search(str(error)) is not None


class _Sums(nn.Module):
    """The objective as one forward pass, because that is what DDP watches."""

    def __init__(self, model: nn.Module, objective: Objective, terms: LossTerms) -> None:
        super().__init__()
        self.model = model
        self._objective, self._terms = objective, terms

    def forward(self, batch: Batch, clock: Clock) -> tuple[list[Tensor], Tensor]:
        """Return the sum of each term, and the values to log [terms + info]."""
        output = run_objective(self._objective, self.model, batch, clock)
        sums = self._terms.sums(output)
        info = [output.info[key].float() * len(batch) for key in self._objective.info_keys]
        return sums, torch.stack([*sums, *info]).detach()


def _whole_pass(ctx: Context, sums: _Sums) -> WholePass | None:
    """Return what the settings ask for. Where ``fast`` cannot take the pass whole, it compiles the model's blocks."""
    settings = ctx.settings
    replays = settings.cuda_graphs and Recorder.works_on(ctx.world.device)
    if settings.fast and ctx.end.update > 0:
        if (obstacle := next(obstacles_to_a_whole_pass(ctx), None)) is None:
            for part in ctx.parts:
                if part.optimizer is not None and isinstance(part.optimizer.algorithm, Muon):
                    part.optimizer.algorithm.replay_on(ctx.world.device)
            return WholePass(ctx, sums, is_fast=True)
        instead = "replayed without compiling" if replays else "compiled block by block, and not replayed"
        logger.info(f"fast: because of {obstacle}, the update is {instead}")
        for part in () if replays or settings.use_torch_compile else ctx.parts:
            compile_part(part.module)
    return WholePass(ctx, sums, is_fast=False) if replays else None


class Passes:
    """Runs the forward and backward passes of this rank's micro-batches.

    Attributes:
        micro_batch_size: Per rank. With ``max_batch_size: auto`` it halves whenever memory runs out.
        uses_ddp: Whether an ordinary backward pass averages the gradients over the ranks by itself.
        replays: Whether ``replay`` is to take the place of such a pass.
    """

    def __init__(self, ctx: Context, terms: LossTerms) -> None:
        model, objective, world, settings = ctx.model, ctx.objective, ctx.world, ctx.settings
        self._model, self._objective, self._settings = model, objective, settings
        self._precision, self._world, self._timings, self._seed = ctx.precision, world, ctx.timings, ctx.seed
        self._plain = _Sums(model, objective, terms)
        self._ddp: DistributedDataParallel | None = None
        self._columns = Columns(model)
        norms = [module for module in model.modules() if getattr(module, "track_running_stats", False)]
        self._running_stats = [buffer for module in norms for buffer in module.buffers(recurse=False)]
        self.micro_batch_size = settings.micro_batch_size(world.size)
        self.shrinks = settings.max_batch_size == "auto"
        self._searched = needs_of([model, objective]).searched_edges if settings.search_on_device else []
        self._aside = SideStream(world.device)
        self.padding = Padding()
        self._whole = _whole_pass(ctx, self._plain)
        self.replays = self._whole is not None
        # DDP reduces during backward, where a rank that ran out of memory would leave the others waiting. And it
        # knows nothing of a balancer's separate gradients, or of a replay's.
        self.uses_ddp = world.size > 1 and not (self.shrinks or self.replays) and settings.loss_balancer is None

    def prepare(self, batch: Batch, clock: Clock) -> None:
        """Before each update. On first use, wraps the model in DDP and lets it see one throw-away backward pass.

        DDP regroups its buckets after its first pass, which changes the order of additions. Without this, the first
        update after a resume would round differently from the same update of an unbroken run.
        """
        self._stats_before = [buffer.clone() for buffer in self._running_stats]
        if not self.uses_ddp or self._ddp is not None:
            return
        with warnings.catch_warnings():
            # Its replacement is missing from older torch, and synchronises the buffers at the start.
            warnings.filterwarnings("ignore", message="`broadcast_buffers` is deprecated")
            self._ddp = DistributedDataParallel(
                self._plain,
                broadcast_buffers=False,
                find_unused_parameters=self._settings.find_unused_params,
                static_graph=self._settings.static_graph,
            )
        self.run([batch], clock, lambda sums: torch.stack(list(sums)).sum().backward(), self.clear_gradients, ddp=True)
        if not (self._settings.find_unused_params or self._settings.static_graph):
            named = self._model.named_parameters()
            if unused := [name for name, parameter in named if parameter.requires_grad and parameter.grad is None]:
                raise TrainingError(f"the loss does not depend on '{unused[0]}'. Set trainer.find_unused_params: true.")

    def close(self) -> None:
        """Let go of DDP, which would keep the process group alive for as long as a callback keeps an update."""
        self._ddp = None

    def run(
        self, batches: Sequence[Batch], clock: Clock, visit: Visit, reset: Callable[[], object], *, ddp: bool = False
    ) -> Tensor:
        """Return this rank's sums [terms + info]. ``reset`` undoes the visits before each attempt, which draw alike."""
        return self._until_it_fits(partial(self._attempt, batches, clock, visit, self._ddp if ddp else None), reset)

    def replay(self, batches: Sequence[Batch], clock: Clock, factors: Tensor) -> Tensor:
        """Do what ``run`` does in whole passes. Leave the gradient of the sums times ``factors`` [terms]."""
        return self._until_it_fits(partial(self._attempt_whole, batches, clock, factors), self.clear_gradients)

    def _until_it_fits(self, attempt: Callable[[], Tensor], reset: Callable[[], object]) -> Tensor:
        with self.explaining():
            while True:
                reset()
                self.undo_statistics()
                try:
                    return attempt()
                except RuntimeError as error:
                    if not (self.shrinks and self.micro_batch_size > 1 and is_out_of_memory(error)):
                        raise
                # Outside the handler, where the traceback no longer holds the activations.
                self.micro_batch_size = (self.micro_batch_size + 1) // 2
                message = f"out of memory: redoing the update in micro-batches of {self.micro_batch_size} per rank"
                logger.warning(message, extra={"own_rank": True})
                gc.collect()
                torch.cuda.empty_cache()

    def _attempt_whole(self, batches: Sequence[Batch], clock: Clock, factors: Tensor) -> Tensor:
        assert self._whole is not None
        values = []
        with self._timings.section("forward and backward"):
            for piece, _ in self._seeded_pieces(batches, clock):
                sums, gradient, reached = self._whole(self._ready(piece), clock, factors, self.padding)
                self._columns.add_to_grads(gradient, reached)
                values.append(sums)
        return torch.stack(values).sum(dim=0)

    def _attempt(
        self, batches: Sequence[Batch], clock: Clock, visit: Visit, ddp: DistributedDataParallel | None
    ) -> Tensor:
        values = []
        for piece, is_last in self._seeded_pieces(batches, clock):
            with ddp.no_sync() if ddp is not None and not is_last else nullcontext():
                with self._timings.section("forward"):
                    batch = self._ready(piece)
                    with self._precision.autocast():
                        sums, piece_values = (self._plain if ddp is None else ddp)(batch, clock)
                with self._timings.section("backward"):
                    visit(sums)
            del sums  # a visit may have kept the graph alive
            values.append(piece_values)
        return torch.stack(values).sum(dim=0)

    def _ready(self, piece: Sequence[Batch]) -> Batch:
        """Return one micro-batch on the device, with the edges that no worker has searched for."""
        if self._searched:
            return self._aside(lambda: connect(joined_on(self._world.device, piece), self._searched))
        batch = joined_on(self._world.device, piece)
        return connect(batch, ["supernodes"]) if isinstance(batch.search, TableSearch) else batch

    def _seeded_pieces(self, batches: Sequence[Batch], clock: Clock) -> Iterator[tuple[list[Batch], bool]]:
        """Yield the batches of each micro-batch, with torch seeded for it, and whether it is the last."""
        pieces = regrouped(batches, self.micro_batch_size)
        position = self._world.rank * clock.batch_size // self._world.size
        for piece in pieces:
            seed_torch(derive_seed(self._seed, "update", clock.update, position), self._world.device)
            position += sum(map(len, piece))
            yield piece, piece is pieces[-1]

    def clear_gradients(self) -> None:
        for parameter in self._columns.parameters:
            parameter.grad = None

    def share_statistics(self) -> None:
        """Give every rank the first one's BatchNorm statistics, which are those that are saved."""
        self._world.copy_from_main(self._running_stats)

    def undo_statistics(self) -> None:
        """Put BatchNorm's running statistics back as they were before this update."""
        for buffer, before in zip(self._running_stats, self._stats_before, strict=True):
            buffer.copy_(before)

    @contextmanager
    def explaining(self) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            if is_out_of_memory(error):
                remedy = "Lower trainer.max_batch_size, or set it to auto"
                if self.micro_batch_size == 1:
                    remedy = "Use fewer points, a coarser grid or a smaller model"
                if self._world.device.type == "cuda" and self._settings.resident_cases:
                    remedy += ". If the cases live on the device, trainer.resident_cases: false frees their room"
                raise TrainingError(f"out of memory with {self.micro_batch_size} samples at once. {remedy}.") from error
            if "Expected to have finished reduction" in str(error):
                raise TrainingError("a parameter got no gradient. Set trainer.find_unused_params: true.") from error
            raise
