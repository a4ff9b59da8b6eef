"""The network in which the pools are compared."""

from torch import Tensor, nn
from torch.func import functional_call

from pyg_setpool.bench.models.backbones import Batch, MLPLayer, choose_layer
from pyg_setpool.bench.models.pools import make_pool
from pyg_setpool.bench.models.tasks import Task
from pyg_setpool.bench.models.wiring import Wiring
from pyg_setpool.bench.settings import Settings
from pyg_setpool.data.graphs.molecules.ogb import atom_encoder


class Network(nn.Module):
    """Backbone layers with ReLU between them, a pool, and a head."""

    def __init__(
        self, settings: Settings, in_channels: int, task: Task, set_size: int, edge_width: int = 0
    ) -> None:
        super().__init__()
        hidden, molecules = settings.hidden, settings.features == "atoms"
        layer = choose_layer(settings, edge_width)
        self.in_channels, self.wiring = in_channels, Wiring(settings)
        self.encoder = atom_encoder(hidden) if molecules else nn.Identity()
        first = MLPLayer if self.wiring.input_layer else layer
        # Built before the pool, so that one seed gives every pool the same backbone.
        self.layers = nn.ModuleList([first(hidden if molecules else in_channels, hidden)])
        self.layers.extend(layer(hidden, hidden) for _ in range(self.wiring.count - 1))
        self.pool, self.width = make_pool(settings.pool, hidden, set_size)
        self.head = task.head(self.width, settings)

    def encode(self, batch: Batch) -> Tensor:
        return self.wiring(self._first_layer(batch), lambda n, x: self.layers[n](x, batch))

    def _first_layer(self, batch: Batch) -> Tensor:
        """A batch uses few of the one-hot degrees, so most of the first product can be left out."""
        layer, x = self.layers[0], batch.x
        if batch.columns is None:
            return layer(self.encoder(x), batch)
        if not isinstance(name := getattr(layer, "input_weight", None), str):
            whole = x.new_zeros(len(x), self.in_channels).index_copy_(1, batch.columns, x)
            return layer(whole, batch)
        weight = layer.get_parameter(name).index_select(1, batch.columns)
        return functional_call(layer, {name: weight}, (x, batch))

    def forward(self, batch: Batch) -> Tensor:
        x = self.encode(batch)
        if batch.filled is None:
            return self.head(self.pool(x, batch.graph, dim_size=len(batch.y)))
        # PyG's padded pools give NaN for an empty set, so no pool is shown one.
        pooled, place = x.new_zeros(len(batch.y), self.width), batch.filled.cumsum(0) - 1
        if len(x):
            pooled[batch.filled] = self.pool(x, place[batch.graph], dim_size=int(place[-1]) + 1)
        return self.head(pooled)
