import json

import numpy as np
import pytest

from eddyform.sources.survey.odd_cases import diverged_cases
from tests.sources.test_survey import Arrays, summaries
from tests.support.data_commands import command
from tests.support.known_inputs import unpack


def diverged(sizes, other_sizes=None, **parameters):
    """The numbers of the cases found, in a study whose fields a and b have these sizes."""
    rng = np.random.default_rng(0)
    other_sizes = np.ones(len(sizes)) if other_sizes is None else other_sizes
    cases = {
        str(number): {
            "pos": np.arange(12.0).reshape(6, 2),
            "frames": (np.linspace(0, 1, 6)[:, None] * [size, other] * rng.uniform(0.9, 1.1))[None],
            "parameters": {name: values[number] for name, values in parameters.items()},
        }
        for number, (size, other) in enumerate(zip(sizes, other_sizes, strict=True))
    }
    source = Arrays(**cases)
    return [int(name) for name in diverged_cases(source, summaries(source))]


def test_a_run_of_simplefoam_that_blew_up_is_a_problem(tmp_path, capsys):
    cases = unpack("diverged_case", tmp_path) / "cases"
    (problem,) = json.loads(command(capsys, "inspect", cases, "--json", status=1))["problems"]
    assert "case_4 seems to have diverged" in problem


@pytest.mark.parametrize("seed", range(8))
def test_loads_over_decades_are_sound_and_hide_no_divergence(seed):
    rng = np.random.default_rng(seed)
    loads, power = 10 ** rng.uniform(-3, 3, 12), rng.choice([-1, 1, 2])
    sizes = 1e7 * loads**power
    assert diverged(sizes, load=loads) == diverged(sizes) == []
    middle = int(np.argsort(loads)[6])
    sizes[middle] *= 1e4
    assert diverged(sizes, load=loads) == [middle]


def test_several_cases_may_diverge_also_at_the_highest_settings():
    speeds = np.linspace(1, 2, 10)
    assert diverged(speeds**2 * [1, 1, 1, 1, 1, 1, 1, 1e3, 1e20, 1e9], speed=speeds) == [7, 8, 9]


def test_a_setting_explains_a_case_that_stands_alone():
    sizes = [1, 2, 3, 4, 5, 4000]
    assert diverged(sizes) == diverged(sizes, load=[1, 2, 3, 4, 5, 4]) == [5]
    assert diverged(sizes, load=sizes) == []
    assert diverged(sizes, modulus=[210, 200, 190, 70, 110, 0.1]) == []
    assert diverged(sizes, is_rubber=[0, 0, 0, 0, 0, 1]) == []


def test_a_field_that_sets_in_at_a_threshold_is_sound():
    assert diverged([0, 0, 0, 0, 0, 300]) == diverged([1e-12] * 5 + [0.8]) == []
    assert diverged([1e-5] * 5 + [0.8], [1e-6] * 5 + [0.1]) == [5]
