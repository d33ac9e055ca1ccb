"""What solvers call the columns of their tables."""

import re

_COORDINATE = re.compile(
    r"(?:points?|pos|positions?|coords?|coordinates?)[-_: ]?([xyz]|(?<=[_:])[012])|([xyz])(?:[-_ ]?coord(?:inate)?)?",
    re.IGNORECASE,
)


def axis_of(name: str) -> int | None:
    """The axis whose coordinate a column holds, if it holds one."""
    match = _COORDINATE.fullmatch(name)
    return "xyz012".index((match[1] or match[2]).lower()) % 3 if match else None
