"""Commands that run after a stage, usually to put the next one into a queue folder."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import yaml
from torch.utils._pytree import tree_map_only

from eddyform.core.errors import SettingError, UserError, suggest
from eddyform.core.names import user_path
from eddyform.files.atomic import write_text
from eddyform.files.yaml_reading import read_text

_PLACEHOLDER = re.compile(r"\{\{\s*(\w+)\s*\}\}")


@dataclass(frozen=True, kw_only=True)
class Copy:
    """Copies a text file. `{{stage_id}}` and `{{<variable>}}` are filled in, in both paths and in the contents."""

    src: str
    dst: str
    variables: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for key in ("src", "dst"):
            try:
                self._fill(getattr(self, key), "")
            except UserError as error:
                raise SettingError(key, str(error)) from error
        if not _PLACEHOLDER.search(self.src) and not user_path(self.src).is_file():
            raise SettingError("src", f"'{self.src}' does not exist. It is relative to the working directory.")

    def __call__(self, stage_id: str) -> None:
        source, target = (user_path(self._fill(path, stage_id)) for path in (self.src, self.dst))
        target = target / source.name if target.is_dir() else target
        write_text(target, self._contents(self._fill(read_text(source), stage_id), stage_id))

    def _contents(self, text: str, stage_id: str) -> str:
        return text

    def _fill(self, text: str, stage_id: str) -> str:
        variables = {name: str(value).replace("{{stage_id}}", stage_id) for name, value in self.variables.items()}
        values = {"stage_id": stage_id} | variables
        if unknown := [name for name in _PLACEHOLDER.findall(text) if name not in values]:
            raise UserError(f"there is no variable '{unknown[0]}'. {suggest(unknown[0], values)}")
        return _PLACEHOLDER.sub(lambda match: values[match[1]], text)


@dataclass(frozen=True, kw_only=True)
class CopyYaml(Copy):
    """Copies a YAML file and fills in its variables, with the keys of ``prepend`` in front. They win over its own."""

    prepend: Mapping[str, Any] = field(default_factory=dict)

    def _contents(self, text: str, stage_id: str) -> str:
        front = tree_map_only(str, lambda value: self._fill(value, stage_id), dict(self.prepend))
        back = yaml.safe_load(text) or {}
        if front.keys() & back.keys():
            return yaml.safe_dump(_merged(front, back), sort_keys=False, allow_unicode=True)
        # As text, which keeps the comments.
        head = yaml.safe_dump(front, sort_keys=False, allow_unicode=True) if front else ""
        return head + text.removeprefix("---\n")


def _merged(front: Any, back: Any) -> Any:
    if not (isinstance(front, dict) and isinstance(back, dict)):
        return front
    return {key: _merged(front[key], back.get(key)) if key in front else back[key] for key in front | back}
