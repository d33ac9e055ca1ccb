"""What a model cannot see, or what had to be assumed, marks its answer. Another mesh of a sound case does not."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import eddyform
from eddyform.batch.spec import DataSpec
from eddyform.datasets.fitting.constants import other_constants
from eddyform.sources.formats.meshes.calculix_deck import deck_settings
from eddyform.sources.formats.meshes.deck_cards import Deck
from eddyform.sources.opening import open_source
from eddyform.sources.survey.case_summary import DEPTH, WEDGE_ANGLE
from eddyform.sources.survey.cases import survey
from eddyform.sources.survey.odd_cases import diverged_cases
from tests.datasets.test_changed_settings import SMALL, solve_strip
from tests.support import foam_cases
from tests.support.data_commands import command, write_case


def centres(counts=(16, 4), lower=(0, 0), upper=(20, 1)):
    axes = [low + (high - low) * (np.arange(n) + 0.5) / n for n, low, high in zip(counts, lower, upper, strict=True)]
    return np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, 2)


def test_another_domain_and_a_held_parameter_are_doubtful_but_another_resolution_is_not(lab, capsys):
    def write(folder, pos, frames):
        folder.mkdir(parents=True)
        np.savez(
            folder / "a.npz", pos=pos, u=np.random.default_rng(len(str(folder)) + frames).random((frames, len(pos)))
        )

    for number in range(4):
        write(Path(f"data/case_{'0' * number}"), centres((32, 8)), 3)
        Path(f"data/case_{'0' * number}/parameters.csv").write_text(f"time,drive\n0,0\n1,{number}\n2,1\n")
    command(capsys, "init", "data")
    command(capsys, "train", "--hp", "data.yaml", *SMALL, "vars.dim=8")
    model = eddyform.load("outputs/data/a")

    def is_doubtful(pos):
        return "doubtful" in model.predict(pos, {"u": np.full(len(pos), 0.5)}, {"drive": 1})

    assert not any(is_doubtful(centres(counts)) for counts in ((32, 8), (16, 4), (8, 2), (96, 24)))
    for lower, upper in (
        ((0, 0), (10, 1)),
        ((10, 0), (20, 1)),
        ((0, 0), (20, 0.5)),
        ((0, 0), (20, 2)),
        ((0, 1), (20, 2)),
    ):
        assert is_doubtful(centres((32, 8), lower, upper))

    write(Path("new"), centres((32, 8)), 1)
    Path("new/parameters.json").write_text(json.dumps({"drive": 1}))
    predict = ("predict", "outputs/data/a", "new", "--steps", 2, "--format", "npz", "--out")
    assert "marked as doubtful" in command(capsys, *predict, "held")
    assert "doubtful" not in command(capsys, *predict, "stated", "--set", "drive=1")


def write_tube(folder, load="*DLOAD\nINNER,P6,30", *, radius=21.0, around=12, more="", hot="BORE"):
    """Write the deck of a thin tube in two rings of hexahedra."""
    numbers = 1 + np.arange(2 * around * 3).reshape(2, around, 3)
    lines = ["*NODE,NSET=ALL"]
    for (i, j, k), node in np.ndenumerate(numbers):
        point = (20, radius)[i] * np.exp(2j * np.pi * j / around)
        lines.append(f"{node},{point.real},{point.imag},{15 * k}")
    for k, name in enumerate(("LOW", "HIGH")):
        lines.append(f"*ELEMENT,TYPE=C3D8,ELSET={name}")
        for j in range(around):
            corners = [
                numbers[i, (j + step) % around, z] for z in (k, k + 1) for i, step in ((0, 0), (1, 0), (1, 1), (0, 1))
            ]
            lines.append(",".join(map(str, (1 + k * around + j, *corners))))
    lines += ["*ELSET,ELSET=INNER\nLOW,HIGH\n*SURFACE,NAME=INSIDE\nINNER,S6\n*SURFACE,NAME=OUTSIDE\nINNER,S4"]
    for name, k in (("BORE", 0), ("TIP", 2)):
        lines += [f"*NSET,NSET={name}", *map(str, numbers[..., k].flat)]
    lines += [
        more or SECTIONS.format("LOW", "HIGH"),
        f"*STEP\n*STATIC\n{load}\n*TEMPERATURE\nALL,20\n{hot},80\n*END STEP",
    ]
    (folder / "job.inp").write_text("\n".join(lines))
    return deck_settings(Deck(folder / "job.inp"))


SECTIONS = "*SOLID SECTION,ELSET={},MATERIAL=STEEL\n*SOLID SECTION,ELSET={},MATERIAL=BRASS"


@pytest.mark.parametrize(
    ("change", "doubt"),
    [
        ({"around": 40}, ""),
        ({"around": 40, "radius": 21.5}, "section 1, the share of its box that it fills"),
        ({"load": "*DSLOAD\nINSIDE,P,30"}, ""),
        ({"load": "*DLOAD\nINNER,P4,30"}, "pushes outwards"),
        ({"load": "*DSLOAD\nOUTSIDE,P,30"}, "pushes outwards"),
        ({"load": "*DLOAD\nINNER,P6,30\nINNER,P4,30"}, "pushes outwards"),
        ({"load": "*DLOAD\nLOW,P6,30"}, "ends along z"),
        ({"hot": "TIP"}, "at its greatest begins along z"),
        ({"more": SECTIONS.format("HIGH", "LOW")}, "section 1 begins along z"),
        ({"more": SECTIONS.format("LOW", "HIGH") + "\n*TIE,NAME=T\nINSIDE,OUTSIDE"}, "*TIE is there"),
        ({"more": SECTIONS.format("LOW", "HIGH") + "\n*EQUATION\n2\n1,1,1,2,1,-1"}, "*EQUATION is there"),
    ],
)
def test_where_a_deck_acts_is_noticed_on_any_mesh(tmp_path, change, doubt):
    spec = DataSpec(fields=(), bounds=(), constants=write_tube(tmp_path))
    doubts = " ".join(other_constants(spec, write_tube(tmp_path, **change), {}))
    assert doubt in doubts and bool(doubts) == bool(doubt)
    assert "radius" not in change or "step 1" not in doubts, "a thicker wall is loaded in the same places"


def write_heated_bar(folder, *, cells=100, heated=(0.4, 0.44)):
    """Write the deck of a bar of unit length, with a heat flux into a part of its top."""
    numbers = 1 + np.arange(4 * (cells + 1)).reshape(cells + 1, 2, 2)
    lines = ["*NODE", *(f"{node},{i / cells},{0.1 * j},{0.1 * k}" for (i, j, k), node in np.ndenumerate(numbers))]
    lines.append("*ELEMENT,TYPE=C3D8,ELSET=BAR")
    for i in range(cells):
        corners = [numbers[i + step, j, k] for k in (0, 1) for step, j in ((0, 0), (1, 0), (1, 1), (0, 1))]
        lines.append(",".join(map(str, (i + 1, *corners))))
    lines.append("*STEP\n*HEAT TRANSFER,STEADY STATE\n*DFLUX")
    lines += [f"{i + 1},S2,500" for i in range(cells) if heated[0] < (i + 0.5) / cells < heated[1]]
    (folder / "job.inp").write_text("\n".join([*lines, "*END STEP"]))
    return deck_settings(Deck(folder / "job.inp"))


@pytest.mark.parametrize(
    ("change", "doubt"),
    [
        ({"cells": 25}, ""),
        ({"heated": (0.41, 0.45)}, ""),
        ({"heated": (0.45, 0.49)}, "begins along x"),
        ({"heated": (0.4, 0.43)}, "its area"),
    ],
)
def test_a_small_load_that_moves_or_shrinks_a_little(tmp_path, change, doubt):
    spec = DataSpec(fields=(), bounds=(), constants=write_heated_bar(tmp_path))
    doubts = " ".join(other_constants(spec, write_heated_bar(tmp_path, **change), {}))
    assert doubt in doubts and bool(doubts) == bool(doubt)


def write_channel(folder, *, depth=0.1, angle=None, cells=(4, 3, 1), has_results=True, **mesh):
    corners = foam_cases.box((2, 1, depth), (0, 1, 0))
    if angle:
        corners[:, 2] = np.sign(corners[:, 2] - depth / 2) * corners[:, 1] * np.tan(np.radians(angle / 2))
    foam_cases.channel(folder, cells=cells, corners=corners, **mesh)
    if has_results:
        (folder / "results.csv").write_text(f"flow\n{depth}\n")
    source = open_source(folder)
    return source, survey(source, source.cases, None)[0]


def test_the_thickness_of_a_plane_mesh_counts_where_there_are_results(tmp_path):
    source, usual = write_channel(tmp_path / "usual")
    thin = write_channel(tmp_path / "thin", depth=0.01, cells=(6, 5, 1))[1]
    assert (usual.constants[DEPTH], thin.constants[DEPTH]) == (0.1, 0.01)
    assert write_channel(tmp_path / "wedge", angle=1.5)[1].constants[WEDGE_ANGLE] == 1.5
    assert DEPTH not in write_channel(tmp_path / "fields", has_results=False)[1].constants
    study = [replace(usual, name=f"case_{number}") for number in range(5)]
    assert list(diverged_cases(source, [*study, thin])) == ["thin"]


def test_a_case_that_stopped_early_or_never_converged_is_left_out(tmp_path):
    write_case(tmp_path / "case.npz", frames=1)
    source = open_source(tmp_path)
    (case,) = survey(source, source.cases, None)

    def left_out(*ends):
        return list(diverged_cases(source, [replace(case, name=str(end), steady_time=end) for end in ends]))

    assert left_out(5, 91, 95, 100, 108, 111) == ["5"]
    assert left_out(79, 91, 95, 100, 108, 111, 366, 2000) == ["2000"] and not left_out(500, 500, 500, 500, 500, 3000)
    assert not left_out(60, 91, 95, 100, 108, 600)
    assert not left_out(20, 70, 200, 600, 2000, 5000)
    assert not left_out(1, 8, 9, 10, 11, 12)  # load steps


@pytest.mark.slow
def test_one_calculix_folder_checks_and_adds_to_a_calibration(lab, capsys):
    for seed in range(12):
        solve_strip(f"strips/strip_{seed}", seed, load=5 + seed * 7 % 12)
    solve_strip("new", 12)
    command(capsys, "init", "strips")
    command(capsys, "train", "--hp", "strips.yaml", *SMALL, "vars.dim=8", "model.depth=1")
    command(capsys, "calibrate", "outputs/strips/a", "--level", 0.5, "--data", "new")
    solve_strip("other", 13)
    command(capsys, "evaluate", "outputs/strips/a", "--data", "other")
