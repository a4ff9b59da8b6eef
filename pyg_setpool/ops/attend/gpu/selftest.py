"""The self-test of the attention kernels. It launches every kernel."""

from collections.abc import Callable
from functools import partial
from typing import Any

from torch import Tensor

from pyg_setpool.ops.attend import autograd, pma, reference
from pyg_setpool.ops.attend.sums import Sums
from pyg_setpool.ops.backend import use_backend
from pyg_setpool.ops.gpu.selftest import SelfTest


@use_backend("torch")  # or the reference's products would use Numba
def run(test: SelfTest) -> None:
    keys, values = test.randn(test.num_rows, 1, 5) / 2, test.randn(test.num_rows, 1, 5)
    query, offset = test.randn(1, 6, 5), test.randn(1, 6)
    narrow, weight = test.randn(test.num_rows, 1, 3), test.randn(test.num_rows).clamp(min=0)
    weight[-1] = 0  # a whole set
    wide = (test.randn(test.num_rows, 1, 128) / 8, test.randn(test.num_rows, 1, 1024))
    for activation, inputs in (
        ("softmax", (*wide, test.randn(1, 6, 128), None, None)),  # needs several warps
        ("softmax", (keys, narrow, query, None, None)),
        ("slot-sigmoid", (keys, values, query, offset, None)),
        ("softmax", (keys, narrow, query, None, weight)),
    ):
        kernels, plain = (
            partial(_outputs, f, activation)
            for f in (autograd.attention_sums, reference.attention_sums)
        )
        name = f"{activation} attention"
        test.compare(name, kernels, plain, *inputs, test.ptr, has_matmul=True)

    tensors = test.randn(test.num_rows, 4), test.randn(1, 4), test.randn(12, 4), test.randn(12)
    fused, formula = (partial(_seed_outputs, f) for f in (pma.attend_seeds, reference.attend_seeds))
    test.compare("PMA's attention", fused, formula, *tensors, test.ptr, has_matmul=True)


def _seed_outputs(attend: Callable[..., Tensor], *inputs: Tensor) -> list[Tensor]:
    return [attend(*inputs, 2)]


def _outputs(sums: Callable[..., Sums], activation: str, *inputs: Any) -> tuple[Tensor, ...]:
    divide = activation == "softmax"
    return sums(*inputs, 3, activation, divide)[: 1 if divide else 2]
