"""The attention kernels against the reference, and inside the pools against their formulas."""

import math

import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck
from torch.testing import assert_close

from pyg_setpool import (
    GatedAttentionAggregation,
    PMAAggregation,
    SSEAggregation,
    UMBCAggregation,
    pool_chunks,
    use_backend,
)
from pyg_setpool.ops.attend import ACTIVATIONS
from pyg_setpool.ops.attend.autograd import attention_sums, by_reference
from pyg_setpool.ops.attend.gpu import launch
from tests import oracles
from tests.helpers import assert_near, make_sets, scramble, with_gradients
from tests.nn import test_weighted_attention as weighted
from tests.ops.gpu.test_sort import DTYPES, around

pytestmark = pytest.mark.usefixtures("on_kernels")

LENGTHS = launch.SUM["ROWS"], launch.ROWS["ROWS"], launch.WEIGHTS["ROWS"], launch.TILE


def make_inputs(sizes, shape=(1, 2, 3), dtype=torch.float64, same=False):
    """Keys, values, queries of ``shape``, offsets and no weights, then ``ptr``."""
    rows = sum(sizes), shape[0], shape[2]
    inputs = [torch.randn(s, dtype=dtype).requires_grad_() for s in (rows, rows, shape, shape[:2])]
    return [inputs[0], None if same else inputs[1], *inputs[2:], None], make_sets(sizes, 1)[2]


def backward_passes(launches):
    return sum(launch.name == "pull_rows" for launch in launches or [])


def both(inputs, ptr, slots, activation, divide):
    """The sums and all gradients, from the kernels and from the reference."""
    count, mixes = 1 if divide else 2, None
    for function in attention_sums, use_backend("torch")(by_reference):
        sums = function(*inputs, ptr, slots, activation, divide)
        mixes = mixes or [torch.randn_like(out) for out in sums[:count]]
        grads = torch.autograd.grad(sums[:count], [t for t in inputs if t is not None], mixes)
        if activation == "softmax" and divide:  # which cancels the offsets, up to rounding
            grads = grads[:-1] if inputs[4] is None else (*grads[:-2], grads[-1])
        yield [*(out.detach() for out in sums[:2]), sums.peak.clamp(min=-1e3), *grads]


@pytest.mark.parametrize(("divide", "dtype"), list(zip([True, False], DTYPES, strict=True)))
def test_small_sizes_and_every_tiles_edge(divide, dtype):
    inputs, ptr = make_inputs([0, 1, 2, *around(*LENGTHS), 0], dtype=dtype, same=divide)
    assert_near(*both(inputs, ptr, 2, "softmax", divide), DTYPES[dtype])


def test_several_thousand_elements():
    inputs, ptr = make_inputs([3, 2700, 150], dtype=torch.float32)
    assert_near(*both(inputs, ptr, 2, "softmax", True), 2e-5)


@pytest.mark.parametrize("same", [False, True])
def test_slots_and_channels_beyond_one_program(same):
    shape = 2, launch.SUM["SLOTS"] + 2, launch.SUM["WIDTH"] + 1
    inputs, ptr = make_inputs([3, 0, 33], shape, same=same)
    inputs[2].data /= 8
    assert_near(*both(inputs, ptr, shape[1] // 2, "slot-softmax", same), 1e-12)


@pytest.mark.parametrize("sizes", [[], [0, 0]])
@pytest.mark.parametrize("activation", ["softmax", "slot-sigmoid"])
def test_no_elements(sizes, activation):
    assert_close(*both(*make_inputs(sizes), 2, activation, False))


def test_logits_of_ten_thousand_whose_peak_moves_from_tile_to_tile():
    inputs, ptr = make_inputs([2 * launch.TILE + 5])
    inputs[0].data[:, 0, 0] += torch.linspace(-1e4, 1e4, len(inputs[0])).round(decimals=-3)
    assert_near(*both(inputs, ptr, 2, "softmax", True), 1e-9)


@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf])
@pytest.mark.parametrize("activation", ["softmax", "slot-sigmoid"])
def test_what_is_not_finite_stays_in_its_set(activation, value):
    inputs, ptr = make_inputs([3, launch.TILE + 1, 2], same=True)
    inputs[0].data[3 + launch.TILE, 0, 1] = value  # alone in its tile
    found, expected = both(inputs, ptr, 2, activation, activation == "softmax")
    assert not found[0][1].isfinite().all()
    for i, clean in (0, [0, 2]), (1, [0, 2]), (3, [0, 1, 2, -2, -1]):
        assert_close(found[i][clean], expected[i][clean])


@pytest.mark.parametrize(
    ("activation", "divide"), [("softmax", True), ("sigmoid", False), ("slot-sigmoid", False)]
)
def test_weights_of_which_a_tile_and_a_set_have_none(activation, divide):
    inputs, ptr = make_inputs([2, 0, launch.TILE + 9, 3], (2, 2, 3))
    weight = torch.randn(len(inputs[0]), dtype=torch.float64).exp()
    weight[: 2 + launch.TILE], weight[-2] = 0, 0
    inputs[4] = weight.requires_grad_()
    assert_near(*both(inputs, ptr, 2, activation, divide), 1e-12)


