"""Shared code of the Numba kernels: compilation, SIMD vectors, memory and threads."""
