"""Runs kernels in parallel. All threading of the CPU kernels is here."""

import ctypes
import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch

_MIN_VALUES_PER_THREAD = 250_000
_Callback = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64, ctypes.c_void_p)


def count_threads(num_values: int) -> int:
    """Returns how many of torch's threads are worth using for this many values."""
    most = num_values // _MIN_VALUES_PER_THREAD
    return 1 if most < 2 else min(torch.get_num_threads(), most)


def run_tasks(task: Callable[[int], None], count: int) -> None:
    """Calls ``task(i)`` for each ``i < count``, one per thread. Tasks should release the GIL."""
    if count == 1:
        task(0)
    elif _torch_parallel_for() is not None:
        _run_on_torch_threads(task, count)
    else:
        with ThreadPoolExecutor(count) as pool:  # not kept, so a fork finds no dead threads
            list(pool.map(task, range(count)))


def run_ranges(task: Callable[[int, int], None], length: int, num_values: int) -> None:
    """Splits ``range(length)`` evenly among the threads, and calls ``task(begin, end)`` in each."""
    threads = min(count_threads(num_values), max(length, 1))
    run_tasks(lambda i: task(length * i // threads, length * (i + 1) // threads), threads)


def _run_on_torch_threads(task: Callable[[int], None], count: int) -> None:
    """Runs the tasks on torch's own thread pool.

    Those threads spin between operators, so other threads compete with them: with a pool of our
    own, FSPool takes 1.4 times as long on two threads.
    """
    outcomes: list[BaseException | None] = []

    def run_range(begin: int, end: int, _: Any) -> None:
        for i in range(begin, end):
            try:
                task(i)
                outcomes.append(None)
            except BaseException as error:  # it cannot cross the C frames
                outcomes.append(error)

    _torch_parallel_for()(0, count, 1, _Callback(run_range), None)
    for error in outcomes:
        if error is not None:
            raise error
    if len(outcomes) < count:  # a signal arrived outside the try block, and ctypes dropped it
        raise RuntimeError("A pyg_setpool kernel was interrupted before it finished")


@functools.cache
def _torch_parallel_for() -> Any:
    """Returns ``torch_parallel_for`` of torch's stable C interface, or None if it lacks that."""
    for name in ("libtorch_cpu.so", "libtorch_cpu.dylib", "torch_cpu.dll"):
        try:
            function = ctypes.CDLL(
                str(Path(torch.__file__).parent / "lib" / name)
            ).torch_parallel_for
        except (OSError, AttributeError):
            continue
        function.argtypes = [*[ctypes.c_int64] * 3, _Callback, ctypes.c_void_p]
        function.restype = ctypes.c_int32
        return function
    return None
