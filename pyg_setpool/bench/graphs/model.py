"""The network in which the pools are compared."""

from torch import Tensor, nn

from pyg_setpool.bench.graphs.backbones import choose_layer
from pyg_setpool.bench.graphs.batches import Batch
from pyg_setpool.bench.pools import make_pool
from pyg_setpool.bench.settings import Settings
from pyg_setpool.bench.tasks import Task
from pyg_setpool.data.ogb import atom_encoder


class Network(nn.Module):
    """Backbone layers with ReLU between them, a pool, and one linear layer."""

    def __init__(self, settings: Settings, in_channels: int, task: Task, set_size: int) -> None:
        super().__init__()
        hidden, molecules = settings.hidden, settings.features == "atoms"
        layer = choose_layer(settings.backbone, bonds=molecules)
        self.encoder = atom_encoder(hidden) if molecules else nn.Identity()
        widths = [hidden if molecules else in_channels] + [hidden] * (settings.layers - 1)
        # Built before the pool, so that one seed gives every pool the same backbone.
        self.layers = nn.ModuleList(layer(width, hidden) for width in widths)
        self.pool, self.width = make_pool(settings.pool, hidden, set_size)
        self.head = task.head(self.width)

    def encode(self, batch: Batch) -> Tensor:
        x = self.encoder(batch.x)
        for depth, layer in enumerate(self.layers):
            x = layer(x.relu() if depth else x, batch)
        return x

    def forward(self, batch: Batch) -> Tensor:
        x = self.encode(batch)
        if batch.filled is None:
            return self.head(self.pool(x, batch.graph, dim_size=len(batch.y)))
        # PyG's padded pools give NaN for an empty set, so no pool is shown one.
        pooled, place = x.new_zeros(len(batch.y), self.width), batch.filled.cumsum(0) - 1
        if len(x):
            pooled[batch.filled] = self.pool(x, place[batch.graph], dim_size=int(place[-1]) + 1)
        return self.head(pooled)
