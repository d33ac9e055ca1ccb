"""The nodes of a configuration, which references and overrides can reach into, and their YAML."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path, PurePath
from typing import Any

import yaml

from eddyform.core.errors import ConfigError, KeyPath, Problem
from eddyform.files.yaml_reading import YamlNode, parse_nodes, parse_scalar, read_text
from eddyform.upt.names import SPELLINGS


@dataclass(frozen=True, eq=False)
class Node(YamlNode):
    """A node whose keys may have an earlier spelling, and which knows how far it is resolved.

    Attributes:
        source: ``file:line`` where the value was written, if it came here by reference.
        final: Whether the value is resolved, so that its text is not read as syntax again.
        patches: Overrides of keys that exist only once this node is resolved.
    """

    source: str = ""
    final: bool = False
    patches: tuple[tuple[KeyPath, "Node"], ...] = ()

    def keys(self) -> list[Any]:
        if isinstance(self.value, list):
            return list(range(len(self.value)))
        return list(self.value) if isinstance(self.value, dict) else []

    def child(self, key: str | int) -> "Node | None":
        if isinstance(self.value, list):
            return self.value[key] if isinstance(key, int) and -len(self.value) <= key < len(self.value) else None
        return self.value.get(self._spelling_of(key)) if isinstance(self.value, dict) else None

    def with_child(self, key: str | int, child: "Node") -> "Node":
        contents = self.value.copy()
        contents[self._spelling_of(key) if isinstance(contents, dict) else key] = child
        return replace(self, value=contents, final=self.final and child.final)

    def _spelling_of(self, key: str | int) -> str | int:
        """Return ``key`` as this node spells it, since an override or a template may use its other name."""
        if key == "kind" and key not in self.value and "objective" in self.value:
            return "objective"
        spelled: str | int = SPELLINGS.key_in(self.value, key)
        return spelled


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
