"""The cases that the kernels must pass before their first use. They launch each of them, except
the two that only batches of more than 32,000 rows need."""

import torch
from torch import Tensor

from pyg_setpool.ops.sort import autograd, reference
from pyg_setpool.ops.sort.gpu.sorting import RUN, SMALL
from pyg_setpool.ops.sort.rules import Rule
from pyg_setpool.ops.sort.weighted import autograd as weighted_autograd
from pyg_setpool.ops.sort.weighted import reference as weighted_reference
from pyg_setpool.ops.trial import Trial
from pyg_setpool.segments import Segments


def run(trial: Trial) -> None:
    def by_kernels(x: Tensor, ptr: Tensor, weight: Tensor, *vectors: Tensor) -> list[Tensor]:
        sets = Segments(ptr, None)
        return [
            autograd.weigh_ranks(x, sets, weight, Rule.FSPOOL),
            autograd.weigh_ranks(x, sets, weight, Rule.EXTREMES, *vectors),
            autograd.resample(x, sets, 9, Rule.LINEAR),
        ]

    def by_reference(x: Tensor, ptr: Tensor, weight: Tensor, *vectors: Tensor) -> list[Tensor]:
        sets = Segments(ptr, None)
        return [
            reference.sort_pool(x, sets, weight, Rule.FSPOOL),
            reference.finish(reference.sort_pool(x, sets, weight, Rule.EXTREMES), sets, *vectors),
            reference.resample(x, sets, 9, Rule.LINEAR),
        ]

    _compare_ranks(trial)
    parameters = trial.randn(3, 5), trial.randn(3), trial.randn(3) / 4
    x = trial.randn(trial.num_rows, 3)
    trial.compare("sorting", by_kernels, by_reference, x, trial.ptr, *parameters)


def run_weighted(trial: Trial) -> None:
    def by_kernels(x: Tensor, weight: Tensor, ptr: Tensor, *tables: Tensor) -> list[Tensor]:
        sets, pairs = Segments(ptr, None, weight), zip(tables, rules, strict=True)
        return [weighted_autograd.sort_pool(x, sets, *pair, "triton") for pair in pairs]

    def by_reference(x: Tensor, weight: Tensor, ptr: Tensor, *tables: Tensor) -> list[Tensor]:
        sets, pairs = Segments(ptr, None, weight), zip(tables, rules, strict=True)
        rows = reference.sorted_rows(x, sets)
        return [weighted_reference.sort_pool(x, rows, sets, *pair) for pair in pairs]

    _compare_ranks(trial)
    rules, tables = (Rule.EXTREMES, Rule.FOURIER), (trial.randn(3, 6), trial.randn(3, 1).abs() + 1)
    x, weight = trial.randn(trial.num_rows, 3), trial.randn(trial.num_rows).clamp(min=0)
    weight[:3] = torch.tensor([0.125, 0, 0.25])  # the first set weighs less than 1
    weight[-1] = 2
    trial.compare("weighted sorting", by_kernels, by_reference, x, weight, trial.ptr, *tables)


def _compare_ranks(trial: Trial) -> None:
    """Sorts a set of each class of size, in mixed rows. The gradient shows each value's rank."""

    def by_kernels(x: Tensor, ptr: Tensor, order: Tensor) -> list[Tensor]:
        return [x.gather(0, autograd.sorted_rows(x, Segments(ptr, order), "triton"))]

    def by_reference(x: Tensor, ptr: Tensor, order: Tensor) -> list[Tensor]:
        return [x.gather(0, reference.sorted_rows(x, Segments(ptr, order)))]

    sizes = torch.tensor([0, 5, SMALL.value, SMALL.value + 1, RUN.value + 1])
    shuffled = torch.randperm(int(sizes.sum()), generator=trial.generator)
    order = sizes.repeat_interleave(sizes)[shuffled].argsort(stable=True)
    x = trial.randn(len(order), 1)
    trial.compare("sorting", by_kernels, by_reference, x, sizes.cumsum(0), order)
