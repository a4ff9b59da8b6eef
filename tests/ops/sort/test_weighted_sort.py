"""The sort pools on weighted sets, against their formulas, on every backend."""

import pytest
import torch
from torch.testing import assert_close

from pyg_setpool import FSWAggregation, LearnedQuantileAggregation, PSWEAggregation, use_backend
from tests import oracles
from tests.contract.conftest import backend, place  # noqa: F401
from tests.helpers import assert_near, make_sets, scramble

POOLS = {
    "quantile": (LearnedQuantileAggregation, oracles.learned_quantile),
    "one band": (lambda c: LearnedQuantileAggregation(c, 1), oracles.learned_quantile),
    "pswe": (lambda c: PSWEAggregation(c, c, 19, quantiles="barycentric"), oracles.pswe),
    "embed": (lambda c: PSWEAggregation(c, c, 5, quantiles="barycentric"), oracles.pswe_embedding),
    "fsw": (FSWAggregation, oracles.fsw),
}
pytestmark = pytest.mark.usefixtures("backend")


def gradients(out, x, weight, pool):
    mix = torch.randn(out.shape, generator=torch.Generator().manual_seed(1), device="cpu")
    inputs = [x, weight, *pool.parameters()]
    return [out.detach(), *torch.autograd.grad(out, inputs, mix.to(out), materialize_grads=True)]


def run(name, pool, x, index, weight):
    call = pool.embed if name == "embed" else pool
    return gradients(call(x, index, weight=weight), x, weight, pool)


def by_formula(name, pool, x, index, weight):
    sets = [(x.double()[index == s], weight.double()[index == s]) for s in range(index.max() + 1)]
    rows = {s: POOLS[name][1](pool, *pair) for s, pair in enumerate(sets) if len(pair[0])}
    zeros = torch.zeros_like(next(iter(rows.values())))
    return gradients(torch.stack([rows.get(s, zeros) for s in range(len(sets))]), x, weight, pool)


def make_case(name, sizes, channels=2, dtype=torch.float64):
    x, index, _ = make_sets(sizes, channels, dtype, shuffle=True)
    weight = (0.05 + torch.rand(len(x), dtype=dtype)).requires_grad_()
    return scramble(POOLS[name][0](channels)).to(dtype), x, index, weight


@pytest.mark.parametrize("name", POOLS)
def test_values_and_gradients_at_total_weights_below_and_above_one(name):
    pool, x, index, weight = make_case(name, [1, 0, 2, 15, 17, 33, 4, 129])
    weight.data[index == 6] /= 20
    assert_near(run(name, pool, x, index, weight), by_formula(name, pool, x, index, weight), 1e-11)


@pytest.mark.parametrize("name", ["quantile", "pswe", "fsw"])
def test_float32_and_channels_beyond_one_vector(name):
    case = make_case(name, [3, 20], 19, torch.float32)
    assert_near(run(name, *case), by_formula(name, *case), 1e-4)


@pytest.mark.parametrize("name", POOLS)
def test_a_weight_of_zero_has_its_one_sided_derivative(name):
    pool, x, index, weight = make_case(name, [9], 1)
    order = x[:, 0].argsort()
    weight.data[order[[0, 3, 4, 8]]] = 0  # also the lowest and the highest
    if hasattr(pool, "exponent"):  # the extremes jump there
        pool.weight.data[:, [0, -1]] = 0
    nearly = (weight.detach() + 1e-9).requires_grad_()
    found, expected = run(name, pool, x, index, weight), by_formula(name, pool, x, index, nearly)
    assert_near(found[:3], expected[:3], 1e-6)


@pytest.mark.parametrize("name", POOLS)
def test_huge_values_of_weight_zero_cost_no_precision(name):
    pool, x, index, weight = make_case(name, [12], 2, torch.float32)
    x.data[:2], weight.data[:2] = torch.tensor([[1e30, 2e29], [-1e30, -3e29]]), 0
    kept = [t.detach()[2:].requires_grad_() for t in (x, weight)]
    expected = by_formula(name, pool, kept[0], index[2:], kept[1])
    out, grad_x, grad_weight, *others = run(name, pool, x, index, weight)
    assert_near([out, grad_x[2:], grad_weight[2:], *others], expected, 1e-4)
    assert not grad_x[:2].any()


@pytest.mark.parametrize("scale", [1e-30, 1e30])
@pytest.mark.parametrize("name", ["pswe", "embed"])
def test_scaling_all_weights_changes_nothing(name, scale):
    pool, x, index, weight = make_case(name, [3, 9], 2, torch.float32)
    expected = run(name, pool, x, index, weight)
    found = run(name, pool, x, index, (weight.detach() * scale).requires_grad_())
    found[2] *= scale
    assert_near(found, expected, 1e-5)


@pytest.mark.parametrize("name", ["quantile", "embed"])
def test_backends_take_the_same_side_of_a_bands_edge(name):
    pool, x, index, weight = make_case(name, [40, 24, 5])
    weight.data.fill_(3)
    with use_backend("torch"):
        expected = run(name, pool, x, index, weight)
    assert_near(run(name, pool, x, index, weight), expected, 1e-11)


@pytest.mark.parametrize("name", ["quantile", "fsw"])
def test_a_large_set_in_float32(name, place):  # noqa: F811
    if place == ("cpu", "triton"):
        pytest.skip("too slow for the emulator")
    pool, x, index, weight = make_case(name, [20_000, 7, 7, 300], 2, torch.float32)
    if name == "fsw":  # so that rounding changes no order
        pool.theta.data = torch.eye(2)
    found, expected = run(name, pool, x, index, weight), by_formula(name, pool, x, index, weight)
    assert_near(found, expected, 1e-3)
    large = index == 0  # its gradients are tiny beside those of the other sets
    assert_close(found[1][large].abs().mean(), expected[1][large].abs().mean(), rtol=1e-4, atol=0)


@pytest.mark.parametrize("name", ["quantile", "fsw"])
def test_threads_agree_with_one_thread(name, place, set_threads):  # noqa: F811
    if place.backend != "numba":
        pytest.skip("only the Numba kernels divide the work among threads")
    pool, *inputs = make_case(name, [19_000, 7, 7, 300], 40, torch.float32)
    if name == "fsw":
        pool.theta.data = torch.eye(40)
    results = []
    for threads in 1, 3:
        set_threads(threads)
        results.append(run(name, pool, *inputs))
    assert_near(*results, 1e-5)
