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
from pyg_setpool.ops.attend import ACTIVATIONS, reference
from pyg_setpool.ops.attend.autograd import attention_sums
from pyg_setpool.ops.attend.gpu import launch
from tests import oracles
from tests.helpers import assert_near, make_sets, scramble, with_gradients

pytestmark = pytest.mark.usefixtures("on_kernels")

DTYPES = {torch.float32: 2e-5, torch.float64: 1e-12}
LENGTHS = 4, 8, launch.SUM["ROWS"], launch.ROWS["ROWS"], launch.WEIGHTS["ROWS"], launch.TILE


# Groups, slots and width. Under softmax, the first takes the kernels for few queries.
FEW, MANY = (1, 3, 4), (2, 2, 3)
both_kernels = pytest.mark.parametrize("shape", [FEW, MANY], ids=["few", "many"])


def around(*lengths):
    return sorted({length + step for length in lengths for step in (-1, 0, 1)})


def make_inputs(sizes, shape=FEW, dtype=torch.float64, same=False):
    """Returns keys, values, queries of ``shape``, offsets and None for the weights, and ``ptr``."""
    rows = sum(sizes), shape[0], shape[2]
    inputs = [torch.randn(s, dtype=dtype).requires_grad_() for s in (rows, rows, shape, shape[:2])]
    return [inputs[0], None if same else inputs[1], *inputs[2:], None], make_sets(sizes, 1)[2]


def backward_passes(launches):
    names = "rows_backward", "softmax_tiles_backward"
    return sum(launch.name in names for launch in launches or [])


def kernels_and_reference(inputs, ptr, activation, divide, head_slots=None):
    """Yields the sums and all gradients, first from the kernels and then from the reference."""
    count, upstream = 1 if divide else 2, None
    inputs = [*inputs[:3], None if activation == "softmax" else inputs[3], inputs[4]]
    leaves = [t for t in inputs if t is not None and t.requires_grad]
    for function in attention_sums, use_backend("torch")(reference.attention_sums):
        sums = function(*inputs, ptr, head_slots or inputs[2].size(1), activation, divide)
        upstream = upstream or [torch.randn_like(out) for out in sums[:count]]
        grads = torch.autograd.grad(sums[:count], leaves, upstream)
        yield [*(out.detach() for out in sums[:2]), sums.peak.clamp(min=-1e3), *grads]


@both_kernels
@pytest.mark.parametrize(("divide", "dtype"), list(zip([True, False], DTYPES, strict=True)))
def test_small_sizes_and_every_tiles_edge(divide, dtype, shape, launches):
    inputs, ptr = make_inputs([0, 1, 2, *around(*LENGTHS), 0], shape, dtype, same=divide)
    assert_near(*kernels_and_reference(inputs, ptr, "softmax", divide), DTYPES[dtype])
    last = "softmax_tiles_backward" if shape == FEW else "rows_backward"
    assert launches is None or launches[-1].name == last


@pytest.mark.parametrize("shape", [FEW, pytest.param(MANY, marks=pytest.mark.slow)])
def test_more_tiles_than_one_step_of_the_merge(shape):
    sizes = [3, (4 * launch.MERGE["TILES"] + 1) * launch.TILE + 1, 150]
    inputs, ptr = make_inputs(sizes, shape, torch.float32, same=True)
    inputs[0].data[-151] *= 3  # the last tile holds a peak
    assert_near(*kernels_and_reference(inputs, ptr, "softmax", True), 2e-5)


@pytest.mark.parametrize(
    ("slots", "key_width", "width"),
    [
        (1, 1, 33),
        (5, 260, None),  # several warps
        *(
            pytest.param(slots, *widths, marks=pytest.mark.slow)
            for slots in (1, 2, 8, 9)
            for widths in ((7, None), (64, None), (128, 256), (512, 3), (3, 512), (1025, None))
        ),
    ],
)
def test_few_queries_of_awkward_widths_on_rows_that_are_not_aligned(slots, key_width, width):
    inputs, ptr = make_inputs([3, 0, launch.TILE + 2], (1, slots, key_width), torch.float32)
    inputs[0] = torch.randn(inputs[0].numel() + 1)[1:].view_as(inputs[0]).requires_grad_()
    inputs[1] = width and torch.randn(len(inputs[0]), 1, width, requires_grad=True)
    inputs[2].data /= key_width**0.5
    assert_near(*kernels_and_reference(inputs, ptr, "softmax", True), 2e-5)


