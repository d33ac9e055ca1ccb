"""The ``checkpoints`` folder of a run, in UPT's names and payloads."""

import logging
import re
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from eddyform.core.errors import CheckpointError, listed, suggest
from eddyform.store.tensor_file import read_tensors, write_tensors

logger = logging.getLogger(__name__)

LATEST, LAST, BEST = "latest", "last", "best_model"
_COUNTERS = {"epoch", "update", "sample"}
_COUNTED_TAG = re.compile(r"E(?P<E>\d+)_U(?P<U>\d+)_S(?P<S>\d+)")
_FILE = re.compile(r"(?P<owner>.+?) cp=(?P<tag>\S+?)(?: (?P<rest>.*(?:model|optim)))?\.th")


@dataclass(frozen=True)
class Snapshot:
    """The files of one checkpoint, all from the same update.

    Attributes:
        files: (owner, what) -> payload, such as ``("upt_model.encoder", "optim")``.
        trainer: The counters, and the state of the loop and its callbacks.
    """

    files: dict[tuple[str, str], dict[str, Any]]
    trainer: dict[str, Any]

    @property
    def update(self) -> int:
        return int(self.trainer["update"])


class Checkpoints:
    """Saves and loads sets of files that share a tag. The trainer file is written last, and marks a set complete."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._resume_file = folder / "resume.th"

    def path(self, owner: str, tag: str, what: str = "") -> Path:
        return self.folder / (f"{owner} cp={tag} {what}.th" if what else f"{owner} cp={tag}.th")

    def save(self, tag: str, snapshot: Snapshot) -> None:
        trainer = snapshot.trainer | {"files": list(snapshot.files)}
        files = {self.path(owner, tag, what): payload for (owner, what), payload in snapshot.files.items()}
        if tag == LATEST and trainer.get("resumable"):
            # `latest` is replaced file by file, and a kill would mix two sets. This copy changes in one step.
            files = {self._resume_file: trainer | {"payloads": list(snapshot.files.values())}} | files
        write_tensors(files | {self.path("trainer", tag): trainer})

    def remove(self, tag: str) -> None:
        """Delete a set. Averages that share its tag have an interval of their own, and stay."""
        self.path("trainer", tag).unlink(missing_ok=True)
        for match in self._files():
            if match["tag"] == tag and match["rest"] in ("model", "optim"):
                (self.folder / match[0]).unlink()

    def files_of(self, tag: str) -> list[Path]:
        return [self.folder / match[0] for match in self._files() if match["tag"] == tag]

    def tags(self, what: str = "*") -> list[str]:
        """Return the tags that have a file like ``what``, such as ``optim``."""
        return sorted({match["tag"] for match in self._files() if fnmatchcase(match["rest"] or "", what)})

    def whole_weights(self) -> list[str]:
        """Return the tags of the complete sets that have weights, the most recently written first."""
        trainers = {tag: self.path("trainer", tag) for tag in self.tags("model")}
        written = {tag: path.stat().st_mtime_ns for tag, path in trainers.items() if path.is_file()}
        return sorted(written, key=lambda tag: (written[tag], _update_of(tag)), reverse=True)

    def any_weights(self) -> dict[str, Any]:
        """Return any one file of weights, for what all of a run's files share. It is empty if none can be read."""
        for match in self._files():
            if (match["rest"] or "").endswith("model"):
                with suppress(CheckpointError):
                    return read_tensors(self.folder / match[0])
        return {}

    def resolve(self, selector: str, what: str = "model") -> str:
        """Return the earliest tag at ``E5``, ``U100`` or ``S1024`` with a file like ``what``. A tag means itself."""
        tags = self.tags()
        if selector in tags:
            return selector
        if counter := re.fullmatch(r"([EUS])(\d+)", selector):
            counted = [match for tag in self.tags(what) if (match := _COUNTED_TAG.fullmatch(tag))]
            unit, count = counter.groups()
            if selected := [match for match in counted if int(match[unit]) == int(count)]:
                return min(selected, key=lambda match: int(match["U"]))[0]
        if not tags:
            remedy = "Check the stage name and id, and --output_path"
            if (self.folder.parent / "status.yaml").exists():
                remedy = "The run has not saved any"
            raise CheckpointError(f"{self.folder} holds no checkpoints. {remedy}")
        if selector in (LAST, LATEST) and (whole := self.whole_weights()):
            raise CheckpointError(
                f"{self.folder} has no checkpoint '{selector}'. Name one that it has: {listed(whole)}"
            )
        raise CheckpointError(f"{self.folder} has no checkpoint '{selector}'. {suggest(selector, tags)}")

    def read(self, owner: str, tag: str, what: str) -> dict[str, Any]:
        path = self.path(owner, tag, what)
        if not path.is_file():
            names = [file.name for file in self.files_of(tag)]
            raise CheckpointError(f"{path} does not exist. {suggest(path.name, names)}")
        return read_tensors(path)

    def load(self, tag: str) -> Snapshot:
        """Return one whole set. Raises CheckpointError if it is incomplete, damaged or mixed from several updates."""
        # UPT writes no trainer file beside a best checkpoint; the counters are in the weights too.
        has_trainer = self.path("trainer", tag).is_file()
        trainer = read_tensors(self.path("trainer", tag)) if has_trainer else {}
        present = [(match["owner"], match["rest"]) for match in self._files() if match["tag"] == tag and match["rest"]]
        files = {(owner, what): self.read(owner, tag, what) for owner, what in trainer.get("files", present)}
        if not has_trainer and any("format_version" in payload for payload in files.values()):
            raise CheckpointError(f"the checkpoint '{tag}' in {self.folder} was not written to its end")
        clocks = [payload["abs_ckpt"] for payload in files.values() if "abs_ckpt" in payload]
        trainer = {**(clocks[0] if clocks else {}), **trainer}
        if _COUNTERS - trainer.keys() or any(clock["update"] != trainer["update"] for clock in clocks):
            raise CheckpointError(f"the files of the checkpoint '{tag}' in {self.folder} are not from one update")
        return Snapshot(files, trainer)

    def newest_resumable(self) -> Snapshot:
        """Return the newest whole set that has optimizer state. Damaged ones are passed over with a warning."""
        for tag in self._by_progress():
            try:
                if tag is not None:
                    return self.load(tag)
                trainer = read_tensors(self._resume_file)
                return Snapshot(dict(zip(trainer["files"], trainer.pop("payloads"), strict=True)), trainer)
            except CheckpointError as error:
                logger.warning(f"passing over a checkpoint: {error}")
        raise CheckpointError(f"{self.folder} holds no complete checkpoint with optimizer state")

    def has_been_resumable(self) -> bool:
        """Say whether a set with optimizer state was ever written to its end, even if it is damaged now."""
        return self._resume_file.exists() or any(self.path("trainer", tag).exists() for tag in self.tags("optim"))

    def _by_progress(self) -> list[str | None]:
        """Return the tags of the sets that can be resumed, newest first. None stands for ``resume.th``."""
        candidates: dict[str | None, Path] = {None: self._resume_file}
        candidates |= {tag: self.path("trainer", tag) for tag in self.tags("optim")}
        updates = {}
        for tag, path in candidates.items():
            if counted := _COUNTED_TAG.fullmatch(tag or ""):
                updates[tag] = int(counted["U"])
            elif path.is_file():
                try:
                    trainer = read_tensors(path)
                except CheckpointError as error:
                    logger.warning(f"passing over a checkpoint: {error}")
                    continue
                if trainer.get("resumable", True):
                    updates[tag] = trainer["update"]
        return sorted(updates, key=updates.__getitem__, reverse=True)

    def _files(self) -> list[re.Match[str]]:
        names = sorted(path.name for path in self.folder.iterdir()) if self.folder.is_dir() else []
        return [match for name in names if (match := _FILE.fullmatch(name))]


def _update_of(tag: str) -> int:
    return int(counted["U"]) if (counted := _COUNTED_TAG.fullmatch(tag)) else 0
