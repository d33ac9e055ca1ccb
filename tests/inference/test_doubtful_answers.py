"""What a model cannot vouch for is refused, or marked where its numbers are read."""

import shutil
from contextlib import chdir
from pathlib import Path

import numpy as np
import pytest
import torch

import eddyform
from eddyform.batch.spec import DataSpec
from eddyform.batch.wall_units import WallUnits
from eddyform.core.errors import DataError, UserError
from eddyform.designs import optimum
from eddyform.inference.inputs.parameters import check_signs
from eddyform.trust.novelty import WALLS, KnownCases, Probes
from tests.support.lab import put
from tests.support.shapes import circle, lift_of, past_a_cylinder, ring, write_cylinders
from tests.support.surrogates import column, command, trained_on_cylinders

group = pytest.mark.xdist_group("doubtful_answers")
FLOW = {"speed": 2.0, "spin": 0.6}


@pytest.fixture(scope="module")
def modes(tmp_path_factory):
    """The run of a pod_model and one of its cases, as predict takes them."""
    folder = tmp_path_factory.mktemp("doubtful_answers")
    with chdir(folder):
        trained_on_cylinders("flows", 16)
    return folder / "outputs/flows/x", folder / "flows/case_0"


@group
def test_each_design_beyond_the_training_range_is_marked(lab, modes):
    command(lab, "predict", *modes, "--set", "spin=3,0.6,0.01")
    assert column("doubtful").tolist() == [1, 0, 1]
    command(lab, "predict", *modes, "--set", "speed=9", "--out", "one")
    assert column("doubtful", "one/quantities.csv").tolist() == [1]
    assert eddyform.sweep(*modes, {"speed": [2, 9]})["doubtful"].tolist() == [0, 1]
    model, points = eddyform.load(modes[0]), ring(1, 32).points[:, :2]
    assert not model.predict(points, {}, FLOW)["doubtful"]
    assert model.predict(points, {}, FLOW | {"spin": 3})["doubtful"]
    assert model.predict(points, {}, FLOW, queries=[(30, 0)])["doubtful"]


@group
def test_modes_refuse_another_mesh(lab, modes):
    model, points = eddyform.load(modes[0]), ring(1, 32).points[:, :2]
    expected = model.predict(points, {}, FLOW)["p"]
    assert model.predict(points[::-1], {}, FLOW)["p"][::-1] == pytest.approx(expected, abs=1e-4)
    for other in (ring(1.1, 32).points[:, :2], ring(1, 40).points[:, :2], points[32:]):
        with pytest.raises(DataError, match="knows only the mesh of its training cases"):
            model.predict(other, {}, FLOW)
    Path("other").mkdir()
    ring(1, 32).save("other/volume.vtu")
    circle(1.1, 32).save("other/wall.vtp")
    for spin in ("spin=0.5", "spin=0.5,0.6"):
        assert "knows only" in command(lab, "predict", modes[0], "other", "--set", "speed=2", "--set", spin, status=1)


@group
@pytest.mark.parametrize("speed", ["-2", "0", "2,-2"])
def test_a_scale_is_not_taken_to_a_sign_that_training_never_had(lab, modes, speed):
    assert "has seen it only positive" in command(lab, "predict", *modes, "--set", f"speed={speed}", status=1)


@pytest.mark.parametrize("scale", ["abs(load)", "(-load)", "load**-1"])
def test_a_load_that_was_negative_throughout_is_not_turned_round(scale):
    ranges = {"load": (-9.0, -1.0), "angle": (1.0, 9.0)}
    scales = {"u": f"{scale} * cos(radians(angle))"}
    spec = DataSpec(fields=("u",), bounds=((0, 1),), parameters=tuple(ranges), ranges=ranges, scales=scales)
    check_signs(spec, ["angle"], [{"load": -20, "angle": -1}, {"load": 0}], "case")
    with pytest.raises(DataError, match=r"load is 4, but .* only negative"):
        check_signs(spec, ["angle"], [{"load": 4}], "case")


