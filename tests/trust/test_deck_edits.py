"""An edit of a deck changes its settings just where it changes the solver's result."""

import re

import numpy as np
import pytest

from eddyform.batch.spec import DataSpec
from eddyform.datasets.fitting.constants import other_constants
from eddyform.sources.constant_names import LOG
from eddyform.sources.formats.meshes.calculix_deck import deck_settings
from eddyform.sources.formats.meshes.deck_cards import Deck
from tests.support.decks import block, solve, steps, write

ORTHOTROPIC = "*ELASTIC,TYPE=ENGINEERING CONSTANTS\n3000,1000,1000,0.2,0.2,0.2,400,400\n400"
AXES = "*ORIENTATION,NAME=A\n1,0,1,0,1,0\n*ORIENTATION,NAME=B\n1,0,0,0,1,0\n"
MODEL = block((1, 1, 2), (1, 1, 2)).replace("*ELASTIC\n1000,0", ORTHOTROPIC)
DECK = f"""{MODEL.replace("*SOLID", AXES + "*SOLID").replace("MATERIAL=M", "MATERIAL=M,ORIENTATION=A")}TOP,2,2
*NSET,NSET=PULLED\nTOP\n*ELSET,ELSET=PRESSED\nROOF\n*ELSET,ELSET=HEAVY\nE\n*AMPLITUDE,NAME=HALF\n0,0,1,0.5
*STEP\n*STATIC\n*CLOAD\nPULLED,1,1\nPULLED,2,1\n*DLOAD\nPRESSED,P2,3\nHEAVY,GRAV,1,0,0,1
*NODE PRINT,NSET=TOP\nU\n*END STEP
"""
EDITS = {
    "a loaded node twice": ("PULLED\nTOP", "PULLED\nTOP,3", True),
    "a loaded set twice": ("*AMPLITUDE", "*NSET,NSET=PULLED\nTOP\n*AMPLITUDE", True),
    "a pressed element twice": ("PRESSED\nROOF", "PRESSED\nROOF,ROOF", True),
    "a heavy element twice": ("HEAVY\nE", "HEAVY\nE,ROOF", False),
    "a held node twice": ("*AMPLITUDE", "*NSET,NSET=FOOT\n1\n*AMPLITUDE", False),
    "no orientation": (",ORIENTATION=A", "", True),
    "the other orientation": ("ORIENTATION=A", "ORIENTATION=B", True),
    "a cylindrical orientation": ("NAME=A", "NAME=A,SYSTEM=CYLINDRICAL", True),
    "the default system": ("NAME=A", "NAME=A,SYSTEM=RECTANGULAR", False),
    "an amplitude": ("*CLOAD", "*CLOAD,AMPLITUDE=HALF", True),
    "new supports": ("*CLOAD", "*BOUNDARY,OP=NEW\nFOOT,1,3\n*CLOAD", True),
    "the same supports anew": ("*CLOAD", "*BOUNDARY,OP=NEW\nFOOT,1,3\nTOP,2,2\n*CLOAD", False),
    "new loads in the first step": ("*CLOAD", "*CLOAD,OP=NEW", False),
    "a keyword that is not read": ("*CLOAD", "*MODEL CHANGE,TYPE=ELEMENT,REMOVE\nROOF\n*CLOAD", True),
    "the solver's controls": ("*STEP\n*STATIC", "*STEP,INC=500\n*STATIC,SOLVER=SPOOLES\n*NODE FILE\nU", False),
}


def displacements(deck):
    solve(deck)
    return np.array(deck.with_suffix(".dat").read_text().split()[-16:], dtype=float)


@pytest.mark.parametrize("step", [None, 1])
@pytest.mark.parametrize("edit", EDITS)
def test_the_settings_change_with_the_result(tmp_path, edit, step):
    old, new, matters = EDITS[edit]
    assert DECK.count(old) == 1
    decks = write(tmp_path / "base", DECK), write(tmp_path / "edited", DECK.replace(old, new))
    assert np.allclose(*map(displacements, decks), rtol=1e-5, atol=1e-12) != matters
    base, edited = (deck_settings(Deck(deck), step) for deck in decks)
    assert (edited == pytest.approx(base)) != matters


