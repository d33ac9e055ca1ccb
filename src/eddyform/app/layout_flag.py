"""``--layout``: what a dataset's ``layout:`` key says, for the commands that read data without a run file."""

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
from eddyform.data.formats.layout import Layout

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
