"""Read YAML as people save it, keeping line numbers and limiting its size."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Generic, TypeVar

import yaml

from eddyform.core.errors import ConfigError, KeyPath, Problem
from eddyform.files.text import decode_text

MAX_FILE_BYTES = 512 * 1024
MAX_VALUES, MAX_DEPTH, MAX_TEXT_LENGTH = 50_000, 40, 100_000
AnyNode = TypeVar("AnyNode", bound="YamlNode")

# PyYAML's own rules read 1e-4 as text, 010 as 8 and the time limit 12:00:00 as 43200.
_INTEGER = re.compile(r"[-+]?(0|[1-9][0-9_]{0,99})")
_FLOAT = re.compile(r"[-+]?([0-9]+\.[0-9]*|\.[0-9]+|[0-9]+(?=[eE]))([eE][-+]?[0-9]{1,3})?")
_INFINITY = re.compile(r"[-+]?\.?inf", re.IGNORECASE)
_WORDS: dict[str, Any] = {"": None, "~": None, "null": None}
_WORDS |= dict.fromkeys(("true", "yes", "on"), True) | dict.fromkeys(("false", "no", "off"), False)


@dataclass(frozen=True, eq=False)
class YamlNode:
    """A scalar, a list of nodes or a mapping to nodes.

    Nodes are shared, not copied, and know their expanded size. So a file whose aliases or references multiply
    is refused when it crosses a limit, long before it could fill the memory.

    Attributes:
        location: ``file:line`` of the key that holds this value.
    """

    value: Any
    location: str
    size: int = field(init=False, default=1)
    depth: int = field(init=False, default=0)

    def __post_init__(self) -> None:
        if isinstance(self.value, dict | list):
            children = list(self.value.values()) if isinstance(self.value, dict) else self.value
            object.__setattr__(self, "size", 1 + sum(child.size for child in children))
            object.__setattr__(self, "depth", 1 + max((child.depth for child in children), default=0))
        if self.size > MAX_VALUES:
            raise beyond_limit(self.location, f"expands to more than {MAX_VALUES:,} values")
        if self.depth > MAX_DEPTH:
            raise beyond_limit(self.location, f"is nested more than {MAX_DEPTH} levels deep")
        if isinstance(self.value, str) and len(self.value) > MAX_TEXT_LENGTH:
            raise beyond_limit(self.location, f"holds a text of more than {MAX_TEXT_LENGTH:,} characters")

    def plain(self) -> Any:
        """Return the value as Python's own containers, none of them shared."""
        if isinstance(self.value, dict):
            return {key: child.plain() for key, child in self.value.items()}
        return [child.plain() for child in self.value] if isinstance(self.value, list) else self.value


def beyond_limit(location: str, what: str) -> ConfigError:
    return ConfigError([Problem((), f"the configuration {what}, which is the limit. Simplify it.", location)])


def parse_scalar(text: str) -> Any:
    if _INTEGER.fullmatch(text):
        return int(text.replace("_", ""))
    if _FLOAT.fullmatch(text):
        return float(text)
    if _INFINITY.fullmatch(text):
        return float(text.replace(".", ""))
    return _WORDS.get(text.lower(), text)


def read_text(path: Path) -> str:
    """Return the text of a file of settings, with Unix line ends."""
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise ConfigError([Problem((), f"cannot be read: {error.strerror}.", str(path))]) from error
    if len(raw) > MAX_FILE_BYTES:
        raise beyond_limit(str(path), f"file is larger than {MAX_FILE_BYTES // 1024} KiB")
    # A DOS end-of-file mark is the one control character that editors add unasked.
    return re.sub(r"\r\n?", "\n", decode_text(raw)).rstrip("\x1a")


