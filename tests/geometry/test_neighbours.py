from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from eddyform import Batch, Draw, Points
from eddyform.batch.supernodes import PickSupernodes
from eddyform.geometry.search.neighbours import RadiusSearch


def cloud(*parts):
    return Points(torch.cat(parts), None, tuple(map(len, parts)))


def uniform(count, ndim=2, seed=0):
    return torch.rand(count, ndim, generator=torch.Generator().manual_seed(seed))


@given(
    sizes=st.lists(st.integers(1, 40), min_size=1, max_size=3),
    ndim=st.integers(1, 3),
    radius=st.sampled_from([1e-6, 0.07, 0.3, 5.0]),
    chunk=st.sampled_from([7, 10**6]),
)
def test_the_search_finds_what_brute_force_finds(sizes, ndim, radius, chunk):
    points = cloud(*(uniform(size, ndim, seed) for seed, size in enumerate(sizes)))
    centres = cloud(*(uniform(5, ndim, 10 + seed) * 1.4 - 0.2 for seed in range(len(sizes))))
    near = (centres.pos[:, None] - points.pos).square().sum(dim=2) < radius**2
    expected = (near & (centres.batch_index[:, None] == points.batch_index)).nonzero()
    assert torch.stack(RadiusSearch(radius, max_candidates=chunk)(points, centres), dim=1).equal(expected)


@pytest.mark.parametrize("sorted_by_x", [False, True])
def test_a_cap_takes_a_fair_share_from_each_quadrant(sorted_by_x):
    positions = uniform(512)
    positions = positions[positions[:, 0].argsort()] if sorted_by_x else positions
    _, senders = RadiusSearch(0.5, 128)(cloud(positions), cloud(torch.tensor([[0.5, 0.5]])))
    counts = ((positions[senders] > 0.5).long() * torch.tensor([1, 2])).sum(dim=1).bincount(minlength=4)
    assert counts.sum() == 128
    assert (counts - 32).abs().max() <= 13  # three standard deviations


@pytest.mark.parametrize("selection", ["uniform", "nearest"])
@pytest.mark.parametrize("copies", [1, 3])
def test_a_cap_of_one_without_self_loops_leaves_one_other_point(selection, copies):
    corners = cloud(torch.tensor([[0.0, 0], [0, 1], [1, 0], [1, 1]]).repeat(copies, 1))
    centre_rows = torch.arange(4 * copies)
    receivers, senders = RadiusSearch(1e9, 1, selection, self_loops=False)(corners, corners, centre_rows=centre_rows)
    assert receivers.equal(centre_rows) and (senders != centre_rows).all()


def test_a_centre_always_keeps_itself_and_nearest_keeps_the_nearest():
    points, centre_rows = cloud(uniform(100)), torch.arange(100)
    receivers, senders = RadiusSearch(0.5, 4)(points, points, centre_rows=centre_rows)
    assert (receivers == senders).sum() == 100 and len(senders) == 400
    _, senders = RadiusSearch(0.5, 4, "nearest")(points, points, centre_rows=centre_rows)
    assert senders.view(100, 4).equal(torch.cdist(points.pos, points.pos).topk(4, largest=False).indices.sort().values)


def test_the_subset_depends_on_the_seed_but_not_on_the_batch_or_the_chunks():
    search, a, b = RadiusSearch(0.4, 5), uniform(50, seed=1), uniform(70, seed=2)
    alone = search(cloud(b), cloud(b[:4]), seeds=torch.tensor([9]))[1]
    together = replace(search, max_candidates=11)(cloud(a, b), cloud(a[:4], b[:4]), seeds=torch.tensor([3, 9]))[1]
    assert together[20:].equal(alone + 50)
    assert not search(cloud(b), cloud(b[:4]), seeds=torch.tensor([8]))[1].equal(alone)


@pytest.mark.gpus(1)
@pytest.mark.parametrize("selection", ["uniform", "nearest"])
def test_a_gpu_follows_the_same_rule(selection):
    search, positions = RadiusSearch(0.5, 128, selection), uniform(512)
    on_gpu = search(cloud(positions.cuda()), cloud(positions[:9].cuda()))
    assert torch.stack(on_gpu).cpu().equal(torch.stack(search(cloud(positions), cloud(positions[:9]))))


@given(side=st.integers(2, 12), count=st.integers(1, 12), jitter=st.sampled_from([0, 0.3]), loops=st.booleans())
def test_the_nearest_are_those_of_a_stable_sort_even_where_many_tie(side, count, jitter, loops):
    pos = torch.cartesian_prod(*[torch.arange(float(side))] * 2) + jitter * uniform(side**2)
    squares = (pos[:, None] - pos).square().sum(dim=2) + (0 if loops else 1e9) * torch.eye(len(pos))
    kept = torch.zeros_like(squares, dtype=torch.bool).scatter(1, squares.argsort(stable=True)[:, :count], True)
    found = RadiusSearch(2.5, count, "nearest", self_loops=loops)(
        cloud(pos), cloud(pos), centre_rows=torch.arange(len(pos))
    )
    assert torch.stack(found, dim=1).equal((kept & (squares < 2.5**2)).nonzero())


def supernodes(pos, count, selection):
    points = cloud(pos)
    return PickSupernodes(num_supernodes=count, selection=selection)(
        Batch(points, points, pos), [Draw(0, "", 0, 0)]
    ).supernodes


@given(count=st.integers(1, 40), spare=st.integers(0, 400), ndim=st.integers(1, 3), coarse=st.booleans())
def test_spread_supernodes_are_distinct_even_where_points_coincide(count, spare, ndim, coarse):
    pos = uniform(count + spare, ndim)
    chosen = supernodes(pos.round() if coarse else pos, count, "spread")
    assert len(chosen) == count and chosen.equal(chosen.unique())


def test_spread_supernodes_leave_smaller_gaps_and_follow_the_density():
    pos = uniform(4000)
    spread, drawn = (torch.cdist(pos, pos[supernodes(pos, 200, how)]).amin(dim=1) for how in ("spread", "uniform"))
    assert spread.square().mean() < 0.7 * drawn.square().mean()  # a square lattice has 0.52
    assert int((pos[supernodes(pos**2, 200, "spread"), 0] < 0.5).sum()) == pytest.approx(100, abs=10)
