"""An export whose description has been tampered with is refused in a sentence."""

import json

import pytest
import safetensors.torch

import eddyform
from tests.support.lab import ROOT

MODEL = ROOT / "tests/fixtures/calibration1/model.safetensors"
CHANGES = {
    "huge": lambda header: header["architecture"].update(dim=60000),
    "unknown quantity": lambda header: header["spec"]["quantities"]["lift"].update(kind="torque_of_tomorrow"),
    "unknown key": lambda header: header["spec"]["quantities"]["lift"].update(colour="red"),
    "no fields": lambda header: header["spec"].pop("fields"),
    "no origin": lambda header: header["origin"].clear(),
    "no level": lambda header: header["calibration"]["intervals"].pop("level"),
    "other part": lambda header: header.update(weights=["nowhere"]),
}


@pytest.mark.parametrize("change", CHANGES)
def test_it_is_refused(tmp_path, change):
    with safetensors.safe_open(MODEL, "pt") as file:
        header = json.loads(file.metadata()["eddyform"])
    CHANGES[change](header)
    safetensors.torch.save_file(safetensors.torch.load_file(MODEL), tmp_path / "m", {"eddyform": json.dumps(header)})
    with pytest.raises(eddyform.UserError, match="cannot be built"):
        eddyform.load(tmp_path / "m")
