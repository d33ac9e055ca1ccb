"""What solvers call the columns of their tables."""

import re
import unicodedata
from collections.abc import Callable

import numpy as np

from eddyform.sources.layout import Layout, entry_of

_COORDINATE = re.compile(
    r"(?:points?|pos|positions?|coords?|coordinates?)[-_: ]?([xyz]|(?<=[_:])[012])|([xyz])(?:[-_ ]?coord(?:inate)?)?",
    re.IGNORECASE,
)
_PLACE = r"(?:points?|pos|position|coords?|coordinates?|centroid|cent(?:er|re)|location|loc|node|cpl\d+|cln\d+)"
_OTHER_COORDINATE = re.compile(
    rf"{_PLACE}[-_:. ]{{0,2}}\[?([xyz])\]?|([xyz])[-_. ]?{_PLACE}\.?|(?:coord[-.])?coord?([123])", re.IGNORECASE
)
_TIME = re.compile(r"(?i:time)|t")  # T is the temperature
_OTHER_TIME = re.compile(r"(physical|solution|flow|simulation)[-_ ]?time|time[-_ ]?(step|value)", re.IGNORECASE)
_BOOKKEEPING = re.compile(r"(node|cell|point)[ _]?(number|id)|index|id|timestep|vtk\w+|points_magnitude", re.IGNORECASE)
_COUNTED = r"(node|cell|point|vertex|face|elem|element|block|row|process|global|local)"
_RUNNING_NUMBER = re.compile(
    rf"{_COUNTED}[-_. ]?(number|num|no\.?|nr\.?|#|ids?|index|label)|node|elem|element|row|[ne]id|idx|no\.|nr\.?"
    r"|intpt|int\.? ?pt\.?|integration point|unnamed: \d+|structured coordinates[:_]\w+|(local|prostar) cell index",
    re.IGNORECASE,
)
_FLAG_WORDS = {"zone", "material", "mat", "type", "flag", "region", "part", "domain", "dom", "boundary", "bc", "patch"}
_FLAG_WORDS |= {"marker", "label", "tag", "mask", "group", "class", "category"}


def axis_of(name: str) -> int | None:
    """Return the axis whose coordinate a column holds, if it is named like a coordinate."""
    if match := _COORDINATE.fullmatch(name):
        return "xyz012".index((match[1] or match[2]).lower()) % 3
    match = _OTHER_COORDINATE.fullmatch(name)
    return "xyz123".index((match[1] or match[2] or match[3]).lower()) % 3 if match else None


def coordinate_test(layout: Layout) -> Callable[[str], bool]:
    """Return a test for the name of a coordinate. If the layout lists the coordinates, only those pass."""
    if not layout.positions:
        return lambda name: axis_of(name) is not None
    keys = entry_of(layout.positions).keys_or("pos")
    return {*keys, *(unicodedata.normalize("NFC", key) for key in keys)}.__contains__


def is_plain_coordinate(name: str) -> bool:
    """Tell whether a name can only be a coordinate. ``Centroid[X]`` is one only in a table without ``X``."""
    return bool(_COORDINATE.fullmatch(name))


def is_time(name: str) -> bool:
    return bool(_TIME.fullmatch(name))


def tells_frames_apart(name: str, values: np.ndarray) -> bool:
    """Tell whether a column stands in for the time, as ``Physical Time`` or ParaView's ``TimeStep`` do."""
    if not _OTHER_TIME.fullmatch(name):
        return False
    _, counts = np.unique(values, return_counts=True)
    return len(counts) > 1 and counts.min() == counts.max() > 1


def is_bookkeeping(name: str, values: np.ndarray) -> bool:
    """Tell whether a column only numbers the rows, or is a program's note to itself."""
    return bool(_BOOKKEEPING.fullmatch(name) or (_RUNNING_NUMBER.fullmatch(name) and are_whole(values)))


def is_flag(name: str, values: np.ndarray) -> bool:
    """Tell whether a column labels its points, as ``zone``, ``node_type``, ``MaterialID`` or ``is_wall`` do."""
    words = [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]
    words = [word for word in words if word not in ("id", "ids", "index", "number", "no")]
    return bool(words) and (words[-1] in _FLAG_WORDS or words[0] == "is") and are_whole(values)


def are_whole(values: np.ndarray) -> bool:
    return bool((np.abs(values) < 2**53).all() and (values == np.round(values)).all())
