"""Ranks as real processes, forked from interpreters that have done their imports, which take longer than a tiny run.

Each rank has a parent of its own, so that ranks differ in their hash seeds as they do for users.
"""

import contextlib
import json
import os
import runpy
import select
import signal
import subprocess
import sys
import tempfile
from importlib import import_module

from eddyform.cluster.placement import STORE_VARIABLE
from eddyform.core.process import importing_torch

_SLOW_TO_IMPORT = (
    "eddyform.runfile.checking",
    "eddyform.run.stage",
    "kappadata.wrappers",
    "scipy.spatial",
    "torch._dynamo",
)


class Ranks:
    def __init__(self):
        self._parents = []

    def train(self, arguments, size, env, folder, log):
        """The exit status of each rank."""
        while len(self._parents) < size:
            command = [sys.executable, "-P", __file__]
            self._parents.append(
                subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0, process_group=0)
            )
        with tempfile.TemporaryDirectory() as meeting:
            env = env | {"WORLD_SIZE": str(size), "LOCAL_WORLD_SIZE": str(size), STORE_VARIABLE: f"{meeting}/store"}
            try:
                for rank, parent in enumerate(self._parents[:size]):
                    order = [arguments, env | {"RANK": str(rank), "LOCAL_RANK": str(rank)}, str(folder), str(log)]
                    parent.stdin.write(f"{json.dumps(order)}\n".encode())
                return [_status(parent, log) for parent in self._parents[:size]]
            except BaseException:
                self.close()
                raise

    def close(self):
        while self._parents:
            with self._parents.pop() as parent, contextlib.suppress(ProcessLookupError):
                os.killpg(parent.pid, signal.SIGKILL)


def _status(parent, log):
    assert select.select([parent.stdout], [], [], 300)[0], f"a rank hangs:\n{log.read_text()}"
    return int(parent.stdout.readline())


def _serve():
    with importing_torch():
        for name in _SLOW_TO_IMPORT:
            import_module(name)
    for order in sys.stdin:
        if (child := os.fork()) == 0:
            _become_rank(*json.loads(order))
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)


def _become_rank(arguments, env, folder, log):
    """Ends by raising SystemExit."""
    with open(log, "a") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(env)
    sys.path[:0] = env["PYTHONPATH"].split(os.pathsep)
    sys.argv[1:] = ["train", *arguments]
    runpy.run_module("eddyform", run_name="__main__")


if __name__ == "__main__":
    _serve()
