"""PMA's fused operator against ``torch.nn.MultiheadAttention``."""

import math

import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck
from torch.testing import assert_close

from pyg_setpool.ops.attend.gpu.launch import TILE
from pyg_setpool.ops.attend.pma import attend_seeds
from tests.helpers import assert_near, make_sets, scramble

pytestmark = pytest.mark.usefixtures("on_kernels")


def make_case(sizes, channels, num_seeds, heads, dtype=torch.float64):
    attention = scramble(torch.nn.MultiheadAttention(channels, heads)).to(dtype)
    attention.in_proj_weight.data /= math.sqrt(channels)
    x, _, ptr = make_sets(sizes, channels, dtype)
    seeds = torch.randn(num_seeds, channels, dtype=dtype, requires_grad=True)
    return attention, (x, seeds, attention.in_proj_weight, attention.in_proj_bias), ptr


@pytest.mark.parametrize(
    ("channels", "num_seeds", "heads", "dtype", "tolerance"),
    [
        (4, 1, 2, torch.float64, 1e-12),
        (6, 3, 2, torch.float64, 1e-12),
        (132, 1, 4, torch.float32, 2e-5),
    ],
)
def test_it_is_multihead_attention(channels, num_seeds, heads, dtype, tolerance):
    sizes = [1, 7, TILE, TILE + 1, 9]
    attention, inputs, ptr = make_case(sizes, channels, num_seeds, heads, dtype)
    found = attention.out_proj(attend_seeds(*inputs, ptr, heads))
    sets = inputs[0].relu().split(sizes)
    expected = torch.stack([attention(inputs[1], rows, rows)[0] for rows in sets])
    grad = torch.randn_like(expected)
    results = ([out.detach(), *torch.autograd.grad(out, inputs, grad)] for out in (found, expected))
    assert_near(*results, tolerance)


@pytest.mark.parametrize("sizes", [[3, 0, 2], [0, 0], []])
def test_batched_and_second_derivatives(sizes):
    _, inputs, ptr = make_case(sizes, 4, 1, 2)
    arguments = *inputs, ptr, 2
    assert gradcheck(attend_seeds, arguments, fast_mode=True, check_batched_grad=True)
    assert gradgradcheck(attend_seeds, arguments, fast_mode=True)
    out = attend_seeds(*arguments)
    grad = torch.randn_like(out)
    once, twice = (torch.autograd.grad(out, inputs, grad, True, graph) for graph in (False, True))
    assert_close(once, twice)


def test_a_nan_passes_the_relu_and_stays_in_its_set():
    _, inputs, ptr = make_case([3, 2, 4], 4, 1, 2)
    inputs[0].data[4, 1] = math.nan
    assert attend_seeds(*inputs, ptr, 2).isnan().flatten(1).sum(1).tolist() == [0, 4, 0]
