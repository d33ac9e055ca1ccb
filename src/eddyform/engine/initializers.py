"""Starting from the weights of an earlier run, or from a file of weights."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor

from eddyform.config.kinds import REGISTRY
from eddyform.core.clock import TrainingPoint
from eddyform.core.errors import CheckpointError, suggest
from eddyform.core.schema import FileName
from eddyform.engine.parts import Part, load_weights, weights_under
from eddyform.store.checkpoints import LAST
from eddyform.store.run_store import RunStore
from eddyform.store.tensor_file import read_tensors

logger = logging.getLogger(__name__)


def as_selector(checkpoint: str | TrainingPoint) -> str:
    """Write a point of the training as part of a tag: ``{epoch: 5}`` is ``E5``."""
    if isinstance(checkpoint, str):
        return checkpoint
    return next(f"{unit[0].upper()}{count}" for unit, count in vars(checkpoint).items() if count is not None)


def _path_of_part(name: str) -> str:
    kinds = REGISTRY.roles["model"].kinds.values()
    return next((path for kind in kinds for path, stored in kind.part_names.items() if stored == name), name)


def existing_run(here: RunStore, stage_id: str, stage_name: str | None) -> RunStore:
    run = here.sibling(stage_id, stage_name)
    if not run.root.is_dir():
        others = [f"{path.parent.name}/{path.name}" for path in here.output_path.glob("*/*") if path.is_dir()]
        hint = suggest(f"{run.stage_name}/{stage_id}", others) if others else "Check --output_path."
        raise CheckpointError(f"the run {run.root} does not exist. {hint}")
    return run


@dataclass(frozen=True, kw_only=True)
class Rename:
    src: str
    dst: str


@dataclass(frozen=True, kw_only=True)
class PreviousRun:
    """Loads the weights of an earlier run under the same output path, strictly. On a whole model it loads each part.

    ``model_name`` is the first word of the file's name and defaults to this part's. ``model_info`` picks a variant
    such as `ema=0.999`. ``use_checkpoint_kwargs`` takes the part's kind and arguments from the file, under those of
    the YAML. Weights that are removed, by whole key or by a part of it, keep their random start.
    """

    stage_id: FileName
    checkpoint: str | TrainingPoint
    stage_name: FileName | None = None
    model_name: str | None = None
    model_info: str | None = None
    load_optim: bool = False
    use_checkpoint_kwargs: bool = False
    keys_to_remove: Sequence[str] | None = None
    patterns_to_remove: Sequence[str] | None = None
    patterns_to_rename: Sequence[Rename] | None = None

    def run(self, here: RunStore) -> RunStore:
        return existing_run(here, self.stage_id, self.stage_name)

    def read(self, here: RunStore, owner: str, what: str = "model") -> dict[str, Any]:
        """Read the file of ``owner``. An average of a whole model also serves each of its parts."""
        checkpoints = self.run(here).checkpoints
        what = f"{self.model_info} {what}" if self.model_info and what == "model" else what
        tag = checkpoints.resolve(as_selector(self.checkpoint), f"{self.model_info or ''} model".strip())
        whole, _, name = owner.rpartition(".")
        if not checkpoints.path(owner, tag, what).is_file() and checkpoints.path(whole, tag, what).is_file():
            weights = weights_under(_path_of_part(name), checkpoints.read(whole, tag, what)["state_dict"])
            has_final_weights = checkpoints.path(owner, LAST, "model").is_file()
            payload = checkpoints.read(owner, LAST, "model") if has_final_weights else {}
            return payload | {"state_dict": weights}
        return checkpoints.read(owner, tag, what)

    def apply(self, here: RunStore, parts: Sequence[Part], *, whole_model: bool) -> None:
        """Load the ``parts``. For the ``whole_model``, the names that are removed or renamed begin with the part."""
        owners = [self.owner(part.owner, part.owner.partition(".")[2] if whole_model else "") for part in parts]
        stored: dict[str, Tensor] = {}
        for part, owner in zip(parts, owners, strict=True):
            prefix = f"{part.path}." if whole_model and part.path else ""
            stored |= {prefix + name: value for name, value in self.read(here, owner)["state_dict"].items()}
        weights = self._edited(stored)
        for part, owner in zip(parts, owners, strict=True):
            origin = f"{owner} of {self.stage_id}"
            of_part = weights_under(part.path if whole_model else "", weights)
            load_weights(part.module, of_part, origin, partial=len(weights) < len(stored))
            if self.load_optim and part.optimizer is not None:
                state = self.read(here, owner, "optim")
                try:
                    part.optimizer.load_state_dict(state)
                except CheckpointError as error:
                    message = f"cannot use the optimizer of {origin}: {error}. Remove load_optim."
                    raise CheckpointError(message) from error
            logger.info(f"{part.owner} starts from {origin} at {as_selector(self.checkpoint)}")

    def owner(self, default: str, path_in_named_model: str) -> str:
        return f"{self.model_name}.{path_in_named_model}".removesuffix(".") if self.model_name else default

    def _edited(self, weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
        edited = dict(weights)

        def matching(setting: str, text: str) -> list[str]:
            names = [name for name in edited if (name == text if setting == "keys_to_remove" else text in name)]
            if not names:
                hint = suggest(text, edited)
                raise CheckpointError(f"{setting}: '{text}' matches no weight of {self.stage_id}. {hint}")
            return names

        for setting in ("keys_to_remove", "patterns_to_remove"):
            for text in getattr(self, setting) or ():
                for name in matching(setting, text):
                    del edited[name]
        for rename in self.patterns_to_rename or ():
            moved = {name: edited.pop(name) for name in matching("patterns_to_rename", rename.src)}
            edited |= {name.replace(rename.src, rename.dst): value for name, value in moved.items()}
        return edited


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
