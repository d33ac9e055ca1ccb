"""Flows that need no data of the user's: the sample that ships with the package, and made-up ones for smoke tests."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from eddyform.core.seeding import derive_generator
from eddyform.fields.moments import Doubles
from eddyform.sources.source import Source
from eddyform.upt.flow_folder import FLOW_FIELDS

BUNDLED_FLOWS = Path(__file__).resolve().parents[1] / "samples" / "openfoam_flows.th"
BUNDLED_OUTLINES = BUNDLED_FLOWS.with_name("openfoam_outlines.th")


class SamplePack(Source):
    """Reads what ``scripts/pack_sample.py`` wrote. The file ``outlines`` has the outlines of each case's obstacles."""

    fields = FLOW_FIELDS

    def __init__(self, file: Path, outlines: Path | None = None) -> None:
        self._file, self._outlines = file, outlines
        self.origin = str(file)
        self.cases = list(self._contents["cases"])

    @cached_property
    def _contents(self) -> dict[str, Any]:
        contents: dict[str, Any] = torch.load(self._file, weights_only=True, mmap=True)
        return contents

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the contents, so that a spawned loader worker maps the file itself."""
        return {key: value for key, value in vars(self).items() if key != "_contents"}

    def num_frames(self, case: str) -> int:
        return len(self._contents["cases"][case]["frames"])

    def positions(self, case: str) -> Tensor:
        return self._contents["cases"][case]["positions"]

    def frame(self, case: str, step: int) -> Tensor:
        return self._contents["cases"][case]["frames"][step]

    def parameters(self, case: str) -> dict[str, float]:
        return self._contents["cases"][case]["parameters"]

    def outlines(self, case: str) -> Sequence[Doubles] | None:
        if self._outlines is None:
            return None
        return [line.double().numpy() for line in torch.load(self._outlines, weights_only=True)["cases"][case]]


class StandInFlows(Source):
    """Waves that travel down a 1.5 m by 1 m channel, about as strong as the wakes in real cases."""

    fields = FLOW_FIELDS
    origin = "stand-in data"

    def __init__(self, num_frames: int) -> None:
        self._num_frames = num_frames
        self.cases = [f"case_{number}" for number in range(20)]

    def num_frames(self, case: str) -> int:
        return self._num_frames

    def positions(self, case: str) -> Tensor:
        unit = torch.rand(1000 + 10 * self.cases.index(case), 2, generator=derive_generator("stand-in", case))
        return unit * torch.tensor([1.5, 1.0]) - 0.5

    def frame(self, case: str, step: int) -> Tensor:
        x, y = self.positions(case).unbind(dim=1)
        inflow = self.parameters(case)["velocity"]
        phase, across = 12 * (x - inflow * step), 6 * y
        ux, uy = inflow + 0.005 * phase.sin() * across.cos(), -0.004 * phase.cos() * across.sin()
        return torch.stack([ux, uy, 3e-4 * (2 * phase).cos()], dim=1)

    def parameters(self, case: str) -> dict[str, float]:
        return {"velocity": 0.03 + 0.0005 * self.cases.index(case)}
