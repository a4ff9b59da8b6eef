"""Cuts the work into items, and shares them out among threads."""

import math
from typing import Any

import numpy as np

from pyg_setpool.ops.native.jit import kernel

_RUN_ROWS = 256  # sets join a run up to this many rows, which stay cached across channel blocks
_THREAD_COST = 200_000  # about 50 us: less work than this is not worth waking a thread


@kernel
def longest_set(ptr: Any, order: Any) -> int:
    """The size of the largest set, or -1 if following the sets would leave the input."""
    longest = 0
    if len(ptr) == 0 or ptr[0] != 0 or ptr[-1] != len(order):
        return -1
    for s in range(len(ptr) - 1):
        if ptr[s + 1] < ptr[s]:
            return -1
        longest = max(longest, ptr[s + 1] - ptr[s])
    for j in range(len(order)):
        if not 0 <= order[j] < len(order):
            return -1
    return longest


@kernel
def make_plan(ptr: Any, longest: int, blocks: int, threads: int) -> tuple[Any, Any, Any]:
    """Returns ``by_size``, ``runs`` and ``shares``.

    Run ``r`` is the sets ``by_size[runs[r]:runs[r + 1]]``, and item ``r * blocks + b`` is its block
    ``b`` of channels. A share is a thread's first item, the item after its last, and the size of its
    largest set. Empty sets are in no run. The plan is a function of its arguments alone, which is
    why results repeat bit for bit.
    """
    num_sets = len(ptr) - 1
    ends = np.zeros(longest + 2, np.int64)  # a counting sort
    for s in range(num_sets):
        ends[ptr[s + 1] - ptr[s] + 1] += 1
    for n in range(longest):
        ends[n + 1] += ends[n]
    by_size = np.zeros(num_sets, np.int64)
    for s in range(num_sets):
        n = ptr[s + 1] - ptr[s]
        by_size[ends[n]] = s
        ends[n] += 1

    runs, costs = np.zeros(num_sets + 1, np.int64), np.zeros(num_sets, np.int64)
    num_runs = total = 0
    runs[0] = ends[0]
    for n in range(1, longest + 1):
        while runs[num_runs] < ends[n]:
            count = min(max(_RUN_ROWS // n, 1), ends[n] - runs[num_runs])
            costs[num_runs] = count * (30 + n * int(30 + math.log2(n) ** 2))  # about in cycles
            total += costs[num_runs] * blocks
            runs[num_runs + 1] = runs[num_runs] + count
            num_runs += 1

    threads = max(min(threads, total // _THREAD_COST), 1)
    shares = np.zeros((threads, 3), np.int64)
    share = spent = 0
    for run in range(num_runs):
        s = by_size[runs[run]]
        for item in range(run * blocks, (run + 1) * blocks):
            if (
                item > 0
                and share + 1 < threads
                and (spent + costs[run] // 2) * threads > (share + 1) * total
            ):
                share += 1
                shares[share, 0] = item
            shares[share, 1], shares[share, 2] = item + 1, ptr[s + 1] - ptr[s]
            spent += costs[run]
    return by_size, runs, shares[: share + 1]
