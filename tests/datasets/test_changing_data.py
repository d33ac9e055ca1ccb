"""Data that vanishes, is cut short or changes while a run uses it, and data that is copied to a node first."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from eddyform import Callback
from eddyform.sources.formats.stored_arrays import StoredArray
from tests.support.lab import assert_same, callbacks, cb, put, updates
from tests.support.simulations import GNS, local_upt, on_particles, on_waves, write_particles, write_waves

AUTO = ("--resume", "auto")


class Tamper(Callback):
    """After update 2, does something to the files that match ``pattern``."""

    takes_interval = "no"

    def __init__(self, *, pattern: str, how: str):
        self.pattern, self.how = pattern, how

    def after_update(self, ctx):
        ctx.world.any([False])
        for file in Path().glob(self.pattern) if ctx.clock.update == 2 and ctx.world.is_main else ():
            {"remove": os.remove, "cut": lambda file: os.truncate(file, 128), "touch": Path.touch}[self.how](file)
        ctx.world.any([False])


def tampering(pattern, how):
    return cb(f"{__name__}.Tamper", pattern=pattern, how=how)


def write_large_cases(suffix):
    """Large enough that no reader takes an array in whole."""
    for number in range(5):
        rng = np.random.default_rng(number)
        arrays = {"pos": rng.random((300, 2)), "p": rng.random((40, 300)), "wall": rng.random(300), "speed": 1 + number}
        (folder := Path(f"data/case_{number}")).mkdir(parents=True)
        if suffix == "npy":
            for name, values in arrays.items():
                np.save(folder / name, values)
        elif suffix == "pt":
            torch.save({name: torch.tensor(values) for name, values in arrays.items()}, folder / "all.pt")
        else:
            np.savez(folder / "all", **arrays)


@pytest.mark.parametrize(
    ("form", "pattern", "how"),
    [
        ("pack", "data/cases/*/frames.npy", "cut"),
        ("pack", "data/cases/*/frames.npy", "remove"),
        ("npy", "data/*/p.npy", "cut"),
        ("npz", "data/*/*", "cut"),
        ("pt", "data/*/*", "cut"),
    ],
)
def test_a_run_that_loses_its_data_saves_first_and_resumes_exactly(lab, form, pattern, how):
    write_large_cases(form)
    if form == "pack":
        assert lab.main("convert", Path("data").rename("source"), "data", "--workers", 1)[0] == 0
    shutil.copytree("data", "backup")
    arguments = [*on_waves("data", local_upt()), "trainer.max_updates=12", callbacks()]
    unbroken = lab.train(*arguments)
    # In a process of its own, which SIGBUS would end.
    failed = lab.train_in_processes(*arguments, callbacks(tampering(pattern, how)), ranks=1, id="a", status=1)
    assert "is saved as 'latest'" in failed.output and "error: " in failed.output and "Traceback" not in failed.output
    shutil.copytree("backup", "data", dirs_exist_ok=True)
    assert_same(lab.train(*arguments, *AUTO, id="a").weights(), unbroken.weights())


@pytest.mark.parametrize(
    ("pattern", "scores"),
    [("tiny/case_0/*_mesh.th", []), ("tiny/case_4/00000005_mesh.th", [cb("offline_loss", "U3", dataset_key="test")])],
    ids=["training", "evaluation"],
)
def test_when_one_rank_loses_its_data_the_first_saves(lab, pattern, scores):
    shutil.copytree(lab.flows / "tiny", "tiny")
    arguments = ["vars.flows.global_root=.", *updates(5)]
    failed = lab.train_in_processes(*arguments, callbacks(*scores, tampering(pattern, "remove")), id="a", status=1)
    assert failed.tags() == {"latest"} and "Traceback" not in failed.output
    assert all(f"[rank {rank}] error" in failed.output for rank in (0, 1)) and failed.output.count("is missing") == 2
    shutil.copytree(lab.flows / "tiny", "tiny", dirs_exist_ok=True)
    resumed = lab.train_in_processes(*arguments, callbacks(*scores), *AUTO, id="a")
    assert_same(resumed.weights(), lab.train_in_processes(*arguments, callbacks(*scores)).weights())


@pytest.mark.parametrize("kind", ["simulation", "particles", "upt"])
def test_a_change_is_pointed_out_once(lab, kind):
    if kind == "simulation":
        arguments, pattern = on_waves(write_waves(Path("data")), local_upt()), "data/case_[12].npz"
    elif kind == "particles":
        write_particles(Path("data"))
        arguments, pattern = on_particles("data", GNS), "data/train.h5"
    else:
        shutil.copytree(lab.flows / "tiny", "tiny")
        arguments, pattern = ["vars.flows.global_root=."], "tiny/case_1/00000003_mesh.th"
    assert "has changed" not in lab.train(*arguments).output
    assert lab.train(*arguments, callbacks(tampering(pattern, "touch"))).output.count("has changed since") == 1


@given(data=st.data(), shape=st.lists(st.integers(1, 4), max_size=3), order=st.sampled_from("CF"))
def test_a_stored_array_is_indexed_like_numpys(tmp_path_factory, data, shape, order):
    values = np.arange(np.prod(shape), dtype=">i2").reshape(shape).copy(order)
    np.save(file := tmp_path_factory.getbasetemp() / "stored.npy", values)
    picks = [data.draw(st.integers(-size, size - 1) | st.just(slice(None)) | st.slices(size)) for size in shape]
    index = tuple(picks[: data.draw(st.integers(0, len(picks)))])
    np.testing.assert_array_equal(StoredArray(file)[index], values[index], strict=False)
    assert StoredArray(file)[index].shape == values[index].shape


def copies():
    return [path for path in Path("scratch/simulation_dataset").glob("*") if path.is_dir()]


def test_simulations_are_copied_to_the_node_once_and_again_when_they_change(lab):
    arguments = on_waves(write_waves(Path("data")), local_upt())
    Path("data/parameters.csv").write_text("case,angle\n" + "\n".join(f"case_{n},{n}" for n in range(5)))
    expected = lab.train(*arguments).weights()
    Path("static_config.yaml").write_text("local_dataset_path: scratch")
    assert lab.train(*arguments, "--testrun").status == 0 and not copies()
    assert "copying" in lab.train_in_processes(*arguments).output and len(copies()) == 1
    shutil.copytree("data", "backup")
    staged = lab.train(*arguments, callbacks(tampering("data/*", "remove")))
    assert "copying" not in staged.output and "warning" not in staged.output
    assert_same(staged.weights(), expected)

    shutil.copytree("backup", "data", dirs_exist_ok=True)
    Path("data/parameters.csv").write_text("case,angle\n" + "\n".join(f"case_{n},{n * n}" for n in range(5)))
    assert lab.train(*arguments).results != staged.results and len(copies()) == 2


def test_particles_are_copied_too_and_a_copy_that_fails_names_a_remedy_that_works(lab):
    write_particles(Path("data"))
    arguments = [*on_particles("data", GNS), put("datasets", {"train": {"kind": "simulation_dataset", "path": "data"}})]
    Path("static_config.yaml").write_text("local_dataset_path: scratch")
    weights = lab.train(*arguments).weights()
    assert len(list(copies()[0].rglob("*.h5"))) == 3
    Path("static_config.yaml").write_text("local_dataset_path: tiny.yaml")
    remedy = "data_source_modes: {simulation_dataset: global}"
    assert remedy in lab.train(*arguments, status=1).output
    Path("static_config.yaml").write_text(f"local_dataset_path: tiny.yaml\n{remedy}")
    assert_same(lab.train(*arguments).weights(), weights)
