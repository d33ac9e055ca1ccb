"""The vocabulary of constructor annotations, which are the schema of the configuration."""

import enum
import math
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any

from eddyform.core import limits
from eddyform.core.errors import Problem


class Unresolved(enum.Enum):
    """Stands for a value whose problem is already reported, so that checking goes on without repeating it."""

    VALUE = "???"


UNRESOLVED = Unresolved.VALUE


@dataclass(frozen=True)
class Bounds:
    """The range of a number."""

    at_least: float = -math.inf
    above: float | None = None
    at_most: float = math.inf
    below: float | None = None

    def admit(self, value: float) -> bool:
        return (
            self.at_least <= value <= self.at_most
            and (self.above is None or value > self.above)
            and (self.below is None or value < self.below)
        )

    def __str__(self) -> str:
        ends = {">=": self.at_least, ">": self.above, "<=": self.at_most, "<": self.below}
        parts = [f"{sign} {end:.12g}" for sign, end in ends.items() if end is not None and abs(end) < math.inf]
        return " and ".join(parts)


@dataclass(frozen=True)
class OfRole:
    """Marks an argument that is itself a ``kind:`` node.

    The constructor receives the built object, or the ``Recipe`` for it when that is the annotated type.
    """

    role: str


@dataclass(frozen=True)
class CheckedBy:
    """Marks an argument with a grammar of its own. ``check`` yields problems with paths relative to the value."""

    description: str
    check: Callable[[Any], Iterable[Problem]]


PositiveInt = Annotated[int, Bounds(at_least=1)]
NonNegativeInt = Annotated[int, Bounds(at_least=0)]
PositiveFloat = Annotated[float, Bounds(above=0, below=math.inf)]
NonNegativeFloat = Annotated[float, Bounds(at_least=0, below=math.inf)]
Fraction = Annotated[float, Bounds(at_least=0, at_most=1)]
GridSize = Annotated[int, Bounds(at_least=2, at_most=limits.MOST_GRID_POINTS)]
Width = Annotated[int, Bounds(at_least=1, at_most=limits.MOST_WIDTH)]
Depth = Annotated[int, Bounds(at_least=1, at_most=limits.MOST_DEPTH)]
OptionalDepth = Annotated[int, Bounds(at_least=0, at_most=limits.MOST_DEPTH)]
Tokens = Annotated[int, Bounds(at_least=1, at_most=limits.MOST_TOKENS)]
Rate = Annotated[float, Bounds(at_least=0, below=1)]


def check_file_name(value: Any) -> Iterable[Problem]:
    if not re.fullmatch(r"[^/\\\0-\x1f]{1,150}", str(value)) or not str(value).strip(". "):
        yield Problem((), f"{value!r} becomes the name of a file, so it needs 1 to 150 characters and no slash.")


FileName = Annotated[str, CheckedBy("a name", check_file_name)]

Rule = Callable[[Mapping[str, Any]], Problem | None]
"""A condition on several arguments, defaults included. A class lists its own in ``rules``.

Arguments that failed their own check are absent from the mapping, and a rule that reads one is skipped.
"""


def at_most_one(*keys: str) -> Rule:
    def rule(arguments: Mapping[str, Any]) -> Problem | None:
        given = [key for key in keys if arguments[key] not in (None, False)]
        return Problem((given[1],), f"cannot be combined with {given[0]}. Remove one.") if len(given) > 1 else None

    return rule


def exactly_one(*keys: str) -> Rule:
    def rule(arguments: Mapping[str, Any]) -> Problem | None:
        given = [key for key in keys if arguments[key] is not None]
        if len(given) > 1:
            return Problem((given[1],), f"cannot be combined with {given[0]}. Remove one, or set it to none.")
        return None if given else Problem((), f"needs one of {', '.join(keys)}.")

    return rule


def only_with(key: str, needed: str) -> Rule:
    def rule(arguments: Mapping[str, Any]) -> Problem | None:
        if arguments[key] is None or arguments[key] is False or arguments[needed] is not None:
            return None
        return Problem((key,), f"has no effect without {needed}. Set that too, or remove this.")

    return rule


def divides(divisor: str, whole: str) -> Rule:
    def rule(arguments: Mapping[str, Any]) -> Problem | None:
        small, large = arguments[divisor], arguments[whole]
        if small is None or large is None or large % small == 0:
            return None
        return Problem((divisor,), f"{small} does not divide {whole} ({large}). Change one of the two.")

    return rule


def ascending(key: str) -> Rule:
    def rule(arguments: Mapping[str, Any]) -> Problem | None:
        value = arguments[key]
        if isinstance(value, tuple) and value[0] > value[1]:
            return Problem((key,), f"a range is [low, high]. Write [{value[1]}, {value[0]}].")
        return None

    return rule
