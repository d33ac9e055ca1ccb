"""Check one YAML value against one annotation, and say in words what an annotation accepts."""

import math
import types
from collections import abc
from collections.abc import Callable
from dataclasses import is_dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from eddyform.core.errors import KeyPath, Problem, suggest
from eddyform.core.names import user_path
from eddyform.core.schema import UNRESOLVED, Bounds, CheckedBy, OfRole

_SCALARS: dict[Any, str] = {bool: "true or false", int: "an integer", float: "a number", str: "text", Path: "a path"}
_LISTS = (list, abc.Sequence, abc.Iterable, abc.Collection)
_MAPPINGS = (dict, abc.Mapping)

Nested = Callable[[Any, Any, KeyPath], Any]
"""Parses a mapping for an ``OfRole`` or dataclass annotation: ``(value, annotation, path) -> recipe``."""


def role_of(annotation: Any) -> str | None:
    return next((mark.role for mark in _marks(annotation) if isinstance(mark, OfRole)), None)


def accepts_none(annotation: Any) -> bool:
    return any(option in (Any, type(None)) for option in _options(annotation))


def choices_of(annotation: Any) -> list[Any]:
    return [choice for option in _options(annotation) if get_origin(option) is Literal for choice in get_args(option)]


def describe(annotation: Any) -> str:
    """Say what to write in the YAML for this annotation, such as ``an integer >= 1 or none``."""
    if len(options := _options(annotation)) > 1:
        return " or ".join(dict.fromkeys(text for option in options if (text := describe(option))))
    if role := role_of(annotation):
        return f"a mapping with a kind of {role}"
    if marks := _marks(annotation):
        grammar = next((mark.description for mark in marks if isinstance(mark, CheckedBy)), None)
        bounds = [str(mark) for mark in marks if isinstance(mark, Bounds)]
        return grammar or " ".join([describe(get_args(annotation)[0]), *bounds]).strip()
    origin, inner = get_origin(annotation) or annotation, get_args(annotation)
    if origin is Literal:
        return " or ".join(map(str, inner))
    if origin is tuple and inner and Ellipsis not in inner:
        return f"[{', '.join(map(describe, inner))}]"
    if origin is tuple or origin in _LISTS:
        return f"a list (each {describe(inner[0])})" if inner else "a list"
    if origin in _MAPPINGS or is_dataclass(origin):
        return "a mapping"
    return {Any: "anything", type(None): "none", **_SCALARS}.get(origin, "")


def convert(value: Any, annotation: Any, path: KeyPath, nested: Nested, problems: list[Problem]) -> Any:
    """Return the value in the annotated type. What does not fit becomes ``UNRESOLVED`` and adds to ``problems``."""
    if value is UNRESOLVED:
        return value
    options = _options(annotation)
    # A number that fits as it is must not be turned into text by an earlier option.
    for option in sorted(options, key=lambda option: option in (str, Path)):
        if _fits(value, option):
            return _convert_fitting(value, option, path, nested, problems)
    problems.append(Problem(path, _mismatch(value, annotation)))
    return UNRESOLVED


def _marks(annotation: Any) -> tuple[Any, ...]:
    return get_args(annotation)[1:] if get_origin(annotation) is Annotated else ()


def _options(annotation: Any) -> tuple[Any, ...]:
    return get_args(annotation) if get_origin(annotation) in (Union, types.UnionType) else (annotation,)


def _fits(value: Any, annotation: Any) -> bool:
    """Say whether the outer shape of the value is right. The contents of containers are checked one by one."""
    if role_of(annotation):
        return isinstance(value, dict)
    if marks := _marks(annotation):
        if not any(_fits(value, option) for option in _options(get_args(annotation)[0])):
            return False
        return value is None or all(mark.admit(value) for mark in marks if isinstance(mark, Bounds))
    origin, inner = get_origin(annotation) or annotation, get_args(annotation)
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    if origin is Literal:
        return any(value == option and type(value) is type(option) for option in inner)
    if origin is int:  # `max_updates: 1e5` arrives as a float
        return is_number and (isinstance(value, int) or value.is_integer())
    if origin is float:
        return is_number and (abs(value) < 1e308 if isinstance(value, int) else not math.isnan(value))
    if origin in (str, Path):  # `stage_id: 1234` arrives as an integer
        return isinstance(value, str) or (is_number and isinstance(value, int))
    if origin is tuple and inner and Ellipsis not in inner:
        return isinstance(value, list) and len(value) == len(inner)
    if origin is tuple or origin in _LISTS:
        return isinstance(value, list)
    if origin in _MAPPINGS or is_dataclass(origin):
        return isinstance(value, dict)
    return origin in (Any, object) or (origin in (bool, type(None)) and isinstance(value, origin))


def _convert_fitting(value: Any, annotation: Any, path: KeyPath, nested: Nested, problems: list[Problem]) -> Any:
    if role_of(annotation) or is_dataclass(annotation):
        return nested(value, annotation, path)
    if marks := _marks(annotation):
        if _holds_unresolved(value):
            return UNRESOLVED
        broken = [problem for mark in marks if isinstance(mark, CheckedBy) for problem in mark.check(value)]
        problems += [replace(problem, path=path + problem.path) for problem in broken]
        return UNRESOLVED if broken else convert(value, get_args(annotation)[0], path, nested, problems)
    origin, inner = get_origin(annotation) or annotation, get_args(annotation)
    if origin is Path:
        return user_path(value)
    if origin in (int, float, str):
        return origin(value)
    if origin is tuple or origin in _LISTS:
        fixed = origin is tuple and inner and Ellipsis not in inner
        item_types = inner if fixed else [inner[0] if inner else Any] * len(value)
        items = [convert(item, item_types[i], (*path, i), nested, problems) for i, item in enumerate(value)]
        if UNRESOLVED in items and not role_of(item_types[0]):
            return UNRESOLVED
        # The other nodes of a list are kept, so that they are still checked against the rest of the file.
        items = [item for item in items if item is not UNRESOLVED]
        return tuple(items) if origin is tuple else items
    if origin in _MAPPINGS:
        key_type, item_type = inner or (Any, Any)
        converted = {}
        for key, item in value.items():
            typed_key = convert(key, key_type, (*path, key), nested, problems)
            converted[typed_key] = convert(item, item_type, (*path, key), nested, problems)
        return converted
    return UNRESOLVED if _holds_unresolved(value) else value


def _holds_unresolved(value: Any) -> bool:
    if isinstance(value, dict | list):
        return any(map(_holds_unresolved, value.values() if isinstance(value, dict) else value))
    return value is UNRESOLVED


def _mismatch(value: Any, annotation: Any) -> str:
    shown = "a mapping" if isinstance(value, dict) else repr(value)[:60]
    if value is None:
        shown = "none"
    message = f"expected {describe(annotation) or 'a Python object, which YAML cannot give'}, got {shown}."
    options = _options(annotation)
    if (hint := suggest(value, choices_of(annotation))).startswith("Did"):
        return f"{message} {hint}"
    if isinstance(value, str) and any(map(role_of, options)):
        return f"{message} Write {{kind: {value}}}."
    if isinstance(value, float | bool) and str in options:
        return f"{message} Put it in quotes."
    return message
