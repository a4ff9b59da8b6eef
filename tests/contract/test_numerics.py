"""Precision, derivatives, repeatability and memory."""

import copy
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.autograd import forward_ad, gradcheck, gradgradcheck
from torch.func import functional_call
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from benchmarks.memory import MEASURABLE, peak_megabytes
from pyg_setpool import use_backend
from tests.contract.operators import CHANNELS, KERNEL_PLACES, ONE_PER_PRIMITIVE, POOLS
from tests.helpers import assert_near, make_sets, with_gradients

HALVES = [torch.float16, torch.bfloat16]


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize(
    "sizes",
    [range(0, 151, 25), pytest.param(range(151), marks=pytest.mark.slow)],
    ids=["few", "many"],
)
def test_half_precision_stays_near_float64(operator, dtype, sizes):
    check_half_precision(operator, dtype, sizes)


@pytest.mark.slow_except(name=[*ONE_PER_PRIMITIVE, "fspool", "fsw"], dtype=[torch.bfloat16])
@pytest.mark.parametrize("dtype", HALVES)
def test_half_precision_on_a_large_set(operator, dtype):
    check_half_precision(operator, dtype, [100_000])


def check_half_precision(operator, dtype, sizes):
    pool = operator.build(dtype=dtype)
    x, index, _ = make_sets(list(sizes), CHANNELS, dtype)
    x = (x / 4).detach().requires_grad_()  # so that the sum fits float16
    out = pool(x, index)
    assert out.dtype == dtype
    expected = operator.expected(pool, x, index, len(sizes)).detach()
    assert_near([out.detach()], [expected], 4 * operator.slack * torch.finfo(dtype).eps)
    assert all(tensor.isfinite().all() for tensor in with_gradients(out, x, pool))


@pytest.mark.parametrize("dtype", HALVES)
def test_autocast(operator, dtype):
    pool = operator.build(dtype=torch.float32)
    x, index, _ = make_sets([3, 0, 600], CHANNELS, torch.float32)
    expected = operator.expected(pool, x, index, 3).detach()
    for given in x, x.to(dtype):
        with torch.autocast(x.device.type, dtype):
            out = pool(given, index)
        assert out.dtype == given.dtype
        out, *gradients = with_gradients(out, x, pool)
        assert_near([out], [expected], 4 * operator.slack * torch.finfo(dtype).eps)
        assert all(g.dtype == torch.float32 and g.isfinite().all() for g in gradients)


@pytest.mark.parametrize("fast", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_first_and_second_derivatives(pool, repeatable, fast):
    x, index, _ = make_sets([3, 0, 1, 6], CHANNELS, shuffle=True)
    names, parameters = zip(*pool.named_parameters(), strict=True)

    def function(x, *values):
        return functional_call(pool, dict(zip(names, values, strict=True)), (x, index))

    assert gradcheck(function, (x, *parameters), check_batched_grad=True, fast_mode=fast)
    assert gradgradcheck(function, (x, *parameters), fast_mode=True)


def test_a_loss_on_forces_trains(operator, pool):
    x, index, _ = make_sets([3, 0, 1, 6], CHANNELS, shuffle=True)

    def force_loss(out):
        (force,) = torch.autograd.grad(out.square().sum(), x, create_graph=True)
        return with_gradients(force.square().sum(), x, pool)

    expected = force_loss(operator.expected(pool, x, index, 4))
    assert_near(force_loss(pool(x, index)), expected, 1e-10)


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.slow_except(name=POOLS, threads=[3])
def test_runs_repeat_bit_for_bit(operator, place, threads, set_threads, repeatable):
    if place == ("cpu", "triton"):
        pytest.skip("the emulator runs programs in a fixed order, and finds races instead")
    set_threads(threads)
    pool = operator.build(48, torch.float32)
    x, index, _ = make_sets([15_000, *range(70)], 48, torch.float32, shuffle=True)
    random_state = torch.get_rng_state()
    first, second = (with_gradients(p(x, index), x, p) for p in (pool, copy.deepcopy(pool)))
    assert_close(first, second, rtol=0, atol=0)
    assert torch.equal(torch.get_rng_state(), random_state)


@pytest.mark.slow_except(name=[*ONE_PER_PRIMITIVE, "fsw", "diffem"])
def test_memory_follows_the_elements_not_the_largest_set(operator, place):
    if place.device == "cpu" and not MEASURABLE:
        pytest.skip("peak memory is read from Linux and glibc")
    if place == ("cpu", "triton"):
        pytest.skip("the emulator's own memory would count")
    pool = operator.build(16, torch.float32)
    x, index, _ = make_sets([20_000] + [10] * 255, 16, torch.float32)
    with_gradients(pool(x[:5]), x, pool)  # loads the kernels
    assert peak_megabytes(lambda: with_gradients(pool(x, index), x, pool), x.device) < 100


@pytest.mark.parametrize("sizes", [[3, 0, 6], [300, 200]])
@pytest.mark.slow_except(name=POOLS, place=KERNEL_PLACES)
def test_forces_inside_a_checkpoint(operator, pool, backend, sizes):
    x, index, _ = make_sets(sizes, CHANNELS)

    def forces(function):
        return torch.autograd.grad(function().square().sum(), x, create_graph=True)[0]

    expected = forces(lambda: operator.expected(pool, x, index, len(sizes)))
    actual = checkpoint(use_backend(backend)(forces), lambda: pool(x, index), use_reentrant=False)
    with ThreadPoolExecutor() as other_thread:  # as autograd repeats it on CUDA
        actual = other_thread.submit(with_gradients, actual, x, pool).result()
    assert_near(actual, with_gradients(expected, x, pool), 1e-9)


@pytest.mark.parametrize("place", ["numba"], indirect=True)
@pytest.mark.parametrize("sizes", [[3, 0, 5], [300]])
def test_forward_mode_agrees_with_the_gradient(pool, sizes):
    x, _, ptr = make_sets(sizes, CHANNELS)
    direction, out = torch.randn_like(x), pool.eval()(x, ptr=ptr)
    upstream = torch.randn_like(out)
    expected = (torch.autograd.grad(out, x, upstream)[0] * direction).sum()
    with use_backend("auto"), forward_ad.dual_level():
        dual = pool(forward_ad.make_dual(x.detach(), direction), ptr=ptr)
        assert_close((forward_ad.unpack_dual(dual).tangent * upstream).sum(), expected)


def test_negated_views_and_implicit_zero_gradients(pool):
    x, _, ptr = make_sets([3, 0, 5], CHANNELS)
    view = torch.complex(x, -x).conj().imag  # equals x, but holds -x in memory
    out = pool.eval()(view, ptr=ptr)
    assert_close(out, pool(x, ptr=ptr))
    assert not torch.autograd.grad(out.sgn().sum(), x)[0].any()
