"""Choosing a device, meeting the other ranks, and recording what the run ran on."""

import gc
import os
import platform
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from importlib import import_module, metadata
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

from eddyform.cluster.frozen_code import current_commit
from eddyform.cluster.placement import STORE_VARIABLE, Placement, slurm_meeting_point
from eddyform.config.flags import TrainFlags
from eddyform.config.machine import StaticConfig
from eddyform.core.errors import UserError
from eddyform.core.world import World

# One rank may stage data or compute statistics for this long while the others wait. A dead rank is noticed sooner.
_TIMEOUT = timedelta(hours=2)
_FIRST_MESSAGE_SIZES = (1, 2**22)  # NCCL has one algorithm for small messages and another for large ones
_PACKAGES = ("eddyform", "torch", "kappamodules", "kappadata", "kappaschedules", "wandb")


class DeviceError(UserError):
    """Unlike other mistakes in the flags, one rank may meet this alone, so each reports its own."""

    exit_status = 2


def _device(flags: TrainFlags, static: StaticConfig, placement: Placement) -> torch.device:
    if flags.devices and len(flags.devices) <= placement.local_rank:
        raise DeviceError(f"--devices names {len(flags.devices)}, but this node runs {placement.local_size} processes.")
    index = flags.devices[placement.local_rank] if flags.devices else placement.local_rank
    if flags.accelerator != "cpu" and (instance := static.mig.get(socket.gethostname(), {}).get(index)):
        os.environ["CUDA_VISIBLE_DEVICES"], index = instance, 0
    if flags.accelerator == "cpu" or (flags.accelerator is None and not torch.cuda.is_available()):
        return torch.device("cpu")
    available = torch.cuda.device_count()
    if available == 1 and placement.launcher == "srun" and not flags.devices:
        index = 0  # SLURM has bound one GPU to each task
    if index >= available:
        message = f"GPU {index} is needed, but {available} are visible. Choose other --devices, or --accelerator cpu."
        raise DeviceError(message)
    torch.cuda.set_device(index)
    benchmark = static.default_cudnn_benchmark if flags.cudnn_benchmark is None else flags.cudnn_benchmark
    torch.backends.cudnn.benchmark = benchmark and not static.default_cudnn_deterministic
    torch.backends.cudnn.deterministic = static.default_cudnn_deterministic
    return torch.device("cuda", index)


def _store(flags: TrainFlags, static: StaticConfig, placement: Placement) -> dist.Store | None:
    if placement.launcher == "devices":
        return dist.FileStore(os.environ[STORE_VARIABLE], placement.size)
    if placement.launcher != "srun":
        return None
    address, port = slurm_meeting_point(os.environ, flags.master_port, static.master_port)
    try:
        listener = None
        if placement.rank == 0 and address in ("127.0.0.1", "localhost"):
            # torch would listen on every interface.
            listener = socket.create_server(("127.0.0.1", port)).detach()
        return dist.TCPStore(
            address, port, placement.size, placement.rank == 0, timedelta(minutes=15), master_listen_fd=listener
        )
    except (OSError, dist.DistError) as error:
        cause = str(error).partition("\n")[0]
        remedy = "Set MASTER_ADDR or --master_port."
        raise UserError(f"the tasks cannot meet at {address}:{port}: {cause}. {remedy}") from error


def _connect(world: World, store: dist.Store | None) -> None:
    # Flags and counts live on the host, where reducing them does not wait for the GPU.
    backend = "cpu:gloo,cuda:nccl" if world.device.type == "cuda" else "gloo"
    # DDP imports this module, whose default arguments would then hold the group for good.
    import_module("torch.distributed.nn")
    try:
        dist.init_process_group(backend, store=store, rank=world.rank, world_size=world.size, timeout=_TIMEOUT)
        world.any([False])
    except RuntimeError as error:
        if "gloo" not in str(error).lower():
            raise
        raise _cannot_connect("gloo, which GPU jobs use too,", "GLOO_SOCKET_IFNAME", error) from error
    try:
        # NCCL takes its memory at the first collective of each kind and size. Later, a batch may have filled the card.
        for size in _FIRST_MESSAGE_SIZES:
            message = world.sum(torch.zeros(size, device=world.device))
            world.copy_from_main([message])
            message[0].item()
    except dist.DistError as error:
        raise _cannot_connect("NCCL", "NCCL_SOCKET_IFNAME", error) from error


def _cannot_connect(library: str, variable: str, error: Exception) -> UserError:
    interfaces = ", ".join(name for _, name in socket.if_nameindex())
    return UserError(
        f"{library} cannot connect the ranks: {' '.join(str(error).split())[:400]}\n"
        f"Set {variable} to a network interface on which the nodes reach each other. It is "
        f"{os.environ.get(variable) or 'not set'}, and {socket.gethostname()} has {interfaces}."
    )


@contextmanager
def joined(flags: TrainFlags, static: StaticConfig, placement: Placement) -> Iterator[World]:
    device = _device(flags, static, placement)
    if "OMP_NUM_THREADS" not in os.environ and placement.size > 1:
        torch.set_num_threads(placement.cpus)
    world = World(placement.rank, placement.size, device, placement.local_rank, placement.local_size)
    if world.size > 1:
        _connect(world, _store(flags, static, placement))
    yield world
    if world.size > 1:  # not after an error, when the others may never get here
        world.any([False])
        # A thread of gloo that frees a tensor while Python exits aborts the process. The threads end with the last
        # reference to the group, and one is in DDP, which only the cycle collector frees.
        gc.collect()
        dist.destroy_process_group()


def _version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "not installed"


def describe_machine(world: World) -> dict[str, Any]:
    """Return entries for the logged config. ``code/commit`` is the commit of the working directory."""
    on_gpu = world.device.type == "cuda"
    return {
        **{f"versions/{package}": _version(package) for package in _PACKAGES},
        "versions/python": platform.python_version(),
        "code/commit": current_commit(),
        "code/directory": str(Path.cwd()),
        "device": torch.cuda.get_device_name(world.device) if on_gpu else "cpu",
        "dist/world_size": world.size,
        "dist/nodes": max(world.size // world.local_size, 1),
        "dist/hostname": platform.node(),
        "dist/threads": torch.get_num_threads(),
        **({"dist/jobid": os.environ["SLURM_JOB_ID"]} if "SLURM_JOB_ID" in os.environ else {}),
    }
