"""A logit of -inf leaves its element out on every backend, even if all of a set's are."""

import math

import pytest
import torch
from torch.testing import assert_close

from pyg_setpool.ops.attend import Heads, attend, attend_partial
from pyg_setpool.segments import Segments
from tests.nn.test_weighted_attention import path  # noqa: F401

pytestmark = pytest.mark.usefixtures("path")


def make_case():
    """The first set has only logits of -inf, and the second starts with three."""
    x, keys = torch.randn(2, 9, 4, dtype=torch.float64)
    keys[:6, 0] = -math.inf
    return x.requires_grad_(), keys.requires_grad_(), Heads(x.new_ones(1, 1, 4))


def test_values_and_gradients():
    x, keys, heads = make_case()
    found = attend(x, Segments(torch.tensor([0, 3, 9]), None), heads, keys).flatten(1)
    expected = torch.stack([x.new_zeros(4), keys[6:].sum(1).softmax(0) @ x[6:]])
    assert_close(found, expected)
    assert_close(*(torch.autograd.grad(out.sin().sum(), (x, keys)) for out in (found, expected)))


def test_a_fully_masked_chunk_merges_as_empty():
    x, keys, heads = make_case()
    first, second = (
        attend_partial(x[rows], Segments(torch.tensor([0, 3]), None), heads, keys[rows])
        for rows in (slice(3, 6), slice(6, 9))
    )
    assert_close(first.merge(second).mean().flatten(), keys[6:].sum(1).softmax(0) @ x[6:])


@torch.no_grad()
def test_logits_that_overflow_in_inference():
    x, identity = torch.full((3, 4), 1e200, dtype=torch.float64), torch.eye(4).double()
    heads = Heads(-x[None, :1], identity, identity, x.new_zeros(4), x.new_zeros(4))
    assert not attend(x, Segments(torch.tensor([0, 3]), None), heads).any()
