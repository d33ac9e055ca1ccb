"""Resolve ``${...}``, ``template:``, ``if:`` and ``???``.

kappaconfig parses the expressions. They are evaluated here, on nodes, because its own evaluation runs Python,
passes values through text, forgets line numbers and stops at the first problem.
"""

import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from kappaconfig.entities.grammar_tree_nodes import FixedNode
from kappaconfig.grammar.scalar_grammar import parse_scalar

from eddyform.config.edits import assign, find, is_interpolated, is_templated, overlay, parse_override, parse_path
from eddyform.config.templates import find_template
from eddyform.config.yaml_file import Node, read_yaml
from eddyform.core.arithmetic import evaluate
from eddyform.core.errors import KeyPath, Problem, format_path, suggest
from eddyform.core.schema import UNRESOLVED
from eddyform.files.yaml_reading import MAX_TEXT_LENGTH, beyond_limit

MAX_INCLUDES = 1000
MAX_STEPS = 200_000
_ESCAPED = "\0"  # stands in for `\${` while an expression is parsed; YAML text cannot hold it

Piece = str | Node


@dataclass
class Resolution:
    """What all files of one configuration share while it is resolved."""

    template_folders: list[Path]
    problems: list[Problem] = field(default_factory=list)
    files: dict[Path, Node] = field(default_factory=dict)
    includes: int = 0
    steps: int = 0


class _ReportedError(Exception):
    """An expression needs a value whose problem is on the list already."""


