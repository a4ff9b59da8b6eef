"""The sort kernels against the reference."""

import math

import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck
from torch.testing import assert_close

from pyg_setpool import FSPoolAggregation, PSWEAggregation, sort_sets, use_backend
from pyg_setpool.ops.sort import Rule, resample, sort_pool
from pyg_setpool.ops.sort.gpu import launch, ranks
from pyg_setpool.segments import parse_sets
from tests import oracles
from tests.helpers import assert_near, make_sets, with_gradients

pytestmark = pytest.mark.usefixtures("on_kernels")

DTYPES = {torch.float32: 2e-5, torch.float64: 1e-12}
RUN, WAYS = ranks.RUN.value, ranks.WAYS.value
RULES = [rule for rule in Rule if rule != Rule.FOURIER]  # which is for weighted sets
LENGTHS = launch.RANK["OTHERS"], launch.RANK["ROWS"], launch.SPREAD["ROWS"], launch.TILE, RUN


def around(*lengths):
    return sorted({length + step for length in lengths for step in (-1, 0, 1)})


def both(x, index, num_sets, knots, rule):
    """From the kernels and from the reference: the pooled values with both their gradients, and
    the resampled values with theirs."""
    weight = torch.randn(x.size(1), knots, dtype=x.dtype, requires_grad=True)
    upstream = torch.randn(num_sets, x.size(1), knots, dtype=x.dtype)
    for backend in "triton", "torch":
        with use_backend(backend):
            sets = parse_sets(x, index, None, num_sets, 0)
            out, read = sort_pool(*sets, weight, rule), resample(*sets, knots, rule)
        yield [
            *(out.detach(), *torch.autograd.grad(out, (x, weight), upstream[..., 0])),
            *(read.detach(), *torch.autograd.grad(read, x, upstream)),
        ]


@pytest.mark.parametrize(
    ("rule", "dtype"), list(zip([Rule.FSPOOL, Rule.EXTREMES], DTYPES, strict=True))
)
def test_small_sizes_and_every_tiles_edge(rule, dtype):
    sizes = [0, 1, 2, *around(*LENGTHS), 0]
    x, index, _ = make_sets(sizes, 2, dtype, shuffle=rule == Rule.FSPOOL)
    assert_near(*both(x, index, len(sizes), 5, rule), DTYPES[dtype])


def test_several_thousand_elements():
    x, index, _ = make_sets([3, 2700, 150], 1, torch.float32, shuffle=True)
    x.data.round_(decimals=2)
    assert_near(*both(x, index, 3, 40, Rule.LINEAR), 2e-5)


@pytest.mark.parametrize(
    "sizes",
    [
        [5, *around(RUN * WAYS)],
        pytest.param([*around(launch.MERGE["ROWS"], RUN * WAYS**2), 200], marks=pytest.mark.slow),
    ],
)
def test_sets_that_end_after_different_passes(sizes):
    x, index, ptr = make_sets(sizes, 1, torch.float32)
    x = x.detach().round(decimals=1)
    assert_close(sort_sets(x, ptr=ptr), oracles.sort_sets(x, index), rtol=0, atol=0)


def test_a_long_band_does_not_drift():
    x, sets = parse_sets(torch.full((300, 1), 0.7), None, None, 1, 0)
    assert_close(resample(x, sets, 1, Rule.BARYCENTRIC)[0], x[:1], rtol=2e-7, atol=0)


@pytest.mark.parametrize("knots", [1, 2, 8, 29])
@pytest.mark.parametrize("rule", RULES)
def test_more_and_fewer_knots_than_values(rule, knots):
    x, index, _ = make_sets([1, 2, 3, 8, 13], 1)
    assert_near(*both(x, index, 5, knots + rule.least_knots - 1, rule), 1e-12)


def test_channels_beyond_one_program():
    x, index, _ = make_sets([3, 0, 130], 33)
    assert_near(*both(x.T.contiguous().T, index, 3, 17, Rule.BARYCENTRIC), 1e-12)


def test_sets_beyond_one_step_of_the_search():
    sizes = [0] * 70
    sizes[0], sizes[31], sizes[32], sizes[35], sizes[68] = 2, 17, 1, 3, 16
    x, index, _ = make_sets(sizes, 1)
    assert_near(*both(x, index, len(sizes), 2, Rule.LINEAR), 1e-12)


