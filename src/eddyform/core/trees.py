"""Taking the tensors out of nested dataclasses, mappings and sequences, and putting others in their place."""

from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass, replace
from typing import Any, TypeVar, cast

from torch import Tensor

Tree = TypeVar("Tree")


def flattened(tree: object) -> tuple[list[Tensor], object]:
    """Return the distinct tensors, and an outline that is equal for trees that differ only in their values."""
    tensors: list[Tensor] = []
    places: dict[int, int] = {}

    def outline(node: Any) -> object:
        if isinstance(node, Tensor):
            if id(node) not in places:
                places[id(node)] = len(tensors)
                tensors.append(node)
            return places[id(node)], node.shape, node.dtype, node.device
        if (children := _children(node)) is None:
            return node
        return type(node), [(key, outline(child)) for key, child in children.items()]

    return tensors, outline(tree)


def with_tensors(tree: Tree, change: Callable[[Tensor], Tensor]) -> Tree:
    """Return ``tree`` with ``change`` applied once to each distinct tensor. A branch without any stays as it is."""
    changed: dict[int, Tensor] = {}

    def rebuilt(node: Any) -> Any:
        if isinstance(node, Tensor):
            if id(node) not in changed:
                changed[id(node)] = change(node)
            return changed[id(node)]
        before = _children(node) or {}
        after = {key: rebuilt(child) for key, child in before.items()}
        if all(after[key] is child for key, child in before.items()):
            return node
        if isinstance(node, list | tuple):
            return type(node)(after.values())
        return after if isinstance(node, Mapping) else replace(node, **after)

    return cast(Tree, rebuilt(tree))


def _children(node: Any) -> Mapping[Any, Any] | None:
    if is_dataclass(node):
        return {field.name: getattr(node, field.name) for field in fields(node)}
    if isinstance(node, list | tuple):
        return dict(enumerate(node))
    return node if isinstance(node, Mapping) else None
