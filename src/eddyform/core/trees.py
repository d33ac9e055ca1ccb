"""Taking the tensors out of nested dataclasses, mappings and sequences, and putting others in their place."""

from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass, replace
from typing import Any, TypeVar, cast

from torch import Tensor

Tree = TypeVar("Tree")


def flattened(tree: object) -> tuple[list[Tensor], object]:
    """The distinct tensors, and an outline of all else: two trees that differ only in values have equal outlines."""
    tensors: list[Tensor] = []
    places: dict[int, int] = {}

    def outline(node: Any) -> object:
        if isinstance(node, Tensor):
            if id(node) not in places:
                places[id(node)] = len(tensors)
                tensors.append(node)
            return places[id(node)], node.shape, node.dtype, node.device
        if is_dataclass(node):
            return type(node), [outline(getattr(node, each.name)) for each in fields(node)]
        if isinstance(node, Mapping):
            return [(key, outline(value)) for key, value in node.items()]
        return [outline(each) for each in node] if isinstance(node, list | tuple) else node

    return tensors, outline(tree)


def with_tensors(tree: Tree, change: Callable[[Tensor], Tensor]) -> Tree:
    """``tree`` with ``change`` applied once to each distinct tensor. A branch without any stays the same object."""
    changed = {id(each): change(each) for each in flattened(tree)[0]}

    def rebuilt(node: Any) -> Any:
        if isinstance(node, Tensor):
            return changed[id(node)]
        if not flattened(node)[0]:
            return node
        if isinstance(node, Mapping):
            return {key: rebuilt(value) for key, value in node.items()}
        if isinstance(node, list | tuple):
            return type(node)(map(rebuilt, node))
        return replace(node, **{each.name: rebuilt(getattr(node, each.name)) for each in fields(node)})

    return cast(Tree, rebuilt(tree))
