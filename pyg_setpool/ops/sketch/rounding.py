"""Adaptive bins in plain torch. Values share a bin if they round to the same number.

There are two ways to round toward zero: to fewer significant bits, and to a multiple of a power of
two. Each is made just coarse enough that a set's values give at most half as many numbers as there
are bins, and each value takes the finer result. The first way resolves heavy tails, and the second
does not spend bins on tiny values. Only numbers that occur get a bin, so an outlier costs one bin
however far away it is.

More values can only make the rounding coarser, and coarser bins are unions of finer ones. So a
histogram moves to them without error, and does not depend on the order of the values.

``levels`` ``[..., 2]`` gives the two roundings. A number with the biased exponent ``e`` loses
``levels[0]`` bits in the first, and ``levels[1] - e`` bits in the second. Saved states depend on
this, so it must never change.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from pyg_setpool.ops.sort import sorted_rows
from pyg_setpool.segments import Segments


class FloatFormat(NamedTuple):
    integer: torch.dtype  # of the same size
    magnitude_bits: int  # all but the sign
    mantissa_bits: int
    num_levels: int  # one for each exponent and each bit of the mantissa, and one for no rounding


FORMATS = {
    torch.float32: FloatFormat(torch.int32, 31, 23, 2**8 + 23 + 1),
    torch.float64: FloatFormat(torch.int64, 63, 52, 2**11 + 52 + 1),
}


def view_as(x: Tensor, dtype: torch.dtype) -> Tensor:
    """Reinterprets the bits of ``x``, which must not need a gradient."""
    try:
        return x.view(dtype)
    except RuntimeError:
        return _View.apply(x, dtype)


class _View(torch.autograd.Function):
    """torch 2.8 cannot view another dtype under vmap."""

    @staticmethod
    def forward(x: Tensor, dtype: torch.dtype) -> Tensor:
        return x.view(dtype).clone()

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Tensor) -> None:
        ctx.mark_non_differentiable(output)

    @staticmethod
    def vmap(_: Any, dims: tuple, x: Tensor, dtype: torch.dtype) -> tuple[Tensor, int]:
        return view_as(x, dtype), dims[0]


def round_values(z: Tensor, levels: Tensor) -> Tensor:
    """Rounds toward zero. What is not finite becomes infinity."""
    magnitude, lost = _magnitude_and_lost_bits(z, levels)
    rounded = view_as(magnitude >> lost << lost, z.dtype).copysign(z)
    return rounded.where(z.abs() < torch.inf, torch.inf)


def edges(values: Tensor, levels: Tensor) -> tuple[Tensor, Tensor]:
    """Returns bounds on the numbers that round to each of ``values`` ``[sets, C, bins]``."""
    levels = levels[:, :, None]
    magnitude, lost = _magnitude_and_lost_bits(values, levels)
    # The bin of zero spans many exponents, and ends where either rounding ends it.
    mantissa_bits = FORMATS[values.dtype].mantissa_bits
    exponent = (levels[..., 1].to(magnitude.dtype) - mantissa_bits).clamp(min=1)
    exponent = exponent.clamp(max=FORMATS[values.dtype].num_levels - mantissa_bits - 2)
    zero_end = ((1 << levels[..., 0].to(magnitude.dtype)) - 1).minimum(exponent << mantissa_bits)
    end = (magnitude | ((1 << lost) - 1)).where(magnitude > 0, zero_end)
    far = view_as(end, values.dtype).nan_to_num(nan=torch.finfo(values.dtype).max)
    return values.where(values > 0, -far), values.where(values < 0, far)


def _magnitude_and_lost_bits(z: Tensor, levels: Tensor) -> tuple[Tensor, Tensor]:
    integer, magnitude_bits, mantissa_bits, _ = FORMATS[z.dtype]
    magnitude = view_as(z.abs(), integer)
    lost = (levels[..., 1] - (magnitude >> mantissa_bits)).clamp(min=0)
    return magnitude, lost.masked_fill(lost > mantissa_bits, magnitude_bits).minimum(levels[..., 0])


def fit_bins(
    z: Tensor, segments: Segments, values: Tensor, levels: Tensor
) -> tuple[Tensor, Tensor]:
    """Returns the bins' values and levels for the finite numbers in ``z`` and in ``values``.

    ``values`` is ``[sets, C, bins]``, and ``levels`` are the lowest to consider.
    """
    new_values, levels = _fit(z, segments, levels, values.size(2))
    return _fit(*as_elements(torch.cat([values, new_values], 2)), levels, values.size(2))


def as_elements(values: Tensor) -> tuple[Tensor, Segments]:
    """Returns ``values`` ``[sets, C, n]`` as sets of ``n`` elements."""
    sets = Segments.uniform(values.size(0), values.size(2), values.device)
    return values.transpose(1, 2).flatten(0, 1), sets


def bin_sets(z: Tensor, segments: Segments, num_bins: int) -> Tensor:
    """Computes ``find_bins`` after ``fit_bins`` on whole sets, without a search."""
    levels = z.new_zeros(segments.num_sets, z.size(1), 2, dtype=torch.int32)
    rows, _, bins, _ = _sort_into_bins(z, segments, levels, num_bins)
    return bins.scatter(0, rows, bins.clamp(max=num_bins - 1))


def _fit(z: Tensor, segments: Segments, levels: Tensor, num_bins: int) -> tuple[Tensor, Tensor]:
    _, rounded, bins, levels = _sort_into_bins(z, segments, levels, num_bins)
    lines = _lines(segments.index_and_position(z.size(0))[0], z)
    values = z.new_full((*levels.shape[:2], num_bins + 1), torch.inf)  # the last is for the rest
    cells = lines * (num_bins + 1) + bins
    values = values.flatten().scatter(0, cells.flatten(), rounded.flatten()).view_as(values)
    return values[..., :-1].contiguous(), levels


def _sort_into_bins(
    z: Tensor, segments: Segments, levels: Tensor, num_bins: int
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Returns the rows that sort each set, their rounded values, their bins, and the new levels.

    Values that are not finite come last, as infinity, in a bin of their own.
    """
    z = z.nan_to_num(torch.inf, torch.inf, torch.inf)
    rows = sorted_rows(z, Segments(segments.ptr, None))
    z, (index, position) = z.gather(0, rows), segments.index_and_position(z.size(0))
    unpaired = (position == 0)[:, None] | z.isinf()
    # Unlike torch.roll, this can be traced when the number of rows depends on a mask's values.
    previous = (torch.arange(z.size(0), device=z.device) - 1).clamp(min=0)
    joined = _joining_levels(z, z.index_select(0, previous)).masked_fill(unpaired[..., None], 0)
    # A level leaves at most k numbers if fewer than k pairs of neighbours join above it. So the
    # lowest such level is the k-th largest in the set. The offsets keep the sets apart in the sort.
    k, offset = (num_bins + 1) // 2, index[:, None, None] * FORMATS[z.dtype].num_levels
    joined = (joined + offset).sort(0).values - offset
    joined = torch.cat([joined.new_zeros(1, *joined.shape[1:]), joined])  # for sets of fewer than k
    row = (segments.ptr[1:] - k + 1).masked_fill(segments.sizes < k, 0)
    levels = levels.maximum(joined.index_select(0, row).to(levels.dtype))

    z = round_values(z, levels.index_select(0, index))
    rank = (z != z.index_select(0, previous)).cumsum(0)
    return rows, z, rank - rank.index_select(0, segments.ptr.index_select(0, index)), levels


