"""The scales that init finds, on sizes that have closed forms."""

import numpy as np
import pytest

from eddyform.batch.natural_units import case_factors
from eddyform.study.power_laws import formula_of, power_law, proportional_to

SEEDS = pytest.mark.parametrize("seed", range(5))


def tilted_loads(seed, names):
    """A force that points down and is tilted at random, and the stress of a beam that is as stiff both ways."""
    random = np.random.default_rng(seed)
    force, tilt = random.uniform(300, 1000, 60), np.radians(random.uniform(-60, 60, 60))
    length = random.uniform(60, 90, 60)
    parameters = dict(zip(names, (-force * np.cos(tilt), force * np.sin(tilt)), strict=True))
    return parameters | {"length": length}, force * length * np.exp(random.normal(0, 0.03, 60))


@SEEDS
@pytest.mark.parametrize("names", [("Fy", "Fz"), ("load_1", "load_2"), ("y force", "z force"), ("weight", "push")])
def test_one_component_of_a_load_is_no_scale(seed, names):
    parameters, stress = tilted_loads(seed, names)
    assert power_law(parameters, [stress]).keys() <= {"length"}
    assert names[0] not in proportional_to(parameters, [stress])


@pytest.mark.parametrize("power", [1, 1.5, 2, -1])
def test_the_scale_of_a_negative_load_keeps_its_sign(power):
    load = -np.linspace(1, 9, 20)
    formula = formula_of(power_law({"load": load}, [(-load) ** power]), {"load": load})
    down, up = (float(case_factors({"u": formula}, ["u"], {"load": value})) for value in (-4, 4))
    assert down == pytest.approx(4**power)
    assert np.isnan(up) if power == 1.5 else up == pytest.approx((-4) ** power)


@SEEDS
def test_a_temperature_in_celsius_is_not_in_proportion_to_its_heating(seed):
    flux = np.random.default_rng(seed).uniform(100, 400, 30)
    assert power_law({"flux": flux}, [20 + 0.3 * flux, 0.1 * flux]) == {}
    assert power_law({"flux": flux}, [0.3 * flux, 0.1 * flux]) == {"flux": 1}


@SEEDS
def test_a_model_is_told_a_load_unless_everything_goes_with_a_power_of_it(seed):
    random = np.random.default_rng(seed)
    load, noise = random.uniform(1, 5, 60), np.exp(random.normal(0, 0.01, 60))
    given, mass = {"load": load}, 3 * noise[::-1]
    assert proportional_to(given, [load * noise], [mass, 7 / load, np.where(load > 2, load**2, np.nan)]) == ["load"]
    assert proportional_to(given, [load**0.85 * noise]) == []
    assert proportional_to(given, [load * noise], [6 - load]) == []  # what is left until the part yields
