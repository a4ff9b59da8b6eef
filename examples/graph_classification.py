"""Swaps mean pooling for PSWE in a plain PyG model.

The graphs are generated: rings whose node values have the same mean in both classes, but come from
one bump or from two. The backbone is linear, so only the pool can tell the classes apart.
"""

import torch
import torch.nn.functional as F
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader
from torch_geometric.nn import MeanAggregation, SAGEConv

from pyg_setpool import PSWEAggregation


def make_graph(label: int) -> Data:
    n = int(torch.randint(20, 60, ()))
    x = torch.randn(n, 1)
    if label:
        x = 0.95 * x.sign() + 0.3 * torch.randn(n, 1)
    nodes = torch.arange(n)
    return Data(x=x, edge_index=torch.stack([nodes, nodes.roll(1)]), y=label)


class Classifier(torch.nn.Module):
    def __init__(self, pool: torch.nn.Module) -> None:
        super().__init__()
        self.conv, self.pool, self.head = SAGEConv(1, 16), pool, torch.nn.Linear(16, 2)

    def forward(self, batch: Data) -> torch.Tensor:
        x = self.conv(batch.x, batch.edge_index)
        return self.head(self.pool(x, batch.batch, dim_size=batch.num_graphs))


def accuracy(pool: torch.nn.Module, train: list[Data], test: list[Data]) -> float:
    model = Classifier(pool)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for _ in range(10):
        for batch in DataLoader(train, batch_size=32, shuffle=True):
            optimizer.zero_grad()
            F.cross_entropy(model(batch), batch.y).backward()
            optimizer.step()
    with torch.no_grad():
        (batch,) = DataLoader(test, batch_size=len(test))
        return float((model(batch).argmax(1) == batch.y).float().mean())


if __name__ == "__main__":
    torch.manual_seed(0)
    graphs = [make_graph(i % 2) for i in range(600)]
    for pool in MeanAggregation(), PSWEAggregation(16):
        score = accuracy(pool, graphs[:400], graphs[400:])
        print(f"{type(pool).__name__}: {score:.0%} on 200 generated test graphs")
