"""Weighted sorting in plain torch. ``rows`` are those that sort each channel of each set.

No formula subtracts two values of ``F``, which in float32 would lose a small share.
"""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_setpool.ops.precision import mass_of, nan_where, sum_sets
from pyg_setpool.ops.sort.rules import Rule
from pyg_setpool.segments import Segments, values_are_readable


class _Cover(NamedTuple):
    """The sorted values ``[N, C]``, with their weights and the running totals of those."""

    values: Tensor
    weight: Tensor
    before: Tensor
    after: Tensor
    mass: Tensor  # [N, 1]: of the row's set
    owner: Tensor  # [N]: the row's set


def sort_pool(x: Tensor, rows: Tensor, segments: Segments, table: Tensor, rule: Rule) -> Tensor:
    """``x`` ``[N, C]`` and ``table`` ``[C, knots]`` give ``[sets, C]``."""
    # A frequency of thousands multiplies the rounding of a value's place. MPS has no float64.
    dtype = torch.float64 if rule == Rule.FOURIER and (x.is_cpu or x.is_cuda) else x.dtype
    cover = _cover(x, rows, segments, dtype)
    if rule == Rule.FOURIER:
        share = _of_wave(cover, table[:, 0])
    elif rule == Rule.EXTREMES:
        lowest, highest = _extremes(cover, segments)
        share = _of_bands(cover, table[:, 1:-1]) + lowest * table[:, 0] + highest * table[:, -1]
    else:
        share = _of_bands(cover, table)
    return sum_sets(cover.values * share, cover.owner, segments.num_sets)


def resample(x: Tensor, rows: Tensor, segments: Segments, bands: int) -> Tensor:
    """The means of ``bands`` bands of equal mass: ``[sets, C, bands]``.

    Each overlap of a value and a band starts where the value does, or else where the band does.
    """
    cover, (num_rows, channels) = _cover(x, rows, segments, x.dtype), x.shape
    low, high, width = (
        _in_bands(cover, t, bands) for t in (cover.before, cover.after, cover.weight)
    )
    base = cover.owner[:, None] * bands
    last = (base + _band(high, bands)).cummax(0).values  # rounding must not go back a band
    first = _previous(last, 0).maximum(base)
    inside = torch.where(last == first, width, first - base + 1 - low)
    out = x.new_zeros(segments.num_sets * bands, channels).scatter_add(
        0, first, cover.values * inside
    )

    # The row in which each band starts is the number of rows that end before it.
    ended = torch.zeros_like(out, dtype=torch.long).scatter_add(0, last, torch.ones_like(last))
    row = (ended.cumsum(0) - ended).clamp(max=num_rows)
    values, end, ends_in = (
        F.pad(t, (0, 0, 0, 1)).gather(0, row) for t in (cover.values, high, last)
    )
    cell = torch.arange(out.size(0), device=x.device)[:, None]
    entered = (cell % bands > 0) & (mass_of(segments) > 0)[cell // bands]
    rest = torch.where(ends_in == cell, end - cell % bands, 1)
    out = out + values.masked_fill(~entered, 0) * rest.masked_fill(~entered, 0)

    nans = sum_sets(cover.values.isnan().to(x.dtype), cover.owner, segments.num_sets)
    return nan_where(nans[:, None] > 0, out.unflatten(0, (segments.num_sets, bands))).mT


def _cover(x: Tensor, rows: Tensor, segments: Segments, dtype: torch.dtype) -> _Cover:
    index, place = segments.locate(x.size(0))
    if segments.weight is None:  # then all channels share their places
        before, mass = place[:, None].to(dtype), segments.sizes[index, None].to(dtype)
        return _Cover(x.gather(0, rows), torch.ones_like(before), before, before + 1, mass, index)
    segments = Segments(segments.ptr, segments.order, given := segments.weight.to(dtype))
    weight = given[:, None].expand_as(rows).gather(0, rows)
    after = _running_totals(weight, place)
    before = _previous(after, 0).masked_fill(place[:, None] == 0, 0)
    return _Cover(x.gather(0, rows), weight, before, after, mass_of(segments)[index, None], index)


def _running_totals(x: Tensor, place: Tensor) -> Tensor:
    """A ``cumsum`` in each set, by doubling. One over the batch would let sets interfere."""
    row = torch.arange(x.size(0), device=x.device)
    if values_are_readable(place):
        most = int(place.max()) if place.size(0) > 0 else 0
    else:  # compiled code serves any number of rows
        most = 2**31 - 1 if torch.compiler.is_compiling() else int(x.size(0))
    for level in range(most.bit_length()):
        earlier = x.index_select(0, (row - 2**level).clamp(min=0))
        x = x + earlier.masked_fill(place[:, None] < 2**level, 0)
    return x


def _previous(x: Tensor, first: int) -> Tensor:
    return F.pad(x, (0, 0, 1, 0), value=first)[:-1]


def _in_bands(cover: _Cover, weight: Tensor, bands: int) -> Tensor:
    return weight * bands / cover.mass.masked_fill(cover.mass == 0, math.inf)


def _band(place: Tensor, bands: int) -> Tensor:
    return place.detach().long().clamp(0, bands - 1)


def _of_bands(cover: _Cover, table: Tensor) -> Tensor:
    """Each value's share as if it ended in the band where it starts, and then what that misses."""
    bands = table.size(1)
    low, high, width = (
        _in_bands(cover, t, bands) for t in (cover.before, cover.after, cover.weight)
    )
    first, last = _band(low, bands), _band(high, bands)
    slope, height = table.T, (table.cumsum(1) - table).T
    start, end = slope.gather(0, first), slope.gather(0, last)
    whole = height.gather(0, last) - height.gather(0, first) - (last - first) * start
    crosses = (last != first) & (cover.weight > 0)
    return width * start + (whole + (end - start) * (high - last)) * crosses


def _extremes(cover: _Cover, segments: Segments) -> tuple[Tensor, Tensor]:
    """Marks the lowest and the highest of the values that have weight."""
    present = cover.weight > 0
    seen = F.pad(present.cumsum(0), (0, 0, 1, 0))  # integers, so sets do not affect each other
    start, end = (seen[bound[cover.owner]] for bound in (segments.ptr[:-1], segments.ptr[1:]))
    return present & (seen[:-1] == start), present & (seen[1:] == end)


def _of_wave(cover: _Cover, frequency: Tensor) -> Tensor:
    """A set of total weight below 1 is filled up with a value of 0, which moves those above it."""
    light = cover.mass < 1
    mass, gap = cover.mass.masked_fill(light, 1), (1 - cover.mass).masked_fill(~light, 0)
    share, start = cover.weight / mass, cover.before / mass + gap * (cover.values > 0)
    turns = (frequency * (start + share / 2)).frac().to(frequency.dtype)
    share = share.to(frequency.dtype)
    return 2 * share * _sinc(math.pi * frequency * share) * (math.tau * turns).cos()


def _sinc(x: Tensor) -> Tensor:
    """``sin(x) / x``. The derivatives of torch's own are NaN near 0."""
    small, square = x.abs() < 0.01, x.square()
    safe = x.masked_fill(small, 1)
    return torch.where(small, 1 - square / 6 * (1 - square / 20), safe.sin() / safe)
