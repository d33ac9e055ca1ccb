"""What a callback is shown."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from torch import Tensor, nn

from eddyform.batch.preparation import Preparation
from eddyform.batch.spec import DataSpec
from eddyform.core.clock import Clock
from eddyform.core.interrupt import Interrupt
from eddyform.core.world import World
from eddyform.datasets.dataset import Dataset
from eddyform.engine.parts import Part
from eddyform.engine.precision import Precision
from eddyform.engine.saves import Wanted
from eddyform.engine.settings import TrainerSettings
from eddyform.engine.timing import Timings
from eddyform.store.metric_log import MetricLog
from eddyform.store.run_store import RunStore
from eddyform.tasks.baselines import SteadyBaselines
from eddyform.tasks.objective import Objective

T = TypeVar("T")
ANY = ("*",)


@dataclass(frozen=True, kw_only=True)
class Outline:
    """The names that metric keys are made of. ``*`` stands for those that are not known yet."""

    terms: Sequence[str] = ANY
    weighed_terms: Sequence[str] = ANY
    info_keys: Sequence[str] = ANY
    baselines: Sequence[str] = ANY
    has_regions: bool = False
    specs: Mapping[str, DataSpec] = field(default_factory=dict)

    def fields_of(self, dataset_key: str) -> Sequence[str]:
        return self.specs[dataset_key].fields if dataset_key in self.specs else ANY


@dataclass(frozen=True, kw_only=True)
class Update:
    """One update. Apart from the two times, all ranks hold the same numbers.

    Attributes:
        losses: ``total`` and each term, as means over all samples of the update.
        info: The objective's further outputs, as means over micro-batches.
        weights: What each term, or each field of one, was multiplied by.
        cosine_to_mean: Between the balanced gradient and the plain mean, if a balancer has computed that.
        term_gradients: [K, P] in the order of ``weights``, during ``before_step`` and if a callback wants them.
        points: The number of input points in the update, like ``supernodes``.
        skipped: The optimizers did not step. Before the step it is true only if fp16 overflowed.
    """

    losses: Mapping[str, float] = field(default_factory=dict)
    info: Mapping[str, float] = field(default_factory=dict)
    weights: Mapping[str, float] = field(default_factory=dict)
    cosine_to_mean: float | None = None
    term_gradients: Tensor | None = None
    points: int = 0
    supernodes: int = 0
    skipped: bool = False
    data_seconds: float = 0.0
    seconds: float = 0.0


@dataclass(frozen=True, kw_only=True)
class Context:
    """The run, as a callback sees it.

    Attributes:
        clock: Now.
        end: The clock at the end of the schedules.
        stop: The update at which this run will end, unless it stops early.
        spec: The description of the training set, which the model is built for.
        preparation: The steps that prepare a training sample, as they are saved with the weights.
        update: The latest update.
        earlier_runs: The runs that initializers took weights from.
        baselines: The simple predictors that a steady model is compared with, if the training cases are at hand.
        is_fitted: The model was fitted before the run, which saves it although it has no updates.
        settings: The keys of ``trainer:`` that belong to the loop.
        saves: The files to save, by tag. Add to them from ``on_interval`` or ``on_end``.
    """

    clock: Clock
    end: Clock
    stop: int
    model: nn.Module
    model_name: str
    parts: Sequence[Part]
    objective: Objective
    datasets: Mapping[str, Dataset]
    train_key: str
    spec: DataSpec
    preparation: Preparation
    log: MetricLog
    store: RunStore
    world: World
    interrupt: Interrupt
    settings: TrainerSettings
    seed: int
    precision: Precision
    timings: Timings
    earlier_runs: Sequence[RunStore] = ()
    baselines: SteadyBaselines | None = None
    is_fitted: bool = False
    saves: dict[str, Wanted] = field(default_factory=lambda: defaultdict(Wanted))
    update: Update = field(default_factory=Update)

    @property
    def next_clock(self) -> Clock:
        return self.clock.at(self.clock.update + 1)

    def merged_over_ranks(self, entries: Mapping[Any, T]) -> dict[Any, T]:
        """Return the ``entries`` of all ranks, sorted by key. Every rank must call this."""
        merged = {key: value for of_rank in self.world.gather_objects(entries) for key, value in of_rank.items()}
        return {key: merged[key] for key in sorted(merged)}
