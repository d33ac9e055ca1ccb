import itertools

import numpy as np
import pytest

from eddyform.datasets.checks.study import check_study
from eddyform.datasets.fitting.spec import fit_spec
from eddyform.datasets.splits import split_cases
from eddyform.sources.parameters.result_names import suggested_by_name
from eddyform.sources.survey.cases import survey
from tests.support.studies import LINE, Study, noise


def check(source, splits=None, fields=None, inputs=None):
    summaries = survey(source, source.cases, None)
    spec = fit_spec(source, summaries, fields, inputs) if inputs else None
    return check_study(source, summaries, splits or {}, spec)


def only_warning(*arguments, **keys):
    doubts = check(*arguments, **keys)
    assert len(doubts.warnings) == 1 and not doubts.leaks, doubts
    return doubts.warnings[0]


def is_silent(*arguments, **keys):
    doubts = check(*arguments, **keys)
    return not (doubts.warnings or doubts.leaks or doubts.results)


@pytest.mark.parametrize("rounding", [0, 1e-7])
def test_the_same_case_twice_is_a_leak_between_splits(rounding):
    frames = noise(4)
    frames[3] = frames[1] + rounding
    source = Study(frames, speed=[1, 2, 3, 2])
    assert "more than once: c1, c3." in only_warning(source)
    doubts = check(source, {"train": ["c0", "c1", "c2"], "test": ["c3"]})
    assert "c1 (train), c3 (test)" in doubts.leaks[0] and not doubts.warnings
    assert "c1 (train), c3 (train)" in only_warning(source, {"train": source.cases})


def test_a_longer_run_of_the_same_case_is_a_repeat_and_no_contradiction():
    first, other = noise(2, frames=5)
    assert "more than once" in only_warning(Study([first, first[:3]]))
    assert "different results" in only_warning(Study([first, np.concatenate([first[:1], other[:2]])]))


def test_a_case_that_was_not_solved_again():
    frames = noise(3)
    frames[2] = frames[0]
    assert "though their parameters differ: c0, c2." in only_warning(Study(frames, speed=[1, 2, 3]))
    assert is_silent(Study(np.zeros_like(frames), speed=[1, 2, 3]))


def test_equal_inputs_with_different_results():
    assert "different results, which no model can learn: c1, c3." in only_warning(Study(speed=[1, 2, 3, 2]))
    assert is_silent(Study(speed=[1, 2, 3, 2], positions=[LINE, LINE, LINE, 2 * LINE]))
    # The same values in another place have the same statistics.
    assert "different results" in only_warning(Study([LINE[None], LINE[None, ::-1].copy()]))


def test_a_field_may_be_the_input_of_a_steady_case():
    darcy = Study(noise(4, channels=2), ("permeability", "pressure"))
    assert "name that in input_fields" in only_warning(darcy) and is_silent(darcy, inputs=["permeability"])
    darcy.values[3][..., 0] = darcy.values[0][..., 0]
    assert "learn: c0, c3." in only_warning(darcy, inputs=["permeability"])


def test_the_first_frame_and_schedules_are_inputs_of_a_transient_case():
    frames = noise(2, frames=3)
    assert is_silent(Study(frames))
    frames[1, 0] = frames[0, 0]
    assert "first frame" in only_warning(Study(frames)) and is_silent(Study(frames, wind=[[1, 2, 3], [1, 2, 4]]))


@pytest.mark.parametrize(
    ("suggestion", "names"),
    [
        ("result", "drag Cd CL C_D c_l Cm meanDrag lift_coefficient max_stress MaxVonMises efficiency final_residual"),
        ("perhaps a result", "force pressure_drop torque tip_deflection"),
        ("setting", "target_cl valve_lift residual_stress residual_tol applied_force length_cm Re u_max inlet_T"),
        ("unknown", "cycle clearance T_max dragon material_0 c k_c_low"),
    ],
)
def test_names(suggestion, names):
    assert {name: suggested_by_name(name) for name in names.split()} == dict.fromkeys(names.split(), suggestion)


