"""PyG's sum, mean, maximum and minimum in ``pool_chunks``, against one call of the pool."""

import math

import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torch_geometric.nn.aggr import MaxAggregation, MeanAggregation, MinAggregation, SumAggregation

from pyg_setpool import Chunk, pool_chunks
from tests.helpers import make_sets
from tests.streaming.models import assert_same, cut, loss, results

POOLS = [SumAggregation(), MeanAggregation(), MaxAggregation(), MinAggregation()]
every_pool = pytest.mark.parametrize("pool", POOLS, ids=str)


@every_pool
@pytest.mark.parametrize("sizes", [[300], [0, 300, 1, 0, 20, 0]])
def test_values_and_gradients_after_a_relu(pool, sizes):
    encoder = nn.Sequential(nn.Linear(3, 4), nn.ReLU()).double()
    x, index, _ = make_sets(sizes, 3, shuffle=True)
    expected = results(encoder, lambda: pool(encoder(x), index, dim_size=len(sizes)), x)
    chunks = cut(x, index, [0, 7, 100, 0, len(x) - 107])
    assert_same(
        results(encoder, lambda: pool_chunks(pool, chunks, len(sizes), encoder), x), expected
    )


@every_pool
@pytest.mark.parametrize("num_sets", [1, 3])
@pytest.mark.parametrize("source", [list, iter])
def test_ties_across_chunks_and_values_that_are_not_finite(pool, num_sets, source):
    x = torch.randint(3, (60, 8)).double() + torch.tensor([-2, 0, 5, -7, 0, 0, 0, 0])
    x[11, 4], x[30:32, 5], x[44, 6], x[:, 7] = math.nan, math.inf, -math.inf, -math.inf
    index, mix = torch.arange(60) % num_sets, torch.randn(num_sets, 8).double()
    found = []
    for out in (
        pool(x.requires_grad_(), index),
        pool_chunks(pool, source(cut(x, index, 7)), num_sets),
    ):
        found.append([out, *torch.autograd.grad(out, x, mix)])
    assert_close(found[1], found[0], equal_nan=True)


@pytest.mark.parametrize("pool", POOLS[2:], ids=str)
def test_extremes_keep_their_gradient_where_a_graph_rounds_otherwise(pool):
    class Rounding(nn.Linear):
        def forward(self, x):
            return super().forward(x) * (1 + 1e-12 * torch.is_grad_enabled())

    encoder, x = Rounding(3, 4).double(), torch.randn(50, 3).double()
    expected = results(encoder, lambda: pool(encoder(x)))
    assert_same(results(encoder, lambda: pool_chunks(pool, x.split(9), 1, encoder)), expected)
    out = pool_chunks(pool, x.split(9), 1, encoder)
    encoder.weight.data *= 1 + 1e-9
    with pytest.raises(RuntimeError, match="bit for bit"):
        loss(out).backward()


@every_pool
def test_dropout_and_autocast_are_repeated(pool):
    encoder, x = nn.Sequential(nn.Linear(3, 4), nn.Dropout(0.5)), torch.randn(20, 3)
    cast = torch.autocast("cpu", torch.bfloat16)
    expected = results(encoder, cast(lambda: pool(torch.cat([*map(encoder, x.split(8))]))))
    actual = results(encoder, cast(lambda: pool_chunks(pool, x.split(8), 1, encoder)))
    assert_close(actual, expected, rtol=0.05, atol=0.05)


@pytest.mark.parametrize("pool", POOLS[:2], ids=str)
def test_weights(pool):
    x, index, _ = make_sets([9, 0, 2, 3], 4)
    weight = (torch.rand(14).double() / 10 * (index != 2)).requires_grad_()
    shares = weight * (index == torch.arange(4)[:, None])
    if isinstance(pool, MeanAggregation):
        shares = torch.stack([row / row.sum() if row.any() else 0 * row for row in shares])
    expected = results(pool, lambda: shares @ x, x, weight)
    chunks = [Chunk(x[a:b], index[a:b], weight=weight[a:b]) for a, b in [(0, 5), (5, 14)]]
    assert_same(results(pool, lambda: pool_chunks(pool, chunks, 4), x, weight), expected)
    assert pool_chunks(pool, [Chunk(x * math.nan, weight=0 * weight)], 1).isnan().all()


@pytest.mark.parametrize("pool", POOLS[:2], ids=str)
def test_a_sample_is_scaled_up(pool):
    x = torch.randn(12, 4).double().requires_grad_()
    out, grad = results(pool, lambda: pool(x), x)
    found = results(pool, lambda: pool_chunks(pool, x.split(6), 1, grad_fraction=1 / 3), x)
    assert found[1].any(1).sum() == 4
    assert_same(found, [out, 3 * grad * found[1].any(1, keepdim=True)])


@every_pool
def test_width_and_dtype_come_from_the_elements(pool):
    encoder, nothing = nn.Linear(3, 4).double(), torch.empty(0, 3).double()
    found = results(encoder, lambda: pool_chunks(pool, [nothing], 2, encoder))
    assert_same(found, [nothing.new_zeros(shape) for shape in [(2, 4), (4, 3), (4,)]])
    assert_close(pool_chunks(pool, [nothing], 2), nothing.new_zeros(2, 3))
    ones = torch.ones(1000, 2, dtype=torch.bfloat16)  # its own running sum would stop at 256
    assert_close(pool_chunks(pool, ones.split(100), 1), pool(ones.float()).bfloat16())


class Doubled(MeanAggregation):
    def forward(self, *args, **kwargs):
        return 2 * super().forward(*args, **kwargs)


X = torch.ones(6, 2)
REFUSED = {
    "subclass": ({"pool": Doubled()}, TypeError, r"Doubled that overrides forward.*element_enc"),
    "no chunks": ({"chunks": []}, ValueError, r"at least one chunk.*torch\.empty"),
    "widths": ({"chunks": [X, X[:, :1]]}, ValueError, "2 channels on cpu, got 1"),
    "shape": ({"chunks": [X[None]]}, ValueError, r"\[elements, channels\]"),
    "index": ({"chunks": [Chunk(X, torch.arange(6))]}, ValueError, "below 'dim_size'"),
    "weight": ({"chunks": [Chunk(X, weight=X[:, 0])]}, ValueError, "without 'weight'"),
    "fraction": ({"grad_fraction": 0.5}, ValueError, "grad_fraction=1 with MaxAggregation"),
    "group": ({"group": object()}, ValueError, r"no 'group'.*all_reduce"),
    "negative sets": ({"dim_size": -1}, ValueError, "dim_size"),
    "fractional sets": ({"dim_size": 1.0}, TypeError, "dim_size"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_bad_arguments(case):
    changes, error, message = REFUSED[case]
    with pytest.raises(error, match=message):
        pool_chunks(**{"pool": MaxAggregation(), "chunks": [X], "dim_size": 1} | changes)


def test_a_subclass_that_overrides_nothing_is_accepted():
    assert_close(pool_chunks(type("Named", (SumAggregation,), {})(), [X], 1), X.sum(0, True))
