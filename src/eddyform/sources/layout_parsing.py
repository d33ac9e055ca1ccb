"""A layout from the settings of a flag, a run file or an export."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from eddyform.core.errors import ConfigError, Problem
from eddyform.schema.parser import Parser
from eddyform.schema.registry import Registry
from eddyform.sources.layout import Layout


def parse_layout(settings: Mapping[str, Any], location: str, earlier: Sequence[Problem] = ()) -> Layout:
    parser = Parser(Registry({}))
    recipe = parser.parse_settings(settings, Layout)
    if problems := [*earlier, *(replace(problem, location=location) for problem in parser.problems)]:
        raise ConfigError(problems)
    layout: Layout = recipe.build()
    return layout
