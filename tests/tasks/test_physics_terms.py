"""Residuals, divergences and boundary values, against closed forms and finite differences."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

import eddyform
from eddyform import Batch, Clock, DataSpec, ForwardPass, Normalizer, Points, SettingError
from eddyform.batch.needs import with_position_gradients
from eddyform.fields.meaning import Meaning
from eddyform.tasks.listed_terms import BoundaryValue, Divergence, Residual
from tests.support import wakes
from tests.support.lab import Run, put
from tests.support.pretend_gpu import pretending
from tests.support.shapes import WITH_WALL, circle, write_cylinders
from tests.support.surrogates import command, from_init

SPEC = DataSpec(
    fields=("U_x", "U_y", "p"),
    bounds=((0, 200), (0, 100)),
    history=0,
    parameters=("speed",),
    vectors={"U": ("U_x", "U_y")},
    categories={"flag": 2},
    category_labels={"flag": (3, 70)},
    normalizer=Normalizer((1.0, -2.0, 5.0), (2.0, 3.0, 0.5)),
    parameter_normalizer=Normalizer((2.0,), (0.5,)),
    position_normalizer=Normalizer((-1.0, 4.0), (0.01, 0.01)),
    scales={"U_x": "speed", "U_y": "speed"},
)
PLACES = torch.rand(30, 2, generator=torch.Generator().manual_seed(0), dtype=torch.float64) + torch.tensor([-1, 4])
X, Y = PLACES.unbind(dim=1)


def known_fields(batch):
    """U = speed * (x^2 y, sin y), and p = x y."""
    x, y = SPEC.locate(batch.queries.pos).unbind(dim=1)
    return SPEC.normalizer.encode(torch.stack([x**2 * y, y.sin(), x * y], dim=1))


def mean_of(term):
    points = Points(SPEC.place(PLACES), None, (30,)).with_field("flag", (X > -0.5).long(), Meaning(num_categories=2))
    batch = Batch(points, points, torch.zeros(30, 3), conditions=SPEC.conditions({"speed": 3.0}))
    with with_position_gradients(batch) as batch:
        forward = ForwardPass(known_fields, batch, Clock(0, 1, 1), SPEC, keep_latent=False)
        return float(term(forward).detach() / term.counts(batch))


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        (Divergence(spec=SPEC, field="U"), 3 * (2 * X * Y + Y.cos())),
        (Residual(spec=SPEC, formula="laplacian(U_x) - d(p, x, y) * speed"), 6 * Y - 3),
        (Residual(spec=SPEC, formula="d(U_y * p, x) + x"), 3 * Y.sin() * Y + X),
        (Residual(spec=SPEC, formula="laplacian(p) + 2"), 2 + 0 * X),
        (BoundaryValue(spec=SPEC, field="p", value="speed * x", where={"flag": 70}), (X * Y - 3 * X)[X > -0.5]),
        (
            BoundaryValue(spec=SPEC, field="U", value=[0, "y"], where={"flag": 3}),
            torch.stack([3 * X**2 * Y, 3 * Y.sin() - Y])[:, X <= -0.5],
        ),
    ],
)
def test_a_term_is_the_mean_square_in_physical_units(term, expected):
    assert mean_of(term) == pytest.approx(float(expected.square().mean()), rel=1e-4)


@pytest.mark.parametrize(
    ("kind", "keys", "message"),
    [
        (Residual, {"formula": "d(U, x)"}, "'U' is no channel"),
        (Residual, {"formula": "d(p, z)"}, "'z' is no channel, parameter or axis"),
        (Residual, {"formula": "d(p, speed)"}, "d takes a field and then axes"),
        (Residual, {"formula": "x + speed"}, "reads no predicted field"),
        (Divergence, {"field": "p"}, "a component for each of the 2 axes"),
        (BoundaryValue, {"field": "U"}, "is missing"),
        (BoundaryValue, {"field": "U", "region": "wall"}, "nothing is predicted on a region 'wall'"),
        (BoundaryValue, {"field": "U", "where": {"flag": 1}}, "flag is never 1"),
        (BoundaryValue, {"field": "U", "where": {"flag": 3}, "value": [1, 2, 3]}, "one for each of U_x, U_y"),
    ],
)
def test_mistakes_in_a_term(kind, keys, message):
    with pytest.raises(SettingError, match=message):
        kind(spec=replace(SPEC), **keys)


def test_the_derivative_of_a_model_that_sees_the_walls_is_its_finite_difference(lab):
    write_cylinders(Path("flows"), 8, wall=True)
    terms = {
        "mass": {"kind": "divergence", "field": "U", "weight": 0.01},
        "slip": {"kind": "boundary_value", "field": "p", "weight": 1e-4},
        "still": {"kind": "boundary_value", "region": "cylinder", "field": "p", "weight": 1e-4},
    }
    scores = [{"kind": "loss_callback", "dataset_key": "test", "every_n_updates": 40}]
    overrides = [
        *(put(f"trainer.terms.{name}", node) for name, node in terms.items()),
        put("trainer.callbacks", scores),
    ]
    overrides += ["vars.dim=16", "model.depth=1", "datasets.test.cases=[case_1]", "vars.data.split_seed=none"]
    training = [f"case_{number}" for number in (4, 1, 5, 0, 3, 7)]
    overrides += [put("datasets.train.cases", training), "datasets.valid=none", "datasets.test.split=train"]
    run = Run(from_init(lab, "flows", "--layout", json.dumps(WITH_WALL), updates=40, overrides=overrides))
    own, model = write_cylinders(Path("again"), 2, solved=False)["case_1"], eddyform.load(run.root)
    command(lab, "predict", run.root, "flows/case_1", "--format", "npz")
    wall = np.load("predictions/case_1.cylinder.npz")
    assert run.summary["loss/test/still"] == pytest.approx(np.square(wall["p"]).mean(), rel=1e-3)
    on_the_wall = np.load("predictions/case_1.npz")["p"][: own["around"]]
    assert run.summary["loss/test/slip"] == pytest.approx(np.square(on_the_wall).mean(), rel=1e-3)

    # On a polygon the direction to the wall turns in steps, so the differences are taken on the circle itself.
    places, flow = np.load("predictions/case_1.npz")["pos"], {"speed": own["speed"], "spin": own["spin"]}
    places[: own["around"]] *= 1.02
    divergence, step = 0, 0.01
    for axis, shift in enumerate(step * np.eye(2)):
        ahead, behind = (
            model.predict(places + sign * shift, {}, flow, mesh=circle(own["radius"], 3000))["U"] for sign in (1, -1)
        )
        divergence += (ahead - behind)[:, axis] / (2 * step)
    assert run.summary["loss/test/mass"] == pytest.approx(np.square(divergence).mean(), rel=0.1)


def test_a_divergence_trains_a_model_on_a_grid_unless_its_decoder_reads_the_frame(lab):
    wakes.write_wakes(Path("wakes"), frames=4)
    keys = {"grid_resolution": 8, "trainer": {"terms": {"mass": {"kind": "divergence", "field": "U"}}}}
    with_it = lab.train(*wakes.on_wakes("wakes", wakes.unet(), **keys)).weights()
    without = lab.train(*wakes.on_wakes("wakes", wakes.unet(), grid_resolution=8), id="without").weights()
    assert any(not with_it[name].equal(without[name]) for name in without)
    skipping = wakes.on_wakes("wakes", wakes.unet(), **keys), "model.decoder.point_skip=true"
    assert "whose derivative is unknown" in lab.train(*skipping[0], skipping[1], id="skip", status=2).output


def test_modes_take_no_physics(lab):
    write_cylinders(Path("flows"), 8, shapes=False)
    command(lab, "init", "flows")
    term = put("trainer.terms.mass", {"kind": "divergence", "field": "U"})
    assert "would do nothing" in command(lab, "train", "--hp", "flows.yaml", term, status=2)


def test_an_equation_is_solved_without_data(lab):
    """The recipe on a smooth solution, which takes few updates."""
    equation = "trainer.terms.equation.formula=laplacian(u) + 2 * cos(x) * cos(y)"
    problem = ["vars.solution=cos(x) * cos(y)", equation, "trainer.terms.boundary.value=cos(x) * cos(y)"]
    run = eddyform.train("helmholtz", [*problem, "vars.updates=300", "model.dim=16", "model.optim.lr=1e-2"])
    assert Run(run).summary["error/test/relative_l2/overall"] < 0.05


def test_the_terms_keep_to_their_device(lab):
    with pretending() as gpu:
        eddyform.train("helmholtz", ["vars.updates=3"], flags=["--accelerator", "cpu"])
    assert not gpu.faults


@pytest.mark.learning
def test_balancing_solves_the_helmholtz_problem_and_fixed_weights_do_not(lab):
    errors = [
        Run(eddyform.train("helmholtz", overrides)).summary["error/test/relative_l2/overall"]
        for overrides in ([], ["trainer.loss_balancer=none"])
    ]
    print(errors)
    assert errors[0] < 0.1 and errors[1] > 5 * errors[0]
