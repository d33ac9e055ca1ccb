"""A linear fit, with the error that each row would have if it were left out."""

import numpy as np

from eddyform.fields.moments import Doubles


def fit_leaving_out(terms: Doubles, values: Doubles, least_freedom: float) -> tuple[Doubles, Doubles]:
    """Return the weights [T, K] of the ``terms`` [M, T] for the ``values`` [M, K], and the errors [M, K].

    A row that alone has some value of a term is fitted by any law. Its error is infinite if under ``least_freedom`` of
    its fit is left to the other rows.
    """
    inverse = np.linalg.pinv(terms)
    weights, freedoms = inverse @ values, 1 - (terms * inverse.T).sum(axis=1, keepdims=True)
    errors = (values - terms @ weights) / freedoms.clip(min=least_freedom)
    return weights, np.where(freedoms > least_freedom, errors, np.inf)
