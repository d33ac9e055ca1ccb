"""Keys and values that have an earlier spelling beside their plain one."""

from collections.abc import Container, Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Spellings:
    """A table of earlier spellings. A key means the same wherever it stands.

    Attributes:
        keys: The plain key for each earlier one.
        values: By plain key, the plain value for each earlier one.
    """

    keys: Mapping[str, str] = field(default_factory=dict)
    values: Mapping[str, Mapping[Any, str]] = field(default_factory=dict)

    def earlier_keys(self, key: str) -> list[str]:
        return [earlier for earlier, plain in self.keys.items() if plain == key]

    def key_in(self, present: Container[Any], key: Any) -> Any:
        """Return the spelling of ``key`` that is ``present``, or else ``key`` itself."""
        spellings = key, self.keys.get(key, key), *self.earlier_keys(key)
        return next((spelling for spelling in spellings if spelling in present), key)

    def plain_value(self, key: str, value: Any) -> Any:
        return self.values.get(key, {}).get(value, value) if isinstance(value, str | float) else value

    def plain_node(self, node: Mapping[str, Any]) -> dict[str, Any]:
        """Return the top level of ``node`` in plain spelling."""
        renamed = {self.keys.get(key, key): value for key, value in node.items()}
        return {key: self.plain_value(key, value) for key, value in renamed.items()}
