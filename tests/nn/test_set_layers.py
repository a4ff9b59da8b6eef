import math
import random
from types import SimpleNamespace

import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck
from torch.testing import assert_close
from torch_geometric.nn.aggr.utils import InducedSetAttentionBlock, SetAttentionBlock
from torch_geometric.utils import to_dense_batch

from benchmarks.memory import MEASURABLE, peak_megabytes
from pyg_setpool import ISAB, SAB
from pyg_setpool.ops.attend import self_attention
from tests import oracles
from tests.helpers import assert_near, make_sets, scramble, with_gradients

LAYERS = {
    "sab": (lambda: SAB(8, 2), lambda: SetAttentionBlock(8, 2), oracles.sab),
    "isab": (lambda: ISAB(8, 3, 2), lambda: InducedSetAttentionBlock(8, 3, 2), oracles.isab),
    "isab-no-norm": (
        lambda: ISAB(8, 20, layer_norm=False),
        lambda: InducedSetAttentionBlock(8, 20, layer_norm=False),
        oracles.isab,
    ),
}


@pytest.fixture(params=list(LAYERS))
def name(request, backend):
    return request.param


@pytest.fixture
def layer(name):
    return scramble(LAYERS[name][0]()).double()


@pytest.mark.parametrize("sizes", [[3, 1, 20, 19, 4], [5, 5], [400, 2, 130]])
def test_pygs_weights_give_pygs_values_and_gradients(name, layer, sizes):
    theirs = scramble(LAYERS[name][1]()).double()
    layer.load_state_dict(theirs.state_dict())
    x, index, ptr = make_sets(sizes, 8)
    dense, mask = to_dense_batch(x, index)
    expected = with_gradients(theirs(dense, mask)[mask], x, theirs)
    assert_close(with_gradients(layer(x, ptr=ptr), x, layer), expected)


def test_unsorted_sets_empty_sets_and_further_axes(name, layer):
    _, index, _ = make_sets([0, 6, 1, 0, 7], 8, shuffle=True)
    x = torch.randn(2, 3, 14, 8).double()
    out = layer(x, index, dim_size=6)
    for s in 1, 2, 4:
        assert_close(out[1, 2, index == s], LAYERS[name][2](layer, x[1, 2, index == s]))
    assert_close(layer(x[0, 0]), LAYERS[name][2](layer, x[0, 0]))


def test_more_sets_of_one_size_than_a_batch_holds(monkeypatch):
    monkeypatch.setattr("pyg_setpool.ops.attend.self_attention._MAX_SETS", 2)
    layer, (x, index, _) = scramble(SAB(8, 2)).double(), make_sets([3, 4, 9, 3, 3, 4], 8)
    assert_close(layer(x, index), torch.cat([oracles.sab(layer, x[index == s]) for s in range(6)]))


@pytest.fixture
def rounded(monkeypatch):
    """The batches of half precision on a GPU whose attention builds a plan for each shape."""
    monkeypatch.setattr(self_attention, "_may_use_cudnn", lambda qkv: True)


@pytest.mark.parametrize("most_sets", [3, 2**16 - 1])
def test_rounded_batches_follow_the_formula(rounded, monkeypatch, most_sets):
    monkeypatch.setattr(self_attention, "_MAX_SETS", most_sets)
    sizes = [1, 0, 8, 3, 16, 16, 16, 17, 129, 192, 193, 5, 2]
    layer, (x, index, _) = scramble(SAB(8, 2)).double(), make_sets(sizes, 8)
    expected = torch.cat([oracles.sab(layer, rows) for rows in x.split(sizes) if len(rows)])
    assert_close(with_gradients(layer(x, index), x, layer), with_gradients(expected, x, layer))
    for s in 6, 12:  # those that spare sets repeat
        spoilt = x.masked_fill((index == s)[:, None], math.nan)
        out, gradient, *_ = with_gradients(layer(spoilt, index), spoilt, layer)
        assert torch.equal(out.isnan().any(1), index == s)
        assert gradient[index != s].isfinite().all()


def attention_calls(monkeypatch, sizes):
    """For each call, what cuDNN looks its plan up by: shapes and strides, the mask's too."""
    calls = []

    def attention(*tensors):
        calls.append(tuple(t if t is None else (t.shape, t.stride()) for t in tensors))
        return tensors[0]

    monkeypatch.setattr(self_attention.F, "scaled_dot_product_attention", attention)
    x, _, ptr = make_sets(sizes, 3)
    self_attention._in_batches(x.detach()[:, :, None, None], ptr)
    return calls


