"""Checks shapes, allocates the results and launches the Triton kernels, without reading a value.

The sets must have passed ``parse_sets``, and ``values``, ``rows`` and ``owner`` come from ``rank``.
The first two have the shape ``[C, N]``, which exported programs expect, but the memory layout
``[N, C]``, which the kernels expect.
"""

import torch
from torch import Tensor

from pyg_setpool.ops.gpu.jit import count_blocks, start
from pyg_setpool.ops.sort.gpu import kernels, sorting, weighted
from pyg_setpool.ops.sort.gpu.tiling import Tiling, channels_last, check_shape, with_flags
from pyg_setpool.ops.sort.rules import Rule
from pyg_setpool.ops.sort.weighted.curves import (
    check_operands,
    frequency_backward,
    weight_sums_shape,
)

WARP = sorting.WARP.value
_DIGIT_BITS = 22  # which a float32 holds exactly


def rank(
    x: Tensor, ptr: Tensor, order: Tensor | None, descending: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the sorted values ``[C, N]``, their rows in ``x``, and the set of each sorted row."""
    if (
        x.dim() != 2
        or x.dtype not in (torch.float32, torch.float64)
        or not (order is None or len(order) == len(x))
    ):
        raise ValueError(f"Expected float x [N, C] and sets that cover it, got {x.dtype} {x.shape}")
    num_rows, num_sets = x.size(0), ptr.size(0) - 1
    if num_rows + num_sets >= 2**31:
        raise ValueError(
            f"The kernels take fewer than 2**31 elements and sets in all, got {num_rows:,} and "
            f'{num_sets:,}. Pool fewer sets at a time, or use_backend("torch")'
        )
    ptr, owner = ptr.contiguous(), x.new_empty(num_rows, dtype=torch.int32)
    programs = count_blocks(num_rows, 128)
    start(sorting.find_owners, programs, ptr, owner, num_rows, num_sets, ROWS=128)
    sort = _sort_float32 if x.dtype == torch.float32 else _sort_float64
    values, rows = sort(x.contiguous(), ptr, order, owner, -1 if descending else 1)
    return values.T, rows.T, owner


def _sort_float32(
    x: Tensor, ptr: Tensor, order: Tensor | None, owner: Tensor, sign: int
) -> tuple[Tensor, Tensor]:
    (num_rows, channels), strips = x.shape, count_blocks(x.size(1), WARP)
    results = values, rows = [torch.empty_like(x, dtype=torch.int32) for _ in range(2)]
    run = sorting.RUN.value
    spare = [torch.empty_like(rows) for _ in range(2)] if num_rows > run else results
    inputs = x, ptr, ptr if order is None else order.contiguous()
    settings = channels, int(order is not None), sign

    programs = (ptr.size(0) - 1) * strips
    start(sorting.sort_small, programs, *inputs, *results, *settings, num_warps=1)
    if num_rows > sorting.SMALL.value:
        programs = count_blocks(num_rows, sorting.SORT_SPACING.value) * strips
        buffers, warps = (owner, *results, *spare), sorting.LARGE_THREADS.value // WARP
        start(sorting.sort_large, programs, *inputs, *buffers, *settings, num_warps=warps)
    while run < num_rows:
        groups = count_blocks(channels, sorting.MERGE_CHANNELS.value)
        programs = count_blocks(num_rows, sorting.MERGE_SPACING.value) * groups
        start(sorting.merge_runs, programs, ptr, *buffers, channels, run, sign, num_warps=1)
        run *= 2
    return values.view(torch.float32), rows


def _sort_float64(
    x: Tensor, ptr: Tensor, order: Tensor | None, owner: Tensor, sign: int
) -> tuple[Tensor, Tensor]:
    """A key has no room for 64 bits, so this sorts stably by three digits, from the lowest up."""
    bits, limits = x.view(torch.int64), torch.iinfo(torch.int64)
    code = torch.where(bits < 0, limits.min - bits, bits).masked_fill_(x.isnan(), limits.max)
    mask = 2**_DIGIT_BITS - 1
    rows = _sort_float32((code & mask).float(), ptr, order, owner, sign)[1].long()
    for digit in (code >> _DIGIT_BITS) & mask, code >> (2 * _DIGIT_BITS):
        moved = _sort_float32(digit.float().gather(0, rows), ptr, None, owner, sign)[1]
        rows = rows.gather(0, moved.long())
    return x.gather(0, rows), rows.int()


def pool(
    weight: Tensor,
    ptr: Tensor,
    values: Tensor,
    owner: Tensor,
    rule: int,
    offset: Tensor | None = None,
    exponent: Tensor | None = None,
) -> Tensor:
    """Computes ``sort_pool`` from sorted values."""
    _check_parameters(values, weight, offset, exponent)
    tiling = Tiling(values, ptr, owner, weight.size(1), rule, sums_knots=False)
    sums = values.new_empty(tiling.num_spans, tiling.channels)
    tiling.start(kernels.pool_spans, channels_last(values), channels_last(weight), sums)
    return tiling.sum_spans(sums, offset, exponent)


def pool_backward(
    grad: Tensor,
    weight: Tensor,
    ptr: Tensor,
    values: Tensor,
    rows: Tensor | None,
    owner: Tensor,
    rule: int,
    offset: Tensor | None,
    exponent: Tensor | None,
) -> tuple[Tensor, Tensor]:
    """Returns the gradient of ``x``, and ``[C, knots + 2]`` for the weight, offset and exponent.

    If ``rows`` is None, the gradient of ``x`` is not computed, and is empty.
    """
    _check_parameters(values, weight, offset, exponent)
    (channels, num_rows), knots = values.shape, weight.size(1)
    tiling = Tiling(values, ptr, owner, knots, rule, sums_knots=True)
    check_shape(grad, (tiling.num_sets, channels), values, "a gradient")
    needs_grad_x = rows is not None
    grad_x = grad.new_empty(num_rows if needs_grad_x else 0, channels)
    sums = grad.new_empty(tiling.count, knots + 2, channels)
    rows = owner if rows is None else channels_last(rows)
    vectors, flags = with_flags(sums, offset, exponent)
    inputs = grad.contiguous(), channels_last(values), rows, channels_last(weight)
    tiling.start(kernels.pool_backward, *inputs, *vectors, grad_x, sums, *flags, int(needs_grad_x))
    return grad_x, sums.mT.sum(0)


def resample(ptr: Tensor, values: Tensor, owner: Tensor, knots: int, rule: int) -> Tensor:
    """Resamples sorted values to ``[sets, C, knots]``."""
    tiling = Tiling(values, ptr, owner, knots, rule, sums_knots=True)
    sums = values.new_empty(tiling.num_spans, knots, tiling.channels)
    tiling.start(kernels.resample_spans, channels_last(values), sums)
    return tiling.sum_spans(sums).mT.contiguous()


def resample_backward(grad: Tensor, ptr: Tensor, rows: Tensor, owner: Tensor, rule: int) -> Tensor:
    """Returns the gradient of ``x``."""
    (channels, num_rows), knots = rows.shape, grad.size(-1)
    tiling = Tiling(rows, ptr, owner, knots, rule, sums_knots=False)
    check_shape(grad, (tiling.num_sets, channels, knots), grad, "a gradient")
    grad_x = grad.new_empty(num_rows, channels)
    tiling.start(kernels.resample_backward, channels_last(grad), channels_last(rows), grad_x)
    return grad_x


def integrate(
    table: Tensor,
    weight: Tensor,
    ptr: Tensor,
    values: Tensor,
    rows: Tensor,
    owner: Tensor,
    rule: int,
) -> tuple[Tensor, Tensor]:
    """Pools weighted sets. Also returns the weight sums that the backward pass needs."""
    check_operands(values.T, table, weight, rule, (torch.float32, torch.float64))
    tiling = Tiling(values, ptr, owner, table.size(1), rule, sums_knots=True)  # as in backward
    inputs = channels_last(values), channels_last(rows), weight.contiguous(), channels_last(table)
    shape = weight_sums_shape(values.size(1), values.size(0), ptr)
    weight_sums = weight.new_zeros(shape, dtype=torch.float64)
    totals, starts = weight_sums[: tiling.num_sets], weight_sums[tiling.num_sets :]
    tiling.start(weighted.sum_weights, *inputs[1:3], starts, with_rule=False)
    tiling.scan_spans(starts, totals)
    sums = values.new_empty(tiling.num_spans, tiling.channels)
    tiling.start(weighted.integrate_spans, *inputs, starts, totals, sums)
    return tiling.sum_spans(sums), weight_sums


def integrate_backward(
    grad: Tensor,
    table: Tensor,
    weight: Tensor,
    ptr: Tensor,
    values: Tensor,
    rows: Tensor,
    owner: Tensor,
    weight_sums: Tensor,
    rule: int,
    needs_grad_weight: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the gradients of ``x``, the table and, if they need one, the weights."""
    (channels, num_rows), knots = values.shape, table.size(1)
    tiling = Tiling(values, ptr, owner, knots, rule, sums_knots=True)
    check_shape(grad, (tiling.num_sets, channels), values, "a gradient")
    rows, weight_sums = channels_last(rows), weight_sums.contiguous()
    inputs = (
        grad.contiguous(),
        channels_last(values),
        rows,
        weight.contiguous(),
        channels_last(table),
    )
    totals, starts = weight_sums[: tiling.num_sets], weight_sums[tiling.num_sets :]
    grad_x = grad.new_empty(num_rows, channels)
    sums = weight_sums.new_empty(tiling.count, knots, channels)
    terms = weight_sums.new_empty(num_rows if needs_grad_weight else 0, channels)
    moves = weight_sums.new_empty(tiling.num_spans if needs_grad_weight else 0, 2, channels)
    outputs = grad_x, sums, terms, moves
    tiling.start(
        weighted.integrate_backward, *inputs, starts, totals, *outputs, int(needs_grad_weight)
    )

    grad_table = sums.mT.sum(0)
    if rule == Rule.FOURIER:
        grad_table = frequency_backward(grad_table, table)
    grad_weight = grad.new_empty(0)
    if needs_grad_weight:
        totals, by_channel = torch.empty_like(totals), torch.empty_like(grad_x)
        tiling.scan_spans(moves, totals)
        tiling.start(
            weighted.finish_weight_gradient, terms, rows, moves, totals, by_channel, with_rule=False
        )
        grad_weight = by_channel.sum(1)
    return grad_x, grad_table.to(grad.dtype), grad_weight


def _check_parameters(values: Tensor, weight: Tensor, *vectors: Tensor | None) -> None:
    check_shape(weight, (values.size(0), weight.size(-1)), values, "weights [C, knots]")
    for vector in vectors:
        if vector is not None:
            check_shape(vector, values.shape[:1], values, "one entry per channel")
