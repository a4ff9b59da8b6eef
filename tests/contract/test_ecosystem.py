"""The operators work wherever PyG and torch put a module."""

import copy
import io
import multiprocessing
import pickle

import pytest
import torch
from torch.testing import assert_close
from torch.utils.data import DataLoader
from torch_geometric import EdgeIndex
from torch_geometric.data import Batch, Data
from torch_geometric.nn import (
    GATConv,
    GATv2Conv,
    GINConv,
    MultiAggregation,
    SAGEConv,
    SimpleConv,
    TransformerConv,
    to_hetero,
)
from torch_geometric.nn.aggr import Aggregation, MeanAggregation

from pyg_setpool import use_backend
from tests.contract.operators import (
    CHANNELS,
    KEEPING_WIDTH,
    KERNEL_PLACES,
    ONE_PER_PRIMITIVE,
    OPERATORS,
)
from tests.helpers import assert_near, make_sets, scramble, with_gradients


@pytest.fixture
def graph():
    """Unsorted edges among 9 nodes, of which the last receives none."""
    x = torch.randn(9, CHANNELS, dtype=torch.float64, requires_grad=True)
    return x, torch.stack([torch.randint(9, (30,)), torch.randint(8, (30,))])


@pytest.mark.slow_except(place=KERNEL_PLACES)
def test_message_passing_on_any_edge_order(operator, pool, graph):
    x, edges = graph
    expected = operator.expected(pool, x[edges[0]], edges[1], 9)
    expected = with_gradients(expected, x, pool)
    by_target = EdgeIndex(edges, sparse_size=(9, 9)).sort_by("col", stable=True)[0].fill_cache_()
    for edge_index in edges, by_target.as_tensor(), by_target:
        out = SimpleConv(aggr=pool)(x, edge_index)
        assert_near(with_gradients(out, x, pool), expected, 1e-11)


@pytest.mark.parametrize("width_from", ["lazily", "by MultiAggregation"])
@pytest.mark.slow_except(place=KERNEL_PLACES)
def test_sage_conv_learns_the_output_width(operator, pool, graph, width_from):
    x, edges = graph
    if width_from == "lazily":
        conv = SAGEConv(-1, 5, aggr=pool).double()
    else:
        aggr = MultiAggregation([pool], mode_kwargs={"out_channels": pool.out_channels})
        conv = SAGEConv(CHANNELS, 5, aggr=aggr).double()
    out = conv(x, edges)
    pooled = operator.expected(pool, x[edges[0]], edges[1], 9)
    assert_close(out, conv.lin_l(pooled) + conv.lin_r(x))


class ByFormula(Aggregation):
    """The operator's formula, for each head in turn."""

    def __init__(self, operator, pool):
        super().__init__()
        self.rows = lambda *sets: operator.expected(pool, *sets)

    def forward(self, x, index, ptr, dim_size, dim):
        heads = x.reshape(len(x), -1, CHANNELS).unbind(1)
        out = torch.stack([self.rows(head, index, dim_size) for head in heads], 1)
        return out.view(dim_size, *x.shape[1:-1], -1)


LAYERS = {
    "SAGE": lambda aggr: SAGEConv(CHANNELS, 3, aggr=aggr),
    "GIN": lambda aggr: GINConv(torch.nn.Linear(CHANNELS, 3), aggr=aggr),
    "GAT": lambda aggr: GATConv(CHANNELS, CHANNELS, heads=2, aggr=aggr),
    "GATv2": lambda aggr: GATv2Conv(CHANNELS, CHANNELS, heads=2, aggr=aggr),
    "Transformer": lambda aggr: TransformerConv(CHANNELS, CHANNELS, heads=2, aggr=aggr),
}
# For an operator of another width. The mean over heads takes no view, and then adds no bias.
ANY_WIDTH = {
    "GAT": lambda aggr: GATConv(CHANNELS, CHANNELS, 2, False, bias=False, aggr=aggr),
    "Transformer": lambda aggr: TransformerConv(
        CHANNELS, CHANNELS, 2, False, root_weight=False, aggr=aggr
    ),
}


@pytest.mark.slow_except(place=KERNEL_PLACES)
def test_inside_real_layers(name, operator, graph):
    pool = scramble(KEEPING_WIDTH.get(name, operator.make)(CHANNELS)).double().eval()
    x, edges = graph
    for make in (LAYERS if pool.out_channels == CHANNELS else ANY_WIDTH).values():
        conv = scramble(make(pool).double())  # which has reset the pool
        found = with_gradients(conv(x, edges), x, pool)
        conv.aggr_module = ByFormula(operator, pool)
        assert_close(found, with_gradients(conv(x, edges), x, pool))


