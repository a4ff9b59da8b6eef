"""Compiles kernels with Numba, and caches them on disk."""

import hashlib
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba

from pyg_setpool import _compat

_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


def helper(function: Callable[..., Any]) -> Any:
    """A function that only compiled code calls. It is cached as part of its callers."""
    return numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function)


def inline(function: Callable[..., Any]) -> Any:
    """A helper that is pasted into its callers, so that large code is not compiled twice."""
    return numba.njit(inline="always", **_OPTIONS)(function)


def kernel(function: Callable[..., Any]) -> Any:
    """A serial function that Python calls, and that releases the GIL.

    ``parallel=True`` would kill forked DataLoader workers, so ``threads.py`` does the threading.
    """
    # The name goes into the cache's file names. Numba itself notices only changes to a kernel's
    # own file, but kernels include code from their folder and from this one.
    folders = Path(__file__).parent, Path(function.__code__.co_filename).parent
    sources = b"".join(path.read_bytes() for at in folders for path in sorted(at.glob("*.py")))
    function.__qualname__ += f"_{hashlib.sha256(sources).hexdigest()[:12]}"
    try:
        # Numba tries NUMBA_CACHE_DIR, the install folder and the user's cache folder in turn.
        return _compat.mending_cache(numba.njit(cache=True, **_OPTIONS)(function))
    except RuntimeError:
        warnings.warn(
            "pyg_setpool found no writable folder for its compiled kernels, so every process "
            "compiles them again. Set NUMBA_CACHE_DIR to one",
            stacklevel=1,
        )
        return numba.njit(**_OPTIONS)(function)
