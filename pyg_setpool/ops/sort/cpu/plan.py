"""Cuts the work into items, and shares them out among threads.

A run is some sets of one size, and an item is a run in one line of channels, a block. Shares follow
from the sizes alone, so results repeat bit for bit.
"""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from pyg_setpool.ops.native.jit import as_written, inline, kernel
from pyg_setpool.ops.native.simd import LANES, least, line_pointer, shift

_RUN_ROWS = 256  # sets join a run up to this many rows, which stay cached from block to block
LONGEST_SET = 2**27  # a set's rows times the lanes are numbered in an int32


class Share(NamedTuple):
    """A thread's range of items, and the size of its largest set."""

    begin: int
    end: int
    largest: int


def make_plan(
    ptr: np.ndarray, order: np.ndarray, channels: int, threads: int, alone: bool
) -> tuple[np.ndarray, list[Share]]:
    """The plan, which kernels take apart with ``parts_of``, and each thread's share.

    Item ``r * blocks + b`` is block ``b`` of run ``r``. Empty sets are in no run, and with
    ``alone`` every other set has a run of its own.
    """
    plan = np.empty(5 * len(ptr) + 2 * len(order) + 64, np.int64)  # prefetching reads on a little
    count = _fill(ptr, order, 0 if alone else _RUN_ROWS, plan)
    if count < 0:
        raise ValueError("The sets reach outside of 'x'. Check 'index', 'ptr' and 'dim_size'")
    blocks, largest = -(-channels // LANES), plan.item(4 * count - 2) if count else 0
    if largest > LONGEST_SET:
        raise ValueError('The kernel takes sets of up to 2**27 elements: use_backend("torch")')
    if threads == 1:
        return plan, [Share(0, count * blocks, largest)]

    runs = plan[2 : 2 + 4 * count].reshape(count, 4)
    n = runs[:, 0]
    costs = np.repeat(runs[:, 1] * (100 + n * (100 + np.log2(n) ** 2)), blocks)
    inner = (costs.cumsum() - costs / 2).searchsorted(np.arange(1, threads) * costs.sum() / threads)
    cuts = [0, *inner.tolist(), count * blocks]
    return plan, [Share(begin, end, int(n[(end - 1) // blocks])) for begin, end in pairwise(cuts)]


@inline
def parts_of(plan: Any) -> Any:
    """Pointers to ``runs``, ``sets`` and ``rows``, and the lengths of the last two.

    ``sets`` and ``rows`` are in the order of work, small sets first. ``runs`` has four numbers for
    each: the size of its sets, their count, and where they start in ``sets`` and in ``rows``.
    """
    start = line_pointer(plan)
    num_sets, num_rows, runs = start[0], start[1], shift(start, 2)
    return runs, shift(runs, 4 * num_sets), shift(runs, 5 * num_sets), num_sets, num_rows


@kernel
def _fill(ptr: Any, order: Any, run_rows: int, plan: Any) -> int:
    """Returns the number of runs, or -1 unless the sets stay inside the input."""
    as_written()
    bounds, given, start = line_pointer(ptr), line_pointer(order), line_pointer(plan)
    start[0], start[1] = len(ptr) - 1, len(order)
    runs, sets, rows, num_sets, num_rows = parts_of(plan)
    if num_sets < 0 or bounds[0] != 0 or bounds[num_sets] != num_rows:
        return -1
    longest = 0
    for s in range(num_sets):
        if bounds[s + 1] < bounds[s]:
            return -1
        longest = -least(-longest, bounds[s] - bounds[s + 1])

    ends = shift(rows, num_rows)  # of a counting sort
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

    run, done, num_runs = runs, 0, 0
    for member in range(ends[0], num_sets):
        first = bounds[sets[member]]
        n = bounds[sets[member] + 1] - first
        if num_runs == 0 or run[0] != n or (run[1] + 1) * n > run_rows:
            run, num_runs = shift(runs, 4 * num_runs), num_runs + 1
            run[0], run[1], run[2], run[3] = n, 0, member, done
        run[1] += 1
        for j in range(n):
            row = rows[done + j] = given[first + j]
            if row < 0 or row >= num_rows:
                return -1
        done += n
    return num_runs
