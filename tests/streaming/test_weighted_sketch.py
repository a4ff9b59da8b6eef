"""Streaming PSWE with weights, against copies of the elements and against a formula."""

import io
import math

import pytest
import torch
from torch.testing import assert_close

from pyg_setpool import Chunk, PSWEAggregation, StreamingPSWEAggregation, pool_chunks
from tests import oracles
from tests.helpers import assert_near, make_sets, scramble


def build(num_bins=16, knots=5, slices=4):
    return scramble(StreamingPSWEAggregation(3, slices, knots, num_bins=num_bins)).double()


def problem(sizes=(40, 0, 1, 9)):
    x, index, _ = make_sets(sizes, 3, shuffle=True)
    return x, index, (0.1 + torch.rand(len(x)).double()).requires_grad_()


def band_means(z, weight, knots):
    """``[slices, knots]``, from the overlap of each value's interval with each band."""
    values, order = z.T.sort(dim=1)
    share = (weight / weight.sum())[order]
    end, cuts = share.cumsum(1)[..., None], torch.arange(knots + 1).double() / knots
    overlap = end.clamp(cuts[:-1], cuts[1:]) - (end - share[..., None]).clamp(cuts[:-1], cuts[1:])
    return knots * (overlap * values[..., None]).sum(1)


def formula(pool, x, index, weight, num_sets):
    """Each value is moved to the weighted mean of its bin."""
    rows = []
    for s in range(num_sets):
        z, w = oracles.slices(pool, x[index == s]), weight[index == s]
        if len(z) == 0:
            rows.append(z.new_zeros(pool.num_slices))
            continue
        bins = oracles.sketch_bins(pool, z)
        together = (bins[:, None] == bins) * w[:, None]
        q = band_means((together * z).sum(1) / together.sum(1), w, pool.num_ref_points)
        rank = pool.reference.argsort(1).argsort(1)
        rows.append((pool.weight * (pool.reference - q.gather(1, rank))).sum(1))
    return torch.stack(rows)


def results(out, pool, *inputs):
    mix = torch.arange(out.numel()).view_as(out).cos().to(out)
    return [out.detach(), *torch.autograd.grad(out, [*inputs, *pool.parameters()], mix)]


@pytest.mark.parametrize(("num_bins", "knots"), [(1, 3), (2, 1), (7, 100), (64, 5)])
@pytest.mark.parametrize("scale", [1, 1e-9])
def test_values_and_gradients_follow_the_formula(backend, num_bins, knots, scale):
    pool, (x, index, weight) = build(num_bins, knots, 130), problem()
    expected = results(formula(pool, x, index, weight, 4), pool, x, weight)
    for out in (
        pool(x, index, weight=weight * scale),
        (pool.embed(x, index, weight=weight * scale) * pool.weight).sum(2),
    ):
        assert_near(results(out, pool, x, weight), expected, 1e-9)


@pytest.mark.parametrize("dtype", [torch.int64, torch.float32])
def test_whole_numbers_are_copies(backend, dtype):
    pool, (x, index, _) = build(), problem()
    copies = torch.randint(4, index.shape).masked_fill(index == 3, 0)
    expected = pool(x.repeat_interleave(copies, 0), index.repeat_interleave(copies), dim_size=4)
    actual = pool(x, index, weight=copies.to(dtype))
    assert_near(results(actual, pool, x), results(expected, pool, x), 1e-12)
    assert not actual[3].any()


