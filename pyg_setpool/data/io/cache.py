"""Caches arrays that are slow to compute, under a hash of everything that they depend on."""

import hashlib
import warnings
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import numpy as np

from pyg_setpool.data.io.atomic import replacing

FORMAT = 1  # increase it when the same key would give other values


def cached(
    folder: Path | None, key: str, length: int, blocks: Callable[[], Iterable[np.ndarray]]
) -> np.ndarray:
    """Returns `blocks()` concatenated into `length` float32 rows.

    With a `folder`, the result is memory-mapped from a file there. That file appears only when it
    is complete, so runs may share a folder or be interrupted.
    """
    if folder is not None:
        digest = hashlib.sha256(f"{FORMAT} {key}".encode()).hexdigest()
        path = folder / f"{digest[:32]}.cache.npy"
        with suppress(OSError, ValueError, EOFError):  # absent or cut short
            return np.load(path, mmap_mode="c")
        try:
            with replacing(path) as file:
                _write(file, length, blocks())
            return np.load(path, mmap_mode="c")
        except OSError as error:
            warnings.warn(
                f"Cannot write to {folder}: {error.strerror}. Continuing without a cache.",
                stacklevel=2,
            )
    return np.concatenate(list(blocks()), dtype=np.float32)


def _write(file: BinaryIO, length: int, blocks: Iterable[np.ndarray]) -> None:
    for block in blocks:
        if file.tell() == 0:
            header = {"descr": "<f4", "fortran_order": False, "shape": (length, *block.shape[1:])}
            np.lib.format.write_array_header_1_0(file, header)
        file.write(block.astype("<f4").tobytes())
