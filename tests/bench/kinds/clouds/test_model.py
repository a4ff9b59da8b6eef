import numpy as np
import pytest
import torch
from torch_geometric.nn import GATConv, GCNConv, GINConv

from pyg_setpool.bench.kinds.clouds.model import CloudNetwork
from pyg_setpool.bench.models.tasks import Classification
from pyg_setpool.bench.settings import Settings

TASK = Classification(np.zeros(1), ("a", "b", "c"))
UMBC = "umbc(encoder=set-transformer,slots=6,dropout=0.5)"


def network(backbone="mlp", pool="mean", **more):
    torch.manual_seed(0)
    return CloudNetwork(Settings(backbone, pool, hidden=8, head="linear", **more), TASK, 12).eval()


def nearest(cloud, k):
    near = (
        torch.cdist(cloud, cloud).fill_diagonal_(torch.inf).argsort()[:, : min(k, len(cloud) - 1)]
    )
    joined = torch.zeros(len(cloud), len(cloud), dtype=torch.bool).scatter(1, near, True)
    return (joined | joined.T).nonzero().T


def pyg_layer(name, layer):
    if name == "gin":
        conv = GINConv(torch.nn.Identity())
        conv.nn = layer.mlp
    elif name == "gcn":
        conv = GCNConv(3, 8)
        conv.lin.weight, conv.bias = layer.lin.weight, layer.lin.bias
    elif name == "gat":
        conv = GATConv(3, 8)
        conv.lin.weight, conv.bias = layer.weight, layer.bias
        conv.att_src.data, conv.att_dst.data = layer.attention.data.view(2, 1, 1, 8)
    else:
        conv = layer.layer
    return conv


@pytest.mark.parametrize(
    ("backbone", "k"),
    [("gcn(k=3)", 3), ("gat(k=3)", 3), ("gin(k=30)", 30), ("torch_geometric.nn:SAGEConv", 16)],
)
def test_gnns_are_pygs_on_each_clouds_nearest_neighbours(backbone, k):
    model = network(backbone, layers=1)
    conv, points = pyg_layer(backbone[:3], model.layers[0]), torch.randn(3, 24, 3).requires_grad_()
    ours = model.elements(points)[0]
    theirs = torch.cat([conv(cloud, nearest(cloud.detach(), k)) for cloud in points])
    torch.testing.assert_close(ours, theirs)
    gradients = [torch.autograd.grad(out.square().mean(), points) for out in (ours, theirs)]
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize(("backbone", "pool"), [("isab", "pswe"), ("gcn", "max"), ("mlp", UMBC)])
def test_a_prediction_depends_on_neither_batch_nor_order(backbone, pool):
    model, points = network(backbone, pool), torch.randn(3, 20, 3)
    torch.testing.assert_close(model(points)[1:2], model(points[1:2].flip(1)))


def test_monte_carlo_averages_probabilities():
    model, points = network(pool=UMBC, samples=4), torch.randn(3, 20, 3)
    model.head.weight.data *= 100  # so that the samples disagree
    torch.manual_seed(0)
    state = model.state(points)
    samples = model.head(model.pool.sample(state, 4))
    torch.testing.assert_close(model(points).softmax(1), samples.softmax(2).mean(0))
    assert not torch.allclose(model(points).softmax(1), samples.mean(0).softmax(1), atol=1e-4)
