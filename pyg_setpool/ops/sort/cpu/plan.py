"""Cuts the work into items, and shares them out among threads.

A run is some sets of one size, and an item is a run in one vector's width of channels, a block.
Every thread makes the same plan and takes its own share, so results repeat bit for bit.
"""

import math
from typing import Any

import numpy as np

from pyg_setpool.ops.native.jit import helper

_RUN_ROWS = 256  # sets join a run up to this many rows, which stay cached from block to block
LONGEST_SET = 2**28  # the backward kernel numbers a set's rows times 16 lanes in 32 bits


@helper
def make_plan(ptr: Any, order: Any, blocks: int, thread: int, threads: int) -> Any:
    """Returns ``sets``, ``rows``, ``runs``, and this thread's range of items and largest set.

    ``sets`` and ``rows`` are in the order of work, small sets first. A line of ``runs`` holds the
    size of its sets, their count, and where they start in ``sets`` and in ``rows``. Item
    ``r * blocks + b`` is block ``b`` of run ``r``. Empty sets are in no run.
    """
    num_sets, longest = len(ptr) - 1, _check(ptr, order)
    ends = np.zeros(longest + 2, np.int64)  # a counting sort
    for s in range(num_sets):
        ends[ptr[s + 1] - ptr[s] + 1] += 1
    for n in range(longest):
        ends[n + 1] += ends[n]
    sets = np.zeros(num_sets, np.int64)
    for s in range(num_sets):
        n = ptr[s + 1] - ptr[s]
        sets[ends[n]] = s
        ends[n] += 1

    rows, runs = np.zeros(len(order), np.int64), np.zeros((num_sets, 4), np.int64)
    num_runs = num_rows = total = largest = 0
    for n in range(1, longest + 1):
        most = max(_RUN_ROWS // n, 1)
        for first in range(ends[n - 1], ends[n], most):
            count = min(most, ends[n] - first)
            run = runs[num_runs]
            run[0], run[1], run[2], run[3] = n, count, first, num_rows
            for member in range(first, first + count):
                for j in range(n):
                    rows[num_rows + j] = order[ptr[sets[member]] + j]
                num_rows += n
            num_runs += 1
            largest = n
    if threads == 1:
        return sets, rows, runs, 0, num_runs * blocks, largest

    for r in range(num_runs):
        total += _cost(runs[r, 0], runs[r, 1]) * blocks
    begin = end = largest = spent = 0
    for r in range(num_runs):
        cost = _cost(runs[r, 0], runs[r, 1])
        for _ in range(blocks):
            owner = (spent + cost // 2) * threads // total
            begin += owner < thread
            end += owner <= thread
            if owner == thread:
                largest = runs[r, 0]
            spent += cost
    return sets, rows, runs, begin, end, largest


@helper
def _cost(n: int, count: int) -> int:
    return count * (100 + n * int(100 + math.log2(n) ** 2))


@helper
def _check(ptr: Any, order: Any) -> int:
    """Raises unless the sets stay inside the input. Returns the size of the largest."""
    sound, longest = len(ptr) > 0 and ptr[0] == 0 and ptr[-1] == len(order), 0
    for s in range(len(ptr) - 1):
        sound &= ptr[s] <= ptr[s + 1]
        longest = max(longest, ptr[s + 1] - ptr[s])
    for j in range(len(order)):
        sound &= (order[j] >= 0) & (order[j] < len(order))
    if not sound:
        raise ValueError("The sets reach outside of 'x'. Check 'index', 'ptr' and 'dim_size'")
    if longest > LONGEST_SET:
        raise ValueError('The kernel takes sets of up to 2**28 elements: use_backend("torch")')
    return longest
