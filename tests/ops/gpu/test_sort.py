"""The sort kernels at awkward sizes, against float64 loops over the sets."""

import math

import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck
from torch.testing import assert_close

from pyg_setpool import FSPoolAggregation, PSWEAggregation, sort_sets, use_backend
from pyg_setpool.ops.sort import Rule, resample, sort_pool
from pyg_setpool.ops.sort.gpu import sorting, tiling
from pyg_setpool.segments import parse_sets
from tests import oracles
from tests.helpers import assert_near, make_sets, with_gradients

pytestmark = pytest.mark.usefixtures("on_kernels")

DTYPES = {torch.float32: 2e-5, torch.float64: 1e-12}
RULES = [rule for rule in Rule if rule != Rule.FOURIER]  # FOURIER is only for weighted sets
SMALL, RUN, TILE = sorting.SMALL.value, sorting.RUN.value, tiling.MIN_TILE_ROWS


def around(*lengths):
    return sorted({length + step for length in lengths for step in (-1, 0, 1)})


def knots_by_formula(x, knots, rule, weight=None):
    """Resamples one set at the knots: ``[knots, C]``."""
    if len(x) == 0:
        return x.new_zeros(knots, x.size(1))
    if rule == Rule.EXTREMES:
        ends = (x if weight is None else x[weight > 0]).sort(dim=0, stable=True).values
        bands = knots_by_formula(x, knots - 2, Rule.BARYCENTRIC, weight)
        return torch.cat([ends[:1], bands, ends[-1:]])
    if weight is not None:
        return oracles.weighted_quantiles(x, weight, knots)
    values = x.sort(dim=0, descending=rule == Rule.FSPOOL, stable=True).values
    if rule == Rule.FSPOOL:
        position = torch.arange(len(x)).to(x) / max(len(x) - 1, 1) * (knots - 1)
        return (1 - (position - torch.arange(knots)[:, None]).abs()).clamp(min=0) @ values
    if rule == Rule.LINEAR:
        return oracles.linear_quantiles(values, knots)
    return oracles.barycentric_quantiles(values, knots)


def with_all_gradients(outs, *inputs):
    results = []
    for out in outs:
        upstream = torch.arange(out.numel()).double().cos().view(out.shape).to(out)
        grads = torch.autograd.grad(out, inputs, upstream, True, materialize_grads=True)
        results += [out.detach(), *grads]
    return results


def run(x, index, num_sets, table, rule):
    """Returns the pooled and resampled values, each with the gradients of ``x`` and ``table``."""
    sets = parse_sets(x, index, None, num_sets, 0)
    outs = sort_pool(*sets, table, rule), resample(*sets, table.size(1), rule)
    return with_all_gradients(outs, x, table)


def assert_follows_formula(x, index, num_sets, knots, rule):
    table = torch.randn(x.size(1), knots, dtype=x.dtype, requires_grad=True)
    sets = [x.double()[index == s] for s in range(num_sets)]
    resampled = torch.stack([knots_by_formula(rows, knots, rule).T for rows in sets])
    expected = with_all_gradients([(resampled * table).sum(2), resampled], x, table)
    assert_near(run(x, index, num_sets, table, rule), expected, DTYPES[x.dtype])


def kernels_and_reference(x, index, num_sets, knots, rule):
    table = torch.randn(x.size(1), knots, dtype=x.dtype, requires_grad=True)
    for backend in "triton", "torch":
        with use_backend(backend):
            results = run(x, index, num_sets, table, rule)
        yield results


@pytest.mark.parametrize(
    ("sizes", "channels"),
    [
        ([0, 1, 2, *around(8, 16, 32, 64, SMALL), 0], 37),
        ([1, SMALL + 1, 256, 257, 513, 1024, 1025], 19),
        ([3, 2049, RUN - 1, RUN], 3),
        ([1, RUN + 1], 33),  # the fewest programs that are enough
        ([RUN + 513, 5, 2 * RUN, 2 * RUN + 1, 200, 4 * RUN + 1], 1),  # of one to three merges
        pytest.param([*around(*(2**i for i in range(8, 15))), 3 * RUN], 9, marks=pytest.mark.slow),
    ],
)
def test_every_size_class_sorts_stably(sizes, channels):
    x, index, _ = make_sets(sizes, channels, torch.float32, shuffle=channels != 33)
    x = x.detach().round(decimals=1)
    assert_close(sort_sets(x, index), oracles.sort_sets(x, index), rtol=0, atol=0)


def test_runs_that_do_not_interleave():
    rising = torch.arange(2 * RUN + 7.0)
    x = torch.stack([rising, -rising, rising * 0], 1)
    assert_close(sort_sets(x), tuple(x.sort(dim=0, stable=True)), rtol=0, atol=0)


@pytest.mark.parametrize("rule", [Rule.FSPOOL, Rule.LINEAR])  # one for each direction
def test_a_merged_set_beside_small_ones(rule):
    x, index, _ = make_sets([3, RUN + 300, 150], 1, torch.float32, shuffle=True)
    x.data.round_(decimals=2)
    assert_follows_formula(x, index, 3, 40, rule)


