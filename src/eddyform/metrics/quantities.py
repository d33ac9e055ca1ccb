"""How close the predicted values of a quantity are to the true ones, over a set of cases."""

import numpy as np

from eddyform.fields.moments import Doubles
from eddyform.store.metric_log import Direction

SCORES: dict[str, Direction] = {"relative_error": "min", "worst_error": "min", "r2": "max", "rank_correlation": "max"}


def quantity_scores(predicted: Doubles, true: Doubles) -> dict[str, float]:
    """Those of ``SCORES`` that exist for these [N] values.

    The errors are the mean and the largest absolute one, over the mean absolute truth: a lift that passes through zero
    has no relative error of its own there. The rank correlation is Spearman's.
    """
    from scipy.stats import rankdata  # takes a second to import

    scores: dict[str, float] = {}
    errors = np.nan_to_num(np.abs(predicted - true), nan=np.inf, posinf=np.inf)
    if len(true) and (size := np.abs(true).mean()) > 0:
        scores |= {"relative_error": float(errors.mean() / size), "worst_error": float(errors.max() / size)}
    if len(true) > 2 and np.ptp(true) > 0:
        scores["r2"] = float(1 - np.square(errors).mean() / true.var())
        can_be_ranked = np.isfinite(predicted).all() and np.ptp(predicted) > 0
        scores["rank_correlation"] = (
            float(np.corrcoef(rankdata(predicted), rankdata(true))[0, 1]) if can_be_ranked else 0.0
        )
    return scores
