"""Domains that wrap around: how that is found, and that each model then treats the seam like any other place."""

from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
import yaml
from torch import nn

import eddyform
from eddyform.batch.augmentation import Augment, Augmentation
from eddyform.batch.batch import Batch
from eddyform.batch.spec import DataSpec
from eddyform.core.seeding import PREDICTION_DRAW
from eddyform.geometry.grid import Grid
from eddyform.geometry.mesh import edges_across, grid_edges
from eddyform.geometry.points import Points
from eddyform.geometry.space import Space
from eddyform.layers.convolutions import sampled, wrap_around
from eddyform.sources.layout import Layout
from eddyform.sources.opening import open_source
from tests.support.foam_cases import box, meshed, write_field
from tests.support.surrogates import command

SIZE, FRAMES = 16, 8
LAYOUT = "{fields: {u: {axes: case time x y}}}"


def waves(kind, *, repeats=False, cases=12):
    """Return [cases, FRAMES, x, y] of a closed form. It wraps along x, and along y unless it is ``between_walls``."""
    random = np.random.default_rng(0)
    x, y = np.meshgrid(*[np.arange(SIZE + repeats) / SIZE] * 2, indexing="ij")
    t, fields = 0.03 * np.arange(FRAMES)[:, None, None], np.zeros((cases, FRAMES, *x.shape))
    for field in fields:
        speed = random.uniform(-1, 1) if kind == "own_speed" else 1
        for k, m in ((1, 0), (0, 1), (1, 1), (2, -1), (1, -2), (2, 0)):
            size, phase, start = random.normal(), *random.uniform(0, 2 * np.pi, 2)
            if kind == "standing":
                field += (
                    size * np.cos(2 * np.pi * (k * x + m * y) + phase) * np.cos(2 * np.pi * np.hypot(k, m) * t + start)
                )
            elif kind == "between_walls":
                field += (
                    size * np.cos(2 * np.pi * k * (x - t) + phase) * np.sin(np.pi * (abs(m) + 1) * (y + 0.5 / SIZE))
                )
            else:
                field += size * np.cos(2 * np.pi * (k * (x - speed * t) + m * y) + phase)
    fields[:, 0] += 20 * x * (kind == "starting_with_a_jump")
    return fields + 3 * np.sin(2 * np.pi * x) * (kind == "forced")


def written(lab, kind, *flags, **keys):
    np.savez("waves.npz", u=waves(kind, **keys))
    command(lab, "init", "waves.npz", "--layout", LAYOUT, *flags)
    return yaml.safe_load(Path("waves.yaml").read_text())


@pytest.mark.parametrize(
    ("kind", "periodic", "frames", "positions"),
    [
        ("carried", ["x", "y"], 1, False),
        ("forced", ["x", "y"], 1, True),
        ("between_walls", ["x"], 1, True),
        ("standing", ["x", "y"], 2, False),
        ("own_speed", ["x", "y"], 2, False),
    ],
)
def test_init_reads_the_seams_the_memory_and_the_forcing_off_bare_arrays(lab, kind, periodic, frames, positions):
    file = written(lab, kind)
    assert file["vars"]["data"]["layout"]["periodic"] == periodic
    assert file["datasets"]["train"]["input_frames"] == frames
    assert file["model"]["encoder"].get("add_positions", False) == positions


def test_a_jump_at_the_seam_of_the_first_frame_does_not_hide_the_period(lab):
    assert written(lab, "starting_with_a_jump")["vars"]["data"]["layout"]["periodic"] == ["x", "y"]


def test_a_wave_between_walls_needs_two_frames_and_starts_from_two(lab):
    x, t = np.linspace(0, 1, 33), 0.03 * np.arange(20)[:, None]
    random = np.random.default_rng(0)
    modes = [
        [random.normal() * np.cos(np.pi * k * x) * np.cos(np.pi * k * t + random.uniform(0, 7)) for k in (1, 2, 3)]
        for _ in range(10)
    ]
    true = np.sum(modes, axis=1)
    np.savez("waves.npz", u=true)
    command(lab, "init", "waves.npz", "--layout", "{fields: {u: {axes: case time x}}}")
    command(lab, "train", "--hp", "waves.yaml", "vars.updates=2", "--stage_id", "a")
    (case,) = yaml.safe_load(Path("outputs/waves/a/primitive/data.yaml").read_text())["test_rollout"]["cases"]
    frames, points = true[int(case.rpartition("_")[2])], np.arange(33)[:, None] / 33
    model = eddyform.load("outputs/waves/a")
    rollout = model.rollout(points, {"u": frames[:2]}, steps=18)["u"].reshape(18, 33)
    summary = yaml.safe_load(Path("outputs/waves/a/primitive/summary.yaml").read_text())
    error = np.linalg.norm(rollout - frames[2:]) / np.linalg.norm(frames[2:])
    assert summary["rollout/test_rollout/trajectory_l2"] == pytest.approx(error, rel=1e-4)
    held = np.linalg.norm(frames[1] - frames[2:]) / np.linalg.norm(frames[2:])
    assert summary["baseline/test_rollout/persistence/rollout/trajectory_l2"] == pytest.approx(held, rel=1e-4)
    command(lab, "predict", "outputs/waves/a", "waves.npz", "--case", case, "--format", "npz")
    assert np.load(f"predictions/{case}.npz")["u"].reshape(19, 33)[1:] == pytest.approx(rollout, abs=1e-5)
    with pytest.raises(eddyform.UserError, match="1 of the 2 frames"):
        model.rollout(points, {"u": frames[0]}, steps=1)


