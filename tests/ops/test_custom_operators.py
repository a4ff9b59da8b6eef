"""The operators that compilers see have right schemas, shapes and derivatives."""

import pytest
import torch
from torch.autograd import gradcheck

from pyg_setpool import sort_sets, use_backend
from tests.helpers import KERNELS, kernel_param

ops = torch.ops.pyg_setpool
# For each differentiable operator, how many of its first arguments have a gradient.
LEAVES = {"sort_pool": 2, "weigh_ranks": 2, "resample_ranks": 1, "attention_sums": 5}
LEAVES |= {"integrate": 3, "integrate_ranks": 3}
LEAVES |= {"weighted_sums": 2, "set_products": 2, "attend_within": 1, "attend_seeds": 4}


def cases(kernel):
    """Returns the arguments for each operator."""
    with torch.device(KERNELS.get(kernel, "cpu")), use_backend("torch"):
        ptr, order = torch.tensor([0, 3, 3, 9]), torch.randperm(9)

        def floats(*shape):
            return torch.randn(shape, dtype=torch.float64)

        sort = floats(9, 2), floats(2, 4), ptr, order, 1, kernel
        x, weight, mass = *sort[:2], floats(9).abs()
        both = {"sort_pool": sort, "sort_pool_backward": (floats(3, 2), *sort)}
        if kernel == "numba":
            return both | {
                "sorted_rows": (x, ptr, order),
                "integrate": (x, weight, mass, ptr, order, 3),
                "integrate_backward": (floats(3, 2), weight, mass, x, ptr, order, 3, True),
                "weighted_sums": (floats(9, 2, 3), floats(9, 2, 4), ptr),
                "set_products": (floats(9, 2, 4), floats(3, 2, 5, 4), ptr),
                "attend_within": (floats(9, 3, 2, 4), ptr),
                "attend_within_backward": (floats(9, 2, 4), floats(9, 3, 2, 4), ptr),
            }
        values, rows = (t.T.contiguous() for t in sort_sets(x[order], ptr=ptr))
        ranks = values, order[rows].int(), torch.repeat_interleave(ptr.diff()).int()
        totals = torch.ones(7, 2, 2, dtype=torch.float64)
        attend = floats(9, 2, 3), floats(9, 2, 3), floats(2, 4, 3)
        sums, settings = (floats(3, 2, 4, 3), floats(3, 2, 4)), (2, "slot-sigmoid", False)
        saved = *sums, floats(3, 2, 4), floats(2, 9, 4)
        seeds = floats(9, 4), floats(1, 4), floats(12, 4)
        kept = floats(1, 4), floats(1, 2, 4), floats(3, 1, 2, 4), floats(3, 1, 2), floats(3, 1, 2)
        return both | {
            "attend_seeds": (*seeds, floats(12), ptr, 2),
            "attend_seeds_backward": (floats(3, 1, 4), *seeds, ptr, *kept, floats(1, 9, 2), 2),
            "integrate_ranks": (x, weight, mass, ptr, order, *ranks, 3),
            "integrate_ranks_backward": (floats(3, 2), weight, mass, ptr, *ranks, totals, 3, True),
            "rank_sets": (x, ptr, order, False),
            "weigh_ranks": (x, weight, ptr, order, *ranks, 1),
            "weigh_ranks_backward": (floats(3, 2), weight, ptr, *ranks, 1, floats(2), floats(2)),
            "resample_ranks": (x, ptr, order, *ranks, 4, 1),
            "spread_knots": (floats(3, 2), weight, ptr, *ranks[1:], 1),
            "sum_knots": (floats(3, 2), values, ptr, ranks[2], 4, 1),
            "attention_sums": (*attend, floats(2, 4), floats(9).exp(), ptr, *settings),
            "attention_sums_backward": (*sums, *attend, x[:, 0] ** 2, ptr, *saved, *settings, True),
        }


def test_every_operator_has_a_case():
    names = (name.split("::") for name in torch._C._dispatch_get_all_op_names())
    ours = {name for space, name in names if space == "pyg_setpool"}
    assert ours == {*cases("numba"), *cases("triton")}


@pytest.mark.parametrize(
    ("kernel", "name"), [kernel_param(k, name) for k in KERNELS for name in cases(k)]
)
def test_opcheck_and_gradients(kernel, name):
    operator, arguments = getattr(ops, name).default, cases(kernel)[name]
    for argument in arguments[: LEAVES.get(name, 0)]:
        argument.requires_grad_()
    if name in LEAVES and not name.endswith("ranks"):  # for those, x must be ranked again
        assert gradcheck(operator, arguments, fast_mode=True, nondet_tol=1e-12)
    # Compiling a differentiable operator also compiles its backward operator.
    checks = {} if name in LEAVES else {"test_utils": ("test_schema", "test_faketensor")}
    assert set(torch.library.opcheck(operator, arguments, **checks).values()) == {"SUCCESS"}
