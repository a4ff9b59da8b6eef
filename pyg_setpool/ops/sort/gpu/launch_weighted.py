"""``launch.py`` for weighted sets."""

import torch
from torch import Tensor

from pyg_setpool.ops.gpu.jit import count_blocks, start
from pyg_setpool.ops.gpu.tiles import count_tiles
from pyg_setpool.ops.sort.gpu import kernels, scans, weighted
from pyg_setpool.ops.sort.gpu.launch import ADD, TILE, check_shape, share_rows
from pyg_setpool.ops.sort.rules import Rule
from pyg_setpool.ops.sort.weighted.curves import check_operands, curves_of, pull_frequency

SCAN = {"TILE": TILE, "ROWS": 16, "WIDTH": 16, "num_warps": 2}
COVER = {"ROWS": 32, "WIDTH": 8, "num_warps": 8}
BANDS = {"KNOTS": 8, "WIDTH": 16, "num_warps": 2}


def integrate(
    table: Tensor,
    weight: Tensor,
    ptr: Tensor,
    values: Tensor,
    rows: Tensor,
    owner: Tensor,
    rule: int,
) -> tuple[Tensor, Tensor]:
    """The pooled values, and the running totals that the backward pass needs."""
    check_operands(values.T, table, weight, rule)
    weight, ptr, rows = weight.double().contiguous(), ptr.contiguous(), rows.contiguous()
    totals = weight.new_empty(1 + (rule == Rule.EXTREMES), *values.shape)
    _scan(weight, ptr, rows, totals.flatten(0, 1), gathered=True)
    terms, blank = weight.new_empty(values.shape), values.new_empty(0)
    inputs = values.contiguous(), rows, owner.contiguous(), totals, weight, ptr
    _cover(inputs, table, rule, weighted.FORWARD.value, blank, terms, blank, weight[:0])
    return _sum(terms, ptr, rows).to(values.dtype), totals


def integrate_backward(
    grad: Tensor,
    table: Tensor,
    weight: Tensor,
    ptr: Tensor,
    values: Tensor,
    rows: Tensor,
    owner: Tensor,
    totals: Tensor,
    rule: int,
    of_weight: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of ``x``, the table and, if ``of_weight``, the weights."""
    (channels, num_rows), grad = values.shape, grad.contiguous()
    check_shape(grad, (len(ptr) - 1, channels), values, "a gradient")
    inputs = tuple(t.contiguous() for t in (values, rows, owner, totals, weight.double(), ptr))
    grad_x, terms = grad.new_empty(num_rows, channels), totals.new_empty(3 * of_weight, *rows.shape)
    parts = totals.new_empty(count_blocks(num_rows, COVER["ROWS"]), channels, 2)
    which = weighted.WITH_WEIGHTS if of_weight else weighted.BACKWARD
    _cover(inputs, table, rule, which.value, grad, terms, grad_x, parts)

    if rule == Rule.FOURIER:
        grad_table = pull_frequency(parts.sum(0)[:, :1], table)
    else:
        grad_table = _sum_bands(inputs, grad, table.size(1) - 2 * (rule == Rule.EXTREMES))
    if rule == Rule.EXTREMES:
        of_min, of_max = parts.sum(0).split(1, 1)
        grad_table = torch.cat([of_min, grad_table, of_max], 1)
    if not of_weight:
        return grad_x, grad_table.to(grad.dtype), grad.new_empty(0)

    # A weight moves the end of its own value, and both ends of those that follow. Through the total
    # weight, it moves all of them back. So its gradient is its own term, less the running total of
    # what moving does, plus a sum that is common to its set.
    (own, moved, common), ptr, rows = terms, inputs[-1], inputs[1]
    own -= _scan(moved, ptr, rows, torch.empty_like(moved), gathered=False)
    own += _sum(common, ptr, rows).T.index_select(1, owner)
    grad_weight = moved.scatter_(1, rows.long(), own).sum(0)
    return grad_x, grad_table.to(grad.dtype), grad_weight.to(grad.dtype)


def _cover(inputs: tuple[Tensor, ...], table: Tensor, rule: int, which: int, *rest: Tensor) -> None:
    (channels, num_rows), curves = inputs[0].shape, curves_of(table, rule).contiguous()
    programs = count_blocks(num_rows, COVER["ROWS"]) * count_blocks(channels, COVER["WIDTH"])
    settings = num_rows, channels, curves.size(1), rule, which
    start(weighted.cover, programs, *inputs, curves, table.contiguous(), *rest, *settings, **COVER)


def _sum_bands(inputs: tuple[Tensor, ...], grad: Tensor, bands: int) -> Tensor:
    channels, num_rows = inputs[0].shape
    part_rows = share_rows(num_rows, bands)
    parts = grad.new_empty(count_blocks(num_rows, part_rows), channels, bands)
    blocks = count_blocks(channels, BANDS["WIDTH"]) * count_blocks(bands, BANDS["KNOTS"])
    sizes = num_rows, part_rows, part_rows.bit_length() - 1, channels, bands
    start(weighted.sum_bands, len(parts) * blocks, *inputs, grad, parts, *sizes, **BANDS)
    return parts.sum(0)


def _sum(terms: Tensor, ptr: Tensor, rows: Tensor) -> Tensor:
    """``[sets, lines]``."""
    parts, lines = _scan_tiles(terms, ptr, rows, terms, False), len(terms)
    out = terms.new_empty(len(ptr) - 1, lines)
    programs = len(out) * count_blocks(lines, ADD["WIDTH"])
    start(kernels.add_tiles, programs, parts, ptr, out, lines, **ADD)
    return out


def _scan(terms: Tensor, ptr: Tensor, rows: Tensor, out: Tensor, gathered: bool) -> Tensor:
    parts = _scan_tiles(terms, ptr, rows, out, gathered)
    starts, programs = (
        torch.empty_like(parts),
        (len(ptr) - 1) * count_blocks(len(out), ADD["WIDTH"]),
    )
    start(scans.start_tiles, programs, parts, ptr, starts, len(out), **ADD)
    _scan_tiles(terms, ptr, rows, out, gathered, starts)
    return out


def _scan_tiles(
    terms: Tensor,
    ptr: Tensor,
    rows: Tensor,
    out: Tensor,
    gathered: bool,
    starts: Tensor | None = None,
) -> Tensor:
    """Gives the tiles' sums. ``out`` gives the shape, and is written only from ``starts``."""
    (lines, num_rows), num_sets = out.shape, len(ptr) - 1
    tiles = count_tiles(num_rows, num_sets, TILE)
    parts = out.new_empty(tiles, lines) if starts is None else starts
    settings = num_rows, num_sets, lines, len(rows) * gathered, int(starts is not None)
    programs = tiles * count_blocks(lines, SCAN["WIDTH"])
    start(scans.scan_tiles, programs, terms, rows, ptr, parts, out, *settings, **SCAN)
    return parts
