import networkx as nx
import numpy as np
import pytest
import torch
from torch_geometric.data import Batch, Data, HeteroData
from torch_geometric.datasets import FakeDataset

from pyg_setpool.data.errors import DataError
from tests.data.helpers import load
from tests.data.samples import assert_toy, edges, toy_networkx


@pytest.mark.parametrize("wrap", [list, tuple, iter])
def test_networkx_graphs(wrap):
    graphs = load(wrap(toy_networkx()))
    assert_toy(graphs, "graphs")
    assert graphs.names == ("0", "1", "2")
    assert graphs.groups.tolist() == [0, 1, 0]


@pytest.mark.parametrize("array", [list, np.array, torch.tensor])
def test_arrays_integer_categories_and_names(array):
    source = [nx.relabel_nodes(graph, lambda n: ("n", -n)) for graph in toy_networkx()]
    for n, node in enumerate(node for graph in source for node in graph.nodes.values()):
        node["x"] = array([node.pop("a"), node.pop("b")])
        node["label"] = "CNO".index(node.pop("element")) * 5
        node.update(name="a", uuid=f"u{n}", graphics={"w": 3})
    said = []
    assert_toy(load(source, notify=said.append), "graphs")
    assert said[-1].endswith("attributes 'x'; labels 'label'; left out 'graphics', 'name', 'uuid'")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda g: g.nodes[1].pop("a"), "node '1' lacks 'a'"),
        (lambda g: g.nodes[1].update(a=[1, 2]), r"node '1' has 2 value\(s\) in 'a'"),
        (lambda g: g.nodes[1].update(a="high"), "node '1' has 'high' in 'a', which is not"),
        (lambda g: g.nodes[1].update(a=10**400), r"node '1' has '1000.*' in 'a'"),
        (lambda g: g.graph.pop("label"), "the label is missing"),
        (lambda g: g.graph.update(label=[1, 0]), r"'label' has 2 value\(s\)"),
    ],
)
def test_broken_networkx_graphs(change, message):
    source = toy_networkx()
    change(source[1])
    with pytest.raises(DataError, match=f"graphs, graph 1: {message}"):
        load(source)


def test_a_pyg_dataset_and_its_batch():
    dataset = FakeDataset(12, avg_num_nodes=6, avg_degree=2, num_channels=3, num_classes=2)
    expected = Batch.from_data_list(list(dataset))
    for graphs in (load(dataset), load(expected)):
        assert graphs.ptr.tolist() == expected.ptr.tolist()
        assert [graphs.classes[c] for c in graphs.y] == [str(c) for c in expected.y.tolist()]
        assert edges(graphs) == expected.edge_index.T.tolist()
        np.testing.assert_array_equal(graphs.attributes, expected.x)


def pair(**changes):
    fields = {"x": torch.ones(2, 1), "edge_index": torch.tensor([[0], [1]]), "y": torch.tensor([1])}
    return Data(**fields | changes)


@pytest.mark.parametrize(
    ("changes", "attributes", "labels"),
    [
        ({"x": torch.tensor([7, 3])}, None, [[1], [0]]),
        ({"x": torch.eye(2, dtype=torch.bfloat16).to_sparse()}, [[1, 0], [0, 1]], None),
        ({"x": None, "pos": torch.tensor([[1, 2], [3, 4]])}, [[1, 2], [3, 4]], None),
        ({"x": None, "edge_index": None, "num_nodes": 2}, None, None),
    ],
)
def test_pyg_features(changes, attributes, labels):
    graphs = load([pair(**changes)])
    found = [None if a is None else a.tolist() for a in (graphs.attributes, graphs.node_labels)]
    assert (graphs.ptr.tolist(), found) == ([0, 2], [attributes, labels])


def test_pyg_targets_and_groups():
    ys = torch.tensor([[[1, np.nan]], [[0, 1]]])
    source = [pair(y=y, energy=torch.tensor(0.5), site=torch.tensor([4])) for y in ys]
    graphs = load(source, groups="site")
    np.testing.assert_array_equal(graphs.y, ys[:, 0])
    assert (graphs.task, graphs.groups.tolist()) == ("binary", [0, 0])
    assert load(source, target=("energy",)).y.tolist() == [[0.5], [0.5]]


@pytest.mark.parametrize(
    ("item", "message"),
    [
        (pair(x=torch.tensor([[1], [np.nan]])), r"x\[1, 0\] is nan"),
        (pair(x=torch.ones(2, 3)), r"x has shape \(2, 3\), not \(2, 1\)"),
        (pair(x=None, num_nodes=2), "it lacks x"),
        (pair(edge_index=torch.tensor([[0], [2]])), "an edge leads to node 2"),
        (pair(edge_index=torch.tensor([[0, 1]])), "edge_index is int64"),
        (pair(y=None), "the label is missing"),
        (HeteroData(), "it is a HeteroData"),
    ],
)
def test_broken_pyg_graphs(item, message):
    with pytest.raises(DataError, match=f"graphs, graph 1: {message}"):
        load([pair(), item])


@pytest.mark.parametrize("source", [[], 3, nx.path_graph(2), pair(), ["MUTAG"]], ids=str)
def test_what_is_no_dataset(source):
    with pytest.raises(DataError, match="Pass a list of networkx graphs"):
        load(source)