@group
def test_a_search_converges_whatever_the_offset_of_its_objective(modes):
    target = lift_of(1, 2, 0.6)
    best = eddyform.optimize(*modes, minimize=f"1e5 + (lift - {target})**2 + (speed - 2)**2")
    assert (best["speed"], best["spin"]) == pytest.approx((2, 0.6), rel=0.02)


@group
def test_a_search_that_has_not_converged_fails(modes, monkeypatch):
    monkeypatch.setattr(optimum, "_GENERATIONS", 2)
    with pytest.raises(UserError, match="has not converged after 2 generations"):
        eddyform.optimize(*modes, minimize="(lift - 15)**2 + (speed - 2)**2")


@pytest.mark.parametrize("with_cells", [True, False])
def test_points_are_weighed_by_their_cells_if_they_were_in_training(lab, with_cells):
    """The model has scales, but neither walls nor quantities. The ring's outer cells are 10 times its inner ones."""
    mesh, flows = ring(1, 32), write_cylinders(Path("flows"), 3, shapes=False)
    points = np.array(mesh.points[:, :2])
    Path("flows/results.csv").unlink()
    for name, flow in flows.items():
        if not with_cells:
            shutil.rmtree(Path("flows", name))
            pressure = past_a_cylinder(mesh.points, 1, flow["speed"], flow["spin"])[1]
            np.savez(f"flows/{name}.npz", pos=points, p=pressure, speed=flow["speed"], spin=flow["spin"])
    data = {"kind": "simulation_dataset", "path": "flows", "fields": ["p"], "scales": {"p": "speed**2"}}
    model = {"kind": "slice_model", "dim": 8, "depth": 1, "optim": {"kind": "adamw", "lr": 0.05}}
    scores = [{"kind": "offline_pred", "dataset_key": "train", "every_n_updates": 6}]
    trainer = {"objective": "fields", "max_updates": 6, "effective_batch_size": 1, "callbacks": scores}
    datasets = {"train": data | {"split_sizes": [3, 0, 0]}}
    run = lab.train(put("datasets", datasets), put("model", model), put("trainer", trainer))
    flow, saved = {name: flows["case_0"][name] for name in FLOW}, run.load("pred/*")
    mean, std = (saved["normalizer"][name][0] for name in ("mean", "std"))
    evaluated = (saved["prediction"][0][:, 0].numpy() * std + mean) * flow["speed"] ** 2
    assert "warning" not in command(lab, "predict", run.root, "flows", "--case", "case_0", "--format", "npz")
    assert np.load("predictions/case_0.npz")["p"] == pytest.approx(evaluated, abs=1e-5)
    meshed, bare = (eddyform.load(run.root).predict(points, {}, flow, mesh=cells) for cells in (mesh, None))
    assert meshed["p"] == pytest.approx(evaluated, abs=1e-5) and "doubtful" not in meshed
    assert ("doubtful" in bare) == (np.abs(bare["p"] - evaluated).max() > 1e-4) == with_cells


def test_a_wall_that_has_moved_where_none_did_in_training_is_novel():
    """The distances from eight places vary by 1, and that from the last never did."""
    box = {"regions": (), "axes": (0, 1), "box": ((0, 9), (0, 9)), "areas": (1, 1), "nearest": 1, "farthest": 9}
    walls = WallUnits(**box, spacing=0.2, coarsest=1, anchor_side=1, is_surface=False, has_points_on_walls=False)
    spec, places = DataSpec(fields=("u",), bounds=((0, 9), (0, 9)), walls=walls), torch.zeros(9, 2)
    probes = Probes(on_walls=places, on_outline=places, domain=places, spacings=places, outline_side=torch.tensor(0.0))
    distances = torch.tensor(np.random.default_rng(0).random((60, 9)) * ([1] * 8 + [0]))
    known = KnownCases(spec, probes, {WALLS: distances})
    usual, moved = known.novelty({WALLS: torch.tensor([[0.5] * 8 + [0.01], [0.5] * 8 + [0.2]]).double()})
    assert usual < 1 < moved
