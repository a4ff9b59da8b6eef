"""Checks shapes, allocates the results and starts the kernels. It reads no value.

The sets must have passed ``parse_sets``, and ``values``, ``rows`` and ``owner`` come from ``rank``.
"""

import torch
from torch import Tensor

from pyg_setpool.ops.gpu.jit import count_blocks, start
from pyg_setpool.ops.gpu.tiles import count_tiles
from pyg_setpool.ops.sort.gpu import kernels, ranks
from pyg_setpool.ops.sort.rules import Rule

TILE = 128  # rows whose weighted sum one program takes
RANK = {"ROWS": 16, "OTHERS": 8, "WIDTH": 32, "num_warps": 1}
MERGE = {"ROWS": 512, "WIDTH": 4, "num_warps": 8}
WEIGH = {"TILE": TILE, "ROWS": 16, "WIDTH": 16, "num_warps": 2}
ADD = {"TILE": TILE, "PARTS": 16, "WIDTH": 32, "num_warps": 1}
SPREAD = {"ROWS": 64, "WIDTH": 8, "num_warps": 16}
READ = {"KNOTS": 16, "WIDTH": 16, "num_warps": 4}
# The weights' gradient is summed in at most so many parts, each of at least so many rows.
MOST_PARTS, LEAST_PART_ROWS = 1024, 64
_KEYS = {torch.float32: torch.int32, torch.float64: torch.int64}


def rank(
    x: Tensor, ptr: Tensor, order: Tensor | None, descending: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """The sorted values ``[C, N]``, the row of ``x`` that each is from, and each place's set."""
    if x.dim() != 2 or x.dtype not in _KEYS or not (order is None or len(order) == len(x)):
        raise ValueError(f"Expected float x [N, C] and sets that cover it, got {x.dtype} {x.shape}")
    (num_rows, channels), num_sets = x.shape, len(ptr) - 1
    if num_rows + num_sets >= 2**31:
        raise ValueError(
            f"The kernels take fewer than 2**31 elements and sets in all, got {num_rows:,} and "
            f'{num_sets:,}. Pool fewer sets at a time, or use_backend("torch")'
        )
    values = x.new_empty(channels, num_rows)
    rows = x.new_empty(channels, num_rows, dtype=torch.int32)
    owner = x.new_empty(num_rows, dtype=torch.int32)
    keys = values.view(_KEYS[x.dtype])
    buffers = keys, rows, torch.empty_like(keys), torch.empty_like(rows), owner

    ptr, source = ptr.contiguous(), (ptr if order is None else order).contiguous()
    sizes, flags = (num_rows, num_sets, channels), (int(order is not None), int(descending))
    programs = count_tiles(num_rows, num_sets, RANK["ROWS"]) * count_blocks(channels, RANK["WIDTH"])
    start(ranks.rank_runs, programs, x.contiguous(), ptr, source, *buffers, *sizes, *flags, **RANK)
    programs = count_blocks(num_rows, MERGE["ROWS"]) * count_blocks(channels, MERGE["WIDTH"])
    longest = max(num_rows - 1, 0).bit_length()  # no set has more rows than there are
    for bits in range(ranks.RUN_BITS.value, longest, ranks.WAY_BITS.value):
        sizes = num_rows, channels, bits
        start(ranks.merge_runs, programs, ptr, *buffers, *sizes, int(descending), **MERGE)
    return values, rows, owner


def weigh(values: Tensor, weight: Tensor, ptr: Tensor, rule: int) -> Tensor:
    """``reference.sort_pool`` of sorted values."""
    (channels, num_rows), num_sets = values.shape, len(ptr) - 1
    check_shape(weight, (channels, weight.size(-1)), values, "weights [C, knots]")
    sizes = num_rows, num_sets, channels, _check_knots(weight.size(1), rule)
    tiles, ptr = count_tiles(num_rows, num_sets, TILE), ptr.contiguous()
    parts, out = values.new_empty(tiles, channels), values.new_empty(num_sets, channels)
    inputs = values.contiguous(), weight.contiguous(), ptr
    programs = tiles * count_blocks(channels, WEIGH["WIDTH"])
    start(kernels.weigh_tiles, programs, *inputs, parts, *sizes, rule, **WEIGH)
    programs = num_sets * count_blocks(channels, ADD["WIDTH"])
    start(kernels.add_tiles, programs, parts, ptr, out, channels, **ADD)
    return out


def resample(values: Tensor, ptr: Tensor, knots: int, rule: int) -> Tensor:
    """``[sets, C, knots]`` from sorted values."""
    (channels, num_rows), num_sets = values.shape, len(ptr) - 1
    out = values.new_empty(num_sets, channels, _check_knots(knots, rule))
    inputs, sizes = (values.contiguous(), ptr.contiguous()), (num_rows, channels, knots)
    start(kernels.resample, _count_readers(out), *inputs, out, *sizes, rule, **READ)
    return out


def spread(
    grad: Tensor, weight: Tensor | None, ptr: Tensor, rows: Tensor, owner: Tensor, rule: int
) -> Tensor:
    """The gradient of ``x`` from that of ``weigh``, or without ``weight`` that of ``resample``."""
    (channels, num_rows), grad = rows.shape, grad.contiguous()
    table = grad if weight is None else weight.contiguous()
    knots = table.size(-1)
    check_shape(
        grad, (len(ptr) - 1, channels, knots)[: 3 if weight is None else 2], table, "a gradient"
    )
    out = grad.new_empty(num_rows, channels)
    inputs = table, grad, ptr.contiguous(), rows.contiguous(), owner.contiguous()
    settings = num_rows, channels, knots, rule, int(weight is not None)
    programs = count_blocks(num_rows, SPREAD["ROWS"]) * count_blocks(channels, SPREAD["WIDTH"])
    start(kernels.spread, programs, *inputs, out, *settings, **SPREAD)
    return out


def sum_knots(
    grad: Tensor, values: Tensor, ptr: Tensor, owner: Tensor, knots: int, rule: int
) -> Tensor:
    """The gradient of the weights from that of ``weigh``."""
    channels, num_rows = values.shape
    check_shape(grad, (len(ptr) - 1, channels), values, "a gradient")
    part_rows = share_rows(num_rows, knots)
    parts = values.new_empty(count_blocks(num_rows, part_rows), channels, knots)
    inputs = values.contiguous(), grad.contiguous(), ptr.contiguous(), owner.contiguous()
    sizes = num_rows, part_rows, channels, knots
    start(kernels.sum_knots, _count_readers(parts), *inputs, parts, *sizes, rule, **READ)
    return parts.sum(0)


def share_rows(num_rows: int, knots: int) -> int:
    """The rows of a part. With at least as many as knots, the parts are no larger than ``x``."""
    return max(count_blocks(num_rows, MOST_PARTS), LEAST_PART_ROWS, knots)


def _count_readers(out: Tensor) -> int:
    count, channels, knots = out.shape
    return count * count_blocks(channels, READ["WIDTH"]) * count_blocks(knots, READ["KNOTS"])


def check_shape(tensor: Tensor, shape: tuple[int, ...], like: Tensor, name: str) -> None:
    if tensor.shape != shape or tensor.dtype != like.dtype:
        raise ValueError(
            f"Expected {name} of {like.dtype} {list(shape)}, got {tensor.dtype} "
            f"{list(tensor.shape)}. Check the shapes of the parameters"
        )


def _check_knots(knots: int, rule: int) -> int:
    if knots < (least := Rule(rule).least_knots):
        raise ValueError(
            f"Expected at least {least} knots, got {knots}. Check the shapes of the parameters"
        )
    return knots
