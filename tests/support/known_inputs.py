"""Small folders of results as solvers and public data sets lay them out. ``tests/inputs`` has an archive of each."""

import tarfile
from pathlib import Path

from tests.support.lab import ROOT

INPUTS = ROOT / "tests/inputs"


def unpack(name, folder):
    """Unpacks one archive into ``folder``, and returns that folder."""
    with tarfile.open(INPUTS / f"{name}.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return Path(folder)
