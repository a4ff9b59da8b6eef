"""Allocates results that are large enough for page faults to cost as much as a kernel."""

import numpy as np
import torch
from torch import Tensor

FRESH_BYTES = 2**25  # allocators always take blocks of this size from the system
LARGE_BYTES = 2**22  # and often those of this size, from which NumPy asks for huge pages
_LINE = 64


def empty_like(like: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    """A contiguous CPU tensor. Large ones come from NumPy, which asks Linux for huge pages."""
    dtype = dtype or like.dtype
    size = like.numel() * dtype.itemsize
    if size < LARGE_BYTES:
        return like.new_empty(like.shape, dtype=dtype)
    block = np.empty(size + _LINE, np.uint8)
    start = -block.ctypes.data % _LINE
    aligned = torch.from_numpy(block[start : start + size]).untyped_storage()
    return like.new_empty(0, dtype=dtype).set_(aligned).resize_(like.shape)
