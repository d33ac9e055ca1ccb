"""The flags that several commands take: how to read data without a run file, and which weights to use."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from eddyform.config.flags import FlagParser
from eddyform.config.machine import read_settings
from eddyform.config.yaml_file import parse_yaml
from eddyform.core.errors import ConfigError, Problem
from eddyform.core.names import user_path
from eddyform.core.parser import Parser
from eddyform.core.registry import Registry
from eddyform.sources.layout import Layout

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


def parse_layout(settings: Mapping[str, Any], location: str, earlier: Sequence[Problem] = ()) -> Layout:
    parser = Parser(Registry({}))
    recipe = parser.parse_settings(settings, Layout)
    if problems := [*earlier, *(replace(problem, location=location) for problem in parser.problems)]:
        raise ConfigError(problems)
    layout: Layout = recipe.build()
    return layout


def add_weight_flags(parser: FlagParser) -> None:
    add = parser.add_argument_group("which weights of a run").add_argument
    add("--checkpoint", metavar="TAG", help="last (the default), best, latest, E5, U100 or any tag")
    add("--ema", nargs="?", const=True, default=False, type=float, metavar="FACTOR", help="the moving average")


def add_trust_flag(parser: FlagParser) -> None:
    parser.add_argument("--trust_code", action="store_true", help="import a model's own classes, which runs their code")
