"""A value of a configuration, which references and overrides can reach into."""

from dataclasses import dataclass, replace
from typing import Any

from eddyform.core.errors import KeyPath
from eddyform.files.yaml_reading import YamlNode
from eddyform.upt.names import SPELLINGS


@dataclass(frozen=True, eq=False)
class Node(YamlNode):
    """A node whose keys may have an earlier spelling, and which knows how far it is resolved.

    Attributes:
        source: ``file:line`` where the value was written, if it came here by reference.
        final: Whether the value is resolved, so that its text is not read as syntax again.
        patches: Overrides of keys that exist only once this node is resolved.
    """

    source: str = ""
    final: bool = False
    patches: tuple[tuple[KeyPath, "Node"], ...] = ()

    def keys(self) -> list[Any]:
        if isinstance(self.value, list):
            return list(range(len(self.value)))
        return list(self.value) if isinstance(self.value, dict) else []

    def child(self, key: str | int) -> "Node | None":
        if isinstance(self.value, list):
            return self.value[key] if isinstance(key, int) and -len(self.value) <= key < len(self.value) else None
        return self.value.get(self._spelling_of(key)) if isinstance(self.value, dict) else None

    def with_child(self, key: str | int, child: "Node") -> "Node":
        contents = self.value.copy()
        contents[self._spelling_of(key) if isinstance(contents, dict) else key] = child
        return replace(self, value=contents, final=self.final and child.final)

    def _spelling_of(self, key: str | int) -> str | int:
        """Return ``key`` as this node spells it, since an override or a template may use its other name."""
        if key == "kind" and key not in self.value and "objective" in self.value:
            return "objective"
        spelled: str | int = SPELLINGS.key_in(self.value, key)
        return spelled
