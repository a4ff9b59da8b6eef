"""Shared code of the Triton kernels.

The kernels are free of races by construction: within a launch, each output cell is written by one
program, and no program reads what another writes. There are no atomics; partial sums go to a buffer
that the next launch adds up. Grids depend only on shapes, so the host never reads a set's size.
Sizes are run-time arguments, so one binary per dtype handles all batches. Each primitive's
``gpu/selftest.py`` checks its kernels at first use.
"""
