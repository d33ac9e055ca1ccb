"""The weights of the loss terms, and the conflict between their gradients."""

from collections.abc import Mapping
from itertools import combinations
from typing import Any

from eddyform.balancing.terms import STATISTICS, cosines_of, gramian_of, statistics_of
from eddyform.callbacks.interval_means import IntervalMeans
from eddyform.engine.callback import Callback
from eddyform.engine.context import Context, Outline
from eddyform.store.metric_log import Declared


class _Cosine(IntervalMeans):
    def sample(self, ctx: Context) -> Mapping[str, float] | None:
        cosine = ctx.update.cosine_to_mean
        return None if ctx.update.skipped or cosine is None else {"loss_balancer/cosine_to_mean": cosine}


class LossWeights(IntervalMeans):
    """Logs `loss_weight/<term>/<interval>`: the objective's weight, times `loss_weights`, times the balancer's.

    `loss_balancer/cosine_to_mean/<interval>` compares the balanced gradient with the plain mean, in the updates where
    the balancer looked at gradients. It is on whenever there is a balancer or `loss_weights`.
    """

    def __init__(self) -> None:
        self._cosine = _Cosine()

    def keys(self, outline: Outline) -> Declared:
        names = [*(f"loss_weight/{term}" for term in outline.weighed_terms), "loss_balancer/cosine_to_mean"]
        return {f"{name}/{self.interval.tag}": None for name in names}

    def sample(self, ctx: Context) -> Mapping[str, float] | None:
        self._cosine.after_update(ctx)
        if ctx.update.skipped:
            return None
        return {f"loss_weight/{term}": weight for term, weight in ctx.update.weights.items()}

    def on_interval(self, ctx: Context) -> None:
        self.log_values(ctx, self.take_means() | self._cosine.take_means())

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"cosine": self._cosine.state_dict()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        self._cosine.load_state_dict(state["cosine"])


class GradientConflict(Callback):
    """Logs `gradient_conflict/<term>/` `norm`, `std`, `kurtosis`, `absmax` and `absmean` of each unweighted term's
    gradient, and `gradient_conflict/cosine/<term>/<other term>`.

    It needs no balancer. When it is due, it costs a forward pass and one backward pass per term.
    """

    def keys(self, outline: Outline) -> Declared:
        names = [f"{term}/{name}" for term in outline.weighed_terms for name in STATISTICS]
        return {f"gradient_conflict/{name}": None for name in (*names, "cosine/*")}

    def wants_term_gradients(self, ctx: Context) -> bool:
        return self.interval.due(ctx.next_clock)

    def before_step(self, ctx: Context) -> None:
        rows, terms = ctx.update.term_gradients, list(ctx.update.weights)
        if rows is None or not self.wants_term_gradients(ctx):
            return
        for name, values in statistics_of(rows).items():
            for term, value in zip(terms, values.tolist(), strict=True):
                ctx.log.add(f"gradient_conflict/{term}/{name}", value)
        cosines = cosines_of(gramian_of(rows)).tolist()
        for first, second in combinations(range(len(terms)), 2):
            ctx.log.add(f"gradient_conflict/cosine/{terms[first]}/{terms[second]}", cosines[first][second])
