"""Runs compiled Triton kernels on the CPU, checks their memory accesses, and counts their work.

Triton compiles for a GPU on a machine that has none. Its output is PTX, NVIDIA's assembly language,
which this package interprets one warp of 32 threads at a time::

    with emulate() as launches, use_backend("triton"):
        pool(x, ptr=ptr)  # on CPU tensors

A launch passes through these files in order:

- ``driver.py`` intercepts it, and has Triton compile the kernel.
- ``ptx.py`` parses the PTX, and ``costs.py`` gives each instruction a cost.
- ``interpreter.py`` builds the C++ in ``cpp/``, once, and calls it.
- ``cpp/scheduler.cpp`` runs programs and warps. The headers beside it define the instructions.

The emulator does not see what ``ptxas`` makes of the PTX, and it measures no time. Approximate
instructions such as ``ex2.approx`` are exact here. The threads of a warp run in lockstep, so a
missing synchronisation within one warp goes unnoticed.
"""

from tests.emulator.driver import Launch, emulate
from tests.emulator.ptx import EmulatorError

__all__ = ["EmulatorError", "Launch", "emulate"]
