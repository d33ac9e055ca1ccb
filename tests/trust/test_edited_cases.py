"""A case that is copied with its results, and then edited, is not answered as if it were the old one."""

import shutil

import pytest

from eddyform.batch.spec import DataSpec
from eddyform.core.errors import DataError
from eddyform.datasets.fitting.constants import doubts_of_constants
from eddyform.sources.formats.meshes.calculix_deck import deck_settings
from eddyform.sources.formats.meshes.deck_cards import Deck
from eddyform.sources.opening import open_source
from tests.datasets.test_changed_settings import solve_rod
from tests.support.decks import block, solve, steps, write
from tests.support.foam_cases import channel, run, write_field
from tests.support.foam_cases import write as write_dictionary
from tests.trust.test_meshes_and_parameters import write_panel

pytestmark = pytest.mark.usefixtures("pv")


def doubts(path, trained_on):
    known, given = open_source(trained_on), open_source(path, targets_optional=True)
    spec = DataSpec(fields=(), bounds=(), constants=known.constants(known.cases[0]))
    return " ".join(doubts_of_constants(spec, given.constants(given.cases[0]), {}, {}))


def solve_channel(case, speed=1.0, *, scheme="linear", residual=1e-3):
    channel(case, speed)
    control = "startFrom startTime; startTime 0; stopAt endTime; endTime 500; deltaT 1; writeInterval 500;"
    write_dictionary(case / "system/controlDict", f"application simpleFoam; {control} writeControl timeStep;")
    write_dictionary(
        case / "system/fvSchemes",
        "ddtSchemes {default steadyState;} gradSchemes {default Gauss linear;}\n"
        f"divSchemes {{div(phi,U) bounded Gauss {scheme}; div((nuEff*dev2(T(grad(U))))) Gauss linear;}}\n"
        "laplacianSchemes {default Gauss linear corrected;} interpolationSchemes {default linear;}\n"
        "snGradSchemes {default corrected;}",
    )
    write_dictionary(
        case / "system/fvSolution",
        "solvers {p {solver PCG; preconditioner DIC;} U {solver smoothSolver; smoother GaussSeidel;}}\n"
        f"SIMPLE {{residualControl {{p {residual}; U {residual};}}}}\n"
        "relaxationFactors {fields {p 0.3;} equations {U 0.7;}}",
    )
    write_dictionary(case / "constant/transportProperties", "transportModel Newtonian; nu 0.1;")
    write_dictionary(case / "constant/turbulenceProperties", "simulationType laminar;")
    run(case, "simpleFoam")
    return case


def test_conditions_that_were_edited_after_a_steady_run(tmp_path):
    usual = solve_channel(tmp_path / "usual")
    copy = shutil.copytree(usual, tmp_path / "copy")
    assert not doubts(copy, usual)
    shutil.copy(solve_channel(tmp_path / "faster", 1.3) / "0/U", copy / "0/U")
    assert "at the time 0, its files state U on left [0] = 1.3" in doubts(copy, usual)
    (copy / "0").rename(copy / "0.orig")
    assert "at the time 0, its files state U on left [0] = 1.3" in doubts(copy, usual)


def test_another_scheme_of_convection(tmp_path):
    usual, smeared = solve_channel(tmp_path / "usual"), solve_channel(tmp_path / "smeared", scheme="upwind")
    assert "div(phi,U) is of the kind upwind" in doubts(smeared, usual)


def test_a_second_run_that_ends_before_the_first_is_not_passed_over(tmp_path):
    case = solve_channel(tmp_path / "case", residual=1e-2)
    assert open_source(solve_channel(case, 1.1, residual=1e-4)).num_frames("case") == 1
    with pytest.raises(DataError, match="Remove the time folders of the older run"):
        open_source(solve_channel(case, 1.2, residual=1e-3))


def test_a_deck_with_other_nodes_than_its_results(tmp_path):
    def deck(folder, height):
        return write(tmp_path / folder, block((1, 1, height), (2, 2, 4)) + steps("*DLOAD\nROOF,P2,5"))

    usual = solve(deck("usual", 4))
    assert not doubts(usual, usual)
    solve(deck("copy", 4))
    assert "other nodes than its results" in doubts(deck("copy", 4.01).with_suffix(".frd"), usual)


@pytest.mark.parametrize("output", ["2D", "3D"])
def test_a_shell_with_other_nodes_than_its_results(tmp_path, output):
    usual = solve(write_panel(tmp_path / "usual", output=output))
    assert not doubts(usual, usual)
    solve(write_panel(tmp_path / "copy", output=output))
    edited = write_panel(tmp_path / "copy", 0.02, output=output)
    assert "other nodes than its results" in doubts(edited.with_suffix(".frd"), usual)


