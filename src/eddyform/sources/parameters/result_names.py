"""What the name of a number says of it: that it was set before the simulation, or found by it."""

import re
from typing import Literal

Suggestion = Literal["result", "perhaps a result", "setting", "unknown"]
NAMED_LIKE_A_RESULT = "is named like a result, which is not known before a case is solved"


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# "target_cl", "valve_lift" and "residual_stress" are set, whatever else their names hold.
_SET_BEFOREHAND = _words(
    "target design set setpoint nominal applied prescribed imposed input initial init ref reference bc body external "
    "load valve tol tolerance limit allowable yield saturation index id"
)
_RESULTS = _words("drag lift downforce efficiency residual residuals nusselt strouhal cd cl cdp cdv clcd")
_PERHAPS_RESULTS = _words(
    "force forces thrust torque moment loss drop objective result output error compliance iterations runtime walltime"
)
_LOADS = _words("force forces thrust torque moment displacement disp stress strain drop")
_EXTREMES = _words("max maximum peak min minimum")
_RESPONSES = _words("stress strain mises vonmises displacement disp deflection deformation")
_SETTINGS = _words(
    "re reynolds ma mach pr prandtl pe peclet ra rayleigh gr grashof fr froude we weber kn knudsen cfl courant dt "
    "inlet inflow in inf infty freestream wall lid ambient amplitude amp speed velocity vel u ux uy uz uinf umax "
    "alpha aoa angle yaw rpm omega frequency nu mu viscosity visc rho density modulus young poisson "
    "length width height radius diameter thickness chord area volume ratio x y z"
)


def suggested_by_name(name: str) -> Suggestion:
    """Names are taken word by word, so that ``meanDrag`` is a result and ``cycle`` is no ``cl``."""
    ordered = _words_of(name)
    words = set(ordered)
    is_response = bool(words & _RESPONSES)
    if words & _SET_BEFOREHAND or ("residual" in words and is_response):
        return "setting"
    # Behind another word, cm is a unit.
    if words & _RESULTS or ordered[:1] == ["cm"] or (is_response and words & _EXTREMES):
        return "result"
    if words & _PERHAPS_RESULTS or is_response:
        return "perhaps a result"
    return "setting" if words & _SETTINGS else "unknown"


def how_to_keep(name: str) -> str:
    """Return the remedy for a setting that is named like a result."""
    return f"If it is set beforehand, call it set_{name}, in the files or under layout.parameters."


def is_named_like_a_load(name: str) -> bool:
    """Say whether the name is of something that is applied to a body as often as it is computed."""
    return not _LOADS.isdisjoint(_words_of(name))


def _words_of(name: str) -> list[str]:
    spelled = re.sub(r"(?i)(?<![a-z])c[_ ]?([dlm])(?![a-z])", r"c\1", re.sub(r"\[.*\]", "", name))
    spelled = re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", spelled)
    return re.findall(r"[^\W\d_]+", spelled.lower())
