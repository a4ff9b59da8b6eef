"""The sketch against exact PSWE, its calibration, its error bound and its state."""

import copy
import io
import math
import random

import pytest
import torch
from torch.testing import assert_close

from pyg_setpool import (
    Chunk,
    FSPoolAggregation,
    PMAAggregation,
    PSWEAggregation,
    StreamingPSWEAggregation,
    pool_chunks,
    use_backend,
)
from pyg_setpool.ops.sketch import AdaptiveBins
from pyg_setpool.segments import Segments
from pyg_setpool.testing import assert_mini_batch_consistent
from tests import oracles
from tests.helpers import assert_near, make_sets, scramble, with_gradients
from tests.nn.test_streaming import stream

DATA = {
    "normal": lambda x: x,
    "log-normal": torch.exp,
    "far off centre": lambda x: 50 + x / 2,
    "off centre": lambda x: 10 + x,
    "tiny": lambda x: 1e-6 * x,
    "mostly zero": lambda x: (x - 1).relu(),
    "an outlier": lambda x: torch.cat([x[:1] * 1e4, x[1:]]),
}


def pair(channels, knots, dtype=torch.float64, **options):
    exact = PSWEAggregation(channels, None, knots).to(dtype)
    return exact, StreamingPSWEAggregation.from_pswe(exact, **options)


def quantile_error(pool, x):
    """Per slice, as ``sketch_error`` defines it. Each weight's gradient is its r - q."""
    (embedding,) = torch.autograd.grad(pool(x).sum(), pool.weight)
    q = (pool.reference - embedding).detach().double()
    values = oracles.slices(pool, x.double()).detach().sort(0).values
    exact = oracles.barycentric_quantiles(values, pool.num_ref_points).T
    return (q - exact).square().mean(1).sqrt() / exact.std(1, correction=0)


def bound(pool, x):
    return pool.sketch_error(pool.update(pool.init_state(), x))[0]


@pytest.mark.parametrize("kind", list(DATA))
@pytest.mark.parametrize("size", [30, 20_000])
@pytest.mark.parametrize("calibrated", [False, True])
def test_within_two_percent_and_within_its_own_bound(backend, kind, size, calibrated):
    _, pool = pair(3, 64)
    if calibrated:
        pool.calibrate(DATA[kind](torch.randn(1000, 3).double()))
    x = DATA[kind](torch.randn(size, 3).double())
    error, most = quantile_error(pool, x), bound(pool, x)
    assert (error <= most + 1e-9).all()
    assert error.max() < 0.02
    assert most.max() < 0.03


@pytest.mark.parametrize("num_bins", [1, 2, 7, 64, 512])
@pytest.mark.parametrize("kind", list(DATA))
def test_the_bound_holds_for_any_bins_without_calibration(num_bins, kind):
    _, pool = pair(8, 5, num_bins=num_bins)
    x = DATA[kind](torch.randn(300, 8).double()) * 10.0 ** torch.arange(-2, 6)
    assert (quantile_error(pool, x) <= bound(pool, x) + 1e-9).all()


@pytest.mark.parametrize("mean", [10, 50])
@pytest.mark.parametrize("training", [False, True])
def test_the_defaults_need_no_calibration_at_once_or_in_a_stream(backend, mean, training):
    pool, exact = StreamingPSWEAggregation(16).train(training), PSWEAggregation(16)
    exact.load_state_dict(pool.state_dict(), strict=False)
    x, index = mean + torch.randn(6000, 16), torch.arange(6000) % 2
    expected = exact(x, index)
    # What the sets' shapes add to the output. Their mean, which is far larger, is always exact.
    shape = expected - exact(x.mean(0, keepdim=True))
    chunks = list(map(Chunk, x.split(500), index.split(500)))
    for out in pool(x, index), pool_chunks(pool, chunks, 2):
        assert (out - expected).norm() < 0.02 * shape.norm()


