"""A set that is too large for the CPU kernels is refused before any large allocation."""

import numpy as np
import pytest
import torch

from benchmarks.memory import MEASURABLE, peak_megabytes
from pyg_setpool import (
    FSPoolAggregation,
    FSWAggregation,
    LearnedQuantileAggregation,
    PSWEAggregation,
    StreamingPSWEAggregation,
    sort_sets,
)
from pyg_setpool.ops import sort

SIZE = 2**27 + 1
# Not `pool(x)`: without `index` or `ptr`, PyG's `__call__` allocates an index before we can check.
CALLS = {
    "fspool": FSPoolAggregation(2).forward,
    "learned_quantile": LearnedQuantileAggregation(2).forward,
    "pswe": PSWEAggregation(2).forward,
    "embed": PSWEAggregation(2).embed,
    "fsw": FSWAggregation(2).forward,
    "sort_sets": sort_sets,
}


def assert_refused_in_little_memory(calls, message):
    def work():
        for call in calls:
            with pytest.raises(ValueError, match=message):
                call()

    megabytes = peak_megabytes(work)
    assert megabytes < 50 or not MEASURABLE


@pytest.mark.parametrize("sets", [{}, {"ptr": torch.tensor([0, SIZE])}], ids=["alone", "ptr"])
def test_a_huge_set_is_refused_by_every_sorting_pool(sets):
    x = torch.zeros(2).expand(SIZE, 2)
    calls = [lambda call=call: call(x, **sets) for call in CALLS.values()]
    assert_refused_in_little_memory(calls, "at most 134,217,728 elements.*134,217,729")


def test_a_huge_set_is_refused_under_an_unsorted_index():
    x = torch.zeros(2).expand(SIZE + 1, 2)
    index = torch.from_numpy(np.zeros(SIZE + 1, np.int64))  # untouched pages take no memory
    index[0] = 1
    assert_refused_in_little_memory([lambda: CALLS["pswe"](x, index, dim_size=2)], "134,217,729")


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_the_limit_applies_to_each_set_and_not_to_the_batch(call, monkeypatch):
    x, index = torch.randn(7, 2), torch.tensor([1, 0, 1, 0, 1, 0, 1])
    expected = call(x, index)
    monkeypatch.setattr(sort, "MAX_SET_SIZE", 4)
    torch.testing.assert_close(call(x, index), expected)
    with pytest.raises(ValueError, match="one of 5"):
        call(x, index.index_fill(0, torch.tensor(1), 1))


def test_too_many_bins_are_refused_before_slicing():
    pool, x = StreamingPSWEAggregation(2, 64), torch.zeros(2).expand(2**24, 2)
    ptr = torch.arange(0, len(x) + 1, 2**10)
    assert_refused_in_little_memory([lambda: pool(x, ptr=ptr)], "bins in all")
