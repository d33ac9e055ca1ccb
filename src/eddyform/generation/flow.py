"""Transient laminar flow past obstacles in a channel."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from eddyform.core.errors import UserError
from eddyform.core.optional import import_pyvista
from eddyform.generation.openfoam import check_programs
from eddyform.generation.problem import Problem
from eddyform.generation.scene import Scene, import_gmsh
from eddyform.generation.solver import PROGRAMS, solve

_COARSENING = 5  # times fewer cells


@dataclass(frozen=True, kw_only=True)
class Flow(Problem):
    name = "flow"
    frames: int = 40
    cell_factor: float = 1.0
    format: Literal["openfoam", "upt"] = "openfoam"

    def flags(self) -> str:
        flags = f"--frames {self.frames} --format {self.format}"
        if self.coarse:
            return f"{flags} --coarse"
        return flags if self.cell_factor == 1 else f"{flags} --cell_factor {self.cell_factor:g}"

    def check_tools(self) -> None:
        checks: list[Callable[[], object]] = [lambda: check_programs(PROGRAMS), import_gmsh]
        if self.format == "upt":
            checks.append(lambda: import_pyvista("Writing UPT's layout"))
        missing = []
        for check in checks:
            try:
                check()
            except UserError as error:
                missing.append(str(error))
        if missing:
            raise UserError("\n".join(missing))

    def make(self, seed: int, case: Path) -> dict[str, float]:
        scene = Scene.of(seed)
        cells = scene.cells // _COARSENING if self.coarse else round(scene.cells * self.cell_factor)
        scene = replace(scene, cells=cells)
        if self.format == "openfoam":
            solve(scene, self.frames, case)
            return {}
        from eddyform.generation.upt_case import write_upt_case  # only this format needs torch

        solved = case / "solved"
        solved.mkdir()
        solve(scene, self.frames, solved)
        write_upt_case(scene, self.frames, solved, case)
        shutil.rmtree(solved)
        return {}
