"""Where an OpenFOAM case has its patches, zones and reference pressure, and which profiles, is noticed on any mesh."""

import re
import shutil
from dataclasses import replace

import numpy as np
import pytest

from eddyform.datasets.fitting.constants import other_constants
from eddyform.datasets.fitting.spec import fit_spec
from eddyform.sources.constant_names import PLACE
from eddyform.sources.layout import Layout
from eddyform.sources.opening import open_source
from eddyform.sources.survey.cases import survey
from tests.datasets.test_changed_settings import doubts_about
from tests.support import foam_cases
from tests.support.foam_cases import CHANNEL, PRESSURE, channel, decompose, listed, run, write, write_field

CELLS, FINER = (20, 8, 1), (50, 30, 1)


def spec_of(case):
    source = open_source(case)
    return fit_spec(source, survey(source, source.cases, None), ["p"], None)


def doubts(spec, case):
    return doubts_about(case, spec)


def zone(case, box=(0.4, 0.8), name="filter", cells=CELLS, *, selection="cellZone", binary=False):
    """A channel with a source in the zone ``filter``, and another zone that nothing uses."""
    channel(case, cells=cells, control="writeFormat binary;" if binary else "")
    source = f"selectionMode {selection}; {selection} filter; volumeMode specific; injectionRateSuSp {{T (1 0);}}"
    write(case / "constant/fvOptions", f"heat {{type scalarSemiImplicitSource; {source}}}")
    actions = [
        f"{{name {called}; type cellSet; action new; source boxToCell; box ({low} -1 -1) ({high} 2 1);}}"
        f"{{name {called}; type cellZoneSet; action new; source setToCellZone; set {called};}}"
        for called, (low, high) in ({"filter": (0.4, 0.8), "unused": (0, 1)} | {name: box}).items()
    ]
    write(case / "system/topoSetDict", f"actions ({' '.join(actions)});")
    run(case, "topoSet")
    return case


def profile(case, shape, cells=CELLS, field="U", condition="type fixedValue; value"):
    channel(case, cells=cells)
    values = shape((np.arange(cells[1]) + 0.5) / cells[1])[:, None]
    kind, values = ("Vector", values * (1, 0, 0)) if field == "U" else ("Scalar", values)
    boundary = f'".*" {{type zeroGradient;}} flat {{type empty;}} left {{{condition} {listed(values, kind.lower())};}}'
    write_field(case / "0" / field, kind, "uniform (0 0 0)" if field == "U" else "uniform 0", boundary)
    return case


def ribbed(case, start=0.3, cells=(40, 20, 1), heights=(0, 0.4)):
    """A channel with a rib, whose faces belong to the same patch as both walls."""
    foam_cases.meshed(case, cells=cells)
    inside = f"source boxToCell; box ({start} {heights[0]} -1) ({start + 0.2} {heights[1]} 1);"
    actions = f"{{name fluid; type cellSet; action new; {inside}}} {{name fluid; type cellSet; action invert;}}"
    write(case / "system/topoSetDict", f"actions ({actions});")
    run(case, "topoSet")
    run(case, "subsetMesh", "fluid", "-patch", "sides", "-overwrite")
    write_field(case / "0/p", "Scalar", "uniform 0", '".*" {type zeroGradient;} flat {type empty;}', PRESSURE)
    return case


def closed(case, reference, cells=CELLS, outlet="type zeroGradient;"):
    channel(case, cells=cells)
    boundary = f'".*" {{type zeroGradient;}} right {{{outlet}}} flat {{type empty;}}'
    write_field(case / "0/p", "Scalar", "uniform 0", boundary, PRESSURE)
    write(case / "system/fvSolution", f"PISO {{nCorrectors 2; {reference}}}")
    return case


def parabola(y):
    return 6 * y * (1 - y)


def turbulent(y):
    return 8 / 7 * (1 - np.abs(2 * y - 1)) ** (1 / 7)


def test_patches_that_swap_places(tmp_path):
    spec = spec_of(channel(tmp_path / "usual"))
    assert not doubts(spec, channel(tmp_path / "finer", cells=FINER, grading="5 3 1"))
    decompose(tmp_path / "finer")
    assert not doubts(spec, tmp_path / "finer")
    swapped = CHANNEL | {"left": CHANNEL["right"], "right": CHANNEL["left"]}
    assert "the patch left begins along x" in doubts(spec, channel(tmp_path / "swapped", patches=swapped))


def test_a_mirrored_wall(tmp_path):
    spec = spec_of(ribbed(tmp_path / "usual"))
    assert not doubts(spec, ribbed(tmp_path / "coarser", cells=(20, 5, 1)))
    assert "the patch sides faces x, along x" in doubts(spec, ribbed(tmp_path / "reversed", start=1.5))
    assert "the patch sides faces x, along y" in doubts(spec, ribbed(tmp_path / "upside_down", heights=(0.6, 1)))


def test_a_mesh_that_moves_is_compared_at_rest(tmp_path):
    case = foam_cases.moving_channel(tmp_path / "case")
    spec = spec_of(case)
    run(case, "transformPoints", "-rollPitchYaw", "(0 0 180)")
    for folder in case.glob("0.0*/polyMesh"):
        shutil.copy(case / "constant/polyMesh/points", folder)
    run(case, "blockMesh")
    assert not other_constants(spec, open_source(case, Layout(first_frame=1)).constants("case"), {})


