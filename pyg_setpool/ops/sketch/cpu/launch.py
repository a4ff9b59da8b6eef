"""Launches the Numba kernels. The first call loads Numba."""

from functools import partial

from torch import Tensor

from pyg_setpool.ops.cpu.buffers import as_numpy
from pyg_setpool.ops.cpu.threads import run_ranges
from pyg_setpool.ops.operators import launcher


def launch(
    name: str, inputs: tuple[Tensor, ...], *outputs: Tensor, module: str = "kernels", axis: int = 1
) -> None:
    """Runs a kernel, splitting an axis of the first input (the channels) among the threads."""
    kernel = getattr(launcher("sketch", "numba", module), name)
    arrays = [as_numpy(tensor) for tensor in (*inputs, *outputs)]
    run_ranges(partial(kernel, *arrays), inputs[0].size(axis), max(array.size for array in arrays))
