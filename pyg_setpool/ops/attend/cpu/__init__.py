"""The attend primitive on the CPU: Numba kernels around one matrix product."""
