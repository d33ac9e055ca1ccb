"""Losses that are linear in the parameters, so that each term's gradient is a row that the test chooses."""

import io
import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats
from torch import nn
from torchjd import aggregation, autojac

from eddyform.balancing import (
    GradNorm,
    MgdaUb,
    SqrtScale,
    StatisticsBalancer,
    TorchJd,
    capture_weights,
    gradient_statistics,
)
from eddyform.balancing.from_torchjd import _methods

CONFLICTING = np.array([[1.0, 0, 0, 0], [-1, 2, 0, 0]])
RULES = ("max_mean", "inverse_dirichlet", "kurtosis", "mean_plus_std", "mean_times_std")
NEEDED = {
    "COSMOS": {"lambda_": 1.0, "weights": [0.2, 0.3, 0.5]},
    "Constant": {"weights": [0.2, 0.3, 0.5]},
    "FairGrad": {"alpha": 1.0},
    "Krum": {"n_byzantine": 0},
    "PBI": {"theta": 1.0, "weights": [0.2, 0.3, 0.5]},
    "STCH": {"mu": 1.0},
    "TrimmedMean": {"trim_number": 1},
}
EVERY_KIND = {
    **{
        n: lambda n=n: TorchJd(name=n, arguments=NEEDED.get(n), period=1)
        for n in _methods()
        if n not in ("CAGrad", "NashMTL")
    },
    **{rule: lambda rule=rule: StatisticsBalancer(rule=rule, every=2) for rule in RULES},
    "gradnorm": GradNorm,
    "gradnorm there": lambda: GradNorm(update="nudge", at_representation=True),
    "mgda_ub": MgdaUb,
    "sqrt_scale": SqrtScale,
}
every_kind = pytest.mark.parametrize("make", EVERY_KIND.values(), ids=EVERY_KIND)


class Point(nn.Module):
    def __init__(self, size):
        super().__init__()
        self.linear = nn.Linear(size - 2, 1, bias=False)
        self.rest = nn.Parameter(torch.zeros(2))
        self.unused = nn.Parameter(torch.zeros(0))
        self.double()

    def forward(self):
        return torch.cat([self.linear.weight[0], self.rest])


def step(balancer, rows, losses=None):
    """(weights, gradient) for terms with these gradients and values."""
    module, rows = Point(rows.shape[1]), torch.tensor(rows)
    shared = module()
    linear = [row @ shared for row in rows]
    terms = {f"t{i}": term - term.detach() + (losses[i] if losses else 1.0 + i) for i, term in enumerate(linear)}
    weights = balancer.backward(terms, module, shared if balancer.at_representation else None)
    assert module.unused.grad is None
    return np.array(list(weights.values())), torch.cat([module.linear.weight.grad[0], module.rest.grad]).numpy()


def random_rows(seed, count=3, size=9):
    return np.random.default_rng(seed).normal(size=(count, size))


def test_two_conflicting_gradients_by_hand():
    # Each is projected off the other: (0.8, 0.4) and (0, 2). The shortest convex combination is 3/4 and 1/4.
    for name, expected in (("upgrad", [0.8, 2.4]), ("pcgrad", [0.8, 2.4]), ("mgda", [0.5, 0.5])):
        assert step(TorchJd(name=name), CONFLICTING)[1][:2] == pytest.approx(expected, abs=2e-3)
    assert step(MgdaUb(), CONFLICTING)[0] == pytest.approx(np.array([0.75, 0.25]) * math.sqrt(2))
    assert step(SqrtScale(), CONFLICTING)[1] == pytest.approx(CONFLICTING.sum(axis=0) / math.sqrt(2))
    assert step(TorchJd(name="upgrad"), np.abs(CONFLICTING))[0] == pytest.approx([1, 1])


@given(seed=st.integers(0, 999), count=st.integers(2, 5), size=st.sampled_from([1e-20, 1e-6, 1, 1e6]))
def test_upgrad_conflicts_with_no_term(seed, count, size):
    rows = random_rows(seed, count, 6) * size
    direction = step(TorchJd(name="upgrad"), rows)[1] / size
    assert (rows / size @ direction > -2e-2).all()
    assert direction == pytest.approx(step(TorchJd(name="upgrad"), rows / size)[1], abs=1e-6)


