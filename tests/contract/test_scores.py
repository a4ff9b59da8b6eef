"""``element_scores`` for every pool."""

import math

import pytest
import torch
from torch.testing import assert_close

from pyg_setpool import SSEAggregation, element_scores
from tests import oracles
from tests.contract.operators import CHANNELS, OPERATORS
from tests.helpers import make_sets

SIZES = [3, 0, 7, 1, 0]


@pytest.fixture
def pool(name):
    return OPERATORS[name].build()


def test_scores_follow_their_definition(name, pool):
    x, index, _ = make_sets(SIZES, CHANNELS, shuffle=True)
    scores = element_scores(pool, x, index)
    for one in index == 0, index == 2:
        if isinstance(pool, SSEAggregation):
            alone = torch.stack([OPERATORS[name].formula(pool, row[None]) for row in x[one]])
            moves = (alone - OPERATORS[name].formula(pool, x[one].mean(0, True))).flatten(1)
            expected = moves.norm(dim=1) / moves.norm(dim=1).sum()
        elif hasattr(pool, "attention"):
            weights = pool.attention(x[one]).flatten(1)
            expected = (weights / weights.sum(0)).mean(1)
        else:
            expected = oracles.influence(lambda x: OPERATORS[name].formula(pool, x), x[one])
        assert_close(scores[one], expected, rtol=1e-4, atol=1e-6)
    assert scores[index == 3].item() == pytest.approx(1)


def test_ties_nan_and_the_order_of_elements(pool):
    x, index, ptr = make_sets([6, 0, 3, 2], CHANNELS)
    x = x.detach().relu()
    x[1], x[7, 0], x[10] = x[0], math.nan, x[9]
    scores = element_scores(pool, x, ptr=ptr)
    assert scores.isnan().equal(index == 2)
    assert_close(scores[:6], element_scores(pool, x[:6]))
    assert_close(scores[0], scores[1])
    assert scores[9:].tolist() == pytest.approx([0.5, 0.5])
    assert_close(element_scores(pool, x.flip(0), index.flip(0)), scores.flip(0), equal_nan=True)
    assert element_scores(pool, x[:0]).shape == (0,)


def test_the_pool_is_left_as_it_was(pool):
    pool, x = pool.bfloat16().train(), torch.randn(9, CHANNELS).bfloat16()
    expected = element_scores(pool, x)
    with torch.inference_mode():
        scores = element_scores(pool, x.clone())
    assert scores.equal(expected)
    assert (scores.dtype, scores.sum().item()) == (torch.float32, pytest.approx(1))
    assert not expected.requires_grad
    assert not x.requires_grad
    assert all(module.training for module in pool.modules())
    assert all(parameter.grad is None for parameter in pool.parameters())
