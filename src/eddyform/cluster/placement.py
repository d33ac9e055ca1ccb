"""This process within its job: which rank it is, where it meets the others, and how it asks for more time."""

import logging
import os
import re
import signal
import subprocess
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from eddyform.core.errors import UserError

logger = logging.getLogger(__name__)

STORE_VARIABLE = "EDDYFORM_RENDEZVOUS_FILE"
_REQUEUE_SECONDS = 30


def _available_cpus() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@dataclass(frozen=True)
class Placement:
    """This process's place among the ranks. ``cpus`` is its fair share of the cores."""

    launcher: Literal["devices", "torchrun", "srun"] | None = None
    rank: int = 0
    size: int = 1
    local_rank: int = 0
    local_size: int = 1
    cpus: int = 1

    @classmethod
    def of(cls, env: Mapping[str, str]) -> "Placement":
        available = _available_cpus()
        if "RANK" in env and "WORLD_SIZE" in env:
            local_size = int(env.get("LOCAL_WORLD_SIZE", 1))
            ranks = (int(env["RANK"]), int(env["WORLD_SIZE"]), int(env.get("LOCAL_RANK", 0)), local_size)
            return cls("devices" if STORE_VARIABLE in env else "torchrun", *ranks, max(available // local_size, 1))
        # A batch script has SLURM_PROCID and SLURM_NTASKS too, but only the tasks of an srun have a step.
        if int(env.get("SLURM_STEP_NUM_TASKS", 1)) > 1 and "SLURM_STEP_ID" in env:
            local_size = _tasks_per_node(env["SLURM_STEP_TASKS_PER_NODE"])[int(env["SLURM_NODEID"])]
            is_bound = "SLURM_CPU_BIND_LIST" in env and env.get("SLURM_CPU_BIND_TYPE") != "none"
            cpus = int(env.get("SLURM_CPUS_PER_TASK") or (available if is_bound else available // local_size))
            ranks = (int(env["SLURM_PROCID"]), int(env["SLURM_STEP_NUM_TASKS"]), int(env["SLURM_LOCALID"]), local_size)
            return cls("srun", *ranks, max(min(cpus, available), 1))
        return cls(cpus=available)


def _tasks_per_node(text: str) -> list[int]:
    """Expand SLURM's notation: ``4(x2),3`` is [4, 4, 3]."""
    return [int(tasks) for tasks, nodes in re.findall(r"(\d+)(?:\(x(\d+)\))?", text) for _ in range(int(nodes or 1))]


def slurm_meeting_point(
    env: Mapping[str, str], port: int | None, usual: int | tuple[int, int] | None
) -> tuple[str, int]:
    """Return the address of the first node, and a port that another job on it is unlikely to choose."""
    if port is None and "MASTER_PORT" in env:
        port = int(env["MASTER_PORT"])
    low, high = (usual, usual) if isinstance(usual, int) else usual or (20000, 29999)
    port = port or low + (int(env["SLURM_JOB_ID"]) * 16 + int(env["SLURM_STEP_ID"])) % (abs(high - low) + 1)
    if "MASTER_ADDR" in env:
        return env["MASTER_ADDR"], port
    try:
        first = _scontrol("hostnames", env["SLURM_STEP_NODELIST"]).split()[0]
        # A node's name need not be one that DNS knows.
        address = re.search(r"NodeAddr=(\S+)", _scontrol("node", first))
    except (OSError, subprocess.CalledProcessError) as error:
        raise UserError(f"cannot ask scontrol for the first node ({error}). Export MASTER_ADDR.") from error
    return address[1] if address else first, port


def requeue_this_job(*, is_main: bool) -> None:
    """Call this on every rank, once the run is saved.

    It waits for SLURM to end the process: a rank that exited first would fail the job before it is requeued.
    """
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    if is_main:
        job = os.environ["SLURM_JOB_ID"]
        if "SLURM_ARRAY_TASK_ID" in os.environ:  # the last task of an array has the id of the whole array
            job = f"{os.environ['SLURM_ARRAY_JOB_ID']}_{os.environ['SLURM_ARRAY_TASK_ID']}"
        logger.info(f"requeueing job {job}")
        try:
            subprocess.run(["scontrol", "requeue", job], capture_output=True, text=True, check=True)
        except (OSError, subprocess.CalledProcessError) as error:
            logger.error(f"cannot requeue job {job}: {getattr(error, 'stderr', error)}. Submit it again to continue.")
            return
    time.sleep(_REQUEUE_SECONDS)


def _scontrol(what: str, name: str) -> str:
    return subprocess.run(["scontrol", "show", what, name], capture_output=True, text=True, check=True).stdout
