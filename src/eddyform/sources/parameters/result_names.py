"""Which numbers of a case were set before the simulation and which were found by it, mostly by their names."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import yaml

from eddyform.core.errors import DataError, listed
from eddyform.sources.reading import reading

Suggestion = Literal["result", "perhaps a result", "setting", "unknown"]
NAMED_LIKE_A_RESULT = "is named like a result, which is not known before a case is solved"
_PLAID_PROBLEM = "problem_definition/problem_infos.yaml"
_LEVELS_ABOVE_A_SAMPLE = 4  # dataset/samples/sample_0/scalars.csv
_FIGURE_OF_A_FIELD = re.compile(r"(?<![a-z])(max|min|maximum|minimum|peak|mean|avg|average|rms|out)(?![a-z])")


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
    """Judge a name word by word, so that ``meanDrag`` is a result and ``cycle`` is no ``cl``."""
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
    spaced = re.sub(r"(?i)(?<![a-z])c[_ ]?([dlm])(?![a-z])", r"c\1", re.sub(r"\[.*\]", "", name))
    spaced = re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", spaced)
    return re.findall(r"[^\W\d_]+", spaced.lower())


def parameters_among(names: Sequence[str], file: Path) -> list[str]:
    """Return the ``names`` in ``file`` that are inputs: those that the data set declares, or else by their words."""
    if (declared := _declared_inputs(file)) is not None:
        return [name for name in names if name in declared]
    roles = {name: suggested_by_name(name) for name in names}
    candidates = [name for name in names if roles[name] != "result"]
    # Once a table holds results, a name that says nothing may be one too.
    doubtful = ("perhaps a result", "unknown") if len(candidates) < len(names) else ("perhaps a result",)
    if unsure := [name for name in candidates if roles[name] in doubtful or _FIGURE_OF_A_FIELD.search(name.lower())]:
        problem = f"does not say whether {listed(unsure)} is set before a case is solved, or is a result"
        example = ", ".join(name for name in candidates if name not in unsure) or "..."
        remedy = f"List all that is set beforehand, as in layout: {{parameters: [{example}]}}. The rest are results."
        raise DataError(f"{file} {problem}. {remedy}")
    return candidates


def _declared_inputs(file: Path) -> list[str] | None:
    """Return the input scalars of a data set in PLAID's layout."""
    for folder in file.parents[:_LEVELS_ABOVE_A_SAMPLE]:
        if (problem := folder / _PLAID_PROBLEM).is_file():
            with reading(problem, "a readable definition of a problem"):
                declared = yaml.safe_load(problem.read_bytes()).get("input_scalars")
                return None if declared is None else list(declared)
    return None
