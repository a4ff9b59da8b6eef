"""Spares each process that a test starts the seconds of collecting torch's modules."""

import atexit
import gc

gc.set_threshold(200_000)
atexit.register(gc.freeze)
