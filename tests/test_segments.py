"""The checks of ``index`` and ``ptr`` that run where Python cannot read their values."""

import itertools

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from pyg_setpool.segments import parse_sets


class Log(TorchDispatchMode):
    """Under a dispatch mode the CPU takes the branches that a GPU takes."""

    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.names.append(func.overloadpacket.__name__)
        return func(*args, **kwargs or {})


@pytest.mark.parametrize("num_rows", [0, 2])
@pytest.mark.parametrize("length", [1, 2, 3, 4])
def test_exactly_the_bad_pointers_are_refused(length, num_rows):
    for bounds in itertools.product(range(-1, 4), repeat=length):
        arguments = torch.zeros(num_rows, 1), None, torch.tensor(bounds), None, 0
        if (bounds[0], bounds[-1]) == (0, num_rows) and list(bounds) == sorted(bounds):
            with Log():
                assert parse_sets(*arguments)[1].ptr.tolist() == list(bounds)
        else:
            with Log(), pytest.raises(RuntimeError, match="never fall"):
                parse_sets(*arguments)


def test_an_index_that_comes_with_ptr_is_checked_and_not_sorted():
    x, ptr = torch.zeros(4, 1), torch.tensor([0, 1, 1, 4])
    with Log() as log:
        assert parse_sets(x, torch.tensor([0, 2, 2, 2]), ptr, None, 0)[1].order is None
    assert "sort" not in log.names
    for index in [2, 0, 2, 2], [0, 0, 2, 2], [0, 2, 2, 3]:
        with Log(), pytest.raises(RuntimeError, match=r"sorted 'index'.*'dim_size'"):
            parse_sets(x, torch.tensor(index), ptr, None, 0)
