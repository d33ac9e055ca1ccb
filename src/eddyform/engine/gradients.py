"""The gradient of one update, which does not depend on how its samples are spread over ranks and micro-batches."""

import gc
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from eddyform.core.clock import Clock
from eddyform.core.errors import TrainingError
from eddyform.core.seeding import derive_seed, seed_torch
from eddyform.core.world import World
from eddyform.data.batch import Batch
from eddyform.engine.context import Update
from eddyform.engine.precision import Precision
from eddyform.engine.settings import TrainerSettings
from eddyform.engine.timing import Timings
from eddyform.tasks.objective import Objective

logger = logging.getLogger(__name__)


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, torch.OutOfMemoryError) or "can't allocate memory" in str(error)


class _Loss(nn.Module):
    """The objective as one forward pass, because that is what DDP watches."""

    def __init__(self, model: nn.Module, objective: Objective) -> None:
        super().__init__()
        self.model = model
        self._objective = objective

    def forward(self, batch: Batch, clock: Clock, factors: Sequence[float]) -> tuple[Tensor, Tensor]:
        """The loss, and [terms + info] the sums that went into it."""
        objective = self._objective
        output = objective.forward(self.model, batch, clock)
        if output.sums.keys() != objective.weights.keys():
            name = type(objective).__name__
            raise TrainingError(f"{name} has weights for {list(objective.weights)} but returns {list(output.sums)}.")
        sums = [output.sums[term].float().sum() for term in objective.weights]
        loss = sum((value * factor for value, factor in zip(sums, factors, strict=True)), start=sums[0].new_zeros(()))
        info = [output.info[key].float() * len(batch) for key in objective.info_keys]
        return loss, torch.stack([*sums, *info]).detach()


@dataclass(frozen=True)
class _Work:
    """This rank's share of an update. ``factors`` turn each term's sum into its share of the loss."""

    batches: Sequence[Batch]
    clock: Clock
    factors: Sequence[float]


