"""Read and write the YAML of a configuration."""

from collections.abc import Mapping
from pathlib import Path, PurePath
from typing import Any

import yaml

from eddyform.config.node import Node
from eddyform.core.errors import ConfigError, Problem
from eddyform.files.yaml_reading import parse_nodes, parse_scalar, read_text


def read_yaml(path: Path, problems: list[Problem]) -> Node:
    return parse_yaml(read_text(path), str(path), problems)


def parse_yaml(text: str, name: str, problems: list[Problem], *, numbered: bool = True) -> Node:
    return parse_nodes(text, name, problems, Node, numbered)


class _Dumper(yaml.SafeDumper):
    opening = "\\${"

    def represent_text(self, text: str) -> yaml.ScalarNode:
        style = "'" if parse_scalar(text) != text else None
        return self.represent_scalar("tag:yaml.org,2002:str", text.replace("${", self.opening), style)

    def ignore_aliases(self, data: Any) -> bool:
        return True


class _SourceDumper(_Dumper):
    opening = "${"


_Dumper.add_representer(str, _Dumper.represent_text)
_SourceDumper.add_multi_representer(object, lambda dumper, value: dumper.represent_data(_plain(value)))


def _plain(value: Any) -> Any:
    """Convert what else a configuration from Python may hold: paths, other mappings, and NumPy's numbers."""
    if isinstance(value, Mapping | PurePath):
        return dict(value) if isinstance(value, Mapping) else str(value)
    if not hasattr(value, "tolist"):
        raise ConfigError([Problem((), f"a {type(value).__name__} cannot stand in a configuration. Use plain values.")])
    return value.tolist()


def dump_yaml(config: Any, *, references: bool = False) -> str:
    """Return text that resolves to ``config`` again. With ``references``, a ``${...}`` in it is not escaped."""
    return yaml.dump(config, Dumper=_SourceDumper if references else _Dumper, sort_keys=False, allow_unicode=True)
