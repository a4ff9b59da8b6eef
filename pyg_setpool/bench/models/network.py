"""The network in which the pools are compared."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call

from pyg_setpool.bench.models.backbones import Batch, MLPLayer, choose_layer
from pyg_setpool.bench.models.pools import make_pool
from pyg_setpool.bench.models.tasks import Task
from pyg_setpool.bench.models.wiring import LayerStack
from pyg_setpool.bench.settings import Settings
from pyg_setpool.data.io.ogb import atom_encoder


class Network(nn.Module):
    """Backbone layers with ReLU between them, a pool, and a head."""

    def __init__(
        self, settings: Settings, in_channels: int, task: Task, set_size: int, edge_width: int = 0
    ) -> None:
        super().__init__()
        hidden, molecules = settings.hidden, settings.features == "atoms"
        layer = choose_layer(settings, edge_width)
        self.in_channels, self.wiring = in_channels, LayerStack(settings)
        self.encoder = atom_encoder(hidden) if molecules else nn.Identity()
        first: Any = MLPLayer if self.wiring.input_layer else layer
        *widths, width = [hidden if molecules else in_channels] + [hidden] * self.wiring.count
        # Built before the pool, so that one seed gives every pool the same backbone.
        self.layers = nn.ModuleList(
            (layer if n else first)(w, hidden) for n, w in enumerate(widths)
        )
        self.pool, self.width = make_pool(settings.pool, width, set_size)
        self.head = task.head(self.width, settings)

    def encode(self, batch: Batch) -> Tensor:
        if not self.layers:
            return self.encoder(self._all_columns(batch))
        return self.wiring(self._first_layer(batch), lambda n, x: self.layers[n](x, batch))

    def _first_layer(self, batch: Batch) -> Tensor:
        """Applies the first layer, skipping the one-hot degrees that the batch does not use."""
        layer, x = self.layers[0], batch.x
        if batch.columns is None:
            return layer(self.encoder(x), batch)
        if not isinstance(name := layer.input_weight, str):
            return layer(self._all_columns(batch), batch)
        weight = layer.get_parameter(name).index_select(1, batch.columns)
        return functional_call(layer, {name: weight}, (x, batch))

    def _all_columns(self, batch: Batch) -> Tensor:
        x, columns = batch.x, batch.columns
        return (
            x
            if columns is None
            else x.new_zeros(len(x), self.in_channels).index_copy_(1, columns, x)
        )

    def forward(self, batch: Batch) -> Tensor:
        x = self.encode(batch)
        if batch.has_nodes is None:
            return self.head(self.pool(x, batch.graph, dim_size=len(batch.y)))
        if torch.compiler.is_exporting():  # no shape may depend on which sets are empty
            pooled = self.pool(x, batch.graph, dim_size=batch.y.size(0))
            return self.head(pooled.where(batch.has_nodes[:, None], 0))
        # PyG's padded pools give NaN for an empty set, so only the other sets are pooled.
        pooled, index = x.new_zeros(len(batch.y), self.width), batch.has_nodes.cumsum(0) - 1
        if len(x):
            pooled[batch.has_nodes] = self.pool(x, index[batch.graph], dim_size=int(index[-1]) + 1)
        return self.head(pooled)
