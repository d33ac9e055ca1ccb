"""Drawing a few points of a large mesh, and keeping what is slow to read."""

import gc
import pickle
import tempfile
import tracemalloc

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from eddyform import Draw
from eddyform.core.shuffling import leading_rows_in_turn
from eddyform.core.twister import twister_numbers
from eddyform.loading import parcels
from eddyform.sources import keeping
from eddyform.sources.formats import packed
from eddyform.sources.keeping import Keep
from eddyform.sources.opening import open_source
from eddyform.sources.rows import take
from eddyform.sources.source import SourceView
from tests.support.lab import assert_same
from tests.support.simulations import write_waves
from tests.support.upt_files import dataset_of

SEEDS = st.integers(0, 2**63 - 1)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(size=st.integers(1, 30_000), shares=st.lists(st.floats(0, 0.06), min_size=1, max_size=3), seed=SEEDS)
def test_the_leading_rows_are_those_of_torchs_permutations(size, shares, seed):
    counts, generator = [int(size * share) for share in shares], torch.Generator().manual_seed(seed)
    expected = [torch.randperm(size, generator=generator)[:count] for count in counts]
    assert_same(leading_rows_in_turn(size, counts, seed), expected)


def test_the_second_permutation_of_a_large_mesh_is_torchs():
    generator = torch.Generator().manual_seed(2**40 + 7)
    expected = [torch.randperm(1_200_003, generator=generator)[:count] for count in (5000, 3000)]
    assert_same(leading_rows_in_turn(1_200_003, (5000, 3000), 2**40 + 7), expected)


@settings(max_examples=10, deadline=None, derandomize=True)
@given(skipped=st.integers(500_000, 5_000_000), seed=SEEDS)
def test_a_jump_lands_where_the_steps_do(skipped, seed):
    stepped = np.random.RandomState(seed % 2**32).randint(0, 2**32, skipped + 700, dtype=np.uint32)
    assert (twister_numbers(seed, skipped, 700) == stepped[skipped:]).all()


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
    monkeypatch.setattr(keeping, "_SLOW_SECONDS", 0)
    monkeypatch.setattr(keeping, "_SHARE_OF_FREE_DISK", share_of_disk)
    keep, calls = Keep(most_bytes=40), []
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
    inline, apart = parcels.packed(content)
    found = parcels.unpacked(inline, apart)
    assert_same(found, content)
    assert len(apart) == 3 and found["twice"][0] is found["twice"][1] and found["turned"].stride() == turned.stride()
