"""A flow that obeys a law with every symmetry must still obey it once it is turned."""

import numpy as np
import pytest
import torch

from eddyform import Draw, SettingError
from eddyform.batch.batch import LATER_FRAMES
from eddyform.batch.needs import Demand
from tests.support.simulations import write_particles
from tests.support.upt_files import dataset_of

WIND = ("wind_x", "wind_y", "wind_z")


def law(pos, wind, step):
    """U is a vector, p a scalar, and the swirl changes its sign in a mirror."""
    a, b = np.pad(pos, ((0, 0), (0, 3 - len(wind)))), np.pad(wind, (0, 3 - len(wind)))
    swirl = np.cross(b, a)
    return {"U": (1 + step) * pos + wind, "p": 5 + pos @ wind, "swirl": swirl[:, 2] if len(wind) == 2 else swirl}


def flows_in(folder, ndim, **augmentation):
    (folder / "data").mkdir(exist_ok=True)
    for number in range(3):
        rng = np.random.default_rng(number)
        pos, wind = rng.random((30, ndim)) * [3, 1, 2][:ndim], rng.uniform(1, 2, ndim)
        frames = [law(pos, wind, step) for step in range(5)]
        arrays = {name: np.stack([frame[name] for frame in frames]) for name in frames[0]}
        np.savez(
            folder / f"data/{number}.npz", pos=pos, time=np.arange(5.0), **arrays, **dict(zip(WIND, wind, strict=False))
        )
    node = {"kind": "simulation_dataset", "path": str(folder / "data"), "split_sizes": [3, 0, 0]}
    node |= {"num_input_timesteps": 2, "fields": ["U", "p", "swirl"], "augmentation": augmentation or None}
    return dataset_of(node, folder, demand=Demand(lookahead=2))


def physical(spec, rows):
    return spec.normalizer.decode(rows.double()).numpy()


@pytest.mark.parametrize(("ndim", "about"), [(2, "z"), (3, "x"), (3, "y")])
def test_the_law_holds_after_reflecting_and_rotating(tmp_path, ndim, about):
    plain = flows_in(tmp_path, ndim)
    vectors = [*plain.spec.vectors.values(), WIND[:ndim]]
    settings = {"reflect": list("xyz"[:ndim]), "rotate": 180, "about": about, "centre": [0] * ndim}
    dataset = flows_in(tmp_path, ndim, **settings, vectors=[list(each) for each in vectors], pseudo=["swirl"])
    spec, handedness, before = dataset.spec, set(), plain.spec.locate(plain.sample(1, Draw(0, "", 0, 0)).inputs.pos)
    for seed in range(8):
        sample = dataset.sample(1, Draw(seed, "", 0, 0))
        given = torch.stack([sample.conditions[name] for name in spec.parameters], dim=1).double()
        pos, wind = spec.locate(sample.inputs.pos).numpy(), spec.parameter_normalizer.decode(given)[0].numpy()
        frames = (*sample.inputs.values.chunk(2, dim=1), sample.target, sample.queries.fields[LATER_FRAMES][..., 0])
        for step, frame in enumerate(frames):
            expected = np.column_stack(list(law(pos, wind, step).values()))
            np.testing.assert_allclose(physical(spec, frame), expected, atol=1e-4)
        turn = np.linalg.lstsq(before.numpy(), pos)[0]
        np.testing.assert_allclose(turn @ turn.T, np.eye(ndim), atol=1e-5)
        assert ndim == 2 or abs(turn["xyz".index(about), "xyz".index(about)]) == pytest.approx(1, abs=1e-5)
        handedness.add(round(np.linalg.det(turn)))
    assert handedness == {-1, 1}


def test_a_shift_moves_the_points_and_nothing_else(tmp_path):
    plain, shifted, shifts = flows_in(tmp_path, 2), flows_in(tmp_path, 2, translate={"x": 0.5}), []
    for seed in range(20):
        a, b = (dataset.sample(0, Draw(seed, "", 0, 0)) for dataset in (plain, shifted))
        moved = plain.spec.locate(b.inputs.pos) - plain.spec.locate(a.inputs.pos)
        assert moved.std(dim=0).max() < 1e-5 and moved[:, 1].abs().max() < 1e-5 and b.target.equal(a.target)
        shifts.append(float(moved[0, 0]))
    assert -0.5 <= min(shifts) < -0.25 and 0.25 < max(shifts) <= 0.5


def test_upts_flows_are_mirrored_in_their_own_y_although_it_is_their_first_axis(flows, tmp_path):
    node = {"kind": "cfd_dataset", "version": "tiny", "global_root": str(flows), "num_input_timesteps": 1}
    plain, mirrored = (dataset_of(node | {"augmentation": each}, tmp_path) for each in (None, {"reflect": ["y"]}))
    spec, before, signs = plain.spec, plain.sample(0, Draw(0, "", 0, 0)), set()
    for seed in range(6):
        sample = mirrored.sample(0, Draw(seed, "", 0, 0))
        signs.add(sign := 1 if sample.target.equal(before.target) else -1)
        np.testing.assert_allclose(
            spec.locate(sample.inputs.pos), spec.locate(before.inputs.pos).numpy() * [1, sign], atol=1e-6
        )
        np.testing.assert_allclose(
            physical(spec, sample.target), physical(spec, before.target) * [1, sign, 1], atol=1e-7
        )
    assert signs == {-1, 1}


def test_mirrored_particles_fall_upwards(tmp_path):
    write_particles(tmp_path / "data")
    node = {"kind": "lagrangian_dataset", "path": str(tmp_path / "data"), "target": "acceleration"}
    dataset = dataset_of(node | {"augmentation": {"reflect": ["y"]}}, tmp_path)
    targets = (dataset.sample(0, Draw(seed, "", 0, 0)).target for seed in range(6))
    pulls = {round(1e4 * float(dataset.spec.motion.acceleration.decode(each)[2:, 1].mean())) for each in targets}
    assert pulls == {-2, 2}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"reflect": ["z"]}, "no axis z"),
        ({"rotate": 5, "about": "x"}, "cannot rotate about x"),
        ({"rotate": 5, "centre": [0]}, "2 coordinates"),
        ({"reflect": ["x"], "pseudo": ["swril"]}, "swirl"),
        ({"reflect": ["x"], "vectors": [["p", "wind_x"]]}, "not a vector"),
    ],
)
def test_mistakes(tmp_path, settings, message):
    with pytest.raises(SettingError, match=message):
        flows_in(tmp_path, 2, **settings)
