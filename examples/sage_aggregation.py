"""Uses FSPool as the `aggr=` of a SAGEConv, to classify nodes.

    python examples/sage_aggregation.py [ENZYMES.zip]

Without a TU folder or zip that has node labels, the graph is generated: a node's neighbours have
values near -1 and 1, or near 0 with a few outliers. Mean and variance are similar in both.
"""

import argparse
import shutil
import tempfile
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch_geometric.data import Data
from torch_geometric.nn import SAGEConv

from pyg_setpool import FSPoolAggregation


def make_graph(nodes: int = 1500, neighbours: int = 16) -> Data:
    x, y = torch.randn(nodes), torch.randint(2, (nodes,))
    is_moderate = ((x.abs() > 0.5) & (x.abs() < 1.6)).float()
    source = torch.stack([is_moderate, 1 - is_moderate])[y].multinomial(neighbours).flatten()
    target = torch.arange(nodes).repeat_interleave(neighbours)
    return Data(x=x[:, None], edge_index=torch.stack([source, target]), y=y)


def read_graph(path: Path) -> Data:
    """Reads a TU dataset as one graph. Nodes without attributes get the constant feature 1."""
    with tempfile.TemporaryDirectory() as scratch:
        if path.is_file():
            shutil.unpack_archive(path, scratch)
        tables = {
            part: torch.from_numpy(np.loadtxt(file, delimiter=",", ndmin=2))
            for part in ("A", "node_labels", "node_attributes")
            for file in (Path(scratch) if path.is_file() else path).rglob(f"[!.]*_{part}.txt")
        }
    if "node_labels" not in tables:
        raise SystemExit(f"{path} is not a TU folder or zip with a NAME_node_labels.txt")
    y = tables["node_labels"][:, 0].unique(return_inverse=True)[1]
    x = tables.get("node_attributes", torch.ones(len(y), 1)).float()
    return Data(x=x / (x.square().mean(0).sqrt() + 1e-6), edge_index=tables["A"].T.long() - 1, y=y)


class Classifier(torch.nn.Module):
    def __init__(self, channels: int, aggr: str | torch.nn.Module, classes: int) -> None:
        super().__init__()
        self.embed, self.head = torch.nn.Linear(channels, 16), torch.nn.Linear(32, classes)
        # For a pool that changes the width, such as PSWEAggregation(-1, 8), pass -1 for the 16.
        self.conv = SAGEConv(16, 32, aggr=aggr)

    def forward(self, graph: Data) -> torch.Tensor:
        return self.head(self.conv(self.embed(graph.x), graph.edge_index).relu())


parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("path", nargs="?", type=Path, help="a TU folder or zip with node labels")
parser.add_argument("--steps", type=int, default=150)
args = parser.parse_args()

torch.manual_seed(0)
data = read_graph(args.path) if args.path else make_graph()
train = torch.rand(data.num_nodes) < 0.5
print(f"{args.path or 'Generated graph'}: {data.num_nodes} nodes, about half for training")

for name, aggr in {"mean": "mean", "FSPool": FSPoolAggregation(16, reduce="mean")}.items():
    model = Classifier(data.num_features, aggr, int(data.y.max()) + 1)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for _ in range(args.steps):
        optimizer.zero_grad()
        F.cross_entropy(model(data)[train], data.y[train]).backward()
        optimizer.step()
    correct = model(data).argmax(1) == data.y
    print(f"SAGEConv with {name}: {correct[~train].float().mean():.0%} test accuracy")
