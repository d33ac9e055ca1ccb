"""A pack, a stopped run and an export of format version 2, which stand for what users have on their disks.

Never write ``tests/fixtures/version2`` again. Its run file names a model of this module, so that must stay as it is.
"""

import shutil

import numpy as np
import pytest
import torch
from torch import nn

import eddyform
from eddyform import Needs
from eddyform.sources.opening import open_source
from tests.support.lab import ROOT, Run, assert_close

STORED = ROOT / "tests/fixtures/version2"


class Stored(nn.Module):
    """Reads all that the preparation gives: a category, edges, supernodes and a further region."""

    needs = Needs(edges=("supernodes",), supernodes=True)

    def __init__(self, *, spec):
        super().__init__()
        self.pool, self.volume = nn.Linear(spec.input_dim, 4), nn.Linear(4 + spec.input_dim, spec.output_dim)
        self.wall = nn.Linear(4 + spec.ndim, spec.regions["wall"].output_dim)

    def forward(self, batch):
        senders, queries, wall = batch.edges["supernodes"].senders, batch.queries, batch.regions["wall"]
        messages = self.pool(batch.inputs.channels[senders]).tanh()
        whole = messages.new_zeros(len(batch), 4).index_add(0, batch.inputs.batch_index[senders], messages) / 10
        return {
            "queries": self.volume(torch.cat([whole[queries.batch_index], queries.channels], dim=1)),
            "wall": self.wall(torch.cat([whole[wall.batch_index], wall.pos / 200], dim=1)),
        }


def test_the_pack_has_its_types_and_regions():
    pack = open_source(STORED / "pack")
    types = {each.name: each.type for each in pack.fields}
    assert types == {"stress": "symmetric_tensor", "zone": "category"}
    x, y = pack.positions("b").T
    assert_close(pack.frame("b", 0)[:, :3], 2 * torch.stack([x * x, y * y, x * y], dim=1))
    wall = pack.regions["wall"]
    assert wall.role == "wall" and wall.channels == ("p",)
    assert_close(wall.frame("b", 0)[:, 0], 2 * wall.positions("b")[:, 0])


@pytest.mark.usefixtures("released_draws")
def test_the_stopped_run_ends_as_the_unbroken_one_did(lab):
    shutil.copytree(STORED, lab.folder, dirs_exist_ok=True)
    shutil.copytree(STORED / "stopped", lab.run("old").root)
    status, output = lab.main("train", "--hp", "run.yaml", "--stage_id", "old", "--resume", "auto", "--accelerator=cpu")
    assert status == 0 and "at update 3" in output, output
    run, expected = Run(lab.run("old").root), torch.load("final.th", weights_only=True)
    assert_close(run.weights(), expected["weights"])
    assert run.curve("loss/test/total") == pytest.approx(expected["curve"], rel=1e-4)


@pytest.mark.usefixtures("released_draws")
def test_the_export_predicts_what_it_did():
    model = eddyform.load(STORED / "model.safetensors", trust_code=True)
    stored = dict(np.load(STORED / "prediction.npz"))
    found = model.predict(stored["positions"], {name: stored[name] for name in model.input_fields})
    assert found.pop("doubtful") == 1  # its points reach beyond those of the training cases
    assert set(found) == {"stress", "wall/p"}
    for name, values in found.items():
        np.testing.assert_allclose(values, stored[name], atol=1e-5)
