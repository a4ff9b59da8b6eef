"""The cases that the kernels must pass before their first use. They launch each of them."""

import torch
from torch import Tensor

from pyg_setpool.ops.sort import autograd, reference
from pyg_setpool.ops.sort.rules import Rule
from pyg_setpool.ops.sort.weighted import autograd as weighted_autograd
from pyg_setpool.ops.sort.weighted import reference as weighted_reference
from pyg_setpool.ops.trial import Trial
from pyg_setpool.segments import Segments


def run(trial: Trial) -> None:
    x, weight = trial.randn(trial.num_rows, 3), trial.randn(3, 5)
    order = torch.randperm(trial.num_rows, generator=trial.generator)
    trial.compare("sorting", _by_kernels, _by_reference, x, weight, trial.ptr, order)


def run_weighted(trial: Trial) -> None:
    def by_kernels(x: Tensor, weight: Tensor, ptr: Tensor, *tables: Tensor) -> list[Tensor]:
        sets, pairs = Segments(ptr, None, weight), zip(tables, rules, strict=True)
        return [weighted_autograd.sort_pool(x, sets, *pair, "triton") for pair in pairs]

    def by_reference(x: Tensor, weight: Tensor, ptr: Tensor, *tables: Tensor) -> list[Tensor]:
        sets, pairs = Segments(ptr, None, weight), zip(tables, rules, strict=True)
        rows = reference.sorted_rows(x, sets)
        return [weighted_reference.sort_pool(x, rows, sets, *pair) for pair in pairs]

    rules, tables = (Rule.EXTREMES, Rule.FOURIER), (trial.randn(3, 6), trial.randn(3, 1).abs() + 1)
    x, weight = trial.randn(trial.num_rows, 3), trial.randn(trial.num_rows).clamp(min=0)
    weight[:3] = torch.tensor([0.125, 0, 0.25])  # the first set weighs less than 1
    weight[-1] = 2
    trial.compare("weighted sorting", by_kernels, by_reference, x, weight, trial.ptr, *tables)


def _by_kernels(x: Tensor, weight: Tensor, ptr: Tensor, order: Tensor) -> list[Tensor]:
    return [
        autograd.sort_pool(x, Segments(ptr, order), weight, Rule.FSPOOL, "triton"),
        autograd.sort_pool(x, Segments(ptr, None), weight, Rule.LINEAR, "triton"),
        autograd.resample(x, Segments(ptr, order), 9, Rule.EXTREMES),
    ]


def _by_reference(x: Tensor, weight: Tensor, ptr: Tensor, order: Tensor) -> list[Tensor]:
    return [
        reference.sort_pool(x, Segments(ptr, order), weight, Rule.FSPOOL),
        reference.sort_pool(x, Segments(ptr, None), weight, Rule.LINEAR),
        reference.resample(x, Segments(ptr, order), 9, Rule.EXTREMES),
    ]
