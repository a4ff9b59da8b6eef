"""A large batch is pooled a group of sets at a time, which must not show."""

import pytest
import torch
from torch import nn

from pyg_setpool import UMBCAggregation
from pyg_setpool.ops import groups
from tests.contract.operators import CHANNELS, OPERATORS
from tests.helpers import assert_near, make_sets, with_gradients

SIZES = [0, 3, 0, 0, 40, 1, 5, 9, 2, 0]


@pytest.fixture
def joins(monkeypatch):
    """Makes every batch large, and counts its groups."""
    counts, split = [], groups._Split.apply
    monkeypatch.setattr(groups, "FRESH_BYTES", 0)
    monkeypatch.setattr(groups, "_GROUP_BYTES", 4 * CHANNELS * 8)
    monkeypatch.setattr(groups._Split, "apply", lambda x, n: counts.append(len(n)) or split(x, n))
    return counts


@pytest.mark.parametrize("name", ["pma", "sse-deep", "umbc", "gated", "diffem-heads"])
@pytest.mark.parametrize("weighted", [False, True])
def test_values_and_gradients_follow_the_formula(joins, name, weighted):
    operator = OPERATORS[name]
    pool, (x, index, _) = operator.build(), make_sets(SIZES, CHANNELS, shuffle=True)
    copies = torch.randint(3, index.shape) if weighted else torch.ones_like(index)
    out = pool(x, index, dim_size=len(SIZES), weight=copies.double() if weighted else None)
    repeated = x.repeat_interleave(copies, 0), index.repeat_interleave(copies)
    expected = operator.expected(pool, *repeated, len(SIZES))
    assert joins[0] > 2
    assert_near(with_gradients(out, x, pool), with_gradients(expected, x, pool), 1e-8, least=1)


def test_second_derivatives(joins):
    pool, (x, index, _) = OPERATORS["gated"].build(), make_sets([4, 5, 3], CHANNELS)
    assert torch.autograd.gradgradcheck(lambda x: pool(x, index), [x], fast_mode=True)
    assert joins


def test_a_slot_encoder_sees_the_whole_batch(joins):
    norm = nn.BatchNorm1d(2)
    x, index, _ = make_sets(SIZES, CHANNELS, torch.float32)
    UMBCAggregation(CHANNELS, num_slots=2, slot_encoder=norm)(x, index)
    assert (joins, norm.num_batches_tracked) == ([], 1)


def test_batched_gradients_when_one_set_holds_all_rows_of_its_group():
    pool, (x, _, ptr) = OPERATORS["diffem"].build(), make_sets([0, 300], CHANNELS)
    out = pool(x, ptr=ptr)
    mixes = torch.randn(2, *out.shape, dtype=out.dtype)
    expected = [torch.autograd.grad(out, x, mix, retain_graph=True)[0] for mix in mixes]
    assert_near(torch.autograd.grad(out, x, mixes, is_grads_batched=True)[0], expected, 1e-9)
