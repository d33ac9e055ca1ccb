"""UPT's transient-flow layout: a folder per case, a file per frame."""

import os
import re
from pathlib import Path

import torch
from torch import Tensor

from eddyform.core.errors import DataError
from eddyform.data.source import Source

FLOW_FIELDS = ("ux", "uy", "p")
_FRAME = re.compile(r"(\d{8})_mesh\.th")


class UptFolder(Source):
    """``case_<n>/`` folders with ``x.th``, ``y.th``, ``U_init.th`` and ``00000000_mesh.th`` onwards."""

    fields = FLOW_FIELDS

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.origin = str(folder)
        names = [entry.name for entry in os.scandir(folder) if entry.name.startswith("case_") and entry.is_dir()]
        if odd := [name for name in names if not re.fullmatch(r"case_\d+", name)]:
            raise DataError(f"{folder / odd[0]}: a case folder is called case_<number>. Rename it or move it away.")
        if not names:
            raise DataError(f"{folder} holds no case_<number> folders. Check global_root and version.")
        self.cases = sorted(names, key=lambda name: (int(name.removeprefix("case_")), name))

    def num_frames(self, case: str) -> int:
        names = os.listdir(self._folder / case)
        steps = {int(match[1]) for name in names if (match := _FRAME.fullmatch(name))}
        expected = [f"{step:08d}_mesh.th" for step in range(max(len(steps), 1))]
        if missing := sorted({"x.th", "y.th", "U_init.th", *expected} - set(names)):
            raise DataError(f"{self._folder / case / missing[0]} is missing. Restore it, or move the case away.")
        return len(steps)

    def positions(self, case: str) -> Tensor:
        x, y = self._load(case, "x.th"), self._load(case, "y.th")
        if x.ndim != 1 or x.shape != y.shape:
            shapes = f"{tuple(x.shape)} and {tuple(y.shape)}"
            raise DataError(f"{self._folder / case}: x.th and y.th have shapes {shapes}. Both must be (points,).")
        return torch.stack([x, y], dim=1)

    def frame(self, case: str, step: int) -> Tensor:
        name = f"{step:08d}_mesh.th"
        values = self._load(case, name)
        if values.ndim != 2 or len(values) != len(self.fields):
            raise DataError(f"{self._folder / case / name} has shape {tuple(values.shape)}. It must be (3, points).")
        return values.T

    def parameters(self, case: str) -> dict[str, float]:
        inflow = self._load(case, "U_init.th")
        if inflow.numel() != 1 or not inflow.isfinite():
            raise DataError(f"{self._folder / case / 'U_init.th'} must hold one finite number, the inflow speed.")
        return {"velocity": float(inflow)}

    def fingerprint(self, case: str) -> str:
        stats = {entry.name: entry.stat() for entry in os.scandir(self._folder / case) if _FRAME.fullmatch(entry.name)}
        return repr([(name, stat.st_size, stat.st_mtime_ns) for name, stat in sorted(stats.items())])

    def sampling_weights(self, case: str, name: str) -> Tensor:
        return self._load(case, f"sampling_weights_{name}.th").float()

    def _load(self, case: str, name: str) -> Tensor:
        path = self._folder / case / name
        try:
            return torch.as_tensor(torch.load(path, map_location="cpu", weights_only=True))
        except FileNotFoundError:
            raise DataError(f"{path} is missing. Restore it, or move the case away.") from None
        except Exception as error:  # a damaged archive can fail anywhere in torch or pickle
            cause = f"{type(error).__name__}: {str(error).partition('.')[0][:100]}"
            raise DataError(f"{path} is not a readable tensor ({cause}). Copy it again.") from error