@pytest.mark.parametrize("same", [False, True])
def test_slots_and_channels_beyond_one_program(same):
    shape = 2, launch.SUM["SLOTS"] + 2, launch.SUM["WIDTH"] + 1
    inputs, ptr = make_inputs([3, 0, 33], shape, same=same)
    inputs[2].data /= 8
    assert_near(*kernels_and_reference(inputs, ptr, "slot-softmax", same, shape[1] // 2), 1e-12)


@pytest.mark.parametrize("sizes", [[], [0, 0]])
@pytest.mark.parametrize("activation", ["softmax", "slot-sigmoid"])
def test_no_elements(sizes, activation):
    assert_close(*kernels_and_reference(*make_inputs(sizes), activation, False))


@both_kernels
def test_logits_of_ten_thousand_whose_peak_moves_from_tile_to_tile(shape):
    inputs, ptr = make_inputs([2 * launch.TILE + 5], shape)
    inputs[0].data[:, 0, 0] += torch.linspace(-1e4, 1e4, len(inputs[0])).round(decimals=-3)
    assert_near(*kernels_and_reference(inputs, ptr, "softmax", True), 1e-9)


@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf])
@pytest.mark.parametrize("activation", ["softmax", "slot-sigmoid"])
@both_kernels
def test_non_finite_values_stay_in_their_set(activation, value, shape):
    inputs, ptr = make_inputs([3, launch.TILE + 1, 2], shape, same=True)
    inputs[0].data[3 + launch.TILE, 0, 1] = value  # alone in its tile
    found, expected = kernels_and_reference(inputs, ptr, activation, activation == "softmax")
    assert not found[0][1].isfinite().all()
    for i, clean in (0, [0, 2]), (1, [0, 2]), (3, [0, 1, 2, -2, -1]):
        assert_close(found[i][clean], expected[i][clean])


@pytest.mark.parametrize(
    ("activation", "divide"), [("softmax", True), ("sigmoid", False), ("slot-sigmoid", False)]
)
@pytest.mark.parametrize("learned", [False, True])
@both_kernels
def test_zero_weights_in_a_whole_tile_and_a_whole_set(activation, divide, learned, shape):
    inputs, ptr = make_inputs([2, 0, launch.TILE + 9, 3], shape)
    weight = torch.randn(len(inputs[0]), dtype=torch.float64).exp()
    weight[: 2 + launch.TILE], weight[-2] = 0, 0
    inputs[4] = weight.requires_grad_(learned)
    assert_near(*kernels_and_reference(inputs, ptr, activation, divide), 1e-12)


@both_kernels
@pytest.mark.parametrize("divide", [False, True])
def test_a_set_whose_logits_are_all_minus_infinity_has_no_weight(divide, shape):
    inputs, ptr = make_inputs([2, launch.TILE + 1, 3], shape)
    inputs[0].data[:-3, :, 0], inputs[2].data[..., 0] = -math.inf, 1
    found, expected = kernels_and_reference(inputs, ptr, "softmax", divide)
    assert not found[0][:2].any()
    assert_close(found, expected, equal_nan=True)  # the queries' gradient has 0 times infinity


@pytest.mark.parametrize("width", [2, launch.ROWS["WIDTH"] + 1])
def test_values_of_another_width_than_the_keys(width):
    inputs, ptr = make_inputs([3, 0, 33], (2, 2, 3))
    inputs[1] = torch.randn(36, 2, width, dtype=torch.float64, requires_grad=True)
    assert_near(*kernels_and_reference(inputs, ptr, "softmax", True, 1), 1e-12)


POOLS = {
    "pma": (lambda: PMAAggregation(4, heads=2), oracles.pma),
    "pma-seeds": (lambda: PMAAggregation(4, 9, 2, readout="weighted"), oracles.pma),
    "gated": (lambda: GatedAttentionAggregation(4, 6, 3), oracles.gated_attention),
    "gated-square": (lambda: GatedAttentionAggregation(4, 4), oracles.gated_attention),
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

    def mean(*inputs):  # the sums alone depend on the peak, which has no gradient
        sums = attention_sums(*inputs, ptr, FEW[1], activation, divide)
        return sums.total if divide else sums.mean()

    assert gradcheck(mean, inputs, fast_mode=True, check_batched_grad=True)
    assert gradgradcheck(mean, inputs, fast_mode=True)


def test_transforms_use_the_reference_even_if_triton_is_requested():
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
            attention_sums(*inputs, None, None, ptr, FEW[1], "softmax", True)
