"""The sort primitive on the CPU, in Numba. Vector lanes are channels."""
