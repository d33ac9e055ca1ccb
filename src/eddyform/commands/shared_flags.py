"""The flags that several commands take: how to read data without a run file, and which weights to use."""

import argparse
import os
from typing import TYPE_CHECKING

from eddyform.config.flags import FlagParser
from eddyform.config.machine import read_settings
from eddyform.config.yaml_file import parse_yaml
from eddyform.core.errors import ConfigError, Problem
from eddyform.core.names import user_path
from eddyform.sources.layout import Layout
from eddyform.sources.layout_parsing import parse_layout

if TYPE_CHECKING:
    from eddyform.run.opening import ModelChoice

_FLAG = "--layout"


def add_layout_flag(parser: FlagParser) -> None:
    help = "how to read the files: a YAML file, or text such as '{positions: xy, fields: [u, p]}'"
    parser.add_argument(_FLAG, metavar="YAML", help=help)


def read_layout(text: str | None) -> Layout | None:
    """``text`` names a YAML file or is YAML itself."""
    if text is None:
        return None
    if os.path.isfile(file := user_path(text)):
        return read_settings(file, Layout)
    problems: list[Problem] = []
    settings = parse_yaml(text, _FLAG, problems, numbered=False).plain()
    if not isinstance(settings, dict):
        example = "'{fields: [u, p]}', with a space after each colon"
        raise ConfigError([Problem((), f"'{text}' is neither a file nor a mapping such as {example}.", _FLAG)])
    return parse_layout(settings, _FLAG, problems)


def add_weight_flags(parser: FlagParser) -> None:
    add = parser.add_argument_group("which weights of a run").add_argument
    add("--checkpoint", metavar="TAG", help="last (the default), best, latest, E5, U100 or any tag")
    add("--ema", nargs="?", const=True, default=False, type=float, metavar="FACTOR", help="the moving average")


def add_trust_flag(parser: FlagParser) -> None:
    parser.add_argument("--trust_code", action="store_true", help="import a model's own classes, which runs their code")


def add_model_flags(parser: FlagParser) -> None:
    """Those of a command that opens a trained model and reads cases for it."""
    parser.add_argument("--device", metavar="NAME", help="cpu or cuda:0 (default: a GPU if there is one)")
    add_layout_flag(parser)
    add_trust_flag(parser)
    add_weight_flags(parser)


def model_choice(flags: argparse.Namespace) -> "ModelChoice":
    from eddyform.run.opening import ModelChoice

    chosen = {name: getattr(flags, name) for name in ("checkpoint", "ema", "device", "trust_code")}
    return ModelChoice(path=flags.model, **chosen)
