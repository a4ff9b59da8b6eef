"""``GlobalPool`` and ``GlobalPool2d`` inside PyG, GraphGym, timm and torchvision."""

import copy

import pytest
import torch
import torch_geometric.nn as gnn
from torch.testing import assert_close
from torch_geometric.data import Batch, Data

import pyg_setpool as sp
from tests.helpers import scramble

BATCH = torch.tensor([2, 0, 2, 0, 3, 2])
EDGES = torch.tensor([[0, 1, 2, 3, 5], [2, 3, 5, 1, 0]])


def assert_trains(model, pool, loss):
    before = copy.deepcopy(pool)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    loss().backward()
    optimizer.step()
    assert not pool.weight.equal(before.weight)


@pytest.mark.parametrize("shape", [(6,), (6, 4), (2, 6, 4), (2, 3, 6, 4)])
@pytest.mark.parametrize("arguments", [(None,), (None, 3), (BATCH,), (BATCH, 6)])
def test_it_is_called_like_global_mean_pool(shape, arguments):
    x = torch.randn(shape)
    for pool in sp.LearnedQuantileAggregation(-1 if len(shape) < 4 else 4), gnn.MeanAggregation():
        assert_close(sp.GlobalPool(pool)(x, *arguments), gnn.global_mean_pool(x, *arguments))


@pytest.mark.parametrize("pool", [gnn.SortAggregation(2), gnn.GRUAggregation(4, 3)])
def test_an_unsorted_batch_for_pools_that_need_a_sorted_one(pool):
    x = torch.randn(6, 4)
    out = sp.GlobalPool(pool)(x, BATCH)
    assert_close(out[2:3], pool(x[BATCH == 2]))


def test_in_a_pyg_sequential():
    def build(readout):
        torch.manual_seed(0)
        layers = [(gnn.GIN(4, 8, 2), "x, edge_index -> x"), (readout, "x, batch -> x")]
        return gnn.Sequential("x, edge_index, batch", [*layers, torch.nn.Linear(8, 2)])

    pool, x = sp.LearnedQuantileAggregation(8), torch.randn(6, 4)
    model, plain = build(sp.GlobalPool(pool)), build(gnn.global_mean_pool)
    for batch in BATCH, None:
        assert_close(model(x, EDGES, batch), plain(x, EDGES, batch))
    assert_trains(model, pool, lambda: model(x, EDGES, BATCH).sum())
    model.reset_parameters()
    assert not pool.weight.any()


def test_at_the_call_sites_of_a_pyg_model(monkeypatch):
    model = gnn.AttentiveFP(4, 8, 2, edge_dim=1, num_layers=1, num_timesteps=1)
    inputs = torch.randn(6, 4), EDGES, torch.randn(5, 1), BATCH
    expected = model(*inputs)
    model.readout = sp.GlobalPool(sp.LearnedQuantileAggregation(8, init="sum"))
    monkeypatch.setattr(gnn.models.attentive_fp, "global_add_pool", model.readout)
    assert_close(model(*inputs), expected)
    assert_trains(model, model.readout.pool, lambda: model(*inputs).sum())


@pytest.fixture
def graphgym():
    pytest.importorskip("yacs")
    sp.register()
    from torch_geometric import graphgym

    graphgym.set_cfg(graphgym.cfg)
    graphgym.cfg.merge_from_list(["gnn.head", "graph", "gnn.dim_inner", 8, "gnn.layers_post_mp", 1])
    yield graphgym
    graphgym.set_cfg(graphgym.cfg)


