"""The flags that several commands take: how to read data, which weights to use, and where to write."""

import argparse
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from eddyform.config.flags import FlagParser, count
from eddyform.config.machine import read_settings
from eddyform.config.yaml_file import parse_yaml
from eddyform.core.errors import ConfigError, Problem
from eddyform.core.names import user_path
from eddyform.run.logs import RunLog
from eddyform.runfile.own_kinds import own_kinds

if TYPE_CHECKING:
    from eddyform.run.opening import ModelChoice
    from eddyform.sources.layout import Layout

_FLAG = "--layout"
_MOST_DEFAULT_WORKERS = 8  # each may hold torch and VTK, and a login node has many cores


def positive(text: str) -> int:
    if count(text) == 0:
        raise argparse.ArgumentTypeError("expected at least 1")
    return int(text)


def add_workers_flag(parser: FlagParser) -> None:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    default = min(cores, _MOST_DEFAULT_WORKERS)
    parser.add_argument("--workers", type=positive, default=default, metavar="N", help=f"default: {default} processes")


def add_output_flags(parser: FlagParser, help: str) -> None:
    parser.add_argument("--output", "-o", type=user_path, metavar="FILE", help=help)
    parser.add_argument("--overwrite", action="store_true", help="replace that file if it exists")


def add_layout_flag(parser: FlagParser) -> None:
    help = "how to read the files: a YAML file, or text such as '{positions: xy, fields: [u, p]}'"
    parser.add_argument(_FLAG, metavar="YAML", help=help)


def read_layout(text: str | None) -> "Layout | None":
    """Return the layout in ``text``, which names a YAML file or is YAML itself."""
    from eddyform.sources.layout import Layout, parse_layout

    if text is None:
        return None
    file = user_path(text)
    if os.path.isfile(file):
        return read_settings(file, Layout)
    problems: list[Problem] = []
    settings = parse_yaml(text, _FLAG, problems, numbered=False).plain()
    if not isinstance(settings, dict):
        example = "'{fields: [u, p]}', with a space after each colon"
        raise ConfigError([Problem((), f"'{text}' is neither a file nor a mapping such as {example}.", _FLAG)])
    return parse_layout(settings, _FLAG, problems)


def add_weight_flags(parser: FlagParser) -> None:
    add_trust_flag(parser)
    add = parser.add_argument_group("which weights of a run to use").add_argument
    add("--checkpoint", metavar="TAG", help="last (the default), best, latest, E5, U100 or any tag")
    add("--ema", nargs="?", const=True, default=False, type=float, metavar="FACTOR", help="their moving average")


def add_trust_flag(parser: FlagParser) -> None:
    parser.add_argument("--trust_code", action="store_true", help="allow a model with custom classes to run their code")


@contextmanager
def using_a_model(flags: argparse.Namespace) -> Iterator[None]:
    """Print the log inside, and allow a model's custom classes only with ``--trust_code``."""
    with RunLog(0, 1).installed(), own_kinds(trusted=flags.trust_code):
        yield


def add_model_flags(parser: FlagParser) -> None:
    """Add the flags of a command that opens a trained model and reads cases for it."""
    parser.add_argument("--device", metavar="NAME", help="cpu or cuda:0 (default: a GPU if there is one)")
    add_layout_flag(parser)
    add_weight_flags(parser)


def model_choice(flags: argparse.Namespace) -> "ModelChoice":
    from eddyform.run.opening import ModelChoice

    chosen = {name: getattr(flags, name) for name in ("checkpoint", "ema", "device", "trust_code")}
    return ModelChoice(path=flags.model, **chosen)