def test_an_unsolved_deck_beside_results_is_named(tmp_path, caplog):
    solved = solve(write_panel(tmp_path / "case"))
    shutil.copy(solved.with_suffix(".inp"), solved.with_name("thicker.inp"))
    (solved.parent / "material.inp").write_text("*MATERIAL,NAME=M\n")
    open_source(solved.parent, targets_optional=True)
    assert "skipping thicker.inp (" in caplog.text


def test_a_source_or_a_field_of_diffusivities_in_a_case_without_any_other_model(tmp_path):
    plain, heated, layered = (tmp_path / name for name in ("plain", "heated", "layered"))
    for case in (plain, heated, layered):
        solve_rod(case, 2)
    assert not doubts(heated, plain)
    source = "selectionMode all; volumeMode specific; injectionRateSuSp {T (0.2 0);}"
    write_dictionary(heated / "constant/fvOptions", f"heat {{type scalarSemiImplicitSource; {source}}}")
    assert "injectionRateSuSp.T [0] = 0.2, where" in doubts(heated, plain)
    assert "injectionRateSuSp.T [0] = 0, where" in doubts(plain, heated)
    shutil.copy(layered / "0/T", layered / "0/DT")
    assert "it has a field DT" in doubts(layered, plain)


def test_an_edit_of_a_field_of_diffusivities(tmp_path):
    def rod(name, values):
        solve_rod(case := tmp_path / name, 2)
        count = len(open_source(case).positions(name))
        listed = " ".join(str(values[len(values) * cell // count]) for cell in range(count))
        sides = '"(left|right|sides)" {type zeroGradient;} flat {type empty;}'
        write_field(case / "0/DT", "Scalar", f"nonuniform List<scalar> {count} ({listed})", sides, "[0 2 -1 0 0 0 0]")
        return case

    layered = rod("layered", [1, 3])
    assert not doubts(rod("same", [1, 3]), layered)
    assert "DT in the cells has its wave 1" in doubts(rod("turned", [3, 1]), layered)
    assert "its size = 2.68, where all training cases had 2.24" in doubts(rod("more", [1.2, 3.6]), layered)
    assert "DT in all cells = 1.02, where" in doubts(rod("faster", [1.02]), rod("even", [1]))


@pytest.mark.parametrize(("step", "is_another"), [(0.5, False), (10, True), (0.1, True)])
def test_another_time_step_of_the_solver(tmp_path, step, is_another):
    def rod(name, step):
        solve_rod(case := tmp_path / name, 2)
        write_dictionary(case / "system/controlDict", f"application laplacianFoam; deltaT {step};")
        return case

    def deck(name, step, procedure):
        return write(tmp_path / name, f"{block()}*STEP\n{procedure.format(step)}\n*END STEP\n")

    found = [doubts(rod("given", step), rod("known", 1))]
    for procedure in ("*HEAT TRANSFER,DIRECT\n{},100", "*DYNAMIC\n0.01,100,,{}"):
        known, given = (deck_settings(Deck(deck(*pair, procedure))) for pair in (("a", 1), ("b", step)))
        found.append(" ".join(doubts_of_constants(DataSpec(fields=(), bounds=(), constants=known), given, {}, {})))
    expected = f"its files state the solver's time step = {step}, where all training cases had 1"
    assert found == [expected if is_another else ""] * 3


def test_a_sink_temperature_of_zero_is_a_temperature(tmp_path):
    def settings(left, right, front):
        films = f"LEFT,F6,{left},8\nRIGHT,F4,{right},25\nFRONT,F3,{front},25"
        deck = f"{block(counts=(3, 3, 3))}*STEP\n*HEAT TRANSFER,STEADY STATE\n*FILM\n{films}\n*END STEP\n"
        return deck_settings(Deck(write(tmp_path, deck)))

    sink = "the deck: step 1 *FILM F [1]"
    for outside in (-18, 0, 5):
        stated = settings(20, outside, outside)
        assert (stated[f"{sink}, its spread"], stated[f"{sink}, its mean"]) == (20 - outside, (20 + outside) / 2)
    spec = DataSpec(fields=(), bounds=(), constants=settings(20, -18, -18))
    for front in (0, 1):  # 1 changes neither the spread nor the mean
        assert doubts_of_constants(spec, settings(20, -18, front), {}, {})
