"""Claims C1 and C2 of the PSWE paper's supplement, with POT as the oracle."""

import numpy as np
import pytest
import torch

from pyg_setpool import PSWEAggregation
from tests.helpers import scramble

ot = pytest.importorskip("ot", reason="POT, the oracle, comes with the [dev] extra")

EXACT = [("linear", 12, 12), ("barycentric", 12, 12), ("barycentric", 3, 4), ("barycentric", 1, 6)]


def make(quantiles, *sizes):
    pool = scramble(PSWEAggregation(3, 9, 12, quantiles=quantiles)).double().requires_grad_(False)
    directions = (pool.theta / pool.theta.norm(dim=1, keepdim=True)).T.numpy()
    return pool, directions, [torch.randn(n, 3).double() + torch.randn(3) for n in sizes]


def root_mean_square(embedding):
    return float(embedding.square().mean().sqrt())


@pytest.mark.parametrize(("quantiles", "n", "m"), EXACT)
def test_c1_the_norm_is_the_distance_to_the_reference(quantiles, n, m):
    pool, directions, sets = make(quantiles, n, m)
    for x in sets:
        costs = ot.wasserstein_1d(x.numpy() @ directions, pool.reference.T.numpy(), p=2)
        assert root_mean_square(pool.embed(x)) == pytest.approx(np.sqrt(costs.mean()), rel=1e-9)


@pytest.mark.parametrize(("quantiles", "n", "m"), EXACT)
def test_c2_distances_between_embeddings_are_distances_between_sets(quantiles, n, m):
    pool, directions, (a, b) = make(quantiles, n, m)
    expected = ot.sliced_wasserstein_distance(a.numpy(), b.numpy(), projections=directions)
    assert root_mean_square(pool.embed(a) - pool.embed(b)) == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize(("n", "m"), [(5, 7), (13, 100), (500, 2)])
def test_the_barycentric_distance_is_a_close_lower_bound(n, m):
    pool, directions, (a, b) = make("barycentric", n, m)
    true = ot.sliced_wasserstein_distance(a.numpy(), b.numpy(), projections=directions)
    assert 0.8 * true < root_mean_square(pool.embed(a) - pool.embed(b)) <= true
