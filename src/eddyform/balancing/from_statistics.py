"""Weights from the statistics of each term's gradient, as in physics-informed networks.

max/mean is from Wang et al. (arXiv:2001.04536), inverse Dirichlet from Maddu et al. (arXiv:2107.00940), and the others
from Vemuri and Denzler (Sensors 23(21) 8665).
"""

from collections.abc import Sequence
from typing import Annotated, Literal

import torch

from eddyform.balancing.balancer import Balancer, Decision, decision_of
from eddyform.balancing.terms import Columns, Terms, statistics_of
from eddyform.core.errors import SettingError, suggest
from eddyform.core.schema import Bounds, PositiveInt

Rule = Literal["max_mean", "inverse_dirichlet", "kurtosis", "mean_plus_std", "mean_times_std"]


class StatisticsBalancer(Balancer):
    """Every ``every`` updates, moves each weight the share ``smoothing`` of the way to the estimate of its ``rule``.

    The ``reference`` term, by default the first, keeps the weight 1. `max_mean` refreshes every 10 updates by 0.1, the
    others every 5 by 0.5; the updates between cost nothing extra. ``parameters`` limits the statistics to those of
    Linear layers. An estimate that is zero or not finite, as from a constant gradient, changes nothing.
    """

    def __init__(
        self,
        *,
        rule: Rule,
        every: PositiveInt | None = None,
        smoothing: Annotated[float, Bounds(above=0, at_most=1)] | None = None,
        reference: str | None = None,
        parameters: Literal["all", "linear"] = "all",
    ) -> None:
        usual = (10, 0.1) if rule == "max_mean" else (5, 0.5)
        self._rule, self._every, self._smoothing = rule, every or usual[0], smoothing or usual[1]
        self._reference, self._only_linear = reference, parameters == "linear"

    def setup(self, names: Sequence[str], columns: Columns) -> None:
        super().setup(names, columns)
        if self._reference is not None and self._reference not in names:
            raise SettingError("reference", f"there is no term '{self._reference}'. {suggest(self._reference, names)}")
        if self._only_linear and not any(columns.is_linear):
            raise SettingError("parameters", "the model trains no Linear layer. Use all.")

    def reuse(self) -> Decision | None:
        if self.steps % self._every == 0:
            return None
        self.steps += 1
        return Decision(self.standing)

    def _balance(self, terms: Terms) -> Decision:
        assert terms.rows is not None and terms.columns is not None
        rows = terms.columns.select(terms.rows, terms.columns.is_linear) if self._only_linear else terms.rows
        statistics, place = statistics_of(rows), self.names.index(self._reference or self.names[0])
        std, absmax, absmean = statistics["std"], statistics["absmax"], statistics["absmean"]
        weighted_mean = self.standing * absmean
        numerator, denominator = {
            "max_mean": (absmax, weighted_mean),
            "inverse_dirichlet": (std, std),
            "kurtosis": (std / statistics["kurtosis"],) * 2,
            "mean_plus_std": (std + absmax, std + weighted_mean),
            "mean_times_std": (std * absmean, std * weighted_mean),
        }[self._rule]
        estimate = numerator[place] / denominator
        usable = estimate.isfinite() & (estimate > 0) & (torch.arange(len(estimate)) != place)
        self.standing = torch.where(usable, self.standing.lerp(estimate, self._smoothing), self.standing)
        return decision_of(terms.gramian, self.standing)
