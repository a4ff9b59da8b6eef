"""Bins that adapt to the range of the values, in a way that does not depend on their order.

Bins have one width, the smallest power of two at which they cover the range. Those next to zero are
subdivided as floating-point numbers are, so that a few large values do not blur many small ones.
All edges are multiples of powers of two. So the bins of a wider range are unions of the bins of a
narrower one, and a histogram moves to them without error.

Saved states depend on this layout, so it must never change.
"""

from typing import NamedTuple

import torch
from torch import Tensor

_OCTAVES = 10


class Grid(NamedTuple):
    """The bins of each set and channel. They are consecutive cells, and cell 0 starts at zero."""

    width: Tensor  # [sets, C]
    first: Tensor  # [sets, C]: the cell of bin 0
    num_bins: int


def subdivision(num_bins: int) -> tuple[int, int]:
    """Returns the cells per octave near zero, a power of two, and the number of such octaves."""
    return (1 << ((num_bins // 32).bit_length() - 1), _OCTAVES) if num_bins >= 32 else (1, 0)


def fit_grid(low: Tensor, high: Tensor, num_bins: int) -> Grid:
    """Returns the grid for values from ``low`` to ``high``, ``[sets, C]``. Empty sets have low >
    high."""
    low, limits = low.minimum(high), torch.finfo(low.dtype)
    per_octave, octaves = subdivision(num_bins)
    spare = int(num_bins >= 8)  # at either end, for values of weight 0 outside the range
    half = high / 2 - low / 2
    near_zero = torch.maximum(low, -high) < half / 4
    sides = near_zero * ((low < 0).long() + (high > 0).long())  # on which cells are subdivided
    # The range is shorter than this many widths, so it meets at most one cell more.
    widths = max(num_bins - 2 * spare - 1, 1) - sides * per_octave * octaves
    needed = half / widths * 2.002
    representable = 2 * limits.eps * torch.maximum(-low, high)
    min_width = torch.maximum(needed, representable).clamp(2.0**-100, limits.max / 4)
    width = min_width / min_width.frexp()[0]
    return Grid(width, _find_cells(low, width, num_bins) - spare, num_bins)


def find_bins(z: Tensor, index: Tensor, grid: Grid) -> Tensor:
    """Returns the bin of each value of ``z`` ``[N, C]``, whose rows are in the sets ``index``."""
    cells = _find_cells(z, grid.width.index_select(0, index), grid.num_bins)
    return _as_bins(cells - grid.first.index_select(0, index), grid.num_bins)


def edges(grid: Grid) -> Tensor:
    """Returns the bins' edges, ``[sets, C, num_bins + 1]``."""
    per_octave, octaves = subdivision(grid.num_bins)
    cell = grid.first[..., None] + torch.arange(grid.num_bins + 1, device=grid.first.device)
    octave = ((cell.abs() / per_octave).floor() - 1).clamp(0, octaves)
    distance = (cell.abs() - per_octave * octave) * (octave - octaves).exp2().to(cell.dtype)
    return cell.sign() * distance * grid.width[..., None]


def containing_bins(fine: Grid, coarse: Grid) -> Tensor:
    """Returns the bin of ``coarse`` that contains each bin of ``fine``: ``[sets, C, num_bins]``."""
    halves = edges(fine) / 2
    cells = _find_cells(halves[..., :-1] + halves[..., 1:], coarse.width[..., None], fine.num_bins)
    return _as_bins(cells - coarse.first[..., None], fine.num_bins)


def _find_cells(z: Tensor, width: Tensor, num_bins: int) -> Tensor:
    per_octave, octaves = subdivision(num_bins)
    distance = (z / width).abs()
    clamped = distance.clamp(per_octave * 2.0**-octaves, per_octave)
    step = clamped / clamped.frexp()[0] / (2 * per_octave)  # of the cells there, in widths
    octave = step.log2().round() + octaves  # torch.compile fails on frexp's exponent of a float64
    cell = (distance / step).floor().add(octave, alpha=per_octave)
    return torch.where(z < 0, -1 - cell, cell)


def _as_bins(position: Tensor, num_bins: int) -> Tensor:
    """Clamps positions to bin numbers. A NaN goes to the last bin."""
    return position.nan_to_num(num_bins).clamp(0, num_bins - 1).long()