def test_mgda_ub_is_the_minimum_that_scipy_finds(monkeypatch, caplog):
    rows = random_rows(1, 4)
    simplex = {"bounds": [(0, 1)] * 4, "constraints": {"type": "eq", "fun": lambda shares: shares.sum() - 1}}
    best = optimize.minimize(lambda shares: np.sum((shares @ rows) ** 2), np.full(4, 0.25), tol=1e-12, **simplex)
    assert step(MgdaUb(), rows)[0] == pytest.approx(2 * best.x, abs=1e-3)
    monkeypatch.setattr(aggregation.MGDAWeighting, "forward", lambda self, gramian: gramian[0] * math.nan)
    assert step(MgdaUb(), rows)[0] == pytest.approx([0.5] * 4) and "solver failed" in caplog.text


def test_a_method_without_weights_gives_torchjds_direction():
    rows = random_rows(2)
    weights, direction = step(TorchJd(name="config"), rows)
    cosines = rows @ direction / np.linalg.norm(rows, axis=1)
    assert cosines == pytest.approx([cosines[0]] * 3) and weights @ rows == pytest.approx(direction)
    assert step(TorchJd(name="trimmed_mean", arguments={"trim_number": 1}), rows)[1] == pytest.approx(
        np.median(rows, axis=0)
    )


def test_scalarizers_by_hand():
    assert step(TorchJd(name="geometric_mean"), CONFLICTING, [1, 4])[0] == pytest.approx([1, 0.25])
    uncertainty = TorchJd(name="UW", lr=0.1)
    assert step(uncertainty, CONFLICTING, [1, 5])[0] == pytest.approx([0.5, 0.5])
    assert step(uncertainty, CONFLICTING, [1, 5])[0] == pytest.approx([0.5, 0.5 * math.exp(-0.2)])
    average = TorchJd(name="DWA", period=1, arguments={"temperature": 1.0})
    weights = [step(average, CONFLICTING, losses)[0] for losses in ([2, 2], [1, 2], [9, 9])][-1]
    assert weights == pytest.approx(2 * np.exp([0.5, 1]) / np.exp([0.5, 1]).sum())


@pytest.mark.parametrize(
    "keys", [{}, {"update": "nudge"}, {"block": "rest"}, {"at_representation": True, "alpha": 0.5}]
)
def test_gradnorm_against_the_algorithm(keys):
    balancer, weights, generator = GradNorm(**keys), np.ones(3), np.random.default_rng(0)
    history = generator.uniform(0.5, 2, size=(6, 3))
    for number, losses in enumerate(history):
        rows = random_rows(number) * [[1], [3], [0.2]]
        used, gradient = step(balancer, rows, losses.tolist())
        assert used == pytest.approx(weights, rel=1e-9) and gradient == pytest.approx(weights @ rows)
        norms, ratios = np.linalg.norm(rows[:, -2:] if "block" in keys else rows, axis=1), losses / history[0]
        sign = np.sign(weights * norms - (weights * norms).mean() * (ratios / ratios.mean()) ** keys.get("alpha", 1.5))
        weights = weights * (1 - 1e-4 * sign) if "update" in keys else weights - 0.025 * sign * norms
        weights *= 3 / weights.sum()


def test_gradnorm_keeps_its_weights_positive_and_their_sum():
    balancer = GradNorm(lr=10)
    for seed in range(20):
        weights = step(balancer, random_rows(seed) * [[100], [1], [seed % 2]])[0]
        assert (weights > 0).all() and weights.sum() == pytest.approx(3)


@pytest.mark.parametrize("parameters", ["all", "linear"])
@pytest.mark.parametrize("rule", RULES)
def test_the_statistics_rules_against_their_formulas(rule, parameters):
    balancer, weights = StatisticsBalancer(rule=rule, reference="t1", parameters=parameters), np.ones(3)
    every, smoothing = (10, 0.1) if rule == "max_mean" else (5, 0.5)
    for number in range(11):
        rows = random_rows(number) * [[5], [1], [0.1]]
        seen = rows[:, :-2] if parameters == "linear" else rows
        std, mean, top = seen.std(axis=1, ddof=1), np.abs(seen).mean(axis=1), np.abs(seen).max(axis=1)
        kurtosis = (stats.zscore(seen, axis=1, ddof=1) ** 4).mean(axis=1)
        estimate = {
            "max_mean": top[1] / (weights * mean),
            "inverse_dirichlet": std[1] / std,
            "kurtosis": (std[1] / kurtosis[1]) / (std / kurtosis),
            "mean_plus_std": (std[1] + top[1]) / (std + weights * mean),
            "mean_times_std": std[1] * mean[1] / (std * weights * mean),
        }[rule]
        if number % every == 0:
            weights = np.where([True, False, True], (1 - smoothing) * weights + smoothing * estimate, 1)
        used, gradient = step(balancer, rows)
        assert used == pytest.approx(weights) and gradient == pytest.approx(weights @ rows)


