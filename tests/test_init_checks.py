"""What ``init`` makes of a study, and inputs that once went wrong only after training."""

from pathlib import Path

import numpy as np
import pytest
import pyvista
import yaml

from tests.lab import ROOT
from tests.simulations import write_waves
from tests.test_init import train

INPUTS = ROOT / "tests/inputs"


def init(lab, path, *flags):
    """The run file, the settings of its data, and what was printed."""
    status, output = lab.main("init", path, "-o", "run.yaml", "--overwrite", *flags)
    assert status == 0, output
    run_file = yaml.safe_load(Path("run.yaml").read_text())
    return run_file, run_file["vars"]["data"], output


def write_plates(folder, more=lambda number: {}):
    """A sweep over ``load``, with two materials and a flag that is the same everywhere."""
    folder.mkdir()
    for number in range(6):
        mesh = pyvista.Plane(i_resolution=4, j_resolution=4).cast_to_unstructured_grid()
        mesh.clear_data()
        mesh["material"] = np.where(mesh.points[:, 0] > 0, 3, 1)
        mesh["block"] = np.ones(mesh.n_points, dtype=int)
        mesh["w"] = (1.0 + number) * mesh.points[:, 1] / mesh["material"]
        for name, value in {"load": 1.0 + number, **more(number)}.items():
            mesh.field_data[name] = [value]
        mesh.save(folder / f"plate_{number}.vtu")
    return folder


def test_a_sweep_keeps_its_ends_and_flags_become_categories(lab):
    _, data, _ = init(lab, write_plates(Path("plates")))
    assert data["layout"] == {"types": {"material": "category"}}
    assert (data["fields"], data["input_fields"]) == (["w"], ["material"])
    run = train(lab, "run.yaml", "vars.updates=2")
    spec = run.load("checkpoints/*model cp=last model.th")["spec"]
    assert (spec["categories"], tuple(spec["ranges"]["load"])) == ({"material": 4}, (1, 6))
    assert "warning" not in run.output


def test_flags_follow_the_choice_of_fields(lab):
    _, data, _ = init(lab, write_plates(Path("plates")), "--fields", "w,material")
    assert "layout" not in data and (data["fields"], data["input_fields"]) == (["w", "material"], [])
    assert init(lab, "plates", "--input_fields", "material")[1]["layout"] == {"types": {"material": "category"}}


def test_a_result_is_left_out_of_the_model(lab):
    run_file, _, output = init(lab, write_plates(Path("plates"), lambda number: {"max_stress": number**2 / 7}))
    assert run_file["model"]["parameters"] == ["load"]
    assert "max_stress is named like a result" in output and "left out of the model" in output


def test_a_parameter_that_changes_in_time_drives_the_model(lab):
    run_file, _, output = init(lab, INPUTS / "parameter_in_time/wind")
    assert run_file["model"]["conditioner"]["parameters"] == ["wind"] and "outside the training range" not in output


def test_a_missing_parameter_is_noticed(lab):
    layout = "{files: '*_internal.vtu', parameters: []}"
    output = init(lab, INPUTS / "airfrans/air", "--layout", layout)[2]
    assert "and no parameters) have different results" in output and "will not read" not in output


def test_own_splits_without_a_valid_set(lab):
    for number, file in enumerate(sorted(write_waves(Path("waves"), frames=1).iterdir())):
        file.rename(file.with_stem(f"{'test' if number == 4 else 'train'}_{number}"))
    run_file, data, output = init(lab, "waves")
    assert list(run_file["datasets"]) == ["train", "test"] and not {"split_seed", "hold_out"} & set(data)
    assert "speed is 1 to 1.3 in training, but 1.4 in test" in output


def predicted(lab, path, *flags):
    init(lab, path)
    run = train(lab, "run.yaml", "vars.updates=2")
    status, output = lab.main("predict", run.root, path, "--case", "c1", *flags)
    assert status == 0, output


@pytest.mark.parametrize(("folder", "field"), [("amp", "k&eps"), ("gt", "y+>30")])
def test_vtk_reads_a_prediction_whatever_its_fields_are_called(lab, folder, field):
    predicted(lab, INPUTS / "names" / folder, "--format", "pvd")
    (mesh,) = pyvista.read("predictions/c1.pvd")
    assert np.isfinite(mesh[field]).all()


def test_a_field_and_a_parameter_of_one_name_both_survive(lab):
    predicted(lab, INPUTS / "names/clash", "--format", "npz")
    named = [values for name, values in np.load("predictions/c1.npz").items() if name.endswith("T")]
    parameter, field = sorted(named, key=np.size)
    assert parameter == 310 and field.size == len(np.loadtxt(INPUTS / "names/clash/c1.csv", delimiter=",", skiprows=1))


def test_a_component_that_is_always_zero_has_no_relative_error(lab):
    init(lab, INPUTS / "zero_component")
    summary = train(lab, "run.yaml", "vars.updates=2").summary
    errors = {key: value for key, value in summary.items() if key.rpartition("/")[0] == "error/test/relative_l2"}
    # Three of the six components of the stress are 0.
    overall = errors.pop("error/test/relative_l2/overall")
    assert len(errors) == 3 and overall == pytest.approx(np.mean(list(errors.values()))) and overall < 10
