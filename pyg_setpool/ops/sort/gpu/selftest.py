"""The self-test of the sort kernels.

It launches every kernel except the two that only batches of more than 32,000 rows need.
"""

import torch
from torch import Tensor

from pyg_setpool.ops.gpu.selftest import SelfTest
from pyg_setpool.ops.sort import autograd, reference
from pyg_setpool.ops.sort.gpu.sorting import RUN, SMALL
from pyg_setpool.ops.sort.rules import Rule
from pyg_setpool.ops.sort.weighted import autograd as weighted_autograd
from pyg_setpool.ops.sort.weighted import reference as weighted_reference
from pyg_setpool.segments import Segments


def run(test: SelfTest) -> None:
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
            reference.apply_offset_and_exponent(
                reference.sort_pool(x, sets, weight, Rule.EXTREMES), sets, *vectors
            ),
            reference.resample(x, sets, 9, Rule.LINEAR),
        ]

    _compare_ranks(test)
    parameters = test.randn(3, 5), test.randn(3), test.randn(3) / 4
    x = test.randn(test.num_rows, 3)
    test.compare("sorting", by_kernels, by_reference, x, test.ptr, *parameters)


def run_weighted(test: SelfTest) -> None:
    def by_kernels(x: Tensor, weight: Tensor, ptr: Tensor, *tables: Tensor) -> list[Tensor]:
        sets, pairs = Segments(ptr, None, weight), zip(tables, rules, strict=True)
        return [weighted_autograd.sort_pool(x, sets, *pair, "triton") for pair in pairs]

    def by_reference(x: Tensor, weight: Tensor, ptr: Tensor, *tables: Tensor) -> list[Tensor]:
        sets, pairs = Segments(ptr, None, weight), zip(tables, rules, strict=True)
        rows = reference.sorted_rows(x, sets)
        return [weighted_reference.sort_pool(x, rows, sets, *pair) for pair in pairs]

    _compare_ranks(test)
    rules, tables = (Rule.EXTREMES, Rule.FOURIER), (test.randn(3, 6), test.randn(3, 1).abs() + 1)
    x, weight = test.randn(test.num_rows, 3), test.randn(test.num_rows).clamp(min=0)
    weight[:3] = torch.tensor([0.125, 0, 0.25])  # the first set weighs less than 1
    weight[-1] = 2
    test.compare("weighted sorting", by_kernels, by_reference, x, weight, test.ptr, *tables)


def _compare_ranks(test: SelfTest) -> None:
    """Sorts one set of each size class, with shuffled rows. The gradient reveals the ranks."""

    def by_kernels(x: Tensor, ptr: Tensor, order: Tensor) -> list[Tensor]:
        return [x.gather(0, autograd.sorted_rows(x, Segments(ptr, order), "triton"))]

    def by_reference(x: Tensor, ptr: Tensor, order: Tensor) -> list[Tensor]:
        return [x.gather(0, reference.sorted_rows(x, Segments(ptr, order)))]

    sizes = torch.tensor([0, 5, SMALL.value, SMALL.value + 1, RUN.value + 1])
    shuffled = torch.randperm(int(sizes.sum()), generator=test.generator)
    order = sizes.repeat_interleave(sizes)[shuffled].argsort(stable=True)
    x = test.randn(len(order), 1)
    test.compare("sorting", by_kernels, by_reference, x, sizes.cumsum(0), order)