@pytest.mark.parametrize("rule", ["inverse_dirichlet", "kurtosis", "mean_times_std"])
def test_a_constant_gradient_keeps_its_weight(rule):
    weights = step(StatisticsBalancer(rule=rule), np.vstack([random_rows(0, 2), np.full(9, 0.5)]))[0]
    assert weights[2] == 1 != weights[1]


@every_kind
def test_degenerate_terms(make):
    rows = random_rows(3)
    assert step(make(), rows * 0)[1] == pytest.approx(np.zeros(9))
    assert step(make(), rows * [[0], [1], [0]])[1] == pytest.approx(rows[1])
    weights, gradient = step(make(), rows * [[1], [0], [1]], [1, 0, 1])
    assert weights[1] == 1 and 0.1 < np.linalg.norm(gradient) < 100
    assert np.isfinite(step(make(), np.vstack([rows[:2], np.full(9, 0.5)]))[1]).all()
    balancer = make()
    assert not np.isfinite(step(balancer, rows * [[1], [math.inf], [1]], [1, 1, 1])[1]).any()
    np.testing.assert_array_equal(step(balancer, rows)[1], step(make(), rows)[1])


@pytest.mark.parametrize("name", [name for name in EVERY_KIND if name not in ("COSMOS", "Constant", "PBI")])
def test_a_single_term_has_the_weight_one(name):
    assert step(EVERY_KIND[name](), random_rows(0, 1))[1] == pytest.approx(random_rows(0, 1)[0])


@every_kind
def test_all_state_is_in_the_state_dict(make):
    def steps(balancer, seeds):
        return [step(balancer, random_rows(seed), (1 + random_rows(seed)[:, 0] ** 2).tolist())[1] for seed in seeds]

    unbroken, resumed, file = make(), make(), io.BytesIO()
    steps(unbroken, range(3))
    state = unbroken.state_dict()
    expected = steps(unbroken, range(3, 6))
    torch.save(state, file)
    resumed.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    np.testing.assert_array_equal(steps(resumed, range(3, 6)), expected)


def test_gradient_statistics_take_one_backward_pass_and_leave_no_trace():
    module, (row,), passes = Point(9), random_rows(0, 1), []
    loss = module() @ torch.tensor(row)
    loss.register_hook(passes.append)
    expected = {
        "norm": np.linalg.norm(row),
        "std": row.std(ddof=1),
        "kurtosis": (stats.zscore(row, ddof=1) ** 4).mean(),
    }
    assert gradient_statistics(loss, module) == pytest.approx(
        expected | {"absmax": abs(row).max(), "absmean": abs(row).mean()}
    )
    assert len(passes) == 1 and module.rest.grad is None
    loss.backward()


@pytest.mark.parametrize("aggregator", [aggregation.MGDA(), aggregation.Sum(), aggregation.ConFIG()], ids=str)
def test_capturing_weights_in_a_loop_of_ones_own(aggregator):
    point = torch.zeros(4, dtype=torch.float64, requires_grad=True)

    def aggregate():
        point.grad = None
        autojac.backward(torch.tensor(CONFLICTING) @ point, inputs=[point])
        autojac.jac_to_grad([point], aggregator)

    with pytest.raises(KeyError), capture_weights(aggregator, ["a", "b"]) as captured:  # noqa: PT012
        aggregate()
        raise KeyError
    direction, mean = point.grad.numpy(), CONFLICTING.mean(axis=0)
    assert [captured.weights["a"], captured.weights["b"]] @ CONFLICTING == pytest.approx(direction)
    assert captured.cosine == pytest.approx(direction @ mean / np.linalg.norm(direction) / np.linalg.norm(mean))
    assert not any(module._forward_hooks for module in aggregator.modules())
    with capture_weights(aggregator, ["a", "b"], enabled=False) as captured:
        aggregate()
    assert (captured.weights, captured.cosine) == ({}, None)
