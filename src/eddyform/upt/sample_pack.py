"""The flows that ship with the package, in one memory-mapped file."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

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
