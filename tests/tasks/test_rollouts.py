"""Ensembles, the statistics of rollouts, mixtures of datasets, and the graph model."""

import csv
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage, stats

import eddyform
from eddyform.batch.batch import DATASET, MEMBER, Batch
from eddyform.batch.graphs import levels_of
from eddyform.batch.needs import Demand
from eddyform.callbacks.rollout_statistics import dominant_frequency
from eddyform.core.seeding import Draw
from eddyform.datasets.mixture import Mixture
from eddyform.geometry.coarsening import coarsened
from eddyform.geometry.mesh import grid_edges
from eddyform.geometry.points import Points
from eddyform.models.conditioner import noise_of
from eddyform.models.graph_model import Exchange
from eddyform.models.unet import read_at
from eddyform.tasks.losses import Crps
from tests.commands.test_steady import predict
from tests.support.lab import assert_close, assert_same, put
from tests.support.pretend_gpu import pretending
from tests.support.shapes import ring
from tests.support.upt_files import batch_of, dataset_of
from tests.support.wakes import GRAPH, GRID, PERIOD, data_node, gust, on_wakes, unet, write_wakes

CRPS = {"loss_function": {"kind": "crps"}}


@pytest.fixture(scope="module")
def wakes(tmp_path_factory):
    """(folder, what each case was made with), with coarser cases beside it."""
    folder = tmp_path_factory.mktemp("rollouts")
    write_wakes(folder / "coarse", 3, 4, first=50, around=12)
    return folder / "fine", write_wakes(folder / "fine")


@given(shape=st.lists(st.integers(2, 6), min_size=1, max_size=3), seed=st.integers(0, 99))
def test_a_warp_reads_what_scipy_interpolates_and_holds_the_values_beyond_a_side(shape, seed):
    random = np.random.default_rng(seed)
    grid, cells = random.normal(size=shape), random.uniform(-2, 2, (len(shape), *shape))
    offsets = torch.from_numpy(np.stack(cells[::-1], axis=-1) / (max(shape) - 1)).float()
    read = read_at(torch.from_numpy(grid).float()[None, None], offsets[None])[0, 0]
    expected = ndimage.map_coordinates(grid, np.indices(shape) + cells, order=1, mode="nearest")
    assert read.numpy() == pytest.approx(expected, abs=1e-4)


def test_noise_is_gaussian_and_independent_between_members_steps_and_channels():
    members, steps = torch.cartesian_prod(torch.arange(100), torch.arange(100)).T
    noise = noise_of(members, steps, 4).reshape(100, 100, 4).numpy()
    assert stats.kstest(noise.ravel(), "norm").pvalue > 0.01
    for axis in range(3):
        assert abs((noise * np.roll(noise, 1, axis)).mean()) < 0.02


@pytest.mark.parametrize("members", [2, 5])
def test_the_crps_of_gaussian_members_is_the_closed_form_whatever_their_number(members):
    count, deviation, truth = 100_000, 1.5, 0.7
    drawn = deviation * torch.randn(members * count, 1, generator=torch.Generator().manual_seed(0))
    points = Points(drawn, None, (len(drawn),))
    batch = Batch(points, points, drawn, conditions={MEMBER: torch.zeros(1)})
    z = truth / deviation
    expected = deviation * (z * (2 * stats.norm.cdf(z) - 1) + 2 * stats.norm.pdf(z) - np.pi**-0.5)
    assert float(Crps(members=members)(drawn, 0 * drawn + truth, batch).mean()) == pytest.approx(expected, rel=0.015)


def test_a_model_is_fine_tuned_into_an_ensemble_whose_spread_is_scored_and_predicted(lab, wakes, caplog):
    folder, made = wakes
    lab.train(*on_wakes(folder, unet(), **GRID), id="plain")
    start = {"initializers": [{"kind": "previous_run_initializer", "stage_id": "plain", "checkpoint": "last"}]}
    scores = {"kind": "rollout_scores", "rollout": {"mode": "latent", "members": 3}}
    with pretending() as gpu:
        run = lab.train(*on_wakes(folder, unet(noise_dim=4) | start, scores, trainer=CRPS, max_cases=1, **GRID))
    output = predict(lab, run.root, folder, "--case", "case_4", "--members", 3, "--format", "npz,pvd")
    arrays, normalizer = (
        np.load("predictions/case_4.npz"),
        run.load("checkpoints/*latent cp=last model.th")["spec"]["normalizer"],
    )
    units = np.array(normalizer["std"]) * made["case_4"]["speed"] ** np.array([1, 1, 2])
    spreads = np.dstack([arrays["U_spread"], arrays["p_spread"]])
    spread = np.sqrt(np.square(spreads[1:] / units).mean())
    assert not gpu.faults and not spreads[0].any() and spreads[1:, 24:-24].all() and "spread over error" in output
    assert run.summary["rollout/roll/spread/latent/members=3"] == pytest.approx(spread, rel=1e-3)
    error = run.summary["rollout/roll/mse/overall/normalized/latent/members=3"] ** 0.5
    ratio = run.summary["rollout/roll/spread_over_error/latent/members=3"]
    assert ratio == pytest.approx((4 / 3) ** 0.5 * spread / error, rel=1e-3)
    assert "trained with noise_dim" in predict(
        lab, "outputs/s/plain", folder, "--case", "case_4", "--members", 3, "--out", "a", status=1
    )
    assert "2 to 1,000 members" in predict(
        lab, run.root, folder, "--case", "case_4", "--members", 1, "--out", "b", status=1
    )


