"""Drawing a few points of a large mesh, and keeping what is slow to read."""

import gc
import pickle
import tempfile
import tracemalloc

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from eddyform import Draw
from eddyform.cases import cache
from eddyform.cases.cache import SpillCache
from eddyform.core.draws import draw_other_rows, draw_rows, draw_weighted_rows
from eddyform.loading.feed import Delivery
from eddyform.sources.formats import packed
from eddyform.sources.opening import open_source
from eddyform.sources.rows import take
from eddyform.sources.source import SourceView
from tests.support.lab import assert_same
from tests.support.simulations import write_waves
from tests.support.upt_files import dataset_of

SEEDS = st.integers(0, 2**63 - 1)


@given(cases=st.lists(st.tuples(st.integers(1, 3000), st.integers(1, 400)), min_size=1, max_size=4), seed=SEEDS)
def test_drawn_rows_are_distinct_and_do_not_depend_on_the_batch(cases, seed):
    sizes, counts = zip(*cases, strict=True)
    draws = [Draw(seed, "train", 0, position) for position in range(len(cases))]
    for rows, size, count, draw in zip(draw_rows(sizes, counts, draws, "x"), sizes, counts, draws, strict=True):
        assert len(set(rows.tolist()) & set(range(size))) == len(rows) == min(size, count)
        assert_same(rows, draw_rows([size], [count], [draw], "x")[0])
        assert count < size or rows.tolist() == list(range(size))
        others = draw_other_rows(size, rows, 50, draw, "y").tolist()
        assert len(set(others) & set(range(size)) - set(rows.tolist())) == len(others) == min(50, size - len(rows))


@pytest.mark.parametrize(("size", "count"), [(10, 7), (100, 3), (64, 16), (1000, 333)])
def test_every_row_has_the_same_chance(size, count):
    draws = [Draw(0, "train", 0, position) for position in range(4000)]
    hits = torch.cat(draw_rows([size] * 4000, [count] * 4000, draws, "x")).bincount(minlength=size)
    chance = count / size
    assert (hits - 4000 * chance).abs().max() < 4.5 * (4000 * chance * (1 - chance)) ** 0.5


def test_drawn_rows_do_not_fall_in_step_with_a_grid():
    """Each run is one row of a grid, so a plain stride would give one column."""
    draws = [Draw(0, "train", 0, position) for position in range(200)]
    columns = [len((rows % 64).unique()) for rows in draw_rows([64 * 64] * 200, [64] * 200, draws, "x")]
    assert np.mean(columns) == pytest.approx(64 * (1 - (63 / 64) ** 64), rel=0.03) and min(columns) > 25


def test_weighted_rows_follow_their_weights():
    weights = torch.tensor([1.0, 0, 3, 4, 0, 2])
    orders = torch.stack([draw_weighted_rows(weights, 6, Draw(0, "", 0, n), "x") for n in range(3000)])
    assert orders.shape == (3000, 4)
    np.testing.assert_allclose(orders[:, 0].bincount(minlength=6) / 3000, weights / 10, atol=0.03)


def test_the_rows_of_a_huge_table_do_not_overflow():
    (rows,) = draw_rows([4 * 10**9], [100_000], [Draw(0, "", 0, 0)], "x")
    assert rows.min() >= 0 and rows.max() < 4 * 10**9 and len(rows.unique()) == 100_000


@pytest.fixture
def large(lab):
    """Two cases of 300,000 points, as files and as a pack."""
    rng = np.random.default_rng(0)
    (lab.folder / "files").mkdir()
    for number in range(2):
        arrays = {"pos": rng.random((300_000, 3), np.float32), "u": rng.random((3, 300_000, 3), np.float32)}
        np.savez(lab.folder / f"files/case_{number}.npz", **arrays)
    assert lab.main("convert", "files", "pack", "--workers", 1)[0] == 0
    return lab.folder


def test_a_sample_of_a_pack_is_that_of_the_files_and_reads_only_its_rows(large):
    keys = {"kind": "simulation_dataset", "split": "all", "num_input_points": 200, "num_query_points": 100}
    files, pack = (dataset_of(keys | {"path": str(large / name)}, large) for name in ("files", "pack"))
    expected = files.sample(3, Draw(0, "train", 1, 2))
    tracemalloc.start()
    found = pack.sample(3, Draw(0, "train", 1, 2))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert_same(*([each.target, each.inputs.pos, each.inputs.values, each.queries.pos] for each in (found, expected)))
    assert peak < 300_000 * 3 * 4 / 2  # half of one frame


def test_a_view_that_changes_its_frames_changes_their_rows_too(large):
    class Doubled(SourceView):
        def frame(self, case, step):
            return 2 * super().frame(case, step)

    source, rows = open_source(large / "pack", None), torch.tensor([7, 299_999, 0])
    assert len(source.positions("case_1")) > packed._MOST_ROWS_READ_WHOLE
    stored = torch.from_numpy(np.load(large / "files/case_1.npz")["u"][2])[rows]
    assert_same(
        [take(view(source).frame_rows("case_1", 2), rows) for view in (SourceView, Doubled)], [stored, 2 * stored]
    )


@pytest.mark.parametrize(("share_of_disk", "made"), [(0.25, [0, 1, 2, 0]), (-1.0, [0, 1, 2, 1, 2, 0, 1, 2])])
def test_what_memory_has_no_room_for_goes_to_files_that_workers_share(tmp_path, monkeypatch, share_of_disk, made):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(cache, "_SLOW_SECONDS", 0)
    monkeypatch.setattr(cache, "_SHARE_OF_FREE_DISK", share_of_disk)
    keep, calls = SpillCache(most_bytes=40), []
    # A worker has a memory of its own, so it makes the first value again.
    for asking in (keep, keep, pickle.loads(pickle.dumps(keep))):
        for key in range(3):
            value = asking.get(key, lambda key=key: calls.append(key) or {"values": torch.full((10,), key + 0.5)})
            assert value["values"].tolist() == [key + 0.5] * 10
    assert calls == made
    del keep, asking
    gc.collect()
    assert not list(tmp_path.iterdir())


def test_a_dataset_can_be_sent_to_a_spawned_worker(lab):
    node = {"kind": "simulation_dataset", "path": str(write_waves(lab.folder / "waves")), "num_input_points": 9}
    dataset, draw = dataset_of(node | {"layout": {"types": {"wall": "scalar"}}}, lab.folder), Draw(0, "train", 0, 0)
    expected = dataset.sample(1, draw)
    assert_same(pickle.loads(pickle.dumps(dataset)).sample(1, draw).target, expected.target)


def test_a_parcel_holds_all_but_the_large_and_the_odd_tensors():
    small, large, turned = torch.arange(5), torch.rand(100_000), torch.rand(3, 4).T
    content = {"twice": [small, small], "large": large, "turned": turned, "half": torch.ones(2, dtype=torch.bfloat16)}
    rebuild, (inline, apart) = Delivery(None, content).__reduce__()
    found = rebuild(inline, apart).content
    assert_same(found, content)
    assert len(apart) == 3 and found["twice"][0] is found["twice"][1] and found["turned"].stride() == turned.stride()
