"""What PMA and gated attention cost on a GPU, as ``benchmarks/gpu_counts.py`` counts it."""

import pytest
import torch

from pyg_setpool import GatedAttentionAggregation, PMAAggregation, use_backend
from tests.helpers import assert_near, make_sets
from tests.ops.gpu.counting import count_pass, run_pass, upstream

pytestmark = pytest.mark.emulated


@pytest.mark.parametrize(
    ("make", "most_operators", "most_launches", "most_bytes"),
    [
        (lambda: PMAAggregation(32, heads=4), 40, 4, 25),
        (lambda: GatedAttentionAggregation(32), 27, 3, 75),  # its keys are four times as wide
    ],
    ids=["pma", "gated"],
)
def test_a_pass_on_molecules(make, most_operators, most_launches, most_bytes):
    pool, (x, _, ptr) = make(), make_sets(list(range(10, 40)), 32, torch.float32)
    counted = count_pass(pool, x, ptr=ptr)
    with use_backend("torch"):
        assert_near(counted.results, run_pass(pool, x, upstream(counted.results[0]), ptr=ptr), 1e-4)
    assert len(counted.operators) <= most_operators, counted.operators
    assert len(counted.launches) <= most_launches
    assert sum(launch.instructions for launch in counted.launches) <= 200 * x.numel()
    assert sum(launch.bytes for launch in counted.launches) <= most_bytes * x.numel()
