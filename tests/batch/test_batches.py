"""Collating, splitting and mirroring keep every tensor with its sample and its type."""

import itertools

import numpy as np
import pytest
import pyvista
import torch
from hypothesis import given
from hypothesis import strategies as st

from eddyform import Batch, DataError, DataSpec, Draw, Edges, Points
from eddyform.batch.augmentation import Augment, Augmentation
from eddyform.batch.collating import collate, joined_on, regrouped
from eddyform.geometry.mesh import Mesh, grid_edges, mesh_edges
from tests.support.lab import assert_same

TYPES = ("scalar", "vector", "pseudovector", "symmetric_tensor", "tensor", "category", "mask")
SYMMETRIC = {2: ([0, 1, 0], [0, 1, 1]), 3: ([0, 1, 2, 0, 1, 0], [0, 1, 2, 1, 2, 2])}


def law(type, pos, anchor):
    """A field of this type as a function of the positions and one more point, so it follows any mirror or rotation."""
    ndim, other = pos.shape[1], anchor.expand_as(pos)
    outer = pos[:, :, None] * other[:, None]
    cross = torch.linalg.cross(*(torch.nn.functional.pad(each, (0, 3 - ndim)) for each in (pos, other)))
    return {
        "scalar": (pos * other).sum(dim=1),
        "vector": 2 * pos + other,
        "pseudovector": cross if ndim == 3 else cross[:, 2],
        "symmetric_tensor": (outer + outer.mT)[:, SYMMETRIC[ndim][0], SYMMETRIC[ndim][1]],
        "tensor": outer.flatten(1),
        "category": torch.arange(len(pos)) % 3,
        "mask": torch.arange(len(pos)) % 2 == 0,
    }[type]


@st.composite
def samples(draw):
    """Samples that have the same sets, fields and edges, each with sizes of its own."""
    ndim, generator = draw(st.sampled_from([2, 3])), torch.Generator().manual_seed(draw(st.integers(0, 99)))
    names = ["inputs", "queries", *draw(st.lists(st.sampled_from(["wall", "inlet"]), unique=True))]
    types = {name: draw(st.lists(st.sampled_from(TYPES), max_size=4)) for name in names}
    joins = draw(st.lists(st.tuples(st.sampled_from(names), st.sampled_from(names)), max_size=3))
    made = []
    for number in range(draw(st.integers(1, 5))):
        sets = {}
        for name in names:
            pos = torch.rand(size := draw(st.integers(2, 6)), ndim, generator=generator) * 2 - 1
            sets[name] = Points(pos, None, (size,))
            for place, type in enumerate(types[name]):
                sets[name] = sets[name].with_field(f"{type} {place}", law(type, pos, pos[0]), type)
        edges = {}
        for place, pair in enumerate(joins):
            count = draw(st.integers(0, 5))  # in no order within their sample
            ends = [torch.randint(sets[name].sizes[0], (count,), generator=generator) for name in pair]
            edges[str(place)] = Edges(*ends, 1.0, pair)
        inputs, queries = sets.pop("inputs"), sets.pop("queries")
        conditions, supernodes = {"number": torch.tensor([number])}, torch.tensor([0, inputs.sizes[0] - 1])
        made.append(
            Batch(
                inputs, queries, law("vector", queries.pos, queries.pos[0]), conditions, supernodes, edges, regions=sets
            )
        )
    return made


def contents(batch):
    """All that a batch holds, with each index replaced by the position that it points to."""
    held = {name: {"pos": each.pos, **each.fields} for name, each in batch.point_sets.items()}
    ends = {
        name: [batch.points(each.joins[0]).pos[each.receivers], batch.points(each.joins[1]).pos[each.senders]]
        for name, each in batch.edges.items()
    }
    return [held, ends, batch.target, batch.conditions, batch.points("supernodes").pos]


@given(samples(), st.integers(1, 5), st.integers(1, 5))
def test_any_way_of_joining_and_cutting_gives_the_samples_back(made, loaded, micro):
    tickets = [collate(made[first : first + loaded]) for first in range(0, len(made), loaded)]
    batches = [joined_on(torch.device("cpu"), parts) for parts in regrouped(tickets, micro)]
    assert [len(batch) for batch in batches] == [
        len(made[first : first + micro]) for first in range(0, len(made), micro)
    ]
    for found, sample in zip((piece for batch in batches for piece in batch.split(1)), made, strict=True):
        assert_same(contents(found), contents(sample))
        assert [each.meanings for each in found.point_sets.values()] == [
            each.meanings for each in sample.point_sets.values()
        ]


@given(samples(), st.integers(0, 99))
def test_every_field_obeys_its_law_after_a_mirror_and_a_rotation(made, seed):
    ndim = made[0].inputs.pos.shape[1]
    channels = tuple("xyz"[:ndim])
    spec = DataSpec(fields=channels, bounds=((-1.0, 1.0),) * ndim, history=0, vectors={"U": channels})
    augment = Augment(Augmentation(reflect=channels, rotate=180), spec)
    turned = augment(collate(made), [Draw(seed, "", 0, place) for place in range(len(made))])
    for sample, before in zip(turned.split(1), made, strict=True):
        torch.testing.assert_close(sample.target, law("vector", sample.queries.pos, sample.queries.pos[0]))
        for name, points in sample.point_sets.items():
            assert not torch.allclose(points.pos, before.points(name).pos)
            for key, rows in points.fields.items():
                torch.testing.assert_close(rows, law(key.split()[0], points.pos, points.pos[0]))


@pytest.mark.parametrize(
    ("rows", "type", "message"),
    [
        (torch.zeros(4), "scalar", r"shape \(4,\), but 3 points"),
        (torch.zeros(3, 1), "vector", "a vector in 2D has 2 or 3"),
        (torch.zeros(3, 2), "vectr", "Did you mean 'vector'"),
    ],
)
def test_a_field_must_fit_its_points_and_its_type(rows, type, message):
    with pytest.raises(DataError, match=message):
        Points(torch.zeros(3, 2), None, (3,)).with_field("a", rows, type)


@pytest.mark.parametrize("on_cells", [False, True], ids=["points", "cells"])
@pytest.mark.parametrize("shape", [(4, 3, 1), (3, 4, 3)])
def test_the_edges_of_a_box_join_the_points_or_cells_that_are_one_step_apart(shape, on_cells):
    box = pyvista.ImageData(dimensions=shape).cast_to_structured_grid()
    places = np.array((box.cell_centers() if on_cells else box).points)
    order = np.random.default_rng(0).permutation(len(places))
    pairs = itertools.product(enumerate(places[order]), repeat=2)
    expected = [[a, b] for (a, one), (b, other) in pairs if np.abs(one - other).sum() == 1]
    assert mesh_edges(Mesh(dataset=box, axes=(0, 1, 2), on_cells=on_cells, order=order)).T.tolist() == expected


def test_the_edges_of_a_grid():
    assert grid_edges((2, 2)).T.tolist() == [[0, 1], [0, 2], [1, 0], [1, 3], [2, 0], [2, 3], [3, 1], [3, 2]]
