"""An unsolved deck is read as the solver would write it, and each step has the settings that the solver applies."""

import numpy as np
import pytest

from eddyform.batch.spec import DataSpec
from eddyform.core.errors import DataError
from eddyform.datasets.fitting.constants import other_constants
from eddyform.sources.deck_settings import is_linear, is_load
from eddyform.sources.formats.meshes.calculix_deck import deck_settings
from eddyform.sources.formats.meshes.deck_cards import Deck
from eddyform.sources.opening import detect_format, open_source
from tests.support.decks import RESULTS, STEEL, block, pull, solve, steps, write

pytestmark = pytest.mark.usefixtures("pv")

SQUARE, TRIANGLE = [(0, 0, 0), (1, 0, 0), (1, 1, 0), (0, 1, 0)], [(0, 0, 0), (1, 0, 0), (0, 1, 0)]
HEXAHEDRON, WEDGE = ([*base, *((x, y, 1) for x, y, _ in base)] for base in (SQUARE, TRIANGLE))
SHAPES = {
    "C3D4": ([*TRIANGLE, (0, 0, 1)], ""),
    "C3D10": ([*TRIANGLE, (0, 0, 1)], "01 12 20 03 13 23"),
    "C3D6": (WEDGE, ""),
    "C3D15": (WEDGE, "01 12 20 34 45 53 03 14 25"),
    "C3D8I": (HEXAHEDRON, ""),
    "C3D20R": (HEXAHEDRON, "01 12 23 30 45 56 67 74 04 15 26 37"),
    "CPS3": (TRIANGLE, ""),
    "CPE6": (TRIANGLE, "01 12 20"),
    "CPE4R": (SQUARE, ""),
    "CAX8R": (SQUARE, "01 12 23 30"),
    "S4": (SQUARE, ""),
    "M3D4": (SQUARE, ""),
}


def untidy_deck(folder, kinds, output=""):
    """Write separate elements with falling numbers, in lower case, over several cards, lines and files."""
    lines, numbers = ["*node, nset=all", "999, 9., 9., 9."], iter(np.random.default_rng(0).permutation(200) + 1)
    for place, kind in enumerate(kinds):
        corners, edges = SHAPES[kind]
        middles = [np.mean([corners[int(end)] for end in edge], axis=0) for edge in edges.split()]
        nodes = {next(numbers): point / 3 + (place + 1, 0, 0) for point in np.array([*corners, *middles], float)}
        lines += ["*node, nset=all", *(f"{node}, {x:.9e}, {y}, {z}\n** a remark" for node, (x, y, z) in nodes.items())]
        words = [str(50 - place), *map(str, nodes)]
        lines += [
            f"*Element, type={kind.lower()}, elset=e",
            ",\n".join(filter(None, map(", ".join, (words[:16], words[16:])))),
        ]
    section = {"S": "SHELL", "M": "MEMBRANE"}.get(kinds[0][0], "SOLID")
    rest = f"{STEEL}*{section} SECTION,ELSET=E,MATERIAL=M\n0.1\n*BOUNDARY\nALL,1,2\n"
    rest += "*STEP\n*STATIC\n*BOUNDARY\nALL,1,1,0.1\n"
    rest += "ALL,3\n" if kinds[0][:2] not in ("CP", "CA") else ""
    deck = write(folder, f"*include, input=mesh.inp\n{rest}{RESULTS.replace('FILE', 'FILE' + output)}")
    (folder / "mesh.inp").write_text("\n".join(lines) + "\n")
    return deck


@pytest.mark.parametrize(
    ("kinds", "output"),
    [
        (["C3D4", "C3D10", "C3D6", "C3D15", "C3D8I", "C3D20R", "C3D4"], ""),
        (["CPS3", "CPE6", "CPE4R"], ""),
        (["CAX8R"], ""),
        (["M3D4"], ""),
        (["S4"], ",OUTPUT=2D"),
    ],
)
def test_a_deck_has_the_points_and_cells_of_its_result(tmp_path, kinds, output):
    deck = untidy_deck(tmp_path, kinds, output)
    unsolved = open_source(tmp_path)
    assert unsolved.cases == ["job"] and not unsolved.fields
    solved = open_source(solve(deck))
    assert detect_format(tmp_path) == "calculix" and unsolved.constants("job") == solved.constants("job")
    assert np.array_equal(unsolved.positions("job"), solved.positions("job"))
    ours, theirs = (source.mesh("job").dataset for source in (unsolved, solved))
    assert np.array_equal(ours.celltypes, theirs.celltypes)
    assert np.array_equal(ours.cell_connectivity, theirs.cell_connectivity)