class Scope:
    """One file being resolved. References start at its root; an included file is a scope of its own."""

    def __init__(self, root: Node, resolution: Resolution, files: tuple[Path, ...] = ()) -> None:
        self._root = root
        self._resolution = resolution
        self._files = files
        self._resolved: dict[KeyPath, Node] = {}
        self._merged: dict[KeyPath, Node] = {}
        self._active: list[KeyPath] = []
        self.referenced: set[KeyPath] = set()

    def resolve(self) -> Node:
        return self._resolve(self._root, ())

    def _resolve(self, node: Node, path: KeyPath) -> Node:
        if node.final:
            return node
        if path in self._resolved:
            return self._resolved[path]
        if path in self._active:
            chain = " -> ".join(map(format_path, [*self._active[self._active.index(path) :], path]))
            raise ValueError(f"a cycle of references: {chain}. Give one of them a value.")
        self._resolution.steps += 1
        if self._resolution.steps > MAX_STEPS:
            raise beyond_limit(node.location, f"takes more than {MAX_STEPS:,} steps to resolve")
        self._active.append(path)
        self._resolved[path] = self._guarded(node, path, lambda: self._compute(node, path))
        self._active.pop()
        return self._resolved[path]

    def _guarded(self, node: Node, path: KeyPath, work: Callable[[], Node]) -> Node:
        try:
            return work()
        except ValueError as error:
            self._resolution.problems.append(Problem(path, str(error), node.location))
        except _ReportedError:
            pass
        return Node(UNRESOLVED, node.location, final=True)

    def _compute(self, node: Node, path: KeyPath) -> Node:
        if is_templated(node):
            node = self._merge_template(node, path)
        elif is_interpolated(node):
            result = _joined(self._pieces(_parse(node.value), node), node.location)
            result = replace(result, location=node.location, source=result.source or result.location)
            node = _patched(result, node)
        if node.final:
            return node
        if isinstance(node.value, dict):
            if "if" in node.value and not self._resolve(node.value["if"], (*path, "if")).value:
                return Node(None, node.location, final=True)
            children = {key: self._resolve(child, (*path, key)) for key, child in node.value.items() if key != "if"}
            return replace(node, value={key: _unwrapped(key, child) for key, child in children.items()}, final=True)
        if isinstance(node.value, list):
            items = [self._resolve(child, (*path, i)) for i, child in enumerate(node.value)]
            return replace(node, value=[item for item in items if item.value is not None], final=True)
        if node.value == "???":
            remedy = f"Set it, or pass {format_path(path)}=VALUE on the command line."
            if len(self._files) > 1:
                remedy = f"Set template.{format_path(path)} where the template is used."
            raise ValueError(f"has no value yet (???). {remedy}")
        is_none = isinstance(node.value, str) and node.value.lower() == "none"
        return replace(node, value=None if is_none else node.value, final=True)

    def _lookup(self, target: KeyPath) -> Node:
        self.referenced.add(target)
        node = self._root
        for depth, key in enumerate(target):
            here = target[:depth]
            if is_interpolated(node):
                node = self._resolve(node, here)
            elif is_templated(node):
                node = self._merge_template(node, here)
            node = _child(node, key, f"${{{format_path(target)}}} refers to nothing")
        return self._resolve(node, target)

    def _merge_template(self, node: Node, path: KeyPath) -> Node:
        if path not in self._merged:
            # The template's parameters may refer to the keys beside them, so those are visible meanwhile.
            beside = {key: child for key, child in node.value.items() if str(key).partition(".")[0] != "template"}
            self._merged[path] = siblings = Node(beside, node.location)

            def merge() -> Node:
                base = self._template(node, path)
                if beside and not isinstance(base.value, dict):
                    raise ValueError("this template is not a mapping, so no keys can stand beside it.")
                return _patched(overlay(base, siblings) if beside else replace(base, location=node.location), node)

            self._merged[path] = self._guarded(node, path, merge)
        return self._merged[path]

    def _template(self, node: Node, path: KeyPath) -> Node:
        template = node.value["template"]
        parameters: list[tuple[KeyPath, Node]] = []
        for key, child in node.value.items():
            if str(key).startswith("template."):
                target = parse_path(key)[1:]
                value = self._resolve(child, (*path, key))
                if target == ("vars",) and isinstance(value.value, dict):
                    parameters += [(("vars", name), variable) for name, variable in value.value.items()]
                else:
                    parameters.append((target, value))
        parts = _parse(template.value) if is_interpolated(template) else []
        if len(parts) == 1 and getattr(parts[0], "resolver_key", None) == "yaml":
            return self._include(_text(self._pieces(parts[0].children, template)), parameters)
        return self._with_parameters(_usable(self._resolve(template, (*path, "template"))), parameters)

    def _with_parameters(self, template: Node, parameters: list[tuple[KeyPath, Node]]) -> Node:
        for target, value in parameters:
            present = find(template, target)
            if target[0] == "vars" and find(template, target[:2]) is None:
                known = (template.child("vars") or Node(None, "")).keys()
                message = f"the template has no such variable. {suggest(target[-1], known)}"
                self._resolution.problems.append(Problem(("template", *target), message, value.location))
            else:
                template = assign(template, target, value if present is None else overlay(present, value))
        return template

    def _include(self, name: str, parameters: list[tuple[KeyPath, Node]]) -> Node:
        resolution = self._resolution
        file = find_template(name.strip(), resolution.template_folders)
        if file.resolve() in self._files:
            chain = " -> ".join(path.name for path in (*self._files, file))
            raise ValueError(f"a cycle of includes: {chain}. Remove one of them.")
        resolution.includes += 1
        if resolution.includes > MAX_INCLUDES:
            raise beyond_limit(str(file), f"includes files more than {MAX_INCLUDES} times")
        if file not in resolution.files:
            resolution.files[file] = read_yaml(file, resolution.problems)
        root = self._with_parameters(resolution.files[file], parameters)
        return _usable(without_vars(Scope(root, resolution, (*self._files, file.resolve())).resolve()))

    def _pieces(self, parts: list[Any], holder: Node) -> list[Piece]:
        return [
            part.value.replace(_ESCAPED, "${") if isinstance(part, FixedNode) else _usable(self._call(part, holder))
            for part in parts
        ]

    def _call(self, part: Any, holder: Node) -> Node:
        pieces = self._pieces(part.children, holder)
        match part.resolver_key:
            case None:
                return self._lookup(parse_path(_text(pieces)))
            case "yaml":
                return self._include(_text(pieces), [])
            case "env":
                name = _text(pieces)
                if name not in os.environ:
                    raise ValueError(f"the environment variable {name} is not set. Export it.")
                return Node(os.environ[name], holder.location, final=True)
            case "eval":
                return _literal(evaluate("".join(map(_operand, pieces))), holder.location)
            case "select":
                key, result = _argument_and_mapping(pieces, "select:KEY")
                for step in (key,) if result.child(key) else parse_path(key):
                    result = _child(result, step, f"cannot select '{key}'")
                return result
            case "merge_with_dotlist":
                overrides, result = _argument_and_mapping(pieces, "merge_with_dotlist:a=1 b=2")
                for override in overrides.split():
                    target, value = parse_override(override, holder.location, self._resolution.problems)
                    result = assign(result, target, Scope(value, self._resolution, self._files).resolve())
                return result
        known = ("env", "eval", "merge_with_dotlist", "select", "yaml")
        raise ValueError(f"unknown ${{{part.resolver_key}:...}}. {suggest(part.resolver_key, known)}")


