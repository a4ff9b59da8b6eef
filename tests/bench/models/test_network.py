import inspect
import re
import textwrap
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn
from torch_geometric.nn import GATConv, GCNConv, GINConv, GINEConv

from pyg_setpool import use_backend
from pyg_setpool.bench.kinds.graphs.batches import Batcher
from pyg_setpool.bench.models import backbones
from pyg_setpool.bench.models.backbones import BACKBONES, choose_layer
from pyg_setpool.bench.models.network import Network
from pyg_setpool.bench.models.pools import POOLS, class_name, make_pool, resolve_pool
from pyg_setpool.bench.models.tasks import Classification
from pyg_setpool.bench.settings import Settings
from pyg_setpool.bench.specs import parse
from pyg_setpool.nn import POOLS as OUR_POOLS
from tests.bench.helpers import need_ogb, read
from tests.data.samples import write_tu
from tests.helpers import ROOT

TASK = Classification(None, ("a", "b"))


@pytest.fixture
def batcher(tmp_path):
    """A triangle with a tail, a graph without nodes, and a pair with an isolated node."""
    files = {"A": "1,2\n2,3\n3,1\n3,4\n5,7\n", "graph_indicator": "1\n1\n1\n1\n3\n3\n3\n"}
    graphs = read(write_tu(tmp_path, **files), features="attributes")
    return Batcher(graphs, graphs.node_features, "cpu")


def pyg_layer(name, ours):
    """PyG's layer as a function that runs on the parameters of ours."""
    if name == "gcn":
        layer, shared = GCNConv(2, 5), {"lin.weight": ours.lin.weight, "bias": ours.lin.bias}
    elif name == "gat":
        source, target = ours.attention.view(2, 1, 1, 5)
        layer = GATConv(2, 5)
        shared = {"lin.weight": ours.weight, "bias": ours.bias}
        shared |= {"att_src": source, "att_dst": target}
    else:
        layer = GINConv(nn.Sequential(nn.Linear(2, 7), nn.ReLU(), nn.Linear(7, 5)))
        shared = {f"nn.{key}": value for key, value in ours.mlp.named_parameters()}
    return lambda *inputs: torch.func.functional_call(layer, shared, inputs)


@pytest.mark.parametrize("name", ["gcn", "gat", "gin"])
def test_layers_equal_pygs_in_values_and_gradients(batcher, name):
    torch.manual_seed(0)
    ours = BACKBONES[name](2, 5)
    for parameter in ours.parameters():
        nn.init.normal_(parameter)
    x, grad = torch.randn(7, 2, requires_grad=True), torch.randn(7, 5)
    edges = torch.tensor([[0, 3, 4, 5, 5], [2, 4, 5, 3, 6]])  # of graph 2, then graph 0

    results = []
    for out in (
        ours(x, batcher.collate(np.array([2, 1, 0]))),
        pyg_layer(name, ours)(x, torch.cat([edges, edges.flip(0)], dim=1)),
    ):
        results.append([out, *torch.autograd.grad(out, [x, *ours.parameters()], grad)])
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)


def test_gin_with_bonds_equals_pygs_gine(batcher):
    need_ogb()
    graphs = batcher.graphs
    row, col = graphs.adjacency.nonzero()
    bonds = np.stack([(row + col) % 5, row * col % 6, np.abs(row - col) % 2], axis=1).astype(int)
    batch = Batcher(replace(graphs, bonds=bonds), batcher.nodes, "cpu").collate(np.array([2, 0]))
    ours, x = choose_layer(Settings("gin", features="atoms"), 0)(4, 5), torch.randn(7, 4)
    theirs = GINEConv(nn.Identity())
    edges = (torch.tensor(np.stack([row, col])).long() + 3) % 7  # graph 2 now comes first
    expected = ours.mlp(theirs(x, edges, ours.bonds(torch.tensor(bonds))))
    torch.testing.assert_close(ours(x, batch), expected)


def test_a_custom_layer_gets_pygs_edges(batcher):
    theirs = choose_layer(Settings("torch_geometric.nn:GCNConv(bias=false)"), 0)(2, 5)
    ours, x, batch = BACKBONES["gcn"](2, 5), torch.randn(7, 2), batcher.collate(np.array([2, 0]))
    ours.lin.weight = theirs.layer.lin.weight
    assert theirs.layer.bias is None
    torch.testing.assert_close(theirs(x, batch), ours(x, batch))