@pytest.mark.parametrize("name", ["pswe", "learned_quantile", "mbc"])
def test_each_graphgym_model_trains_and_saves_a_separate_pool(graphgym, name):
    def graphs():
        x = torch.linspace(0, 20, 24).sin().view(6, 4)
        return Batch.from_data_list([Data(x + y, EDGES, y=torch.tensor([y])) for y in range(3)])

    graphgym.cfg.model.graph_pooling = name
    model, other = (graphgym.create_model(False, 4, 3) for _ in range(2))
    assert not set(model.parameters()) & set(other.parameters())
    before = copy.deepcopy(model.post_mp.pooling_fun)
    assert type(before.pool) is sp.nn.POOLS[sp.nn.ALIASES.get(name, name)]
    (optimizer,), _ = model.configure_optimizers()
    model.training_step(graphs())["loss"].backward()
    optimizer.step()
    trained = list(model.post_mp.pooling_fun.parameters())
    assert not all(map(torch.equal, trained, before.parameters()))
    other.load_state_dict(model.state_dict())
    assert all(map(torch.equal, trained, other.post_mp.pooling_fun.parameters()))
    assert_close(other.eval()(graphs())[0], model.eval()(graphs())[0])


def test_a_graphgym_pool_outside_of_a_model_is_refused(graphgym):
    assert graphgym.register.pooling_dict["mean"] is gnn.global_mean_pool
    with pytest.raises(RuntimeError, match="part of the model"):
        graphgym.register.pooling_dict["pswe"](torch.ones(6, 8), BATCH)


@pytest.mark.parametrize("channels_last", [False, True])
def test_a_map_with_equal_sizes_is_pooled_over_its_positions(channels_last):
    pool, x = scramble(sp.PSWEAggregation(4, 3)), torch.randn(2, 4, 4, 4)
    rows = [image.flatten(0, 1) if channels_last else image.flatten(1).T for image in x]
    expected = torch.cat([pool(one) for one in rows])
    assert_close(sp.GlobalPool2d(pool, channels_last)(x), expected)
    kept = sp.GlobalPool2d(pool, channels_last, keepdim=True)(x)
    assert_close(kept, expected.view((2, 1, 1, 3) if channels_last else (2, 3, 1, 1)))


@pytest.mark.parametrize("shape", [(2, 5, 5, 4), (2, 4, 5)])
def test_a_map_in_another_layout_is_refused(shape):
    with pytest.raises(ValueError, match=r"\[B, C, H, W\] with C = 4.*channels_last.*pool_dense"):
        sp.GlobalPool2d(sp.PSWEAggregation(4))(torch.ones(shape))


SWIN = {"img_size": 32, "embed_dim": 8, "depths": (1, 1), "num_heads": (1, 1), "window_size": 4}
CONVNEXT = {"dims": (8, 8, 8, 16), "depths": (1, 1, 1, 1)}
MODELS = {
    "test_resnet": ({}, "global_pool", {}),
    "convnext_atto": (CONVNEXT, "head.global_pool", {"keepdim": True}),
    "swin_tiny_patch4_window7_224": (SWIN, "head.global_pool", {"channels_last": True}),
}


def check_swap(model, path, channels, size=64, **options):
    images, pool = torch.randn(2, 3, size, size), sp.LearnedQuantileAggregation(channels)
    expected = model.eval()(images)
    model.set_submodule(path, sp.GlobalPool2d(pool, **options))
    assert_close(model(images), expected, rtol=1e-4, atol=1e-5)
    assert_trains(model, pool, lambda: model(images).square().sum())


@pytest.mark.parametrize("name", MODELS)
def test_in_timm(name):
    arguments, path, options = MODELS[name]
    model = pytest.importorskip("timm").create_model(name, num_classes=3, **arguments)
    check_swap(model, path, model.num_features, arguments.get("img_size", 64), **options)


def test_in_torchvision():
    model = pytest.importorskip("torchvision").models.resnet18(num_classes=3)
    check_swap(model, "avgpool", 512)


def test_exported_for_any_batch_and_image_size():
    layer = sp.GlobalPool2d(scramble(sp.FSPoolAggregation(4)))
    shapes = [dict.fromkeys([0, 2, 3], torch.export.Dim.DYNAMIC)]
    program = torch.export.export(layer, (torch.randn(2, 4, 3, 5),), dynamic_shapes=shapes)
    x = torch.randn(3, 4, 4, 4)
    assert_close(program.module()(x), layer(x))
