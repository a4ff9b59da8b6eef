"""The Numba kernel of the two ragged products, against a loop over sets in float64."""

from itertools import pairwise

import pytest
import torch
from torch.autograd import forward_ad
from torch.testing import assert_close

from pyg_setpool import DiffEMAggregation, PMAAggregation, use_backend
from pyg_setpool.ops.attend.cpu import launch
from tests.contract.operators import CHANNELS, OPERATORS
from tests.helpers import assert_near, make_sets

# Around a tile's six rows, and beyond the terms that are summed at a time.
SIZES = [0, 1, 2, 3, 4, 5, 6, 7, 0, 257, 600, 0]
LAYOUTS = {
    "contiguous": lambda x: x,
    "reversed axes": lambda x: (
        x.permute(*range(x.dim())[::-1]).contiguous().permute(*range(x.dim())[::-1])
    ),
    "sliced": lambda x: x.repeat_interleave(2, -1)[..., 1::2],
    "expanded": lambda x: x[..., :1].expand_as(x),
}


def operands(sizes, groups, slots, width, dtype=torch.float32):
    torch.manual_seed(0)
    ptr = torch.tensor([0, *sizes]).cumsum(0)
    shapes = (sum(sizes), groups, slots), (sum(sizes), groups, width)
    shapes += ((len(sizes), groups, slots, width),)
    return *(torch.randn(shape, dtype=dtype) for shape in shapes), ptr


def by_kernel(weights, x, matrices, ptr):
    return launch.weighted_sums(weights, x, ptr), launch.set_products(x, matrices, ptr)


def by_loop(weights, x, matrices, ptr):
    weights, x, matrices = weights.double(), x.double(), matrices.double()
    spans = [slice(*span) for span in pairwise(ptr.tolist())]
    sums = [torch.einsum("igk,igd->gkd", weights[rows], x[rows]) for rows in spans]
    products = [torch.einsum("gkd,igd->igk", matrices[s], x[rows]) for s, rows in enumerate(spans)]
    return torch.stack(sums), torch.cat(products)


@pytest.mark.parametrize(("dtype", "atol"), [(torch.float32, 1e-4), (torch.float64, 1e-12)])
@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
@pytest.mark.parametrize(
    "shape", [(1, 1, 1), (2, 3, 1), (3, 5, 17), (2, 16, 32), (2, 33, 49), (1, 7, 300)]
)
def test_values(shape, layout, dtype, atol):
    *tensors, ptr = operands(SIZES, *shape, dtype)
    given = *map(layout, tensors), ptr
    assert_close(by_kernel(*given), by_loop(*given), atol=atol, rtol=1e-5, check_dtype=False)


@pytest.mark.parametrize("sizes", [[0, 0], [9000], [8000, 0, 1, 900, 0], [90] * 100])
def test_threads_give_identical_results(set_threads, sizes):
    given, results = operands(sizes, 2, 16, 32), []
    for threads in 1, 3:
        set_threads(threads)
        results.append(by_kernel(*given))
    assert_close(*results, atol=0, rtol=0)
    assert_close(results[1], by_loop(*given), atol=1e-3, rtol=1e-4, check_dtype=False)


@pytest.mark.parametrize("ptr", [[1, 2, 5], [0, 2, 6], [0, 9, 5], [0, -1, 5]])
def test_a_bad_ptr_does_not_reach_the_kernel(ptr):
    with pytest.raises(ValueError, match="rises from 0 to 5"):
        by_kernel(*operands([2, 3], 1, 2, 2)[:3], torch.tensor(ptr))


@pytest.mark.parametrize(
    ("backend", "size", "used"), [("auto", 9, True), ("torch", 9, False), ("auto", 500, False)]
)
def test_only_small_sets_use_the_kernel(monkeypatch, backend, size, used):
    calls, start = [], launch._launch
    monkeypatch.setattr(launch, "_launch", lambda *args: calls.append(1) or start(*args))
    with use_backend(backend):
        DiffEMAggregation(4).double()(*make_sets([size, 3], 4)[:2])
    assert bool(calls) == used


@torch.no_grad()
def test_a_tangent_is_not_dropped():
    pool, (x, index, _) = PMAAggregation(4).double(), make_sets([2, 5], 4)
    direction = torch.randn_like(x)
    with forward_ad.dual_level():
        tangent = forward_ad.unpack_dual(pool(forward_ad.make_dual(x, direction), index)).tangent
    ahead, behind = (pool(x + step * direction, index) for step in (1e-6, -1e-6))
    assert_close(tangent, (ahead - behind) / 2e-6, atol=1e-6, rtol=1e-5)


def test_batched_gradients_when_one_set_holds_all_rows():
    pool, (x, _, ptr) = OPERATORS["diffem"].build(), make_sets([0, 300], CHANNELS)
    out = pool(x, ptr=ptr)
    mixes = torch.randn(2, *out.shape, dtype=out.dtype)
    expected = [torch.autograd.grad(out, x, mix, retain_graph=True)[0] for mix in mixes]
    assert_near(torch.autograd.grad(out, x, mixes, is_grads_batched=True)[0], expected, 1e-9)
