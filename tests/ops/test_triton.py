"""The Triton kernels against the reference: on a GPU, or else in Triton's interpreter."""

import math

import pytest
import torch
from torch.testing import assert_close

from pyg_setpool import FSPoolAggregation, PSWEAggregation, use_backend
from pyg_setpool.ops.sort import Rule, sort_pool
from pyg_setpool.segments import parse_sets
from tests.helpers import KERNELS, assert_near, make_sets, with_gradients

pytest.importorskip("triton", reason="Triton comes with torch's CUDA build for Linux")
pytestmark = pytest.mark.skipif(
    "triton" not in KERNELS, reason="test_triton_without_a_gpu.py runs these in the interpreter"
)

from pyg_setpool.ops.sort.gpu import launch  # noqa: E402

DTYPES = {torch.float32: 2e-5, torch.float64: 1e-12}
EDGES = [bucket["LENGTH"] + step for bucket in launch.BUCKETS for step in (-1, 0, 1)]


@pytest.fixture(autouse=True)
def _buffers_start_as_nan():
    torch.use_deterministic_algorithms(True)  # which also fills new tensors
    with torch.device(KERNELS["triton"]):
        assert torch.empty(3).isnan().all()
        yield
    torch.use_deterministic_algorithms(False)


def both(x, index, num_sets, knots, rule):
    """The output and both gradients, from the kernels and from the reference."""
    weight = torch.randn(x.size(1), knots, dtype=x.dtype, requires_grad=True)
    upstream = torch.randn(num_sets, x.size(1), dtype=x.dtype)
    for backend in "triton", "torch":
        with use_backend(backend):
            out = sort_pool(*parse_sets(x, index, None, num_sets, 0), weight, rule)
        yield [out.detach(), *torch.autograd.grad(out, (x, weight), upstream)]


@pytest.mark.parametrize("dtype", list(DTYPES))
@pytest.mark.parametrize("rule", list(Rule))
def test_small_sizes_and_every_buckets_edge(rule, dtype):
    sizes = [0, 1, 2, 31, 32, 33, *EDGES, 0]
    x, index, _ = make_sets(sizes, 3, dtype, shuffle=rule != Rule.LINEAR)
    assert_near(*both(x, index, len(sizes), 5, rule), DTYPES[dtype])


@pytest.mark.parametrize("knots", [1, 2, 3, 8, 29])
@pytest.mark.parametrize("rule", list(Rule))
def test_more_and_fewer_knots_than_values(rule, knots):
    x, index, _ = make_sets([1, 2, 3, 4, 8, 13], 1)
    assert_near(*both(x, index, 6, knots + (rule == Rule.FSPOOL), rule), 1e-12)


def test_channels_beyond_one_program_and_sets_beyond_one_part(monkeypatch):
    monkeypatch.setattr(launch, "_PARTIAL_SUMS", 500)
    x, index, _ = make_sets([3, 5, 0, 2, 9], 131)
    assert_near(*both(x.T.contiguous().T, index, 5, 3, Rule.BARYCENTRIC), 1e-12)


@pytest.mark.parametrize("sizes", [[], [0, 0], [1500, 0]])
def test_nothing_for_the_kernels(sizes):
    x, index, _ = make_sets(sizes, 2)
    assert_close(*both(x, index, len(sizes), 4, Rule.FSPOOL))


@pytest.mark.parametrize("dtype", list(DTYPES))
@pytest.mark.parametrize("rule", list(Rule))
def test_ties_and_special_values_rank_as_in_torch(rule, dtype):
    info = torch.finfo(dtype)
    finite = [0.0, -0.0, 1, 1 + info.eps, -1, -1 - info.eps, info.tiny, -info.tiny, 1e30, -1e30]
    x, index, _ = make_sets([11, 16, 40, 7], 4, dtype, shuffle=True)
    x.data[:] = torch.tensor(finite, dtype=dtype)[torch.randint(len(finite), x.shape)]
    x.data[:, 0] = x.data[:, 0].clamp(-2, 2)
    for channel, values in (2, [math.inf, -math.inf]), (3, [math.nan, -math.nan, math.inf]):
        rows = (index == channel - 1).nonzero()[:6, 0]
        x.data[rows, channel] = torch.tensor(values * 3, dtype=dtype)[:6]
    (out, grad_x, grad_weight), expected = both(x, index, 4, 6, rule)
    assert_close(grad_x, expected[1])  # which shows each value's rank
    assert_close(out[:, 0], expected[0][:, 0])
    assert_close(grad_weight[0], expected[2][0])
    assert out.isfinite().equal(expected[0].isfinite())
    assert out[:, 3].isnan().tolist() == [False, False, True, False]


def test_float64_values_that_differ_in_their_low_bits_only():
    x, index, _ = make_sets([60], 2)
    x.data = (1 + 1e-7 * x.data) * torch.tensor([1, -1])
    assert_near(*both(x, index, 1, 60, Rule.LINEAR), 1e-12)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("make", [FSPoolAggregation, PSWEAggregation])
def test_half_precision(make, dtype):
    pool, results = make(3).to(dtype), []
    x, index, _ = make_sets([5, 0, 200], 3, dtype)
    for backend in "triton", "torch":
        with use_backend(backend):
            results.append(with_gradients(pool(x, index), x, pool))
    assert results[0][0].dtype == dtype
    assert_near(*results, 2 * torch.finfo(dtype).eps)


@pytest.mark.parametrize("bounds", [[0, 9], [0, 7, 2, 5], [-1, 5]])
def test_the_operator_refuses_sets_beyond_its_rows(bounds):
    arguments = torch.zeros(5, 2), torch.zeros(2, 3), torch.tensor(bounds), None, 0, "triton"
    with pytest.raises(ValueError, match="cover x"):
        torch.ops.pyg_setpool.sort_pool(*arguments)
