"""A batch on its way from a loader's worker.

torch hands over each tensor as a file in shared memory, for which the training process has to call back. That costs as
much for a small one as for a large one, and most tensors of a batch are small. So those travel as plain bytes.
"""

import io
import pickle
from typing import Any

import numpy as np
import torch
from torch import Tensor

_MOST_BYTES_INLINE = 2**18
_NUMPY_TYPES = (torch.float16, torch.float32, torch.float64, torch.int32, torch.int64, torch.bool)


def packed(content: object) -> tuple[bytes, list[Tensor]]:
    """``content`` without its large tensors, and those."""
    packer = _Packer(stream := io.BytesIO())
    packer.dump(content)
    return stream.getvalue(), packer.large


def unpacked(data: bytes, large: list[Tensor]) -> Any:
    return _Unpacker(data, large).load()


class _Packer(pickle.Pickler):
    def __init__(self, stream: io.BytesIO) -> None:
        super().__init__(stream)
        self.large: list[Tensor] = []

    def persistent_id(self, value: object) -> int | None:
        if not isinstance(value, Tensor) or _travels_inline(value):
            return None
        self.large.append(value)
        return len(self.large) - 1

    def reducer_override(self, value: object) -> Any:
        return (_tensor_of, (value.numpy(),)) if isinstance(value, Tensor) else NotImplemented


class _Unpacker(pickle.Unpickler):
    def __init__(self, data: bytes, large: list[Tensor]) -> None:
        super().__init__(io.BytesIO(data))
        self._large = large

    def persistent_load(self, number: int) -> Tensor:
        return self._large[number]


def _travels_inline(tensor: Tensor) -> bool:
    is_plain = type(tensor) is Tensor and tensor.layout == torch.strided and not tensor.requires_grad
    return is_plain and tensor.dtype in _NUMPY_TYPES and tensor.is_contiguous() and tensor.nbytes <= _MOST_BYTES_INLINE


def _tensor_of(values: np.ndarray) -> Tensor:
    """In torch's own memory, because the rounding of some kernels depends on how that is aligned."""
    return torch.from_numpy(values).clone()
