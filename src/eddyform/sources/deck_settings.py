"""What the names mean that the settings of a CalculiX deck have among ``Source.constants``."""

import re
from collections.abc import Iterable, Mapping

from eddyform.sources.constant_names import AS_SET_UP, IN_STEP, SPREAD

DECK, NO_DECK, NONLINEAR = "the deck: ", "it has no deck", "the deck is nonlinear"
IN_FORCE = f"{DECK}step 1 "
"""The start of the name of what acts in the case of one step, whatever the number of that step."""
SECTION = f"{DECK}section "
OTHER_NODES = "its deck has other nodes than its results"
SINK_TEMPERATURE = f"{DECK}step 1 *FILM F [1]"
INITIAL_TEMPERATURE, APPLIED_TEMPERATURE = f"{DECK}*INITIALCONDITIONS TEMPERATURE [1]", f"{DECK}step 1 *TEMPERATURE [1]"
MID_SURFACE = "its stresses are means through the thickness"
_WHOLE_JOB = "in the whole job, "
STEP = "step"
"""The parameter that is the number of a load step."""
STEP_LOADS = {
    **{f"force_{axis}": f"{DECK}step 1 *CLOAD {number} in total" for number, axis in enumerate("xyz", start=1)},
    "pressure": f"{DECK}step 1 *DLOAD P [1]",
}
_WITHOUT_A_SIGN = (" as a couple", SPREAD)
_LOAD = re.compile(
    rf"{DECK}step \d+ \*(C(LOAD|FLUX) \d+ (in total|as a couple)"
    r"|((DLOAD|DFLUX) [A-Z]+ \[1\]|BOUNDARY [1-6])(, its (spread|mean)| on the set \S+)?)"
)
_NONLINEAR = re.compile(
    r"is NLGEOM|is \*(?!STATIC$|.* STEADY STATE$)|\*(CONTACTPAIR|MPC|RADIATE|HYPER\w+|\w*PLASTIC\w*|CYCLICHARDENING"
    r"|CREEP|USERMATERIAL|MOHRCOULOMB\w*)\b"
)
_CONDUCTIVITY = re.compile(r"(.*\*CONDUCTIVITY) \[(\d+)\]")


def is_linear(constants: Mapping[str, float]) -> bool | None:
    """Tell whether a deck is static and linear in its loads. Without a deck it is None."""
    names = {name for name, value in constants.items() if value and name.startswith(DECK)}
    if not names:
        return None
    # A second row, after the values and the temperature of the first, makes a conductivity depend on the result.
    for card, place in (match.groups() for match in map(_CONDUCTIVITY.fullmatch, names) if match):
        if int(place) > (7 if f"{card} TYPE is ANISO" in names else 4 if f"{card} TYPE is ORTHO" in names else 2):
            return False
    return not (constants.get(NONLINEAR) or any(map(_NONLINEAR.search, names)))


def is_load(name: str) -> bool:
    """Tell whether a setting is the magnitude of a load to which a linear response is proportional.

    Temperatures are not, since they act by their difference from another one.
    """
    return bool(_LOAD.fullmatch(name))


def total_behind(name: str) -> str | None:
    """Return the name of the total load, if a setting says where that load acts."""
    subject, found, _ = name.partition(" is eccentric along ")
    return f"{subject} in total" if found else None


def has_a_sign(name: str) -> bool:
    """Tell whether a setting changes its sign with the load."""
    return not name.endswith(_WITHOUT_A_SIGN)


def of_one_step(in_force: Mapping[int, Mapping[str, float]], whole_job: Mapping[str, float]) -> dict[str, float]:
    """Return the settings of the case that is one step of a job, from those ``in_force`` in the steps that bear on it.

    The last of these is the case's own, and is named as in a job with one step. A model knows the other differences
    between steps only by their number, so they are listed under it too, except for the ``step_loads`` of a linear deck.
    The ``whole_job`` is for models that learnt from it.
    """
    told = () if NONLINEAR in whole_job else tuple(STEP_LOADS.values())
    numbered = {
        f"{IN_STEP}{step}: {name.removeprefix(IN_FORCE)}": value
        for step, settings in in_force.items()
        for name, value in settings.items()
        if name.startswith(IN_FORCE) and not name.startswith(told)
    }
    return {**in_force[max(in_force)], **numbered, **{_WHOLE_JOB + name: value for name, value in whole_job.items()}}


def is_also_numbered(name: str, known: Iterable[str]) -> bool:
    """Tell whether a setting in force is among the ``known`` ones under the number of a step, which says more."""
    return name.startswith(IN_FORCE) and any(
        other.startswith(IN_STEP) and other.partition(": ")[2] == name.removeprefix(IN_FORCE) for other in known
    )


def job_of(case: str) -> str:
    """Return the name that the cases share which are the steps of one job."""
    return re.sub(r"_step\d+$", "", case)


def step_loads(constants: Mapping[str, float]) -> dict[str, float]:
    """Return the parameters that the loads of one step are, if any step of its job has such a load."""
    if not any("*CLOAD" in name or "*DLOAD P" in name for name in constants):
        return {}
    return {parameter: constants.get(name, 0.0) for parameter, name in STEP_LOADS.items()}


def comparable(constants: Mapping[str, float], known: Iterable[str] = ()) -> dict[str, float]:
    """Return the settings of a case in the form of the ``known`` ones: of its whole job if they have several steps."""
    whole = {name.removeprefix(_WHOLE_JOB): value for name, value in constants.items() if name.startswith(_WHOLE_JOB)}
    own = {
        name: value
        for name, value in constants.items()
        if not name.startswith((_WHOLE_JOB, NO_DECK, OTHER_NODES, AS_SET_UP))
    }
    if whole and any(name.startswith(f"{DECK}step 2 ") for name in known):
        return {name: value for name, value in own.items() if not name.startswith((DECK, IN_STEP))} | whole
    return own