def test_another_period_and_a_field_between_walls_are_doubted(lab):
    written(lab, "carried")
    command(lab, "train", "--hp", "waves.yaml", "vars.updates=1", "trainer.callbacks=[]", "--stage_id", "a")
    model, axis = eddyform.load("outputs/waves/a"), np.arange(2 * SIZE) / (2 * SIZE)
    points = np.stack(np.meshgrid(axis, axis, indexing="ij"), axis=-1).reshape(-1, 2)
    wrapping, walled = np.sin(2 * np.pi * points[:, 0] + 1), np.sin(np.pi * points[:, 0])
    assert "doubtful" not in model.predict(points, {"u": wrapping})
    assert model.predict(points * [1.01, 1], {"u": wrapping})["doubtful"] == 1
    assert model.predict(points, {"u": walled})["doubtful"] == 1


def test_cyclic_patches_give_the_period_also_in_a_pack(lab):
    patches = {"sides": ("empty", "z0 z1"), "pipe": ("wall", "y0 y1")}
    patches |= {"a": ("cyclic; neighbourPatch b", "x0"), "b": ("cyclic; neighbourPatch a", "x1")}
    case = meshed(Path("pipes/a").absolute(), patches, corners=box((2, 1, 0.1), (0, 0, 0)), grading="3 1 1")
    write_field(
        case / "0/U", "Vector", "uniform (1 0 0)", 'pipe {type noSlip;} #includeEtc "caseDicts/setConstraintTypes"'
    )
    command(lab, "convert", "pipes", "pack")
    for path in ("pipes", "pack"):
        assert open_source(Path(path)).periodic("a") == {"x": pytest.approx(2)}
        assert open_source(Path(path), Layout(periodic=[])).periodic("a") == {}


def test_the_wells_boundary_conditions_say_which_axes_wrap(tmp_path):
    with h5py.File(tmp_path / "a.hdf5", "w") as root:
        root.attrs.update(n_spatial_dims=2, n_trajectories=12, grid_type="cartesian")
        root.create_group("dimensions").attrs["spatial_dims"] = ["along", "across"]
        root["dimensions"].update(time=np.arange(FRAMES), along=np.arange(SIZE), across=np.arange(SIZE))
        root.create_group("t0_fields").attrs["field_names"] = ["u"]
        root["t0_fields/u"] = waves("between_walls")
        root["t0_fields/u"].attrs.update(sample_varying=True, time_varying=True)
        for name, kind in (("along", "PERIODIC"), ("across", "WALL")):
            root[f"boundary_conditions/{name}/mask"] = np.arange(SIZE) % (SIZE - 1) == 0
            root[f"boundary_conditions/{name}"].attrs.update(bc_type=kind, associated_dims=[name])
    source = open_source(tmp_path / "a.hdf5")
    assert source.periodic(source.cases[0]) == {"x": None}


def test_a_part_of_a_periodic_field_does_not_wrap(lab):
    np.savez("waves.npz", u=waves("carried")[:, :, :12, :12])
    command(lab, "init", "waves.npz", "--layout", LAYOUT)
    assert "periodic" not in yaml.safe_load(Path("waves.yaml").read_text())["vars"]["data"]["layout"]


@pytest.mark.parametrize(
    ("repeats", "overrides"),
    [
        (False, []),
        (True, []),
        (False, ["model.latent.warp=true"]),
        (False, ["vars.data.grid_resolution=8"]),
        (False, ["datasets.train.augmentation={reflect: [y]}"]),
    ],
)
def test_a_shifted_start_gives_the_shifted_rollout(lab, repeats, overrides):
    written(lab, "carried", repeats=repeats)
    command(
        lab,
        "train",
        "--hp",
        "waves.yaml",
        "vars.updates=4",
        "vars.lr=0.05",
        "trainer.callbacks=[]",
        *overrides,
        "--stage_id",
        "a",
    )
    model, start = eddyform.load("outputs/waves/a"), waves("carried")[0, 0]
    axis = np.arange(SIZE + repeats) / (SIZE + repeats)
    points = np.stack(np.meshgrid(axis, axis, indexing="ij"), axis=-1).reshape(-1, 2)

    def rolled_out(frame):
        frame = np.pad(frame, (0, int(repeats)), mode="wrap")
        last = model.rollout(points, {"u": frame.ravel()}, steps=2)["u"][-1]
        return last.reshape(frame.shape)[:SIZE, :SIZE]

    plain, shifted = rolled_out(start), rolled_out(np.roll(start, 8, axis=(0, 1)))
    assert np.abs(plain - start).max() > 0.01
    assert shifted == pytest.approx(np.roll(plain, 8, axis=(0, 1)), abs=2e-3)


