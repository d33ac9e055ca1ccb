"""UPT's transient-flow layout: a folder per case, a file per frame."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from eddyform.core.errors import DataError
from eddyform.fields.moments import Doubles
from eddyform.fields.types import Field
from eddyform.sources.cases import fingerprint_of, kept_frames
from eddyform.sources.layout import Layout
from eddyform.sources.memory import WarnOnce
from eddyform.sources.parameters.of_cases import ParameterFiles
from eddyform.sources.source import Source
from eddyform.upt.channel import outlines_in_mask
from eddyform.upt.tensor_files import load_tensor

FLOW_FIELDS = (Field("u", ("ux", "uy"), "vector"), Field("p", ("p",)))
_FRAME = re.compile(r"(\d{8})_mesh\.th")


def recognises(folder: Path) -> bool:
    return any(os.path.exists(folder / name) for name in ("x.th", "00000000_mesh.th"))


def open_cases(path: Path, layout: Layout, targets_optional: bool) -> Source:
    return FlowFolder(path, layout, needs_inflow=False)


class FlowFolder(Source):
    """Reads ``case_<n>/`` folders with ``x.th``, ``y.th``, ``U_init.th`` and ``00000000_mesh.th`` onwards.

    UPT's own recipes condition on the inflow speed and need results. Without ``needs_inflow``, ``U_init.th`` is
    optional, and a lone case may have no frames.
    """

    fields: tuple[Field, ...] = FLOW_FIELDS

    def __init__(self, folder: Path, layout: Layout | None = None, *, needs_inflow: bool = True) -> None:
        self.origin = str(folder)
        self._layout, self._needs_inflow = layout or Layout(), needs_inflow
        self._steps: dict[str, range] = {}
        if not needs_inflow and recognises(folder):
            folder = Path(os.path.abspath(folder))
            self._folder, self.cases = folder.parent, [folder.name]
            self.fields = FLOW_FIELDS if any(map(_FRAME.fullmatch, os.listdir(folder))) else ()
        else:
            self._folder, self.cases = folder, _case_names(folder)
        places = {case: self._folder / case for case in self.cases}
        self._parameter_files = ParameterFiles(folder, places, self._layout, WarnOnce())

    def num_frames(self, case: str) -> int:
        names = os.listdir(self._folder / case)
        steps = {int(match[1]) for name in names if (match := _FRAME.fullmatch(name))}
        count = max(len(steps), 1)
        expected = [f"{step:08d}_mesh.th" for step in range(count) if self.fields]
        if self._needs_inflow:
            expected.append("U_init.th")
        if missing := sorted({"x.th", "y.th", *expected} - set(names)):
            raise DataError(f"{self._folder / case / missing[0]} is missing. Restore it, or move the case away.")
        self._steps[case] = kept_frames(self._folder / case, count, self._layout.first_frame)
        return len(self._steps[case])

    def positions(self, case: str) -> Tensor:
        x, y = self._load(case, "x.th"), self._load(case, "y.th")
        if x.ndim != 1 or x.shape != y.shape:
            shapes = f"{tuple(x.shape)} and {tuple(y.shape)}"
            raise DataError(f"{self._folder / case}: x.th and y.th have shapes {shapes}. Both must be (points,).")
        return torch.stack([x, y], dim=1)

    def frame(self, case: str, step: int) -> Tensor:
        if not self.fields:
            return torch.empty(len(self.positions(case)), 0)
        if self._layout.first_frame:
            if case not in self._steps:
                self.num_frames(case)
            step = self._steps[case][step]
        name = f"{step:08d}_mesh.th"
        values = self._load(case, name)
        if values.ndim != 2 or len(values) != len(self.channels):
            raise DataError(f"{self._folder / case / name} has shape {tuple(values.shape)}. It must be (3, points).")
        return values.T

    def parameters(self, case: str) -> dict[str, float]:
        folder = self._folder / case
        stored = {}
        if self._needs_inflow or (folder / "U_init.th").exists():
            inflow = self._load(case, "U_init.th")
            if inflow.numel() != 1 or not inflow.isfinite():
                raise DataError(f"{folder / 'U_init.th'} must hold one finite number, the inflow speed.")
            stored["velocity"] = float(inflow)
        return stored if self._needs_inflow else self._parameter_files.merged(case, stored, None, None)

    def results(self, case: str) -> dict[str, float]:
        return self._parameter_files.results(case)

    def fingerprint(self, case: str) -> str:
        folder = self._folder / case
        names = [name for name in os.listdir(folder) if _FRAME.fullmatch(name)]
        files = [folder / name for name in (*names, "x.th", "y.th", "U_init.th")]
        return fingerprint_of([*files, *self._parameter_files.paths(case)], self._layout)

    def outlines(self, case: str) -> Sequence[Doubles] | None:
        file = self._folder / case / "object_mask.th"
        return outlines_in_mask(load_tensor(file), self.positions(case), file) if file.exists() else None

    def sampling_weights(self, case: str, name: str) -> Tensor:
        return self._load(case, f"sampling_weights_{name}.th").float()

    def _load(self, case: str, name: str) -> Tensor:
        return load_tensor(self._folder / case / name)


def _case_names(folder: Path) -> list[str]:
    names = [entry.name for entry in os.scandir(folder) if entry.name.startswith("case_") and entry.is_dir()]
    if misnamed := [name for name in names if not re.fullmatch(r"case_\d+", name)]:
        raise DataError(f"{folder / misnamed[0]}: a case folder is called case_<number>. Rename it or move it away.")
    if not names:
        raise DataError(f"{folder} holds no case_<number> folders. Check global_root and version, or the path.")
    return sorted(names, key=lambda name: (int(name.removeprefix("case_")), name))
