"""What the tests of the data commands share."""

import os
import subprocess
import sys
import time
from contextlib import contextmanager

import numpy as np
import psutil

from eddyform.commands.cli import main


def command(capsys, *arguments, status=0):
    """The output of ``eddyform`` in this process."""
    capsys.readouterr()
    found, output = main(list(map(str, arguments))), "".join(capsys.readouterr())
    assert found == status, output
    return output


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


@contextmanager
def running(*arguments):
    """``eddyform`` as a process, which is killed at the end. All that it started must then end by itself."""
    process = subprocess.Popen([sys.executable, "-m", "eddyform", *map(str, arguments)], stderr=subprocess.PIPE)
    children = []

    def until(condition):
        wait_until(lambda: process.poll() is not None or condition())
        assert process.poll() is None, process.stderr.read()
        children.extend(psutil.Process(process.pid).children(recursive=True))

    try:
        yield process, until
    finally:
        process.kill()
        process.wait()
        process.stderr.close()
        wait_until(lambda: not any(map(_is_alive, children)))


def _is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def listing(folder):
    return {file: (os.stat(file).st_size, os.stat(file).st_mtime_ns) for file in folder.rglob("*")}


def write_case(file, seed=0, points=12, frames=3, dimension=2, **changes):
    """A case in the default layout of arrays. Returns what it wrote."""
    rng = np.random.default_rng(seed)
    arrays = {
        "pos": rng.random((points, dimension)),
        "p": rng.normal(1e5, 0.01, (frames, points)),
        "u": rng.normal(size=(frames, points, 2)),
        "reynolds": 100.0 + seed,
    } | changes
    file.parent.mkdir(parents=True, exist_ok=True)
    np.savez(file, **arrays)
    return arrays
