"""Settings that follow the parameters in another way than in proportion to one, as a spin's square or a sum does."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement, product

import numpy as np

from eddyform.datasets.fitting.least_squares import fit_leaving_out
from eddyform.fields.formula import written_name
from eddyform.fields.moments import Doubles
from eddyform.sources.constant_names import IN_STEP, LOG, PLACE, leeway_of
from eddyform.sources.deck_settings import STEP_LOADS, total_behind
from eddyform.sources.survey.case_summary import CaseSummary
from eddyform.sources.survey.odd_cases import stated_values

_EXACT = 1e-3  # of a setting's greatest value
_ERRORS_TOLERATED = 3  # times the largest on a training case that is left out
_CASES_FOR_A_TERM = 2
_ALWAYS = "1"


@dataclass(frozen=True)
class Law:
    """A sum of ``terms``, each a formula with its factor, and how far [M] it misses each case that is left out."""

    terms: Mapping[str, float]
    errors: Doubles

    @property
    def formula(self) -> str:
        return " + ".join(f"{factor!r} * {term}" for term, factor in self.terms.items())


def constant_laws(cases: Sequence[CaseSummary], names: Sequence[str]) -> dict[str, tuple[str, float]]:
    """Return a formula and its tolerance for each of the settings ``names`` that the parameters foretell."""
    stated, varying = stated_values(cases), varying_parameters(cases)
    laws: dict[str, tuple[str, float]] = {}
    for name in names:
        rows, total = np.isfinite(stated[name]), total_behind(name)  # Only some cases state the settings of a step.
        values = stated[name][rows]
        # The loads of a step are read from its deck, so a law of them would check nothing.
        unusable = STEP_LOADS if name.startswith(IN_STEP) and not name.endswith(PLACE) else ()
        parameters = {
            key: column[rows] for key, column in varying.items() if np.ptp(column[rows]) and key not in unusable
        }
        law = exact_law(values, parameters) or _linear(values, parameters)
        options = [(law.formula, law.errors)] if law else []
        # Where several loads act together is a mean, weighted by them.
        if total in stated and (totals := np.nan_to_num(stated[total][rows])).all():
            weight, moment = exact_law(totals, parameters), _linear(values * totals, parameters)
            if weight and moment:
                options.append((f"({moment.formula}) / ({weight.formula})", moment.errors / totals))
        if name.endswith(LOG) and (size := _linear(np.exp(values), parameters)):
            for law in (size, *_products(np.exp(values), parameters)):
                options.append((f"log(abs({law.formula}))", law.errors / np.exp(values)))
        if name.endswith(PLACE):  # A share of a length that varies is no straight line.
            options += [(curve.formula, curve.errors) for curve in _polynomials(values, parameters)]
        for formula, errors in options:
            least = leeway_of(name) or _EXACT * np.abs(values).max()
            tolerance = float(max(_ERRORS_TOLERATED * np.abs(errors).max(), least))
            if tolerance < laws.get(name, ("", np.ptp(values) / 2))[1]:
                laws[name] = formula, tolerance
    return laws


def varying_parameters(cases: Sequence[CaseSummary]) -> dict[str, Doubles]:
    """Return the value [M] of each parameter that differs between the cases, and within none of them."""
    columns = {name: np.array([case.parameters.get(name, np.nan) for case in cases]) for name in cases[0].parameters}
    changing = {name for case in cases for name in case.schedules}
    return {name: column for name, column in columns.items() if np.ptp(column) > 0 and name not in changing}


def exact_law(values: Doubles, parameters: Mapping[str, Doubles]) -> Law | None:
    """Return the sum of the parameters, or else the product of their powers, that the ``values`` [M] are."""
    if (linear := _linear(values, parameters)) is None:
        return None
    laws = (law for candidates in ([linear], _products(values, parameters)) for law in candidates)
    return next((law for law in laws if np.abs(law.errors).max() < _EXACT * np.ptp(values)), None)


def _linear(values: Doubles, parameters: Mapping[str, Doubles]) -> Law | None:
    columns = {_ALWAYS: np.ones(len(values))} | {written_name(name): column for name, column in parameters.items()}
    if len(values) < _CASES_FOR_A_TERM * len(columns) or not parameters or not np.ptp(values) > 0:
        return None
    shares, _ = _least_squares(values, columns)
    kept = {term: column for term, column in columns.items() if abs(shares[term]) > _EXACT * np.ptp(values)}
    shares, errors = _least_squares(values, kept or columns)
    return Law({term: float(share / np.abs(columns[term]).max()) for term, share in shares.items()}, errors)


def _polynomials(values: Doubles, parameters: Mapping[str, Doubles]) -> Iterator[Law]:
    """Yield those of the second and third degree, in the one or two parameters that the ``values`` [M] follow most."""
    if not np.ptp(values) > 0:
        return
    ranked = sorted(parameters, key=lambda name: -abs(np.corrcoef(parameters[name], values)[0, 1]))
    for count, degree in product(range(1, min(len(ranked), 2) + 1), (2, 3)):
        bases = {_ALWAYS: np.ones(len(values))} | {written_name(name): parameters[name] for name in ranked[:count]}
        terms = combinations_with_replacement(bases, degree)
        columns = {" * ".join(term): np.prod([bases[base] for base in term], axis=0) for term in terms}
        if len(values) >= _CASES_FOR_A_TERM * len(columns) and all(column.any() for column in columns.values()):
            shares, errors = _least_squares(values, columns)
            yield Law({term: float(share / np.abs(columns[term]).max()) for term, share in shares.items()}, errors)


def _least_squares(values: Doubles, columns: Mapping[str, Doubles]) -> tuple[dict[str, float], Doubles]:
    """Return the most that each column adds to the fit, and the error [M] of each case if it is left out."""
    terms = np.column_stack([column / np.abs(column).max() for column in columns.values()])
    shares, errors = fit_leaving_out(terms, values[:, None], _EXACT)
    return dict(zip(columns, shares[:, 0].tolist(), strict=True)), errors[:, 0]


def _products(values: Doubles, parameters: Mapping[str, Doubles]) -> Iterator[Law]:
    """Yield the best product of whole and half powers, times nothing, a parameter with a sign, a sine or a cosine."""
    positive = {written_name(name): column for name, column in parameters.items() if column.min() > 0}
    logarithms = np.column_stack([np.ones(len(values)), *map(np.log, positive.values())])
    factors = {_ALWAYS: np.ones(len(values))}
    for name, column in parameters.items():
        name = written_name(name)
        factors |= {} if name in positive else {name: column, f"{name}**2": column**2}
        for angle, radians in ((f"radians({name})", np.radians(column)), (name, column)):
            factors |= {f"sin({angle})": np.sin(radians), f"cos({angle})": np.cos(radians)}
    is_clear = np.abs(values) > _EXACT * np.abs(values).max()
    for factor, column in factors.items():
        if not column[is_clear].all():
            continue
        fitted = np.linalg.lstsq(logarithms[is_clear], np.log(np.abs(values[is_clear] / column[is_clear])), rcond=None)
        powers = {name: round(2 * power) / 2 for name, power in zip(positive, fitted[0][1:].clip(-8, 8), strict=True)}
        term = column * np.prod([positive[name] ** power for name, power in powers.items()], axis=0)
        parts = [name if power == 1 else f"{name}**{power:g}" for name, power in powers.items() if power]
        size = float(term @ values / (term @ term))
        yield Law({" * ".join(parts + [factor] * (factor != _ALWAYS)) or _ALWAYS: size}, values - size * term)
