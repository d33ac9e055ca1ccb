"""Settings that all training cases share, such as a viscosity, and to which a model therefore cannot respond."""

import math
from collections.abc import Mapping, Sequence

from eddyform.sources.case_summary import CaseSummary

_ROUNDING = 1e-6


def shared_constants(cases: Sequence[CaseSummary]) -> dict[str, float]:
    """Return the constants that all of the ``cases`` state, and with one value."""
    return {
        name: value
        for name, value in cases[0].constants.items()
        if all(_are_alike(value, case.constants.get(name, math.nan)) for case in cases)
    }


def other_constants(trained: Mapping[str, float], stated: Mapping[str, float]) -> list[str]:
    """Return a sentence for each constant that a case has ``stated`` otherwise than the training cases."""
    return [
        f"its files state {name} = {stated[name]:.6g}, where all training cases had {value:.6g}"
        for name, value in trained.items()
        if name in stated and not _are_alike(value, stated[name])
    ]


def _are_alike(first: float, second: float) -> bool:
    return math.isclose(first, second, rel_tol=_ROUNDING)
