"""Peak memory as the operating system sees it, so that Numba's and NumPy's buffers count too."""

import ctypes
import gc
import math
import platform
import re
from collections.abc import Callable
from pathlib import Path

MEASURABLE = platform.libc_ver()[0] == "glibc" and Path("/proc/self/clear_refs").exists()


def release_free_pages() -> None:
    if MEASURABLE:
        ctypes.CDLL(None).malloc_trim(0)


def peak_megabytes(work: Callable[[], object]) -> float:
    """How far ``work`` raises the resident set. NaN except on Linux with glibc."""
    if not MEASURABLE:
        return math.nan
    gc.collect()
    release_free_pages()  # or the work could hide in them
    Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
    before = _status("VmRSS")
    work()
    return _status("VmHWM") - before


def _status(field: str) -> float:
    (kibibytes,) = re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())
    return int(kibibytes) * 1024 / 1e6
