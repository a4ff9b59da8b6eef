"""Sort pooling of weighted sets in plain torch. ``rows`` is the result of ``sorted_rows``.

It must run on devices without float64. So no formula subtracts two values of ``F``, because in
float32 a small weight would cancel.
"""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_setpool.ops.precision import nan_where, sum_sets, total_weight
from pyg_setpool.ops.sort.rules import Rule
from pyg_setpool.segments import Segments, values_are_readable


class _Intervals(NamedTuple):
    """The sorted values ``[N, C]``, their weights, and the cumulative weights around each."""

    values: Tensor
    weight: Tensor
    before: Tensor
    after: Tensor
    mass: Tensor  # [N, 1]: of the row's set
    owner: Tensor  # [N]: the row's set


def sort_pool(x: Tensor, rows: Tensor, segments: Segments, table: Tensor, rule: Rule) -> Tensor:
    """Pools ``x`` ``[N, C]`` with ``table`` ``[C, knots]`` to ``[sets, C]``."""
    # A frequency in the thousands amplifies the rounding of the positions. MPS has no float64.
    dtype = torch.float64 if rule == Rule.FOURIER and (x.is_cpu or x.is_cuda) else x.dtype
    intervals = _intervals(x, rows, segments, dtype)
    if rule == Rule.FOURIER:
        share = _fourier_coefficients(intervals, table[:, 0])
    elif rule == Rule.EXTREMES:
        lowest, highest = _extremes(intervals, segments)
        share = (
            _band_coefficients(intervals, table[:, 1:-1])
            + lowest * table[:, 0]
            + highest * table[:, -1]
        )
    else:
        share = _band_coefficients(intervals, table)
    return sum_sets(intervals.values * share, intervals.owner, segments.num_sets)


