"""Talking to SLURM."""

import logging
import os
import re
import signal
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path

from eddyform.core.errors import UserError

logger = logging.getLogger(__name__)

_REQUEUE_SECONDS = 30


def sbatch(script: Path, options: Sequence[str]) -> str:
    """Submit a script, and return the job's id."""
    env = {"SLURM_KILL_BAD_EXIT": "1", **os.environ}  # for the srun of a template of the user's
    command = ["sbatch", "--parsable", *options, str(script)]
    try:
        result = subprocess.run(command, capture_output=True, text=True, env=env)
    except FileNotFoundError:
        raise UserError("there is no sbatch on this machine. Use --local to run here, or --dry_run.") from None
    if result.returncode != 0:
        raise UserError(f"sbatch refused {script}: {result.stderr.strip()}")
    return result.stdout.split()[-1].partition(";")[0]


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


def gpus_per_node(partition: str | None) -> int | None:
    """Return the fewest GPUs of any GPU node in the partition, or in the default partition. None without SLURM."""
    try:
        listing = subprocess.run(["sinfo", "-h", "-o", "%P %G"], capture_output=True, text=True, timeout=30, check=True)
    except (OSError, subprocess.SubprocessError):
        return None
    counts = []
    for line in listing.stdout.splitlines():
        name, _, resources = line.partition(" ")
        is_chosen = name.rstrip("*") in partition.split(",") if partition else name.endswith("*")
        if is_chosen:
            counts.append(sum(map(int, re.findall(r"\bgpu(?::[^:,(]+)?:(\d+)", resources))))
    return min(filter(None, counts), default=0)