@pytest.mark.parametrize(
    ("kind", "edit", "message"),
    [
        ("S4", ("", ""), "expands to solids.*OUTPUT=2D"),
        ("CPS3", ("NODE FILE", "NODE FILE,OUTPUT=3D"), "expands to solids"),
        ("C3D4", ("*STEP", "*ELEMENT,TYPE=B31\n1,2,3\n*STEP"), "B31"),
        ("C3D4", ("*STEP", "*INSTANCE,NAME=A,PART=P\n5,0,0\n*END INSTANCE\n*STEP"), "flat deck"),
        ("C3D4", ("mesh.inp", "lost.inp"), "lost.inp is missing"),
    ],
)
def test_a_deck_whose_results_would_be_elsewhere_is_refused(tmp_path, kind, edit, message):
    deck = untidy_deck(tmp_path, [kind])
    deck.write_text(deck.read_text().replace(*edit))
    with pytest.raises(DataError, match=message):
        open_source(tmp_path)


def test_a_job_that_is_not_solved_is_no_case_among_results(tmp_path):
    decks = [write(tmp_path / f"case_{number}", block() + steps(pull(1))) for number in range(3)]
    (tmp_path / "steel.inp").write_text(STEEL)
    assert open_source(tmp_path).cases == ["case_0", "case_1", "case_2"]
    solve(decks[1])
    assert open_source(tmp_path).cases == ["case_1"]


def test_each_step_has_the_loads_under_which_the_solver_stretches_a_cube(tmp_path):
    job = block() + steps(
        "*CLOAD\nTOP,3,1\nTOP,3,1",
        "*CLOAD\n2,3,1\n*CLOAD,OP=NEW\n2,3,0.5",
        "*DLOAD\n1,P2,1\nROOF,P2,2",
        "*CLOAD,OP=NEW",
        "*DSLOAD\nS,P,5",
        "*DSLOAD,OP=NEW\n*DLOAD\nE,GRAV,2,0,0,1",
        "*DLOAD\nE,GRAV,4,0,0,1\n*CLOAD\nTOP,3,1",
    )
    job += f"*STEP,PERTURBATION\n*STATIC\n*DLOAD\n1,P2,0.01\n{RESULTS}" + steps(
        "*DLOAD\n1,P2,0\nE,GRAV,0,0,0,1\n*BOUNDARY\nTOP,3,3,0.002"
    )
    unsolved = open_source(deck := write(tmp_path, job))
    solved = open_source(solve(deck))
    assert unsolved.cases == solved.cases == [f"job_step{number}" for number in range(1, 10)]
    for case in solved.cases:
        loads, stated = unsolved.parameters(case), unsolved.constants(case)
        assert (loads, stated) == (solved.parameters(case), solved.constants(case))
        weight, moved = (stated.get(f"the deck: step 1 *{name}", 0) for name in ("DLOAD GRAV [1]", "BOUNDARY 3"))
        stretch = solved.frame(case, 0)[solved.positions(case)[:, 2] == 1, 2].mean()
        assert 1000 * stretch == pytest.approx(
            loads["force_z"] - loads["pressure"] + weight / 2 + 1000 * moved, rel=0.02
        )


def test_large_deformations_hold_until_they_are_switched_off(tmp_path):
    openings = ("", ",NLGEOM", "", ",NLGEOM=NO")
    job = block() + "".join(f"*STEP{opening}\n*STATIC\n{pull(0, 0, 100)}\n{RESULTS}" for opening in openings)
    source = open_source(solve(write(tmp_path, job)))
    for case in source.cases:
        assert is_linear(source.constants(case)) == (float(source.frame(case, 0)[:, 2].max()) == pytest.approx(0.1))


def test_a_table_by_step_takes_the_place_of_the_loads(tmp_path):
    deck = write(tmp_path, block() + steps(pull(1), pull(2)))
    (tmp_path / "parameters.csv").write_text("case,Fx\njob_step1,1\njob_step2,2\n")
    assert open_source(deck).parameters("job_step2") == {"step": 2, "Fx": 2}


