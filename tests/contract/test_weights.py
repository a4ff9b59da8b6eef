"""A whole-number weight gives what that many copies of its element give."""

import math

import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck
from torch.testing import assert_close

from pyg_setpool import use_backend
from tests.contract.operators import (
    CHANNELS,
    KERNEL_PLACES,
    OPERATORS,
    POOLS,
    UNWEIGHTED,
)
from tests.contract.test_errors import X
from tests.helpers import assert_near, make_sets, with_gradients

DOCUMENTED_WITH_WEIGHTS = "learned", "streaming", "fsw", "gated", "pma", "sse", "umbc", "diffem"


@pytest.fixture(params=[name for name in OPERATORS if name not in UNWEIGHTED])
def name(request):
    return request.param


@pytest.mark.parametrize("sizes", [[3, 0, 4, 1, 9], [140, 0, 4, 300, 200]], ids=["small", "large"])
@pytest.mark.slow_except(name=POOLS)
def test_copies_zeros_and_sets_without_weight(operator, pool, sizes):
    x, index, _ = make_sets(sizes, CHANNELS, shuffle=True)
    copies = torch.randint(4, index.shape).masked_fill(index == 2, 0)
    repeated = (tensor.repeat_interleave(copies, 0) for tensor in (x, index))
    expected = with_gradients(operator.expected(pool, *repeated, 5), x, pool)
    assert_near(with_gradients(pool(x, index, weight=copies), x, pool), expected, 1e-9)
    weight = copies.double().requires_grad_()
    assert torch.autograd.grad(pool(x, index, weight=weight).sum(), weight)[0].isfinite().all()


def test_ptr_further_axes_and_other_dtypes(operator):
    pool, (_, index, ptr) = operator.build(dtype=torch.float32), make_sets([3, 0, 5], 1)
    x, kept = torch.randn(2, 8, CHANNELS), torch.tensor([1, 0, 1, 0, 1, 1, 1, 0]).bool()
    expected = pool(x[:, kept], index[kept], dim_size=3).detach()
    for weight in kept, kept.half(), kept.double():
        out = pool(x, ptr=ptr, weight=weight).detach()
        assert (out.dtype, out.is_contiguous()) == (x.dtype, True)
        assert_near([out], [expected], 2e-5 * operator.slack)
    assert not pool(x[0, :0], index[:0], dim_size=2, weight=kept[:0]).any()


@pytest.mark.slow_except(name=POOLS)
def test_first_and_second_derivatives(pool, repeatable):
    x, index, _ = make_sets([3, 0, 1, 6], CHANNELS, shuffle=True)
    weight = (0.1 + torch.rand(10, dtype=torch.float64)).requires_grad_()

    def function(x, weight):
        return pool(x, index, weight=weight)

    assert gradcheck(function, (x, weight), fast_mode=True, check_batched_grad=True)
    assert gradgradcheck(function, (x, weight), fast_mode=True)


def test_a_nan_shows_even_at_weight_zero(pool):
    x, index, _ = make_sets([4, 3, 2, 5], CHANNELS)
    weight = torch.ones(14, dtype=torch.float64)
    weight[[5, 7, 8]] = 0
    x.data[[5, 8], 1] = math.nan
    out = pool(x, index, weight=weight.requires_grad_())
    assert out.isnan().any(1).tolist() == [False, True, True, False]
    clean = (index == 0) | (index == 3)
    assert all(g[clean].isfinite().all() for g in torch.autograd.grad(out.sum(), (x, weight)))


@pytest.mark.slow_except(place=KERNEL_PLACES)
def test_a_gradient_scaler_sees_an_overflow(operator):
    pool = operator.build(dtype=torch.float32)
    x, weight = torch.randn(5, CHANNELS), torch.full((5,), 0.25).half().requires_grad_()
    (grad,) = torch.autograd.grad(1e12 * pool(x, weight=weight).square().sum(), weight)
    assert grad.isinf().all()


def test_vmap_over_weights(pool, backend):
    x, index, _ = make_sets([3, 0, 5], CHANNELS, shuffle=True)
    weights = torch.rand(2, 8, dtype=torch.float64) + 0.5
    expected = torch.stack([pool(x, index, weight=weight) for weight in weights])
    with use_backend("auto"):  # a named kernel refuses transforms
        assert_close(torch.vmap(lambda weight: pool(x, index, weight=weight))(weights), expected)


def test_bad_weights(pool, place):
    ones = torch.ones(4)
    faults = [
        (ones[:3], ValueError, r"shape \[4\].*got \[3\]"),
        (ones[:, None], ValueError, r"got \[4, 1\].*view\(-1\)"),
        ([1.0] * 4, TypeError, "got list.*as_tensor"),
        (ones.cfloat(), TypeError, "real numbers"),
        (ones.to("meta"), ValueError, "got meta.*Move"),
    ]
    for value in (-1, math.inf, math.nan) if place.device == "cpu" else ():  # CUDA would assert
        faults.append((ones.cumsum(0) * value, ValueError, "finite and at least 0.*Got.*Give"))
    for weight, error, message in faults:
        with pytest.raises(error, match=message):
            pool(X.to(place.device), weight=weight)


def test_which_pools_refuse_weights():
    assert {"fspool", "fspool-mean", "pswe-linear"} <= set(UNWEIGHTED)
    assert not [name for name in UNWEIGHTED if name.startswith(DOCUMENTED_WITH_WEIGHTS)]
    assert not {"pswe", "pswe-slicer"} & set(UNWEIGHTED)


@pytest.mark.parametrize("name", UNWEIGHTED)
def test_the_error_names_pools_that_take_weights(name):
    with pytest.raises(ValueError, match=r"no 'weight'.*LearnedQuantileAggregation.*barycentric"):
        OPERATORS[name].build()(X, weight=torch.ones(4))