@pytest.mark.parametrize("gap", [95, 1e4])
def test_an_absent_element_far_above_the_others(gap):
    weighted.test_an_absent_element_far_above_the_others(None, gap)


@pytest.mark.parametrize("width", [2, launch.ROWS["WIDTH"] + 1])
def test_values_of_another_width_than_the_keys(width):
    inputs, ptr = make_inputs([3, 0, 33], (2, 2, 3))
    inputs[1] = torch.randn(36, 2, width, dtype=torch.float64, requires_grad=True)
    assert_near(*both(inputs, ptr, 1, "softmax", True), 1e-12)


POOLS = {
    "pma": (lambda: PMAAggregation(4, heads=2), oracles.pma),
    "pma-seeds": (lambda: PMAAggregation(4, 9, 2, readout="weighted"), oracles.pma),
    "gated": (lambda: GatedAttentionAggregation(4, 6, 3), oracles.gated),
    "gated-square": (lambda: GatedAttentionAggregation(4, 4), oracles.gated),
    "sse": (lambda: SSEAggregation(4, 6, [3, 2]), oracles.sse),
} | {
    # Few slots fold the keys' projection into the queries, and many do not.
    f"{a}-{slots}": (lambda a=a, k=slots: UMBCAggregation(4, 8, k, 2, activation=a), oracles.umbc)
    for a in ACTIVATIONS
    for slots in (2, 9)
}


@pytest.mark.parametrize("name", POOLS)
def test_pools_in_one_shot_and_streamed(name, launches):
    make, formula = POOLS[name]
    pool = scramble(make()).double().eval()
    x, index, _ = make_sets([7, 0, 20], 4, shuffle=True)
    x.data[:3], x.data[3] = x.data[4], -0.0  # ties
    expected = with_gradients(oracles.pool_sets(formula, pool, x, index, 3), x, pool)
    expected = [tensor for tensor in expected if tensor.abs().max() > 1e-12]

    def check(out):
        found = with_gradients(out, x, pool)
        assert_near([tensor for tensor in found if tensor.abs().max() > 1e-12], expected, 1e-10)

    check(pool(x, index))
    before = backward_passes(launches)
    state = pool.update(pool.init_state(3), x[:9], index[:9])
    check(pool.finalize(pool.update(state, x[9:], index[9:])))
    assert launches is None or backward_passes(launches) >= before + 2


def test_pool_chunks_replays_on_the_kernels(launches):
    pool, (x, _, _) = PMAAggregation(4).double(), make_sets([20], 4)
    expected = with_gradients(oracles.pma(pool, x)[None], x, pool)
    out = pool_chunks(pool, list(x.split(12)), 1)
    before = backward_passes(launches)
    with use_backend("torch"):
        assert_close(with_gradients(out, x, pool), expected)
    assert launches is None or backward_passes(launches) == before + 2


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("autocast", [False, True])
def test_half_precision(dtype, autocast):
    pool, results = UMBCAggregation(4, 8, 3, 2).to(torch.float32 if autocast else dtype).eval(), []
    x, index, _ = make_sets([5, 0, 40], 4, dtype)
    for backend in "triton", "torch":
        with use_backend(backend), torch.autocast(x.device.type, dtype, enabled=autocast):
            results.append(with_gradients(pool(x, index), x, pool)[:2])
    assert results[0][0].dtype == dtype
    assert_near(*results, 4 * torch.finfo(dtype).eps)


@pytest.mark.parametrize(("activation", "divide"), [("softmax", True), ("slot-exp", False)])
def test_batched_and_second_derivatives(activation, divide):
    inputs, ptr = make_inputs([3, 0, 2], same=divide)
    inputs[4] = (torch.rand(5, dtype=torch.float64) + 0.1).requires_grad_()

    def mean(*inputs):  # of the sums alone, the peak would be a constant that moves
        sums = attention_sums(*inputs, ptr, 2, activation, divide)
        return sums.total if divide else sums.mean()

    assert gradcheck(mean, inputs, fast_mode=True, check_batched_grad=True)
    assert gradgradcheck(mean, inputs, fast_mode=True)


def test_transforms_take_the_reference_even_if_the_kernels_are_named():
    pool, (x, index, _) = PMAAggregation(4).double(), make_sets([3, 2], 4)
    expected = torch.autograd.functional.jacobian(lambda x: pool(x, index), x)
    assert_close(torch.func.jacrev(lambda x: pool(x, index))(x), expected)
    with torch.no_grad(), torch.autograd.forward_ad.dual_level():
        out = pool(torch.autograd.forward_ad.make_dual(x.detach(), torch.ones_like(x)), index)
        assert_close(torch.autograd.forward_ad.unpack_dual(out).tangent, expected.sum((2, 3)))


def test_operands_that_do_not_fit_are_refused():
    (keys, values, query, *_), ptr = make_inputs([3])
    for inputs in (keys, values[:2], query), (keys, values.float(), query):
        with pytest.raises(ValueError, match="shapes of the parameters"):
            attention_sums(*inputs, None, None, ptr, 2, "softmax", True)
