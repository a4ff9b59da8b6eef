"""Sorts the rows of a dense matrix, as PSWE must its reference on every call."""

import numpy as np
import torch
from torch import Tensor

from pyg_setpool.ops.native.threads import count_threads, run_tasks
from pyg_setpool.segments import values_are_readable

_CHUNK = 2**16  # values at a time, so that temporaries stay in the cache


def sorting_order(matrix: Tensor) -> Tensor | None:
    """The stable argsort of each row, or None if the rows are known to be in order already."""
    matrix = matrix.detach()
    if not (values_are_readable(matrix) and matrix.is_cpu and matrix.dtype == torch.float32):
        return matrix.argsort(dim=1, stable=True)
    values = matrix.numpy()
    if not np.count_nonzero(values[:, 1:] < values[:, :-1]):
        return None

    # NumPy's vectorised sort is several times as fast as torch's, but gives values only.
    order = torch.empty(values.shape, dtype=torch.long)
    keys, columns = order.numpy(), np.arange(values.shape[1])
    threads, step = count_threads(values.size), max(_CHUNK // len(columns), 1)

    def task(thread: int) -> None:
        for start in range(thread * step, len(values), threads * step):
            bits = (values[start : start + step] + 0).view(np.int32)  # -0.0 becomes 0.0
            part = keys[start : start + step]
            part[:] = bits ^ (bits >> 31 & 0x7FFFFFFF)  # an integer of the same order
            part <<= 32
            part |= columns
            part.sort()
            part &= 0xFFFFFFFF

    run_tasks(task, threads)
    return order
