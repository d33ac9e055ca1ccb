"""Weights that even out the sizes of the terms' gradients.

GradNorm is from Chen et al. (arXiv:1711.02257), max/mean from Wang et al. (arXiv:2001.04536), inverse Dirichlet from
Maddu et al. (arXiv:2107.00940), and the others from Vemuri and Denzler (Sensors 23(21) 8665).
"""

from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Annotated, Any, Literal

import torch
from torch import Tensor

from eddyform.balancing.balancer import Balancer, Decision, decision_of
from eddyform.balancing.terms import Columns, Terms, gramian_of, statistics_of
from eddyform.core.errors import SettingError, suggest
from eddyform.core.schema import Bounds, NonNegativeFloat, PositiveFloat, PositiveInt, at_most_one

Rule = Literal["max_mean", "inverse_dirichlet", "kurtosis", "mean_plus_std", "mean_times_std"]
_FLOOR = 1e-3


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


class GradNorm(Balancer):
    """Moves each term's weighted gradient norm towards the mean norm, times (how slowly it has fallen)^``alpha``.

    `update: paper` is a gradient step of size ``lr`` on the distance to that target. `update: nudge` changes each
    weight by ``fraction`` of itself, whatever the size of the gradients. Weights stay positive and sum to the number
    of terms. Norms are taken on the parameters that match the glob ``block``, by default on those that every term
    reaches, or with ``at_representation`` on the encoder's output.
    """

    rules = (at_most_one("at_representation", "block"),)

    def __init__(
        self,
        *,
        alpha: NonNegativeFloat = 1.5,
        update: Literal["paper", "nudge"] = "paper",
        lr: PositiveFloat = 0.025,
        fraction: Annotated[float, Bounds(above=0, below=1)] = 1e-4,
        block: str | None = None,
        at_representation: bool = False,
    ) -> None:
        self._alpha, self._update, self._lr, self._fraction, self._block = alpha, update, lr, fraction, block
        self.at_representation = at_representation
        self._first_losses: Tensor | None = None

    def setup(self, names: Sequence[str], columns: Columns) -> None:
        super().setup(names, columns)
        if self._block is not None and not any(fnmatchcase(name, self._block) for name in columns.names):
            raise SettingError("block", f"matches no trainable parameter. Their names look like '{columns.names[0]}'.")

    def _balance(self, terms: Terms) -> Decision:
        weights = self.standing
        first = torch.zeros_like(weights) if self._first_losses is None else self._first_losses
        # A term that was masked out so far has its start now.
        self._first_losses = first = torch.where((first <= 0) & terms.active, terms.losses, first)
        moving = terms.active & (first > 0) & (terms.losses > 0)
        if moving.sum() >= 2:
            old, norms = weights[moving], self._norms(terms)[moving]
            progress = terms.losses[moving] / first[moving]
            excess = (old * norms - (old * norms).mean() * (progress / progress.mean()) ** self._alpha).sign()
            step = self._lr * norms if self._update == "paper" else self._fraction * old
            moved = (old - excess * step).clamp(min=_FLOOR)
            self.standing = weights.masked_scatter(moving, moved * old.sum() / moved.sum())
        return decision_of(terms.gramian, weights)

    def _norms(self, terms: Terms) -> Tensor:
        if terms.rows is None or terms.columns is None:
            return terms.gramian.diagonal().sqrt()
        if self._block is not None:
            chosen = [fnmatchcase(name, self._block) for name in terms.columns.names]
        else:
            parts = terms.rows[terms.active.to(terms.rows.device)].split(terms.columns.sizes, dim=1)
            chosen = torch.stack([part.ne(0).any(dim=1).all() for part in parts]).tolist()
        return gramian_of(terms.columns.select(terms.rows, chosen) if any(chosen) else terms.rows).diagonal().sqrt()

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"first_losses": self._first_losses}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        self._first_losses = state["first_losses"]
