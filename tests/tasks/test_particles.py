import itertools
import math

import h5py
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from eddyform import Points
from eddyform.geometry.search.nearest import _by_measuring, nearest
from eddyform.geometry.search.neighbours import RadiusSearch
from eddyform.geometry.space import FLAT, Space
from eddyform.metrics.fields import sinkhorn_divergence
from tests.support.lab import assert_same, put
from tests.support.simulations import BLOCK, GNS, OPTIM, POOLING, TRANSFORMER, on_particles, surrogate, write_particles
from tests.support.upt_files import batch_of, dataset_of

ADVECTED = {"kind": "offline_lagrangian_rollout_mesh_loss"}
GUIDED = {"kind": "offline_lagrangian_large_t_rollout_mesh_loss"}
PREFIX = "delta/roll/full_rollout"
UPT = surrogate(POOLING, TRANSFORMER, {"kind": "decoders.lagrangian_perceiver", **BLOCK})
LARGE_STEPS = {"target": "velocities", "n_supernodes": 6, "train": {"n_pushforward_timesteps": 3}}


def own(kind, **keys):
    return {"kind": f"tests.support.kinds.{kind}", "optim": OPTIM | {"lr": 0}, **keys}


@given(ndim=st.integers(2, 3), wraps=st.tuples(*[st.booleans()] * 3), radius=st.sampled_from([0.2, 0.45, 1.3]))
def test_a_periodic_search_finds_what_trying_every_image_finds(ndim, wraps, radius):
    generator = torch.Generator().manual_seed(0)
    points, centres = (Points(torch.rand(size, ndim, generator=generator), None, (size,)) for size in (40, 15))
    space = Space((2.0, 0.5, 1.0)[:ndim], tuple(map(float, wraps[:ndim])))
    images = torch.tensor(list(itertools.product(*[(-1, 0, 1) if each else (0,) for each in wraps[:ndim]])))
    offsets = (centres.pos[:, None, None] - points.pos[:, None] - images) * torch.tensor(space.scale)
    distances = offsets.norm(dim=3).amin(dim=2)
    assert torch.stack(RadiusSearch(radius)(points, centres, space=space), dim=1).equal((distances < radius).nonzero())
    assert nearest(points, centres, 3, space).equal(distances.argsort(dim=1)[:, :3])
    assert _by_measuring(points, centres, 3, space).equal(distances.argsort(dim=1)[:, :3])


def test_measuring_samples_of_different_sizes_at_once_never_finds_their_padding():
    generator = torch.Generator().manual_seed(0)
    points, centres = (Points(torch.rand(sum(n), 2, generator=generator), None, n) for n in ((4, 30, 9), (7, 2, 11)))
    pairs = zip(points.pos.split(points.sizes), centres.pos.split(centres.sizes), strict=True)
    expected = torch.cat([torch.cdist(wanted, own).argsort(dim=1)[:, :3] for own, wanted in pairs])
    assert _by_measuring(points, centres, 3, FLAT).equal(expected)
    diverged = Points(points.pos * torch.nan, None, points.sizes)
    assert _by_measuring(diverged, centres, 3, FLAT)[:7].max() < 4


@pytest.mark.parametrize("periodic", [True, False])
@pytest.mark.parametrize("ndim", [2, 3])
def test_the_true_acceleration_rolls_out_exactly_and_coasting_falls_behind(lab, ndim, periodic):
    write_particles(lab.folder / "data", ndim=ndim, periodic=periodic)
    run = lab.train(*on_particles(lab.folder / "data", own("Accelerates", by=[0] * ndim), ADVECTED))
    moving = np.mean([(size - 2) / size for size in (30, 32, 34)])
    for horizon in (1, 5, 11):
        behind = np.mean([(2e-4 * step * (step + 1) / 2) ** 2 for step in range(1, horizon + 1)]) * moving / ndim
        key = f"full_rollout/0to{horizon}/overall/mse"
        assert run.summary[f"baseline/roll/constant_velocity/delta/{key}"] == pytest.approx(behind, rel=2e-3)
        assert run.summary[f"delta/roll/{key}"] < 1e-12
    assert run.summary[f"{PREFIX}/ekin/mse"] < 1e-12 and run.summary[f"{PREFIX}/sinkhorn"] < 1e-9


