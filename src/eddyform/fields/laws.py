"""Formulas of the parameters that a number of each case follows: sums, products of powers, and polynomials."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import combinations_with_replacement, product

import numpy as np
import torch

from eddyform.fields.formula import computed, written_name
from eddyform.fields.least_squares import fit_leaving_out
from eddyform.fields.moments import Doubles

EXACT = 1e-3  # of a setting's greatest value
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

    def at(self, parameters: Mapping[str, Doubles]) -> Doubles:
        columns = {name: torch.from_numpy(column) for name, column in parameters.items()}
        return computed(self.formula, columns, next(iter(columns.values()))).numpy()


def exact_law(values: Doubles, parameters: Mapping[str, Doubles]) -> Law | None:
    """Return the sum of the parameters, or else the product of their powers, that the ``values`` [M] are."""
    if (linear := linear_law(values, parameters)) is None:
        return None
    laws = (law for candidates in ([linear], product_laws(values, parameters)) for law in candidates)
    return next((law for law in laws if np.abs(law.errors).max() < EXACT * np.ptp(values)), None)


def law_of_nearly_all(values: Doubles, parameters: Mapping[str, Doubles], exceptions: int) -> Law | None:
    """Return the exact law that the ``values`` [M] follow, but for at most so many ``exceptions``."""
    for _ in range(exceptions + 1):
        parameters = {name: column for name, column in parameters.items() if np.ptp(column) > 0}
        if not (linear := linear_law(values, parameters)):
            return None
        if law := exact_law(values, parameters):
            return law
        closest = min(linear, *product_laws(values, parameters), key=lambda law: float(np.median(np.abs(law.errors))))
        worst = np.abs(closest.errors).argmax()
        values = np.delete(values, worst)
        parameters = {name: np.delete(column, worst) for name, column in parameters.items()}
    return None


def linear_law(values: Doubles, parameters: Mapping[str, Doubles]) -> Law | None:
    columns = {_ALWAYS: np.ones(len(values))} | {written_name(name): column for name, column in parameters.items()}
    if len(values) < _CASES_FOR_A_TERM * len(columns) or not parameters or not np.ptp(values) > 0:
        return None
    shares, _ = _least_squares(values, columns)
    kept = {term: column for term, column in columns.items() if abs(shares[term]) > EXACT * np.ptp(values)}
    shares, errors = _least_squares(values, kept or columns)
    return Law({term: float(share / np.abs(columns[term]).max()) for term, share in shares.items()}, errors)


def polynomial_laws(values: Doubles, parameters: Mapping[str, Doubles]) -> Iterator[Law]:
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
    shares, errors = fit_leaving_out(terms, values[:, None], EXACT)
    return dict(zip(columns, shares[:, 0].tolist(), strict=True)), errors[:, 0]


def product_laws(values: Doubles, parameters: Mapping[str, Doubles]) -> Iterator[Law]:
    """Yield the best product of whole and half powers, times nothing, a parameter with a sign, a sine or a cosine."""
    positive = {written_name(name): column for name, column in parameters.items() if column.min() > 0}
    logarithms = np.column_stack([np.ones(len(values)), *map(np.log, positive.values())])
    factors = {_ALWAYS: np.ones(len(values))}
    for name, column in parameters.items():
        name = written_name(name)
        factors |= {} if name in positive else {name: column, f"{name}**2": column**2}
        for angle, radians in ((f"radians({name})", np.radians(column)), (name, column)):
            factors |= {f"sin({angle})": np.sin(radians), f"cos({angle})": np.cos(radians)}
    is_clear = np.abs(values) > EXACT * np.abs(values).max()
    for factor, column in factors.items():
        if not column[is_clear].all():
            continue
        fitted = np.linalg.lstsq(logarithms[is_clear], np.log(np.abs(values[is_clear] / column[is_clear])), rcond=None)
        powers = {name: round(2 * power) / 2 for name, power in zip(positive, fitted[0][1:].clip(-8, 8), strict=True)}
        term = column * np.prod([positive[name] ** power for name, power in powers.items()], axis=0)
        parts = [name if power == 1 else f"{name}**{power:g}" for name, power in powers.items() if power]
        size = float(term @ values / (term @ term))
        yield Law({" * ".join(parts + [factor] * (factor != _ALWAYS)) or _ALWAYS: size}, values - size * term)
