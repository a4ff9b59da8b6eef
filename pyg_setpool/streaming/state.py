"""What a streaming pool keeps between chunks.

Saved states name this module and their class, so neither may move.
"""

from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar, TypeVar

import torch
from torch import Tensor

from pyg_setpool.migrations import stream_states
from pyg_setpool.ops.attend import Sums
from pyg_setpool.ops.sketch import grid
from pyg_setpool.segments import values_are_readable

FORMAT_VERSION = 3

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
    # The range of the values so far, which places the bins: [sets, slices], or [sets, 0] for the
    # fixed bins of a calibrated pool.
    low: Tensor
    high: Tensor

    @property
    def weighted(self) -> bool:
        return self.bin_mass.size(2) > 0

    def as_weighted(self) -> "SketchState":
        if self.weighted:
            return self
        return self.replace({"bin_mass": self.bin_count.to(self.total.dtype)})

    def rebinned(self, low: Tensor, high: Tensor) -> "SketchState":
        """Moves the sums into the bins of a range that contains the current one."""
        wider = self.replace({"low": low, "high": high})
        if values_are_readable(low) and low.equal(self.low) and high.equal(self.high):
            return wider
        if low.size(1) == 0:
            return wider
        num_bins = self.total.size(2)
        grids = (grid.fit_grid(state.low, state.high, num_bins) for state in (self, wider))
        target = grid.containing_bins(*grids)
        names = ["total", "bin_count", "bin_mass"] if self.weighted else ["total", "bin_count"]
        sums = {name: getattr(self, name) for name in names}
        return wider.replace(
            {name: torch.zeros_like(old).scatter_add(2, target, old) for name, old in sums.items()}
        )

    def merge(self, other: "SketchState") -> "SketchState":
        extent = self.low.minimum(other.low), self.high.maximum(other.high)
        return self.rebinned(*extent).add(other.rebinned(*extent))

    def add(self, other: "SketchState") -> "SketchState":
        """``merge`` for states that have the same bins."""
        if self.weighted or other.weighted:
            return BaseState.merge(self.as_weighted(), other.as_weighted())
        return BaseState.merge(self, other)


torch.serialization.add_safe_globals([State, SketchState])
