import math
import shutil

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from eddyform import Clock, Draw, Normalizer
from eddyform.batch.collating import collate
from eddyform.batch.preparation import SetSearch
from eddyform.batch.supernodes import PickSupernodes
from eddyform.core.clock import Interval
from eddyform.datasets.access import DataAccess
from eddyform.datasets.pipeline import Pipeline
from eddyform.datasets.wrappers import PercentFilter, Repeat, Shuffle, Subset
from eddyform.loading.plan import TRAINING, Plan, Stream
from eddyform.upt.flow_dataset import FlowDataset
from eddyform.upt.flow_folder import FlowFolder
from eddyform.upt.sample_pack import BUNDLED_FLOWS, SamplePack
from tests.support.lab import assert_same


def dataset(lab, **keys):
    keys = {"version": "tiny", "global_root": lab.flows, "split_sizes": (4, 0, 3), "input_frames": 2} | keys
    return FlowDataset(access=DataAccess(cache=lab.folder / "cache"), **keys)


def draw(position=0, epoch=0):
    return Draw(0, "test", epoch, position)


def test_a_sample_is_a_window_normalised_by_the_training_cases(lab):
    frames, data = lab.normalised(5), dataset(lab, split="test", input_frames=3)
    assert len(data) == 15
    sample = data.sample(6, draw())
    np.testing.assert_allclose(sample.inputs.values, np.hstack([frames[0], frames[0], frames[1]]), atol=1e-5)
    np.testing.assert_allclose(sample.target, frames[2], atol=1e-5)
    whole = dataset(lab, split="test", input_frames="whole_trajectory").sample(1, draw())
    np.testing.assert_allclose(whole.target, frames[1:].transpose(1, 2, 0), atol=1e-5)


def test_no_norm_means_no_norm(lab):
    np.testing.assert_allclose(dataset(lab, norm=None).sample(0, draw()).target, lab.physical(0)[1])


@pytest.fixture
def own_copy(lab):
    lab.flows = shutil.copytree(original := lab.flows, lab.folder / "data")
    lab.file.write_text(lab.file.read_text().replace(str(original), str(lab.flows)))
    return lab.flows / "tiny"


def test_statistics_are_cached_and_notice_changed_data(lab, own_copy, monkeypatch):
    first = dataset(lab).spec.normalizer
    with monkeypatch.context() as patch:
        patch.setattr(FlowFolder, "frame", None)
        assert dataset(lab).spec.normalizer == first
    file = own_copy / "case_1/00000002_mesh.th"
    torch.save(torch.load(file) * 2, file)
    changed = dataset(lab).spec.normalizer
    assert changed != first
    np.testing.assert_allclose((changed.mean, changed.std), lab.moments())


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize(
    ("damage", "expected"),
    [
        (lambda file: file.unlink(), "00000002_mesh.th is missing"),
        (lambda file: file.write_bytes(file.read_bytes()[:200]), "00000002_mesh.th is not a readable tensor"),
        (lambda file: torch.save(torch.load(file) * math.nan, file), "frame 2 of case_1 holds NaN"),
        (lambda file: torch.save(torch.load(file)[:, :9], file), "frame 2 of case_1 has 9 points"),
        (
            lambda file: torch.save(torch.load(file.with_name("x.th")) + 5, file.with_name("x.th")),
            "case_1 has points outside",
        ),
    ],
)
def test_bad_data_is_named(lab, own_copy, damage, expected, workers):
    damage(own_copy / "case_1/00000002_mesh.th")
    output = lab.train("vars.flows.norm=none", "--num_workers", workers, status=1).output
    assert expected in output and "Traceback" not in output


def test_point_counts_come_in_mirrored_pairs_and_change_with_the_epoch(lab):
    data = dataset(lab, num_input_points=(20, 60), num_query_points=10)
    counts = [[data.sample(0, draw(position, epoch)).count("inputs") for position in range(8)] for epoch in range(2)]
    assert counts[0] != counts[1]
    assert {a + b for row in counts for a, b in zip(row[::2], row[1::2], strict=True)} == {80}


