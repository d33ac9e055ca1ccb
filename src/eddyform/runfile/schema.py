"""The top level of a run file."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from eddyform.config.machine import WandbConfig
from eddyform.core.schema import Depth, FileName, NonNegativeInt, OfRole, PositiveInt
from eddyform.schema.recipe import Recipe


@dataclass(frozen=True, kw_only=True)
class RunFile:
    """The run folder is `<output_path>/<stage_name>/<stage_id>`. ``env`` sets environment variables for the run.
    One that is none stays as it is, and the run folder records each as none.

    ``wandb`` is a mode, the name of a file in `wandb_configs/`, or that file's keys. Each of ``group_tags`` becomes a
    tag and an entry of the logged config. ``max_batch_size`` is the default for the trainer's.
    """

    datasets: Mapping[FileName, Annotated[Recipe, OfRole("dataset")] | None]
    model: Annotated[Recipe, OfRole("model")]
    trainer: Annotated[Recipe, OfRole("trainer")]
    name: str | None = None
    stage_name: FileName = "default_stage"
    stage_id: FileName | None = None
    seed: int = 0
    wandb: str | WandbConfig | None = None
    tags: Sequence[str] = ()
    notes: str | None = None
    group: str | None = None
    group_tags: Mapping[str, str] = field(default_factory=dict)
    env: Mapping[str, str | int | float | bool | None] = field(default_factory=dict)
    max_batch_size: PositiveInt | Literal["auto"] | None = None
    prefetch_factor: Depth = 2
    max_num_workers: NonNegativeInt | None = None
    stage_summarizers: Sequence[Annotated[Recipe, OfRole("stage_summarizer")]] = ()
    summary_summarizers: Sequence[Annotated[Recipe, OfRole("summary_summarizer")]] = ()
    on_finish: Sequence[Annotated[Callable[[str], None], OfRole("command")]] = ()
    processors: Sequence[Annotated[Any, OfRole("processor")]] = ()
