"""Classifies point clouds with a kNN graph, an edge convolution and PSWE.

    python examples/point_cloud_classification.py [clouds.npz | ModelNet10/]

An .npz file has `points` [clouds, points, 3], `labels`, and optionally `is_train`. A folder has
CLASS/train/*.off and CLASS/test/*.off, and needs trimesh. Without either, the clouds are generated:
stretched and noisy spheres, cubes, cylinders and octahedra.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.nn import MLP, EdgeConv, MeanAggregation

from pyg_setpool import PSWEAggregation
from pyg_setpool.transforms import knn_graph

POINTS = 128  # drawn from each cloud for each batch


def make_clouds(count: int = 800) -> tuple[Tensor, Tensor, Tensor]:
    p, labels = torch.randn(count, 256, 3), torch.arange(count) % 4
    cylinder = p[..., :2].norm(dim=-1).maximum(p[..., 2].abs())
    norms = torch.stack([p.norm(dim=-1), p.abs().amax(-1), cylinder, p.abs().sum(-1)])
    points = p / norms[labels, torch.arange(count), :, None] + 0.03 * torch.randn_like(p)
    return points * (0.6 + 0.8 * torch.rand(count, 1, 3)), labels, torch.arange(count) < 600


def read_clouds(path: Path) -> tuple[Tensor, Tensor, Tensor]:
    if path.is_dir():
        import trimesh

        files = sorted(path.glob("*/*/[!.]*.off"))
        if not files:
            raise SystemExit(f"{path} has no CLASS/train/*.off")
        surfaces = (trimesh.sample.sample_surface(trimesh.load(f), 1024, seed=0) for f in files)
        points, labels = np.stack([s[0] for s in surfaces]), [f.parts[-3] for f in files]
        is_train = np.array([f.parent.name == "train" for f in files])
    else:
        with np.load(path) as arrays:
            points, labels = arrays["points"], arrays["labels"].ravel()
            is_train = arrays.get("is_train", np.random.default_rng(0).random(len(labels)) < 0.8)
    labels = np.unique(labels, return_inverse=True)[1]
    return torch.tensor(points).float(), torch.tensor(labels), torch.tensor(is_train).bool()


class Classifier(torch.nn.Module):
    def __init__(self, pool: torch.nn.Module, classes: int) -> None:
        super().__init__()
        self.conv, self.pool = EdgeConv(MLP([6, 32], norm=None, plain_last=False), "mean"), pool
        self.lin, self.head = torch.nn.Linear(32, 64), MLP([64, 64, classes], norm="layer_norm")

    def forward(self, pos: Tensor, batch: Tensor) -> Tensor:
        x = self.conv(pos, knn_graph(pos, 6, batch))  # the clouds may differ in size
        return self.head(self.pool(self.lin(x), batch))


def as_batch(clouds: Tensor) -> tuple[Tensor, Tensor]:
    pos = clouds[:, torch.randperm(clouds.size(1))[:POINTS]]
    return pos.flatten(0, 1), torch.arange(len(pos)).repeat_interleave(pos.size(1))


parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("path", nargs="?", type=Path, help="an .npz file or a ModelNet folder")
parser.add_argument("--steps", type=int, default=300)
args = parser.parse_args()

torch.manual_seed(0)
points, labels, is_train = read_clouds(args.path) if args.path else make_clouds()
points -= points.mean(1, keepdim=True)
points /= points.norm(dim=2, keepdim=True).amax(1, keepdim=True)
train, test = is_train.nonzero()[:, 0], (~is_train).nonzero()[:, 0]
print(f"{args.path or 'Generated shapes'}: {len(train)} training and {len(test)} test clouds")

for pool in MeanAggregation(), PSWEAggregation(64):
    model = Classifier(pool, int(labels.max()) + 1)
    optimizer = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, args.steps)
    for _ in range(args.steps):
        ids = train[torch.randint(len(train), (32,))]
        optimizer.zero_grad()
        F.cross_entropy(model(*as_batch(points[ids])), labels[ids]).backward()
        optimizer.step()
        schedule.step()
    with torch.no_grad():
        predictions = torch.cat([model(*as_batch(points[ids])).argmax(1) for ids in test.split(64)])
    print(
        f"{type(pool).__name__}: {(predictions == labels[test]).float().mean():.0%} test accuracy"
    )
