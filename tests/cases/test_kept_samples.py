"""What a dataset keeps is bounded, and no edit of a sample reaches it."""

import gc
import pickle
from copy import deepcopy
from dataclasses import fields, is_dataclass

import pytest
import torch

from eddyform.batch.augmentation import Augment, Augmentation
from eddyform.batch.collating import collate
from eddyform.batch.needs import NO_DEMAND, Demand
from eddyform.batch.preparation import AddNoise, SetSearch, UserTransform
from eddyform.batch.supernodes import PickSupernodes
from eddyform.cases.shapes import CaseShape
from eddyform.core.seeding import Draw
from eddyform.core.trees import flattened
from eddyform.datasets.access import DataAccess
from eddyform.datasets.pipeline import Pipeline
from tests.support.lab import assert_same
from tests.support.shapes import WITH_WALL, write_cylinders
from tests.support.simulations import write_particles
from tests.support.upt_files import recipe
from tests.support.wakes import data_node, write_wakes

DRAW = Draw(0, "", 0, 0)
ALL_OF_THE_MESH = Demand(areas=True, mesh_edges=True, coarse_graphs=True)


def built(node, folder, demand=NO_DEMAND):
    provided = {"access": DataAccess(cache=folder / "cache"), "reference": None, "supernodes": None, "demand": demand}
    return recipe("dataset", node).build(provided)


def steady(folder, **keys):
    write_cylinders(folder / "data", 4, wall=True)
    node = {"kind": "simulation_dataset", "path": str(folder / "data"), "layout": WITH_WALL, "split": "all"}
    return built(node | {"geometry": True} | keys, folder, NO_DEMAND if keys else ALL_OF_THE_MESH)


def wakes(folder, **keys):
    write_wakes(folder / "data", frames=3, around=8)
    return built(
        data_node(folder / "data", **keys), folder, NO_DEMAND if "num_input_points" in keys else ALL_OF_THE_MESH
    )


def wakes_at_rest(folder):
    return wakes(folder, boundaries={"cylinder": {"U": 0}})


def particles(folder):
    write_particles(folder / "data")
    return built({"kind": "lagrangian_dataset", "path": str(folder / "data"), "n_input_timesteps": 3}, folder)


def bundled_flows(folder):
    node = {"kind": "flow_dataset", "version": "openfoam_sample_with_walls", "split_sizes": [2, 0, 1]}
    return built(node | {"input_frames": 1, "geometry": True}, folder)


def spoil(node):
    """Edit every tensor and every dictionary of a sample in place."""
    if isinstance(node, torch.Tensor):
        node.fill_(1)
    elif isinstance(node, dict):
        for value in node.values():
            spoil(value)
        node["spoilt"] = torch.zeros(1)
    elif is_dataclass(node) and flattened(node)[0]:
        for field in fields(node):
            spoil(getattr(node, field.name))


def assert_equal_samples(found, expected):
    (found_tensors, found_outline), (expected_tensors, expected_outline) = flattened(found), flattened(expected)
    assert found_outline == expected_outline
    assert_same(found_tensors, expected_tensors)


@pytest.mark.parametrize("make", [steady, wakes, wakes_at_rest, particles, bundled_flows])
def test_an_edit_of_a_sample_does_not_change_the_next(tmp_path, make):
    dataset = make(tmp_path)
    expected = deepcopy(dataset.sample(0, DRAW))
    spoil(dataset.sample(0, DRAW))
    assert_equal_samples(dataset.sample(0, DRAW), expected)


@pytest.mark.parametrize(
    ("make", "keys"),
    [
        (wakes, {}),
        (wakes, {"num_input_points": [9, 30], "num_query_points": 11}),
        (steady, {"num_input_points": 9, "num_query_points": 11, "regions": {"cylinder": {"num_points": 5}}}),
    ],
)
def test_a_batch_that_is_cut_at_once_equals_its_samples(tmp_path, make, keys):
    dataset = make(tmp_path, **keys)
    steps = [Augment(Augmentation(reflect=["y"], rotate=20), dataset.spec), SetSearch(radius=60, max_neighbors=3)]
    steps += [PickSupernodes(num_supernodes=4), AddNoise(0.1)]
    pipeline = Pipeline(dataset, steps, edges=["supernodes"])
    indices, draws = [3, 0, 3, 1], [Draw(0, "train", 0, position) for position in range(4)]
    assert pipeline.cuts_batches
    together, expected = pipeline.cut_batch(indices, draws), collate(list(map(pipeline.sample, indices, draws)))
    assert_equal_samples(together.samples(0, 3), expected.samples(0, 3))


class DoubleInPlace:
    def __call__(self, sample, draw):
        sample.target.mul_(2)
        return sample


def test_a_transform_that_works_in_place_leaves_what_a_users_dataset_keeps(tmp_path):
    kept = particles(tmp_path).sample(0, DRAW)
    before = kept.target.clone()
    transform = UserTransform(recipe("collator", {"kind": f"{__name__}.DoubleInPlace"}), is_saved=False)
    for _ in range(2):
        assert_same(transform(kept, [DRAW]).target, 2 * before)


def test_a_dataset_keeps_no_meshes_for_its_boundaries(tmp_path):
    def shapes_alive():
        gc.collect()
        return sum(issubclass(type(each), CaseShape) for each in gc.get_objects())

    dataset = wakes(tmp_path)
    before = shapes_alive()
    for index in range(len(dataset)):
        dataset.sample(index, DRAW)
    assert shapes_alive() == before


@pytest.mark.parametrize("make", [steady, wakes, particles, bundled_flows])
def test_a_dataset_reaches_a_worker_that_is_spawned_instead_of_forked(tmp_path, make):
    dataset = make(tmp_path)
    expected = dataset.sample(0, DRAW)
    assert_equal_samples(pickle.loads(pickle.dumps(dataset)).sample(0, DRAW), expected)
