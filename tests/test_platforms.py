"""The package runs where POSIX is missing, as on Windows. That is imitated here, not tried."""

import sys

import pytest

from tests.support.lab import Run
from tests.support.shapes import write_cylinders

COMMANDS = """
import tests.support.without_posix
import eddyform

TRAIN = ["train", "--hp", "flows.yaml", "--stage_id", "a", "--accelerator", "cpu", "--resume", "auto"]
SMALL = ["vars.updates=4", "vars.dim=16", "model.depth=1", "model.num_slices=4"]

if __name__ == "__main__":
    for arguments in (
        ["inspect", "flows"],
        ["inspect", "flows", "--json"],
        ["convert", "flows", "packed", "--workers", "2"],
        ["init", "flows"],
        [*TRAIN, *SMALL, "--num_workers", "1", "trainer.stop_at_update=2"],
        [*TRAIN, *SMALL],
        ["predict", "outputs/flows/a", "new", "--out", "predictions"],
        ["export", "outputs/flows/a", "-o", "model.safetensors"],
    ):
        assert eddyform.main(arguments) == 0, arguments
    eddyform.load("model.safetensors")
"""


@pytest.mark.slow
def test_from_files_to_a_prediction_without_posix(lab):
    write_cylinders(lab.folder / "flows", 10)
    write_cylinders(lab.folder / "new", 1, first=10, solved=False)
    (lab.folder / "commands.py").write_text(COMMANDS)
    # Windows does not write UTF-8 unless it is told to.
    env = lab.env | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0", "PYTHONIOENCODING": "cp1252"}
    child = lab.spawn(sys.executable, "commands.py", env=env)
    assert child.wait(timeout=600) == 0, child.log.read_text("cp1252")
    assert Run(lab.folder / "outputs/flows/a").yaml("status.yaml")["state"] == "finished"
    assert list(lab.folder.glob("predictions/**/*.vtu"))
    assert not [path for path in lab.folder.rglob("*") if set(path.name) & set('<>:"\\|?*')]