def test_a_model_of_velocities_that_coasts_scores_what_the_baseline_does(lab):
    write_particles(lab.folder / "data")
    scores = (ADVECTED | {"num_gifs": 1, "resolution": 60, "num_rollout_timesteps": 5},)
    scores += ({"kind": "offline_loss", "dataset_key": "test"},)
    run = lab.train(*on_particles(lab.folder / "data", own("Coasts"), *scores, **LARGE_STEPS))
    for key in ("0to5/overall/mse", "ekin/mse", "sinkhorn"):
        baseline = run.summary[f"baseline/roll/constant_velocity/delta/full_rollout/{key}"]
        assert run.summary[f"{PREFIX}/{key}"] == pytest.approx(baseline, rel=1e-3) and baseline > 0
    # The two velocities have fallen for three and four frames, along one of two axes. Walls do not count.
    assert run.summary["loss/test/total"] == pytest.approx((0.06**2 + 0.08**2) / 4, rel=1e-3)
    assert run.summary["baseline/test/constant_velocity"] == pytest.approx(run.summary["loss/test/total"])
    assert Image.open(next(run.root.glob("rollout/*particles*.gif"))).n_frames == 5


def test_the_scores_in_large_steps_follow_from_the_saved_rollouts_whatever_the_batch(lab):
    paths = write_particles(lab.folder / "data")
    scores = [GUIDED | {"batch_size": 2, "rollout_kwargs": {"save_rollout": True}}, ADVECTED | {"sinkhorn_stride": 0}]
    scores += [
        ADVECTED | {"rollout_kwargs": {"full_rollout": False}},
        {"kind": "offline_lagrangian_large_t_rollout_speed"},
    ]
    terms = put("trainer.forward_kwargs", {"reconstruct_prev_target": True, "encode_target": True})
    run = lab.train(*on_particles(lab.folder / "data", UPT, *scores, **LARGE_STEPS), terms)
    energies, errors = [], []
    for number in range(3):
        predicted = run.load(f"rollout/*_sample{number}_*")["prediction"][:, :2, [2, 3, 6, 7]].numpy() * 0.01 + 0.001
        true = np.diff(paths["test", number], axis=0)[[4, 5, 8, 9]].transpose(1, 2, 0)
        energies.append([((each / 0.05) ** 2).sum(axis=(0, 1)) * 0.1**2 for each in (predicted, true)])
        errors.append(np.linalg.norm(predicted - true, axis=1)[2:].mean())
    predicted, true = np.transpose(energies, (1, 0, 2))
    expected = {"predicted": predicted, "target": true, "mse": (predicted - true) ** 2, "vel_error": errors}
    for name, values in expected.items():
        assert run.summary[f"ekin/roll/{name}"] == pytest.approx(np.mean(values), rel=1e-4)
    assert "ekin/roll/mse/min" in run.summary and "ekin/roll/mse/max" not in run.summary
    assert run.summary["delta/roll/latent_rollout/0to2/overall/mse"] == run.summary[f"{PREFIX}/0to2/overall/mse"]
    assert run.summary["delta/roll/latent_rollout/0to11/overall/mse"] != run.summary[f"{PREFIX}/0to11/overall/mse"]
    assert run.summary["profiling/rollout_seconds/roll/latent"] > 0


