"""A setting in another form is not the same setting, and a few cases that break a study's rule are mistakes."""

from dataclasses import replace

import numpy as np
import pytest

from eddyform.batch.spec import DataSpec
from eddyform.datasets.fitting.constants import other_constants
from eddyform.sources.formats.meshes.calculix_deck import deck_settings
from eddyform.sources.formats.meshes.deck_cards import Deck
from eddyform.sources.formats.openfoam.conditions import stated_on
from eddyform.sources.formats.openfoam.dictionary import Dictionary
from eddyform.sources.formats.openfoam.field_file import read_field
from eddyform.sources.formats.openfoam.poly_mesh import Patch
from eddyform.sources.opening import open_source
from eddyform.sources.survey.cases import survey
from eddyform.sources.survey.odd_cases import diverged_cases
from tests.support import foam_cases
from tests.support.data_commands import write_case
from tests.support.decks import block, write

FIXED = "fixedValue; value uniform (1 0 0)"
TABLE = "uniformFixedValue; uniformValue table ((0 (0 0 0)) (1 (1 0 0)))"
SINE = "uniformFixedValue; uniformValue sine; uniformValueCoeffs {frequency 5; scale (1 0 0);} value uniform (1 0 0)"
RATE = "flowRateInletVelocity; volumetricFlowRate 2; value uniform (0 0 0)"


def differs(trained, new):
    return bool(other_constants(DataSpec(fields=(), bounds=(), constants=trained), new, {}))


@pytest.mark.parametrize(
    ("trained", "new", "is_doubtful"),
    [
        (FIXED, TABLE, True),
        (FIXED, SINE, True),
        (FIXED, "translatingWallVelocity; U (2 0 0); value uniform (1 0 0)", True),
        (FIXED, "fixedValue; value nonuniform List<vector> 2((1 0 0) (2 0 0))", True),
        (FIXED, "fixedValue; value $unknown", True),
        (FIXED, "noSlip", True),
        ("slip", "zeroGradient", True),
        (TABLE, TABLE.replace("(1 (1", "(2 (1"), True),
        (SINE, SINE.replace("5", "6"), True),
        (RATE, RATE.replace("2", "table ((0 2) (1 3))"), True),
        (RATE, RATE + "; rhoInlet 3", True),
        (FIXED, "uniformFixedValue; uniformValue constant (1 0 0)", False),
        ("noSlip", "fixedValue; value uniform (0 0 0)", False),
        # As the solver writes them again.
        (TABLE.replace("table", "table 2") + "; value uniform (1 0 0)", TABLE, False),
        ("flowRateInletVelocity; volumetricFlowRate constant 2; rhoInlet 1; value uniform (4 0 0)", RATE, False),
    ],
)
def test_a_condition_is_the_same_only_if_it_is_shown_to_be(tmp_path, trained, new, is_doubtful):
    def stated(condition):
        foam_cases.write_field(tmp_path / "U", "Vector", "uniform (0 0 0)", f"lid {{type {condition};}}")
        lid = Patch(name="lid", kind="wall", num_faces=2, groups=(), settings=Dictionary())
        return stated_on(read_field(tmp_path / "U", tmp_path), lid, "U on lid")

    assert differs(stated(trained), stated(new)) == is_doubtful


def test_the_element_family_and_an_eccentric_load_are_settings(tmp_path):
    def stated(element="CPS4", loads=(5, 5)):
        mesh = f"*NODE\n1,0,0\n2,3,0\n3,3,1\n4,0,1\n*ELEMENT,TYPE={element}\n1,1,2,3,4\n"
        (tmp_path / "job.inp").write_text(mesh + "*STEP\n*CLOAD\n2,1,{}\n3,1,{}\n".format(*loads))
        return deck_settings(Deck(tmp_path / "job.inp"))

    assert all(differs(stated(), new) for new in (stated("CPE4"), stated("CAX4"), stated(loads=(4.5, 5.5))))
    assert differs(stated(), stated("CPS4R")) and not differs(stated(), stated(loads=(5.01, 4.99)))