def test_vmap_over_inputs_and_over_parameters(operator, pool):
    x, index, _ = make_sets([3, 0, 5], CHANNELS, shuffle=True)
    pools, inputs = [pool, operator.build()], torch.stack([x, -2 * x])

    def call(state, x):
        return torch.func.functional_call(pool, state, (x, index))

    with use_backend("auto"):  # a named kernel refuses transforms
        by_input = torch.vmap(call, (None, 0))({}, inputs)
        by_pool = torch.vmap(call, (0, None))(torch.func.stack_module_state(pools), x)
        gradients = torch.vmap(torch.func.grad(lambda x: call({}, x).square().sum()))(inputs)
    expected = torch.stack([pool(one, index) for one in inputs.unbind()])
    assert_close(by_input, expected)
    assert_close(by_pool, torch.stack([one(x, index) for one in pools]))
    assert_close(gradients, torch.autograd.grad(expected.square().sum(), inputs)[0])


def test_multi_aggregation(operator, pool):
    x, index, _ = make_sets([2, 0, 5], CHANNELS)
    out = MultiAggregation(["mean", pool, "sum"])(x, index, dim_size=3)
    assert_close(out[:, :CHANNELS], MeanAggregation()(x, index))
    assert_close(out[:, CHANNELS:-CHANNELS], operator.expected(pool, x, index, 3))


class _Classifier(torch.nn.Module):
    def __init__(self, pool, neighbours):
        super().__init__()
        self.conv, self.pool = SAGEConv(-1, CHANNELS, aggr=neighbours), pool
        self.head = torch.nn.Identity()  # to_hetero cannot end on any aggregation

    def forward(self, x, edge_index, batch):
        return self.head(self.pool(self.conv(x, edge_index), batch))


@pytest.mark.slow_except(place=KERNEL_PLACES)
def test_to_hetero(operator, pool, graph):
    x, edges = graph
    links, batch = [("a", "to", "b"), ("b", "to", "a")], torch.arange(9) // 5
    model = to_hetero(_Classifier(pool, operator.build()), (["a", "b"], links)).double()
    features = {"a": x, "b": x.flip(0)}
    out = model(features, dict.fromkeys(links, edges), dict.fromkeys("ab", batch))
    expected = 0
    for source, _, target in links:
        hidden = model.conv[f"{source}__to__{target}"]((features[source], features[target]), edges)
        expected = expected + operator.expected(model.pool[target], hidden, batch, 2)
    assert_close(out, expected)


def test_a_last_graph_without_nodes_has_a_row(pool):
    graphs = [Data(x=torch.randn(n, CHANNELS, dtype=torch.float64)) for n in (3, 2, 0)]
    batch = Batch.from_data_list(graphs)
    for out in pool(batch.x, ptr=batch.ptr), pool(batch.x, batch.batch, dim_size=len(graphs)):
        assert out.any(1).tolist() == [True, True, False]


def test_copies_give_the_same_result(operator, pool, repeatable):
    x, index, _ = make_sets([3, 6], CHANNELS)
    expected, file, loaded = pool(x, index), io.BytesIO(), operator.build()
    torch.save(pool.state_dict(), file)
    assert not torch.allclose(loaded(x, index), expected)
    loaded.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    for other in copy.deepcopy(pool), pickle.loads(pickle.dumps(pool)), loaded:
        assert torch.equal(other(x, index), expected)


def test_reset_parameters_resets_every_parameter(pool):
    before = copy.deepcopy(pool.state_dict())
    pool.reset_parameters()
    assert not any(torch.equal(value, before[key]) for key, value in pool.named_parameters())


def test_it_is_a_plain_aggregation(pool):
    assert type(pool).__call__ is Aggregation.__call__
    assert repr(pool).startswith(f"{type(pool).__name__}({CHANNELS}")


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.slow_except(name=ONE_PER_PRIMITIVE, place=KERNEL_PLACES)
def test_forked_worker_after_threads_ran_in_the_parent(operator, place, set_threads):
    if place.device != "cpu":
        pytest.skip("CUDA cannot be used in a forked process")
    set_threads(2)
    pool = operator.build().requires_grad_(False)
    x = torch.randn(200_000, CHANNELS, dtype=torch.float64)
    index = torch.arange(len(x)) // 100
    expected = pool(x, index)
    options = {"num_workers": 1, "multiprocessing_context": "fork", "timeout": 120}
    (out,) = DataLoader([x], collate_fn=lambda items: pool(items[0], index), **options)
    assert_close(out, expected)


@pytest.mark.parametrize("name", OPERATORS)
def test_the_parameters_can_still_be_freed_as_in_fsdp(name):
    pool, (x, index, _) = OPERATORS[name].build(dtype=torch.float32), make_sets([3, 5], CHANNELS)
    for scale in 0, 1:  # a reference in order, and one out of order
        for parameter in pool.parameters():
            parameter.data.normal_(std=scale)
        pool(x.float(), index).sum().backward()
        with torch.no_grad():
            pool(x.float(), index)
            pool(x.float())
    assert all(parameter.untyped_storage().resizable() for parameter in pool.parameters())


@pytest.mark.parametrize("name", OPERATORS)
def test_it_can_be_built_in_inference_mode(name):
    x, index, _ = make_sets([3, 5], CHANNELS)
    with torch.inference_mode():
        pool = OPERATORS[name].build()
        assert_close(pool(x, index), OPERATORS[name].expected(pool, x, index, 2))
