"""The optional files that describe a machine rather than a run: ``static_config.yaml`` and ``wandb_configs/``."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal, TypeVar

from eddyform.config.document import load_document
from eddyform.config.templates import find_yaml
from eddyform.core.errors import ConfigError, Problem
from eddyform.core.schema import Bounds
from eddyform.schema.parser import Parser
from eddyform.schema.registry import Registry

T = TypeVar("T")
Port = Annotated[int, Bounds(at_least=1, at_most=65535)]


@dataclass(frozen=True, kw_only=True)
class StaticConfig:
    account_name: str | None = None
    output_path: Path = Path("outputs")
    model_path: Path | None = None
    global_dataset_paths: Mapping[str, Path | None] = field(default_factory=dict)
    local_dataset_path: Path | None = None
    local_dataset_path_group: int | str | None = None
    data_source_modes: Mapping[str, Literal["global", "local"]] = field(default_factory=dict)
    default_wandb_mode: Literal["online", "offline", "disabled"] | None = None
    master_port: Port | tuple[Port, Port] | None = None
    default_cudnn_benchmark: bool = True
    default_cudnn_deterministic: bool = False
    default_cuda_profiling: bool = False
    default_sync_batchnorm: bool = True
    mig: Mapping[str, Mapping[int, str]] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class WandbConfig:
    mode: Literal["online", "offline", "disabled"] | None = None
    host: str | None = None
    entity: str | None = None
    project: str | None = None


def read_settings(file: Path, target: Callable[..., T]) -> T:
    """Read a YAML file in the usual dialect, and check it against ``target``'s arguments. It may be empty."""
    document = load_document(file, may_be_empty=True)
    parser = Parser(Registry({}))
    recipe = parser.parse_settings(document.plain(), target)
    if problems := document.locate([*document.problems, *parser.problems]):
        raise ConfigError(problems)
    return recipe.build()


def read_static_config(given: Path | None) -> StaticConfig:
    if file := find_yaml(given or Path("static_config.yaml")):
        return read_settings(file, StaticConfig)
    if given is not None:
        raise ConfigError([Problem((), f"'{given}' does not exist.", "--static_config")])
    return StaticConfig()


def read_wandb_config(name: str) -> WandbConfig | None:
    file = find_yaml(Path(name) if "/" in name else Path("wandb_configs") / name)
    return read_settings(file, WandbConfig) if file else None
