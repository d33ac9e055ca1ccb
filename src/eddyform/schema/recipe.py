"""A checked YAML node, ready to be built."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from eddyform.core.errors import ConfigError, KeyPath, Problem, SettingError
from eddyform.schema.registry import Kind


@dataclass(frozen=True)
class Recipe:
    """A constructor and its arguments.

    Attributes:
        kind: The name the node was registered under, or the user's ``module.Class``.
        target: The constructor; None when the kind is not known.
        arguments: The values that passed their checks, defaults included, under the constructor's names.
        written: The constructor's arguments as the YAML spelled them. A checkpoint stores these.
        paths: Where each argument stands in the YAML.
        common: The keys that every kind of this role takes, such as a callback's interval.
        sound: Whether the constructor has all it needs. Unknown keys do not spoil this.
        deferred: Whether the parent's constructor wants this recipe instead of its product.
        entry: What the registry holds for a built-in kind; None for a user's.
    """

    kind: str
    target: Callable[..., Any] | None
    path: KeyPath
    arguments: dict[str, Any] = field(default_factory=dict)
    written: dict[str, Any] = field(default_factory=dict)
    paths: dict[str, KeyPath] = field(default_factory=dict)
    common: "Recipe | None" = None
    sound: bool = False
    deferred: bool = False
    entry: Kind | None = None

    @property
    def plain_kind(self) -> str:
        """The kind's plain name, whichever of its names the YAML used."""
        return (self.entry and self.entry.alias_of) or self.kind

    @property
    def stored_kind(self) -> str:
        """The kind's name in file names and metric keys."""
        return (self.entry and self.entry.stored_as) or self.kind

    def as_node(self) -> dict[str, Any]:
        """Return the node that builds this recipe again, without the keys that are common to its role."""
        return {"kind": self.kind, **self.written}

    def names(self, argument: str) -> bool:
        """Say whether the constructor asks for this argument."""
        return self.target is not None and argument in inspect.signature(self.target).parameters

    def path_of(self, key: str) -> KeyPath:
        return self.paths.get(key) or (self.common.path_of(key) if self.common else (*self.path, key))

    def setting(self, key: str) -> Any:
        """Return the checked value of the kind's argument or of a common one, or None if there is neither."""
        return self.arguments.get(key, self.common_setting(key))

    def common_setting(self, key: str) -> Any:
        """Return the checked value of a common argument, or None if the role has no such key."""
        return self.common.arguments.get(key) if self.common else None

    def build(self, provided: Mapping[str, Any] | None = None) -> Any:
        """Call the constructor. Each value in ``provided`` goes to the constructors that name it."""
        assert self.target is not None and self.sound, "only checked configurations are built"
        provided = provided or {}
        named = inspect.signature(self.target).parameters
        arguments = {key: value for key, value in provided.items() if key in named}
        arguments |= {key: _product(value, provided) for key, value in self.arguments.items()}
        try:
            return self.target(**arguments)
        except SettingError as error:
            raise ConfigError([Problem(self.path_of(error.key), error.message)]) from error
        except ValueError as error:
            raise ConfigError([Problem(self.path, f"{self.kind} refuses its arguments: {error}")]) from error

    def build_common(self) -> Any:
        assert self.common is not None, f"the role of {self.kind} has no common keys"
        return self.common.build()


def is_buildable(value: Any) -> bool:
    """Say whether every recipe that would be built along with ``value`` is sound."""
    if isinstance(value, Recipe):
        return value.deferred or value.sound
    if isinstance(value, list | tuple | dict):
        return all(map(is_buildable, value.values() if isinstance(value, dict) else value))
    return True


def _product(value: Any, provided: Mapping[str, Any]) -> Any:
    if isinstance(value, Recipe):
        return value if value.deferred else value.build(provided)
    if type(value) in (list, tuple):
        return type(value)(_product(item, provided) for item in value)
    if type(value) is dict:
        return {key: _product(item, provided) for key, item in value.items()}
    return value