@pytest.mark.parametrize("selection", ["cellZone", "cellSet"])
def test_a_zone_in_another_place_or_of_another_size(tmp_path, selection):
    spec = spec_of(zone(tmp_path / "usual", selection=selection))
    assert not doubts(spec, zone(tmp_path / "finer", cells=(47, 9, 1), selection=selection, binary=True))
    decompose(tmp_path / "finer")
    assert not doubts(spec, tmp_path / "finer")
    assert "filter begins along x" in doubts(spec, zone(tmp_path / "moved", (1.2, 1.6), selection=selection))
    thin = zone(tmp_path / "thin", (0.4, 0.7), selection=selection)
    assert "its extent along x = 0.15, where all training cases had 0.2" in doubts(spec, thin)
    slightly = zone(tmp_path / "slightly", (0.4, 0.76), cells=(200, 8, 1), selection=selection)
    assert "its extent along x = 0.18," in doubts(spec, slightly)


def test_a_zone_that_nothing_uses_does_not_count(tmp_path):
    assert not doubts(spec_of(zone(tmp_path / "usual")), zone(tmp_path / "other", (1.5, 2), "unused"))


def test_another_profile_of_the_velocity(tmp_path):
    spec = spec_of(profile(tmp_path / "usual", parabola))
    assert not doubts(spec, profile(tmp_path / "finer", parabola, FINER))
    others = (turbulent, lambda y: 2 * y, lambda y: 1.1 * parabola(y), lambda y: -parabola(y))
    for number, shape in enumerate(others):
        assert "the profile of U on left" in doubts(spec, profile(tmp_path / f"other_{number}", shape))
    steep = spec_of(profile(tmp_path / "steep", turbulent, (4, 12, 1)))
    assert not doubts(steep, profile(tmp_path / "resolved", turbulent, (4, 200, 1)))


def test_a_profile_that_processors_share(tmp_path):
    case = channel(tmp_path / "case", cells=CELLS, patches=CHANNEL | {"sides": ("wall", "y0"), "top": ("wall", "y1")})
    ramp = listed(np.arange(CELLS[0])[:, None], "scalar")
    boundary = f'".*" {{type zeroGradient;}} flat {{type empty;}} top {{type fixedValue; value {ramp};}}'
    (case / "0/U").unlink()
    write_field(case / "0/T", "Scalar", "uniform 0", boundary)
    whole = spec_of(case).constants
    decompose(case)
    assert any("profile" in name for name in whole) and spec_of(case).constants == pytest.approx(whole)


@pytest.mark.parametrize("condition", ["type fixedValue; value", "type fixedGradient; gradient"])
def test_a_small_variation_on_a_high_level(tmp_path, condition):
    def heated(name, rise, cells=CELLS):
        return profile(tmp_path / name, lambda y: 300 + rise * (y - 0.5), cells, "T", condition)

    spec = spec_of(heated("usual", 10))
    assert not doubts(spec, heated("finer", 10, FINER))
    assert all("of T on left" in doubts(spec, heated(f"other{rise}", rise)) for rise in (-10, 15))


def test_the_reference_of_a_pressure_that_no_boundary_fixes(tmp_path):
    spec = spec_of(closed(tmp_path / "usual", "pRefCell 0; pRefValue 0;"))
    assert not doubts(spec, closed(tmp_path / "finer", "pRefCell 0; pRefValue 0;", FINER))
    assert not doubts(spec, closed(tmp_path / "point", "pRefPoint (0.01 0.01 0.02); pRefValue 0;"))
    assert "pRefValue" in doubts(spec, closed(tmp_path / "level", "pRefCell 0; pRefValue 5;"))
    assert "reference of p" in doubts(spec, closed(tmp_path / "moved", "pRefPoint (1.9 0.01 0.05); pRefValue 0;"))
    fixed = {"outlet": "type fixedValue; value uniform 0;"}
    spec = spec_of(closed(tmp_path / "open", "pRefCell 0; pRefValue 0;", **fixed))
    assert not doubts(spec, closed(tmp_path / "unused", "pRefCell 99; pRefValue 5;", **fixed))


def test_a_model_that_was_stored_without_these_settings_does_not_ask_for_them(tmp_path):
    cases = zone(tmp_path / "a"), profile(tmp_path / "b", parabola), closed(tmp_path / "c", "pRefCell 9; pRefValue 5;")
    for case in cases:
        spec = spec_of(case)
        earlier = {name: value for name, value in spec.constants.items() if not re.search(f"{PLACE}|pRefValue", name)}
        assert earlier != spec.constants and not doubts(replace(spec, constants=earlier), case)


def test_a_zone_that_lacks_its_middle(tmp_path):
    spec, case = spec_of(zone(tmp_path / "usual")), zone(tmp_path / "hollow", selection="cellZone")
    actions = "{name filter; type cellSet; action subtract; source boxToCell; box (0.5 -1 -1) (0.7 2 1);}"
    actions += "{name filter; type cellZoneSet; action new; source setToCellZone; set filter;}"
    write(case / "system/topoSetDict", f"actions ({actions});")
    run(case, "topoSet")
    assert "the share of its box that its cells fill = 0.5, where all training cases had 1" in doubts(spec, case)
