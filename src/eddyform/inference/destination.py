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
        self.folder, self._formats = folder, formats
        self._ours = set((folder / _LIST).read_text("utf-8").splitlines()) if os.path.isfile(folder / _LIST) else set()
        for path in (path for name in names for path in self._paths(name) if os.path.lexists(path)):
            if path.name not in self._ours or any(each.resolve().is_relative_to(path.resolve()) for each in reading):
                raise UserError(
                    f"{path} is data, not an earlier prediction that may be replaced. Choose another --out."
                )
            if not overwrite:
                raise UserError(f"{path} exists already. Choose another --out, or add --overwrite.")

    def claim(self, name: str) -> None:
        """Note the files of one case as predictions, before they are written."""
        self.folder.mkdir(parents=True, exist_ok=True)
        with (self.folder / _LIST).open("a", encoding="utf-8") as listed:
            listed.writelines(f"{path.name}\n" for path in self._paths(name) if path.name not in self._ours)

    def _paths(self, name: str) -> list[Path]:
        files = [self.folder / f"{name}.{suffix}" for suffix in self._formats]
        return [*files, self.folder / name] if "pvd" in self._formats else files
