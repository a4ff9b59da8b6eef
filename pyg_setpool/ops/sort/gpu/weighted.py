"""The kernels for weighted sets. Given the ranks and the running totals, they are element-wise.

``totals`` is ``[1 or 2, channels, rows]``: the running totals of the sorted weights and, for the
extremes, of how many are positive. ``weight``, ``totals`` and ``curves`` are float64.
"""

import math

import triton
import triton.language as tl
from triton.language import tensor

from pyg_setpool.ops.gpu.jit import kernel
from pyg_setpool.ops.gpu.tiles import take_block
from pyg_setpool.ops.sort.gpu.ranks import count_below
from pyg_setpool.ops.sort.rules import Rule
from pyg_setpool.ops.sort.weighted import curves as forms

EXTREMES, FOURIER = tl.constexpr(int(Rule.EXTREMES)), tl.constexpr(int(Rule.FOURIER))
FORWARD, BACKWARD, WITH_WEIGHTS = (tl.constexpr(i) for i in range(3))  # the passes
_SINE, _TERMS = tl.constexpr(forms.SINE), tl.constexpr(len(forms.SINE))
_PI, _NUDGE = tl.constexpr(math.pi), tl.constexpr(forms.NUDGE)


@kernel
def cover(
    values: tensor,
    rows: tensor,
    owner: tensor,
    totals: tensor,
    weight: tensor,
    ptr: tensor,
    curves: tensor,
    table: tensor,
    grad: tensor,
    terms: tensor,
    grad_x: tensor,
    parts: tensor,
    num_rows: tensor,
    channels: tensor,
    bands: tensor,
    rule: tensor,
    which: tensor,
    ROWS: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    """The forward pass writes each value times its share to ``terms`` ``[channels, rows]``.

    A backward pass writes ``grad_x``, and to ``parts`` ``[blocks, channels, 2]`` its sums for the
    gradient of the extremes or of the frequency. For the weights it writes three planes of
    ``terms``, which ``integrate_backward`` explains.
    """
    block, channel = take_block(tl.program_id(0), channels, WIDTH)
    column, plane = channel[:, None].to(tl.int64), channels.to(tl.int64) * num_rows
    at = block.to(tl.int64) * ROWS + tl.arange(0, ROWS)[None, :]
    real, here = (at < num_rows) & (column < channels), column * num_rows + at
    own = tl.load(owner + at, at < num_rows, 0).to(tl.int64)
    start, last = tl.load(ptr + own), column * num_rows + tl.load(ptr + own + 1) - 1
    row = tl.load(rows + here, real, 0).to(tl.int64)
    value, present = (
        tl.load(values + here, real, 0).to(tl.float64),
        tl.load(weight + row, real, 0) > 0,
    )

    mass, after = tl.load(totals + last, real, 1), tl.load(totals + here, real, 0)
    before = tl.where(present, tl.load(totals + here - 1, real & (at > start), 0), after)
    light = (mass < 1) & (rule == FOURIER)  # it is filled up with a value of 0
    gap = tl.where(light & (value > 0), 1 - mass, 0)
    scale = tl.where(mass > 0, bands / tl.where(mass > 0, mass, 1), 0)
    scale = tl.where(light, 1, scale)
    low, high = (before + gap) * scale, (after + gap) * scale
    curves += column * bands * 2
    low_height, low_slope = _evaluate(curves, low, real, bands, rule)
    high_height, high_slope = _evaluate(curves, high, real, bands, rule)
    share = tl.where(present, high_height - low_height, 0)

    counted = real & present & (rule == EXTREMES)
    seen = tl.load(totals + plane + here, counted, 0)
    lowest, highest = seen == 1, counted & (seen == tl.load(totals + plane + last, counted, 0))
    table += column * (bands + 2) + at * 0
    whole = share + tl.load(table, lowest, 0) + tl.load(table + bands + 1, highest, 0)
    if which == FORWARD:  # every value is multiplied, if only by zero, so a NaN always shows
        tl.store(terms + here, value * whole, real)
        return

    upstream = tl.load(grad + own * channels + column, real, 0).to(tl.float64)
    tl.store(grad_x + row * channels + column, upstream * whole, real)
    term = upstream * value
    stretch = tl.where(present, high_slope * high - low_slope * low, 0)
    first = tl.where(rule == FOURIER, term * (stretch - share), tl.where(lowest, term, 0))
    parts += (block.to(tl.int64) * channels + channel) * 2
    tl.store(parts, tl.sum(first, 1), channel < channels)
    tl.store(parts + 1, tl.sum(tl.where(highest, term, 0), 1), channel < channels)
    if which == WITH_WEIGHTS:
        moved = term * (high_slope - low_slope)
        back = tl.where(light, tl.where(value > 0, moved, 0), term * stretch / bands)
        tl.store(terms + here, scale * term * high_slope, real)
        tl.store(terms + plane + here, scale * moved, real)
        tl.store(terms + 2 * plane + here, scale * (moved - back), real)


@kernel
def sum_bands(
    values: tensor,
    rows: tensor,
    owner: tensor,
    totals: tensor,
    weight: tensor,
    ptr: tensor,
    scale: tensor,
    parts: tensor,
    num_rows: tensor,
    part_rows: tensor,
    part_bits: tensor,
    channels: tensor,
    bands: tensor,
    KNOTS: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    """``kernels.sum_knots`` for weighted sets. A band finds its values by binary search."""
    rest, band = take_block(tl.program_id(0), bands, KNOTS)
    part, channel = take_block(rest, channels, WIDTH)
    band, column = band[None, :], channel[:, None].to(tl.int64)
    real, part = (band < bands) & (column < channels), part.to(tl.int64)
    at, end = part * part_rows, tl.minimum((part + 1) * part_rows, num_rows)
    total = tl.zeros((WIDTH, KNOTS), tl.float64)
    while at < end:
        own = tl.load(owner + at).to(tl.int64)
        start, stop = tl.load(ptr + own), tl.load(ptr + own + 1)
        here = column * num_rows + at
        width = tl.load(totals + column * num_rows + stop - 1, column < channels, 0) / bands
        low, high = band * width, (band + 1) * width
        count = tl.where(real, tl.minimum(stop, end) - at, 0).to(tl.int32)
        first = count_below(totals + here, count, low, part_bits)
        steps = tl.minimum(count_below(totals + here, count, high, part_bits) + 1, count) - first

        read = tl.zeros((WIDTH, KNOTS), tl.float64)
        for step in range(tl.max(steps)):
            there, inside = here + (first + step), step < steps
            inside &= tl.load(weight + tl.load(rows + there, inside, 0), inside, 0) > 0
            before = tl.load(totals + there - 1, inside & (at + first + step > start), 0)
            overlap = tl.minimum(tl.load(totals + there, inside, 0), high) - tl.maximum(before, low)
            read += tl.maximum(overlap, 0) * tl.load(values + there, inside & (overlap > 0), 0)
        upstream = tl.load(scale + own * channels + column, column < channels, 0)
        total += read * upstream / tl.where(width > 0, width, 1)
        at = stop
    tl.store(parts + (part * channels + column) * bands + band, total, real)


@triton.jit
def _evaluate(
    curves: tensor, t: tensor, real: tensor, bands: tensor, rule: tensor
) -> tuple[tensor, tensor]:
    """``F(t)`` and its slope."""
    band = tl.minimum(tl.maximum((t * tl.full((), _NUDGE, tl.float64)).to(tl.int32), 0), bands - 1)
    first = tl.load(curves + 2 * band, real, 1)
    if rule == FOURIER:
        height = _sine(first * t) / (first * tl.full((), _PI, tl.float64))
        slope = 2 * _sine(first * t + 0.25)
    else:
        slope = tl.load(curves + 2 * band + 1, real, 0)
        height = first + slope * t
    return height, slope


@triton.jit
def _sine(turns: tensor) -> tensor:
    """``sin(2 pi turns)``. Triton's own keeps an array in local memory, for huge angles."""
    near = turns - tl.floor(turns + 0.5)
    near = tl.where(tl.abs(near) > 0.25, tl.where(near > 0, 0.5, -0.5) - near, near)
    square, total = near * near, tl.zeros(near.shape, tl.float64)
    for i in tl.static_range(_TERMS):
        total = total * square + tl.full((), _SINE[_TERMS - 1 - i], tl.float64)
    return total * near
