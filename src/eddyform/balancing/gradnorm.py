"""GradNorm (Chen et al. 2018, arXiv:1711.02257)."""

from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Annotated, Any, Literal

import torch
from torch import Tensor

from eddyform.balancing.balancer import Balancer, Decision, decision_of
from eddyform.balancing.terms import Columns, Terms, gramian_of
from eddyform.core.errors import SettingError
from eddyform.core.schema import Bounds, NonNegativeFloat, PositiveFloat, at_most_one

_FLOOR = 1e-3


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
