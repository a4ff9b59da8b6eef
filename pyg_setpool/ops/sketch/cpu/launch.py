"""Starts the Numba kernels. The first call loads Numba."""

import importlib

from torch import Tensor

from pyg_setpool.ops.native.buffers import borrow
from pyg_setpool.ops.native.threads import count_threads, run_tasks


def launch(
    name: str, inputs: tuple[Tensor, ...], *outputs: Tensor, module: str = "kernels", axis: int = 1
) -> None:
    """Shares an axis of the first input, by default the channels, among the threads."""
    kernel = getattr(importlib.import_module(f"{__package__}.{module}"), name)
    arrays = [borrow(tensor) for tensor in (*inputs, *outputs)]
    length = inputs[0].size(axis)
    threads = min(count_threads(max(array.size for array in arrays)), max(length, 1))
    cuts = [length * i // threads for i in range(threads + 1)]
    run_tasks(lambda i: kernel(*arrays, cuts[i], cuts[i + 1]), threads)