def resample(x: Tensor, rows: Tensor, segments: Segments, bands: int) -> Tensor:
    """Returns the means of ``bands`` bands of equal mass: ``[sets, C, bands]``.

    Each overlap of a value and a band starts where the value does, or else where the band does.
    """
    intervals, (num_rows, channels) = _intervals(x, rows, segments, x.dtype), x.shape
    low, high, width = (
        _in_bands(intervals, t, bands)
        for t in (intervals.before, intervals.after, intervals.weight)
    )
    base = intervals.owner[:, None] * bands
    last = (base + _band(high, bands)).cummax(0).values  # rounding must not go back a band
    first = _previous(last, 0).maximum(base)
    inside = torch.where(last == first, width, first - base + 1 - low)
    out = x.new_zeros(segments.num_sets * bands, channels).scatter_add(
        0, first, intervals.values * inside
    )

    # The row in which each band starts is the number of rows that end before it.
    ended = torch.zeros_like(out, dtype=torch.long).scatter_add(0, last, torch.ones_like(last))
    row = (ended.cumsum(0) - ended).clamp(max=num_rows)
    values, end, ends_in = (
        F.pad(t, (0, 0, 0, 1)).gather(0, row) for t in (intervals.values, high, last)
    )
    cell = torch.arange(out.size(0), device=x.device)[:, None]
    entered = (cell % bands > 0) & (total_weight(segments) > 0)[cell // bands]
    rest = torch.where(ends_in == cell, end - cell % bands, 1)
    out = out + values.masked_fill(~entered, 0) * rest.masked_fill(~entered, 0)

    nans = sum_sets(intervals.values.isnan().to(x.dtype), intervals.owner, segments.num_sets)
    return nan_where(nans[:, None] > 0, out.unflatten(0, (segments.num_sets, bands))).mT


def _intervals(x: Tensor, rows: Tensor, segments: Segments, dtype: torch.dtype) -> _Intervals:
    index, position = segments.index_and_position(x.size(0))
    if segments.weight is None:  # then all channels have the same positions
        before, mass = position[:, None].to(dtype), segments.sizes[index, None].to(dtype)
        return _Intervals(
            x.gather(0, rows), torch.ones_like(before), before, before + 1, mass, index
        )
    segments = Segments(segments.ptr, segments.order, given := segments.weight.to(dtype))
    weight = given[:, None].expand_as(rows).gather(0, rows)
    after = _running_totals(weight, position)
    before = _previous(after, 0).masked_fill(position[:, None] == 0, 0)
    return _Intervals(
        x.gather(0, rows), weight, before, after, total_weight(segments)[index, None], index
    )


def _running_totals(x: Tensor, position: Tensor) -> Tensor:
    """Computes ``cumsum`` within each set, by doubling. A global one would let sets interfere."""
    row = torch.arange(x.size(0), device=x.device)
    if values_are_readable(position):
        bound = int(position.max()) if position.size(0) > 0 else 0
    else:  # compiled code serves any number of rows
        bound = 2**31 - 1 if torch.compiler.is_compiling() else int(x.size(0))
    for level in range(bound.bit_length()):
        earlier = x.index_select(0, (row - 2**level).clamp(min=0))
        x = x + earlier.masked_fill(position[:, None] < 2**level, 0)
    return x


def _previous(x: Tensor, first: int) -> Tensor:
    return F.pad(x, (0, 0, 1, 0), value=first)[:-1]


def _in_bands(intervals: _Intervals, weight: Tensor, bands: int) -> Tensor:
    return weight * bands / intervals.mass.masked_fill(intervals.mass == 0, math.inf)


def _band(position: Tensor, bands: int) -> Tensor:
    return position.detach().long().clamp(0, bands - 1)


def _band_coefficients(intervals: _Intervals, table: Tensor) -> Tensor:
    """Returns each value's coefficient: that of its first band, corrected for later bands."""
    bands = table.size(1)
    low, high, width = (
        _in_bands(intervals, t, bands)
        for t in (intervals.before, intervals.after, intervals.weight)
    )
    first, last = _band(low, bands), _band(high, bands)
    slope, height = table.T, (table.cumsum(1) - table).T
    start, end = slope.gather(0, first), slope.gather(0, last)
    whole = height.gather(0, last) - height.gather(0, first) - (last - first) * start
    crosses = (last != first) & (intervals.weight > 0)
    return width * start + (whole + (end - start) * (high - last)) * crosses


def _extremes(intervals: _Intervals, segments: Segments) -> tuple[Tensor, Tensor]:
    """Returns masks of each set's lowest and highest value of positive weight."""
    present = intervals.weight > 0
    seen = F.pad(present.cumsum(0), (0, 0, 1, 0))  # integers, so sets do not affect each other
    start, end = (seen[bound[intervals.owner]] for bound in (segments.ptr[:-1], segments.ptr[1:]))
    return present & (seen[:-1] == start), present & (seen[1:] == end)


def _fourier_coefficients(intervals: _Intervals, frequency: Tensor) -> Tensor:
    """Returns each value's coefficient under ``Rule.FOURIER``.

    A set of total weight below 1 is topped up with the value 0, which shifts the positive values.
    """
    is_light = intervals.mass < 1
    mass = intervals.mass.masked_fill(is_light, 1)
    gap = (1 - intervals.mass).masked_fill(~is_light, 0)
    share, start = intervals.weight / mass, intervals.before / mass + gap * (intervals.values > 0)
    turns = (frequency * (start + share / 2)).frac().to(frequency.dtype)
    share = share.to(frequency.dtype)
    return 2 * share * _sinc(math.pi * frequency * share) * (math.tau * turns).cos()


def _sinc(x: Tensor) -> Tensor:
    """Returns ``sin(x) / x``. The derivatives of ``torch.sinc`` are NaN near 0."""
    small, square = x.abs() < 0.01, x.square()
    safe = x.masked_fill(small, 1)
    return torch.where(small, 1 - square / 6 * (1 - square / 20), safe.sin() / safe)