def test_a_later_step_in_time_that_removes_a_load(tmp_path):
    step = "*STEP\n*DYNAMIC,DIRECT\n0.5,1\n*CLOAD{}\nTOP,{},1\n*NODE PRINT,NSET=TOP\nU\n*END STEP\n"
    kept, removed = (
        write(tmp_path / name, block() + step.format("", 1) + step.format(option, 2))
        for name, option in (("kept", ""), ("removed", ",OP=NEW"))
    )
    assert not np.allclose(displacements(kept), displacements(removed))
    assert deck_settings(Deck(kept)) != deck_settings(Deck(removed))


@pytest.mark.parametrize(("soft", "share"), [("1,2,3,4", 1), ("1,2,4", 0.75), ("1,4", 0.5)])
def test_how_much_of_its_box_a_section_fills(tmp_path, soft, share):
    hard = ",".join(number for number in "12345" if number not in soft)
    sets = f"*ELSET,ELSET=SOFT\n{soft}\n*ELSET,ELSET=HARD\n{hard}\n*SOLID SECTION,ELSET=SOFT,MATERIAL=M\n"
    text = block((2, 3, 7), (1, 1, 5)).replace("*SOLID SECTION,ELSET=E", f"{sets}*SOLID SECTION,ELSET=HARD")
    settings = deck_settings(Deck(write(tmp_path, text)))
    assert np.exp(settings[f"the deck: section 1, the share of its box that it fills {LOG}"]) == pytest.approx(share)


@pytest.mark.parametrize(
    ("freedom", "known", "new"),
    [
        (11, (300, 77), (77, 300)),
        (11, (0, 80), (80, 0)),
        (3, (0, 1), (1, 0)),
        (3, (0, 1), (1, 1)),
        (3, (-1, 2), (2, -1)),
    ],
)
def test_which_support_has_which_value(tmp_path, freedom, known, new):
    def settings(foot, top):
        held = f"*BOUNDARY\nFOOT,{freedom},{freedom},{foot}\nTOP,{freedom},{freedom},{top}"
        return deck_settings(Deck(write(tmp_path, block() + steps(held))))

    spec = DataSpec(fields=(), bounds=(), constants=settings(*known))
    assert not other_constants(spec, settings(*known), {})
    assert other_constants(spec, settings(*new), {})
    of_other_sets = {name.replace("FOOT", "BASE"): value for name, value in settings(*new).items()}
    assert "along z" in " ".join(other_constants(spec, of_other_sets, {}))


def test_a_force_on_a_rigid_body_is_no_moment(tmp_path):
    grip = "*NODE\n91,0.5,0.5,1\n92,0.5,0.5,1\n*RIGID BODY,NSET=TOP,REF NODE=91,ROT NODE=92\n"
    settings = deck_settings(Deck(write(tmp_path, block() + grip + steps("*CLOAD\n91,3,5\n92,3,30"))))
    assert [settings[f"the deck: step 1 *CLOAD {freedom} in total"] for freedom in (3, 6)] == [5, 30]
    assert settings["the deck: *RIGIDBODY begins along z at the share"] == 1


def test_a_thin_layer_that_is_a_fifth_thicker(tmp_path):
    def settings(thickness):
        layers = "*ELSET,ELSET=BASE\n1\n*SOLID SECTION,ELSET=ROOF,MATERIAL=M\n*SOLID SECTION,ELSET=BASE"
        text = block((1, 1, 2), (1, 1, 2)).replace("*SOLID SECTION,ELSET=E", layers)
        return deck_settings(Deck(write(tmp_path, re.sub(r"(?m),1\.0+$", f",{2 - thickness}", text))))

    spec = DataSpec(fields=(), bounds=(), constants=settings(0.05))
    assert not other_constants(spec, settings(0.051), {})
    assert "section 1, its extent along z" in " ".join(other_constants(spec, settings(0.06), {}))