@pytest.mark.parametrize("knots", [1, 2, 8, 29])
@pytest.mark.parametrize("rule", RULES)
def test_more_and_fewer_knots_than_values(rule, knots):
    x, index, _ = make_sets([1, 2, 3, 4, 0, 8, 13, 29, 30, 140], 1)
    assert_follows_formula(x, index, 10, knots + rule.min_knots - 1, rule)


@pytest.mark.parametrize("rule", RULES)
def test_a_tile_may_end_at_any_rank(rule):
    """Small sets straddle the ends of tiles, at each of their ranks in turn."""
    pairs = [(1, 5), (6, 5), (6, 5), (6, 5), (2, 3), (4, 3), (2, 2)]
    sizes = [size for missing, small in pairs for size in (TILE - missing, small)]
    x, index, _ = make_sets(sizes, 1, torch.float32)
    assert_follows_formula(x, index, len(sizes), 17, rule)


def test_more_knots_than_a_tile_has_rows():
    x, index, _ = make_sets([7, 600], 1)
    assert_follows_formula(x, index, 2, tiling.MAX_TILE_ROWS + 3, Rule.BARYCENTRIC)


@pytest.mark.parametrize("group_bits", [1, 2])
def test_the_spans_of_large_sets_are_added_in_groups(group_bits, monkeypatch):
    monkeypatch.setattr(tiling, "GROUP_BITS", group_bits)
    sizes = [4 * TILE, 9 * TILE + 1, 0, 3, 3 * TILE - 5, 1, 17 * TILE + 7, 5]
    x, index, _ = make_sets(sizes, 2)
    assert_follows_formula(x, index, len(sizes), 3, Rule.BARYCENTRIC)
    weight = (torch.rand(len(x), dtype=x.dtype) + 0.1).requires_grad_()
    table = torch.randn(2, 3, dtype=x.dtype, requires_grad=True)
    out = sort_pool(*parse_sets(x, index, None, len(sizes), 0, weight), table, Rule.BARYCENTRIC)
    sets = [(x[index == s], 3, Rule.BARYCENTRIC, weight[index == s]) for s in range(len(sizes))]
    expected = torch.stack([(knots_by_formula(*one).T * table).sum(1) for one in sets])
    assert_near(*(with_all_gradients([y], x, table, weight) for y in (out, expected)), 1e-10)


def test_channels_beyond_one_strip():
    x, index, _ = make_sets([3, 0, 130], 33, torch.float32)
    assert_follows_formula(x.T.contiguous().T, index, 3, 17, Rule.EXTREMES)


def test_few_sets_among_many_empty_ones():
    sizes = [0] * 70
    sizes[1], sizes[31], sizes[32], sizes[35], sizes[68] = 2, 17, 1, 3, 16
    x, index, _ = make_sets(sizes, 1)
    assert_follows_formula(x, index, len(sizes), 2, Rule.LINEAR)


def test_a_long_band_does_not_drift():
    x, sets = parse_sets(torch.full((300, 1), 0.7), None, None, 1, 0)
    assert_close(resample(x, sets, 1, Rule.BARYCENTRIC)[0], x[:1], rtol=2e-7, atol=0)


@pytest.mark.parametrize("dtype", list(DTYPES))
@pytest.mark.parametrize("given", [["offset"], ["exponent"], ["offset", "exponent"]])
def test_offset_and_exponent(given, dtype):
    x, index, ptr = make_sets([5, 0, 1, 150], 9, dtype)
    table = torch.randn(9, 4, dtype=dtype, requires_grad=True)
    exponent = torch.tensor([0, 0.25, 1, 1.25, 2, 3, -0.5, -1, 6.5], dtype=dtype)
    power = torch.tensor([0, 0.25, 1, 0.75, 0, 1, 0.5, 1, 0.5]).double()
    slope = torch.tensor([1, 1, 1, -1, 1, -1, -1, -1, 1])
    offset = torch.randn(9, dtype=dtype, requires_grad=True)
    power = power + slope * (exponent.requires_grad_() - exponent.detach())
    vectors = {"offset": offset, "exponent": exponent}
    sets, passed = parse_sets(x, None, ptr, None, 0), {name: vectors[name] for name in given}
    expected = []
    for rows in (x.double()[index == s] for s in range(4)):
        y = (knots_by_formula(rows, 4, Rule.EXTREMES).T * table).sum(1)
        y = offset - y if "offset" in given and len(rows) else y
        expected.append(y * max(len(rows), 1) ** power if "exponent" in given else y)
    outs = sort_pool(*sets, table, Rule.EXTREMES, **passed), torch.stack(expected)
    inputs = x, table, offset, exponent
    assert_near(*(with_all_gradients([y], *inputs) for y in outs), DTYPES[dtype])


