"""Every way to describe sets gives the formula's result, and sets never affect each other."""

import math

import pytest
import torch
from torch.testing import assert_close
from torch_geometric import Index

from tests.contract.operators import CHANNELS, POOLS
from tests.helpers import assert_near, make_sets, with_gradients

SIZES = [0, 3, 1, 0, 0, 40, 2, 7, 3, 0]


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-11), (torch.float32, 2e-5)])
def test_values_and_gradients_follow_the_formula(operator, shuffle, dtype, tolerance):
    pool = operator.build(20, dtype)
    x, index, _ = make_sets([*SIZES, 131], 20, dtype, shuffle)
    out = pool(x, index)
    assert (out.shape, out.dtype) == ((11, pool.out_channels), dtype)
    expected = with_gradients(operator.expected(pool, x, index, 11), x, pool)
    assert_near(with_gradients(out, x, pool), expected, tolerance * operator.slack)


def test_every_description_of_the_sets(operator, pool):
    x, index, ptr = make_sets(SIZES, CHANNELS)
    expected = operator.expected(pool, x, index, len(SIZES))
    strided = torch.stack([index, index], 1)[:, 0]
    for sets in (
        {"ptr": ptr},
        {"ptr": ptr.int()},
        {"ptr": ptr, "dim_size": len(SIZES)},
        {"index": index, "ptr": ptr},
        {"index": index.int(), "dim_size": len(SIZES)},
        {"index": index.to(torch.uint16), "dim_size": len(SIZES)},
        {"index": strided, "dim_size": len(SIZES)},
        {"index": Index(index, is_sorted=True), "dim_size": len(SIZES)},
        {"index": Index(index, is_sorted=True), "ptr": ptr},
    ):
        assert_close(pool(x, **sets), expected)
    assert_close(pool(x, index), expected[:-1])
    assert_close(pool(x), operator.expected(pool, x, index * 0, 1))


def test_an_unsorted_index_works_even_if_marked_as_sorted(operator, pool):
    x, index, ptr = make_sets([3, 5, 2], CHANNELS, shuffle=True)
    expected = operator.expected(pool, x, index, 3)
    assert_close(pool(x, Index(index, is_sorted=True)), expected)
    if x.is_cpu:  # on a GPU, it is refused by a device-side assertion
        assert_close(pool(x, index, ptr), expected)


@pytest.mark.parametrize(
    ("shape", "dim"),
    [((2, 9), -2), ((2, 3, 9), -2), ((9, 3), 0), ((2, 9, 3), 1), ((9, 2), -3)],
)
@pytest.mark.slow_except(name=POOLS)
def test_further_axes_are_pooled_separately(operator, pool, shape, dim):
    index = torch.tensor([3, 0, 0, 1, 3, 3, 0, 1, 3])
    x = torch.randn(*shape, CHANNELS, dtype=torch.float64, requires_grad=True)
    planes = x.movedim(dim, -2)
    rows = [operator.expected(pool, plane, index, 5) for plane in planes.flatten(0, -3)]
    expected = torch.stack(rows).unflatten(0, planes.shape[:-2]).movedim(-2, dim)
    out = pool(x, index, dim_size=5, dim=dim)
    assert out.is_contiguous()
    assert_near(with_gradients(out, x, pool), with_gradients(expected, x, pool), 1e-11)


@pytest.mark.parametrize(
    "view",
    [
        lambda base: base[:CHANNELS, :12].T,
        lambda base: base[::2, 1 : 1 + CHANNELS],
        lambda base: base[:1, :CHANNELS].expand(12, -1),
        lambda base: base.view(-1)[1 : 1 + 12 * CHANNELS].view(12, -1),
    ],
    ids=["transposed", "strided", "expanded", "misaligned"],
)
@pytest.mark.slow_except(name=POOLS)
def test_views_are_read_and_not_modified(operator, pool, view):
    base = torch.randn(24, 24, dtype=torch.float64, requires_grad=True)
    index = torch.randint(3, (12,))
    before = base.detach().clone(), index.clone()
    actual = with_gradients(pool(view(base), index, dim_size=3), base, pool)
    expected = with_gradients(operator.expected(pool, view(base), index, 3), base, pool)
    assert_near(actual, expected, 1e-11, least=1e-3)
    assert torch.equal(base, before[0])
    assert torch.equal(index, before[1])


def test_the_output_can_be_changed_in_place(pool):
    x, index, _ = make_sets([3, 4], CHANNELS)
    expected = with_gradients(pool(x, index).relu(), x, pool)
    assert_close(with_gradients(pool(x, index).relu_(), x, pool), expected)


def test_a_row_depends_on_its_set_alone(pool):
    x, index, _ = make_sets([5, 70, 1, 5], CHANNELS)
    x = x * 1e3 ** index[:, None]
    out, order = pool(x, index), torch.randperm(len(x))
    assert_close(pool(x[order], index[order]), out)
    for s in range(4):
        assert_close(pool(x[index == s])[0], out[s])


def test_empty_sets_give_zeros_and_finite_gradients(pool):
    x = torch.randn(3, CHANNELS, dtype=torch.float64, requires_grad=True)
    out, *gradients = with_gradients(pool(x, torch.tensor([1, 1, 3]), dim_size=5), x, pool)
    assert (out != 0).any(1).tolist() == [False, True, False, True, False]
    assert all(gradient.isfinite().all() for gradient in gradients)


@pytest.mark.parametrize("num_sets", [0, 1, 3])
def test_no_elements_at_all(pool, num_sets):
    x, index, ptr = make_sets([0] * num_sets, CHANNELS)
    for out in pool(x, index, dim_size=num_sets), pool(x, ptr=ptr):
        assert_close(out, x.new_zeros(num_sets, pool.out_channels))
        assert not any(tensor.any() for tensor in with_gradients(out, x, pool))


def test_an_empty_batch_axis(pool):
    x = torch.zeros(0, 3, CHANNELS, dtype=torch.float64, requires_grad=True)
    out = pool(x, torch.tensor([0, 1, 1]))
    assert out.shape == (0, 2, pool.out_channels)
    assert not any(tensor.any() for tensor in with_gradients(out, x, pool))


def test_sets_of_equal_elements(operator, pool):
    _, index, _ = make_sets([1, 2, 50], CHANNELS)
    rows = torch.randn(3, CHANNELS, dtype=torch.float64, requires_grad=True)
    expected = with_gradients(operator.expected(pool, rows[index], index, 3), rows, pool)
    assert_near(with_gradients(pool(rows[index], index), rows, pool), expected, 1e-11, least=1e-3)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("nan", [math.nan, -math.nan])
@pytest.mark.parametrize("size", [1, 17, 200])
@pytest.mark.slow_except(dtype=[torch.float32], size=[1, 200])
def test_a_nan_shows_in_its_own_row_only(operator, size, nan, dtype):
    pool = operator.build(dtype=dtype)
    x, index, _ = make_sets([4, 0, size, 0, size], CHANNELS, dtype)
    clean, clean_gradient, *_ = with_gradients(pool(x, index), x, pool)
    for row in {4, 4 + size // 2, 3 + size}:
        with_nan = x.detach().clone()
        with_nan[row, 1] = nan
        out, gradient, *_ = with_gradients(pool(with_nan.requires_grad_(), index), with_nan, pool)
        assert out.isnan().any(1).tolist() == [False, False, True, False, False]
        assert_close(out[[0, 1, 3, 4]], clean[[0, 1, 3, 4]])
        assert_close(gradient[index != 2], clean_gradient[index != 2])