def doubts_between(folder, known, new):
    known, new = (deck_settings(Deck(write(folder, text))) for text in (known, new))
    return " ".join(other_constants(DataSpec(fields=(), bounds=(), constants=known), new, {}))


def test_an_even_load_on_a_beam_and_the_same_total_at_its_ends(tmp_path):
    def beam(weights):
        lines = [f"{node},1,{weight / sum(weights):.8f}" for node, weight in enumerate(weights, start=1)]
        return block((1, 1, 10), (1, 1, len(weights) - 1)) + steps("\n".join(["*CLOAD", *lines]))

    assert not doubts_between(tmp_path, beam([1] * 11), beam([1] * 31))
    assert "*CLOAD 1 is spread along z" in doubts_between(tmp_path, beam([1] * 11), beam([1, *[0] * 9, 1]))


def test_a_heated_part_between_two_others_that_stays_cold(tmp_path):
    def bar(hot):
        lines = [f"{row + 8 * corner + 1},80" for row in hot for corner in range(4)]
        return block((1, 1, 7), (1, 1, 7)) + steps("\n".join(["*TEMPERATURE\nALL,20", *lines]))

    doubts = doubts_between(tmp_path, bar(range(1, 7)), bar([1, 2, 5, 6]))
    assert "the share of the model that it fills = 0.286, where all training cases had 0.714" in doubts


JOINTS = {
    "*EQUATION\n2\n3,1,1,6,1,-1": (
        "*EQUATION\n2\n3,3,1,6,3,-1",
        "*EQUATION\n2\n2,1,1,5,1,-1",
        "*EQUATION\n2\n3,1,1,6,1,-2",
    ),
    "*COUPLING,REF NODE=91,SURFACE=S,CONSTRAINT NAME=C\n*KINEMATIC\n1,3": (
        "*COUPLING,REF NODE=91,SURFACE=S,CONSTRAINT NAME=C\n*KINEMATIC\n3,3",
    ),
}


@pytest.mark.parametrize(("known", "new"), [(known, new) for known in JOINTS for new in JOINTS[known]])
def test_a_joint_of_other_freedoms_or_nodes(tmp_path, known, new):
    model = block((1, 1, 2), (1, 1, 2)) + "*NODE\n91,0.5,0.5,2\n"
    step = "\n*BOUNDARY\n91,1,6\n*STEP\n*STATIC\n*CLOAD\n3,1,1\n*NODE PRINT,NSET=TOP\nU\n*END STEP\n"
    first, second = (model + joint + step for joint in (known, new))
    assert not np.allclose(*(displacements(write(tmp_path, text)) for text in (first, second)), rtol=1e-3)
    assert doubts_between(tmp_path, first, second)


def test_a_temperature_that_a_later_line_replaces(tmp_path):
    known, new = (block() + steps(f"*TEMPERATURE\n{lines}") for lines in ("ALL,20\nTOP,80", "TOP,80\nALL,20"))
    assert "*TEMPERATURE [1] on the set ALL ends along z" in doubts_between(tmp_path, known, new)


@pytest.mark.parametrize("by_sets", [True, False])
def test_a_wider_foot_on_a_panel_that_is_loaded_all_over(tmp_path, by_sets):
    def deck(last):
        model = block((1, 1, 24), (1, 1, 24)) + "*ELSET,ELSET=PATCH\n" + "\n".join(map(str, range(1, last + 1)))
        lines = "PATCH,P3,5" if by_sets else "\n".join(f"{element},P3,5" for element in range(1, last + 1))
        return f"{model}\n*STEP\n*STATIC\n*DLOAD\nE,P3,0.01\n{lines}\n*NODE PRINT,NSET=TOP\nU\n*END STEP\n"

    assert not np.allclose(*(displacements(write(tmp_path, deck(last))) for last in (3, 4)), rtol=0.02)
    assert ("on the set PATCH" if by_sets else "smaller patch") in doubts_between(tmp_path, deck(3), deck(4))
