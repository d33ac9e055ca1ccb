"""What all balancers share, including what happens when there is nothing to balance."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from eddyform.balancing.terms import Columns, Terms, gramian_at, gramian_of
from eddyform.core.errors import CheckpointError


@dataclass(frozen=True)
class Decision:
    """How a balancer combines the gradients of K terms.

    Attributes:
        weights: [K] in float64 on the host.
        direction: [P] for a method whose result is not the weighted sum; the weights then come closest to it.
        cosine: Between the result and the plain mean of the gradients, where those were computed.
    """

    weights: Tensor
    direction: Tensor | None = None
    cosine: float | None = None


def decision_of(gramian: Tensor, weights: Tensor) -> Decision:
    ones = torch.ones_like(weights)
    length = ((weights @ gramian @ weights) * (ones @ gramian @ ones)).sqrt()
    return Decision(weights, None, float((weights @ gramian @ ones / length).clamp(-1, 1)) if length > 0 else None)


def decision_along(gramian: Tensor, rows: Tensor, direction: Tensor) -> Decision:
    both = gramian_of(torch.cat([rows, direction[None]]))
    products, length = both[-1, :-1], (both[-1, -1] * gramian.sum()).sqrt()
    weights = torch.linalg.pinv(gramian, hermitian=True) @ products
    return Decision(weights, direction, float((products.sum() / length).clamp(-1, 1)) if length > 0 else None)


class Balancer(ABC):
    """Turns the gradients of K terms into K weights.

    A term without a gradient takes no part. If fewer than two take part, or a loss or a gradient is not finite, the
    ``standing`` weights apply and no state changes.

    Attributes:
        at_representation: It looks at the gradients of a shared representation, not of the parameters.
        standing: [K] ones, unless the method learns its weights over time.
        steps: The number of updates that it has balanced.
    """

    at_representation = False
    names: Sequence[str] = ()
    standing = torch.ones(0, dtype=torch.float64)
    steps = 0

    @property
    def method(self) -> str:
        """Return the method's name. A balancer can take over only the state of the same method."""
        return type(self).__name__

    def setup(self, names: Sequence[str], columns: Columns) -> None:
        """Prepare for the first update. Raise SettingError if an argument does not fit the terms or the model."""
        if not self.names:  # a loaded state has them already
            self.names, self.standing = list(names), torch.ones(len(names), dtype=torch.float64)
        elif list(names) != self.names:
            raise ValueError(f"the balancer has the terms {self.names}, and is now given {list(names)}")

    def reuse(self) -> Decision | None:
        """Return the weights, if this update needs no gradients to find them."""
        return None

    def decide(self, terms: Terms) -> Decision:
        if not (terms.gramian.isfinite().all() and terms.losses.isfinite().all()):
            return Decision(self.standing)
        if terms.active.sum() < 2:
            return decision_of(terms.gramian, self.standing)
        decision = self._balance(terms)
        self.steps += 1
        return decision

    @abstractmethod
    def _balance(self, terms: Terms) -> Decision: ...

    def backward(
        self, losses: Mapping[str, Tensor], module: nn.Module, representation: Tensor | None = None
    ) -> dict[str, float]:
        """Take the place of ``loss.backward()``, on one process and without a loss scale. Return the weights used.

        ``representation`` is the tensor that the losses share, for the balancers that work there.
        """
        if self.at_representation != (representation is not None):
            raise ValueError(f"this balancer {'needs a' if self.at_representation else 'takes no'} representation")
        columns, terms = Columns(module), list(losses.values())
        self.setup(list(losses), columns)
        values = torch.stack([loss.detach().double().cpu() for loss in terms])
        decision = self.reuse()
        if decision is None and representation is None:
            rows = columns.zeros(len(terms))
            reached = columns.add_gradients(terms, rows)
            decision = self.decide(Terms(values, gramian_of(rows), rows, columns))
            columns.add_to_grads(combined(decision, rows), reached)
        else:
            if decision is None:
                assert representation is not None
                decision = self.decide(Terms(values, gramian_at(terms, representation)))
            torch.stack([w * loss for w, loss in zip(decision.weights.tolist(), terms, strict=True)]).sum().backward()
        return dict(zip(losses, decision.weights.tolist(), strict=True))

    def state_dict(self) -> dict[str, Any]:
        """Return a copy of the state, which later updates leave as it is."""
        return {"names": list(self.names), "standing": self.standing.clone(), "steps": self.steps}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if self.names and state["names"] != self.names:
            problem = f"the checkpoint balanced {state['names']}, and this run has {self.names}"
            raise CheckpointError(f"{problem}. Keep the terms.")
        self.names, self.standing, self.steps = list(state["names"]), state["standing"].clone(), state["steps"]


def combined(decision: Decision, rows: Tensor) -> Tensor:
    """Return the combined gradient [P]. It avoids a matrix product, which a GPU may take in reduced precision."""
    return (decision.weights.to(rows)[:, None] * rows).sum(dim=0) if decision.direction is None else decision.direction
