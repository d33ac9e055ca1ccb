"""torchjd's aggregators, which combine gradients, and its scalarizers, which combine losses."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Adam, Optimizer

from eddyform.balancing.balancer import Balancer, Decision, decision_along, decision_of
from eddyform.balancing.terms import Columns, Terms, gramian_of
from eddyform.core.errors import SettingError, suggest
from eddyform.core.schema import PositiveFloat, PositiveInt
from eddyform.core.seeding import derive_seed, seeded

_BASES = ("Aggregator", "WeightedAggregator", "GramianWeightedAggregator", "Scalarizer")
_OF_EVERY_MODULE = frozenset(vars(nn.Module()))


def _methods() -> dict[str, type[nn.Module]]:
    """Return the aggregators and scalarizers by name. The few names that both families have mean the same in both."""
    from torchjd import aggregation, scalarization

    families = ((scalarization, scalarization.Scalarizer), (aggregation, aggregation.Aggregator))
    return {
        name: method
        for package, base in families
        for name, method in vars(package).items()
        if isinstance(method, type) and issubclass(method, base) and name not in _BASES
    }


def _is_data(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_data, value))
    return value is None or isinstance(value, Tensor | int | float | torch.dtype | torch.device)


def _state_of(module: nn.Module) -> dict[str, dict[str, Any]]:
    added = {key: value for key, value in vars(module).items() if key not in _OF_EVERY_MODULE}
    return {
        "attributes": {key: value for key, value in (added | module._buffers).items() if _is_data(value)},
        "parameters": {key: parameter.detach() for key, parameter in module.named_parameters(recurse=False)},
        "optimizers": {key: value.state_dict() for key, value in added.items() if isinstance(value, Optimizer)},
    }


class TorchJd(Balancer):
    """An aggregator or scalarizer of torchjd, by ``name``, with its ``arguments``. A list holds one number per term.

    UPGrad and DualProj prefer the sum, not the mean, so that without conflict they change nothing. UW and IMTLL learn
    their parameters by plain steps of size ``lr``. DWA compares the means of ``period`` updates, and FAMO each
    update's losses with the next one's. A method with state sits out the updates in which a term has no gradient.
    """

    def __init__(
        self,
        *,
        name: str,
        arguments: Mapping[str, Any] | None = None,
        lr: PositiveFloat = 0.025,
        period: PositiveInt = 100,
    ) -> None:
        methods = _methods()
        known = {method.lower(): method for method in methods}.get(name.replace("_", "").lower())
        if known is None:
            raise SettingError("name", f"torchjd has no aggregator or scalarizer '{name}'. {suggest(name, methods)}")
        if known == "NashMTL":
            raise SettingError("name", "NashMTL keeps a solver that cannot be checkpointed. Choose another.")
        self._type, self._arguments, self._lr, self._period = methods[known], dict(arguments or {}), lr, period
        self._has_state = hasattr(self._type, "reset")
        self._method: Any = None
        count = next((len(value) for value in self._arguments.values() if isinstance(value, list)), 8)
        self._build(torch.ones(count, dtype=torch.bool))

    @property
    def method(self) -> str:
        return self._type.__name__

    def setup(self, names: Sequence[str], columns: Columns) -> None:
        super().setup(names, columns)
        if self._method is not None:
            return
        for key, value in self._arguments.items():
            if isinstance(value, list) and len(value) != len(names):
                raise SettingError("arguments", f"{key} needs one number for each of the terms {list(names)}.")
        everyone = torch.ones(len(names), dtype=torch.bool)
        if len(names) > 1:  # some methods need more terms than there are
            rows = torch.eye(len(names), dtype=torch.float64)
            try:
                self._apply(self._build(everyone), Terms(rows.sum(dim=0), rows, rows))
            except ValueError as error:
                raise SettingError("arguments", f"{self.method} cannot serve {len(names)} terms: {error}") from error
        self._method = self._build(everyone)

    def _build(self, active: Tensor) -> nn.Module:
        takes, count = inspect.signature(self._type).parameters, int(active.sum())
        given: dict[str, Any] = {"shape": count} if "shape" in takes else {}
        if "projector" in takes:
            given["pref_vector"] = torch.ones(count, dtype=torch.float64)
        try:
            for key, value in self._arguments.items():
                given[key] = torch.tensor(value, dtype=torch.float64)[active] if isinstance(value, list) else value
            return self._type(**given).double()
        except ImportError as error:
            extra = "quadprog-projector" if "projector" in takes else self.method.lower()
            raise SettingError("kind", f"{self.method} needs a solver: pip install 'torchjd[{extra}]'") from error
        except (TypeError, ValueError, IndexError) as error:
            keys = ", ".join(key for key in takes if key not in ("shape", "args", "kwargs")) or "none"
            raise SettingError("arguments", f"{self.method} refuses these: {error}. It takes: {keys}.") from error

    def _balance(self, terms: Terms) -> Decision:
        active = terms.active
        if active.all():
            decision = self._apply(self._method, terms)
            self.standing = decision.weights if self._has_state else self.standing
            return decision
        if self._has_state:
            return decision_of(terms.gramian, self.standing)
        assert terms.rows is not None
        # A zero gradient is the shortest there is, so MGDA would follow it and stand still.
        rest = Terms(terms.losses[active], terms.gramian[active][:, active], terms.rows[active.to(terms.rows.device)])
        try:
            decision = self._apply(self._build(active), rest)
        except ValueError:  # too few terms are left for this method
            return decision_of(terms.gramian, self.standing)
        return Decision(self.standing.masked_scatter(active, decision.weights), decision.direction, decision.cosine)

    def _apply(self, method: Any, terms: Terms) -> Decision:
        from torchjd.aggregation import Aggregator, GramianWeightedAggregator, WeightedAggregator

        assert terms.rows is not None
        with seeded(derive_seed("balancer", self.steps)), torch.enable_grad():
            if not isinstance(method, Aggregator):
                return decision_of(terms.gramian, self._differentiate(method, terms.losses))
            if isinstance(method, GramianWeightedAggregator):
                # Several of them take a small Gramian for zero, and silently return the mean.
                size = 1 if self._has_state else terms.gramian.diagonal().mean()
                return decision_of(terms.gramian, method.gramian_weighting(terms.gramian / size).double())
            # On the host, so that state and random draws are the same on every device.
            rows = terms.rows.double().cpu()
            if isinstance(method, WeightedAggregator):
                return decision_of(terms.gramian, method.weighting(rows).double())
            return decision_along(terms.gramian, terms.rows, method(rows).to(terms.rows))

    def _differentiate(self, scalarizer: Any, losses: Tensor) -> Tensor:
        """Return a scalarizer's weights, which are its derivatives at the losses of the whole update."""
        if hasattr(scalarizer, "update") and self.steps > 0 and scalarizer is self._method:
            scalarizer.update(losses)
        losses, parameters = losses.clone().requires_grad_(), list(scalarizer.parameters())
        weights, *gradients = torch.autograd.grad(scalarizer(losses), [losses, *parameters], allow_unused=True)
        for parameter, gradient in zip(parameters, gradients, strict=True):
            if gradient is not None:
                parameter.data -= self._lr * gradient
        if hasattr(scalarizer, "step") and (self.steps + 1) % self._period == 0:
            scalarizer.step()
        return weights

    def state_dict(self) -> dict[str, Any]:
        """Return the state, with what several methods remember but leave out of their ``state_dict``."""
        modules = {}
        if self._has_state and self._method is not None:
            modules = {path: _state_of(module) for path, module in self._method.named_modules()}
        return super().state_dict() | {"modules": deepcopy(modules)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        if state["modules"]:
            self._method = self._build(torch.ones(len(self.names), dtype=torch.bool))
        for path, stored in deepcopy(state["modules"]).items():
            module = self._method.get_submodule(path)
            for key, value in stored["attributes"].items():
                setattr(module, key, value)
            for key, value in stored["parameters"].items():
                module.get_parameter(key).data = value
            for key, value in stored["optimizers"].items():
                setattr(module, key, Adam(module.parameters()))  # FAMO's
                getattr(module, key).load_state_dict(value)


@dataclass
class Captured:
    """Each term's weight in the latest aggregation, and the cosine between its result and the plain mean."""

    weights: dict[str, float] = field(default_factory=dict)
    cosine: float | None = None


@contextmanager
def capture_weights(aggregator: nn.Module, names: Sequence[str], enabled: bool = True) -> Iterator[Captured]:
    """Record an aggregator's weights. For one that has none, such as ConFIG, record those closest to its result."""
    from torchjd.aggregation import GramianWeightedAggregator, WeightedAggregator

    captured, watched = Captured(), aggregator
    if isinstance(aggregator, GramianWeightedAggregator):
        watched = aggregator.gramian_weighting
    elif isinstance(aggregator, WeightedAggregator):
        watched = aggregator.weighting

    def note(module: nn.Module, inputs: tuple[Tensor], output: Tensor) -> None:
        matrix, output = inputs[0].detach(), output.detach()
        if len(matrix) != len(names):
            raise ValueError(f"the aggregator was given {len(matrix)} terms, but {len(names)} are named")
        gramian = matrix.double().cpu() if isinstance(aggregator, GramianWeightedAggregator) else gramian_of(matrix)
        if watched is aggregator:
            decision = decision_along(gramian, matrix, output)
        else:
            decision = decision_of(gramian, output.double().cpu())
        captured.weights, captured.cosine = dict(zip(names, decision.weights.tolist(), strict=True)), decision.cosine

    with watched.register_forward_hook(note) if enabled else nullcontext():
        yield captured
