"""kappadata's dataset wrappers, applied to a list of indices."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from eddyform.core.errors import Problem
from eddyform.core.limits import MOST_SAMPLES
from eddyform.core.schema import Fraction, NonNegativeInt, PositiveInt, Rule, at_most_one, exactly_one


def _select(name: str, indices: Sequence[int], arguments: Mapping[str, Any]) -> list[int]:
    from kappadata import wrappers  # takes seconds to import

    # torch refuses a Subset that overrides __getitem__ alone, as all of kappadata's do.
    wrapper = type(name, (getattr(wrappers, name),), {"__getitems__": None})
    return [indices[int(position)] for position in wrapper(dataset=indices, **arguments).indices]


def _in_order(start: str, end: str) -> Rule:
    def rule(arguments: Mapping[str, Any]) -> Problem | None:
        if arguments[end] is not None and arguments[end] <= (arguments[start] or 0):
            return Problem((end,), f"leaves no samples. It must be above {start} ({arguments[start] or 0}).")
        return None

    return rule


@dataclass(frozen=True, kw_only=True)
class Subset:
    """Keeps the listed samples, or a range given by index or as fractions."""

    indices: list[int] | None = None
    start_index: NonNegativeInt | None = None
    end_index: NonNegativeInt | None = None
    start_percent: Fraction | None = None
    end_percent: Fraction | None = None

    rules: ClassVar = (
        *(at_most_one("indices", f"{side}_{unit}") for side in ("start", "end") for unit in ("index", "percent")),
        *(at_most_one(f"{a}_index", f"{b}_percent") for a in ("start", "end") for b in ("start", "end")),
        _in_order("start_index", "end_index"),
        _in_order("start_percent", "end_percent"),
    )

    def __call__(self, indices: Sequence[int]) -> list[int]:
        wanted = [*(self.indices or ()), self.start_index or 0]
        if outside := [index for index in wanted if not -len(indices) <= index < len(indices)]:
            raise ValueError(f"there is no sample {outside[0]} among {len(indices)}. Use a lower index.")
        given = {key: value for key, value in vars(self).items() if value is not None}
        return _select("SubsetWrapper", indices, given or {"start_index": 0})


@dataclass(frozen=True, kw_only=True)
class Shuffle:
    """Puts the samples in a fixed random order, for example before taking a subset."""

    seed: NonNegativeInt = 0

    def __call__(self, indices: Sequence[int]) -> list[int]:
        return _select("ShuffleWrapper", indices, vars(self))


@dataclass(frozen=True, kw_only=True)
class Repeat:
    """Repeats the samples a number of times, or until there are at least ``min_size``."""

    repetitions: PositiveInt | None = None
    min_size: PositiveInt | None = None

    rules: ClassVar = (exactly_one("repetitions", "min_size"),)

    def __call__(self, indices: Sequence[int]) -> list[int]:
        if (size := self.min_size or len(indices) * (self.repetitions or 1)) > MOST_SAMPLES:
            raise ValueError(f"would give {size:,} samples, and the limit is {MOST_SAMPLES:,}. Train for more epochs.")
        return _select("RepeatWrapper", indices, vars(self))


@dataclass(frozen=True, kw_only=True)
class PercentFilter:
    """Keeps the samples between two fractions of the dataset."""

    from_percent: Fraction | None = None
    to_percent: Fraction | None = None
    ceil_from_index: bool = False
    ceil_to_index: bool = False

    rules: ClassVar = (_in_order("from_percent", "to_percent"),)

    def __call__(self, indices: Sequence[int]) -> list[int]:
        return _select("PercentFilterWrapper", indices, vars(self))
