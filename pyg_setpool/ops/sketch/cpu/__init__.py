"""The sketch primitive on the CPU, in Numba. Streaming PSWE is 3 times as slow in plain torch."""
