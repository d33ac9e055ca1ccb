"""How close the predicted values of a quantity are to the true ones, over a set of cases."""

import numpy as np

from eddyform.fields.moments import Doubles
from eddyform.store.metric_log import Direction

SCORES: dict[str, Direction] = {
    "centred_error": "min",
    "mae": "min",
    "relative_error": "min",
    "worst_error": "min",
    "r2": "max",
    "rank_correlation": "max",
}
_FEWEST_FOR_A_SPREAD = 3


def quantity_scores(predicted: Doubles, true: Doubles, rounding: float = 0.0) -> dict[str, float]:
    """Return the ``SCORES`` that exist for these [N] values. A spread within ``rounding`` counts as none.

    The centred error is the mean absolute one over the mean distance of the truth from the true mean, so it does not
    depend on where the quantity has its zero. The relative and the worst error are over the mean absolute truth. The
    rank correlation is Spearman's.
    """
    from scipy.stats import rankdata  # takes a second to import

    if not len(true):
        return {}
    errors = np.nan_to_num(np.abs(predicted - true), nan=np.inf, posinf=np.inf)
    scores = {"mae": float(errors.mean())}
    if (size := np.abs(true).mean()) > 0:
        scores |= {"relative_error": float(errors.mean() / size), "worst_error": float(errors.max() / size)}
    if len(true) >= _FEWEST_FOR_A_SPREAD and np.ptp(true) > rounding:
        scores["centred_error"] = float(errors.mean() / np.abs(true - true.mean()).mean())
        scores["r2"] = float(1 - np.square(errors).mean() / true.var())
        scores["rank_correlation"] = 0.0
        if np.isfinite(predicted).all() and np.ptp(predicted) > 0:
            scores["rank_correlation"] = float(np.corrcoef(rankdata(predicted), rankdata(true))[0, 1])
    return scores
