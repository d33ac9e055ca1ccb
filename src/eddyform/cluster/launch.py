"""``--devices 0,1``: one process per device on this machine, which end together."""

import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import FrameType

from eddyform.cluster.placement import STORE_VARIABLE
from eddyform.core.errors import UserError
from eddyform.core.interrupt import handling_stop_signals

INTERRUPTED_STATUS = 75
"""EX_TEMPFAIL: the run is saved, but not finished, so jobs that depend on it must not start."""
PROGRAM_VARIABLE = "EDDYFORM_PROGRAM"
_LIFELINE_VARIABLE = "EDDYFORM_LIFELINE"
_GRACE_SECONDS = 10.0


def train_command(arguments: Sequence[str]) -> list[str]:
    # -P keeps a user's file in the working directory from hiding a module of the same name.
    return [sys.executable, "-P", "-m", "eddyform", "train", *arguments]


@contextmanager
def forwarding_signals(children: Sequence["subprocess.Popen[bytes]"]) -> Iterator[list[int]]:
    """Pass the stop signals on to whoever is in ``children`` by then. Yields the list of those that came."""
    received: list[int] = []

    def forward(number: int, frame: FrameType | None) -> None:
        received.append(number)
        for child in children:
            # A terminal sends Ctrl-C to the children too, and a second one would mean "do not save".
            child.send_signal(signal.SIGTERM if number == signal.SIGINT else number)

    with handling_stop_signals(forward):
        yield received


@contextmanager
def lifeline() -> Iterator[tuple[dict[str, str], int]]:
    """Yield the variables and the file descriptor with which a child notices that this process is gone."""
    if sys.platform == "win32":
        raise UserError("Windows cannot run a queue or several --devices. Train on one device, or use WSL.")
    watched, held = os.pipe()
    try:
        yield {_LIFELINE_VARIABLE: str(watched)}, watched
    finally:
        os.close(watched)
        os.close(held)


def launch(arguments: Sequence[str], size: int, program: str) -> int:
    """Run ``size`` ranks, and return the status of the first to fail. They meet in a file, which needs no port."""
    ranks: list[subprocess.Popen[bytes]] = []
    with (
        tempfile.TemporaryDirectory(prefix="eddyform-") as folder,
        forwarding_signals(ranks),
        lifeline() as (variables, descriptor),
    ):
        shared = {
            "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
            **os.environ,
            "WORLD_SIZE": str(size),
            "LOCAL_WORLD_SIZE": str(size),
            STORE_VARIABLE: os.path.join(folder, "store"),
            PROGRAM_VARIABLE: program,
            **variables,
        }
        try:
            for rank in map(str, range(size)):
                env = shared | {"RANK": rank, "LOCAL_RANK": rank}
                ranks.append(subprocess.Popen(train_command(arguments), env=env, pass_fds=[descriptor]))
            return _wait(ranks)
        finally:
            for process in ranks:
                process.kill()
                process.wait()


def _wait(ranks: Sequence["subprocess.Popen[bytes]"]) -> int:
    failure, deadline = 0, float("inf")
    while time.monotonic() < deadline:
        statuses = [process.poll() for process in ranks]
        if not failure and any(statuses):
            # A rank that was killed could not say so itself, and is the cause rather than a consequence.
            failed = {rank: status for rank, status in enumerate(statuses) if status}
            rank = next((rank for rank, status in failed.items() if status < 0), min(failed))
            failure = failed[rank]
            if failure < 0:
                print(f"[rank {rank}] error: killed by {signal.Signals(-failure).name}", file=sys.stderr, flush=True)
            # The others get a moment to report and to close the logs.
            deadline = time.monotonic() + _GRACE_SECONDS
        if None not in statuses:
            break
        time.sleep(0.05)
    return failure if failure >= 0 else 128 - failure


def end_with_launcher() -> None:
    """In a rank: exit as soon as the launcher is gone, even if that was killed."""

    def watch(descriptor: int) -> None:
        os.read(descriptor, 1)
        os._exit(1)

    if descriptor := os.environ.pop(_LIFELINE_VARIABLE, None):
        threading.Thread(target=watch, args=(int(descriptor),), daemon=True).start()
