"""The flows that ship with the package, in one memory-mapped file."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from eddyform.core.errors import DataError
from eddyform.core.seeding import derive_generator
from eddyform.fields.moments import Doubles
from eddyform.sources.source import Source
from eddyform.upt.flow_folder import FLOW_FIELDS

FORMAT_VERSION = 1
BUNDLED_FLOWS = Path(__file__).resolve().parents[1] / "samples" / "openfoam_flows.th"
BUNDLED_OUTLINES = BUNDLED_FLOWS.with_name("openfoam_outlines.th")


class SamplePack(Source):
    """``outlines`` is a file with those of each case's obstacles."""

    fields = FLOW_FIELDS

    def __init__(self, file: Path, outlines: Path | None = None) -> None:
        self._file, self._outlines = file, outlines
        self.origin = str(file)
        self.cases = list(self._contents["cases"])

    @cached_property
    def _contents(self) -> dict[str, Any]:
        contents: dict[str, Any] = torch.load(self._file, weights_only=True, mmap=True)
        if contents["format_version"] > FORMAT_VERSION:
            raise DataError(f"{self._file} was written by a newer eddyform. Upgrade to read it.")
        return contents

    def __getstate__(self) -> dict[str, Any]:
        """A spawned loader worker maps the file itself instead of receiving a copy."""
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


def write_outlines(source: Source, file: Path) -> None:
    cases = {case: [torch.from_numpy(line).float() for line in source.outlines(case) or ()] for case in source.cases}
    torch.save({"format_version": FORMAT_VERSION, "cases": cases}, file)


def write_pack(source: Source, file: Path, max_points: int) -> None:
    """Pack ``source`` with a seeded, uniform subset of each mesh, which keeps its grading."""
    cases = {}
    for case in source.cases:
        positions = source.positions(case)
        kept = torch.randperm(len(positions), generator=derive_generator("pack", case))[:max_points].sort().values
        frames = torch.stack([source.frame(case, step)[kept] for step in range(source.num_frames(case))])
        cases[case] = {"positions": positions[kept], "frames": frames, "parameters": source.parameters(case)}
    torch.save({"format_version": FORMAT_VERSION, "fields": list(source.channels), "cases": cases}, file)
