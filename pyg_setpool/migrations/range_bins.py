"""The adaptive bins that streaming PSWE had in 0.3.0.dev0, for its states and ``state_dict``s.

Bins have one width, the smallest power of two at which they cover the range of the values. Those
next to zero are subdivided as floating-point numbers are. All edges are multiples of powers of two,
so the bins of a wider range are unions of the bins of a narrower one.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from pyg_setpool.segments import Segments

_OCTAVES = 10


@dataclass(frozen=True)
class RangeBins:
    """Has the methods of ``AdaptiveBins``."""

    values: Tensor  # [sets, C, 2]: the lowest and the highest finite value of positive weight
    num_bins: int

    @classmethod
    def empty(cls, like: Tensor, num_sets: int, channels: int, num_bins: int) -> "RangeBins":
        top = like.new_full((num_sets, channels), torch.finfo(like.dtype).max)
        return cls(torch.stack([top, -top], 2), num_bins)

    @classmethod
    def of_whole_sets(cls, z: Tensor, sets: Segments, num_bins: int) -> Tensor:
        return cls.empty(z, sets.num_sets, z.size(1), num_bins).including(z, sets).find(z, sets)

    @property
    def levels(self) -> Tensor:
        return self.values.new_zeros(*self.values.shape[:2], 0, dtype=torch.int32)

    def including(self, z: Tensor, sets: Segments) -> "RangeBins":
        z, top = z.detach(), torch.finfo(z.dtype).max
        if sets.weight is not None:
            z = z.masked_fill(sets.weight[:, None] == 0, torch.inf)
        index = sets.index_and_position(z.size(0))[0][:, None].expand_as(z)
        low = self.values[..., 0].scatter_reduce(0, index, z.nan_to_num(top, top, top), "amin")
        high = self.values[..., 1].scatter_reduce(0, index, z.nan_to_num(-top, -top, -top), "amax")
        return RangeBins(torch.stack([low, high], 2), self.num_bins)

    def union(self, *others: "RangeBins") -> "RangeBins":
        low, high = torch.stack([bins.values for bins in (self, *others)]).unbind(3)
        return RangeBins(torch.stack([low.amin(0), high.amax(0)], 2), self.num_bins)

    def find(self, z: Tensor, sets: Segments) -> Tensor:
        grid, index = self._grid(), sets.index_and_position(z.size(0))[0]
        cells = _find_cells(z.detach(), grid.width.index_select(0, index), self.num_bins)
        return _as_bins(cells - grid.first.index_select(0, index), self.num_bins)

    def containing(self, finer: "RangeBins") -> Tensor:
        grid, halves = self._grid(), _edges(finer._grid()) / 2
        middles = halves[..., :-1] + halves[..., 1:]
        cells = _find_cells(middles, grid.width[..., None], self.num_bins)
        return _as_bins(cells - grid.first[..., None], self.num_bins)

    def edges(self) -> tuple[Tensor, Tensor]:
        low, high = self.values.split(1, 2)
        inner = _edges(self._grid())[..., 1:-1].clamp(low, high)
        return torch.cat([low, inner], 2), torch.cat([inner, high], 2)

    def _grid(self) -> "_Grid":
        return _fit_grid(self.values[..., 0], self.values[..., 1], self.num_bins)


class _Grid(NamedTuple):
    """The bins of each set and channel. They are consecutive cells, and cell 0 starts at zero."""

    width: Tensor  # [sets, C]
    first: Tensor  # [sets, C]: the cell of bin 0
    num_bins: int


def _subdivision(num_bins: int) -> tuple[int, int]:
    """Returns the cells per octave near zero, a power of two, and the number of such octaves."""
    return (1 << ((num_bins // 32).bit_length() - 1), _OCTAVES) if num_bins >= 32 else (1, 0)


def _fit_grid(low: Tensor, high: Tensor, num_bins: int) -> _Grid:
    """Returns the grid for values from ``low`` to ``high``. Empty sets have low > high."""
    low, limits = low.minimum(high), torch.finfo(low.dtype)
    per_octave, octaves = _subdivision(num_bins)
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
    return _Grid(width, _find_cells(low, width, num_bins) - spare, num_bins)


def _edges(grid: _Grid) -> Tensor:
    """Returns the bins' edges, ``[sets, C, num_bins + 1]``."""
    per_octave, octaves = _subdivision(grid.num_bins)
    cell = grid.first[..., None] + torch.arange(grid.num_bins + 1, device=grid.first.device)
    octave = ((cell.abs() / per_octave).floor() - 1).clamp(0, octaves)
    distance = (cell.abs() - per_octave * octave) * (octave - octaves).exp2().to(cell.dtype)
    return cell.sign() * distance * grid.width[..., None]


def _find_cells(z: Tensor, width: Tensor, num_bins: int) -> Tensor:
    per_octave, octaves = _subdivision(num_bins)
    distance = (z / width).abs()
    clamped = distance.clamp(per_octave * 2.0**-octaves, per_octave)
    step = clamped / clamped.frexp()[0] / (2 * per_octave)  # of the cells there, in widths
    octave = step.log2().round() + octaves  # torch.compile fails on frexp's exponent of a float64
    cell = (distance / step).floor().add(octave, alpha=per_octave)
    return torch.where(z < 0, -1 - cell, cell)


def _as_bins(position: Tensor, num_bins: int) -> Tensor:
    """Clamps positions to bin numbers. A NaN goes to the last bin."""
    return position.nan_to_num(num_bins).clamp(0, num_bins - 1).long()
