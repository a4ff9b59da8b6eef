"""Learned quantiles of large float32 sets find the edges of their bands, and rank nothing."""

import math

import pytest
import torch
from torch.testing import assert_close

from pyg_setpool import LearnedQuantileAggregation, use_backend
from pyg_setpool.ops.sort.cpu import quantiles
from tests import oracles
from tests.helpers import assert_near, make_sets, scramble, with_gradients

SIZES = [0, 1, 2, 5, 5, 8, 33, 0, 1100]


@pytest.fixture(autouse=True)
def _require_the_bands_kernel(monkeypatch):
    calls, pool = [], quantiles.sort_pool
    monkeypatch.setattr(quantiles, "sort_pool", lambda *given: calls.append(1) or pool(*given))
    with use_backend("numba"):
        yield
    assert calls


def by_formula(pool, x, index, weight):
    rows = x.new_zeros(int(index.max()) + 1, x.size(1), dtype=torch.float64)
    for s in index[weight > 0].unique():
        one = (index == s) & (weight > 0)
        rows[s] = oracles.learned_quantile(pool, x[one].double(), weight[one].double())
    return rows


@pytest.mark.parametrize("bands", [1, 3, 8])
@pytest.mark.parametrize("weights", [None, "whole", "real"])
def test_values_and_gradients_follow_the_formula_also_at_ties(bands, weights):
    pool = scramble(LearnedQuantileAggregation(19, bands)).float()
    x, index, _ = make_sets(SIZES, 19, torch.float32, shuffle=True)
    x.data[:, :3], x.data[:, 3:6], x.data[:, 6] = x.data[:, :3].round(), x.data[:, 3:6].relu(), 1
    weight = torch.rand(len(x)) if weights == "real" else torch.randint(3, (len(x),)).float()
    weight[index == 3] = 0
    found = with_gradients(pool(x, index, weight=weight if weights else None), x, pool)
    rows = by_formula(pool, x, index, weight if weights else torch.ones(len(x)))
    expected = with_gradients(rows, x, pool)
    assert_near(found, expected, 3e-5)
    large = index == 8  # its gradients are tiny beside those of the other sets
    assert_near([found[1][large]], [expected[1][large]], 3e-5)


@pytest.mark.parametrize("weighted", [False, True])
def test_a_mask_does_not_leak_into_the_bands_above_it(weighted):
    pool, x = LearnedQuantileAggregation(3), torch.rand(400, 3)
    x[::4] = -1e9
    out = pool(x, weight=torch.full((400,), 0.1) if weighted else None)
    (means,) = torch.autograd.grad(out.sum(), pool.weight)
    assert_close(means[:, 1:-1], x.sort(0).values.view(8, 50, 3).mean(1).T)


@pytest.mark.parametrize("weight", [None, torch.ones(300)])
def test_infinities_and_nan_give_what_the_mean_gives(weight):
    x = torch.randn(300, 5)
    x[7, :4], x[9, 3] = torch.tensor([math.inf, -math.inf, math.nan, math.inf]), -math.inf
    out = LearnedQuantileAggregation(5)(x, weight=weight)
    assert_close(out[0], x.mean(0), equal_nan=True)


def test_a_nan_of_weight_zero_shows_in_its_own_set():
    x, index, weight = torch.randn(90, 2), torch.arange(90) % 3, torch.ones(90)
    x[:2, 0], weight[0], weight[index == 1] = math.nan, 0, 0
    out = LearnedQuantileAggregation(2)(x, index, weight=weight)
    assert out.isnan().tolist() == [[True, False], [True, False], [False, False]]


@pytest.mark.parametrize("weighted", [False, True])
def test_threads_and_repeated_and_second_derivatives(weighted, set_threads):
    set_threads(3)
    pool = scramble(LearnedQuantileAggregation(70)).float()
    x, index, _ = make_sets([9000, 70, 70, 2000], 70, torch.float32, shuffle=True)
    x.data, weight = x.data.round(decimals=1), 1.0 + weighted * torch.randint(3, (len(x),))

    def derivatives(out):
        found = [torch.autograd.grad(out.sum(), x, retain_graph=True)[0] for _ in range(2)]
        found += torch.autograd.grad(out.sum(), pool.weight, retain_graph=True)
        (force,) = torch.autograd.grad(out.square().sum(), x, create_graph=True)
        return [*found, *torch.autograd.grad(force.square().sum(), [x, pool.weight])]

    found = derivatives(pool(x, index, weight=weight if weighted else None))
    assert_near(found, derivatives(by_formula(pool, x, index, weight)), 1e-3)
