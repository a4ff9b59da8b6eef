"""The graph classifier in which the pools are compared."""

from torch import Tensor, nn

from pyg_setpool.bench.backbones import BACKBONES
from pyg_setpool.bench.batches import Batch
from pyg_setpool.bench.pools import POOLS
from pyg_setpool.bench.settings import Settings


class Classifier(nn.Module):
    """Backbone layers with ReLU between them, a pool, and one linear layer."""

    def __init__(self, settings: Settings, in_channels: int, classes: int, set_size: int) -> None:
        super().__init__()
        hidden, layer = settings.hidden, BACKBONES[settings.backbone]
        widths = [in_channels] + [hidden] * (settings.layers - 1)
        # Built before the pool, so that one seed gives every pool the same backbone.
        self.layers = nn.ModuleList(layer(width, hidden) for width in widths)
        self.pool = POOLS[settings.pool](hidden, set_size)
        self.head = nn.Linear(getattr(self.pool, "out_channels", hidden), classes)

    def forward(self, batch: Batch) -> Tensor:
        x = batch.x
        for depth, layer in enumerate(self.layers):
            x = layer(x.relu() if depth else x, batch)
        return self.head(self.pool(x, batch.graph, dim_size=len(batch.y)))
