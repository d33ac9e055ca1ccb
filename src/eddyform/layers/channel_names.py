"""What the rows and columns of a layer stand for, so that its weights can be carried over to other fields."""

from collections.abc import Mapping, Sequence
from typing import TypeVar

from torch import Tensor, nn

from eddyform.core.errors import CheckpointError

Module = TypeVar("Module", bound=nn.Module)

_AXES, _ROLE = "named_axes", "role_in_list"


def reading(module: Module, names: Sequence[str]) -> Module:
    """Name the input columns of the module's first linear layer, and return the module."""
    name_axis(linear_layers(module)[0], "weight", 1, names)
    return module


def writing(module: Module, names: Sequence[str]) -> Module:
    """Name the output rows of the module's last linear layer, and return the module."""
    for key in ("weight", "bias"):
        name_axis(linear_layers(module)[-1], key, 0, names)
    return module


def name_axis(module: nn.Module, key: str, axis: int, names: Sequence[str]) -> None:
    """Name the entries along one ``axis`` of the module's parameter or buffer ``key``."""
    vars(module).setdefault(_AXES, {}).setdefault(key, {})[axis] = tuple(names)


def standing_for(module: Module, role: str) -> Module:
    """Let a module in a list be known by its ``role`` and not by its number, and return it."""
    vars(module)[_ROLE] = role
    return module


def numbered(what: str, count: int) -> list[str]:
    return [f"({what} {number})" for number in range(count)]


def carried_over(earlier: nn.Module, model: nn.Module) -> dict[str, Tensor]:
    """Return the state of ``model``, with the weights of ``earlier`` wherever both have them.

    A new input starts with the weight zero, so that the model at first answers as the earlier one did. A new output,
    and a layer that the earlier one lacks, keep their random start.
    """
    stored = {name: (value, axes) for name, _, value, axes in _named_weights(earlier)}
    state = {}
    for name, key, value, axes in _named_weights(model):
        state[key] = value
        if name not in stored:
            continue
        old, old_axes = stored[name]
        for axis, names in axes.items():
            old = _rearranged(old, axis, old_axes.get(axis, ()), names, value)
        if old.shape != value.shape:
            raise CheckpointError(f"'{key}' is {tuple(old.shape)} there and {tuple(value.shape)} here")
        state[key] = old
    return state


def _rearranged(old: Tensor, axis: int, old_names: Sequence[str], names: Sequence[str], fresh: Tensor) -> Tensor:
    if not old_names or old.movedim(axis, 0).shape[1:] != fresh.movedim(axis, 0).shape[1:]:  # another width
        return old
    rows = fresh.movedim(axis, 0) * (axis == 0)
    for place, name in enumerate(names):
        if name in old_names:
            rows[place] = old.select(axis, old_names.index(name))
    return rows.movedim(0, axis)


def _named_weights(model: nn.Module) -> list[tuple[str, str, Tensor, Mapping[int, tuple[str, ...]]]]:
    """List each entry of the state as a name that no list's order changes, its key, its value and its axes."""
    entries = []
    for key, value in model.state_dict().items():
        *path, leaf = key.split(".")
        modules = [model.get_submodule(".".join(path[:end])) for end in range(len(path) + 1)]
        words = [vars(module).get(_ROLE, word) for module, word in zip(modules[1:], path, strict=True)]
        entries.append(("/".join([*words, leaf]), key, value, vars(modules[-1]).get(_AXES, {}).get(leaf, {})))
    return entries


def linear_layers(module: nn.Module) -> list[nn.Linear]:
    return [layer for layer in module.modules() if isinstance(layer, nn.Linear)]