@pytest.mark.parametrize("size", [1, 2, 3])
def test_splitting_undoes_collating(lab, size):
    steps = [SetSearch(radius=50), PickSupernodes(num_supernodes=4)]
    data = Pipeline(dataset(lab, num_query_points=9), steps, edges=["supernodes"])
    samples = [data.sample(index, draw(index)) for index in (0, 6, 12, 18, 1)]
    for number, piece in enumerate(collate(samples).split(size)):
        expected = collate(samples[number * size :][:size])
        for read in (
            lambda b: (b.inputs.pos, b.queries.values, b.target, b.supernodes, b.index, b.seeds, b.conditions),
            lambda b: (b.edges["supernodes"].receivers, b.edges["supernodes"].senders),
        ):
            assert_same(read(piece), read(expected))


@given(value=st.floats(-1e3, 1e3), clamp=st.sampled_from([None, 0, 2.5]))
def test_decoding_undoes_the_log_clamp(value, clamp):
    normalizer = Normalizer((3.0,), (0.5,), clamp, "log")
    assert float(normalizer.decode(normalizer.encode(torch.tensor([value])))) == pytest.approx(
        value, rel=1e-4, abs=1e-5
    )


def test_wrappers():
    indices = list(range(10, 20))
    assert Subset(start_index=2, end_index=5)(indices) == [12, 13, 14]
    assert Subset(indices=[3, 0])(indices) == [13, 10]
    assert PercentFilter(from_percent=0.8)(indices) == [18, 19]
    assert Repeat(min_size=15)(indices) == indices * 2
    assert sorted(shuffled := Shuffle(seed=1)(indices)) == indices != shuffled


def test_the_bundled_sample_is_a_subset_of_the_solver_output(shared):
    pack, source = SamplePack(BUNDLED_FLOWS), FlowFolder(shared / "data/openfoam_flows")
    assert pack.cases == source.cases and BUNDLED_FLOWS.stat().st_size <= 12e6
    for case in pack.cases[::5]:
        rows = [set(map(tuple, torch.cat([s.positions(case), s.frame(case, 39)], 1).tolist())) for s in (pack, source)]
        assert rows[0] < rows[1]


@given(
    size=st.integers(12, 50),
    layout=st.sampled_from([(1, 12), (1, 4), (2, 3), (3, 2), (4, 3)]),
    start=st.integers(0, 7),
    evaluated=st.integers(1, 7),
)
def test_the_plan_is_the_same_under_any_layout_and_from_any_start(size, layout, start, evaluated):
    (ranks, micro), clock = layout, Clock(0, 12, size // 12)
    stream = Stream("e", "test", evaluated, 2, (Interval(updates=3), Interval(samples=50)))

    def loaded(ranks, micro, start):
        found = {}
        for rank in range(ranks):
            plan = Plan(
                seed=1, dataset="d", size=size, ticket_size=micro, streams=[stream], rank=rank, world_size=ranks
            )
            for ticket in plan.tickets(clock.at(start), 9):
                found.setdefault((ticket.stream, ticket.update), []).extend(
                    zip(ticket.indices, ticket.draws, strict=True)
                )
        return {key: sorted(pairs, key=lambda pair: pair[1].position) for key, pairs in found.items()}

    whole = loaded(1, 12, 0)
    assert loaded(ranks, micro, start) == {k: v for k, v in whole.items() if k[1] >= start + (k[0] != TRAINING)}
    assert [update for name, update in whole if name == "e"] == [3, 5, 6, 9]
    assert [index for index, _ in whole["e", 3]] == list(range(evaluated))
    epoch = [index for update in range(size // 12) for index, _ in whole[TRAINING, update]]
    assert len(set(epoch)) == size // 12 * 12
