import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from eddyform.core.errors import SettingError
from eddyform.datasets.digests import case_digests, cases_among
from eddyform.datasets.fitting.spec import fit_spec
from eddyform.datasets.splits import Past, split_cases
from eddyform.fields.types import Field
from eddyform.sources.cases import ManifestSplits
from eddyform.sources.survey.cases import survey
from tests.support.studies import LINE, Study, noise


def held_out(splits):
    return [*splits["valid"], *splits["test"]]


def digests(source, cases):
    summaries = survey(source, cases, None)
    return case_digests(source, summaries, fit_spec(source, summaries, None, None))


@pytest.mark.parametrize("sizes", [None, (8, 1, 1), (0.8, 0.1, 0.1)])
def test_a_split_is_the_order_of_the_cases_or_their_shuffle(sizes):
    source = Study(speed=range(10))
    assert split_cases(source, sizes, None) == {"train": source.cases[:8], "valid": ["c8"], "test": ["c9"]}
    random.Random(3).shuffle(shuffled := list(source.cases))
    assert split_cases(source, sizes, 3) == {"train": shuffled[:8], "valid": shuffled[8:9], "test": shuffled[9:]}
    assert split_cases(source, (2, 1, 3), 3) == {"train": shuffled[:2], "valid": shuffled[2:3], "test": shuffled[3:6]}


@pytest.mark.parametrize(("count", "sizes"), [(1, [1, 0, 0]), (2, [1, 0, 1]), (3, [1, 1, 1]), (4, [2, 1, 1])])
def test_few_cases(count, sizes):
    assert list(map(len, split_cases(Study(speed=range(count)), None, 0).values())) == sizes


@pytest.mark.parametrize("rounding", [0, 1e-7])
def test_copies_stay_together(rounding):
    frames = noise(10).repeat(2, axis=0)
    frames[1::2] += rounding
    source = Study(frames, speed=np.arange(10).repeat(2))
    for seed in (None, 0, 1, 2):
        for cases in split_cases(source, None, seed).values():
            assert len(cases) == 2 * len({int(case[1:]) // 2 for case in cases}) > 0


def test_a_copy_that_the_files_hold_out_is_not_scored(caplog):
    frames = noise(5)
    frames[4] = frames[0]
    source = Study(frames)
    source.splits = {"train": source.cases[:3], "test": source.cases[3:]}
    assert split_cases(source, None, None) == {"train": source.cases[:3], "test": ["c3"]}
    assert "not scoring c4" in caplog.text


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.integers(3, 25), st.integers(0, 12), st.integers(0, 5), st.sampled_from([None, (0.5, 0.2, 0.3)]))
def test_what_has_trained_the_weights_is_never_held_out_under_any_name(count, added, seed, sizes):
    frames = noise(count + added, channels=2)
    first = Study(frames[:count, ..., :1])
    trained = split_cases(first, sizes, 0)["train"]
    order = np.random.default_rng(seed).permutation(count + added)
    grown = Study(frames[order], fields=("p", "T"))
    splits = split_cases(grown, sizes, seed, past=Past(trained_on=[digests(first, trained)]))
    assert not {f"c{order[int(case[1:])]}" for case in held_out(splits)} & set(trained)
    assert splits["test"] and sorted([*splits["train"], *held_out(splits)]) == sorted(grown.cases)


def test_training_gets_a_share_of_few_new_cases():
    source = Study(noise(50))
    splits = split_cases(source, None, 0, past=Past(trained_on=[digests(source, source.cases[:42])]))
    assert len(held_out(splits)) == 4


def test_cases_that_share_only_some_fields_or_only_their_values_are_not_the_same():
    frames = noise(2, channels=2)
    frames[1, ..., 0] = frames[0, ..., 0]
    source = Study(frames, fields=("U", "T"))
    known = [digests(source, ["c0"])]
    assert cases_among(source, survey(source, source.cases, None), known) == {"c0"}
    larger = Study(frames, fields=("U", "T"), positions=[2 * LINE] * 2)
    assert not cases_among(larger, survey(larger, larger.cases, None), known)


@settings(max_examples=20, derandomize=True, deadline=None)
@given(st.integers(0, 100), st.sampled_from([None, 1]), st.integers(0, 9))
def test_a_run_that_goes_on_keeps_its_splits_however_they_were_drawn(draw, seed, added):
    names = np.random.default_rng(draw).permutation(Study(noise(20)).cases).tolist()
    earlier = dict(zip(names, ["train"] * 16 + ["valid"] * 2 + ["test"] * 2, strict=True))
    source = Study(noise(20 + added))
    source.splits = ManifestSplits(train=source.cases[:10], test=source.cases[10:])
    splits = split_cases(source, None, seed, past=Past(splits=earlier))
    assert {name: split for split, cases in splits.items() for name in cases if name in earlier} == earlier


def test_the_highest_value_of_a_category_stays_in_training():
    frames = noise(6, frames=2, channels=2)
    frames[..., 1] = np.array([1, 1, 1, 2, 1, 1])[:, None, None]
    source = Study(frames, ("p", Field("material", ("material",), "category")))
    for seed in range(5):
        splits = split_cases(source, (3, 1, 2), seed)
        assert "c3" in splits["train"] and list(map(len, splits.values())) == [3, 1, 2]


def test_a_damaged_case_does_not_stop_the_split():
    assert list(map(len, split_cases(Study(speed=[0, 1, np.nan, 3, 4, 5]), None, 0).values())) == [4, 1, 1]


def test_only_a_manifest_gives_way_to_a_seed(caplog):
    source = Study(speed=range(10))
    shuffled = split_cases(source, None, 1)
    source.splits = {"train": source.cases[:5], "test": source.cases[5:]}
    with pytest.raises(SettingError, match="split_seed: study has splits of its own"):
        split_cases(source, None, 1)
    source.splits = ManifestSplits(source.splits)
    assert split_cases(source, None, None) == source.splits and not caplog.text
    assert split_cases(source, None, 1) == shuffled and "manifest" in caplog.text


@given(st.integers(0, 100))
def test_the_load_steps_of_one_job_stay_in_one_split(seed):
    class Steps(Study):
        def __init__(self):
            super().__init__(step=[1, 2] * 10)
            self.cases = [f"job{number // 2}_step{number % 2 + 1}" for number in range(20)]

        def _as_stored(self, case):
            return f"c{self.cases.index(case)}" if case in self.cases else case

        def num_frames(self, case):
            return 1

        def positions(self, case):
            return super().positions(self._as_stored(case))

        def frame(self, case, step):
            return super().frame(self._as_stored(case), step)

        def parameters_at(self, case, step):
            return super().parameters_at(self._as_stored(case), step)

    splits = split_cases(Steps(), (0.6, 0.15, 0.25), seed)
    jobs = [{case.partition("_")[0] for case in cases} for cases in splits.values()]
    assert sum(map(len, jobs)) == 10 and sum(map(len, splits.values())) == 20
