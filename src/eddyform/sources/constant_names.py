"""What the name of one of the ``Source.constants`` says about how it is compared and shown."""

import math
import re
from collections.abc import Collection, Iterable

PLACE = "at the share"
"""The end of the name of a constant that is a position, as a share of the model's extent."""
KIND, ENTRY = " is of the kind ", " has the "
"""What follows the subject in the name of a constant that is its form, or one of its numbers."""
IN_STEP = "the deck in step "
"""The start of the name of a constant that only the cases of one static step state."""
AS_SET_UP = "as it is set up, "
"""The start of the name of a constant that a solved input would have if it were solved again from the start."""
LOG = f"by its log {PLACE}"
"""The end of the name of a constant that is the logarithm of a size, so that its leeway is a factor."""
SPREAD = ", its spread"
"""The end of the name of the difference between the greatest and the least of several values."""
ON_A_SET = " on the set "
"""What follows the name of a load's pooled values, in that of one line. Only decks with the same sets compare by it."""
TIME_STEP = "the solver's time step"
MOVED = 0.1
"""What another mesh can change of a ``PLACE``."""

_SETTINGS = "settings"
_POOLED = re.compile(r"(, its (spread|mean)| at its (greatest|least) .*| on its smaller patch.*)$")
_LEEWAYS = {
    # A mesh that moves an end of a load, a support, a patch or a zone moves the solver's result too.
    re.compile(r"(?<!at its greatest)(?<!at its least)(?<!where it moves) (begins|ends) along [xyz] "): 0.02,
    re.compile(rf"its area facing .. {LOG}"): 0.02,  # The total of a load follows its area.
    re.compile(rf"(its size|that it fills) {LOG}"): 0.05,
    re.compile(rf"its (extent along .|overlap|gap) {LOG}"): 0.08,
    re.compile(rf"its cells fill {LOG}"): 0.15,  # Cells follow a round zone only in steps.
    re.compile(r" is spread along "): 0.05,
    re.compile(rf"its contrast {LOG}"): 0.2,
    re.compile(rf"{TIME_STEP} {LOG}"): math.log(3),  # A step is often halved to keep one case stable.
}


def leeway_of(constant: str) -> float:
    """Return by how much a constant may differ from those in training because of how its case was discretised."""
    if not constant.endswith(PLACE):
        return 0.0
    return next((leeway for pattern, leeway in _LEEWAYS.items() if pattern.search(constant)), MOVED)


def shown_value(constant: str, value: float) -> str:
    return f"{math.exp(value):.3g}" if constant.endswith(LOG) else f"{value:.6g}"


def shown(constant: str, value: float) -> str:
    """Return a constant with its value, for a message."""
    if constant.endswith(PLACE) and not constant.endswith(LOG):
        return f"{constant} {value:.3g}"
    return f"{constant.removesuffix(f' {LOG}')} = {shown_value(constant, value)}"


def is_listed(constant: str) -> bool:
    """Return whether a constant is from a complete list of settings, in which one that is absent counts as 0."""
    return ": " in constant


def list_of(constant: str) -> str | None:
    """Return the list in which a constant is 0 if it is absent: all settings, a step's, or a subject's kinds."""
    if KIND in constant:
        return constant.partition(KIND)[0]
    if not is_listed(constant) or constant.endswith(PLACE) or ON_A_SET in constant:
        return None
    return constant.partition(": ")[0] if constant.startswith(IN_STEP) else _SETTINGS


def lists_among(constants: Iterable[str]) -> set[str]:
    """Return the lists that are complete beside some ``constants``. That of the settings counts even if it is empty."""
    lists = {name for name in map(list_of, constants) if name}
    return lists | {_SETTINGS} if lists else lists


def pooled_in_vain(known: Collection[str], stated: Collection[str]) -> set[str]:
    """Return those of the ``stated`` constants that pool the lines of a load whose sets are just the ``known`` ones.

    Each line is then compared on its own. The greatest of them follows no law, since they change places.
    """
    known_lines = {name for name in known if ON_A_SET in name}
    stated_lines = {name for name in stated if ON_A_SET in name}
    loads = {name.partition(ON_A_SET)[0] for name in known_lines}
    loads -= {name.partition(ON_A_SET)[0] for name in known_lines ^ stated_lines}
    return {name for name in stated if _POOLED.sub("", name) in loads}