@pytest.mark.parametrize("num_bins", [1, 2, 3, 8, 31, 32, 100, 512])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.slow_except(dtype=[torch.float32], num_bins=[1, 3, 31, 32, 512])
def test_adaptive_bins_do_not_depend_on_the_order_of_the_values(backend, num_bins, dtype):
    x = torch.randn(400, 1).double()
    columns = [draw(x) for draw in DATA.values()] + [x * 0, x * 0 - 7, x.round(), 1e30 * x]
    columns += [(9 * x).exp(), -(3 * x).exp(), x * 1e-33, 1 + x * 1e-7, 4 + x]
    x = torch.cat(columns, 1).to(dtype)
    pool = StreamingPSWEAggregation(x.size(1), num_bins=num_bins, init="identity").to(dtype)
    whole = pool.update(pool.init_state(), x)
    for order in x[:, 0].argsort(), x[:, 0].abs().argsort(), x[:, 0].neg().argsort():
        updated = merged = pool.init_state()
        for chunk in x[order].split([1, 1, 2, 6, 40, 150, 200]):
            updated = pool.update(updated, chunk)
            merged = pool.merge(pool.update(pool.init_state(), chunk), merged)
        for state in updated, merged:
            assert_close(state.bin_count, whole.bin_count)


@pytest.mark.parametrize("kind", list(DATA))
@pytest.mark.parametrize(
    "outliers",
    [[0], [1e4], [-1e9] * 200, [-3e38, 3e38], [(-1.5) ** n for n in range(100)]],
    ids=["zero", "one", "a mask", "the largest", "a hundred"],
)
def test_outliers_do_not_blur_the_other_values(backend, kind, outliers):
    pool = StreamingPSWEAggregation(1, init="identity")
    x = torch.cat([DATA[kind](torch.randn(20_000)), torch.tensor(outliers)])[:, None]
    # The outer bands hold the outliers, whose size would hide any error of the others.
    q = (pool.reference - pool.embed(x))[0, 0, 1:-1]
    exact = oracles.barycentric_quantiles(x.double().sort(0).values, 32)[1:-1, 0]
    assert (q - exact).square().mean().sqrt() < 0.02 * exact.std()


@pytest.mark.parametrize(
    "draw",
    [lambda x: (20 * x).sigmoid(), lambda x: (3 * x).exp(), lambda x: x / x.flip(0)],
    ids=["probabilities", "log-normal", "Cauchy"],
)
def test_values_of_many_magnitudes_are_resolved(backend, draw):
    pool, x = StreamingPSWEAggregation(1, init="identity"), draw(torch.randn(100_000, 1))
    q = (pool.reference - pool.embed(x))[0, 0, 1:-1]
    exact = oracles.barycentric_quantiles(x.double().sort(0).values, 32)[1:-1, 0]
    assert (q - exact).square().mean().sqrt() < 0.02 * exact.std()


def test_256_different_values_are_kept_exactly(backend):
    exact, pool = pair(3, 50)
    x = (30 * torch.randn(256, 3).double()).exp().repeat(3, 1)
    assert_close(pool.embed(x), exact.embed(x), rtol=1e-9, atol=1e-9)
    assert not bound(pool, x).any()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("num_bins", [1, 2, 5, 64])
def test_every_float_lies_within_the_edges_of_its_bin(dtype, num_bins):
    integer = {torch.float32: torch.int32, torch.float64: torch.int64}[dtype]
    limits = torch.iinfo(integer)
    bits = torch.randint(limits.min, limits.max, (200, 70), dtype=integer)
    # The channels keep ever fewer bits, down to those of subnormal numbers.
    z = (bits >> torch.arange(70, dtype=integer) % limits.bits).abs().view(
        dtype
    ).nan_to_num() * bits.sign()
    sets, found = Segments.uniform(1, 200, z.device), []
    for name in "torch", "numba":
        with use_backend(name):
            bins = AdaptiveBins.empty(z, 1, 70, num_bins).including(z, sets)
            other = bins.find(z.roll(1, 1), sets)  # values that have no bin
            found.append((bins.values, bins.levels, bins.find(z, sets).long(), other.long()))
            assert_close(AdaptiveBins.of_whole_sets(z, sets, num_bins).long(), found[-1][2])
    assert_close(*found, rtol=0, atol=0)
    lower, upper = (edge[0].T.gather(0, found[0][2]) for edge in bins.edges())
    assert ((lower <= z) & (z <= upper)).all()


