import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch_geometric.nn import GATConv, GINEConv

from pyg_setpool.bench.kinds.graphs.batches import Batcher
from pyg_setpool.bench.models.backbones import BACKBONES, choose_layer
from pyg_setpool.bench.models.network import Network
from pyg_setpool.bench.models.wiring import ElementMLP
from pyg_setpool.bench.settings import Settings
from tests.bench.models.test_network import TASK
from tests.data.helpers import load
from tests.data.samples import write_tu
from tests.helpers import scramble

OPTIONS = "(norm=batch,residual=true,dropout=0.5)"


@pytest.fixture
def batcher(tmp_path):
    """A triangle with a tail, a pair, and one node."""
    files = {"A": "1,2\n2,3\n3,1\n3,4\n5,6\n", "graph_indicator": "1\n1\n1\n1\n2\n2\n3\n"}
    files["edge_attributes"] = "1,0\n.5,2\n-1,1\n3,0\n0,-2\n"
    graphs = load(write_tu(tmp_path, **files), edge_features=True, features="attributes")
    return Batcher(graphs, graphs.node_features, "cpu", graphs.edge_features)


@pytest.mark.parametrize("norm", ["batch", "layer"])
def test_the_formula(norm):
    settings = Settings(f"mlp(norm={norm},residual=true,dropout=0.5,layers=2)", hidden=4)
    model, x = ElementMLP(3, settings), torch.randn(9, 3)

    def normal(h):
        return (
            F.layer_norm(h, [4]) if norm == "layer" else F.batch_norm(h, None, None, training=True)
        )

    torch.manual_seed(1)
    first = normal(model.layers[0](x))
    expected = first + normal(model.layers[1](F.dropout(first.relu(), 0.5)))
    torch.manual_seed(1)
    torch.testing.assert_close(model(x), expected)


def test_raw_outliers_do_not_reach_a_batch_norm_before_the_residual_path(batcher):
    settings = Settings("mlp(input_layer=true,norm=batch,residual=true)", "mean", layers=1)
    model, batch = Network(settings, 2, TASK, 3), batcher.collate(np.arange(3))
    torch.nn.init.zeros_(model.wiring.norms[1].weight)  # which leaves the residual path alone
    model.encode(batch._replace(x=1000 * batch.x))
    torch.testing.assert_close(model.encode(batch), model.eval().encode(batch))


def test_an_input_layer_comes_before_all_convolutions(batcher):
    settings = Settings("gcn(input_layer=true,residual=true)", "mean", hidden=4, layers=1)
    model, batch = scramble(Network(settings, 2, TASK, 3)), batcher.collate(np.arange(3))
    linear, convolution = model.layers
    first = F.linear(batch.x, linear.lin.weight, linear.lin.bias)
    torch.testing.assert_close(model.encode(batch), first + convolution(first.relu(), batch))


@pytest.mark.parametrize("backbone", BACKBONES)
def test_no_dropout_reaches_the_pool_and_one_node_is_a_batch(batcher, backbone):
    model = scramble(Network(Settings(backbone + OPTIONS, "fspool", hidden=16), 2, TASK, 3))
    batch = batcher.collate(np.arange(3))
    assert model.encode(batch).count_nonzero() == 7 * 16
    assert not model.encode(batch).equal(model.encode(batch))
    model(batcher.collate(np.array([2]))).sum().backward()
    assert all(p.grad.isfinite().all() for p in model.parameters())
    assert all(buffer.isfinite().all() for buffer in model.buffers())


@pytest.mark.parametrize("name", ["gin", "gat"])
def test_edge_features_as_in_pyg(batcher, name):
    ours = scramble(choose_layer(Settings(name, edge_features=True), 2)(2, 5))
    if name == "gin":
        theirs = GINEConv(nn.Identity())
        theirs.nn, theirs.lin = ours.mlp, ours.bonds
    else:
        theirs = GATConv(2, 5, edge_dim=2)
        source, target = ours.attention.view(2, 1, 1, 5)
        weights = {
            "lin.weight": ours.weight,
            "bias": ours.bias,
            "lin_edge.weight": ours.bonds.weight,
        }
        vectors = {"att_src": source, "att_dst": target, "att_edge": ours.edge_attention[None]}
        theirs.load_state_dict(weights | vectors)
    edges = torch.tensor([[0, 1, 2, 2, 4], [1, 2, 0, 3, 5]])
    values = torch.tensor([[1, 0], [0.5, 2], [-1, 1], [3, 0], [0, -2]]).repeat(2, 1)
    x = torch.randn(7, 2)
    expected = theirs(x, torch.cat([edges, edges.flip(0)], dim=1), values)
    torch.testing.assert_close(
        ours(x, batcher.collate(np.arange(3))), expected, atol=1e-4, rtol=1e-4
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"backbone": "gcn(norm=group)"}, "norm must be batch, layer or none"),
        ({"backbone": "gat(dropout=1)"}, "dropout must be from 0 to below 1"),
        ({"backbone": "gin(residual=2)"}, "residual must be true or false"),
        ({"head": "deep"}, "Invalid `head` 'deep'"),
        ({"backbone": "gin", "edge_features": True}, "has no edge features"),
    ],
)
def test_invalid_options(run, options, message):
    with pytest.raises(ValueError, match=message):
        run(**options)


def test_mixtures_take_the_options(run):
    options = {"dataset": "mixtures", "points": 4, "steps": 1, "epochs": 1, "batch_size": 256}
    rows = run(**options, backbone=["mlp", "mlp" + OPTIONS])
    assert rows[1]["parameters"] - rows[0]["parameters"] == 2 * 2 * 8  # two norms
    assert rows[1]["mean"] is not None
