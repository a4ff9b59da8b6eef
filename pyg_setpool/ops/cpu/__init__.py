"""Shared code of the Numba kernels: compilation, SIMD vectors, memory and threads.

Kernels are serial, and run on torch's threads with a fixed division of work, so that results repeat
exactly. A special case must gain at least 10% on one of the speed workloads, and its comment says
how much.
"""