@pytest.mark.parametrize(
    ("model", "trainer", "rollout", "message"),
    [
        (unet(), CRPS, {}, "needs a model with noise_dim"),
        (unet(noise_dim=2), {}, {}, "only {kind: crps} trains"),
        (unet(), {}, {"members": 2}, "needs a model with noise_dim"),
    ],
)
def test_an_ensemble_needs_both_its_noise_and_its_loss(lab, wakes, model, trainer, rollout, message):
    scores = {"kind": "rollout_scores", "rollout": rollout}
    assert message in lab.refused(*on_wakes(wakes[0], model, scores, trainer=trainer, **GRID))


@given(frequency=st.floats(0.08, 0.4), phase=st.floats(0, 6), drift=st.floats(-1, 1))
def test_the_dominant_frequency_of_a_drifting_wave(frequency, phase, drift):
    steps = torch.arange(60.0)
    signal = 100 + drift * steps + (2 * np.pi * frequency * steps + phase).sin()
    assert float(dominant_frequency(signal[None])) == pytest.approx(frequency, abs=0.002)


class Blurred(torch.nn.Module):
    """Predicts that nothing changes."""

    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(()))

    def forward(self, batch):
        return batch.queries.values + 0 * self.weight


def test_statistics_from_a_late_frame_against_the_closed_form(lab):
    own = write_wakes(folder := Path("long"), 3, 35, around=48)["case_2"]
    statistics, model = {"kind": "rollout_statistics", "settling": 0}, {"kind": "tests.tasks.test_rollouts.Blurred"}
    keys = {"split_sizes": [2, 0, 1], "boundaries": {"cylinder": {}, "far": {}}, "mode": "autoregressive"}
    run = lab.train(*on_wakes(folder, model, statistics, **keys), "datasets.roll.start_frame=2")
    scores = {key.removeprefix("statistics/roll/"): value for key, value in run.summary.items()}
    assert scores["fluctuation/overall"] == pytest.approx(1, abs=1e-4)
    assert scores["frequency/true"] == pytest.approx(1 / PERIOD, rel=0.02) and scores["frequency"] > 0.4
    held, gusts = gust(2, own["phase"]), gust(np.arange(3, 35), own["phase"])
    size = np.sqrt(np.square(gusts).mean())
    assert scores["cylinder/force_x/mean"] == pytest.approx(abs(held - 1) / size, rel=1e-3)
    assert scores["cylinder/force_x/fluctuation"] == pytest.approx(0.3 / 2**0.5 / size, rel=1e-3)
    with next(run.root.glob("curves/*forces.csv")).open() as table:
        drags = [float(row["true/cylinder/force_x"]) for row in csv.DictReader(table)]
    assert drags == pytest.approx(np.pi * own["radius"] * own["speed"] ** 2 * gusts, rel=0.005)
    short = lab.train(*on_wakes(folder, model, statistics, **keys), "datasets.roll.start_frame=30", id="short").summary
    assert "statistics/roll/time_mean/overall" in short and "statistics/roll/frequency" not in short
    assert "nothing follows" in lab.refused(
        *on_wakes(folder, model, statistics, **keys), "datasets.roll.start_frame=34"
    )


def mixed(wakes, **keys):
    coarse = data_node(wakes[0].with_name("coarse"), split="all", split_sizes=None, **GRID) | keys
    overrides = on_wakes(wakes[0], unet(noise_dim=2), train={"mixed_with": {"coarse": 0.6}}, trainer=CRPS, **GRID)
    return *overrides, put("datasets.coarse", coarse), put("model.optim.kind", "sgd")


def test_an_epoch_of_a_mixture_has_each_own_sample_once_and_the_share_of_the_others(wakes, tmp_path):
    fine = dataset_of(data_node(wakes[0]), tmp_path)
    coarse = dataset_of(
        data_node(wakes[0].with_name("coarse"), split="all", split_sizes=None), tmp_path, reference=fine.spec
    )
    mixture = Mixture(fine, {"train": fine, "coarse": coarse}, {"coarse": 0.6})
    samples = [mixture.sample(index, Draw(0, "train", 0, index)) for index in range(len(mixture))]
    assert [int(each.conditions[DATASET]) for each in samples] == [0] * 20 + [1] * 30
    assert all((len(each.target) < 100) == bool(each.conditions[DATASET]) for each in samples)
    assert len({float(each.target.sum()) for each in samples[:20]}) == 20


