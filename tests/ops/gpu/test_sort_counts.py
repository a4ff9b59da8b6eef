"""The sorting pools stay within their targets for a forward and backward pass."""

import numpy as np
import pytest
import torch

from benchmarks import gpu_counts
from pyg_setpool import FSPoolAggregation
from tests.helpers import make_sets
from tests.ops.gpu.counting import count_pass

pytestmark = pytest.mark.emulated
POOLS = "FSPool", "Learned quantiles", "PSWE"
LONGER = [pytest.param(name, marks=pytest.mark.slow) for name in ("proteins", "clouds", "slide")]


@pytest.mark.parametrize("workload", ["molecules", "neighbours", *LONGER])
@pytest.mark.parametrize("name", POOLS)
def test_instructions_bytes_launches_and_operators(name, workload):
    counts = gpu_counts.count(name, gpu_counts.set_sizes()[workload], gpu_counts.CHANNELS)
    limits = dict(zip(counts, gpu_counts.targets(name, workload), strict=True))
    assert np.isfinite(limits["Torch operators"])
    assert {title: count for title, count in counts.items() if not 0 < count <= limits[title]} == {}


def test_a_full_batch_of_molecules_takes_seven_launches():
    x, index, ptr = make_sets([25] * 256, 1, torch.float32)
    counted = count_pass(FSPoolAggregation(1), x, index=index, ptr=ptr)
    assert len(counted.launches) <= 7
    assert "sort" not in counted.operators


def test_one_large_set_is_shared_among_many_programs():
    x, _, ptr = make_sets([9000], 8, torch.float32)
    launches = count_pass(FSPoolAggregation(8), x, ptr=ptr).launches
    busy = [launch for launch in launches if launch.bytes > x.nbytes]
    assert {launch.name for launch in busy} >= {"sort_large", "merge_runs", "pool_backward"}
    assert all(launch.programs >= x.numel() / 16_384 for launch in busy)