@pytest.mark.parametrize(
    ("edit", "linear"),
    [
        (("", ""), True),
        (("*STATIC", "*HEAT TRANSFER,STEADY STATE\n*FILM\nROOF,F2,300,5"), True),
        (("*DENSITY", "*CONDUCTIVITY\n50,300\n*DENSITY"), True),
        (("*DENSITY", "*CONDUCTIVITY\n50,300\n40,600\n*DENSITY"), False),
        (("*STEP", "*STEP,NLGEOM"), False),
        (("*STEP", "*CONTACT PAIR,INTERACTION=I\nS,S\n*STEP"), False),
        (("*STEP", "*SPRING,ELSET=X,NONLINEAR\n\n0,0\n1,1\n*STEP"), False),
        (("*DENSITY", "*PLASTIC\n200,0\n*DENSITY"), False),
        (("*ELASTIC", "*HYPERELASTIC,NEO HOOKE"), False),
        (("*STATIC", "*STATIC\n*RADIATE\nROOF,R2,300,0.8"), False),
        (("*STATIC", "*HEAT TRANSFER"), False),
        (("*STATIC", "*DYNAMIC"), False),
    ],
)
def test_what_is_linear(tmp_path, edit, linear):
    assert is_linear(deck_settings(Deck(write(tmp_path, (block() + steps(pull(1))).replace(*edit))))) is linear
    assert is_linear({"density": 1.0}) is None


def test_the_loads_are_the_settings_that_grow_with_them(tmp_path):
    def stated(f):
        loads = f"*DLOAD\nROOF,P2,{f}\nLEFT,P6,{2 * f}\nE,GRAV,{f},0,0,1\n*DFLUX\nROOF,S2,{f}\n*CFLUX\nTOP,11,{f}"
        others = f"*BOUNDARY\nTOP,2,2,{f}\nFOOT,11,11,300\n*FILM\nLEFT,F6,300,5\n*TEMPERATURE\nALL,20"
        return deck_settings(Deck(write(tmp_path, block() + steps(f"{pull(f, 0, f)}\n{loads}\n{others}"))))

    once, twice = stated(1), stated(2)
    assert set(filter(is_load, once)) == {name for name in once if twice[name] != pytest.approx(once[name])}


@pytest.mark.parametrize("card", ["*FILM\n{},F{},300,5", "*DLOAD\n{},P{},5", "*DFLUX\n{},S{},5"])
def test_a_load_that_is_left_off_some_faces_is_noticed_whatever_the_shape(tmp_path, card):
    def stated(faces, size=(2, 3, 4), counts=(4, 4, 4)):
        job = block(size, counts) + steps("\n".join(card.format(*face) for face in faces))
        return deck_settings(Deck(write(tmp_path, job)))

    def doubts(trained, new):
        return " ".join(other_constants(DataSpec(fields=(), bounds=(), constants=trained), new, {}))

    around = [("LEFT", 6), ("RIGHT", 4), ("FRONT", 3), ("BACK", 5), ("ROOF", 2)]
    assert not doubts(stated(around), stated(around, (3, 2, 5), (3, 5, 2)))
    # Opposite faces are left off, which keeps the box and the mean direction.
    assert "covers what faces +x" in doubts(stated(around), stated(around[2:]))
    patch = [(1 + 10 * i + j, 2) for i in range(3) for j in range(3)]
    whole, with_a_hole = (stated(faces, counts=(10, 10, 1)) for faces in (patch, patch[:4] + patch[5:]))
    assert "fills its box" in doubts(whole, with_a_hole)


def test_supports_that_differ_within_one_bounding_box_are_told_apart_whatever_the_mesh(tmp_path):
    def stated(is_held, size=(1, 1, 8), counts=(2, 2, 8)):
        places = np.indices(np.add(counts, 1)).reshape(3, -1).T / counts
        held = "\n".join(f"{node},1,3" for node, place in enumerate(places, start=1) if is_held(*place))
        return deck_settings(Deck(write(tmp_path, f"{block(size, counts)}{held}\n" + steps("*DLOAD\nLEFT,P6,5"))))

    clamped = DataSpec(fields=(), bounds=(), constants=stated(lambda x, y, z: z == 1))
    assert not other_constants(clamped, stated(lambda x, y, z: z == 1, (2, 1, 9), (1, 3, 5)), {})
    pinned, propped = (lambda x, y, z: z == 1 and x == 0), (lambda x, y, z: z == 1 or (z == 0.5 and x == 0))
    for other in (pinned, propped, lambda x, y, z: z == 1 or y == 0):
        assert "its separate" in other_constants(clamped, stated(other), {})[0]