@pytest.fixture
def left_out(tmp_path):
    write_case(tmp_path / "case.npz", frames=1)
    source = open_source(tmp_path)
    (case,) = survey(source, source.cases, None)

    def numbers(count=12, *, setting=1.0, size=1.0, place=0.0, **parameters):
        cases = []
        for row, (value, side, start) in enumerate(np.broadcast(setting, size, place + np.zeros(count))):
            box = {"lower": (start, 0), "upper": (start + side, side)}
            given = {name: column[row] for name, column in parameters.items()}
            cases.append(replace(case, name=str(row), constants={"U on lid": value}, parameters=given, **box))
        return [int(name) for name in diverged_cases(source, cases)]

    return numbers


LOADS, ROWS = np.linspace(1000, 4000, 12), np.arange(12)


def test_the_few_cases_that_break_a_tie_or_a_constant_are_left_out(left_out):
    assert left_out(setting=LOADS * np.where(ROWS == 0, 1.5, 1), load=LOADS) == [0]
    assert left_out(setting=np.where(ROWS % 6 == 5, 3, 0), load=LOADS) == [5, 11]
    assert not left_out(setting=LOADS.round(-1), load=LOADS)
    assert not left_out(setting=LOADS**2, load=LOADS)
    assert not left_out(setting=np.where(ROWS == 3, 70, 210), load=LOADS, is_soft=1.0 * (ROWS == 3))
    assert not left_out(setting=1.0 * (ROWS > 0), amplitude=ROWS / 10)


@pytest.mark.parametrize("seed", range(5))
def test_the_few_cases_that_break_a_law_of_several_parameters_are_left_out(left_out, seed):
    rng = np.random.default_rng(seed)
    speed, radius, angle = rng.uniform([[1], [2], [10]], [[4], [3], [60]], (3, 30))
    given = {"speed": speed, "radius": radius, "angle": angle}
    stale = sorted(rng.choice(30, 1 + seed % 3, replace=False).tolist())
    wrong = np.where(np.isin(np.arange(30), stale), 1.3, 1) * speed
    for law in (
        lambda u: u**2,
        lambda u: u / radius,
        lambda u: u + 2 * radius,
        lambda u: u * np.sin(np.radians(angle)),
    ):
        assert left_out(30, setting=law(wrong), **given) == stale
        assert not left_out(30, setting=law(speed), **given)
    for curve in (np.exp(speed), speed**1.8, speed + 0.01 * speed**2, np.log(radius), np.maximum(speed, radius)):
        assert not left_out(30, setting=curve, **given)


def test_a_case_in_which_another_load_is_the_greatest_is_sound(tmp_path):
    write_case(tmp_path / "study/case.npz", frames=1)
    source = open_source(tmp_path / "study")
    (case,), cases = survey(source, source.cases, None), []
    for row, (wind, point) in enumerate([(-3, 4), *np.random.default_rng(0).uniform([-1, 5], [5, 30], (19, 2))]):
        loads = f"*STEP\n*STATIC\n*DLOAD\nE,P2,{wind}\nROOF,P2,{point}\n*END STEP\n"
        stated = deck_settings(Deck(write(tmp_path / str(row), block((1, 1, 2), (1, 1, 2)) + loads)))
        cases.append(replace(case, name=str(row), constants=stated, parameters={"wind": wind, "point": point}))
    assert not diverged_cases(source, cases)
    cases[5] = replace(cases[5], parameters={**cases[5].parameters, "wind": 2 + cases[5].parameters["wind"]})
    assert list(diverged_cases(source, cases)) == ["5"]


@pytest.mark.parametrize("factor", [1e-3, 1e3])
def test_a_case_in_another_unit_or_place_is_left_out(left_out, factor):
    mistaken = LOADS * np.where(ROWS == 4, factor, 1)
    assert left_out(size=mistaken) == left_out(load=mistaken) == left_out(place=100.0 * (ROWS == 4)) == [4]


def test_studies_over_decades_or_through_zero_are_sound(left_out):
    for seed in range(30):
        rng = np.random.default_rng(seed)
        spans = {"size": 10 ** rng.uniform(-3, 3, 20), "place": rng.uniform(0, 1e4, 20)}
        assert not left_out(
            20, **spans, load=10 ** rng.uniform(0, 6, 20), angle=rng.normal(size=20), gap=rng.random(20)
        )
