"""After `register()`, PyG's own layers build our pools from their names."""

import copy
import pickle

import pytest
import torch
import torch_geometric.nn as gnn
from torch.testing import assert_close
from torch_geometric.nn.resolver import aggregation_resolver

import pyg_setpool as sp
from tests.helpers import scramble

NAMES = {
    "learned_quantile": sp.LearnedQuantileAggregation,
    "fspool": sp.FSPoolAggregation,
    "pswe": sp.PSWEAggregation,
    "streaming_pswe": sp.StreamingPSWEAggregation,
    "fsw": sp.FSWAggregation,
    "gated_attention": sp.GatedAttentionAggregation,
    "pma": sp.PMAAggregation,
    "sse": sp.SSEAggregation,
    "mbc": sp.SSEAggregation,
    "umbc": sp.UMBCAggregation,
}
X = torch.linspace(-2, 2, 35).sin().view(7, 5)
EDGES = torch.tensor([[0, 1, 2, 3, 4, 5, 6], [1, 0, 1, 1, 5, 5, 1]])


@pytest.fixture(autouse=True)
def _registered():
    sp.register()


@pytest.mark.parametrize("name", NAMES)
def test_each_layer_gets_a_separate_pool_that_trains_and_loads(name):
    model = gnn.GraphSAGE(5, 16, 3, aggr=name)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    model(X, EDGES).square().sum().backward()
    pools = [conv.aggr_module for conv in model.convs]
    assert [(type(pool), pool.out_channels) for pool in pools] == [
        (NAMES[name], width) for width in (5, 16, 16)
    ]
    before = copy.deepcopy(pools)
    optimizer.step()
    for pool, old in zip(pools, before, strict=True):
        assert not all(map(torch.equal, pool.parameters(), old.parameters()))
    assert not set(pools[1].parameters()) & set(pools[2].parameters())

    fresh = gnn.GraphSAGE(5, 16, 3, aggr=name)
    fresh.load_state_dict(model.state_dict())
    for twin in fresh, pickle.loads(pickle.dumps(model)):
        assert_close(twin.eval()(X, EDGES), model.eval()(X, EDGES))


def test_a_name_gives_what_the_module_gives():
    options = {"in_channels": 5, "num_ref_points": 3, "quantiles": "barycentric"}
    by_name = gnn.SAGEConv(5, 4, aggr="pswe", aggr_kwargs=options)
    by_module = scramble(gnn.SAGEConv(5, 4, aggr=sp.PSWEAggregation(**options)))
    by_name.load_state_dict(by_module.state_dict())
    assert_close(by_name(X, EDGES), by_module(X, EDGES), rtol=0, atol=0)
    assert aggregation_resolver("sse", 6, readout="concat").out_channels == 6 * 16


@pytest.mark.parametrize(
    "layer",
    [
        lambda: gnn.SAGEConv(5, 6, aggr=["mean", "fspool", "PSWE"]),
        lambda: gnn.GATConv(5, 3, heads=2, aggr="learned-quantile"),
        lambda: gnn.GIN(5, 6, 2, aggr="fsw"),
    ],
)
def test_other_layers_and_spellings(layer):
    assert layer()(X, EDGES).shape == (7, 6)


def test_pygs_names_keep_their_meaning():
    assert type(aggregation_resolver("quantile", q=0.5)) is gnn.QuantileAggregation
