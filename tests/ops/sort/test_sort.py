"""The sort primitive at awkward sizes and values, through the operators and their formulas."""

import math

import pytest
import torch
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

from pyg_setpool import FSPoolAggregation, PSWEAggregation, use_backend
from pyg_setpool.ops.sort import Rule, sort_pool, sort_sets, sorting_order, split_readout
from pyg_setpool.segments import Segments, parse_sets
from tests import oracles
from tests.helpers import assert_near, make_sets, with_gradients

DTYPES = [torch.float32, torch.float64]


def assert_sorts(x, index):
    """Checks the sort of each set in both directions, through the gradients of ``sort_pool``.

    With one knot per element, the gradient of the weights is the sorted set. With the weights 0, 1,
    2 ..., the gradient of the input is each element's rank.
    """
    for rows in x[index.argsort(stable=True)].split(index.unique(return_counts=True)[1].tolist()):
        n, channels = rows.requires_grad_().shape
        weight = torch.arange(n, dtype=x.dtype).repeat(channels, 1).requires_grad_()
        ascending = Rule.LINEAR if n % 2 else Rule.BARYCENTRIC
        for rule in (Rule.FSPOOL, ascending) if n > 1 else [ascending]:
            out = sort_pool(rows, Segments(torch.tensor([0, n]), None), weight, rule)
            ranks, values = torch.autograd.grad(out.sum(), [rows, weight])
            columns = rows.detach().T.contiguous()
            expected, order = columns.sort(stable=True, descending=rule == Rule.FSPOOL)
            assert torch.equal(ranks.T.gather(1, order), weight), (n, rule)
            if rows.isfinite().all():
                assert torch.equal(values, expected), (n, rule)
                terms = expected.double() * weight
                assert ((out[0] - terms.sum(1)).abs() <= 1e-5 * terms.abs().sum(1) + 1e-38).all()


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_small_size_and_the_edges_of_each_merge_level(dtype):
    edges = [2**power + step for power in range(8, 15) for step in (-1, 0, 1, 37)]
    x, index, _ = make_sets([*range(200), *edges, 3 * 2**13 + 5], 5, dtype)
    with use_backend("numba"):
        assert_sorts(x.detach().round(decimals=2), index)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("finite", [True, False])
def test_ties_rank_in_input_order_at_every_special_value(backend, dtype, finite):
    tiny, eps = torch.finfo(dtype).tiny, torch.finfo(dtype).eps
    special = [0.0, tiny / 4, tiny, 1, 1 + eps, 1e30]
    special += [] if finite else [torch.finfo(dtype).max, math.inf, math.nan]
    values = torch.tensor(special + [-value for value in special], dtype=dtype)
    _, index, _ = make_sets([2, 31, 33, 300], 1)
    assert_sorts(values[torch.randint(len(values), (len(index), 19))], index)


@pytest.mark.parametrize("dtype", DTYPES)
def test_zeros_rank_stably_when_subnormals_are_flushed(dtype):
    x = torch.randn(70, 16, dtype=dtype).relu()
    torch.set_flush_denormal(True)
    try:
        assert_sorts(x, torch.zeros(70))
    finally:
        torch.set_flush_denormal(False)


@pytest.mark.parametrize(
    ("threads", "sizes", "channels"),
    [(7, [15_000], 131), (3, [0, 8000, *range(99)], 70), (2, [7] * 6000, 13)],
)
def test_threads_agree_with_one_thread(threads, sizes, channels, set_threads):
    pool = FSPoolAggregation(channels).double()
    x, index, _ = make_sets(sizes, channels, shuffle=True)
    set_threads(1)
    expected = with_gradients(pool(x, index), x, pool)
    set_threads(threads)
    actual = with_gradients(pool(x, index), x, pool)
    assert_close(actual[:2], expected[:2], rtol=0, atol=0)
    assert_close(actual, expected)


def test_long_float32_sums_stay_accurate(backend):
    pool = FSPoolAggregation(1, 1)
    x = (torch.rand(1_000_000, 1) + 100).requires_grad_()
    expected = with_gradients(oracles.fspool(pool, x.double())[None], x, pool)
    actual = with_gradients(pool(x), x, pool)
    assert_near(actual[:2], expected[:2], 1e-5)
    assert_near(actual[2:], expected[2:], 1e-5 if backend == "numba" else 1e-3)


@pytest.mark.parametrize(
    ("ptr", "order"),
    [
        ([0, 5], None),
        ([0, 9, 4], None),
        ([-1, 4], None),
        ([0, 4], [0, 1, 2, 4]),
        ([0, 4], [0, -1, 2, 3]),
        ([0, 3], [0, 1, 2]),
    ],
)
def test_the_kernel_itself_refuses_sets_outside_the_input(ptr, order):
    x, weight = torch.zeros(4, 2), torch.zeros(2, 3)
    sets = torch.tensor(ptr, dtype=torch.long), order and torch.tensor(order)
    with pytest.raises(ValueError, match="Check"):
        torch.ops.pyg_setpool.sort_pool(x, weight, *sets, 0, "numba")


