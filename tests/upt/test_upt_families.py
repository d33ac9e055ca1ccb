"""Particles and cars, against what UPT itself produced."""

import json
from dataclasses import replace

import h5py
import pytest
import torch

from eddyform import Points
from eddyform.batch.batch import SUPERNODES
from eddyform.batch.graphs import connect
from eddyform.datasets.particles import SUPERNODE_PRIORITY
from eddyform.fields.meaning import LABELS
from eddyform.tasks.rollout import RolloutSettings
from tests.support.upt_files import Golden, batch_of, dataset_of


@pytest.fixture(scope="module")
def particles(shared, tmp_path_factory):
    golden, root = Golden(shared / "upt/golden/lagrangian"), tmp_path_factory.mktemp("particles")
    folder = root / "2D_TGV_2500_10kevery100"
    folder.mkdir()
    (folder / "metadata.json").write_text(json.dumps(golden.meta["metadata_json"]))
    for split in ("train", "test"):
        with h5py.File(folder / f"{split}.h5", "w") as file:
            for number, positions in enumerate(golden.arrays["raw_position"]):
                file[f"{number:05d}/position"], file[f"{number:05d}/particle_type"] = positions.numpy(), [0] * 60
    nodes = {key: node | {"global_root": str(root)} for key, node in golden.meta["datasets"].items()}
    golden.train = dataset_of(nodes["train"] | {"num_points_range": None}, root)
    golden.test = dataset_of(nodes["test"], root)
    golden.load(golden.train.spec)
    return golden


def as_upt_drew(golden):
    """The batch with UPT's choice of particles in front and its supernodes, and the order of the particles."""
    arrays, batch = golden.arrays, batch_of(golden.train, golden.meta["dataset_indices"])
    sizes, rows = tuple(arrays["in_batch_idx"].bincount().tolist()), []
    for sample, given in enumerate(arrays["in_perm_batch"].split(sizes)):
        rows += [*given.tolist(), *sorted(set(range(60 * sample, 60 * sample + 60)) - set(given.tolist()))]
    lots = torch.zeros(120)
    lots[arrays["in_perm_batch"][arrays["in_supernode_idxs_target"]]] = 1
    batch = replace(
        batch,
        inputs=batch.inputs.map(lambda tensor: tensor[rows]).leading(sizes),
        queries=batch.queries.with_field(SUPERNODE_PRIORITY, lots, LABELS).map(lambda tensor: tensor[rows]),
        target=batch.target[rows],
        supernodes=arrays["in_supernode_idxs"].sort().values,
        edges={},
    )
    return connect(batch, [SUPERNODES]), torch.tensor(rows).argsort()


def test_the_particle_dataset_and_its_graph(particles):
    batch, unsorted = as_upt_drew(particles)
    particles.matches(batch.inputs.values, "in_x")
    particles.matches(batch.target[unsorted], "target")
    particles.matches(batch.conditions["timestep"], "in_timestep")
    torch.testing.assert_close(batch.inputs.pos, particles.arrays["in_curr_pos"])
    torch.testing.assert_close(batch.queries.pos[unsorted], particles.arrays["in_curr_pos_decode"].flatten(0, 1))
    edges = batch.edges[SUPERNODES]
    pairs = torch.stack([batch.supernodes[edges.receivers], edges.senders], dim=1).tolist()
    assert sorted(pairs) == sorted(particles.arrays["in_edge_index"].tolist())


def test_the_particle_outputs_and_losses(particles):
    """The supernodes have unequal degrees, so this also shows that their messages do not mix."""
    model, (batch, unsorted) = particles.model, as_upt_drew(particles)
    assert len(batch.edges[SUPERNODES].receivers.bincount().unique()) > 1
    particles.matches(condition := model.condition(batch), "out_condition")
    particles.matches(model.encoder.pool(batch), "out_supernodes")
    particles.matches(now := model.encode(batch, condition), "out_prev_dynamics")
    particles.matches(model.process(now, batch, condition), "out_dynamics")
    particles.matches(model(batch)[unsorted], "out_target")
    particles.losses_match(batch)


def test_the_rollout_in_large_steps(particles):
    supernodes = particles.arrays["rollout_in_edge_index"][:, 0].unique()
    batch = connect(replace(batch_of(particles.test, [0, 1]), supernodes=supernodes, edges={}), [SUPERNODES])
    frames = list(
        RolloutSettings(mode="latent", teacher_forcing=True).frames(particles.model, particles.spec, batch, 12)
    )
    particles.matches(torch.stack([frames[step][:, :2] for step in (2, 3, 6, 7, 10, 11)], dim=1), "out_rollout")


@pytest.mark.parametrize("name", ["shapenetcar", "shapenetcar_sdf"])
def test_the_cars(shared, tmp_path, name):
    golden = Golden(shared / "upt/golden" / name)
    arrays = golden.arrays
    for number, car in enumerate("011"):  # the last of three is held out
        (folder := tmp_path / f"preprocessed/param0/{number}").mkdir(parents=True)
        for key in (key for key in arrays if key.startswith(f"raw{car}_")):
            torch.save(arrays[key], folder / f"{key[5:]}.th")
    dataset = dataset_of(golden.meta["datasets"]["train"] | {"global_root": str(tmp_path)}, tmp_path)
    golden.load(dataset.spec)
    model, batch = golden.model, batch_of(dataset, [0, 1])
    golden.matches(batch.target, "target")
    torch.testing.assert_close(batch.queries.pad(batch.queries.pos), arrays["in_query_pos"])
    sizes = tuple(arrays["in_batch_idx"].bincount().tolist())
    batch = replace(batch, inputs=Points(arrays["in_mesh_pos"], None, sizes))
    tokens = model.encode(batch, None)
    if name == "shapenetcar":
        golden.matches(tokens, "out_encoded")
    else:
        golden.matches(batch.grid.values, "in_sdf")
        golden.matches(tokens[:, :8], "out_grid_tokens")
        golden.matches(tokens[:, 8:], "out_mesh_tokens")
    golden.matches(model.process(tokens, batch, None), "out_propagated")
    golden.matches(model(batch), "out_x_hat")
    golden.losses_match(batch)


def test_the_official_split_of_the_cars(shared, tmp_path):
    for number in range(889):
        (folder := tmp_path / f"preprocessed/param{number // 100}/{number:03d}").mkdir(parents=True)
        torch.save(torch.tensor([[0.0, 1, 0]]), folder / "mesh_points.th")
        torch.save(torch.tensor([float(number)]), folder / "pressure.th")
    found = {}
    for split in ("train", "test"):
        dataset = dataset_of({"kind": "shapenet_car", "split": split, "global_root": str(tmp_path)}, tmp_path)
        target = batch_of(dataset, range(len(dataset))).target
        found[split] = dataset.spec.normalizer.decode(target).round().flatten().tolist()
    assert found["test"] == json.loads((shared / "upt/golden/shapenetcar_test_indices.json").read_text())
    assert sorted(found["train"] + found["test"]) == list(range(889))