def test_a_result_cannot_stand_in_for_a_missing_parameter():
    doubts = check(Study(drag=[0.3, 0.4, 0.7]))
    assert doubts.results == ["drag"] and "different results" in doubts.warnings[0]


def test_a_force_is_no_result_where_it_alone_sets_cases_apart():
    assert is_silent(Study(force=[1, 2, 3, 1, 2, 3], length=[1, 1, 1, 2, 2, 3]))
    assert "force looks like a result" in only_warning(Study(force=[1.3, 2.9, 4.1], speed=[1, 2, 3]))


def test_a_load_that_was_set_is_no_result():
    speed, force = np.random.default_rng(0).uniform(1, 3, (2, 30))
    assert is_silent(Study(speed=speed, force=force)) and is_silent(Study(speed=speed[:4], force=[10, 20, 30, 40]))
    held_at_one_end = force[:, None, None, None] * np.minimum(2 * LINE, 1)
    assert is_silent(Study(held_at_one_end, speed=speed, T_hot=force))


def test_a_parameter_without_any_effect_is_no_sign_of_a_stale_case():
    assert not check(Study(noise(3).repeat(2, axis=0), speed=[1, 1, 2, 2, 3, 3], E=[5, 7] * 3)).problems


def test_a_parameter_that_the_results_list_too():
    source = Study(speed=[1, 2, 3], q=[5, 9, 6])
    source.results = lambda case: source.parameters(case)
    assert "q looks like a result: it is among the results" in only_warning(source)


def test_a_result_is_found_by_its_values():
    a, b = np.random.default_rng(0).uniform(1, 3, (2, 30)).round(2)
    for q in (a**1.7 / b, np.sin(a) + a * b):
        assert "q looks like a result: it is almost exactly a function of a, b" in only_warning(Study(q=q, a=a, b=b))
    frames = noise(30)
    assert "it is the maximum of p" in only_warning(Study(frames, a=range(30), q=frames.max(axis=(1, 2, 3)).round(5)))


@pytest.mark.parametrize("count", [8, 12, 30])
def test_sound_studies_raise_no_alarm(count):
    rng = np.random.default_rng(count)
    for dimensions in (1, 2, 2, 3, 3, 5, 8):
        for table in (rng.uniform(1, 2, (dimensions, count)), 10 ** rng.uniform(-3, 3, (dimensions, count))):
            frames = (table[0] ** 2)[:, None, None, None] * LINE + table[-1][:, None, None, None] * LINE**2
            assert is_silent(Study(frames, **{f"a{axis}": values for axis, values in enumerate(table)}))
    speed, nu = rng.uniform(1, 2, (2, count))
    assert is_silent(Study(speed[:, None, None, None] * LINE, speed=speed, nu=nu, Re=speed / nu))


def test_a_held_out_edge_is_named_with_the_remedy():
    source = Study(speed=range(1, 11))
    valid, test = check(source, split_cases(source, None, None)).warnings
    assert "speed is 1 to 8 in training, but 10 in test (c9)" in test and "set split_seed" in valid
    splits = {"train": ["c1", "c2", "c3", "c4"], "test": ["c0"]}
    assert "outside the training range" in only_warning(Study(nu=[1e-4, 1e-3, 1e-2, 0.1, 1]), splits)
    assert is_silent(Study(nu=[0.002, 0.005, 0.4, 0.7, 1]), splits)


def test_two_values_are_odd_among_many_cases_unless_they_are_a_switch():
    a, b = np.array(list(itertools.product([0, 1], [1, 2, 3]))).T
    assert "a has only two values, 5 and 15, in 6 cases" in only_warning(Study(a=5 + 10 * a, b=b))
    assert is_silent(Study(a=a, b=b)) and is_silent(Study(a=[5, 15]))
