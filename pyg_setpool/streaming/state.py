"""What a streaming operator keeps between chunks.

Saved states name this module and class, so neither may move.
"""

from dataclasses import dataclass, fields, replace
from typing import Any

import torch
from torch import Tensor

from pyg_setpool.ops.attend import Sums

FORMAT_VERSION = 1


@dataclass(frozen=True, eq=False, repr=False)
class State:
    """The sums of some sets so far. Its size does not depend on how many elements they had."""

    operator: str  # the class and settings that shape the sums
    fingerprint: Tensor  # a few values of each parameter that shapes the sums
    noise: Tensor  # the draw of random slots, flat; empty if they are not random
    count: Tensor  # [sets], int64
    total: Tensor
    norm: Tensor
    peak: Tensor

    @property
    def sums(self) -> Sums:
        return Sums(self.total, self.norm, self.peak)

    def add(self, sums: Sums, count: Tensor) -> "State":
        total, norm, peak = self.sums.merge(sums)
        return replace(self, count=self.count + count, total=total, norm=norm, peak=peak)

    def to(self, device: torch.device | str | int) -> "State":
        """A copy on another device."""
        device = torch.device(device)
        tensors = {key: value for key, value in vars(self).items() if isinstance(value, Tensor)}
        return replace(self, **{key: value.to(device) for key, value in tensors.items()})  # type: ignore[arg-type]

    def __getstate__(self) -> dict[str, Any]:
        return {"format_version": FORMAT_VERSION, **vars(self)}

    def __setstate__(self, saved: dict[str, Any]) -> None:
        if saved.get("format_version") != FORMAT_VERSION:
            raise ValueError(
                f"Expected a stream state of format {FORMAT_VERSION}, got format "
                f"{saved.get('format_version')}. Upgrade pyg_setpool to read it"
            )
        vars(self).update({field.name: saved[field.name] for field in fields(self)})

    def __repr__(self) -> str:
        return f"State({self.operator}, sets={self.count.size(0)})"


torch.serialization.add_safe_globals([State])
