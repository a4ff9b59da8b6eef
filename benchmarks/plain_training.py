"""The PSWE paper's GCN, trained as in PyG's examples."""

import functools
import time

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.data import Batch, Data
from torch_geometric.loader import DataLoader
from torch_geometric.nn import GCNConv, global_mean_pool

from benchmarks.sort_baselines import pswe_by_set
from pyg_setpool import PSWEAggregation


class PlainGCN(torch.nn.Module):
    """Uses mean pooling, or with `ref_points` a PSWE that loops over the sets."""

    def __init__(self, features: int, hidden: int, classes: int, ref_points: int | None) -> None:
        super().__init__()
        self.layers = torch.nn.ModuleList(GCNConv(n, hidden) for n in (features, hidden, hidden))
        self.pool = ref_points and PSWEAggregation(hidden, None, ref_points, quantiles="linear")
        self.head = torch.nn.Linear(hidden, classes)

    def forward(self, batch: Batch) -> Tensor:
        x = batch.x
        for depth, layer in enumerate(self.layers):
            x = layer(x.relu() if depth else x, batch.edge_index)
        pool = functools.partial(pswe_by_set, self.pool) if self.pool else global_mean_pool
        return self.head(pool(x, batch.batch, batch.num_graphs))


def train(model: PlainGCN, graphs: list[Data], epochs: int) -> list[float]:
    """Returns the seconds of each epoch."""
    loader = DataLoader(graphs, batch_size=32, shuffle=True)
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)
    seconds = []
    for _ in range(epochs):
        start = time.perf_counter()
        for batch in loader:
            optimizer.zero_grad()
            F.cross_entropy(model(batch), batch.y).backward()
            optimizer.step()
        seconds.append(time.perf_counter() - start)
    return seconds