def test_rounded_batches_have_few_shapes(monkeypatch):
    rng, counts = random.Random(0), []
    batches = [[rng.randint(1, 500) for _ in range(32)] for _ in range(300)]
    for plans in False, True:
        monkeypatch.setattr(self_attention, "_may_use_cudnn", lambda qkv, plans=plans: plans)
        counts.append(len({call for b in batches for call in attention_calls(monkeypatch, b)}))
    assert counts[0] > 500
    assert counts[1] <= 50


@pytest.mark.parametrize("sizes", [[3000] * 5, [1025] * 17, [129] * 33, [9] * 70_000])
def test_rounding_adds_little_work_to_large_batches(rounded, monkeypatch, sizes):
    shapes = [call[0][0] for call in attention_calls(monkeypatch, sizes)]
    pairs = sum(count * length**2 for count, _, length, _ in shapes)
    assert pairs <= 2.25 * sum(max(size, 16) ** 2 for size in sizes) + 2**22
    assert len(shapes) <= 3
    assert max(shape[0] for shape in shapes) < 2**16


def test_batches_are_rounded_only_where_torch_may_take_cudnn(monkeypatch):
    def plans(is_cuda=True, dtype=torch.bfloat16, width=16, capability=(9, 0), enabled=True):
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
        monkeypatch.setattr(torch.backends.cuda, "cudnn_sdp_enabled", lambda: enabled)
        qkv = SimpleNamespace(is_cuda=is_cuda, dtype=dtype, device=0, size=lambda dim: width)
        return self_attention._may_use_cudnn(qkv)

    assert plans()
    assert plans(dtype=torch.float16, capability=(10, 0))
    assert not plans(is_cuda=False)
    assert not plans(dtype=torch.float32)
    assert not plans(width=12)
    assert not plans(capability=(8, 9))
    assert not plans(enabled=False)


def test_no_elements(layer):
    x, index, _ = make_sets([0, 0], 8)
    out, *gradients = with_gradients(layer(x, index, dim_size=2), x, layer)
    assert out.shape == (0, 8)
    assert not any(gradient.any() for gradient in gradients)


def test_a_nan_stays_in_its_set(layer):
    x, index, _ = make_sets([7, 6, 8], 8)
    x.data[7, 0] = math.nan
    out, gradient, *_ = with_gradients(layer(x, index), x, layer)
    assert torch.equal(out.isnan().any(1), index == 1)
    assert gradient[index != 1].isfinite().all()


def test_second_derivatives(layer):
    x, index, _ = make_sets([3, 0, 4, 1], 8, shuffle=True)
    assert gradcheck(lambda x: layer(x, index), x, fast_mode=True)
    assert gradgradcheck(lambda x: layer(x, index), x, fast_mode=True)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_and_autocast(name, dtype):
    layer = LAYERS[name][0]()
    x, index, _ = make_sets([3, 300], 8, torch.float32)
    expected = layer(x, index).detach()
    with torch.autocast("cpu", dtype):
        outs = [with_gradients(layer(x, index), x, layer)[0]]
    outs.append(layer.to(dtype)(x.to(dtype), index).detach())
    assert [out.dtype for out in outs] == [torch.float32, dtype]
    assert_near(outs, [expected] * 2, 4 * torch.finfo(dtype).eps)


@pytest.mark.skipif(not MEASURABLE, reason="peak memory is read from Linux and glibc")
@pytest.mark.parametrize(("make", "largest"), [(ISAB, 20_000), (SAB, 3000)])
def test_nothing_is_padded_to_the_largest_set(make, largest):
    layer = make(16)
    x, index, _ = make_sets([largest] + [10] * 255, 16, torch.float32)
    assert peak_megabytes(lambda: with_gradients(layer(x, index), x, layer)) < 100


def test_bad_input(layer):
    with pytest.raises(ValueError, match="8 channels"):
        layer(torch.zeros(3, 4).double())
    with pytest.raises(ValueError, match="never fall"):
        layer(torch.zeros(3, 8).double(), ptr=torch.tensor([0, 2]))
    with pytest.raises(ValueError, match="divide"):
        type(layer)(8, heads=3)
