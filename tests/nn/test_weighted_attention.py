"""Weights where attention makes them hard: at 0, beside large logits, and far from 1."""

import math

import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck
from torch.func import functional_call, stack_module_state, vmap
from torch.testing import assert_close

from pyg_setpool import (
    DiffEMAggregation,
    GatedAttentionAggregation,
    PMAAggregation,
    SSEAggregation,
    UMBCAggregation,
    use_backend,
)
from pyg_setpool.ops.attend import ACTIVATIONS, Heads, attend
from pyg_setpool.segments import Segments
from tests import oracles
from tests.helpers import KERNELS, assert_near, kernel_param, make_sets, scramble, with_gradients

STREAMING = {
    "pma": (lambda: PMAAggregation(4, heads=2), oracles.pma),
    "pma-seeds": (lambda: PMAAggregation(4, 9, 2), oracles.pma),  # too many to fold the keys
    "gated": (lambda: GatedAttentionAggregation(4, 6, 2), oracles.gated_attention),
    "sse": (lambda: SSEAggregation(4, 6, [3, 2]), oracles.sse),
} | {a: (lambda a=a: UMBCAggregation(4, 8, 2, 2, activation=a), oracles.umbc) for a in ACTIVATIONS}
POOLS = STREAMING | {"diffem": (lambda: DiffEMAggregation(4, 2, heads=2), oracles.diffem)}


@pytest.fixture(params=["torch", "numba", "blocks", kernel_param("triton")])
def path(request, monkeypatch):
    """Each code path that computes the sums. With "blocks", threads share even small sets."""
    if request.param == "blocks":
        monkeypatch.setattr("pyg_setpool.ops.attend.tiles._LARGE_SET", 0.5)
        monkeypatch.setattr("pyg_setpool.ops.attend.cpu.launch.count_threads", lambda _: 4)
    backend = "numba" if request.param == "blocks" else request.param
    with torch.device(KERNELS.get(backend, "cpu")), use_backend(backend):
        yield


def build(name):
    return scramble(POOLS[name][0]()).double().eval()


def make_case():
    """Sets that start with absent elements, have none, have only absent ones, and have one."""
    x, index, _ = make_sets([6, 0, 2, 1], 4)
    return x, index, torch.tensor([0, 0, 2, 1, 0, 3, 0, 0, 2], dtype=torch.float64)


def streamed(pool, x, index, weight):
    state = pool.init_state(4)
    for rows, sets, part in zip(x.split(2), index.split(2), weight.split(2), strict=True):
        state = pool.update(state, rows, sets, weight=part)
    return pool.finalize(state)


@pytest.mark.parametrize("name", POOLS)
def test_whole_weights_are_copies(path, name):
    pool, (x, index, weight) = build(name), make_case()
    copies = torch.repeat_interleave(weight.long())
    expected = oracles.pool_sets(POOLS[name][1], pool, x[copies], index[copies], 4)
    expected, order = with_gradients(expected, x, pool), torch.randperm(9)
    out = pool(x[order], index[order], weight=weight[order])
    assert_close(with_gradients(out, x, pool), expected)
    if name in STREAMING:
        out = streamed(pool, x, index, weight)
        assert out.is_contiguous()
        assert_close(with_gradients(out, x, pool), expected)


@pytest.mark.parametrize("name", POOLS)
def test_the_gradient_at_zero_is_the_derivative_from_above(path, name):
    pool, (x, index, weight) = build(name), make_case()
    mix, step = torch.randn(4, pool.out_channels, dtype=torch.float64), 1e-9
    with use_backend("torch"), torch.no_grad():
        steps = step * torch.eye(9, dtype=torch.float64)
        ends = torch.stack([(pool(x, index, weight=weight + s) * mix).sum() for s in steps])
        expected = (ends - (pool(x, index, weight=weight) * mix).sum()) / step
        expected[index == 2] = 0  # an empty set's zeros are no limit
    weight.requires_grad_()
    outs = [pool(x, index, weight=weight)]
    outs += [streamed(pool, x, index, weight)] if name in STREAMING else []
    for out in outs:
        assert_near(torch.autograd.grad(out, weight, mix), [expected], 1e-4)


@pytest.mark.parametrize("name", ["pma", "gated", "slot-sigmoid", "diffem"])
def test_first_and_second_derivatives(path, name):
    pool, (x, index, weight) = build(name), make_case()
    inputs = x, (weight + 0.1).requires_grad_()
    for check in gradcheck, gradgradcheck:
        assert check(lambda x, weight: pool(x, index, weight=weight), inputs, fast_mode=True)


def mean_under(logits, values, weight):
    sets = Segments(torch.tensor([0, len(values)]), None, weight)
    return attend(values[:, None], sets, Heads(torch.ones(1, 2, 1)), logits[:, None])


@pytest.mark.parametrize("gap", [5, 85, 95, 1e4])
def test_an_absent_element_far_above_the_others(path, gap):
    logits = torch.tensor([gap, 0.0, 0.0, gap], requires_grad=True)
    values = torch.tensor([5.0, 1.0, 5.0, -5.0], requires_grad=True)
    weight = torch.tensor([0.0, 3.0, 1.0, 0.0], requires_grad=True)
    out = mean_under(logits, values, weight)
    assert_close(out.flatten(), torch.tensor([2.0, 2.0]))

    scale = 2.0**-20  # under which exp(95) is in range again
    grads = torch.autograd.grad(out.mean() * scale, [logits, values, weight])
    assert_close(grads[0] / scale, torch.tensor([0, -0.75, 0.75, 0]))
    assert_close(grads[1] / scale, torch.tensor([0, 0.75, 0.25, 0]))
    exact = scale * logits.double().exp() * (values - 2) / 4
    fits = exact.float().isfinite()
    assert_close(grads[2][fits], exact[fits].float(), rtol=1e-4, atol=0)
    assert grads[2].square().isfinite()[~fits].all()
    assert_close(grads[2].sign(), exact.sign().float())


