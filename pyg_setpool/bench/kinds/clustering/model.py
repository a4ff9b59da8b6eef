"""The network that maps a set to a mixture of Gaussians."""

import math
from typing import cast

import torch.nn.functional as F
from torch import Tensor, nn
from torch_geometric.nn import MLP, aggr

from pyg_setpool import PMAAggregation, UMBCAggregation
from pyg_setpool.bench.kinds.clustering.chunks import pool_in_chunks, set_index, stream_state
from pyg_setpool.bench.kinds.clustering.sources import Scaling
from pyg_setpool.bench.models.pools import make_pool
from pyg_setpool.bench.models.slot_dropout import drops_slots, sample_slots
from pyg_setpool.bench.models.wiring import ElementMLP
from pyg_setpool.bench.settings import Settings
from pyg_setpool.bench.specs import parse
from pyg_setpool.data.datasets.mixtures import Mixture

_MIN_DEVIATION = 0.01  # in standardised units. Else a repeated element has unbounded likelihood


class Clusterer(nn.Module):
    """An MLP on each element, a pool, and an MLP that gives the weights, means and deviations.

    It standardises its input, and returns mixtures in the units of the data.
    """

    centre: Tensor
    scale: Tensor

    def __init__(self, settings: Settings, scaling: Scaling, components: int) -> None:
        super().__init__()
        self.components, self.samples = components, cast(int, settings.samples)
        self.register_buffer("centre", scaling.centre)
        self.register_buffer("scale", scaling.scale)
        channels, hidden = len(scaling.centre), settings.hidden
        self.encoder = (
            ElementMLP(channels, settings)
            if parse(settings.backbone).options
            else MLP([channels] + [hidden] * settings.layers, norm=None)
        )
        self.pool, width = make_pool(settings.pool, hidden, cast(int, settings.points))
        # With a seed for each component, the components share the head.
        self.num_seeds = components if _count_seeds(self.pool) == components else 1
        outputs = components * (1 + 2 * channels) // self.num_seeds
        self.head = MLP([width // self.num_seeds, hidden, hidden, outputs], norm=None)

    def forward(self, x: Tensor, chunk: Tensor | None = None) -> Mixture:
        """Returns the mixtures of `x` `[B, N, D]`, whole or in chunks. Samples are averaged."""
        pooled = self.pooled(x, chunk)
        out = self.head(pooled.unflatten(2, (self.num_seeds, -1)))
        out = out.view(len(pooled), len(x), self.components, -1)
        logits, means, spreads = out.split([1, x.size(2), x.size(2)], 3)
        deviations = F.softplus(spreads) / math.log(2) + _MIN_DEVIATION
        return Mixture(
            logits[..., 0].softmax(2).mean(0),
            self.centre + self.scale * means.mean(0),
            (self.scale * deviations).square().mean(0),
        )

    def pooled(self, x: Tensor, chunk: Tensor | None = None) -> Tensor:
        """Returns `[samples, B, width]`. Only slot dropout in eval mode gives several samples."""
        h = self.encoder((x - self.centre) / self.scale)
        if drops_slots(self.pool) and not self.training:
            return sample_slots(self.pool, stream_state(self.pool, h, chunk), self.samples)
        if chunk is None:
            return self.pool(h.flatten(0, 1), set_index(h), dim_size=len(h))[None]
        return pool_in_chunks(self.pool, h, chunk)[None]


def _count_seeds(pool: nn.Module | None) -> int:
    """Returns the number of seed vectors that are concatenated in the pool's output."""
    if isinstance(pool, UMBCAggregation):
        return _count_seeds(pool.slot_encoder)
    if isinstance(pool, aggr.SetTransformerAggregation) and pool.concat:
        return pool.num_seed_points
    return pool.num_seeds if isinstance(pool, PMAAggregation) and pool.readout == "concat" else 1
