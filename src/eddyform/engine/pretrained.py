"""Starting from a file of weights."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from torch import Tensor

from eddyform.core.errors import CheckpointError, suggest
from eddyform.engine.parts import Part, load_weights, weights_under
from eddyform.store.tensor_file import read_tensors

logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Pretrained:
    """Loads a state dict, strictly. A relative ``weights_file`` starts at `model_path` of `static_config.yaml`.

    ``root_key`` is where the file keeps its weights; one with `state_dict` needs none. ``key_mapping`` replaces the
    beginnings of names, and drops those that it maps to none, which then keep their random start.
    """

    model_path: Path | None = None
    weights_file: Path
    root_key: str | None = None
    key_mapping: Mapping[str, str | None] | None = None

    @property
    def file(self) -> Path:
        return (self.model_path or Path()) / self.weights_file

    def apply(self, parts: Sequence[Part], *, whole_model: bool, skipped: Sequence[Part] = ()) -> None:
        """Load the ``parts``. ``skipped`` are the parts of the model that have their weights from elsewhere."""
        file = self.file
        stored = self._read(file)
        weights = self._mapped(stored, file)
        prefixes = {part.path: f"{part.path}." if whole_model and part.path else "" for part in (*parts, *skipped)}
        if strays := [name for name in weights if not name.startswith(tuple(prefixes.values()))]:
            names = ", ".join(prefixes)
            raise CheckpointError(f"{file} has '{strays[0]}', which is in none of the parts {names}. Set key_mapping.")
        for part in parts:
            of_part = weights_under(part.path if whole_model else "", weights)
            load_weights(part.module, of_part, str(file), partial=len(weights) < len(stored))
            logger.info(f"{part.owner} starts from {file}")

    def _read(self, file: Path) -> dict[str, Tensor]:
        contents = read_tensors(file)
        key = self.root_key or ("state_dict" if "state_dict" in contents else None)
        if key is not None and key not in contents:
            raise CheckpointError(f"root_key: {file} has no '{key}'. {suggest(key, contents)}")
        weights = contents if key is None else contents[key]
        if not (isinstance(weights, dict) and weights and all(isinstance(v, Tensor) for v in weights.values())):
            raise CheckpointError(f"{file} holds more than weights. Set root_key. {suggest('', contents)}")
        return weights

    def _mapped(self, weights: Mapping[str, Tensor], file: Path) -> dict[str, Tensor]:
        left = dict(weights)
        mapped: dict[str, Tensor] = {}
        for old, new in (self.key_mapping or {}).items():
            matches = {name: left.pop(name) for name in list(left) if name.startswith(old)}
            if not matches:
                raise CheckpointError(f"key_mapping: no weight of {file} begins with '{old}'. {suggest(old, weights)}")
            mapped |= {new + name.removeprefix(old): value for name, value in matches.items() if new is not None}
        return left | mapped
