"""The bins that follow each set's own values. ``rounding.py`` defines them."""

from dataclasses import dataclass
from types import ModuleType

import torch
from torch import Tensor

from pyg_setpool.ops.backend import choose_backend
from pyg_setpool.ops.sketch import autograd, rounding
from pyg_setpool.segments import Segments, values_are_readable


@dataclass(frozen=True)
class AdaptiveBins:
    """The bins of each set and channel.

    Until a set's values need rounding, those of weight 0 have bins too, which makes the gradient of
    their weights exact. From then on they join the nearest bin, so that they displace no other.
    """

    values: Tensor  # [sets, C, bins], ascending: what each bin's values round to. inf if unused
    levels: Tensor  # [sets, C, 2], int32
    occupied: Tensor | None = None  # which bins have any weight. None if there were no weights

    @classmethod
    def empty(cls, like: Tensor, num_sets: int, channels: int, num_bins: int) -> "AdaptiveBins":
        levels = like.new_zeros(num_sets, channels, 2, dtype=torch.int32)
        return cls(like.new_full((num_sets, channels, num_bins), torch.inf), levels)

    @classmethod
    def of_whole_sets(cls, z: Tensor, sets: Segments, num_bins: int) -> Tensor:
        """Returns the bin of each value of ``z`` ``[N, C]``, in bins for ``z`` alone."""
        if sets.weight is None:
            return _backend(z).bin_sets(z.detach(), sets, num_bins)
        return cls.empty(z, sets.num_sets, z.size(1), num_bins).including(z, sets).find(z, sets)

    def including(self, z: Tensor, sets: Segments) -> "AdaptiveBins":
        """Returns the bins for the values so far and ``z`` ``[N, C]``."""
        z = z.detach()
        weighted = None if sets.weight is None else z.where(sets.weight[:, None] > 0, torch.inf)
        return self._fit(z, weighted, sets, self.levels)

    def union(self, *others: "AdaptiveBins") -> "AdaptiveBins":
        """Returns the bins for the values of all."""
        z, sets = rounding.as_elements(torch.cat([bins.values for bins in others], 2))
        weighted = None
        if any(bins.occupied is not None for bins in others):
            values = torch.cat([bins._values_with_weight() for bins in others], 2)
            weighted = rounding.as_elements(values)[0]
        levels = torch.stack([bins.levels for bins in (self, *others)]).amax(0)
        return self._fit(z, weighted, sets, levels)

    def find(self, z: Tensor, sets: Segments) -> Tensor:
        """Returns the bin of each value of ``z`` ``[N, C]``."""
        return _backend(z).find_bins(z.detach(), sets, self.values, self.levels)

    def containing(self, finer: "AdaptiveBins") -> Tensor:
        """Returns the bin that contains each bin of ``finer``, ``[sets, C, bins]``."""
        found = self.find(*rounding.as_elements(finer.values)).long()
        return found.view(finer.values.transpose(1, 2).shape).transpose(1, 2)

    def edges(self) -> tuple[Tensor, Tensor]:
        """Returns each bin's lower and upper edge."""
        return rounding.edges(self.values, self.levels)

    def _fit(
        self, z: Tensor, weighted: Tensor | None, sets: Segments, levels: Tensor
    ) -> "AdaptiveBins":
        """``weighted`` is ``z`` without the values of weight 0."""
        fit = _backend(z).fit_bins
        everything = AdaptiveBins(*fit(z, sets, self.values, levels))
        if weighted is None and self.occupied is None:
            return everything
        # A first level of 0 would claim that the values of weight 0 still have their bins.
        lowest = torch.cat([levels[..., :1].clamp(min=1), levels[..., 1:]], 2)
        z = z if weighted is None else weighted
        values, levels = fit(z, sets, self._values_with_weight(), lowest)
        keep = everything._keeps_zero_weights
        return AdaptiveBins(
            everything.values.where(keep, values), everything.levels.where(keep, levels)
        )

    @property
    def _keeps_zero_weights(self) -> Tensor:
        return self.levels[..., :1] == 0

    def _values_with_weight(self) -> Tensor:
        if self.occupied is None:
            return self.values
        return self.values.masked_fill(self._keeps_zero_weights & ~self.occupied, torch.inf)


def _backend(x: Tensor) -> ModuleType:
    return autograd if values_are_readable(x) and choose_backend(x.device) == "numba" else rounding