@pytest.mark.parametrize(
    ("backbone", "pool"),
    [*(("gcn", pool) for pool in POOLS), *((backbone, "max") for backbone in BACKBONES)],
)
@use_backend("torch")  # which saves compiling kernels
def test_one_row_per_graph_when_the_last_has_no_nodes(batcher, backbone, pool):
    model = Network(Settings(backbone, pool, hidden=4, head="linear"), 2, TASK, set_size=3).eval()
    together = model(batcher.collate(np.array([2, 0, 1])))
    alone = torch.cat([model(batcher.collate(np.array([g]))) for g in (2, 0, 1)])
    torch.testing.assert_close(together, alone, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(together[2], model.head.bias)
    (together.sum() + alone.sum()).backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


@pytest.mark.parametrize(
    ("backbone", "hidden"),
    [*((name, 4) for name in BACKBONES), ("isab", 300), ("torch_geometric.nn:SAGEConv", 4)],
)
def test_leaving_out_unused_degrees_changes_nothing(batcher, tmp_path, backbone, hidden):
    graphs = read(tmp_path, features="degree")
    batch = Batcher(graphs, graphs.node_features, "cpu").collate(np.array([2, 0]))
    assert batch.x.shape == (7, 4)
    dense = batch._replace(x=torch.eye(300)[[1, 0, 1, 2, 2, 3, 1]], columns=None)
    model = Network(Settings(backbone, "mean", hidden=hidden, layers=1), 300, TASK, set_size=3)
    results = [
        [out, *torch.autograd.grad(out.square().sum(), [*model.parameters()])]
        for out in map(model, (batch, dense))
    ]
    torch.testing.assert_close(*results, atol=1e-5, rtol=1e-4)


def test_the_backbone_in_contributing_trains(run, monkeypatch):
    section = (ROOT / "CONTRIBUTING.md").read_text("utf-8").partition("## Add a backbone")[2]
    namespace = dict(vars(backbones))
    exec(textwrap.dedent(re.search(r"(?s)```python\n(.*?) *```", section)[1]), namespace)
    monkeypatch.setitem(BACKBONES, "graph_sage", namespace["SAGELayer"])
    (row,) = run(backbone="graph_sage(norm=layer)", folds=2)
    assert row["model"]["backbone"] == "graph_sage(input_layer=true,norm=layer,residual=true)"
    assert row["mean"] > 0.8


def test_every_pool_starts_from_the_same_backbone():
    starts = []
    for pool in POOLS:
        torch.manual_seed(0)
        starts.append(Network(Settings(pool=pool, hidden=4), 2, TASK, 3).layers.state_dict())
    torch.testing.assert_close(starts[1:], starts[:-1], atol=0, rtol=0)


@pytest.mark.parametrize("name", OUR_POOLS)
def test_a_name_builds_the_public_class_with_its_defaults(name):
    pools = []
    for make in (lambda: make_pool(name, 8, 5)[0], lambda: OUR_POOLS[name](8)):
        torch.manual_seed(0)
        pools.append(make())
    assert (type(pools[0]), repr(pools[0])) == (OUR_POOLS[name], repr(pools[1]))
    torch.testing.assert_close(*(list(pool.parameters()) for pool in pools), atol=0, rtol=0)


@pytest.mark.parametrize("name", POOLS)
def test_the_stored_class_and_arguments_are_complete(name):
    assert class_name(name) == type(make_pool(name, 8, 5)[0]).__name__
    assert resolve_pool(resolve_pool(name)) == resolve_pool(name)
    arguments = inspect.signature(POOLS[name]).parameters.keys()
    arguments -= {"channels", "in_channels", "kwargs"}
    assert len(parse(resolve_pool(name)).options) == len(arguments)


def test_a_custom_pools_literal_defaults_are_stored():
    stored = resolve_pool("tests.bench.custom_pools:Configurable(power=3)")
    assert stored == "tests.bench.custom_pools:Configurable(mode='true',power=3,sizes=(1, 2))"


def test_mean_size_is_the_sets_size():
    assert make_pool("pswe(ref_points=mean_size)", 8, 21)[0].num_ref_points == 21
    assert make_pool("fspool(pieces=mean_size/4)", 8, 21)[0].num_pieces == 6


@pytest.mark.parametrize(
    ("text", "width", "parameters"),
    [
        ("quantile(bands=3)", 4, 4 * (3 + 3)),
        ("fsw(slices=6)", 6, 6 * (4 + 1)),
        ("gated(hidden_channels=5,heads=2)", 8, 2 * 5 * (4 + 1) + 2 * 5),
    ],
)
def test_options_reach_the_pool(text, width, parameters):
    pool, found = make_pool(text, 4, 3)
    assert (found, sum(p.numel() for p in pool.parameters())) == (width, parameters)


def test_multi_joins_mean_sum_and_max():
    x, index = torch.tensor([[-1.0], [-3.0]]), torch.tensor([0, 0])
    assert make_pool("multi", 1, 2)[0](x, index, dim_size=2).tolist() == [[-2, -4, -1], [0, 0, 0]]


def test_a_layers_own_arguments_are_options(batcher, monkeypatch):
    class Scaled(BACKBONES["mlp"]):
        def __init__(self, in_channels, out_channels, gain=1):
            super().__init__(in_channels, out_channels)
            self.gain = gain

    monkeypatch.setitem(BACKBONES, "scaled", Scaled)
    model = Network(Settings("scaled(gain=3,norm=layer)", "mean", hidden=4), 2, TASK, set_size=3)
    assert [layer.gain for layer in model.layers] == [3] * 3
