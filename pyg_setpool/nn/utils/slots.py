"""The learned slots of SSE and UMBC, with their projections."""

from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_setpool.nn.utils.layers import reset
from pyg_setpool.nn.utils.norm import optional_norm

SLOT_TYPES = ("random", "deterministic")


class SlotBlock(torch.nn.Module):
    """Slots ``mu + softplus(rho) * noise``, or just ``mu``, with their projections."""

    def __init__(
        self,
        in_channels: int,
        channels: int,
        num_slots: int,
        slot_type: str,
        norm: bool,
        bias: bool,
    ) -> None:
        super().__init__()
        self.mu = torch.nn.Parameter(torch.empty(num_slots, channels))
        random = slot_type == "random"
        self.rho = torch.nn.Parameter(torch.empty(num_slots, channels)) if random else None
        self.norm = optional_norm(channels, norm)
        self.query = torch.nn.Linear(channels, channels, bias)
        self.key_value = torch.nn.Linear(in_channels, 2 * channels, bias)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        if self.rho is None:
            torch.nn.init.xavier_uniform_(self.mu)
        else:
            torch.nn.init.uniform_(self.mu, -0.2, 0.2)
            torch.nn.init.uniform_(self.rho, -5, -4)
        for module in self.norm, self.query, self.key_value:
            reset(module)

    def forward(self, noise: Tensor) -> Tensor:
        """Returns the queries, ``[slots, channels]``. With empty ``noise``, slots are ``mu``."""
        slots: Tensor = self.mu
        if self.rho is not None and (noise.size(0) > 0 or torch.is_grad_enabled()):
            # Without noise rho still gets a gradient, of zero: DDP waits for every parameter.
            factor = noise.view_as(slots).to(slots.dtype) if noise.size(0) > 0 else 0
            slots = slots + F.softplus(self.rho) * factor
        return self.query(self.norm(slots))


class SlotBlocks(torch.nn.ModuleList):
    """Several blocks, each of which takes a slice of one flat noise tensor."""

    def __init__(
        self,
        inputs: list[int],
        channels: int,
        counts: list[int],
        slot_type: str,
        norm: bool,
        bias: bool,
    ) -> None:
        pairs = zip(inputs, counts, strict=True)
        super().__init__(SlotBlock(i, channels, count, slot_type, norm, bias) for i, count in pairs)
        self.counts, self.channels = counts, channels
        self.noise_size = sum(counts) * channels if slot_type == "random" else 0

    def projection(self, block: int) -> torch.nn.Linear:
        return cast(SlotBlock, self[block]).key_value

    def queries(self, noise: Tensor, block: int) -> Tensor:
        start, end = (sum(self.counts[:i]) * self.channels for i in (block, block + 1))
        return self[block](noise[start:end])