def test_offset_and_exponent_on_further_axes_differentiate_twice():
    x, ptr = torch.randn(5, 2, 3, dtype=torch.float64), torch.tensor([0, 2, 2, 5])
    parameters = [0.1 + 0.8 * torch.rand(shape).double() for shape in ((3, 4), 3, 3)]
    inputs = [tensor.requires_grad_() for tensor in (x, *parameters)]

    def pool(x, table, offset, exponent):
        sets = parse_sets(x, None, ptr, None, 0)
        return sort_pool(*sets, table, Rule.EXTREMES, offset=offset, exponent=exponent)

    with use_backend("torch"):
        expected = pool(*inputs)
    assert_close(pool(*inputs), expected)
    assert gradcheck(pool, inputs, fast_mode=True)
    assert gradgradcheck(pool, inputs, fast_mode=True)


@pytest.mark.slow
@pytest.mark.parametrize("rule", [Rule.FSPOOL, Rule.LINEAR, Rule.BARYCENTRIC])
def test_ranks_times_knots_beyond_32_bits(rule):
    x, index, _ = make_sets([70_001], 1)
    assert_near(*kernels_and_reference(x, index, 1, 40_000, rule), 1e-11)


def test_the_table_alone_needs_a_gradient():
    x, index, _ = make_sets([5, 70], 2, torch.float32)
    pool = FSPoolAggregation(2)
    expected = oracles.pool_sets(oracles.fspool, pool, x.detach(), index, 2)
    outs = pool(x.detach(), index), expected
    assert_near(*(with_all_gradients([out], pool.weight) for out in outs), 2e-5)


@pytest.mark.parametrize(
    ("sizes", "channels", "dtype"),
    [([1, 0, TILE, 3, 3 * TILE, 2], 33, torch.float32), ([2, RUN + 1], 1, torch.float64)],
)
def test_weighted_sets_across_tiles(sizes, channels, dtype):
    x, index, _ = make_sets(sizes, channels, dtype, shuffle=True)
    weight = (0.05 + torch.rand(len(x), dtype=dtype) ** 4).requires_grad_()
    table = torch.randn(channels, 7, dtype=dtype, requires_grad=True)
    found = sort_pool(*parse_sets(x, index, None, None, 0, weight), table, Rule.EXTREMES)
    sets = [(x.double()[index == s], weight.double()[index == s]) for s in range(len(sizes))]
    resampled = torch.stack([knots_by_formula(rows, 7, Rule.EXTREMES, w).T for rows, w in sets])
    outs = found, (resampled * table).sum(2)
    assert_near(*(with_all_gradients([y], x, table, weight) for y in outs), 10 * DTYPES[dtype])


@pytest.mark.parametrize(("sizes", "channels"), [([], 2), ([0, 0], 2), ([3], 0)])
def test_nothing_to_sort(sizes, channels):
    x, index, _ = make_sets(sizes, channels)
    assert_close(*kernels_and_reference(x, index, len(sizes), 4, Rule.FSPOOL))


def test_implicit_zero_gradients_have_no_address():
    x, index, _ = make_sets([3, 5], 2)
    out = sort_pool(*parse_sets(x, index, None, 2, 0), x.new_ones(2, 4), Rule.FSPOOL)
    assert not torch.autograd.grad(out.sgn().sum(), x)[0].any()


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
    (out, grad_x, grad_weight, resampled, *_), expected = kernels_and_reference(
        x, index, 4, 6, rule
    )
    assert_close(grad_x, expected[1])  # which shows each value's rank
    assert_close(out[:, 0], expected[0][:, 0])
    assert_close(grad_weight[0], expected[2][0])
    assert out.isfinite().equal(expected[0].isfinite())
    assert out[:, 3].isnan().tolist() == [False, False, True, False]
    assert_close(resampled[:, 0], expected[3][:, 0])
    assert resampled.isfinite().equal(expected[3].isfinite())
    assert resampled[2, 3].isnan().all()


def test_float64_values_that_differ_in_their_low_bits_only():
    x, index, _ = make_sets([30], 2)
    x.data = (1 + x.data * torch.tensor([1e-7, 1e-14]).double()) * torch.tensor([1, -1])
    assert_follows_formula(x, index, 1, 30, Rule.LINEAR)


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
    assert launches is None or launches[-2].name == "resample_spans"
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


def test_programs_exported_with_0_2_0_still_run():
    """These are the calls that such a program holds, in both of its passes."""
    ops, (x, index, ptr) = torch.ops.pyg_setpool, make_sets([5, 0, 70], 2, torch.float32)
    table, upstream = torch.randn(2, 4, requires_grad=True), torch.randn(3, 2)
    resampled = torch.stack([knots_by_formula(x[index == s], 4, Rule.LINEAR).T for s in range(3)])
    expected = (resampled * table).sum(2)
    expected = [expected, *torch.autograd.grad(expected, (x, table), upstream)]

    values, rows, owner = ops.rank_sets(x.detach(), ptr, None, False)
    assert rows.T.long().equal(oracles.sort_sets(x, index)[1])
    out = ops.weigh_ranks(x, table, ptr, None, values, rows, owner, 1)
    assert_close([out, *torch.autograd.grad(out, (x, table), upstream)], expected)
    with torch.no_grad():
        assert_close(ops.spread_knots(upstream, table, ptr, rows, owner, 1), expected[1])
        assert_close(ops.sum_knots(upstream, values, ptr, owner, 4, 1), expected[2])
