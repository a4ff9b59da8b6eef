import doctest
import tracemalloc

import pytest
import torch
from torch_geometric.data import Batch, Data

import pyg_setpool
from pyg_setpool.transforms import KNNGraph, images, knn, knn_graph, neighbours


@pytest.fixture(params=["trees", "blocks", "small blocks"])
def search(request, monkeypatch):
    """Blocks are what a GPU runs."""
    if request.param != "trees":
        monkeypatch.setattr(knn, "search_trees", neighbours.search_blocks)
    if request.param == "small blocks":
        monkeypatch.setattr(neighbours, "_CPU_BLOCK", 200)


def assert_nearest(edge_index, pos, k, batch, loop=False, cosine=False):
    """Each point has distinct neighbours of its own cloud, at the k smallest distances."""
    source, target = edge_index
    assert edge_index.dtype == torch.long
    assert (target.diff() >= 0).all()
    pos = pos.double()
    for i in range(len(pos)):
        distance = (pos - pos[i]).norm(dim=1)
        if cosine:
            distance = 1 - torch.cosine_similarity(pos, pos[i, None])
        allowed = batch == batch[i]
        allowed[i] = loop
        found = source[target == i]
        assert allowed[found].all()
        assert len(set(found.tolist())) == len(found)
        assert not loop or found[0] == i
        expected = distance[allowed].sort().values[:k]
        assert distance[found].tolist() == pytest.approx(expected.tolist(), rel=1e-4, abs=1e-6)


def shuffled_batch(sizes):
    return torch.repeat_interleave(torch.tensor(sizes))[torch.randperm(sum(sizes))]


@pytest.mark.parametrize("loop", [False, True])
@pytest.mark.parametrize(("axes", "k"), [(1, 1), (3, 5), (20, 5), (2, 10**9)])
def test_unequal_clouds_in_any_order(search, axes, k, loop):
    batch = shuffled_batch([30, 0, 1, 2, 5, 6, 17, 25, 4])
    pos = torch.randn(len(batch), axes)
    assert_nearest(knn_graph(pos, k, batch, loop), pos, k, batch, loop)


@pytest.mark.parametrize("loop", [False, True])
def test_repeated_points_get_exactly_k(search, monkeypatch, loop):
    monkeypatch.setattr(neighbours, "_LARGE_CLOUD", 30)
    batch = shuffled_batch([60, 20])
    pos = torch.randint(2, (80, 2)) * (batch == 0)[:, None]
    pos[:3] = torch.tensor([[5, 5], [5, 5], [9, 9]])
    assert_nearest(knn_graph(pos, 4, batch, loop), pos, 4, batch, loop)


@pytest.mark.parametrize("axes", [3, 20])
def test_far_from_the_origin_and_under_autocast(search, axes):
    pos = 1e4 + torch.randn(50, axes)
    with torch.autocast("cpu"):
        edge_index = knn_graph(pos.requires_grad_(), 3)
    assert_nearest(edge_index, pos.detach(), 3, torch.zeros(50))


def test_cosine_with_a_point_at_the_origin(search):
    pos = torch.randn(12, 3) * torch.arange(12)[:, None]
    assert_nearest(knn_graph(pos, 7, cosine=True), pos, 7, torch.zeros(12), cosine=True)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64, torch.int32])
def test_dtypes_flow_and_tiny_inputs(search, dtype):
    pos = torch.tensor([0, 1000, 3000], dtype=dtype)
    assert knn_graph(pos, 1).tolist() == [[1, 0, 1], [0, 1, 2]]
    assert knn_graph(pos, 1, flow="target_to_source").tolist() == [[0, 1, 2], [1, 0, 1]]
    assert knn_graph(pos[:1], 3).shape == knn_graph(pos[:0], 3).shape == (2, 0)


def test_threads_change_nothing(set_threads):
    batch = shuffled_batch([5000, 700, 3, 900])
    pos = torch.rand(len(batch), 3)
    set_threads(1)
    expected = knn_graph(pos, 4, batch)
    set_threads(3)
    assert torch.equal(knn_graph(pos, 4, batch), expected)


def test_a_cloud_of_100_000_half_of_them_one_point():
    pos = torch.rand(100_000, 3)
    pos[::2] = 0
    knn_graph(pos[:9], 4)  # imports
    tracemalloc.start()  # sees NumPy, where the search runs
    source = knn_graph(pos, 4)[0].view(-1, 4)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 400 * len(pos)
    for i in (0, 1, 50_001, 99_998):
        distance = (pos - pos[i]).norm(dim=1)
        assert i not in source[i]
        torch.testing.assert_close(distance[source[i]], distance.topk(5, largest=False).values[1:])


def test_the_transform_treats_a_batch_as_its_clouds():
    clouds = [Data(pos=torch.randn(n, 3), edge_attr=torch.ones(1)) for n in (9, 2, 14)]
    transform = KNNGraph(3, force_undirected=True)
    together = transform(Batch.from_data_list(clouds))
    apart = Batch.from_data_list([transform(cloud) for cloud in clouds])
    assert torch.equal(together.edge_index, apart.edge_index)
    assert together.is_undirected()
    assert together.edge_attr is None
    assert clouds[0].edge_index is None
    assert repr(pyg_setpool.transforms.KNNGraph()) == "KNNGraph(k=6)"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda pos: knn_graph(pos, 0), "'k' to be a positive"),
        (lambda pos: knn_graph(pos, 2, flow="in"), "source_to_target"),
        (lambda pos: knn_graph(pos.numpy(), 2), "as_tensor"),
        (lambda pos: knn_graph(pos[None], 2), r"\[points, axes\]"),
        (lambda pos: knn_graph(pos / 0, 2), "finite"),
        (lambda pos: knn_graph(pos, 2, torch.zeros(3).long()), "'batch'.* 4 elements in 'pos'"),
        (lambda pos: knn_graph(pos, 2, torch.zeros(4)), r"batch.long\(\)"),
        (lambda pos: knn_graph(pos, 2, torch.arange(4), batch_size=2), "below 'batch_size'"),
        (lambda pos: KNNGraph()(Data(x=pos)), "data.pos"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call(torch.randn(4, 3))


@pytest.mark.parametrize("module", [knn, images])
def test_docstring_examples(module):
    failed, attempted = doctest.testmod(module)
    assert attempted > 0 == failed
