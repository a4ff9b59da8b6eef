"""What a streaming pool keeps between chunks.

Saved states name this module and their class, so neither may move.
"""

from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar, TypeVar

import torch
from torch import Tensor

from pyg_setpool.migrations import stream_states
from pyg_setpool.migrations.range_bins import RangeBins
from pyg_setpool.ops.attend import Sums
from pyg_setpool.ops.sketch import AdaptiveBins
from pyg_setpool.segments import Segments, values_are_readable

FORMAT_VERSION = 4

S = TypeVar("S", bound="BaseState")


@dataclass(frozen=True, eq=False, repr=False)
class BaseState:
    """The sums of some sets so far. Its size does not depend on how many elements they had."""

    # The fields that add up over the elements: with gradients, and without.
    SUMS: ClassVar[tuple[str, ...]]
    COUNTS: ClassVar[tuple[str, ...]]

    operator: str  # the class and settings that shape the sums
    fingerprint: Tensor  # a few values of each parameter that shapes the sums
    count: Tensor  # [sets], int64: the number of elements, whatever their weights
    mass: Tensor  # [sets]: their total weight
    total: Tensor

    def merge(self: S, other: S) -> S:
        """Returns the state of the elements of both, without any checks."""
        names = self.SUMS + self.COUNTS
        return self.replace({name: getattr(self, name) + getattr(other, name) for name in names})

    def zeroed(self: S) -> S:
        """Returns a state without elements. Sums merged into it take this one's scale."""
        names = self.SUMS + self.COUNTS
        return self.replace({name: torch.zeros_like(getattr(self, name)) for name in names})

    def replace(self: S, values: dict[str, Any]) -> S:
        return replace(self, **values)

    def to(self: S, device: torch.device | str | int) -> S:
        """Returns a copy on another device."""
        device = torch.device(device)
        tensors = {key: value for key, value in vars(self).items() if isinstance(value, Tensor)}
        return self.replace({key: value.to(device) for key, value in tensors.items()})

    def __getstate__(self) -> dict[str, Any]:
        return {"format_version": FORMAT_VERSION, **vars(self)}

    def __setstate__(self, saved: dict[str, Any]) -> None:
        if saved.get("format_version") not in range(1, FORMAT_VERSION + 1):
            raise ValueError(
                f"Expected a stream state of format {FORMAT_VERSION}, got format "
                f"{saved.get('format_version')}. Upgrade pyg_setpool to read it"
            )
        saved = stream_states.upgrade(saved)
        vars(self).update({field.name: saved[field.name] for field in fields(self)})

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.operator}, sets={self.count.size(0)})"


@dataclass(frozen=True, eq=False, repr=False)
class State(BaseState):
    """The sums of gated attention, PMA, SSE or UMBC."""

    SUMS = ("total", "norm", "mass")
    COUNTS = ("count",)

    norm: Tensor
    peak: Tensor
    noise: Tensor  # the draw of random slots, flat; empty if they are not random

    @property
    def sums(self) -> Sums:
        return Sums(self.total, self.norm, self.peak)

    def add(self, sums: Sums, count: Tensor, mass: Tensor) -> "State":
        total, norm, peak = self.sums.merge(sums)
        count, mass = self.count + count, self.mass + mass
        return replace(self, count=count, mass=mass, total=total, norm=norm, peak=peak)

    def merge(self, other: "State") -> "State":
        return self.add(other.sums, other.count, other.mass)


@dataclass(frozen=True, eq=False, repr=False)
class SketchState(BaseState):
    """The bins of streaming PSWE: ``total`` and ``bin_count`` are ``[sets, slices, bins]``."""

    SUMS = ("total", "mass", "bin_mass")
    COUNTS = ("count", "bin_count")

    bin_count: Tensor  # int64: the number of elements of positive weight
    bin_mass: Tensor  # their total weight; [sets, slices, 0] until a chunk has had weights
    # Those of ``AdaptiveBins``. ``RangeBins`` have no levels, and fixed bins have neither: the last
    # axis is then empty.
    bin_values: Tensor
    levels: Tensor

    @property
    def bins(self) -> Any:
        """The bins that follow the values, or ``None`` if they are fixed."""
        if self.levels.size(2) > 0:
            occupied = self.bin_count > 0 if self.weighted else None
            return AdaptiveBins(self.bin_values, self.levels, occupied)
        return RangeBins(self.bin_values, self.total.size(2)) if self.bin_values.size(2) else None

    @property
    def weighted(self) -> bool:
        return self.bin_mass.size(2) > 0

    def as_weighted(self) -> "SketchState":
        if self.weighted:
            return self
        return self.replace({"bin_mass": self.bin_count.to(self.total.dtype)})

    def zeroed(self) -> "SketchState":
        """Returns a state without elements, which keeps these bins whatever is added to it."""
        return _SketchWithFinalBins(**vars(super().zeroed()))

    def with_bins_for(self, z: Tensor, sets: Segments) -> "SketchState":
        return self.rebinned(self.bins.including(z, sets))

    def rebinned(self, bins: AdaptiveBins) -> "SketchState":
        """Moves the sums into bins that were fitted to this state's values and to others."""
        state = self.replace({"bin_values": bins.values, "levels": bins.levels})
        if values_are_readable(bins.values) and bins.values.equal(self.bin_values):
            return state
        target = bins.containing(self.bins)
        names = ["total", "bin_count", "bin_mass"] if self.weighted else ["total", "bin_count"]
        sums = {name: getattr(self, name) for name in names}
        return state.replace(
            {name: torch.zeros_like(old).scatter_add(2, target, old) for name, old in sums.items()}
        )

    def merge(self, other: "SketchState") -> "SketchState":
        if self.bins is None:
            return self.add(other)
        bins = self.bins.union(other.bins)
        return self.rebinned(bins).add(other.rebinned(bins))

    def add(self, other: "SketchState") -> "SketchState":
        """``merge`` for states that have the same bins."""
        if self.weighted or other.weighted:
            return BaseState.merge(self.as_weighted(), other.as_weighted())
        return BaseState.merge(self, other)


class _SketchWithFinalBins(SketchState):
    """Takes values that the bins have seen before.

    If they are computed again, they may round differently, which must not add or move a bin.
    """

    def with_bins_for(self, z: Tensor, sets: Segments) -> SketchState:
        return self


torch.serialization.add_safe_globals([State, SketchState])
