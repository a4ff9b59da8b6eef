"""The scaling of learned quantiles by a power of the total weight."""

import pytest
import torch

from pyg_setpool import LearnedQuantileAggregation, use_backend


@pytest.mark.parametrize("backend", ["torch", "numba"])
def test_a_total_weight_of_one_has_the_gradient_of_larger_totals(backend):
    pool, x = LearnedQuantileAggregation(1, init="sum").double(), torch.full((2, 1), 3.0).double()
    weight = torch.tensor([0.25, 0.75], dtype=x.dtype, requires_grad=True)
    with use_backend(backend):
        (grad,) = torch.autograd.grad(pool(x, dim_size=1, weight=weight).sum(), weight)
    torch.testing.assert_close(grad, x[:, 0])  # that of a weighted sum
