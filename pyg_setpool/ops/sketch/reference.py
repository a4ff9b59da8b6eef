"""The sketch primitive in plain torch: any device, no sort, no loop over sets."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_setpool.ops.sketch import grid
from pyg_setpool.ops.sketch.bins import find_bins
from pyg_setpool.segments import Segments

fixed_bins = find_bins


def value_range(z: Tensor, segments: Segments, low: Tensor, high: Tensor) -> tuple[Tensor, Tensor]:
    if segments.weight is not None:
        z = z.masked_fill(segments.weight[:, None] == 0, torch.inf)
    index, top = segments.locate(z.size(0))[0][:, None].expand_as(z), torch.finfo(z.dtype).max
    return (
        low.scatter_reduce(0, index, z.nan_to_num(top, top, top), "amin"),
        high.scatter_reduce(0, index, z.nan_to_num(-top, -top, -top), "amax"),
    )


def adaptive_bins(z: Tensor, segments: Segments, layout: grid.Grid) -> Tensor:
    return grid.find_bins(z, segments.locate(z.size(0))[0], layout)


def find_cells(bins: Tensor, ptr: Tensor, num_bins: int) -> Tensor:
    """Each value's place in a flattened ``[sets, C, bins]``."""
    index = Segments(ptr, None).locate(bins.size(0))[0]
    line = index[:, None] * bins.size(1) + torch.arange(bins.size(1), device=bins.device)
    return line * num_bins + bins


def sketch(z: Tensor, bins: Tensor, ptr: Tensor, num_bins: int) -> tuple[Tensor, Tensor]:
    shape = (ptr.size(0) - 1, z.size(1), num_bins)
    cell = find_cells(bins, ptr, num_bins).flatten()

    def add_up(values: Tensor) -> Tensor:
        return values.new_zeros(shape[0] * shape[1] * shape[2]).scatter_add(0, cell, values)

    # A running float32 sum drifts, by 1% over a million equal terms. A second one corrects it.
    count, values = add_up(cell.new_ones(()).expand_as(cell)), z.flatten()
    rough = add_up(values.detach()) / count.clamp(min=1)
    total = add_up(values - rough.gather(0, cell)).addcmul(rough, count.to(z.dtype))
    return total.view(shape), count.view(shape)


def weighted_sketch(
    z: Tensor, weight: Tensor, bins: Tensor, ptr: Tensor, num_bins: int, counted: bool
) -> tuple[Tensor, Tensor, Tensor]:
    shape = (ptr.size(0) - 1, z.size(1), num_bins)
    cell = find_cells(bins, ptr, num_bins).flatten()

    def add_up(values: Tensor) -> Tensor:
        cells = values.new_zeros(shape[0] * shape[1] * shape[2])
        return cells.scatter_add(0, cell, values.expand_as(z).flatten()).view(shape)

    weight = weight[:, None]
    total, mass = add_up(_precise(z * weight)).to(z.dtype), add_up(_precise(weight)).to(z.dtype)
    count = add_up((weight > 0).long()) if counted else ptr.new_zeros(*shape[:2], 0)
    return total, mass, count


def _precise(values: Tensor) -> Tensor:
    return values if values.is_mps else values.double()


def divisor(count: Tensor) -> Tensor:
    """1 in place of 0. A mass may lie between them."""
    return count.masked_fill(count == 0, 1)


class Cuts(NamedTuple):
    """Where each band starts, ``[sets, C, knots]``, on a line on which an element is ``knots``
    long and a band is as long as its set has elements. From counts they are integers, so ranks
    are exact."""

    bin: Tensor
    before: Tensor  # the length of that bin before the cut
    after: Tensor  # and after it
    size: Tensor  # [sets, C, 1]: of the set, or 1 if it is empty


def find_cuts(count: Tensor, knots: int) -> Cuts:
    if count.is_floating_point():
        return _find_cuts_by_mass(_precise(count), knots)
    end = count.cumsum(2)
    size = end[..., -1:]
    cut = torch.arange(knots, device=count.device) * size
    at = torch.searchsorted(end, cut // knots, right=True).clamp(max=count.size(2) - 1)
    after = end.gather(2, at) * knots - cut
    return Cuts(at, count.gather(2, at) * knots - after, after, size.clamp(min=1))


def _find_cuts_by_mass(mass: Tensor, knots: int) -> Cuts:
    """The first band starts in the first bin, even an empty one. So values of weight 0 below all
    others lie in a band too, where they have their gradient and show their NaN."""
    end, knot = mass.cumsum(2), torch.arange(knots, device=mass.device)
    size = end[..., -1:]
    end, cut = end * knots, knot * size
    at = torch.searchsorted(end.detach(), cut.detach(), right=True)
    at = at.clamp(max=mass.size(2) - 1).masked_fill(knot == 0, 0)
    after = end.gather(2, at) - cut
    return Cuts(at, mass.gather(2, at) * knots - after, after, divisor(size))


def quantiles(total: Tensor, count: Tensor, knots: int) -> Tensor:
    """The means of ``knots`` bands of equal mass, ``[sets, C, knots]``."""
    at, before, after, size = find_cuts(count, knots)
    # Bins without a cut lie whole in the band of the last cut. The others go to a spare band, 0.
    band = at.new_zeros(count.shape).scatter_add(2, at, torch.ones_like(at))
    band = band.cumsum(2).scatter(2, at, 0)
    whole = total.new_zeros(*total.shape[:2], knots + 1).scatter_add(2, band, total)[..., 1:]

    if count.is_floating_point():  # lengths are rounded, so they cannot tell which cuts share a bin
        parted, held = total.gather(2, at), count.gather(2, at).to(size.dtype)
        shared = at == F.pad(at, (0, 1), value=-1)[..., 1:]  # with the next cut
        first = parted * (size.where(shared, after) / divisor(held)).masked_fill(held == 0, knots)
        last = F.pad(parted * (before / divisor(held)), (0, 1))[..., 1:].masked_fill(shared, 0)
        return ((whole.to(size.dtype) * knots + first + last) / size).to(total.dtype)

    mean = total.gather(2, at) / count.gather(2, at).clamp(min=1)
    first = mean * after.minimum(size)
    last = mean * before.masked_fill(before >= size, 0)  # else it was that band's first too
    return (whole * knots + first + F.pad(last, (0, 1))[..., 1:]) / size


def weigh(total: Tensor, count: Tensor, weight: Tensor) -> Tensor:
    return (quantiles(total, count, weight.size(1)) * weight).sum(2)
