"""Checks shapes, allocates the results and starts the kernels. It reads no value.

The sets must have passed ``parse_sets``, and ``values``, ``rows`` and ``owner`` come from ``rank``.
The first two have the shape ``[C, N]``, which exported programs expect, but lie in memory as
``[N, C]``, which the kernels do.
"""

import torch
from torch import Tensor

from pyg_setpool.ops.gpu.jit import count_blocks, start
from pyg_setpool.ops.sort.gpu import readout, sorting
from pyg_setpool.ops.sort.gpu.parts import Parts, channels_last, check_shape, with_flags

WARP = sorting.WARP.value
_DIGIT_BITS = 22  # which a float32 holds exactly


def rank(
    x: Tensor, ptr: Tensor, order: Tensor | None, descending: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """The sorted values ``[C, N]``, the row of ``x`` that each is from, and each place's set."""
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


def weigh(
    weight: Tensor,
    ptr: Tensor,
    values: Tensor,
    owner: Tensor,
    rule: int,
    offset: Tensor | None = None,
    exponent: Tensor | None = None,
) -> Tensor:
    """``sort_pool`` of sorted values."""
    _check_parameters(values, weight, offset, exponent)
    parts = Parts(values, ptr, owner, weight.size(1), rule, sums_knots=False)
    sums = values.new_empty(parts.num_pieces, parts.channels)
    parts.start(readout.weigh_pieces, channels_last(values), channels_last(weight), sums)
    return parts.add_pieces(sums, offset, exponent)


def weigh_backward(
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
    """The gradient of ``x``, and as the columns of ``[C, knots + 2]`` those of the parameters.

    Without ``rows``, the first is empty.
    """
    _check_parameters(values, weight, offset, exponent)
    (channels, num_rows), knots = values.shape, weight.size(1)
    parts = Parts(values, ptr, owner, knots, rule, sums_knots=True)
    check_shape(grad, (parts.num_sets, channels), values, "a gradient")
    of_x = rows is not None
    grad_x = grad.new_empty(num_rows if of_x else 0, channels)
    sums = grad.new_empty(parts.count, knots + 2, channels)
    rows = owner if rows is None else channels_last(rows)
    vectors, flags = with_flags(sums, offset, exponent)
    inputs = grad.contiguous(), channels_last(values), rows, channels_last(weight)
    parts.start(readout.weigh_backward, *inputs, *vectors, grad_x, sums, *flags, int(of_x))
    return grad_x, sums.mT.sum(0)


def resample(ptr: Tensor, values: Tensor, owner: Tensor, knots: int, rule: int) -> Tensor:
    """``[sets, C, knots]`` from sorted values."""
    parts = Parts(values, ptr, owner, knots, rule, sums_knots=True)
    sums = values.new_empty(parts.num_pieces, knots, parts.channels)
    parts.start(readout.resample_pieces, channels_last(values), sums)
    return parts.add_pieces(sums).mT.contiguous()


def resample_backward(grad: Tensor, ptr: Tensor, rows: Tensor, owner: Tensor, rule: int) -> Tensor:
    """The gradient of ``x``."""
    (channels, num_rows), knots = rows.shape, grad.size(-1)
    parts = Parts(rows, ptr, owner, knots, rule, sums_knots=False)
    check_shape(grad, (parts.num_sets, channels, knots), grad, "a gradient")
    grad_x = grad.new_empty(num_rows, channels)
    parts.start(readout.resample_backward, channels_last(grad), channels_last(rows), grad_x)
    return grad_x


def _check_parameters(values: Tensor, weight: Tensor, *vectors: Tensor | None) -> None:
    check_shape(weight, (values.size(0), weight.size(-1)), values, "weights [C, knots]")
    for vector in vectors:
        if vector is not None:
            check_shape(vector, values.shape[:1], values, "one entry per channel")
