"""The Numba kernels of softmax attention, against a loop over sets in float64."""

import math
from itertools import pairwise

import pytest
import torch
from torch.testing import assert_close

from pyg_setpool import PMAAggregation
from pyg_setpool.ops.attend.cpu import launch
from pyg_setpool.ops.attend.cpu.softmax import Softmax
from tests import oracles
from tests.helpers import make_sets, scramble, with_gradients
from tests.nn.test_weighted_attention import path  # noqa: F401

PTR = torch.tensor([0, 0, 1, 7, 0, 256, 700, 3, 0]).cumsum(0)  # a block has 256 rows and 128 slots


def by_loop(keys, values, query, weight, peak):
    """Returns the total and the norm, under a given peak."""
    totals, norms = [], []
    for s, rows in enumerate(slice(*span) for span in pairwise(PTR.tolist())):
        logits = torch.einsum("igd,gkd->igk", keys[rows], query)
        shares = (logits - peak[s]).exp() * weight[rows, None, None]
        totals.append(torch.einsum("igk,igd->gkd", shares, values[rows]))
        norms.append(shares.sum(0))
    return torch.stack(totals), torch.stack(norms)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 2e-5), (torch.float64, 1e-13)])
@pytest.mark.parametrize(("threads", "divide"), [(1, True), (1, False), (5, True), (5, False)])
@pytest.mark.parametrize(
    "shape", [(1, 1, 1, 1), (1, 4, 70, None), (3, 131, 5, 19), (2, 130, 9, None)]
)
def test_values_and_gradients(monkeypatch, shape, threads, divide, dtype, tolerance):
    monkeypatch.setattr(launch, "count_threads", lambda _: threads)
    (groups, slots, depth, width), rows = shape, int(PTR[-1])
    keys, query = torch.randn(rows, groups, depth), torch.randn(groups, slots, depth) / depth**0.5
    weight = torch.rand(rows).index_fill(0, torch.arange(2, rows, 5), 0)
    given = [keys, query, weight, *([] if width is None else [torch.randn(rows, groups, width)])]
    ours, exact = ([x.to(t, copy=True).requires_grad_() for x in given] for t in (dtype, float))

    values = None if width is None else ours[3]
    *found, peak = Softmax.apply(ours[0], values, ours[1], ours[2], PTR, divide)
    expected = by_loop(exact[0], exact[3 if width else 0], exact[1], exact[2], peak)
    if divide:
        found, expected = found[:1], [expected[0] / expected[1].clamp(min=0.5)[..., None]]
    grads = [torch.randn_like(x) for x in found]
    found = *found, *torch.autograd.grad(found, ours, grads)
    expected = *expected, *torch.autograd.grad(expected, exact, [g.double() for g in grads])
    for a, b in zip(found, expected, strict=True):
        assert (a - b).abs().max() <= tolerance * b.abs().max()
    assert torch.equal(peak.isinf().all(2).all(1), PTR.diff() == 0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_the_exponential_over_its_whole_range(dtype):
    """Each set has the logits 0 and x, and only the second has a value."""
    limits = torch.finfo(dtype)
    x = torch.linspace(math.log(limits.tiny) + 0.01, 0, 20_001, dtype=dtype)
    x = torch.cat([x, x.new_tensor([-1e4, limits.min, -math.inf])])
    keys, values = (torch.stack([0 * x.sign(), y], 1).view(-1, 1, 1) for y in (x, x.sign() * 0 + 1))
    ptr = torch.arange(len(x) + 1) * 2
    found = launch.softmax_sums(keys, values, x.new_ones(1, 1, 1), None, ptr, False).total.flatten()
    expected = x.double().exp()
    ulps = 3 - x.clamp(min=-1e3)  # rounding x itself would cost about as many
    assert ((found - expected).abs() <= limits.eps * ulps * expected).all()


@pytest.mark.parametrize("seeds", [1, 6, 40], ids=["all folded", "keys folded", "none folded"])
@pytest.mark.usefixtures("path")
def test_each_order_of_the_products(seeds):
    pool, (x, index, _) = scramble(PMAAggregation(16, seeds, 2)).double(), make_sets([9, 0, 12], 16)
    expected = oracles.pool_sets(oracles.pma, pool, x, index, 3)
    assert_close(with_gradients(pool(x, index), x, pool), with_gradients(expected, x, pool))
