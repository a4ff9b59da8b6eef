"""The cases that the kernels must pass before their first use. They launch each kernel."""

from collections.abc import Callable
from functools import partial
from typing import Any

from torch import Tensor

from pyg_setpool.ops.attend.autograd import attention_sums, by_reference
from pyg_setpool.ops.attend.seeds import attend_seeds, seeds_by_reference
from pyg_setpool.ops.attend.sums import Sums
from pyg_setpool.ops.backend import use_backend
from pyg_setpool.ops.trial import Trial


@use_backend("torch")  # or the reference's products would take Numba
def run(trial: Trial) -> None:
    keys, values = trial.randn(trial.num_rows, 1, 5) / 2, trial.randn(trial.num_rows, 1, 5)
    query, offset = trial.randn(1, 6, 5), trial.randn(1, 6)
    narrow, weight = trial.randn(trial.num_rows, 1, 3), trial.randn(trial.num_rows).clamp(min=0)
    weight[-1] = 0  # a whole set
    wide = (trial.randn(trial.num_rows, 1, 128) / 8, trial.randn(trial.num_rows, 1, 1024))
    for activation, inputs in (
        ("softmax", (*wide, trial.randn(1, 6, 128), None, None)),  # which takes several warps
        ("softmax", (keys, narrow, query, None, None)),
        ("slot-sigmoid", (keys, values, query, offset, None)),
        ("softmax", (keys, narrow, query, None, weight)),
    ):
        kernels, plain = (partial(_outputs, f, activation) for f in (attention_sums, by_reference))
        name = f"{activation} attention"
        trial.compare(name, kernels, plain, *inputs, trial.ptr, multiplies=True)

    tensors = trial.randn(trial.num_rows, 4), trial.randn(1, 4), trial.randn(12, 4), trial.randn(12)
    fused, formula = (partial(_seed_outputs, f) for f in (attend_seeds, seeds_by_reference))
    trial.compare("PMA's attention", fused, formula, *tensors, trial.ptr, multiplies=True)


def _seed_outputs(attend: Callable[..., Tensor], *inputs: Tensor) -> list[Tensor]:
    return [attend(*inputs, 2)]


def _outputs(sums: Callable[..., Sums], activation: str, *inputs: Any) -> tuple[Tensor, ...]:
    divide = activation == "softmax"
    return sums(*inputs, 3, activation, divide)[: 1 if divide else 2]
