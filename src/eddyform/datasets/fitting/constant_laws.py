"""Settings that follow the parameters in another way than in proportion to one, as a spin's square or a sum does."""

from collections.abc import Sequence

import numpy as np

from eddyform.fields.laws import EXACT, exact_law, linear_law, polynomial_laws, product_laws
from eddyform.sources.constant_names import IN_STEP, LOG, PLACE, leeway_of
from eddyform.sources.deck_settings import STEP_LOADS, total_behind
from eddyform.sources.survey.case_summary import CaseSummary
from eddyform.sources.survey.odd_cases import stated_values, varying_values

_ERRORS_TOLERATED = 3  # times the largest on a training case that is left out
_MESHING = 0.005  # of the domain's extent: what another mesh may cut off a curve


def constant_laws(cases: Sequence[CaseSummary], names: Sequence[str]) -> dict[str, tuple[str, float]]:
    """Return a formula and its tolerance for each of the settings ``names`` that the parameters foretell."""
    stated, varying = stated_values(cases), varying_values(cases)
    laws: dict[str, tuple[str, float]] = {}
    for name in names:
        rows, total = np.isfinite(stated[name]), total_behind(name)  # Only some cases state the settings of a step.
        values = stated[name][rows]
        # The loads of a step are read from its deck, so a law of them would check nothing.
        unusable = STEP_LOADS if name.startswith(IN_STEP) and not name.endswith(PLACE) else ()
        parameters = {
            key: column[rows] for key, column in varying.items() if np.ptp(column[rows]) and key not in unusable
        }
        law = exact_law(values, parameters) or linear_law(values, parameters)
        options = [(law.formula, law.errors)] if law else []
        # Where several loads act together is a mean, weighted by them.
        if total in stated and (totals := np.nan_to_num(stated[total][rows])).all():
            weight, moment = exact_law(totals, parameters), linear_law(values * totals, parameters)
            if weight and moment:
                options.append((f"({moment.formula}) / ({weight.formula})", moment.errors / totals))
        if name.endswith(LOG) and (size := linear_law(np.exp(values), parameters)):
            for law in (size, *product_laws(np.exp(values), parameters)):
                options.append((f"log(abs({law.formula}))", law.errors / np.exp(values)))
        if name.endswith(PLACE):  # A share of a length that varies is no straight line.
            options += [(curve.formula, curve.errors) for curve in polynomial_laws(values, parameters)]
        for formula, errors in options:
            least = leeway_of(name) or EXACT * np.abs(values).max()
            tolerance = float(max(_ERRORS_TOLERATED * np.abs(errors).max(), least))
            if tolerance < laws.get(name, ("", np.ptp(values) / 2))[1]:
                laws[name] = formula, tolerance
    return laws


def domain_laws(cases: Sequence[CaseSummary]) -> tuple[tuple[int, int, str, float], ...]:
    """Return the laws of where the points begin and end along each axis, and of how far they extend."""
    lower, upper = np.array([case.lower for case in cases]), np.array([case.upper for case in cases])
    parameters, laws = varying_values(cases), []
    for axis, (starts, ends) in enumerate(zip(lower.T, upper.T, strict=True)):
        least = _MESHING * np.max(ends - starts)
        for measure, values in enumerate((starts, ends, ends - starts)):
            if np.ptp(values) > 2 * least and (law := exact_law(values, parameters) or linear_law(values, parameters)):
                tolerance = float(max(_ERRORS_TOLERATED * np.abs(law.errors).max(), least))
                if tolerance < np.ptp(values) / 2:
                    laws.append((axis, measure, law.formula, tolerance))
    return tuple(laws)
