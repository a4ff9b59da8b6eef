"""The sketch primitive in plain torch: any device, no sort, no loop over sets."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_setpool.ops.precision import as_divisor
from pyg_setpool.ops.sketch.bins import find_bins
from pyg_setpool.segments import Segments

fixed_bins = find_bins


def find_cells(bins: Tensor, ptr: Tensor, num_bins: int) -> Tensor:
    """Returns each value's index in a flattened ``[sets, C, bins]``."""
    index = Segments(ptr, None).index_and_position(bins.size(0))[0]
    line = index[:, None] * bins.size(1) + torch.arange(bins.size(1), device=bins.device)
    return line * num_bins + bins


def sketch(z: Tensor, bins: Tensor, ptr: Tensor, num_bins: int) -> tuple[Tensor, Tensor]:
    shape = (ptr.size(0) - 1, z.size(1), num_bins)
    cell = find_cells(bins, ptr, num_bins).flatten()

    def scatter_sum(values: Tensor) -> Tensor:
        return values.new_zeros(shape[0] * shape[1] * shape[2]).scatter_add(0, cell, values)

    # A running float32 sum drifts, by 1% over a million equal terms. A second one corrects it.
    count, values = scatter_sum(cell.new_ones(()).expand_as(cell)), z.flatten()
    mean = scatter_sum(values.detach()) / count.clamp(min=1)
    total = scatter_sum(values - mean.gather(0, cell)).addcmul(mean, count.to(z.dtype))
    return total.view(shape), count.view(shape)


def weighted_sketch(
    z: Tensor, weight: Tensor, bins: Tensor, ptr: Tensor, num_bins: int, counted: bool
) -> tuple[Tensor, Tensor, Tensor]:
    shape = (ptr.size(0) - 1, z.size(1), num_bins)
    cell = find_cells(bins, ptr, num_bins).flatten()

    def scatter_sum(values: Tensor) -> Tensor:
        cells = values.new_zeros(shape[0] * shape[1] * shape[2])
        return cells.scatter_add(0, cell, values.expand_as(z).flatten()).view(shape)

    weight = weight[:, None]
    total = scatter_sum(_to_float64(z * weight)).to(z.dtype)
    mass = scatter_sum(_to_float64(weight)).to(z.dtype)
    count = scatter_sum((weight > 0).long()) if counted else ptr.new_zeros(*shape[:2], 0)
    return total, mass, count


def _to_float64(values: Tensor) -> Tensor:
    return values if values.is_mps else values.double()


class Cuts(NamedTuple):
    """Where each band starts, ``[sets, C, knots]``.

    Lengths are scaled so that an element is ``knots`` long, and a band as long as its set has
    elements. For counts they are then integers, so ranks are exact.
    """

    bin: Tensor
    before: Tensor  # the length of that bin before the cut
    after: Tensor  # and after it
    size: Tensor  # [sets, C, 1]: of the set, or 1 if it is empty


def find_cuts(count: Tensor, knots: int) -> Cuts:
    if count.is_floating_point():
        return _find_cuts_by_mass(_to_float64(count), knots)
    end = count.cumsum(2)
    size = end[..., -1:]
    cut = torch.arange(knots, device=count.device) * size
    bin_index = torch.searchsorted(end, cut // knots, right=True).clamp(max=count.size(2) - 1)
    after = end.gather(2, bin_index) * knots - cut
    return Cuts(bin_index, count.gather(2, bin_index) * knots - after, after, size.clamp(min=1))


def _find_cuts_by_mass(mass: Tensor, knots: int) -> Cuts:
    """Computes ``find_cuts`` for masses.

    The first band starts in the first bin, even if that is empty. So values of weight 0 below all
    others also belong to a band, which gives them a gradient and propagates their NaN.
    """
    end, knot = mass.cumsum(2), torch.arange(knots, device=mass.device)
    size = end[..., -1:]
    end, cut = end * knots, knot * size
    bin_index = torch.searchsorted(end.detach(), cut.detach(), right=True)
    bin_index = bin_index.clamp(max=mass.size(2) - 1).masked_fill(knot == 0, 0)
    after = end.gather(2, bin_index) - cut
    return Cuts(bin_index, mass.gather(2, bin_index) * knots - after, after, as_divisor(size))


def quantiles(total: Tensor, count: Tensor, knots: int) -> Tensor:
    """Returns the means of ``knots`` bands of equal mass, ``[sets, C, knots]``."""
    bin_index, before, after, size = find_cuts(count, knots)
    # A bin without a cut belongs entirely to the band of the last cut. The others go to a dummy
    # band, 0.
    band = bin_index.new_zeros(count.shape).scatter_add(2, bin_index, torch.ones_like(bin_index))
    band = band.cumsum(2).scatter(2, bin_index, 0)
    whole = total.new_zeros(*total.shape[:2], knots + 1).scatter_add(2, band, total)[..., 1:]

    if count.is_floating_point():  # rounded lengths cannot show which cuts share a bin
        cut_total, cut_count = total.gather(2, bin_index), count.gather(2, bin_index).to(size.dtype)
        shared = bin_index == F.pad(bin_index, (0, 1), value=-1)[..., 1:]  # with the next cut
        first = cut_total * (size.where(shared, after) / as_divisor(cut_count)).masked_fill(
            cut_count == 0, knots
        )
        last = F.pad(cut_total * (before / as_divisor(cut_count)), (0, 1))[..., 1:].masked_fill(
            shared, 0
        )
        return ((whole.to(size.dtype) * knots + first + last) / size).to(total.dtype)

    mean = total.gather(2, bin_index) / count.gather(2, bin_index).clamp(min=1)
    first = mean * after.minimum(size)
    last = mean * before.masked_fill(before >= size, 0)  # otherwise it is in that band's `first`
    return (whole * knots + first + F.pad(last, (0, 1))[..., 1:]) / size


def pool_quantiles(total: Tensor, count: Tensor, weight: Tensor) -> Tensor:
    return (quantiles(total, count, weight.size(1)) * weight).sum(2)


def error_bound(
    total: Tensor, mass: Tensor, count: Tensor, edges: tuple[Tensor, Tensor], knots: int
) -> Tensor:
    """Bounds the error of each quantile, ``[sets, C, knots]``, apart from rounding.

    Without weights, ``mass`` is ``count``. Only a bin that a cut splits causes an error. Its mean
    overstates the values before the cut by as much as it understates those after it, and all of
    them lie within the bin's lower and upper edge.
    """
    bin_index, before, after, size = find_cuts(mass, knots)
    cut_count = count.gather(2, bin_index)
    lower, upper = (edge.expand_as(total).gather(2, bin_index) for edge in edges)
    mean = total.gather(2, bin_index) / as_divisor(mass.gather(2, bin_index))
    rounding = 4 * torch.finfo(mean.dtype).eps * mean.abs()
    below = (mean - lower - rounding).clamp(min=0)
    above = (upper - mean - rounding).clamp(min=0)
    moved = (before * below).minimum(after * above).masked_fill((cut_count < 2) | (before <= 0), 0)
    # What a band gains at its end it may have lost at its start, so the two do not add.
    return (moved.maximum(F.pad(moved, (0, 1))[..., 1:]) / size).to(total.dtype)