def parse_nodes(text: str, name: str, problems: list[Problem], node_type: type[AnyNode], numbered: bool) -> AnyNode:
    """Parse one document. Duplicate keys go to ``problems``; anything that prevents reading on is raised."""
    problems_before = len(problems)
    try:
        return _Composer(yaml.parse(text, Loader=yaml.SafeLoader), name, problems, node_type, numbered).document()
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        line = mark.line if mark else 0
        # Inside [...] and {...}, YAML takes a question mark for the start of a key.
        if mark and text[mark.index : mark.index + 3] == "???" and text.count("'???'") < 100:
            del problems[problems_before:]
            quoted = f"{text[: mark.index]}'???'{text[mark.index + 3 :]}"
            return parse_nodes(quoted, name, problems, node_type, numbered)
        message = f"not valid YAML: {' '.join(filter(None, (error.context, error.problem)))}."
        content = "".join(text.split("\n")[line : line + 1])
        if "\t" in content:
            message += " Use spaces instead of tabs."
        elif "\xa0" in text:
            number = text.count("\n", 0, text.index("\xa0")) + 1
            message += f" Line {number} has a no-break space, as pasted text often does. Retype it."
        elif content.startswith("```"):
            message += " Remove the lines of backticks."
        elif re.search(r"[\[{,]\s*[^'\"]*\$\{", content):
            message += " Inside [...] or {...}, put ${...} in quotes."
        raise ConfigError([Problem((), message, f"{name}:{line + 1}" if numbered else name)]) from error
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        message = f"holds the control character #{error.character}. Remove it, or save the file as plain text."
        raise ConfigError([Problem((), message, f"{name}:{line}")]) from error


@dataclass
class _Composer(Generic[AnyNode]):
    """Builds nodes from parser events, so that limits apply while the file is still being read."""

    _events: Iterator[Any]
    _name: str
    _problems: list[Problem]
    _node_type: type[AnyNode]
    _numbered: bool
    _anchors: dict[str, AnyNode] = field(default_factory=dict)
    _count: int = 0

    def document(self) -> AnyNode:
        documents = []
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                node = self._node(next(self._events), ())
                if node.value is not None:
                    documents.append(node)
                if len(documents) > 1:
                    raise self._error(event, (), "a second document starts here. Keep one per file.")
        return documents[0] if documents else self._node_type(None, self._name)

    def _location(self, event: Any) -> str:
        return f"{self._name}:{event.start_mark.line + 1}" if self._numbered else self._name

    def _error(self, event: Any, path: KeyPath, message: str) -> ConfigError:
        return ConfigError([Problem(path, message, self._location(event))])

    def _node(self, event: Any, path: KeyPath) -> AnyNode:
        location = self._location(event)
        self._count += 1
        if self._count > MAX_VALUES:
            raise beyond_limit(location, f"holds more than {MAX_VALUES:,} values")
        if len(path) > MAX_DEPTH:
            raise beyond_limit(location, f"is nested more than {MAX_DEPTH} levels deep")
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise self._error(event, path, f"*{event.anchor} needs a complete &{event.anchor} above it.")
            return self._anchors[event.anchor]
        tag = (event.tag or "").removeprefix("tag:yaml.org,2002:")
        if tag not in ("", "!", "str", "int", "float", "bool", "null", "seq", "map"):
            raise self._error(event, path, f"the tag '{tag}' is not supported. Write a plain value.")
        value: Any
        if isinstance(event, yaml.ScalarEvent):
            is_text = tag in ("str", "!") or (event.style is not None and not tag)
            value = event.value if is_text else parse_scalar(event.value)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = []
            while not isinstance(item := next(self._events), yaml.SequenceEndEvent):
                value.append(self._node(item, (*path, len(value))))
        else:
            value = self._mapping(path)
        node = self._node_type(value, location)
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _mapping(self, path: KeyPath) -> dict[Any, AnyNode]:
        written: dict[Any, AnyNode] = {}
        merged: dict[Any, AnyNode] = {}
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            if not isinstance(event, yaml.ScalarEvent):
                raise self._error(event, path, "a key must be a plain name.")
            key = parse_scalar(event.value) if event.style is None and _INTEGER.fullmatch(event.value) else event.value
            child = self._node(next(self._events), (*path, key))
            if key == "<<":
                for base in child.value if isinstance(child.value, list) else [child]:
                    if not isinstance(base.value, dict):
                        raise self._error(event, path, "<< merges mappings only.")
                    merged = base.value | merged
                continue
            if key in written:
                message = f"duplicate key, first set at {written[key].location}. Remove one."
                self._problems.append(Problem((*path, key), message, self._location(event)))
            written[key] = replace(child, location=self._location(event))
        return merged | written
