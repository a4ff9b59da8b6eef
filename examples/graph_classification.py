"""Swaps mean pooling for PSWE in a plain PyG model.

    python examples/graph_classification.py [ENZYMES.zip]

Without a TU folder or zip, the graphs are generated: rings whose node values have the same mean in
both classes, but have one mode or two. The backbone is linear, so only the pool can distinguish
the classes.
"""

import argparse
import zipfile
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch_geometric.data import Batch, Data
from torch_geometric.loader import DataLoader
from torch_geometric.nn import MeanAggregation, SAGEConv
from torch_geometric.utils import coalesce, degree, unbatch, unbatch_edge_index

from pyg_setpool import PSWEAggregation


def make_graph(label: int) -> Data:
    n = int(torch.randint(20, 60, ()))
    x = torch.randn(n, 1)
    if label:
        x = 0.95 * x.sign() + 0.3 * torch.randn(n, 1)
    nodes = torch.arange(n)
    return Data(x=x, edge_index=torch.stack([nodes, nodes.roll(1)]), y=label)


def read_graphs(path: Path) -> list[Data]:
    """A node's features are its attributes, or else its degree."""
    archive = zipfile.ZipFile(path) if path.is_file() else None
    names = archive.namelist() if archive else [str(file) for file in path.rglob("*.txt")]

    def table(suffix: str) -> torch.Tensor | None:
        for name in names:
            if name.endswith(f"_{suffix}.txt") and "/._" not in name:
                with archive.open(name) if archive else open(name) as file:
                    return torch.from_numpy(np.loadtxt(file, delimiter=",", ndmin=2))
        return None

    graph_ids, x = table("graph_indicator"), table("node_attributes")
    if graph_ids is None:
        raise SystemExit(f"{path} is not a TU folder or zip: it has no NAME_graph_indicator.txt")
    batch, edge_index = graph_ids[:, 0].long() - 1, coalesce(table("A").T.long() - 1)
    x = degree(edge_index[0], len(batch))[:, None] if x is None else x.float()
    xs = unbatch((x - x.mean(0)) / (x.std(0) + 1e-6), batch)
    labels = table("graph_labels")[:, 0].unique(return_inverse=True)[1].tolist()
    graphs = zip(xs, unbatch_edge_index(edge_index, batch, len(xs)), labels, strict=True)
    return [Data(x=x, edge_index=edges, y=y) for x, edges, y in graphs]


class Classifier(torch.nn.Module):
    def __init__(self, channels: int, pool: torch.nn.Module, classes: int) -> None:
        super().__init__()
        self.conv, self.pool = SAGEConv(channels, 16), pool
        self.head = torch.nn.Linear(16, classes)

    def forward(self, batch: Batch) -> torch.Tensor:
        x = self.conv(batch.x, batch.edge_index)
        return self.head(self.pool(x, batch.batch, dim_size=batch.num_graphs))


parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("path", nargs="?", type=Path, help="a TU folder or zip")
parser.add_argument("--steps", type=int, default=200)
args = parser.parse_args()

torch.manual_seed(0)
graphs = read_graphs(args.path) if args.path else [make_graph(i % 2) for i in range(600)]
train, test = torch.utils.data.random_split(graphs, [2 / 3, 1 / 3])
print(f"{args.path or 'Generated rings'}: {len(train)} training and {len(test)} test graphs")

for pool in MeanAggregation(), PSWEAggregation(16):
    model = Classifier(graphs[0].num_features, pool, 1 + max(graph.y for graph in graphs))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    sampler = torch.utils.data.RandomSampler(train, num_samples=32 * args.steps)
    for batch in DataLoader(train, batch_size=32, sampler=sampler):
        optimizer.zero_grad()
        F.cross_entropy(model(batch), batch.y).backward()
        optimizer.step()
    with torch.no_grad():
        correct = sum((model(batch).argmax(1) == batch.y).sum() for batch in DataLoader(test, 256))
    print(f"{type(pool).__name__}: {correct / len(test):.0%} test accuracy")
