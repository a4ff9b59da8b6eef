"""One scale for all the images of a dataset that have more than 8 bits."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import PurePosixPath

import numpy as np

from pyg_setpool.data.errors import DataError
from pyg_setpool.data.images.decode import FULL, deep_values
from pyg_setpool.data.io.files import Files

_LOWEST = -(2**15)
_OUTLIERS = 0.001  # the share of values, at either end, that may be hot or dead pixels


def choose_levels(tree: Files, files: Iterable[PurePosixPath]) -> tuple[int, int]:
    """Black and white: the range of the bits in use, or of the values if these fill little."""
    counts = np.zeros(FULL[1] + 1 - _LOWEST, np.int64)
    for file in files:
        if file.suffix.lower() in (".png", ".tif", ".tiff", ".pgm", ".ppm"):
            with suppress(DataError):  # a damaged image is named when it is decoded
                if (values := deep_values(tree.locate(file), tree.read(file))) is not None:
                    counts += np.bincount(values.ravel() - _LOWEST, minlength=len(counts))
    if counts[1 - _LOWEST : -1].any() and not counts[2**13 - _LOWEST : -1].any():
        counts[-1] = 0  # far above all others, the largest value marks pixels without data
    if not counts.any():
        return FULL
    shares = counts.cumsum() / counts.sum()
    low, high = (int(np.searchsorted(shares, s)) + _LOWEST for s in (_OUTLIERS, 1 - _OUTLIERS))
    top = int(np.flatnonzero(counts)[-1]) + _LOWEST
    bright = top if top <= 4 * high or high == low else high
    white = 2 ** max(8, bright.bit_length()) - 1
    narrow = 0 < 8 * (high - low) < white and white > 255
    return (low, high) if narrow or low < min(0, high) else (0, white)
