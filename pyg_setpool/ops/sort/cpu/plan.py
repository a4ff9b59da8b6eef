"""Cuts the work into items, and divides them among the threads.

A bucket is a few sets of the same size, a block is ``LANES`` channels, and an item is one block of
one bucket. The division depends only on the sizes, so results repeat bit for bit.
"""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from pyg_setpool.ops.cpu.jit import helper, inline, kernel, optimize_for_size
from pyg_setpool.ops.cpu.simd import LANES, advance, imin, line_pointer
from pyg_setpool.ops.sort.cpu import MAX_SET_SIZE, size_error

_BUCKET_ROWS = 256  # the most rows in a bucket of several sets, so that they stay cached
SHORT_SUM = 32  # this many terms are added in the input's precision, and their sums in float64
# A bucket's rows are prefetched while the previous item is sorted. Those of a larger set would not
# stay cached, so they are prefetched only a few rows ahead. Without prefetching, FSPool takes up to
# 1.8 times as long.
MAX_CACHED_ROWS, _PREFETCH_ROWS = 1024, 32


class Task(NamedTuple):
    """A thread's range of items, and the size of its largest set."""

    begin: int
    end: int
    largest: int


def make_plan(
    ptr: np.ndarray, order: np.ndarray, channels: int, threads: int, one_set_per_bucket: bool
) -> tuple[np.ndarray, list[Task]]:
    """Returns the plan, which kernels read with ``unpack_plan``, and each thread's task.

    Item ``r * blocks + b`` is block ``b`` of bucket ``r``. Empty sets are in no bucket.
    """
    # Prefetching reads a little past the end.
    plan = np.empty(5 * len(ptr) + 2 * len(order) + 64, np.int64)
    count = _fill(ptr, order, 0 if one_set_per_bucket else _BUCKET_ROWS, plan)
    if count < 0:
        raise ValueError("The sets reach outside of 'x'. Check 'index', 'ptr' and 'dim_size'")
    blocks, largest = -(-channels // LANES), plan.item(4 * count - 2) if count else 0
    if largest > MAX_SET_SIZE:
        raise size_error(largest)
    if threads == 1:
        return plan, [Task(0, count * blocks, largest)]

    buckets = plan[2 : 2 + 4 * count].reshape(count, 4)
    n = buckets[:, 0]
    costs = np.repeat(buckets[:, 1] * (100 + n * (100 + np.log2(n) ** 2)), blocks)
    inner = (costs.cumsum() - costs / 2).searchsorted(np.arange(1, threads) * costs.sum() / threads)
    cuts = [0, *inner.tolist(), count * blocks]
    return plan, [Task(begin, end, int(n[(end - 1) // blocks])) for begin, end in pairwise(cuts)]


@inline
def unpack_plan(plan: Any) -> Any:
    """Returns pointers to ``buckets``, ``sets`` and ``rows``, and the lengths of the last two.

    ``sets`` and ``rows`` are in processing order, small sets first. ``buckets`` has four numbers
    per bucket: the size of its sets, their number, and where they start in ``sets`` and in
    ``rows``.
    """
    start = line_pointer(plan)
    num_sets, num_rows, buckets = start[0], start[1], advance(start, 2)
    return (
        buckets,
        advance(buckets, 4 * num_sets),
        advance(buckets, 5 * num_sets),
        num_sets,
        num_rows,
    )


@helper
def prefetch_offsets(plan: Any, bucket: Any, column: int, channels: int) -> Any:
    """Returns how many channels, rows and sets ahead of the current ones to prefetch."""
    n, count, first_set, first_row = bucket[0], bucket[1], bucket[2], bucket[3]
    if n > MAX_CACHED_ROWS:
        return 0, _PREFETCH_ROWS, 0
    if column + LANES < channels:  # the next item is the next block of this bucket
        return LANES, 0, 0
    _, _, _, num_sets, num_rows = unpack_plan(plan)
    rows_left, sets_left = num_rows - first_row - n * count, num_sets - first_set - count
    return -column, imin(n * count, rows_left), imin(count, sets_left)


@kernel
def _fill(ptr: Any, order: Any, bucket_rows: int, plan: Any) -> int:
    """Fills in the plan. Returns the number of buckets, or -1 if a set is out of bounds."""
    optimize_for_size()
    bounds, given, start = line_pointer(ptr), line_pointer(order), line_pointer(plan)
    start[0], start[1] = len(ptr) - 1, len(order)
    buckets, sets, rows, num_sets, num_rows = unpack_plan(plan)
    if num_sets < 0 or bounds[0] != 0 or bounds[num_sets] != num_rows:
        return -1
    longest = 0
    for s in range(num_sets):
        if bounds[s + 1] < bounds[s]:
            return -1
        longest = -imin(-longest, bounds[s] - bounds[s + 1])

    ends = advance(rows, num_rows)  # of a counting sort
    for n in range(longest + 2):
        ends[n] = 0
    for s in range(num_sets):
        ends[bounds[s + 1] - bounds[s] + 1] += 1
    for n in range(longest):
        ends[n + 1] += ends[n]
    for s in range(num_sets):
        n = bounds[s + 1] - bounds[s]
        sets[ends[n]] = s
        ends[n] += 1

    bucket, done, num_buckets = buckets, 0, 0
    for member in range(ends[0], num_sets):
        first = bounds[sets[member]]
        n = bounds[sets[member] + 1] - first
        if num_buckets == 0 or bucket[0] != n or (bucket[1] + 1) * n > bucket_rows:
            bucket, num_buckets = advance(buckets, 4 * num_buckets), num_buckets + 1
            bucket[0], bucket[1], bucket[2], bucket[3] = n, 0, member, done
        bucket[1] += 1
        for j in range(n):
            row = rows[done + j] = given[first + j]
            if row < 0 or row >= num_rows:
                return -1
        done += n
    return num_buckets
