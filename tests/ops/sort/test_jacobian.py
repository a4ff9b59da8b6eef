"""Large sets compute their Jacobians in the forward pass."""

import math

import pytest
import torch
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from pyg_setpool import use_backend
from pyg_setpool.ops.sort.cpu import jacobian
from tests.contract.operators import OPERATORS
from tests.helpers import assert_near, make_sets, with_gradients

SIZES, WIDTH = [0, 900, 3, 3, 0, 2500, 1], 37


@pytest.fixture(autouse=True)
def _require_the_jacobian_path(monkeypatch):
    calls, pool = [], jacobian.sort_pool
    monkeypatch.setattr(jacobian, "sort_pool", lambda *given: calls.append(1) or pool(*given))
    with use_backend("numba"):
        yield
    assert calls


@pytest.mark.parametrize(
    ("name", "threads", "sizes"),
    [("fspool", 2, [14_000]), ("learned_quantile", 3, [700] * 30), ("pswe", 1, SIZES)],
)
def test_values_and_gradients_follow_the_formula(name, threads, sizes, set_threads):
    set_threads(threads)
    pool, (x, index, ptr) = OPERATORS[name].build(WIDTH), make_sets(sizes, WIDTH)
    out, expected = pool(x, ptr=ptr), OPERATORS[name].expected(pool, x, index, len(sizes))
    assert_near(with_gradients(out, x, pool), with_gradients(expected, x, pool), 1e-9)
    assert out.equal(torch.no_grad()(pool)(x, ptr=ptr))


def test_it_matches_sorting_twice_at_ties_and_nan(monkeypatch):
    pool, (x, _, ptr) = OPERATORS["fspool"].build(WIDTH, torch.float32), make_sets(SIZES, WIDTH)
    x = x.detach().float().round(decimals=1)
    x[5, 0], x[7, 1] = math.nan, math.inf
    grad = torch.randn(len(SIZES), WIDTH).index_fill(
        0, torch.tensor(0), math.nan
    )  # of an empty set
    results, inputs = [], (x.requires_grad_(), pool.weight)
    for _ in range(2):
        results.append((out := pool(x, ptr=ptr), *torch.autograd.grad(out, inputs, grad)))
        monkeypatch.setattr(jacobian, "is_faster", lambda *_: False)
    assert_close(results[0][:2], results[1][:2], rtol=0, atol=0, equal_nan=True)
    assert_close(results[0][2], results[1][2], rtol=1e-4, atol=1e-3, equal_nan=True)


def test_repeated_batched_checkpointed_and_second_derivatives():
    pool, (x, index, ptr) = OPERATORS["fspool"].build(WIDTH), make_sets(SIZES, WIDTH)
    mixes = torch.randn(2, len(SIZES), WIDTH, dtype=x.dtype)

    def derivatives(function):
        out = function(x)
        found = [torch.autograd.grad(out, x, mix, retain_graph=True)[0] for mix in mixes]
        (force,) = torch.autograd.grad(out.square().sum(), x, create_graph=True)
        found += torch.autograd.grad(force.square().sum(), [x, pool.weight])
        found += torch.autograd.grad(checkpoint(function, x, use_reentrant=False), x, mixes[0])
        return [*found, *torch.autograd.grad(function(x), x, mixes, is_grads_batched=True)]

    expected = derivatives(lambda x: OPERATORS["fspool"].expected(pool, x, index, len(SIZES)))
    assert_near(derivatives(lambda x: pool(x, ptr=ptr)), expected, 1e-9)
