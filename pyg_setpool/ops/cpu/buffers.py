"""Allocates the kernels' results, and passes parameters to them as NumPy arrays."""

from functools import cache
from types import SimpleNamespace

import numpy as np
import torch
from torch import Tensor

from pyg_setpool import _compat

_LARGE_BYTES = 2**22  # from this size on, NumPy asks Linux for huge pages
_LINE = 64


def empty_like(like: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    """Returns an uninitialised, contiguous CPU tensor. Large ones come from NumPy, on huge pages.

    Page faults can cost as much as a kernel: without this, FSPool on clouds takes 1.4 times as
    long.
    """
    dtype = dtype or like.dtype
    size = like.numel() * dtype.itemsize
    if size < _LARGE_BYTES:
        return like.new_empty(like.shape, dtype=dtype)
    block = np.empty(size + _LINE, np.uint8)
    start = -block.ctypes.data % _LINE
    aligned = torch.from_numpy(block[start : start + size]).untyped_storage()
    return like.new_empty(0, dtype=dtype).set_(aligned).resize_(like.shape)


def as_numpy(parameter: Tensor) -> np.ndarray:
    """Returns a tensor as a contiguous array, which is only valid during the current call.

    ``Tensor.numpy`` would make the storage non-resizable for good, and FSDP frees parameters by
    resizing.
    """
    held = _compat.in_memory(parameter)
    if held.numel() == 0:  # it may have no address
        return torch.empty(held.shape, dtype=held.dtype, device="cpu").numpy()
    type_ = _typestr(held.dtype)
    layout = {"version": 3, "data": (held.data_ptr(), False), "shape": held.shape, "typestr": type_}
    return np.asarray(SimpleNamespace(__array_interface__=layout, held=held))


@cache
def _typestr(dtype: torch.dtype) -> str:
    return torch.empty(0, dtype=dtype, device="cpu").numpy().dtype.str