class Gradients:
    """
    Attributes:
        micro_batch_size: Per rank. With ``max_batch_size: auto`` it halves whenever memory runs out.
    """

    def __init__(
        self,
        model: nn.Module,
        objective: Objective,
        settings: TrainerSettings,
        *,
        precision: Precision,
        world: World,
        timings: Timings,
        seed: int,
    ) -> None:
        self._model, self._objective, self._settings = model, objective, settings
        self._precision, self._world, self._timings, self._seed = precision, world, timings, seed
        self._loss: nn.Module = _Loss(model, objective)
        self._parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
        norms = [module for module in model.modules() if getattr(module, "track_running_stats", False)]
        self._running_stats = [buffer for module in norms for buffer in module.buffers(recurse=False)]
        self.micro_batch_size = settings.micro_batch_size(world.size)
        self._shrinks = settings.max_batch_size == "auto"
        # DDP reduces during backward, where a rank that ran out of memory would leave the others waiting.
        self._needs_ddp = world.size > 1 and not self._shrinks

    def prepare(self, batch: Batch, clock: Clock) -> None:
        """Wrap the model in DDP on first use, and let it see one throw-away backward pass.

        DDP regroups its buckets after its first pass, which changes the order of additions. Without this, the first
        update after a resume would round differently from the same update of an unbroken run.
        """
        if not self._needs_ddp or isinstance(self._loss, DistributedDataParallel):
            return
        self._loss = DistributedDataParallel(
            self._loss,
            broadcast_buffers=False,
            find_unused_parameters=self._settings.find_unused_params,
            static_graph=self._settings.static_graph,
        )
        self._note_statistics()
        with self._explaining():
            self._accumulate(_Work([batch], clock, [0.0] * len(self._objective.weights)))
        self.undo_statistics()
        if not (self._settings.find_unused_params or self._settings.static_graph):
            named = self._model.named_parameters()
            if unused := [name for name, parameter in named if parameter.requires_grad and parameter.grad is None]:
                raise TrainingError(f"the loss does not depend on '{unused[0]}'. Set trainer.find_unused_params: true.")

    def compute(
        self, batches: Sequence[Batch], clock: Clock, flags: Callable[[], list[bool]]
    ) -> tuple[Update, list[bool]]:
        """Leave the gradients, still scaled, in the parameters. ``flags`` are read last, and come back agreed."""
        weights, world = self._objective.weights, self._world
        self._note_statistics()
        per_batch = [self._objective.counts(batch) for batch in batches]
        local = [sum(int(counts[term].sum()) for counts in per_batch) for term in weights]
        local += [sum(batch.count(points) for batch in batches) for points in ("inputs", "supernodes")]
        totals = world.sum(torch.tensor(local)).tolist()
        counts = [max(count, 1) for count in totals[: len(weights)]]
        ranks = world.size if self._needs_ddp else 1  # DDP takes the mean over ranks
        factors = [weight * ranks / count for weight, count in zip(weights.values(), counts, strict=True)]
        with self._explaining():
            sums = self._accumulate_within_memory(_Work(batches, clock, factors))
        with self._timings.section("reduce"):
            if world.size > 1 and not self._needs_ddp:
                self._sum_gradients()
            world.copy_from_main(self._running_stats)
            reduced = world.sum(torch.cat([sums, sums.new_tensor(flags())])).tolist()
        values, raised = reduced[: len(sums)], reduced[len(sums) :]
        terms = {term: value / count for term, value, count in zip(weights, values, counts, strict=False)}
        info = zip(self._objective.info_keys, values[len(weights) :], strict=True)
        update = Update(
            losses={"total": sum(weights[term] * value for term, value in terms.items()), **terms},
            info={key: value / clock.batch_size for key, value in info},
            points=totals[len(weights)],
            supernodes=totals[len(weights) + 1],
        )
        return update, [count > 0 for count in raised]

    def _accumulate_within_memory(self, work: _Work) -> Tensor:
        while True:
            try:
                return self._accumulate(work)
            except RuntimeError as error:
                if not (self._shrinks and self.micro_batch_size > 1 and is_out_of_memory(error)):
                    raise
            # Outside the handler, where the traceback no longer holds the activations.
            self.micro_batch_size = (self.micro_batch_size + 1) // 2
            logger.warning(
                f"out of memory: redoing the update in micro-batches of {self.micro_batch_size} per rank",
                extra={"own_rank": True},
            )
            self.undo_statistics()
            gc.collect()
            torch.cuda.empty_cache()

    def _accumulate(self, work: _Work) -> Tensor:
        for parameter in self._parameters:
            parameter.grad = None
        pieces = [piece for batch in work.batches for piece in batch.split(self.micro_batch_size)]
        position = self._world.rank * work.clock.batch_size // self._world.size
        sums = []
        for piece in pieces:
            seed_torch(derive_seed(self._seed, "update", work.clock.update, position), self._world.device)
            position += len(piece)
            defer = isinstance(self._loss, DistributedDataParallel) and piece is not pieces[-1]
            with self._loss.no_sync() if defer else nullcontext():  # type: ignore[operator]
                with self._timings.section("forward"):
                    batch = self._objective.prepare(piece.to(self._world.device))
                    with self._precision.autocast():
                        loss, piece_sums = self._loss(batch, work.clock, work.factors)
                with self._timings.section("backward"):
                    self._precision.scale(loss).backward()
            sums.append(piece_sums)
        return torch.stack(sums).sum(dim=0)

    def _sum_gradients(self) -> None:
        used = self._world.any([parameter.grad is not None for parameter in self._parameters])
        parameters = [parameter for parameter, is_used in zip(self._parameters, used, strict=True) if is_used]
        flat = torch.cat([(torch.zeros_like(p) if p.grad is None else p.grad).flatten() for p in parameters])
        for parameter, part in zip(
            parameters, self._world.sum(flat).split([p.numel() for p in parameters]), strict=True
        ):
            parameter.grad = part.view_as(parameter)

    def undo_statistics(self) -> None:
        """Put BatchNorm's running statistics back as they were before this update's forward passes."""
        for buffer, before in zip(self._running_stats, self._stats_before, strict=True):
            buffer.copy_(before)

    def _note_statistics(self) -> None:
        self._stats_before = [buffer.clone() for buffer in self._running_stats]

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            if is_out_of_memory(error):
                remedy = "Lower trainer.max_batch_size, or set it to auto"
                remedy = remedy if self.micro_batch_size > 1 else "Use fewer points or a smaller model"
                raise TrainingError(f"out of memory with {self.micro_batch_size} samples at once. {remedy}.") from error
            if "Expected to have finished reduction" in str(error):
                raise TrainingError("a parameter got no gradient. Set trainer.find_unused_params: true.") from error
            raise
