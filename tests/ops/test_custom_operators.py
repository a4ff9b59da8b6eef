"""The operators that compilers see have right schemas, shapes and derivatives."""

import pytest
import torch
from torch.autograd import gradcheck

import pyg_setpool  # noqa: F401
from tests.helpers import KERNELS

ops = torch.ops.pyg_setpool


def cases(kernel):
    """For each operator, its arguments."""
    with torch.device(KERNELS[kernel]):
        ptr, order = torch.tensor([0, 3, 3, 9]), torch.randperm(9)

        def floats(*shape):
            return torch.randn(shape, dtype=torch.float64)

        sort = floats(9, 2), floats(2, 4), ptr, order, 1, kernel
        return {
            "sort_pool": sort,
            "sort_pool_backward": (floats(3, 2), *sort),
            "weighted_sums": (floats(9, 2, 3), floats(9, 2, 4), ptr),
            "set_products": (floats(9, 2, 4), floats(3, 2, 5, 4), ptr),
            "attend_within": (floats(9, 3, 2, 4), ptr),
            "attend_within_backward": (floats(9, 2, 4), floats(9, 3, 2, 4), ptr),
        }


def test_every_operator_has_a_case():
    names = (name.split("::") for name in torch._C._dispatch_get_all_op_names())
    assert {name for space, name in names if space == "pyg_setpool"} == set(cases("numba"))


@pytest.mark.parametrize("kernel", list(KERNELS))
@pytest.mark.parametrize("name", list(cases("numba")))
def test_opcheck_and_gradients(name, kernel):
    operator, arguments = getattr(ops, name).default, cases(kernel)[name]
    if not name.endswith("backward"):
        for argument in arguments:
            if isinstance(argument, torch.Tensor) and argument.is_floating_point():
                argument.requires_grad_()
        assert gradcheck(operator, arguments, fast_mode=True, nondet_tol=1e-12)
    assert set(torch.library.opcheck(operator, arguments).values()) == {"SUCCESS"}
