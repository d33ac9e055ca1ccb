"""CUDA graphs pretended on the pretended GPU, to find what a recording would freeze or refuse.

A replay runs the recorded operators on the recorded tensors, and no Python of the product. It says nothing about
streams, memory pools or which kernels CUDA can record.
"""

from contextlib import contextmanager, nullcontext
from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from eddyform.core.cuda_graphs import Recorder
from tests.support.pretend_gpu import GPU, PretendGpu, is_on_gpu, pretending

_WAITING = ("_local_scalar_dense", "nonzero", "masked_select", "equal", "_unique2")


def _tensors(tree):
    return [each for each in tree_leaves(tree) if isinstance(each, torch.Tensor)]


class _Tape(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.steps = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, operator.overloadpacket.__name__
        given = _tensors((args, kwargs))
        if name in _WAITING and any(map(is_on_gpu, given)):
            raise RuntimeError(f"{name} is not permitted when a stream is capturing")
        result = operator(*args, **kwargs)
        storages = {id(each.untyped_storage()) for each in given}
        if operator._schema.is_mutable or any(id(each.untyped_storage()) not in storages for each in _tensors(result)):
            self.steps.append((operator, args, kwargs, result))
        return result


@contextmanager
def pretending_graphs():
    """Yields a list that gets an entry for each replay."""
    replays, move = [], PretendGpu._move

    def move_unless_across(gpu, function, args, kwargs):
        if is_on_gpu(moved := move(gpu, function, args, kwargs)) != is_on_gpu(args[0]):
            raise RuntimeError("cannot copy between CPU and CUDA tensors during capture")
        return moved

    @contextmanager
    def recording(recorder):
        with mock.patch.object(PretendGpu, "_move", move_unless_across), _Tape() as recorder.tape:
            yield

    @torch.no_grad()
    def replay(recorder):
        replays.append(recorder)
        with torch._C.DisableTorchFunction():
            for operator, args, kwargs, result in recorder.tape.steps:
                again = operator(*args, **kwargs)
                if not operator._schema.is_mutable:
                    for old, new in zip(_tensors(result), _tensors(again), strict=True):
                        old.data.copy_(new)

    methods = {"__init__": lambda _: None, "rehearsing": lambda _: nullcontext(), "recording": recording}
    works_on = staticmethod(lambda device: device == GPU)
    with pretending() as gpu, mock.patch.multiple(Recorder, **methods, replay=replay, works_on=works_on):
        yield replays
    assert not gpu.faults