def test_a_mixed_ensemble_resumes_exactly_and_predicts_as_its_main_dataset(lab, wakes):
    whole = lab.train(*mixed(wakes))
    assert any(rows.any() for name, rows in whole.weights().items() if "dataset_shifts" in name)
    lab.train(*mixed(wakes), "trainer.stop_at_update=2", id="parts")
    assert_same(lab.train(*mixed(wakes), "--resume", "auto", id="parts").weights(), whole.weights())
    assert "warning" not in predict(lab, whole.root, wakes[0], "--case", "case_5", "--steps", 2)
    assert "is trained on the same data" in lab.refused(*mixed(wakes, path=str(wakes[0])))
    min(shutil.copytree(wakes[0].with_name("coarse"), Path("renamed")).glob("case_*")).rename("renamed/case_4")
    assert "both have case_4" in lab.refused(*mixed(wakes, path="renamed"))
    assert "in its grid_resolution" in lab.refused(*mixed(wakes, grid_resolution=8))
    assert "Did you mean 'coarse'" in lab.refused(*mixed(wakes), "datasets.train.mixed_with={corse: 0.5}")


@pytest.mark.slow
def test_a_mixed_ensemble_trains_on_two_ranks_as_on_one(lab, wakes):
    assert_close(lab.train_in_processes(*mixed(wakes)).weights(), lab.train(*mixed(wakes)).weights())


@given(rows=st.integers(8, 30), columns=st.integers(8, 30))
def test_coarsening_joins_only_what_edges_join(rows, columns):
    one, count = grid_edges((rows, columns)), rows * columns
    edges, numbers, groups = coarsened(torch.cat([one, one + count], dim=1), torch.arange(count).repeat(2))
    size = len(numbers) // 2
    assert count / 25 < size < count / 2.5 and groups[count:].equal(groups[:count] + size)
    fine = {(int(a), int(b)) for a, b in groups[one].T if a != b}
    assert {(a, b) for a, b in edges.T.tolist() if a < size} == fine


def test_the_coarse_graphs_that_samples_carry_are_those_of_their_batch(wakes, tmp_path):
    demands = Demand(mesh_edges=True, coarse_graphs=True), Demand(mesh_edges=True)
    carried, bare = (batch_of(dataset_of(data_node(wakes[0]), tmp_path, demand=each), [0, 7, 12]) for each in demands)
    assert len(carried.edges) > len(bare.edges) and len(set(bare.inputs.sizes)) > 1
    for count in (2, 4, 5):
        assert_same(levels_of(carried, count), levels_of(bare, count))
    assert_same(levels_of(carried.samples(1, 3), 3), levels_of(bare.samples(1, 3), 3))


def test_an_exchange_is_the_mean_of_its_gated_messages():
    torch.manual_seed(0)
    block, nodes, shapes = Exchange(6, 2), torch.randn(5, 6), torch.randn(7, 3)
    receivers, senders = torch.tensor([[0, 0, 0, 1, 3, 3, 4], [1, 2, 3, 0, 0, 4, 3]])
    own = block.norm(nodes)
    sent, kept = block.ends(own).chunk(2, dim=1)
    messages = (sent[senders] + kept[receivers]) * block.geometry(shapes)
    means = torch.stack([messages[receivers == node].mean(dim=0).nan_to_num() for node in range(5)])
    terms = 3 * torch.cat([shapes, torch.ones(7, 1)], dim=1) / receivers.bincount()[receivers, None]
    found = block(nodes, receivers, senders, terms, torch.zeros(5, 4).index_add(0, receivers, terms))
    torch.testing.assert_close(found, nodes + block.update(torch.cat([own, 3 * means], dim=1)))


def test_the_edges_of_the_graph_model_follow_a_mesh_that_moves(lab):
    """Each case stretches a ring by a factor of its own."""
    for number, stretch in enumerate(np.exp(np.random.default_rng(0).uniform(-0.7, 0.7, 12))):
        (case := Path(f"moving/case_{number}")).mkdir(parents=True)
        for step in range(3):
            mesh = ring(1, 12, 2).scale((stretch if step else 1, stretch if step else 1, 1))
            mesh.point_data["T"] = np.full(mesh.n_points, np.log(stretch) * (step == 2))
            mesh.save(case / f"frame_{step}.vtu")
    data = {"kind": "simulation_dataset", "path": "moving", "fields": ["T"], "input_fields": ["mesh_displacement"]}
    trainer = {"objective": "fields", "max_updates": 1, "effective_batch_size": 2}
    run = lab.train(
        put("datasets", {"train": data}),
        put("model", GRAPH | {"optim": {"kind": "sgd", "lr": 0.1}}),
        put("trainer", trainer),
    )
    predictor = eddyform.load(run.root)._predictor
    dataset = dataset_of(data, lab.folder, demand=Demand(mesh_edges=True))
    moved, at_rest = (dataset.sample(index, Draw(0, "train", 0, 0)) for index in (1, 0))
    terms = [predictor.model._levels(sample)[0].neighbours[2] for sample in (moved, at_rest)]
    lengths = [each[:, 2] / each[:, 3] for each in terms]
    stretch = np.exp(np.random.default_rng(0).uniform(-0.7, 0.7))
    assert (2 * (lengths[0] - lengths[1])).numpy() == pytest.approx(np.log(stretch), abs=1e-4)