def without_vars(node: Node) -> Node:
    if isinstance(node.value, dict):
        # What copy_yaml_command prepends is part of another run file, whose variables are still needed.
        children = {key: child if key == "prepend" else without_vars(child) for key, child in node.value.items()}
        kept = {key: _unwrapped(key, child) for key, child in children.items() if key != "vars"}
        return replace(node, value=kept)
    return replace(node, value=list(map(without_vars, node.value))) if isinstance(node.value, list) else node


def _parse(text: str) -> list[Any]:
    try:
        return list(parse_scalar(text.replace("\\${", _ESCAPED)).children)
    except Exception as error:  # kappaconfig's errors have no common base
        raise ValueError(f"'{text[:80]}' has an empty or unclosed ${{...}}. For literal text write \\${{.") from error


def _usable(node: Node) -> Node:
    if node.value is UNRESOLVED:
        raise _ReportedError
    return node


def _patched(result: Node, holder: Node) -> Node:
    for target, value in holder.patches:
        result = assign(result, target, value)
    return result


def _unwrapped(key: str | int, node: Node) -> Node:
    """Read ``schedule: {schedule: [...]}``, which is what a template of a list yields, as the list."""
    return replace(node.value[key], location=node.location) if node.keys() == [key] and key != 0 else node


def _child(node: Node, key: str | int, failure: str) -> Node:
    child = _usable(node).child(key)
    if child is None:
        raise ValueError(f"{failure}: there is no '{key}'. {suggest(key, node.keys())}")
    return child


def _text(pieces: list[Piece]) -> str:
    texts: list[str] = []
    for piece in pieces:
        texts.append(piece if isinstance(piece, str) else str(piece.plain()))
        if sum(map(len, texts)) > MAX_TEXT_LENGTH:
            raise ValueError(f"expands to a text of more than {MAX_TEXT_LENGTH:,} characters, which is the limit.")
    return "".join(texts)


def _joined(pieces: list[Piece], location: str) -> Node:
    """Join the pieces as text. A lone reference keeps its type."""
    return pieces[0] if len(pieces) == 1 and isinstance(pieces[0], Node) else Node(_text(pieces), location, final=True)


def _operand(piece: Piece) -> str:
    is_negative = isinstance(piece, Node) and isinstance(piece.value, int | float) and piece.value < 0
    return f"({_text([piece])})" if is_negative else _text([piece])


def _literal(value: Any, location: str) -> Node:
    contents = [_literal(item, location) for item in value] if isinstance(value, list) else value
    return Node(contents, location, final=True)


def _argument_and_mapping(pieces: list[Piece], usage: str) -> tuple[str, Node]:
    *front, last = pieces
    argument = _text(front).rstrip()
    if not (isinstance(last, Node) and isinstance(last.value, dict | list) and argument.endswith(":")):
        raise ValueError(f"write this as ${{{usage}:${{yaml:FILE}}}}, with a mapping last.")
    return argument[:-1].strip(), last