@pytest.mark.parametrize(("sizes", "channels"), [([], 2), ([0, 0], 2), ([3], 0)])
def test_nothing_to_sort(sizes, channels):
    x, index, _ = make_sets(sizes, channels)
    assert_close(*both(x, index, len(sizes), 4, Rule.FSPOOL))


@pytest.mark.parametrize("dtype", list(DTYPES))
@pytest.mark.parametrize("rule", [Rule.FSPOOL, Rule.LINEAR])  # one for each direction
def test_ties_and_special_values_rank_as_in_torch(rule, dtype):
    info = torch.finfo(dtype)
    finite = [0.0, 1, 1 + info.eps, info.tiny, info.tiny / 4, 1e30]
    finite = torch.tensor(finite + [-value for value in finite], dtype=dtype)
    x, index, _ = make_sets([11, 16, 140, 7], 4, dtype, shuffle=True)
    x.data[:] = finite[torch.randint(len(finite), x.shape)]
    x.data[:, 0] = x.data[:, 0].clamp(-2, 2)
    for channel, values in (2, [math.inf, -math.inf]), (3, [math.nan, -math.nan, math.inf]):
        rows = (index == channel - 1).nonzero()[::2, 0][:6]
        x.data[rows, channel] = torch.tensor(values * 3, dtype=dtype)[:6]
    (out, grad_x, grad_weight, read, _), expected = both(x, index, 4, 6, rule)
    assert_close(grad_x, expected[1])  # which shows each value's rank
    assert_close(out[:, 0], expected[0][:, 0])
    assert_close(grad_weight[0], expected[2][0])
    assert out.isfinite().equal(expected[0].isfinite())
    assert out[:, 3].isnan().tolist() == [False, False, True, False]
    assert_close(read[:, 0], expected[3][:, 0])
    assert read.isfinite().equal(expected[3].isfinite())
    assert read[2, 3].isnan().all()


def test_float64_values_that_differ_in_their_low_bits_only():
    x, index, _ = make_sets([30], 2)
    x.data = (1 + 1e-7 * x.data) * torch.tensor([1, -1])
    assert_near(*both(x, index, 1, 30, Rule.LINEAR), 1e-12)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("make", [FSPoolAggregation, PSWEAggregation])
def test_half_precision(make, dtype):
    pool, results = make(3).to(dtype), []
    x, index, _ = make_sets([5, 0, 40], 3, dtype)
    for backend in "triton", "torch":
        with use_backend(backend):
            results.append(with_gradients(pool(x, index), x, pool))
    assert results[0][0].dtype == dtype
    assert_near(*results, 2 * torch.finfo(dtype).eps)


@pytest.mark.parametrize("quantiles", ["linear", "barycentric"])
def test_embed_follows_the_formula_and_differentiates_twice(quantiles, launches):
    pool = PSWEAggregation(2, 3, 4, quantiles=quantiles).double()
    x, index, _ = make_sets([5, 2], 2, shuffle=True)
    expected = torch.stack([oracles.pswe_embedding(pool, x[index == s]) for s in range(2)])
    assert_close(pool.embed(x, index), expected)
    assert launches is None or launches[-1].name == "resample"
    for function in pool, pool.embed:
        assert gradcheck(function, (x, index), fast_mode=True, check_batched_grad=True)
        assert gradgradcheck(function, (x, index), fast_mode=True)


@pytest.mark.parametrize("bounds", [[0, 9], [0, 7, 2, 5], [-1, 5]])
def test_the_operators_refuse_sets_beyond_their_rows(bounds, launches):
    if launches is None:
        pytest.skip("a device-side assertion, which ends the process's use of CUDA")
    x, ptr = torch.zeros(5, 2), torch.tensor(bounds)
    with pytest.raises(ValueError, match="never fall"):
        torch.ops.pyg_setpool.sort_pool(x, torch.zeros(2, 3), ptr, None, 0, "triton")
    with pytest.raises(ValueError, match="never fall"):
        torch.ops.pyg_setpool.rank_sets(x, ptr, None, False)


@pytest.mark.parametrize("shape", [(3, 21), (4, 1)])
def test_a_parameter_of_the_wrong_shape_is_refused(shape):
    pool = FSPoolAggregation(4)
    pool.weight.data = torch.zeros(shape)
    with pytest.raises(ValueError, match="shapes of the parameters"):
        pool(torch.zeros(5, 4))
