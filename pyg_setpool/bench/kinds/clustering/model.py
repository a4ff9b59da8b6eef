"""The network that maps a set to a mixture of Gaussians."""

import math
from typing import cast

import torch.nn.functional as F
from torch import Tensor, nn
from torch_geometric.nn import MLP, aggr

from pyg_setpool import PMAAggregation, UMBCAggregation
from pyg_setpool.bench.kinds.clustering.chunks import pool_in_chunks, set_index, stream_state
from pyg_setpool.bench.kinds.clustering.sources import Units
from pyg_setpool.bench.models.pools import make_pool
from pyg_setpool.bench.models.slot_dropout import drops_slots, sample_slots
from pyg_setpool.bench.models.wiring import ElementMLP
from pyg_setpool.bench.settings import Settings
from pyg_setpool.bench.specs import parse
from pyg_setpool.data.mixtures import Mixture

_LEAST_DEVIATION = 0.01  # in `Units`: on a repeated element, the likelihood would have no bound


class Clusterer(nn.Module):
    """An MLP on each element, a pool, and an MLP that gives the weights, means and deviations.

    It works in standard units, and its mixtures are in those of the data.
    """

    centre: Tensor
    scale: Tensor

    def __init__(self, settings: Settings, units: Units, components: int) -> None:
        super().__init__()
        self.components, self.samples = components, cast(int, settings.samples)
        self.register_buffer("centre", units.centre)
        self.register_buffer("scale", units.scale)
        channels, hidden = len(units.centre), settings.hidden
        self.encoder = (
            ElementMLP(channels, settings)
            if parse(settings.backbone).options
            else MLP([channels] + [hidden] * settings.layers, norm=None)
        )
        self.pool, width = make_pool(settings.pool, hidden, cast(int, settings.points))
        # With a seed for each component, the components share the head.
        self.parts = components if _seeds(self.pool) == components else 1
        outputs = components * (1 + 2 * channels) // self.parts
        self.head = MLP([width // self.parts, hidden, hidden, outputs], norm=None)

    def forward(self, x: Tensor, chunk: Tensor | None = None) -> Mixture:
        """Of the sets `x` `[B, N, D]`, seen whole or in chunks. Samples are averaged."""
        pooled = self.pooled(x, chunk)
        out = self.head(pooled.unflatten(2, (self.parts, -1)))
        out = out.view(len(pooled), len(x), self.components, -1)
        logits, means, spreads = out.split([1, x.size(2), x.size(2)], 3)
        deviations = F.softplus(spreads) / math.log(2) + _LEAST_DEVIATION
        return Mixture(
            logits[..., 0].softmax(2).mean(0),
            self.centre + self.scale * means.mean(0),
            (self.scale * deviations).square().mean(0),
        )

    def pooled(self, x: Tensor, chunk: Tensor | None = None) -> Tensor:
        """`[samples, B, width]`, with one sample unless slot dropout is being tested."""
        h = self.encoder((x - self.centre) / self.scale)
        if drops_slots(self.pool) and not self.training:
            return sample_slots(self.pool, stream_state(self.pool, h, chunk), self.samples)
        if chunk is None:
            return self.pool(h.flatten(0, 1), set_index(h), dim_size=len(h))[None]
        return pool_in_chunks(self.pool, h, chunk)[None]


def _seeds(pool: nn.Module | None) -> int:
    """How many vectors of one kind stand side by side in the pool's output."""
    if isinstance(pool, UMBCAggregation):
        return _seeds(pool.slot_encoder)
    if isinstance(pool, aggr.SetTransformerAggregation) and pool.concat:
        return pool.num_seed_points
    return pool.num_seeds if isinstance(pool, PMAAggregation) and pool.readout == "concat" else 1
