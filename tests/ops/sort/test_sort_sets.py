"""sort_sets against torch.sort of each set, on every backend."""

import math

import pytest
import torch
from torch.testing import assert_close

from pyg_setpool import sort_sets
from tests import oracles
from tests.contract.conftest import backend, place  # noqa: F401
from tests.helpers import make_sets

pytestmark = pytest.mark.usefixtures("backend")


def assert_same(found, expected):
    assert_close(found, expected, rtol=0, atol=0, equal_nan=True)
    assert found[0].signbit().equal(expected[0].signbit())
    assert all(tensor.is_contiguous() for tensor in found)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16, torch.float16])
def test_ties_and_special_values_under_an_unsorted_index(dtype):
    x, index, _ = make_sets([0, 1, 2, 0, 33, 140], 18, dtype, shuffle=True)
    special = torch.tensor([0.0, -0.0, 1, -1, math.inf, -math.inf, math.nan], dtype=dtype)
    x.data[:, ::2] = special[torch.randint(len(special), (len(x), 9))]
    assert_same(sort_sets(x, index), oracles.sort_sets(x, index))


def test_index_ptr_both_and_neither():
    x, index, ptr = make_sets([3, 0, 5], 2)
    for sets in {"ptr": ptr}, {"index": index.int(), "dim_size": 4}, {"index": index, "ptr": ptr}:
        assert_same(sort_sets(x.T.contiguous().T, **sets), oracles.sort_sets(x, index))
    assert_same(sort_sets(x), tuple(x.sort(dim=0, stable=True)))
    assert [tensor.shape for tensor in sort_sets(x[:0], index[:0], dim_size=2)] == [(0, 2)] * 2


def test_gradients_go_back_to_their_rows():
    x, index, _ = make_sets([3, 4], 2, shuffle=True)
    assert torch.autograd.gradcheck(lambda x: sort_sets(x, index)[0], x, fast_mode=True)


def test_several_threads(place, set_threads):  # noqa: F811
    if place.backend != "numba":
        pytest.skip("only the Numba kernels divide the work among threads")
    set_threads(3)
    x, index, _ = make_sets([11_000, *range(60), 5, 5], 40, torch.float32, shuffle=True)
    assert_same(sort_sets(x, index), oracles.sort_sets(x, index))


def test_compiled_on_other_sizes():
    compiled = torch.compile(sort_sets, fullgraph=True, dynamic=True, backend="aot_eager")
    for sizes in [3, 0, 5], [9, 2]:
        x, index, ptr = make_sets(sizes, 2)
        assert_same(compiled(x, ptr=ptr), oracles.sort_sets(x, index))


@pytest.mark.parametrize(
    ("x", "error", "message"),
    [
        (torch.zeros(3), ValueError, r"\[elements, channels\], got \[3\].*reshape"),
        (torch.zeros(3, 1, 2), ValueError, r"got \[3, 1, 2\]"),
        (torch.zeros(3, 2, dtype=torch.long), TypeError, "floating-point"),
        ([[1.0]], TypeError, "dense tensor, got list"),
    ],
)
def test_bad_input(x, error, message):
    with pytest.raises(error, match=message):
        sort_sets(x)
