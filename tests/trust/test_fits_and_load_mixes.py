"""What decides a solid's answer and hardly shows: an overlap, a thin flange, a second load, a stale result."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
import pyvista
import yaml

import eddyform
from eddyform.sources.constant_names import LOG
from eddyform.sources.formats.meshes.calculix_deck import deck_settings
from eddyform.sources.formats.meshes.deck_cards import Deck
from tests.support.decks import STEEL, block, pull, solve, steps, write
from tests.support.surrogates import column, command, from_init

CONTACT = """*SURFACE INTERACTION,NAME=I\n*SURFACE BEHAVIOR,PRESSURE-OVERCLOSURE=LINEAR\n1e5
*CONTACT PAIR,INTERACTION=I,TYPE=SURFACE TO SURFACE\nUNDER,S\n"""


def pressed(overlap, load="", layers=1):
    """Return a cube that lies in another one by the ``overlap``. Both are held at their far ends."""
    ring = ((0, 0), (1, 0), (1, 1), (0, 1))
    corners = [(x, y, z) for z in (1 - overlap, 2) for x, y in ring]
    nodes = "".join(f"{number},{x},{y},{z:.8f}\n" for number, (x, y, z) in enumerate(corners, start=91))
    upper = (
        f"*NODE,NSET=ALL\n{nodes}*ELEMENT,TYPE=C3D8,ELSET=E\n9,91,92,93,94,95,96,97,98\n*NSET,NSET=LID\n95,96,97,98\n"
    )
    lower = block(counts=(1, 1, layers)).replace(STEEL, f"{upper}*SURFACE,NAME=UNDER\n9,S1\n{STEEL}")
    return f"{lower}LID,1,3\n{CONTACT}{steps(load)}"


def ring_in_a_ring(overlap, turned):
    """Return a quarter of two plane rings. The nodes of the outer one are ``turned`` by a share of an element."""
    lines = ["*NODE"]
    for row, radius in enumerate((1, 2 + overlap, 2, 3)):
        angles = (np.arange(9) + turned * (row > 1)) * np.pi / 16
        nodes = enumerate(radius * np.exp(1j * angles), start=10 * row + 1)
        lines += [f"{number},{place.real:.8f},{place.imag:.8f},0" for number, place in nodes]
    for name, firsts in {"IN": range(1, 9), "OUT": range(21, 29)}.items():
        lines += [f"*ELEMENT,TYPE=CPS4,ELSET={name}", *(f"{n},{n},{n + 10},{n + 11},{n + 1}" for n in firsts)]
    return "\n".join([*lines, "*SURFACE,NAME=S\nIN,S2\n*SURFACE,NAME=UNDER\nOUT,S4", CONTACT + steps("")])


def contact_of(folder, text):
    settings = deck_settings(Deck(write(folder, text)))
    return [np.exp(settings.get(f"the deck: contact pair 1, its {what} {LOG}", np.nan)) for what in ("overlap", "gap")]


def add_case(folder, text, parameters, *, solved=True):
    deck = write(folder, text)
    deck.with_name("parameters.json").write_text(json.dumps(parameters))
    return pyvista.read(solve(deck)) if solved else None


def test_the_overlap_and_the_gap_of_a_contact(tmp_path):
    assert contact_of(tmp_path, pressed(0.003)) == pytest.approx([0.003, 0], abs=1e-4)
    assert contact_of(tmp_path, pressed(-0.02)) == pytest.approx([0, 0.02], abs=1e-4)
    of_nodes = pressed(0.003).replace("NAME=UNDER\n9,S1", "NAME=UNDER,TYPE=NODE\n91\n92")
    assert contact_of(tmp_path, of_nodes) == pytest.approx([0.003, 0], abs=1e-4)
    assert contact_of(tmp_path, ring_in_a_ring(0.004, 0)) == pytest.approx([0.004, 0], abs=1e-4)
    assert np.isnan(contact_of(tmp_path, ring_in_a_ring(0.004, 0.4))).all()  # The facets' gap is larger than that.


def test_a_fit_is_checked_against_its_interference_which_the_model_reads(lab):
    for number, (microns, weight) in enumerate(np.random.default_rng(0).uniform(1, 3, (14, 2)).tolist()):
        text = pressed(microns / 1000, f"*DLOAD\nE,GRAV,{weight / 100:.7f},0,0,1", layers=2 + number % 2)
        add_case(f"fits/fit_{number}", text, {"interference": microns, "weight": weight})
    run = from_init(lab, "fits", updates=2)
    assert "interference" in yaml.safe_load(Path("x.yaml").read_text())["model"]["parameters"]
    for name, stated in {"a": 2, "b": 1.6}.items():
        text = pressed(0.002, "*DLOAD\nE,GRAV,0.02,0,0,1", layers=2)
        add_case(f"new/{name}", text, {"interference": stated, "weight": 2}, solved=False)
    assert "its overlap = 0.002, but its parameters stand for 0.0016" in command(lab, "predict", run, "new")
    assert column("doubtful").tolist() == [0, 1]


def test_two_thin_flanges_of_one_section(lab):
    def beam(height, flange):
        sections = "*ELSET,ELSET=OUTER\n1,3\n*ELSET,ELSET=WEB\n2\n*SOLID SECTION,ELSET=OUTER,MATERIAL=M\n*SOLID SECTION"
        text = block((1, 1, 3), (1, 1, 3)).replace("*SOLID SECTION,ELSET=E", f"{sections},ELSET=WEB")
        levels = (0, flange, height - flange, height)
        return re.sub(r"(?m),(\d)\.0+$", lambda z: f",{levels[int(z[1])]:.8f}", text) + steps(pull(1))

    for number, height in enumerate(np.linspace(3, 5, 12).tolist()):
        add_case(f"beams/beam_{number}", beam(height, 0.15), {"height": height})
    for name, flange in {"a": 0.15, "b": 0.12}.items():
        add_case(f"new/{name}", beam(4, flange), {"height": 4}, solved=False)
    output = command(lab, "predict", from_init(lab, "beams", updates=2), "new")
    assert "b: its files state the deck: section 1, the share of its box that it fills = 0.06," in output
    assert "a: " not in output


def post(force):
    return block((1, 1, 4), (1, 1, 4)) + steps(f"{pull(force)}\n*DLOAD\nE,GRAV,0.5,1,0,0")


def calibrated_on_posts(lab, *, is_stale):
    for number, force in enumerate(np.linspace(4, 8, 30).tolist()):
        add_case(f"posts/post_{number}", post(force + 1.5 * (is_stale and number == 7)), {"force": force})
        write(f"posts/post_{number}", post(force))
    command(lab, "init", "posts")
    assert yaml.safe_load(Path("posts.yaml").read_text())["vars"]["data"]["loads"] == ["force", "1"]
    splits = ["vars.data.split_seed=none", "vars.data.split_sizes=[20,0,10]", "datasets.valid=none"]
    run = from_init(lab, "posts", overrides=splits)
    return run, command(lab, "calibrate", run)


def test_a_case_that_was_edited_but_not_solved_again_is_found_under_loads(lab):
    assert (
        "the other cases contradict the largest_displacement of post_7," in calibrated_on_posts(lab, is_stale=True)[1]
    )


def test_loads_in_a_new_mix_have_wider_intervals_and_are_doubted_if_they_nearly_cancel(lab):
    run, output = calibrated_on_posts(lab, is_stale=False)
    assert "contradict" not in output
    answers = eddyform.sweep(run, "posts/post_3", {"force": [6, 9, -0.6]})
    widths = answers["largest_displacement_high"] / answers["largest_displacement"] - 1
    assert answers["doubtful"].tolist() == [0, 0, 1] and widths[1] > 1.5 * widths[0] > 0


def buried(depth, flux):
    """Return a column whose second layer, a thin source of heat, lies at this ``depth``."""
    sections = "*ELSET,ELSET=CORE\n2\n*ELSET,ELSET=SOIL\n1,3\n*SOLID SECTION,ELSET=CORE,MATERIAL=M\n*SOLID SECTION"
    text = block((1, 1, 3), (1, 1, 3)).replace("*SOLID SECTION,ELSET=E", f"{sections},ELSET=SOIL")
    text = text.replace("*DENSITY", "*CONDUCTIVITY\n1\n*DENSITY").replace("FOOT,1,3", "FOOT,11,11,0\nTOP,11,11,0")
    levels = (0, depth, depth + 0.1, 3)
    text = re.sub(r"(?m),(\d)\.0+$", lambda z: f",{levels[int(z[1])]:.8f}", text)
    step = f"*STEP\n*HEAT TRANSFER,STEADY STATE\n*DFLUX\nCORE,BF,{flux:.6f}\n*NODE FILE\nNT\n*END STEP\n"
    return f"{text}*INITIAL CONDITIONS,TYPE=TEMPERATURE\nALL,0\n{step}"


def test_the_depth_of_an_inner_section_cannot_change_on_one_mesh(lab):
    for number, (depth, flux) in enumerate(np.random.default_rng(0).uniform(1, 2, (16, 2)).tolist()):
        add_case(f"cables/cable_{number}", buried(depth, flux), {"depth": depth, "flux": flux})
    add_case("new/a", buried(1.5, 1.5), {"depth": 1.5, "flux": 1.5}, solved=False)
    command(lab, "init", "cables")
    node = yaml.safe_load(Path("cables.yaml").read_text())
    node["model"] = {"kind": "slice_model", "dim": 8, "depth": 1, "optim": {"kind": "adamw", "lr": 1e-3}}
    node["vars"]["data"]["geometry"] = True
    node["trainer"] = {"objective": "fields", "max_updates": 1, "effective_batch_size": 2}
    Path("cables.yaml").write_text(yaml.safe_dump(node))
    command(lab, "train", "--hp", "cables.yaml", "--stage_id", "a")
    predict = ("predict", "outputs/cables/a", "new", "--set")
    assert "depth cannot be 1.8 in place of 1.5" in command(lab, *predict, "depth=1.8", status=1)
    command(lab, *predict, "flux=1.8")


@pytest.mark.parametrize(
    ("heated", "share"), [("E", 1), ("1,BF,5\n3", 2 / 3), ("1,BF,5\n2,BF,0\n3", 2 / 3), ("2", 1 / 3)]
)
def test_the_volume_that_a_source_heats(tmp_path, heated, share):
    settings = deck_settings(Deck(write(tmp_path, block((1, 1, 3), (1, 1, 3)) + steps(f"*DFLUX\n{heated},BF,5"))))
    name = f"the deck: step 1 *DFLUX BF, the share of the model that it fills {LOG}"
    assert np.exp(settings[name]) == pytest.approx(share)


def test_a_parameter_that_moves_a_given_field_cannot_change_without_it(lab):
    x = np.linspace(0, 1, 50)
    for number, (border, size) in enumerate(np.random.default_rng(0).uniform(0.3, 0.7, (16, 2)).tolist()):
        (case := Path(f"rods/rod_{number}")).mkdir(parents=True)
        np.savez(case / "a.npz", pos=x[:, None], modulus=1.5 + (x > border), u=size * np.minimum(x, border))
        (case / "parameters.json").write_text(json.dumps({"border": border, "size": size}))
    command(lab, "convert", "rods", "pack", "--workers", 1)
    run = from_init(lab, "pack", "--input_fields", "modulus", updates=1)
    predict = ("predict", run, "rods/rod_0", "--format", "npz", "--set")
    assert "border cannot be 0.5" in command(lab, *predict, "border=0.5", status=1)
    command(lab, *predict, "size=0.5")


def test_three_pressures_that_change_places_are_each_checked_and_none_is_odd(lab):
    def add(folder, pressures, stated, **keys):
        sides = zip(("ROOF,P2", "LEFT,P6", "FRONT,P3"), pressures, strict=True)
        text = block((1, 1, 2), (1, 1, 2)) + steps("\n".join(["*DLOAD", *(f"{side},{p}" for side, p in sides)]))
        add_case(folder, text, dict(zip(("top", "side", "water"), stated, strict=True)), **keys)

    designs = np.random.default_rng(0).uniform((5, 3, 1), (12, 6, 3.5), (30, 3)).round(2).tolist()
    for number, pressures in enumerate(designs):
        add(f"boxes/box_{number}", pressures, pressures)
    assert 0 < sum(side > top for top, side, _ in designs) <= 5
    assert "nothing explains" not in command(lab, "inspect", "boxes")
    run = from_init(lab, "boxes", updates=2)
    assert yaml.safe_load(Path("x.yaml").read_text())["vars"]["data"]["loads"] == ["top", "side", "water"]
    for name, pressures, stated in (("a", (5.5, 6, 2), (5.5, 6, 2)), ("b", (10, 2, 5), (10, 5, 2))):
        add(f"new/{name}", pressures, stated, solved=False)
    assert "on the set FRONT,P3 = 5, but its parameter water stands for 2" in command(lab, "predict", run, "new")
    assert column("doubtful").tolist() == [0, 1]
