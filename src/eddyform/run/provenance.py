"""What a run ran on."""

import os
import platform
import subprocess
from importlib import metadata
from pathlib import Path
from typing import Any

import torch

from eddyform.core.world import World

_PACKAGES = ("eddyform", "torch", "torch_geometric", "kappamodules", "kappadata", "kappaschedules", "wandb")


def _version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "not installed"


def _commit(folder: Path) -> str:
    command = ["git", "-C", str(folder), "describe", "--always", "--dirty", "--abbrev=12", "--exclude=*"]
    try:
        return subprocess.run(command, capture_output=True, text=True, timeout=10).stdout.strip() or "none"
    except (OSError, subprocess.TimeoutExpired):
        return "unknown"


def describe_machine(world: World) -> dict[str, Any]:
    """Return entries for the logged config. ``code/commit`` is the commit of the working directory."""
    on_gpu = world.device.type == "cuda"
    return {
        **{f"versions/{package}": _version(package) for package in _PACKAGES},
        "versions/python": platform.python_version(),
        "code/commit": _commit(Path.cwd()),
        "code/directory": str(Path.cwd()),
        "device": torch.cuda.get_device_name(world.device) if on_gpu else "cpu",
        "dist/world_size": world.size,
        "dist/nodes": max(world.size // world.local_size, 1),
        "dist/hostname": platform.node(),
        "dist/threads": torch.get_num_threads(),
        **({"dist/jobid": os.environ["SLURM_JOB_ID"]} if "SLURM_JOB_ID" in os.environ else {}),
    }
