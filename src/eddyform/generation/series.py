"""A folder of generated cases, which several commands may fill one after another."""

import json
import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from eddyform.core.atomic import write_text
from eddyform.core.drafts import drafting
from eddyform.core.errors import UserError
from eddyform.generation.scene import Scene
from eddyform.generation.solver import solve

FORMAT_VERSION = 1
_RECORD = ".eddyform_generate"
_COARSENING = 5  # times fewer cells


@dataclass(frozen=True, kw_only=True)
class Series:
    """Makes ``case_<seed>`` in ``folder``, which must be claimed. A case appears only when it is whole."""

    folder: Path
    frames: int
    coarse: bool
    format: Literal["openfoam", "upt"]

    def begin(self) -> None:
        """Note the settings in the folder, unless it has cases that were made in another way."""
        flags = f"--frames {self.frames} --format {self.format}{' --coarse' if self.coarse else ''}"
        if any(self.folder.glob("case_*")) and (earlier := self._recorded_flags()) != flags:
            if earlier is None:
                raise UserError(f"{self.folder} holds cases that eddyform generate did not make. Choose a new folder.")
            raise UserError(f"the cases in {self.folder} were made with {earlier}. Give the same, or a new folder.")
        write_text(self.folder / _RECORD, json.dumps({"format_version": FORMAT_VERSION, "flags": flags}))

    def __call__(self, case: str) -> None:
        scene = Scene.of(int(case.removeprefix("case_")))
        if self.coarse:
            scene = replace(scene, cells=scene.cells // _COARSENING)
        with drafting(self.folder, self.folder / case) as draft:
            if self.format == "openfoam":
                solve(scene, self.frames, draft)
                return
            from eddyform.generation.upt_case import write_upt_case  # only this format needs torch

            (solved := draft / "solved").mkdir()
            solve(scene, self.frames, solved)
            write_upt_case(scene, self.frames, solved, draft)
            shutil.rmtree(solved)

    def _recorded_flags(self) -> str | None:
        try:
            return str(json.loads((self.folder / _RECORD).read_bytes())["flags"])
        except (OSError, ValueError, KeyError, TypeError):
            return None