@pytest.mark.parametrize("dtype", [torch.float16, torch.float64])
def test_a_far_absent_element_leaves_a_stream_and_all_gradients_alone(path, dtype):
    pool, (x, index, weight) = build("pma"), make_case()
    expected = with_gradients(pool(x, index, weight=weight), x, pool)
    x.data[weight == 0] *= 1e5
    weight = weight.to(dtype).requires_grad_()
    for out in pool(x, index, weight=weight), streamed(pool, x, index, weight):
        assert torch.autograd.grad(out.sum(), weight, retain_graph=True)[0].isfinite().all()
        assert_close(with_gradients(out, x, pool), expected)


@pytest.mark.parametrize("name", POOLS)
def test_nan_shows_at_weight_zero(path, name):
    pool, (x, index, weight) = build(name), make_case()
    x.data[[0, 6], 1] = math.nan
    outs = [pool(x, index, weight=weight)]
    for out in outs + ([streamed(pool, x, index, weight)] if name in STREAMING else []):
        assert out.isnan().any(1).tolist() == [True, False, True, False]


@pytest.mark.parametrize("name", POOLS)
@pytest.mark.parametrize("scale", [1e-30, 1e30])
@pytest.mark.slow_except(name=["pma", "gated", "sse", "slot-sigmoid", "slot-exp", "diffem"])
def test_tiny_and_huge_weights_in_float32(path, name, scale):
    pool, (x, index, weight) = build(name), make_case()
    weight[-1] *= name != "diffem"  # without its prior, one element has no variance
    with use_backend("torch"):
        # Only sums that are not divided depend on the scale.
        kept = scale if name in ("slot-sigmoid", "diffem") else 1
        expected = with_gradients(pool(x, index, weight=weight * kept), x, pool)
    x, weight = x.detach().float().requires_grad_(), (weight * scale).float().requires_grad_()
    out = pool.float()(x, index, weight=weight)
    assert torch.autograd.grad(out.sum(), weight, retain_graph=True)[0].isfinite().all()
    found = with_gradients(out, x, pool)
    count = 1 if name == "diffem" else 2
    assert_near(found[:count], expected[:count], 1e-3)
    assert all(grad.isfinite().all() for grad in found)


def test_diffem_weighs_elements_against_its_prior():
    pool, (x, index, weight) = build("diffem"), make_case()
    found = pool(x, index, weight=weight / 16)
    copies, pool.tau = torch.repeat_interleave(weight.long()), 16.0
    expected = oracles.pool_sets(oracles.diffem, pool, x[copies], index[copies], 4)
    assert_close(found[:, :-2], expected[:, :-2])  # the heads' shares do depend on the scale


@pytest.mark.parametrize("name", STREAMING)
def test_an_elements_attention_is_that_of_its_copies(name):
    pool, (x, index, weight) = build(name), make_case()
    copies = torch.repeat_interleave(weight.long())
    each = pool.attention(x[copies], index[copies])
    expected = each.new_zeros(9, *each.shape[1:]).index_add(0, copies, each)
    found = pool.attention(x, ptr=torch.tensor([0, 6, 6, 8, 9]), weight=weight)
    assert found.is_contiguous()
    assert_close(found, expected)

    x.data[0] *= 1e5
    state, order = pool.update(pool.init_state(4), x, index, weight=weight), torch.randperm(9)[:7]
    assert_close(
        pool.attention(x[order], index[order], state, weight=weight[order]), expected[order]
    )
    with pytest.raises(ValueError, match="one entry more than there are sets"):
        pool.attention(x, state=state, ptr=torch.tensor([0, 9]))


@pytest.mark.parametrize("name", ["pma", "gated", "sse"])
def test_streams_and_attention_under_vmap(name):
    pool, (x, index, weight) = build(name), make_case()
    xs, weights = torch.stack([x, x.flip(0)]), torch.stack([weight, weight.flip(0)])
    for f in streamed, lambda pool, x, index, weight: pool.attention(x, index, weight=weight):
        for dims in (0, None), (None, 0):
            inputs = (xs, weight) if dims[0] == 0 else (x, weights)
            pairs = [(v, weight) for v in xs] if dims[0] == 0 else [(x, w) for w in weights]
            expected = torch.stack([f(pool, v, index, w) for v, w in pairs])
            assert_close(
                vmap(f, (None, dims[0], None, dims[1]))(pool, inputs[0], index, inputs[1]), expected
            )


@pytest.mark.parametrize("name", POOLS)
def test_an_ensemble_under_vmap(name):
    pools, (x, index, weight) = [build(name), build(name)], make_case()
    found = vmap(lambda p: functional_call(pools[0], p, (x, index), {"weight": weight}))(
        stack_module_state(pools)[0]
    )
    assert_close(found, torch.stack([pool(x, index, weight=weight) for pool in pools]))
