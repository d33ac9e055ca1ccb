"""Absurd sizes are refused before anything of that size is made."""

import io
import zipfile
from pathlib import Path
from types import SimpleNamespace

import h5py
import numpy as np
import psutil
import pytest

from eddyform.core import limits
from tests.inference.test_predict import MODEL
from tests.support.lab import ROOT, callbacks, cb, updates
from tests.support.simulations import write_particles, write_waves

HUGE = 10**9


@pytest.mark.parametrize(
    "key",
    [
        *("model.latent.dim", "model.latent.depth", "model.encoder.gnn_dim", "model.encoder.enc_depth"),
        *("model.encoder.num_latent_tokens", "model.conditioner.dim", "model.decoder.depth", "trainer.unroll.steps"),
        *("datasets.train.num_input_timesteps", "datasets.train.num_supernodes", "datasets.train.grid_resolution"),
        "prefetch_factor",
    ],
)
def test_the_check_names_the_key_and_its_limit(lab, key):
    output = lab.refused("--check", "trainer.unroll={steps: 2}", f"{key}={HUGE}")
    assert f"{key}: expected" in output and "<= " in output


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("datasets.train.grid_resolution=30000", "grid_resolution: gives 900,000,000 points"),
        (f"datasets.train.dataset_wrappers=[{{kind: repeat, repetitions: {HUGE}}}]", "20,000,000,000 samples"),
        (f"trainer.effective_batch_size={HUGE}", "more than the 20 samples"),
    ],
)
def test_sizes_that_multiply(lab, setting, message):
    assert message in lab.refused(setting)


def test_the_number_of_workers(lab):
    assert "the limit is 1024" in lab.refused("--num_workers", HUGE)


def test_weights_may_take_half_of_the_free_memory(lab, monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=20_000_000))
    assert "model: its weights need more than 0.01 GB" in lab.refused("model.latent.dim=256", "model.latent.depth=1000")
    lab.train(*updates(1))


def test_a_long_run_and_a_long_rollout(lab):
    rare = cb("offline_loss", f"U{HUGE}", dataset_key="test"), cb("best_checkpoint", "U7", metric_key="loss/test/total")
    assert lab.train(*updates(HUGE), "trainer.stop_at_update=1", callbacks(*rare)).yaml("status.yaml")["update"] == 1
    status, output = lab.main("predict", MODEL, write_waves(Path("data")), "--steps", HUGE)
    assert status == 1 and "1,000,000 steps" in output


def write_claims(name, **shapes):
    """A small file whose arrays claim these shapes."""
    if name.endswith(".h5"):
        with h5py.File(name, "w") as file:
            for key, shape in shapes.items():
                file.create_dataset(key, shape, "f4", chunks=True)
        return
    with zipfile.ZipFile(name, "w") as archive:
        for key, shape in shapes.items():
            np.lib.format.write_array_header_1_0(
                header := io.BytesIO(), {"descr": "<f4", "fortran_order": False, "shape": shape}
            )
            archive.writestr(f"{key}.npy", header.getvalue())


@pytest.mark.parametrize("name", ["a.h5", "a.npz"])
@pytest.mark.parametrize(
    ("shapes", "size"),
    [
        ({"pos": (10 * HUGE, 3), "p": (10 * HUGE,)}, "10,000,000,000 points"),
        ({"pos": (50, 2), "p": (HUGE, 50)}, "1,000,000,000 frames"),
        ({"pos": (50, 2), "p": (50, HUGE)}, "1,000,000,000 components"),
    ],
)
def test_a_file_that_claims_an_absurd_size(lab, name, shapes, size):
    write_claims(name, **shapes)
    status, output = lab.main("inspect", name)
    assert status == 1 and name in output and size in output


def test_absurd_particles_and_parameters(lab):
    write_particles(Path("particles"))
    write_claims("particles/train.h5", **{"0/position": (HUGE, 5, 2), "0/particle_type": (5,)})
    assert "1,000,000,000 frames" in lab.main("inspect", "particles")[1]
    write_waves(Path("data/a"), cases=1)
    Path("data/a/parameters.yaml").write_text(f"a: {10**400}")
    status, output = lab.main("inspect", "data")
    assert status == 1 and "parameters.yaml: a is beyond 1.8e308" in output


def test_every_limit_is_documented():
    page = (ROOT / "docs/configuration.md").read_text().partition("## Limits")[2]
    assert [name for name, value in vars(limits).items() if name.isupper() and f"{value:,}" not in page] == []
