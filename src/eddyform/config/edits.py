"""Changes to a tree of nodes: overrides from the command line, and keys laid over a template."""

import re
from dataclasses import replace

from kappaconfig.errors import AccessorGrammarError
from kappaconfig.grammar.accessor_grammar import parse_accessors

from eddyform.config.yaml_file import Node, parse_yaml
from eddyform.core.errors import ConfigError, KeyPath, Problem, format_path


def parse_path(text: str) -> KeyPath:
    """Read ``a.b[0].c`` or ``a.b.0.c`` as a path. Raises ValueError."""
    try:
        path = tuple(parse_accessors(re.sub(r"\.(\d+)(?=[.\[]|$)", r"[\1]", text.strip())))
    except (AccessorGrammarError, IndexError):
        # kappaconfig knows identifiers only, but a dataset may well be called `test-2d`.
        path = tuple(text.split(".")) if re.fullmatch(r"[\w-]+(\.[\w-]+)*", text) else ()
    if not path:
        raise ValueError(f"'{text}' is not a key path such as trainer.callbacks[0].kind.")
    return path


def parse_override(text: str, location: str, problems: list[Problem]) -> tuple[KeyPath, Node]:
    """Split ``a.b.c=value``. The value is YAML. Raises ValueError."""
    key, separator, value = text.partition("=")
    if not separator:
        raise ValueError(f"'{text}' is not an override. Write it as key.path=value.")
    if not value or value == "???":
        return parse_path(key), Node(value, location)
    try:
        return parse_path(key), parse_yaml(value, location, problems, numbered=False)
    except ConfigError as error:
        raise ValueError(f"in '{text[:80]}', {error.problems[0].message}") from error


def is_templated(node: Node) -> bool:
    return not node.final and isinstance(node.value, dict) and "template" in node.value


def is_interpolated(node: Node) -> bool:
    return not node.final and isinstance(node.value, str) and "${" in node.value


def assign(node: Node, path: KeyPath, value: Node) -> Node:
    """Return ``node`` with ``value`` at ``path``. A list or mapping that was there is replaced. Raises ValueError."""
    if not path:
        return value
    key, rest = path[0], path[1:]
    if is_templated(node) and key == "template" and rest:
        return node.with_child(format_path(path), value)
    if is_interpolated(node):
        return replace(node, patches=(*node.patches, (path, value)))
    if is_templated(node) and key != "template":
        # The key may come from the template, so this is applied after the merge. References that are followed
        # before then (the template's own parameters) see it through the direct assignment.
        child = node.child(key)
        direct = node.with_child(key, assign(child, rest, value)) if child and key == "vars" else node
        return replace(direct, patches=(*node.patches, (path, value)))
    if isinstance(node.value, list):
        if key in ("add", "append", "set") and not rest and isinstance(value.value, list):
            return replace(node, value=value.value if key == "set" else node.value + value.value, final=False)
        if node.child(key) is None:
            raise ValueError(f"there is no item {key} in a list of {len(node.value)}. Items count from 0.")
    elif node.value is None:
        node = Node({}, value.location)
    elif not isinstance(node.value, dict):
        raise ValueError(f"cannot set '{key}' inside the single value {node.value!r}.")
    return node.with_child(key, assign(node.child(key) or Node(None, value.location), rest, value))


def overlay(base: Node, top: Node) -> Node:
    """Lay ``top`` over ``base``: mappings merge, anything else is replaced, and dotted keys reach inside."""
    if not (isinstance(base.value, dict) and isinstance(top.value, dict)) or is_templated(top):
        return top
    merged = replace(base, location=top.location, source="")
    for key, child in top.value.items():
        path = _reach(merged, key)
        present = find(merged, path)
        merged = assign(merged, path, child if present is None else overlay(present, child))
    return merged


def find(node: Node, path: KeyPath) -> Node | None:
    for key in path:
        if (child := node.child(key)) is None:
            return None
        node = child
    return node


def _reach(base: Node, key: str | int) -> KeyPath:
    """Read a dotted key as a path if it starts at a key of ``base``. Otherwise, like ``loss/x.y``, it is a name."""
    try:
        path = parse_path(str(key))
    except ValueError:
        return (key,)
    return path if len(path) > 1 and base.child(path[0]) is not None else (key,)
