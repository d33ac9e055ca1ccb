"""kappadata's sample wrappers and repeated sampling."""

from collections import Counter
from pathlib import Path

import pytest
import torch
from kappadata.datasets import KDDataset, KDWrapper

from tests.support.lab import assert_same, callbacks, cb, put, scaling, updates
from tests.support.simulations import local_upt, on_waves, write_waves

NOISE = {"kind": "x_transform_wrapper", "transform": {"kind": "kd_additive_gaussian_noise", "std": 0.5}}
SAVED = callbacks(cb("offline_pred", "U1", dataset_key="train"))


class Ramp(KDDataset):
    def __len__(self):
        return 4

    def getitem_x(self, idx, ctx=None):
        return torch.full((5, 1), float(idx))

    def getitem_mesh_pos(self, idx, ctx=None):
        return torch.arange(10.0).reshape(5, 2)

    def getitem_target(self, idx, ctx=None):
        return self.getitem_x(idx) + 1


class Shift(KDWrapper):
    """Adds ``by`` to x, and multiplies the target by it."""

    def __init__(self, dataset, by: float):
        super().__init__(dataset)
        self.by = by

    def getitem_x(self, idx, ctx=None):
        return self.dataset.getitem_x(idx, ctx) + self.by

    def getitem_target(self, idx, ctx=None):
        return self.dataset.getitem_target(idx, ctx) * self.by


def seen(lab, dataset, *wrappers):
    """The inputs and the targets of all samples, by a model that returns its newest frame."""
    run = lab.train(*dataset, scaling(1.0), *updates(1), SAVED, put("datasets.train.sample_wrappers", wrappers))
    return [torch.cat(run.load("pred/*")[name]) for name in ("prediction", "target")]


@pytest.mark.parametrize(
    "dataset", [[], [put("datasets", {"train": {"kind": f"{__name__}.Ramp"}})]], ids=["ours", "kd"]
)
def test_wrappers_change_the_inputs_and_the_target_in_their_order(lab, dataset):
    x, target = seen(lab, dataset)
    shift = {"kind": f"{__name__}.Shift", "by": 2}
    assert_same(seen(lab, dataset, shift), [x + 2, target * 2])
    noisy, same_target = seen(lab, dataset, NOISE)
    assert 0.1 < float((noisy - x).std()) < 0.6 and torch.equal(same_target, target)
    assert_same(seen(lab, dataset, NOISE, shift)[0], noisy + 2)


def test_a_random_transform_resumes_exactly_with_other_workers(lab):
    noisy = put("datasets.train.sample_wrappers", [NOISE])
    lab.train(noisy, "trainer.stop_at_update=3", id="a")
    resumed = lab.train(noisy, "--resume", "auto", "--num_workers", 2, id="a")
    assert_same(resumed.weights(), lab.train(noisy).weights())
    assert resumed.results != lab.train().results


def test_mistakes_in_wrappers(lab):
    def wrapped(node):
        return put("datasets.train.sample_wrappers", [node])

    assert "Did you mean 'x_transform_wrapper'" in lab.refused(wrapped(NOISE | {"kind": "x_transfrom"}))
    assert "sample_wrappers[0]: kappadata refuses" in lab.refused(wrapped(NOISE | {"transform": {"kind": "nois"}}))
    steady = on_waves(write_waves(Path("data"), frames=1), local_upt(), steady=True)
    assert "steady data has no input frames" in lab.refused(*steady, wrapped(NOISE))


def test_num_repeats_takes_fewer_samples_more_often_with_fresh_draws(lab):
    line = {"kind": "tests.support.kinds.Line", "size": 20, "log": "reads"}
    arguments = [put("datasets", {"train": line}), scaling(1.0), "trainer.main_sampler_kwargs={num_repeats: 2}"]
    lab.train(*arguments)
    reads = [tuple(map(int, line.split())) for line in Path("reads").read_text().splitlines()]
    for epoch in (0, 1):
        positions, indices = zip(*(read[1:] for read in reads if read[0] == epoch), strict=True)
        assert positions == tuple(range(20)) and indices[::2] == indices[1::2]
        assert set(Counter(indices).values()) == {2}
    assert {read[2] for read in reads[:20]} != {read[2] for read in reads[20:]}
    assert "set shuffle: true" in lab.refused(*arguments, "trainer.main_sampler_kwargs.shuffle=false")
