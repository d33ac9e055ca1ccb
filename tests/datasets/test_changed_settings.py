"""A setting in a solver's files that a model cannot see must not go unnoticed, and sound studies must pass."""

import json
import shutil
import subprocess
from pathlib import Path

import h5py
import numpy as np
import pytest
import yaml

from eddyform.core.errors import DataError, SettingError
from eddyform.datasets.access import DataAccess
from eddyform.datasets.fitting.constants import other_constants, unusual_constants
from eddyform.datasets.fitting.spec import fit_spec
from eddyform.datasets.simulation_dataset import RegionChoice, SimulationDataset
from eddyform.quantities.declared import Quantities
from eddyform.quantities.force import Force
from eddyform.quantities.reductions import Flux
from eddyform.run.units import stored_spec
from eddyform.sources.opening import open_source
from eddyform.sources.survey.cases import survey
from tests.conftest import lacking
from tests.support import foam_cases
from tests.support.data_commands import command
from tests.support.known_inputs import unpack
from tests.support.lab import ROOT

SMALL = ("vars.updates=1", "trainer.callbacks=[]", "--stage_id", "a")


def solve_strip(folder, seed, *, load=10.0, modulus=2e5, edit=("", ""), parameters=("load",)):
    """Solve a shell with a pulled end and a pressure. The seed sets its length, its mesh, its numbers and its names."""
    if not shutil.which("ccx"):
        lacking("CalculiX")
    length, along, across = 4 + 0.3 * seed, 4 + seed % 3, 2 + seed % 2
    numbers = 1 + np.random.default_rng(seed).permutation((along + 1) * (across + 1)).reshape(along + 1, across + 1)
    nodes = [f"{node},{length * i / along:.6f},{j / across:.6f},0" for (i, j), node in np.ndenumerate(numbers)]
    corners = np.stack([numbers[:-1, :-1], numbers[1:, :-1], numbers[1:, 1:], numbers[:-1, 1:]], -1).reshape(-1, 4)
    elements = [",".join(map(str, (number + 1, *element))) for number, element in enumerate(corners)]
    mesh = ["*NODE,NSET=ALL", *nodes, "*ELEMENT,TYPE=S4,ELSET=STRIP", *elements]
    for name, row in ((f"ROOT{seed}", 0), ("MIDDLE", along // 2)):
        mesh += [f"*NSET,NSET={name}", ",".join(map(str, numbers[row]))]
    pulls = "\n".join(f"{node},\t1, {load / (across + 1):.6e}" for node in numbers[-1])
    material = f"*Material, name=M{seed}\n*Elastic\n** steel\n{modulus}, 0.3\n"
    deck = f"""*INCLUDE, INPUT=mesh.msh\n*INCLUDE, INPUT=material.txt\n*SHELL SECTION,ELSET=STRIP,MATERIAL=M{seed}\n0.2
*BOUNDARY\nROOT{seed},1,6\n*STEP\n*STATIC\n*CLOAD\n{pulls}\n*DLOAD\nSTRIP,P,0.01\n*NODE FILE\nU\n*END STEP\n"""
    (folder := Path(folder)).mkdir(parents=True, exist_ok=True)
    (folder / "mesh.msh").write_text("\n".join(mesh) + "\n")
    (folder / "material.txt").write_text(material)
    (folder / "job.inp").write_text(deck.replace(*edit))
    given = {"load": load, "compliance": 1 / modulus}
    (folder / "parameters.json").write_text(json.dumps({name: given[name] for name in parameters}))
    subprocess.run(["ccx", "job"], cwd=folder, check=True, capture_output=True)


def spec_of(path):
    source = open_source(Path(path))
    return fit_spec(source, survey(source, source.cases, None), None, None)


def doubts_about(path, spec):
    source = open_source(Path(path))
    stated, parameters = source.constants(source.cases[0]), source.parameters(source.cases[0])
    return " ".join([*other_constants(spec, stated, parameters), *unusual_constants(spec, stated, parameters)])


def dataset(path, reference=None, resumed=None, **keys):
    access = DataAccess(cache=Path("cache"), resumed=resumed)
    return SimulationDataset(access=access, reference=reference, supernodes=None, path=Path(path), split="all", **keys)


@pytest.fixture(scope="module")
def strips(tmp_path_factory):
    folder = tmp_path_factory.mktemp("strips") / "strips"
    for seed in range(6):
        solve_strip(folder / f"strip_{seed}", seed, load=(7, 12, 9, 14, 5, 11)[seed])
    return folder


@pytest.mark.parametrize(
    ("edit", "doubt"),
    [
        (("\n0.2\n", "\n0.3\n"), "*SHELLSECTION [1] = 0.3, where all training cases had 0.2"),
        (("P,0.01", "P,0.02"), "*DLOAD P [1] = 0.02"),
        (("*DLOAD\nSTRIP,P,0.01\n", ""), "*DLOAD P [1] = 0,"),
        (("*CLOAD\n", "*CLOAD\nMIDDLE,1,1\n"), "*CLOAD 1 in total = 14, but its parameter load stands for 10"),
        (("*CLOAD\n", "*CLOAD\nMIDDLE,2,1\n"), "*CLOAD 2 in total = 4, where all training cases had 0"),
        (("*STEP", "*STEP,NLGEOM"), "step 1 is NLGEOM, as no training case did"),
        (("ROOT7,1,6", "ROOT7,1,6\nMIDDLE,3"), "*BOUNDARY 3 ends along x"),
        (("ROOT7,1,6", "ROOT7,1,5"), "only the training cases state the deck: step 1 *BOUNDARY 6 is fixed"),
    ],
)
def test_a_changed_card_of_a_deck_is_noticed(strips, tmp_path, edit, doubt):
    solve_strip(tmp_path, 7, edit=edit)
    assert doubt in doubts_about(tmp_path, spec_of(strips))


def test_another_material_is_doubtful_and_never_scored_but_another_mesh_and_load_are_sound(strips, lab, capsys):
    command(capsys, "init", strips)
    command(capsys, "train", "--hp", "strips.yaml", *SMALL, "vars.dim=8", "model.depth=1")
    solve_strip("new/steel", 7, load=30)
    solve_strip("new/soft", 3, modulus=7e4)
    assert "files state" not in command(capsys, "predict", "outputs/strips/a", "new/steel")
    assert "*ELASTIC [1] = 70000" in command(capsys, "predict", "outputs/strips/a", "new/soft")
    assert {file.stem for file in Path("predictions").iterdir()} >= {"steel", "soft"}
    with pytest.raises(SettingError, match=r"soft: its files state the deck: section 1 \*ELASTIC"):
        dataset("new", reference=stored_spec(Path("outputs/strips/a")))
    next(Path("new/soft").glob("*.inp")).unlink()
    assert "it has no deck" in command(capsys, "predict", "outputs/strips/a", "new/soft", "--out", "without")


def test_a_setting_may_follow_a_parameter_that_had_one_value_in_training(tmp_path):
    rounded = {"modulus": 7e4, "load": 10 + 1e-9}  # as after a conversion of units
    for name, keys in {"train": {}, "heavier": {"load": 20.0}, "softer": {"modulus": 7e4}, "rounded": rounded}.items():
        solve_strip(tmp_path / name, 0, **keys)
    spec = spec_of(tmp_path / "train")
    assert not doubts_about(tmp_path / "heavier", spec) and "*ELASTIC" in doubts_about(tmp_path / "softer", spec)
    assert "*ELASTIC" in doubts_about(tmp_path / "rounded", spec)


def test_a_material_that_varies_in_training_needs_a_parameter(lab):
    rng = np.random.default_rng(0)
    for seed, (load, modulus) in enumerate(zip(range(5, 15), rng.uniform(1e5, 2e5, 10), strict=True)):
        for folder, parameters in (("hidden", ["load"]), ("told", ["load", "compliance"])):
            solve_strip(f"{folder}/strip_{seed}", seed, load=load, modulus=round(modulus), parameters=parameters)
    with pytest.raises(DataError, match=r"\*ELASTIC \[1\] = .* no parameter tells"):
        dataset("hidden")
    spec = dataset("told").spec
    assert not doubts_about("told/strip_3", spec)
    Path("told/strip_3/material.txt").write_text("*MATERIAL,NAME=M3\n*ELASTIC\n9e5,0.3\n")
    assert "= 900000, but its parameters stand for" in doubts_about("told/strip_3", spec)


@pytest.mark.parametrize(
    ("file", "text", "doubt"),
    [
        (
            "constant/turbulenceProperties",
            "simulationType RAS; RAS {RASModel kOmega;}",
            "RAS.RASModel is kOmega, as no training case did",
        ),
        ("constant/g", "dimensions [0 1 -2 0 0 0 0]; value (0 -9.81 0);", "g: value [1] = -9.81"),
        ("constant/MRFProperties", "rotor {cellZone all; omega constant 10;}", "rotor.omega = 10"),
        ("system/fvOptions", "fan {type meanVelocityForce; Ubar (2 0 0);}", "fvOptions: fan.Ubar [0] = 2"),
        ("constant/thermophysicalProperties", "mixture {transport {mu 2e-5;}}", "mixture.transport.mu = 2e-05"),
    ],
)
def test_another_model_or_source_in_openfoam_is_noticed(tmp_path, file, text, doubt):
    cases = unpack("shear_sign_in_diffuser", tmp_path) / "cases"
    spec = spec_of(cases)
    assert not doubts_about(cases / "case_2", spec)
    foam_cases.write(cases / "case_2" / file, text)
    assert doubt in doubts_about(cases / "case_2", spec)


def solve_rod(case, start, *, diffusivity=0.5, cold=0):
    foam_cases.meshed(case := Path(case).absolute())
    foam_cases.write(case / "constant/transportProperties", f"DT DT [0 2 -1 0 0 0 0] {diffusivity};")
    foam_cases.write(case / "system/fvSolution", "solvers {T {solver PCG; preconditioner DIC;}} SIMPLE {}")
    ends = f"left {{type fixedValue; value uniform 9;}} right {{type fixedValue; value uniform {cold};}}"
    rest = "sides {type zeroGradient;} flat {type empty;}"
    foam_cases.write_field(case / "0/T", "Scalar", f"uniform {start}", f"{ends} {rest}", "[0 0 0 1 0 0 0]")
    foam_cases.run(case, "laplacianFoam")


@pytest.mark.slow
def test_another_diffusivity_is_noticed_and_one_deviating_boundary_value_is_a_problem(lab, capsys):
    for number in range(12):
        solve_rod(f"rods/rod_{number}", 1 + number / 4)
    solve_rod("other", 2, diffusivity=0.8)
    assert "DT = 0.8, where all training cases had 0.5" in doubts_about("other", spec_of("rods"))

    def given_on_the_right():
        command(capsys, "init", "rods", "--overwrite", "--fields", "T")
        return yaml.safe_load(Path("rods.yaml").read_text())["vars"]["data"]["boundaries"]["right"]

    assert given_on_the_right() == {"T": 0}
    Path("rods/splits.csv").write_text(
        "case,split\n" + "".join(f"rod_{number},{'train' if number < 11 else 'test'}\n" for number in range(12))
    )
    shutil.rmtree("rods/rod_1")
    solve_rod("rods/rod_1", 1.25, cold=3)
    assert "rod_1 states T on right = 3" in command(capsys, "inspect", "rods", status=1)
    assert given_on_the_right() == {"T": 0}


def test_a_flux_has_the_unit_of_a_flow_rate(lab):
    unpack("shear_sign_in_diffuser", ".")
    spec = dataset("cases", quantities={"out": Flux(field="U")}).spec
    assert Quantities(spec).units["out"].startswith("m^3/s on the mesh's thickness")


def test_a_resumed_run_takes_an_edited_key_of_a_force(lab):
    unpack("shear_sign_in_diffuser", ".")

    def spec_with(resumed=None, **keys):
        force = Force(region="wall", pressure="p", shear="wallShearStress", **keys)
        regions = {"wall": RegionChoice(fields=["p", "wallShearStress"])}
        return dataset("cases", resumed=resumed, quantities={"on": force}, regions=regions).spec

    first = spec_with()
    assert spec_with(first).quantities == first.quantities
    for key, value in {"density": 1000, "reference_pressure": 5, "shear_factor": -2, "whole_body": [2, 0]}.items():
        assert spec_with(first, **{key: value}).quantities["on"][key] == value


def test_an_export_that_does_not_record_its_cases_is_fine_tuned_only_on_new_ones(lab, capsys):
    unpack("absolute_pressure_on_open_wall", ".")
    (export,) = (ROOT / "tests/fixtures/forces2").glob("*.safetensors")
    assert "Start from its run folder" in command(capsys, "init", "cases", "--from", export, status=1)
    assert not Path("cases.yaml").exists()
    command(capsys, "init", "cases", "--from", export, "--all_new")
    assert str(export) in Path("cases.yaml").read_text()


@pytest.mark.slow
def test_an_evaluation_on_other_cases_leaves_out_the_first_frames_as_training_did(lab, capsys):
    for number in range(4):
        solve_rod(f"rods/rod_{number}", 1 + number / 4)
    solve_rod("others/rod", 2.2)
    command(capsys, "init", "rods", "--fields", "T", "--layout", "{first_frame: 1}")
    command(capsys, "train", "--hp", "rods.yaml", *SMALL)
    command(capsys, "evaluate", "outputs/rods/a", "--data", "others", "--stage_id", "b")
    datasets = yaml.safe_load(Path("outputs/evaluation/b/hp_resolved.yaml").read_text())["datasets"]
    assert datasets["data"]["layout"]["first_frame"] == 1


def write_cgns(file, kinds):
    """Write a structured cube whose bottom and top are boundaries of these kinds."""

    def node(parent, name, label, data=None):
        group = parent.create_group(name, track_order=True)
        data = np.frombuffer(data.encode(), np.int8) if isinstance(data, str) else data
        code = (
            "MT" if data is None else {"int8": "C1", "int32": "I4", "float32": "R4", "float64": "R8"}[str(data.dtype)]
        )
        for key, text, size in (("name", name, 33), ("label", label, 33), ("type", code, 3)):
            group.attrs.create(key, text.encode(), dtype=f"S{size}")
        group.attrs["flags"] = np.int32([1])
        if data is not None:
            group[" data"] = data
        return group

    with h5py.File(file, "w", track_order=True) as root:
        for key, text, size in (("name", "HDF5 MotherNode", 33), ("label", "Root Node of HDF5 File", 33)):
            root.attrs.create(key, text.encode(), dtype=f"S{size}")
        root.attrs.create("type", b"MT", dtype="S3")
        root[" format"] = np.frombuffer(b"IEEE_LITTLE_32\0", np.int8)
        root[" hdf5version"] = np.frombuffer(b"HDF5 Version 1.10.0".ljust(33, b"\0"), np.int8)
        node(root, "CGNSLibraryVersion", "CGNSLibraryVersion_t", np.float32([3.3]))
        base = node(root, "Base", "CGNSBase_t", np.int32([3, 3]))
        zone = node(base, "Zone", "Zone_t", np.int32([[3] * 3, [2] * 3, [0] * 3]))
        node(zone, "ZoneType", "ZoneType_t", "Structured")
        grid, axes = node(zone, "GridCoordinates", "GridCoordinates_t"), np.mgrid[:3, :3, :3][::-1].astype(float)
        for name, values in zip("XYZ", axes, strict=True):
            node(grid, f"Coordinate{name}", "DataArray_t", values)
        node(node(zone, "FlowSolution", "FlowSolution_t"), "Pressure", "DataArray_t", axes[2] + axes[0] - 1)
        boundaries = node(zone, "ZoneBC", "ZoneBC_t")
        for name, layer, kind in zip(("wall_low", "wall_high"), (1, 3), kinds, strict=True):
            boundary = node(boundaries, name, "BC_t", kind)
            node(boundary, "PointRange", "IndexRange_t", np.int32([[1, 1, layer], [3, 3, layer]]))
            node(boundary, "FamilyName", "FamilyName_t", name)
            node(base, name, "Family_t")


@pytest.mark.usefixtures("pv")
def test_a_force_on_all_walls_is_refused_where_the_reader_skips_one(lab):
    write_cgns("whole.cgns", ["FamilySpecified", "FamilySpecified"])
    write_cgns("partial.cgns", ["FamilySpecified", "BCWallViscous"])
    quantities = {"on": Force(pressure="Pressure")}
    assert "on" in dataset("whole.cgns", quantities=quantities).spec.quantities
    with pytest.raises(SettingError, match="walls of a kind that the reader skips"):
        dataset("partial.cgns", quantities=quantities)


def test_a_ramp_in_place_of_a_sudden_load_is_noticed(tmp_path):
    def solve(folder, opening, flux, period=4):
        folder.mkdir(parents=True)
        corners = [(x, y, z) for z in (0, 1) for x, y in ((0, 0), (1, 0), (1, 1), (0, 1))]
        nodes = "".join(f"{number},{x},{y},{z}\n" for number, (x, y, z) in enumerate(corners, start=1))
        (folder / "job.inp").write_text(
            f"*NODE,NSET=ALL\n{nodes}*ELEMENT,TYPE=C3D8,ELSET=CUBE\n1,1,2,3,4,5,6,7,8\n*MATERIAL,NAME=M\n"
            "*CONDUCTIVITY\n1\n*SPECIFIC HEAT\n1\n*DENSITY\n1\n*SOLID SECTION,ELSET=CUBE,MATERIAL=M\n"
            f"*INITIAL CONDITIONS,TYPE=TEMPERATURE\nALL,20\n{opening}\n*HEAT TRANSFER,DIRECT\n1,{period}\n"
            f"*DFLUX\nCUBE,S2,{flux}\n*NODE FILE\nNT\n*END STEP\n"
        )
        subprocess.run(["ccx", "job"], cwd=folder, check=True, capture_output=True)
        (folder / "parameters.json").write_text(json.dumps({"flux": flux}))

    for flux in (1, 2, 3, 5):
        solve(tmp_path / f"cubes/cube_{flux}", "*STEP", flux)
    solve(tmp_path / "sudden", "*STEP,AMPLITUDE=STEP", 4)
    solve(tmp_path / "ramped", "*STEP,AMPLITUDE=RAMP", 4)
    spec = spec_of(tmp_path / "cubes")
    assert not doubts_about(tmp_path / "sudden", spec) and "RAMP" in doubts_about(tmp_path / "ramped", spec)
    solve(tmp_path / "shorter", "*STEP", 4, period=2)
    assert not doubts_about(tmp_path / "shorter", spec)

    for flux in (1, 2, 3, 5):
        solve(tmp_path / f"ramps/cube_{flux}", "*STEP,AMPLITUDE=RAMP", flux)
    solve(tmp_path / "steeper", "*STEP,AMPLITUDE=RAMP", 4, period=2)
    spec = spec_of(tmp_path / "ramps")
    assert not doubts_about(tmp_path / "ramped", spec) and "duration" in doubts_about(tmp_path / "steeper", spec)
