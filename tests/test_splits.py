import itertools
import random
import time
from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial import Delaunay

from eddyform.core.errors import SettingError
from eddyform.datasets.interior import spare_first
from eddyform.datasets.splits import split_cases
from eddyform.fields.types import Field
from eddyform.sources.case_content import Content
from eddyform.sources.cases import ManifestSplits
from eddyform.sources.survey import survey
from tests.studies import Study, column, noise


def inside(source, seed=0, sizes=None):
    splits = split_cases(source, sizes, seed, interior=True)
    return splits, [*splits["valid"], *splits["test"]]


def test_run_files_without_the_key_keep_their_split():
    source = Study(speed=range(10))
    assert split_cases(source, None, None) == {"train": source.cases[:8], "valid": ["c8"], "test": ["c9"]}
    random.Random(3).shuffle(shuffled := list(source.cases))
    assert split_cases(source, None, 3) == {"train": shuffled[:8], "valid": shuffled[8:9], "test": shuffled[9:]}
    assert inside(Study(noise(10)), 3)[0] == split_cases(source, None, 3)


@pytest.mark.parametrize("dimensions", [1, 2, 3, 6])
def test_held_out_cases_lie_inside_the_training_cases(dimensions):
    table = np.random.default_rng(dimensions).random((40, dimensions)) * 10.0 ** np.arange(dimensions)
    source, drawn = Study(**{f"a{axis}": values for axis, values in enumerate(table.T)}), set()
    for seed in range(4):
        splits, held_out = inside(source, seed)
        assert list(map(len, splits.values())) == [32, 4, 4] and {*splits["train"], *held_out} == set(source.cases)
        ours, theirs = (table[[int(case[1:]) for case in cases]] for cases in (splits["train"], held_out))
        assert (ours.min(axis=0) < theirs).all() and (theirs < ours.max(axis=0)).all()
        assert dimensions not in (2, 3) or (Delaunay(ours).find_simplex(theirs) >= 0).all()
        drawn.add(tuple(held_out))
    assert len(drawn) == 4 and inside(source, 3)[0] == splits


def test_a_factorial_design_gives_up_its_middle_first_and_its_corners_last():
    a, b = np.array(list(itertools.product([1, 2, 3], [10, 20, 30]))).T
    source = Study(a=a, b=b, twice_a=2 * a, constant=[5] * 9)
    for seed in range(5):
        assert inside(source, seed)[0]["test"] == ["c4"]
        assert sorted(inside(source, seed, (4, 2, 3))[0]["train"]) == ["c0", "c2", "c6", "c8"]


@pytest.mark.parametrize(("count", "sizes"), [(1, [1, 0, 0]), (2, [1, 0, 1]), (3, [2, 0, 1]), (4, [2, 1, 1])])
def test_with_few_cases_the_valid_set_gives_way_before_the_edge(count, sizes):
    splits, _ = inside(Study(speed=range(count)))
    assert list(map(len, splits.values())) == sizes
    assert count < 3 or {"c0", f"c{count - 1}"} == set(splits["train"])


def test_stated_sizes_are_kept():
    assert list(map(len, inside(Study(speed=range(3)), sizes=(1, 1, 1))[0].values())) == [1, 1, 1]
    splits, held_out = inside(Study(speed=range(20)), sizes=(2, 1, 3))
    assert sorted(splits["train"]) == ["c0", "c19"] and len(held_out) == 4


def test_duplicates_stay_together():
    source = Study(noise(10).repeat(2, axis=0))
    for seed in range(5):
        for cases in inside(source, seed)[0].values():
            assert len(cases) == 2 * len({int(case[1:]) // 2 for case in cases}) > 0


def test_the_extremes_of_schedules_and_of_categories_stay_in_training():
    frames = noise(6, frames=2, channels=2)
    frames[..., 1] = np.array([1, 1, 1, 2, 1, 1])[:, None, None]
    fields = ("p", Field("material", ("material",), "category"))
    source = Study(frames, fields, wind=[[0, 0], [1, 1], [2, -9], [3, 3], [4, 4], [5, 5]])
    for seed in range(5):
        assert sorted(inside(source, seed, (3, 1, 2))[0]["train"]) == ["c2", "c3", "c5"]


def test_a_damaged_case_does_not_stop_the_split():
    source = Study(speed=[0, 1, np.nan, 3, 4, 5])
    assert {0, 5} <= set(column(source, "speed", inside(source)[0]["train"]))


def test_ten_thousand_cases_are_split_quickly():
    (one,) = survey(Study(a=[0]), ["c0"], None)
    cases = [
        replace(one, name=str(at), parameters=dict(zip("abcd", row, strict=True)), content=Content(positions=str(at)))
        for at, row in enumerate(np.random.default_rng(0).random((10_000, 4)).tolist())
    ]
    start = time.process_time()
    assert len(spare_first(cases, [])[1]) == 8 and time.process_time() - start < 5


def test_only_a_manifest_gives_way_to_a_seed(caplog):
    source = Study(speed=range(10))
    shuffled = split_cases(source, None, 1)
    source.splits = {"train": source.cases[:5], "test": source.cases[5:]}
    for key, seed in (("split_seed", 1), ("hold_out", None)):
        with pytest.raises(SettingError, match=f"{key}: study has splits of its own"):
            split_cases(source, None, seed, interior=seed is None)
    source.splits = ManifestSplits(source.splits)
    assert split_cases(source, None, None) == source.splits and not caplog.text
    assert split_cases(source, None, 1) == shuffled and "manifest" in caplog.text
