"""Natural units for flows in UPT's layout, whose statistics come from one pass over the frames."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from eddyform.batch.natural_units import case_factors
from eddyform.core.errors import SettingError
from eddyform.fields.formula import parameters_in
from eddyform.sources.source import Source, SourceView

_CHANNELS = {"U": ("ux", "uy"), "p": ("p",)}


def scales_by_channel(scales: Mapping[Any, str | float]) -> dict[str, str]:
    for name, formula in scales.items():
        if unknown := [parameter for parameter in parameters_in(formula) if parameter != "velocity"]:
            raise SettingError("scales", f"{name}: the cases have no parameter '{unknown[0]}'. Use velocity.")
    return {channel: str(formula) for name, formula in scales.items() for channel in _CHANNELS[name]}


class InNaturalUnits(SourceView):
    """A view of ``source`` with each channel divided by its formula in ``scales``."""

    def __init__(self, source: Source, scales: Mapping[str, str]) -> None:
        super().__init__(source)
        self._scales = scales
        self.origin = f"{source.origin}, in units of {', '.join(scales.values())}"

    def frame(self, case: str, step: int) -> Tensor:
        return self._source.frame(case, step) / case_factors(self._scales, self.channels, self.parameters(case))

    def fingerprint(self, case: str) -> str | None:
        stored = self._source.fingerprint(case)
        return stored and f"{stored} {self._scales}"