def test_a_reflected_sample_stays_on_its_grid():
    grid = Grid((3, 4), ((0, 2), (0, 3)), is_mesh=True)
    values = torch.arange(12.0)[:, None]
    points = Points(grid.positions(), values, (12,))
    augment = Augment(Augmentation(reflect=["x"]), DataSpec(fields=("u",), bounds=grid.bounds, grid=grid))
    augment._draw = lambda draw: (torch.diag(torch.tensor([-1.0, 1.0])).double(), torch.zeros(2).double())
    turned = augment(Batch(points, points, 2 * values, grid=grid), [PREDICTION_DRAW])
    assert turned.grid.is_mesh and turned.inputs.pos.equal(points.pos)
    assert turned.inputs.values.reshape(3, 4).equal(values.reshape(3, 4).flip(0))
    assert turned.target.equal(2 * turned.inputs.values)


@pytest.mark.parametrize(
    "layer", [nn.Conv2d(2, 2, 3, 1, 1), nn.Conv2d(2, 2, 3, 2, 1), nn.ConvTranspose2d(2, 2, 4, 2, 1)]
)
def test_a_wrapped_convolution_gives_the_middle_of_three_copies(layer):
    grid = torch.randn(1, 2, 6, 4, generator=torch.Generator().manual_seed(0))
    expected = layer(grid.repeat(1, 1, 3, 1)).chunk(3, dim=2)[1]
    wrap_around(layer, [0])
    assert torch.allclose(layer(grid), expected, atol=1e-6)


def test_interpolation_goes_on_across_the_seam():
    places = np.linspace(-5, 9, 57)
    found = sampled(
        torch.tensor([[[1.0, 4, 2, 8]]]), torch.tensor(places / 1.5 - 1).float()[None, :, None], [0], "zeros"
    )
    assert found.flatten().numpy() == pytest.approx(np.interp(places, range(4), [1, 4, 2, 8], period=4), abs=1e-4)


def test_the_edges_of_a_grid_close_around_its_periodic_axis():
    positions = torch.cartesian_prod(torch.arange(5.0), torch.arange(3.0))
    plain = grid_edges((5, 3))
    added = {*map(tuple, edges_across(positions, plain, Space(period=(5, 0))).T.tolist())} - {
        *map(tuple, plain.T.tolist())
    }
    assert added == {pair for row in range(3) for pair in ((row, 12 + row), (12 + row, row))}


def test_a_period_that_the_cases_do_not_have_is_refused(lab):
    written(lab, "carried")
    output = command(lab, "train", "--hp", "waves.yaml", "vars.data.layout.periodic={x: 2}", status=2)
    assert "spans 0.9375 along x, so its period is not 2" in output


def test_a_gpu_gets_a_wider_model_but_is_not_expected_to_make_more_updates(lab, monkeypatch):
    """Or the run would end before its first validation."""
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    files = []
    for has_a_gpu in (False, True):
        monkeypatch.setattr(torch.cuda, "is_available", lambda answer=has_a_gpu: answer)
        files.append(written(lab, "carried", "--overwrite", "--minutes", "3"))
    on_cpu, on_gpu = files
    assert on_gpu["vars"]["dim"] > on_cpu["vars"]["dim"]
    assert on_gpu["trainer"]["log_every_n_updates"] == on_cpu["trainer"]["log_every_n_updates"]


def test_minutes_take_the_place_of_updates_and_more_of_them_widen_the_model(lab):
    brief, long = (written(lab, "carried", "--overwrite", "--minutes", minutes) for minutes in ("0.01", "600"))
    assert long["vars"]["dim"] > brief["vars"]["dim"] and "max_updates" not in long["trainer"]
    written(lab, "carried", "--overwrite", "--minutes", "0.01")
    command(lab, "train", "--hp", "waves.yaml", "--stage_id", "a")
    summary = yaml.safe_load(Path("outputs/waves/a/primitive/summary.yaml").read_text())
    test = yaml.safe_load(Path("outputs/waves/a/primitive/data.yaml").read_text())["test_rollout"]["cases"]
    true = waves("carried")[[int(name.rpartition("_")[2]) for name in test]].reshape(-1, FRAMES, SIZE**2)
    errors, sizes = (np.linalg.norm(rows, axis=2) for rows in (true[:, 1:] - true[:, :1], true[:, 1:]))
    held = "baseline/test_rollout/persistence/rollout/"
    assert summary[held + "geometric_mean_l2"] == pytest.approx(
        np.exp(np.log((errors / sizes).mean(0)).mean()), rel=1e-4
    )
    whole = np.linalg.norm(errors, axis=1) / np.linalg.norm(sizes, axis=1)
    assert summary[held + "trajectory_l2"] == pytest.approx(whole.mean(), rel=1e-4)