def _joining_levels(a: Tensor, b: Tensor) -> Tensor:
    """Returns the lowest levels at which ``a`` and ``b`` become equal, ``[..., 2]``."""
    integer, _, mantissa_bits, _ = FORMATS[a.dtype]
    first, second = view_as(a.abs(), integer), view_as(b.abs(), integer)
    differing = torch.where((a < 0) == (b < 0), first ^ second, first | second)
    # The exponent of a float gives the highest bit. With the next bit cleared, it cannot round up.
    as_float = (differing & ~(differing >> 1)).float()
    bits = ((view_as(as_float, torch.int32) >> 23) - 126).clamp(min=0)
    exponent = first.maximum(second) >> mantissa_bits
    absolute = (exponent + bits.clamp(max=mantissa_bits + 1)).masked_fill(bits == 0, 0)
    return torch.stack([bits, absolute.int()], -1)


def find_bins(z: Tensor, segments: Segments, values: Tensor, levels: Tensor) -> Tensor:
    """Returns the bin of each value. One that has none gets the nearest."""
    index, num_bins = segments.index_and_position(z.size(0))[0], values.size(2)
    rounded = round_values(z, levels.index_select(0, index))
    start, values = _lines(index, z) * num_bins, values.flatten()
    cell, remaining = start, num_bins
    while remaining > 1:  # a binary search in each line
        half = remaining // 2
        cell = cell.add(values[half - 1 :][cell] < rounded, alpha=half)
        remaining -= half
    below, above = values[cell - 1], values[cell]
    is_lower = (cell > start) & (above > rounded) & (z - below < above - z)
    return cell - start - is_lower.long()


def _lines(index: Tensor, z: Tensor) -> Tensor:
    """Returns each value's index in a flattened ``[sets, C]``."""
    return index[:, None] * z.size(1) + torch.arange(z.size(1), device=z.device)