@pytest.mark.parametrize("size", [40, 5000])
def test_a_replay_that_rounds_differently_gives_the_same_gradients(backend, size):
    pool, x = scramble(StreamingPSWEAggregation(3)).double(), torch.randn(size, 3).double()
    expected = with_gradients(pool(x.requires_grad_()), x, pool)
    # As a product of fewer rows does, or an encoder with atomic additions on a GPU.
    project, noise = pool._slice, random.Random(0)
    pool._slice = lambda x: project(x) * (1 + noise.uniform(-1e-15, 1e-15))
    out = pool_chunks(pool, list(map(Chunk, x.split(size // 4))), 1)
    assert_near(with_gradients(out, x, pool), expected, 1e-9)


def test_copies_of_an_element_get_the_same_gradient_in_all_whatever_the_chunks(backend):
    pool, rows = StreamingPSWEAggregation(16), torch.randn(10, 16).requires_grad_()
    copies = torch.randint(10, (100,))
    out = pool_chunks(pool, rows[copies].split(7), 1)
    assert_near(
        with_gradients(out, rows, pool), with_gradients(pool(rows[copies]), rows, pool), 1e-4
    )


@pytest.mark.parametrize("value", [math.inf, -math.inf, math.nan])
def test_a_value_that_is_not_finite_leaves_no_finite_quantile(backend, value):
    pool, x = StreamingPSWEAggregation(1, 1, 4), torch.tensor([value, *range(1, 16)])[:, None]
    assert pool.embed(x, torch.arange(16) // 8).isnan().flatten().tolist() == [1] * 4 + [0] * 4


def test_it_can_be_functionalized():
    pool, x, index = StreamingPSWEAggregation(3), torch.randn(9, 3), torch.arange(9) % 2
    assert_close(torch.func.functionalize(pool)(x, index, dim_size=2), pool(x, index))


def test_sets_that_are_kept_exactly_have_no_error():
    _, pool = pair(2, 4, torch.float32)
    x = torch.tensor([[0.3, -7.0]]).expand(9, 2)
    pool.calibrate(x)
    state = pool.update(pool.init_state(3), x, torch.tensor([0] + [1] * 8))
    assert_close(pool.sketch_error(state), torch.zeros(3, 2))
    assert pool.sketch_error(pool.update(state, x * math.nan))[0].isnan().all()


@pytest.mark.parametrize("knots", [1, 3, 10, 1000])
def test_exact_while_no_bin_holds_two_values(backend, knots):
    exact, pool = pair(3, knots)
    for module in exact, pool:
        torch.manual_seed(1)
        scramble(module)
    x = torch.tensor([[1.0, 5, -3], [-2, 0, 9], [40, 1, 1]]).double()[torch.randint(3, (50,))]
    index = torch.randint(4, (50,))
    assert_close(pool(x, index), exact(x, index), rtol=1e-11, atol=1e-11)


@pytest.mark.parametrize("num_bins", [1, 2, 5, 33])
@pytest.mark.parametrize("knots", [1, 4, 100])
@pytest.mark.parametrize("scale", [1, 1e5])
def test_few_bins_follow_the_formula(backend, num_bins, knots, scale):
    pool = scramble(StreamingPSWEAggregation(3, 130, knots, num_bins=num_bins)).double()
    x, index, _ = make_sets([12, 0, 1, 57], 3, shuffle=True)
    pool.calibrate(x + 1)
    expected = oracles.pool_sets(oracles.streaming_pswe, pool, x * scale, index, 4)
    actual = with_gradients(pool(x * scale, index), x, pool)
    assert_near(actual, with_gradients(expected, x, pool), 1e-10)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("calibrated", [False, True])
def test_the_backends_agree_on_every_bin(dtype, calibrated, set_threads):
    set_threads(3)
    pool = StreamingPSWEAggregation(1, 7, num_bins=301).to(dtype)
    if calibrated:
        pool.calibrate(torch.zeros(1, 1, dtype=dtype))
    special = torch.tensor([0, 0.125, 1e-45, 1023.875, 1e38**calibrated, math.inf, math.nan])
    x = torch.cat([special, (4 * torch.randn(60_000)).exp()]).to(dtype)[:, None]
    states = []
    for name in "torch", "numba":
        with use_backend(name):
            states.append(pool.update(pool.init_state(), torch.cat([x, -x])))
    assert_close(states[0].bin_count, states[1].bin_count)
    totals = (state.total[..., 1:-1] for state in states)
    assert_close(*totals, rtol=1e-5, atol=1e-4, equal_nan=True)


def test_a_million_equal_values_do_not_drift(backend):
    exact, pool = pair(1, 4, torch.float32)
    x = torch.full((1_000_000, 1), 0.1)
    assert_close(pool(x), exact(x[:1]), atol=0, rtol=1e-4)  # a plain running sum is 1% off


@pytest.mark.parametrize("seed", range(5))
def test_any_partition_gives_the_same_result_and_gradients(backend, seed):
    pool = scramble(StreamingPSWEAggregation(8, 3, 5, num_bins=40)).double()
    x, index, _ = make_sets([300, 0, 1, 17], 8)
    actual = with_gradients(stream(pool, x, index, 4, random.Random(seed)), x, pool)
    assert_near(actual, with_gradients(pool(x, index), x, pool), 1e-11)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_it_passes_the_public_check(dtype):
    assert_mini_batch_consistent(
        StreamingPSWEAggregation(4).to(dtype), torch.randn(99, 4).to(dtype)
    )


def test_only_calibrate_fixes_the_bins():
    pool, x = StreamingPSWEAggregation(1, init="identity"), torch.randn(999, 1) + 50
    before, adaptive = copy.deepcopy(pool.state_dict()), pool(x)
    assert_close(pool.state_dict(), before)
    random_state = torch.get_rng_state()
    for values, expected in (
        ([1, 3, 3, 3, 9, math.nan, math.inf], (3, 4)),
        ([7, 7], (7, 4)),
        ([math.nan], (7, 4)),
        ([0, 2, 4] * 10_000, (2, 2)),
    ):
        pool.calibrate(torch.tensor(values).float().view(1, -1, 1))
        assert (pool.centre.item(), pool.scale.item()) == expected
    assert torch.equal(torch.get_rng_state(), random_state)
    fixed, loaded = copy.deepcopy(pool), copy.deepcopy(pool)
    pool.calibrate(None)
    loaded.load_state_dict(before)
    assert_close((pool(x), loaded(x)), (adaptive, adaptive))
    loaded.load_state_dict(fixed.state_dict())
    assert loaded(x) == fixed(x) != adaptive
    for x, message in (torch.zeros(0, 1), "got none"), (torch.zeros(3, 2), "1 channels"):
        with pytest.raises(ValueError, match=message):
            pool.calibrate(x)


def test_a_saved_state_needs_the_saved_bins():
    pool, twin, x = StreamingPSWEAggregation(3), StreamingPSWEAggregation(3), torch.randn(50, 3)
    pool.calibrate(x)
    file = io.BytesIO()
    torch.save([pool.state_dict(), pool.update(pool.init_state(), x[:20])], file)
    weights, state = torch.load(io.BytesIO(file.getvalue()), weights_only=True)
    for use in (
        twin.finalize,
        twin.sketch_error,
        lambda state: twin.update(state, x),
        lambda state: twin.merge(twin.init_state(), state),
    ):
        with pytest.raises(ValueError, match=r"other bins.*calibrate"):
            use(state)
    twin.load_state_dict(weights)
    assert_close(twin.finalize(twin.update(state.to("cpu"), x[20:])), pool(x))
    with pytest.raises(ValueError, match="made under others"):
        scramble(twin).finalize(state)
    with pytest.raises(ValueError, match="got one of PMA"):
        pool.finalize(PMAAggregation(3).init_state())
    with pytest.raises(ValueError, match="equally many sets"):
        pool.merge(state, pool.init_state(2))


def test_a_state_beyond_the_limit_is_refused():
    pool = StreamingPSWEAggregation(256)
    for call in lambda: pool.init_state(1025), lambda: pool(torch.ones(1025, 1, 256)):
        with pytest.raises(
            ValueError, match=r"134,217,728.*1,025 sets.*fewer sets.*PSWEAggregation"
        ):
            call()
    assert pool.to("meta").init_state(1024).total.numel() == 2**27


def test_from_pswe_copies():
    exact = scramble(PSWEAggregation(3, 5, 4, quantiles="barycentric", freeze=True)).double().eval()
    pool = StreamingPSWEAggregation.from_pswe(exact, num_bins=9)
    assert repr(pool) == "StreamingPSWEAggregation(3, num_slices=5, num_ref_points=4, num_bins=9)"
    assert_close(dict(pool.named_parameters()), dict(exact.named_parameters()), rtol=0, atol=0)
    assert [p.requires_grad for p in pool.parameters()] == [False, False, True]
    assert not pool.training
    assert pool.weight.data_ptr() != exact.weight.data_ptr()


@pytest.mark.parametrize(
    ("module", "message"),
    [
        (PSWEAggregation(3, quantiles="linear"), "barycentric"),
        (PSWEAggregation(-1, quantiles="barycentric"), "Call it once"),
        (PSWEAggregation(3, quantiles="barycentric", slicer=torch.nn.Tanh()), "Apply the slicer"),
        (FSPoolAggregation(3), "slot_encoder"),
    ],
)
def test_from_pswe_refuses(module, message):
    with pytest.raises((TypeError, ValueError), match=message):
        StreamingPSWEAggregation.from_pswe(module)