def test_sinkhorn_ignores_the_order_and_measures_a_shift():
    cloud = torch.rand(30, 2, generator=torch.Generator().manual_seed(0))
    points = Points(cloud, None, (30,))
    assert float(sinkhorn_divergence(cloud.flip(0), cloud, points, FLAT)) == pytest.approx(0, abs=1e-9)
    assert float(sinkhorn_divergence(cloud + 0.1, cloud, points, FLAT)) == pytest.approx(0.02, rel=1e-2)
    assert float(sinkhorn_divergence(cloud + 1, cloud, points, Space(period=(1, 1)))) == pytest.approx(0, abs=1e-6)
    assert float(sinkhorn_divergence(cloud * math.nan, cloud, points, FLAT)) == math.inf


def test_the_target_undoes_the_noise(tmp_path):
    write_particles(tmp_path / "data")
    node = {"kind": "lagrangian_dataset", "path": str(tmp_path / "data"), "target": "acceleration"}
    clean, noisy = (batch_of(dataset_of(node | {"noise_std": std}, tmp_path), range(24)) for std in (0, 1e-3))
    drift = (noisy.inputs.values - clean.inputs.values)[:, -2:] * 0.01
    moves = clean.queries.fields["types"] == 0
    assert float(drift[moves].std()) == pytest.approx(1e-3, rel=0.1) and not drift[~moves].any()
    torch.testing.assert_close((noisy.target - clean.target) * 1e-4, -drift, rtol=0, atol=1e-7)


@pytest.mark.parametrize(("mode", "count"), [("windows", 3 * 9), ("parts_traj", 3 * 2), ("full_traj", 3)])
def test_the_number_of_samples(tmp_path, mode, count):
    write_particles(tmp_path / "data")
    node = {"kind": "lagrangian_dataset", "path": str(tmp_path / "data"), "test_mode": mode}
    with h5py.File(tmp_path / "data/train.h5"):  # as a notebook may have it open
        assert len(dataset_of(node | {"n_input_timesteps": 3, "n_pushforward_timesteps": 2}, tmp_path)) == count


def test_gns_with_noise_resumes_exactly(lab):
    write_particles(lab.folder / "data", periodic=False)
    overrides = on_particles(lab.folder / "data", GNS, train={"noise_std": 1e-4})
    lab.train(*overrides, "trainer.stop_at_update=3", id="a")
    assert_same(lab.train(*overrides, "--resume", "auto", id="a").weights(), lab.train(*overrides).weights())


def test_simulation_dataset_recognises_particles(lab):
    write_particles(lab.folder / "data")
    overrides = on_particles(lab.folder / "data", GNS, ADVECTED | {"sinkhorn_stride": 0})
    data = f"kind: simulation_dataset, path: {lab.folder / 'data'}, num_input_timesteps"
    datasets = f"datasets={{train: {{{data}: 2}}, roll: {{{data}: .inf, split: test}}}}"
    key = f"{PREFIX}/0to11/overall/mse"
    assert lab.train(*overrides, datasets).summary[key] == lab.train(*overrides).summary[key]
    assert "particle_dataset" in lab.refused(*overrides, datasets, "datasets.train.fields=[p]")


def test_the_format_sample_of_lagrangebench(lab, shared):
    run = lab.train(*on_particles(shared / "data/lagrangebench_lj3", GNS, ADVECTED | {"num_rollout_timesteps": 3}))
    assert 0 < run.summary[f"{PREFIX}/0to3/overall/mse"] < math.inf


def test_missing_and_damaged_data_is_explained(lab):
    overrides = on_particles(lab.folder / "data", GNS)
    absent = put("datasets", {"train": {"kind": "lagrangian_dataset", "name": "dam2d"}})
    assert "zenodo.org/records/10491868/files/2D_DAM_5740" in lab.train(*overrides, absent, status=1).output
    write_particles(lab.folder / "data")
    with h5py.File(lab.folder / "data/train.h5", "a") as file:
        for group in file.values():
            group["position"][::2, 5] = np.nan
    assert "holds NaN" in lab.train(*overrides, status=1).output
    (file := lab.folder / "data/test.h5").write_bytes(file.read_bytes()[:3000])
    assert "test.h5 is damaged" in lab.train(*overrides, status=1).output