def test_a_parameter_of_the_wrong_shape_is_refused():
    pool = FSPoolAggregation(4)
    pool.weight.data = torch.zeros(3, 21)
    with use_backend("numba"), pytest.raises(ValueError, match="shapes of the parameters"):
        pool(torch.zeros(5, 4))


@pytest.mark.parametrize("quantiles", ["linear", "barycentric"])
def test_the_reference_has_no_loop_over_sets(quantiles):
    def count_operators(sizes):
        x, index, _ = make_sets(sizes, 3)
        with use_backend("torch"), _Counter() as counter:
            pool(x, index, dim_size=len(sizes)).sum().backward(inputs=[x])
        return counter.calls

    pool = PSWEAggregation(3, quantiles=quantiles).double()
    assert count_operators([2, 3]) == count_operators(list(range(60)))


class _Counter(TorchDispatchMode):
    calls = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.calls += 1
        return function(*args, **kwargs or {})


@pytest.mark.parametrize("shape", [(3, 1), (5, 40), (35, 129), (17, 30_000)])
def test_sorting_order_is_the_stable_argsort(backend, shape, set_threads):
    set_threads(2)
    matrix = torch.randn(shape).round(decimals=1)  # with ties, and zeros of both signs
    matrix[0] = matrix[0].sort().values
    order = sorting_order(matrix)
    assert torch.equal(order, matrix.argsort(stable=True))


def crowded_columns(n, dtype):
    """Columns whose values differ only in their last bits, from a few pairs to all of them."""
    eps, normal = torch.finfo(dtype).eps, torch.randn(n, dtype=dtype)
    steps = torch.randint(40, (n,)).to(dtype)
    with_outlier = [normal.index_fill(0, torch.tensor(n // 2), far) for far in (1e4, -1e30)]
    columns = [normal, normal.relu(), (1 + eps * steps) * normal.sign(), (8 * normal).exp()]
    return torch.stack([*columns, 1 + eps * steps, *with_outlier], 1)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("n", [7, 50, 500, 2**14 + 1, pytest.param(70_000, marks=pytest.mark.slow)])
def test_close_values_rank_exactly(dtype, n):
    x = crowded_columns(n, dtype)
    special = x[:, :1].masked_fill(x[:, :1] > 1, math.inf).masked_fill(x[:, :1] < -1, math.nan)
    with use_backend("numba"):
        assert_sorts(torch.cat([x, special, x], 1), torch.zeros(n))
        assert_sorts(x, torch.zeros(n))


@pytest.mark.parametrize("channels", [5, 37])
@pytest.mark.parametrize("weighted", [False, True])
def test_the_kernels_read_bfloat16_without_a_conversion(monkeypatch, channels, weighted):
    x, index, _ = make_sets([0, 1, 30, 700], channels, torch.bfloat16, shuffle=True)
    table = torch.randn(channels, 6, requires_grad=True)
    sets = parse_sets(x, index, None, 4, 0, torch.rand(len(x)) if weighted else None)[1]
    grad = torch.randn(4, channels)
    grad[1, :4] = torch.tensor([math.nan, math.inf, 1 + 2**-8, 1 + 3 * 2**-8])

    def results(x):
        out = sort_pool(x, sets, table, Rule.EXTREMES)
        return out, *torch.autograd.grad(out, [x, table], grad), sort_sets(x, index)[1]

    with use_backend("numba"):
        out, grad_x, *rest = results(x.detach().float().requires_grad_())
        monkeypatch.setattr("pyg_setpool.ops.sort.upcast", None)  # so a conversion would fail
        found = results(x)
    assert_close(found, (out, grad_x.bfloat16(), *rest), rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("shape", [(3, 2), (35, 129), (17, 30_000)])
def test_the_readout_and_its_gradients_are_those_of_plain_torch(shape, set_threads):
    set_threads(2)
    weight, reference = (torch.randn(shape).round(decimals=1).requires_grad_() for _ in range(2))
    grads = torch.randn(shape[:1]), torch.randn(shape)
    offset = (weight.double() * reference).sum(1).float()
    expected = offset, weight.gather(1, reference.argsort(stable=True))
    with use_backend("numba"):
        found = split_readout(weight, reference)
    found, expected = (
        [*(out.detach() for out in outs), *torch.autograd.grad(outs, [weight, reference], grads)]
        for outs in (found, expected)
    )
    assert_near(found, expected, 1e-6)


def test_the_readout_on_a_gpu(monkeypatch):
    monkeypatch.setattr(torch.Tensor, "is_cpu", False)  # so that it takes the GPU's branch
    inputs = weight, reference = [torch.randn(3, 5).double().requires_grad_() for _ in range(2)]
    offset, by_quantile = split_readout(*inputs)
    assert by_quantile.T.is_contiguous()  # the layout that the GPU kernels read
    quantiles = torch.randn(3, 5).double()
    embedding = reference - quantiles.gather(1, reference.argsort().argsort())
    assert_close(offset - (by_quantile * quantiles).sum(1), (weight * embedding).sum(1))
    assert torch.autograd.gradcheck(split_readout, inputs, check_batched_grad=True)
    assert torch.autograd.gradgradcheck(split_readout, inputs)
