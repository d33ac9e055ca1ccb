"""A YAML value that remembers where it was written, and the limits on its size."""

from dataclasses import dataclass, field
from typing import Any

from eddyform.core.errors import ConfigError, Problem

MAX_VALUES = 50_000
MAX_DEPTH = 40
MAX_TEXT_LENGTH = 100_000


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
