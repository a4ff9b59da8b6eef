"""Peak memory as the operating system sees it, so that Numba's and NumPy's buffers count too."""

import ctypes
import gc
import math
import mmap
import platform
import re
from collections.abc import Callable
from pathlib import Path

import torch

MEASURABLE = (
    platform.libc_ver()[0] == "glibc"
    and Path("/proc/self/clear_refs").exists()
    and hasattr(ctypes.CDLL(None), "mallinfo2")
)
_BLOCK = 120_000  # bytes: just too few for glibc to map them apart from its arenas


class _HeapInfo(ctypes.Structure):
    _fields_ = (("before", ctypes.c_size_t * 8), ("free", ctypes.c_size_t), ("_", ctypes.c_size_t))


def release_free_pages() -> None:
    if MEASURABLE:
        ctypes.CDLL(None).malloc_trim(0)


def peak_megabytes(work: Callable[[], object], device: torch.device | str = "cpu") -> float:
    """Returns how far ``work`` raises torch's CUDA memory, or on the CPU the resident set.

    The latter is NaN except on Linux with glibc 2.33 or later.
    """
    if torch.device(device).type == "cuda":
        gc.collect()
        torch.cuda.reset_peak_memory_stats(device)
        allocated = torch.cuda.memory_allocated(device)
        work()
        return (torch.cuda.max_memory_allocated(device) - allocated) / 1e6
    if not MEASURABLE:
        return math.nan
    gc.collect()
    _release_own_arena()  # or the work could hide in free pages
    release_free_pages()
    Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
    before = _status("VmRSS")
    work()
    return _status("VmHWM") - before


def _release_own_arena() -> None:
    """Claims all free memory of this thread's arena, releases its pages, and gives it back.

    ``malloc_trim`` leaves the free end of every arena but the first, up to 64 MB. Threads allocate
    from those, and so does the main thread once an allocation has failed.
    """
    libc = ctypes.CDLL(None)
    libc.mallinfo2.restype, libc.malloc.restype = _HeapInfo, ctypes.c_void_p
    blocks = [libc.malloc(_BLOCK) for _ in range(libc.mallinfo2().free // _BLOCK)]
    for block in blocks:
        start = block + -block % mmap.PAGESIZE
        length = (block + _BLOCK - start) // mmap.PAGESIZE * mmap.PAGESIZE
        libc.madvise(ctypes.c_void_p(start), ctypes.c_size_t(length), mmap.MADV_DONTNEED)
    for block in blocks:
        libc.free(ctypes.c_void_p(block))


def _status(field: str) -> float:
    (kibibytes,) = re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())
    return int(kibibytes) * 1024 / 1e6
