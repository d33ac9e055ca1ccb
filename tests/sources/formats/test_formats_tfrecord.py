import json
import pickle

import numpy as np
import pytest
import tfrecord

from eddyform.core.errors import DataError
from eddyform.sources.opening import open_source
from tests.support.data_commands import command
from tests.support.known_inputs import unpack


@pytest.fixture
def cases(tmp_path):
    return unpack("tfrecord", tmp_path) / "cases"


def test_trajectories_on_triangles_need_no_layout(cases, capsys):
    found = json.loads(command(capsys, "inspect", cases, "--json"))
    assert {split: len(names) for split, names in found["splits"].items()} == {"train": 3, "valid": 1, "test": 1}
    assert (found["frames"], found["points"], found["time_step"]) == ([5, 5], [20, 20], pytest.approx([0.01, 0.01]))
    assert found["field_details"]["node_type"]["type"] == "category" and not found["warnings"]


def test_the_values_are_those_that_the_librarys_own_loader_gives(cases):
    source = pickle.loads(pickle.dumps(open_source(cases)))
    *_, stored = tfrecord.tfrecord_loader(str(cases / "train.tfrecord"), None)
    pressure = np.frombuffer(stored["pressure"], np.float32).reshape(5, 20)
    assert source.frame("train_2", 3)[:, source.channels.index("pressure")].tolist() == pressure[3].tolist()
    assert (
        source.mesh("train_2").dataset.cell_connectivity.tolist() == np.frombuffer(stored["cells"], np.int32).tolist()
    )


@pytest.mark.parametrize(
    ("change", "cause"),
    [(lambda raw: raw[:-9], "cut short"), (lambda raw: raw[:200] + b"xxxx" + raw[204:], "checksum")],
)
def test_a_damaged_file_is_refused(cases, change, cause):
    (cases / "test.tfrecord").write_bytes(change((cases / "test.tfrecord").read_bytes()))
    with pytest.raises(DataError, match=rf"test\.tfrecord.*{cause}"):
        open_source(cases)


def test_records_without_their_description_are_refused(cases):
    (cases / "meta.json").unlink()
    with pytest.raises(DataError, match=r"TFRecord.*meta\.json.*\.npz file"):
        open_source(cases)