@pytest.mark.parametrize("calibrated", [False, True])
def test_the_gradient_at_weight_zero_is_the_slope_from_above(backend, calibrated):
    pool, (x, index, weight) = build(64 if calibrated else 512), problem()
    if calibrated:
        pool.calibrate(x)
    x = torch.cat([x.detach(), torch.tensor([[1e5], [-1e5], [9], [-9]]).expand(4, 3)])
    index = torch.cat([index, index.new_zeros(4)])
    weight = torch.cat([weight.detach() * (torch.arange(50) % 3 > 0), torch.zeros(4)])
    weight = weight.masked_fill(index == 2, 0).requires_grad_()
    (grad,) = torch.autograd.grad(pool(x, index, weight=weight).sum(), weight)
    assert grad[index == 2] == 0
    for i in ((weight == 0) & (index != 2)).nonzero()[:, 0]:
        step = 1e-7 * (torch.arange(54) == i).double()
        rise = pool(x, index, weight=weight + step) - pool(x, index, weight=weight)
        assert_close(grad[i], rise.sum() / 1e-7, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("nan", [math.nan, -math.nan])
@pytest.mark.parametrize("others", [0, 1])
def test_a_nan_shows_at_weight_zero(backend, nan, others):
    pool, x, index = build(), torch.randn(6, 3).double(), torch.arange(6) // 3
    x[0], weight = nan, torch.tensor([0, others, others, 1, 1, 1])
    for out in (
        pool(x, index, weight=weight),
        pool.embed(x, index, weight=weight).sum(2),
        pool.finalize(pool.update(pool.init_state(2), x, index, weight=weight)),
    ):
        assert out.isnan().tolist() == [[True] * 4, [False] * 4]


def test_it_differentiates_twice(backend):
    pool, (x, index, weight) = build(8, 3, 2), problem([6, 0, 2])

    def run(x, weight):
        return pool(x, index, weight=weight)

    assert torch.autograd.gradcheck(run, (x, weight), check_batched_grad=True)
    assert torch.autograd.gradgradcheck(run, (x, weight))


def test_threads_change_nothing(set_threads):
    pool, (x, index, weight) = build(slices=200), problem([3000, 0, 1500])
    expected = results(pool(x, index, weight=weight), pool, x, weight)
    set_threads(3)
    assert_near(results(pool(x, index, weight=weight), pool, x, weight), expected, 1e-12)


def test_a_million_equal_weights_do_not_drift(backend):
    pool, x = StreamingPSWEAggregation(1), torch.full((1_000_000, 1), 0.1)
    assert_close(pool(x, weight=torch.full((len(x),), 0.3)), pool(x[:1]), atol=1e-6, rtol=0)


def test_chunks_with_and_without_weights_mix(backend):
    pool, (x, index, weight) = build(), problem()
    whole = pool(x, index, weight=torch.cat([torch.ones(20), weight[20:]]))
    expected = results(whole, pool, x, weight)

    def plain(state):
        return pool.update(state, x[:20], index[:20])

    def weighted(state):
        return pool.update(state, x[20:], index[20:], weight=weight[20:])

    start = pool.init_state(4)
    for make in (
        lambda: plain(weighted(start)),
        lambda: weighted(plain(start)),
        lambda: pool.merge(plain(start), weighted(start)),
        lambda: pool.merge(weighted(start), plain(start)),
    ):
        assert_near(results(pool.finalize(make()), pool, x, weight), expected, 1e-11)
    assert plain(start).bin_mass.numel() == 0
    file = io.BytesIO()
    torch.save(weighted(start), file)
    state = plain(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    assert_close(pool.finalize(state), whole)
    assert_close(state.mass.sum(), 20 + weight[20:].sum())


@pytest.mark.parametrize("num_bins", [1, 2, 7, 512])
@pytest.mark.parametrize("scale", [1e-4, 1, 100])
def test_the_error_bound_holds(backend, num_bins, scale):
    pool = StreamingPSWEAggregation(8, None, 5, num_bins=num_bins, init="identity").double()
    x = torch.randn(300, 8).double() * 10.0 ** torch.arange(-2, 6)
    weight = scale * (2 * torch.randn(300).double()).exp() * (torch.rand(300) < 0.8)
    exact = band_means(oracles.slices(pool, x), weight, 5)
    q = pool.reference - pool.embed(x, weight=weight)[0]
    error = (q - exact).square().mean(1).sqrt() / exact.std(1, correction=0)
    bound = pool.sketch_error(pool.update(pool.init_state(), x, weight=weight))[0]
    assert (error <= bound + 1e-9).all()
    assert num_bins < 512 or bound.max() < 0.03


def test_values_of_weight_zero_do_not_widen_the_bins(backend):
    pool, x = build(), torch.randn(99, 3).double()
    weight = torch.cat([torch.zeros(2), torch.ones(99)])
    assert_close(pool(torch.cat([1e30 * x[:2], x]), weight=weight), pool(x))


@pytest.mark.parametrize("num_present", [3, 8, 9, 40])
@pytest.mark.parametrize("size", [8, 60])
def test_values_of_weight_zero_are_absent_in_any_order(backend, num_present, size):
    pool, x = build(), torch.randn(size, 3).double().requires_grad_()
    weight = (torch.arange(size) < num_present).double().requires_grad_()
    expected = results(pool(x, weight=weight), pool, x, weight)
    assert_close(expected[0], pool(x[:num_present]))
    for order in torch.arange(size), torch.arange(size).flip(0), torch.randperm(size):
        chunks = [Chunk(x[rows], None, weight[rows]) for rows in order.split(5)]
        assert_near(results(pool_chunks(pool, chunks, 1), pool, x, weight), expected, 1e-11)
        merged = pool.init_state()
        for chunk in chunks:
            merged = pool.merge(
                pool.update(pool.init_state(), chunk.x, weight=chunk.weight), merged
            )
        assert_close(pool.finalize(merged), expected[0])


def test_one_element_in_a_bin_is_exact_whatever_its_weight():
    pool, x = StreamingPSWEAggregation(1), torch.tensor([[1.0], [1.001], [5], [7]])
    index, weight = torch.tensor([0, 0, 0, 1]), torch.tensor([7.3, 0, 2, 0])
    assert not pool.sketch_error(pool.update(pool.init_state(2), x, index, weight=weight)).any()


@pytest.mark.parametrize(("shape", "dim"), [((9, 3), -2), ((2, 9, 3), -2), ((9, 2, 3), 0)])
def test_embed_is_that_of_pswe(backend, shape, dim):
    exact = scramble(PSWEAggregation(3, 4, 5, quantiles="barycentric")).double()
    pool = StreamingPSWEAggregation.from_pswe(exact, num_bins=2**14)
    x, index = torch.randn(shape).double(), torch.tensor([0, 2, 0, 0, 2, 3, 0, 2, 0])
    assert_close(pool.embed(x, index, dim=dim), exact.embed(x, index, dim=dim))
    copies = torch.arange(9) % 4
    repeated = x.repeat_interleave(copies, dim), index.repeat_interleave(copies)
    assert_close(pool.embed(x, index, dim=dim, weight=copies), exact.embed(*repeated, dim=dim))


def test_vmap_over_elements_and_weights():
    pool, x, index = build(), torch.randn(2, 9, 3).double(), torch.arange(9) % 2
    weight = torch.rand(2, 9).double()

    def run(x, weight):
        return pool(x, index, dim_size=3, weight=weight)

    assert_close(torch.func.vmap(run)(x, weight), torch.stack(list(map(run, x, weight))))
    expected = torch.stack([run(x[0], w) for w in weight])
    assert_close(torch.func.vmap(run, (None, 0))(x[0], weight), expected)


def test_a_weighted_stream_compiles():
    pool, (x, index, weight) = build(), problem()
    update = torch.compile(pool.update, fullgraph=True, backend="aot_eager")
    out = pool.finalize(update(pool.init_state(4), x, index, weight=weight))
    expected = results(formula(pool, x, index, weight, 4), pool, x, weight)
    assert_near(results(out, pool, x, weight), expected, 1e-9)
