"""The arrays that a solver or an exporter keeps for itself. They are read only where a layout names them."""

import re

import numpy as np

_OF_THE_SOLVER = re.compile(
    r"H?ERROR|r(Sub)?DeltaT|cellDist|initialResidual:.*"
    r"|Residual_(Density|Momentum(_[xyz])?|Energy|Pressure|Velocity(_[xyz])?|TKE|Omega|Nu_Tilde)"
)
_PROCESSORS = re.compile(r"(mpi[ _]?)?rank|partition|(proc|process|processor|partition)[ _]?(id|number)", re.IGNORECASE)
_NUMBERING = re.compile(r"(?i:ids?|.*(ind(ex|ices)|number|label|tag)s?)|.*(Ids?|IDs?|[ _](?i:ids?))|(?i:(node|elem).*)")
_MOST_ZONES = 64


def may_be_bookkeeping(name: str) -> bool:
    """Tell whether an array of this name may be bookkeeping, depending on its values."""
    return any(names.fullmatch(name) for names in (_OF_THE_SOLVER, _PROCESSORS, _NUMBERING))


def is_bookkeeping(name: str, values: np.ndarray) -> bool:
    """Tell whether values [N, k] number the points or the processors, or estimate the solver's own error."""
    if _OF_THE_SOLVER.fullmatch(name):
        return True
    is_processor = bool(_PROCESSORS.fullmatch(name))
    if values.shape[1] != 1 or not (is_processor or _NUMBERING.fullmatch(name)) or (values != np.round(values)).any():
        return False
    # A few numbers that many points share are those of a material or a zone.
    return is_processor or len(np.unique(values)) > min(_MOST_ZONES, max(len(values) // 2, 2))
