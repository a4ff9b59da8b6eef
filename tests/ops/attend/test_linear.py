"""The CPU's matrix product and the linear layer on it, against torch in float64."""

from itertools import product

import pytest
import torch
import torch.nn.functional as F
from torch.autograd import gradcheck, gradgradcheck
from torch.testing import assert_close

from pyg_setpool import GatedAttentionAggregation, PMAAggregation, use_backend
from pyg_setpool.ops.attend import linear
from pyg_setpool.ops.attend.cpu import launch
from tests.helpers import make_sets, with_gradients
from tests.ops.attend.test_products import LAYOUTS

DTYPES = pytest.mark.parametrize("dtype", [torch.float32, torch.float64])


@pytest.fixture(autouse=True)
def on_any_processor(monkeypatch):
    monkeypatch.setattr(launch, "_has_mkl_on_amd", lambda: True)


def integers(*shape, dtype):
    """Their products and sums are exact, in any order."""
    return torch.randint(-4, 5, shape).to(dtype)


@DTYPES
@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_every_size_of_tile_writes_only_its_cells(layout, dtype):
    for rows, columns, add in product(range(8), range(67), (False, True)):
        a, b = layout(integers(rows, 19, dtype=dtype)), layout(integers(19, columns, dtype=dtype))
        memory = integers(rows + 2, columns, dtype=dtype)
        expected = memory.clone()
        expected[1:-1] = a @ b + add * memory[1:-1]
        launch.matmul(a, b, memory[1:-1], add)
        assert torch.equal(memory, expected)


@DTYPES
@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("shape", [(5, 0, 3), (2, 1, 9), (900, 260, 80), (70, 1700, 3)])
def test_many_panels_and_threads(monkeypatch, shape, threads, dtype):
    monkeypatch.setattr(launch, "count_threads", lambda _: threads)
    (rows, depth, columns), layouts = shape, LAYOUTS.values()
    for left, right in product(layouts, layouts):
        a, b = integers(rows, depth, dtype=dtype), integers(depth, columns, dtype=dtype)
        out = launch.matmul(a := left(a), b := right(b))
        assert torch.equal(out, a @ b)
        assert torch.equal(launch.matmul(a, b, out, add=True), 2 * a @ b)


@pytest.mark.parametrize(("relu", "bias"), [(False, False), (True, True)])
@pytest.mark.parametrize("rows", [(0,), (3, 5), (9000,)])
def test_values_and_gradients(rows, relu, bias):
    shapes = [(*rows, 7), (70, 7), (70,)][: 2 + bias]
    inputs = [integers(*shape, dtype=torch.float32).requires_grad_() for shape in shapes]
    found, expected = linear(*inputs, relu=relu), F.linear(*inputs)
    outs, grad = (found, expected.relu() if relu else expected), integers(70, dtype=found.dtype)
    assert torch.equal(*outs)
    grads = (torch.autograd.grad(out, inputs, grad.expand_as(out)) for out in outs)
    assert_close(*grads, atol=0, rtol=0)


def test_higher_and_batched_gradients():
    inputs = [torch.randn(shape).double().requires_grad_() for shape in [(2, 3, 4), (5, 4), (5,)]]
    assert gradcheck(linear, (*inputs, True), check_batched_grad=True, check_forward_ad=True)
    assert gradgradcheck(linear, (*inputs, True))


def test_values_that_are_not_in_memory():
    x, weight = torch.randn(3, 4, dtype=torch.cfloat).conj().imag, torch.randn(5, 4)
    assert_close(linear(x, weight.requires_grad_()), x @ weight.T)
    assert not torch.autograd.grad(linear(weight, weight).sgn().sum(), weight)[0].any()


def test_a_wrong_width_raises():
    with pytest.raises(RuntimeError, match="cannot be multiplied"):
        linear(torch.ones(3, 4), torch.ones(5, 6))


@pytest.mark.parametrize("on_amd", [False, True])
@pytest.mark.parametrize("make", [GatedAttentionAggregation, PMAAggregation])
def test_pools_on_either_kind_of_processor(monkeypatch, make, on_amd):
    calls, multiply = [], launch._product
    pool, (x, index, _) = make(8).double(), make_sets([5, 0, 9], 8)
    monkeypatch.setattr(launch, "_has_mkl_on_amd", lambda: on_amd)
    monkeypatch.setattr(launch, "_product", lambda x: calls.append(1) or multiply(x))
    with use_backend("torch"):
        expected = with_gradients(pool(x, index), x, pool)
    assert not calls
    assert_close(with_gradients(pool(x, index), x, pool), expected)
    assert (len(calls) > 2) == on_amd  # softmax makes two


@pytest.mark.parametrize("create_graph", [False, True])
def test_the_input_of_a_frozen_pool_may_change_before_the_backward_pass(create_graph):
    pool, (x, index, _) = PMAAggregation(8).double().requires_grad_(False), make_sets([5, 9], 8)
    grads, upstream = [], torch.randn(2, 8).double()
    for backend in "torch", "numba":
        with use_backend(backend):
            out = pool(hidden := x.clone(), index)
        hidden.relu_()
        grads.append(torch.autograd.grad(out, x, upstream, create_graph=create_graph))
    assert_close(*grads)


def test_a_bias_of_another_dtype_does_not_reach_the_kernel():
    """The gate's buffers have the dtype of the bias, so the kernel would write past their end."""
    pool, (x, index, _) = GatedAttentionAggregation(8).double(), make_sets([5, 9], 8)
    pool.lin.bias = torch.nn.Parameter(torch.zeros(128))
    with pytest.raises(RuntimeError, match="dtype"):
        pool(x, index)
