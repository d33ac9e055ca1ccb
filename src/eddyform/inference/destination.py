"""The folder that predictions go to. Its list of earlier predictions is what tells them from someone's data."""

import os
from collections.abc import Sequence
from pathlib import Path

from eddyform.core.errors import UserError

_LIST = ".eddyform_predictions"


class Destination:
    """Refuses at once if any case's files are in the way. ``reading`` are the inputs of the prediction."""

    def __init__(
        self, folder: Path, names: Sequence[str], formats: Sequence[str], overwrite: bool, reading: Sequence[Path]
    ) -> None:
        self.folder, self._formats, self._overwrite, self._reading = folder, formats, overwrite, reading
        self._ours = set((folder / _LIST).read_text("utf-8").splitlines()) if os.path.isfile(folder / _LIST) else set()
        for path in (path for name in names for path in self._paths(name)):
            self.check_free(path)

    def check_free(self, path: Path) -> None:
        if self.holds_earlier(path):
            self.check_replacing(path)

    def holds_earlier(self, path: Path) -> bool:
        """Whether an earlier prediction is at ``path``. Raises if anything else is."""
        if not os.path.lexists(path):
            return False
        if path.name not in self._ours or any(each.resolve().is_relative_to(path.resolve()) for each in self._reading):
            raise UserError(f"{path} is data, not an earlier prediction that may be replaced. Choose another --out.")
        return True

    def check_replacing(self, path: Path) -> None:
        if not self._overwrite:
            raise UserError(f"{path} exists already. Choose another --out, or add --overwrite.")

    def claim(self, name: str) -> None:
        """Note the files of one case as predictions, before they are written."""
        for path in self._paths(name):
            self.claim_file(path)

    def claim_file(self, path: Path) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        if path.name not in self._ours:
            with (self.folder / _LIST).open("a", encoding="utf-8") as listed:
                listed.write(f"{path.name}\n")

    def _paths(self, name: str) -> list[Path]:
        files = [self.folder / f"{name}.{suffix}" for suffix in self._formats]
        return [*files, self.folder / name] if "pvd" in self._formats else files
