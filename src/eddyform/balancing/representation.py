"""Balancers that look only at the shared representation, so that the encoder is differentiated once."""

import logging

import torch
from torch import Tensor

from eddyform.balancing.balancer import Balancer, Decision, decision_of
from eddyform.balancing.terms import Terms

logger = logging.getLogger(__name__)


class SqrtScale(Balancer):
    """The sum of the K terms that pass through the encoder's output, divided by sqrt(K)."""

    at_representation = True

    def _balance(self, terms: Terms) -> Decision:
        active = terms.active
        shares = self._shares(terms.gramian[active][:, active])
        return decision_of(terms.gramian, self.standing.masked_scatter(active, shares * len(shares) ** 0.5))

    def _shares(self, gramian: Tensor) -> Tensor:
        return gramian.new_full((len(gramian),), 1 / len(gramian))


class MgdaUb(SqrtScale):
    """The convex combination whose gradient at the encoder's output is shortest (Sener and Koltun 2018), times sqrt(K).

    If the solver fails, the shares are equal and there is a warning.
    """

    def _shares(self, gramian: Tensor) -> Tensor:
        from torchjd.aggregation import MGDAWeighting

        try:
            shares = MGDAWeighting(epsilon=1e-5, max_iters=250)(gramian / gramian.trace())
            if not shares.isfinite().all():
                raise ArithmeticError("its result is not finite")
        except (ArithmeticError, RuntimeError, ValueError) as error:
            logger.warning(f"the min-norm solver failed ({error}), so the terms get equal weights")
            return super()._shares(gramian)
        return shares.to(torch.float64)
