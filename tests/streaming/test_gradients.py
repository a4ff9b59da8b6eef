"""``pool_chunks`` gives the result and the gradients of pooling at once."""

import itertools
import weakref

import numpy as np
import pytest
import torch
from torch import nn
from torch.func import functional_call
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, TensorDataset, default_collate
from torch_geometric.data import Batch, Data

from benchmarks.memory import MEASURABLE, peak_megabytes
from pyg_setpool import Chunk, PMAAggregation, pool_chunks
from tests.helpers import make_sets
from tests.streaming.models import POOLS, Model, assert_same, cut, loss, results

every_pool = pytest.mark.parametrize("name", list(POOLS))
CUTS = [0, 1, 400, 0, 30, 9]


@pytest.fixture
def sets():
    x, index, _ = make_sets([0, 420, 1, 0, 19], 3, shuffle=True)
    return x.detach(), index


@every_pool
@pytest.mark.parametrize("training", [True, False])
def test_exact_for_pool_encoder_head_and_elements(backend, name, training, sets):
    model, x, index = Model(name).train(training), sets[0].requires_grad_(), sets[1]
    expected = results(model, lambda: model.one_shot(x, index, 6), x)
    drawn = torch.get_rng_state()
    assert_same(results(model, lambda: model(cut(x, index, CUTS), 6), x), expected)
    assert torch.equal(torch.get_rng_state(), drawn)


@every_pool
def test_no_encoder_and_large_logits(name):
    model, x = Model(name), 1e3 * torch.randn(50, 4).double()
    pool = model.pool
    expected = results(model.pool, lambda: pool(x)[:, :1])
    assert_same(results(pool, lambda: pool_chunks(pool, x.split(7), 1)[:, :1]), expected, 1e-7)


@every_pool
@pytest.mark.parametrize("num_chunks", [0, 2])
def test_no_elements(name, num_chunks):
    model, x = Model(name), torch.zeros(0, 3).double().requires_grad_()
    inputs = [x] * (num_chunks > 0)
    expected = results(model, lambda: model.one_shot(x, torch.arange(0), 2), *inputs)
    assert_same(results(model, lambda: model([x] * num_chunks, 2), *inputs), expected)


def test_backward_accumulates_and_hooks_run_once(sets):
    model, calls = Model("pma"), []
    expected = results(model, lambda: model.one_shot(*sets, 5))[1:]
    for parameter in model.parameters():
        parameter.register_hook(lambda grad: calls.append(1) or 10 * grad)
    first, second = (loss(model(cut(*sets, 100), 5)) for _ in range(2))
    first.backward(retain_graph=True)
    assert len(calls) == len(expected)
    (first + second).backward()
    assert_same([p.grad for p in model.parameters()], [30 * grad for grad in expected])


@pytest.mark.parametrize("shared", ["nothing", "a module", "a parameter", "the pool's module"])
def test_shared_parameters_count_once_and_stay_in_place(shared, sets):
    def places():
        return [parameter for _, parameter in model.named_parameters(remove_duplicate=False)]

    model, extra = Model("pma"), nn.Linear(4, 4).double()
    if shared == "a parameter":
        extra.weight = model.encoder[-1].weight
    layers = {"a module": model.encoder[-1], "the pool's module": model.pool.lin}
    model.encoder.append(layers.get(shared, extra))
    before, expected = places(), results(model, lambda: model.one_shot(*sets, 5))
    assert_same(results(model, lambda: model(cut(*sets, 100), 5)), expected)
    assert all(a is b and a.grad is None for a, b in zip(places(), before, strict=True))


@pytest.mark.parametrize("frozen", ["encoder", "pool", "encoder pool"])
@pytest.mark.parametrize("input_grad", [False, True])
def test_frozen_modules(frozen, input_grad, sets):
    model, (x, index) = Model("umbc"), sets
    for part in frozen.split():
        getattr(model, part).requires_grad_(False)
    inputs = [x.requires_grad_()] if input_grad else []
    expected = results(model, lambda: model.one_shot(x, index, 5), *inputs)
    assert_same(results(model, lambda: model(cut(x, index, 100), 5), *inputs), expected)


def test_an_unused_parameter_gets_no_gradient(sets):
    model = Model("pma")
    model.encoder.spare = nn.Parameter(torch.ones(1))
    loss(model(cut(*sets, 100), 5)).backward()
    assert [name for name, p in model.named_parameters() if p.grad is None] == ["encoder.spare"]


def test_functional_call_and_checkpoints(sets):
    model, other = Model("pma", 0.5), Model("pma", 0.5)
    chunks = cut(*sets, 100)
    expected = results(model, lambda: model.one_pass(chunks, 5))
    substitutes = {name: parameter.clone() for name, parameter in model.named_parameters()}
    assert_same(results(model, lambda: functional_call(other, substitutes, (chunks, 5))), expected)
    assert_same(results(model, lambda: checkpoint(model, chunks, 5, use_reentrant=False)), expected)


def test_inside_a_compiled_model(sets):
    model, chunks = Model("pma"), cut(*sets, 100)
    compiled = torch.compile(model, backend="eager")
    expected = results(model, lambda: model.one_shot(*sets, 5))
    assert_same(results(model, lambda: compiled(chunks, 5)), expected)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_one_use_iterator_works_without_gradients(mode, sets):
    model = Model("umbc").eval()
    with mode():
        out = model(iter(cut(*sets, 100)), 5, grad_fraction=0.5)
    assert_same(out, model.one_shot(*sets, 5).detach())


def test_every_kind_of_chunk_and_source(tmp_path):
    model, (x, index, _) = Model("pma"), make_sets([5, 7], 3)
    x = x.detach()
    np.save(tmp_path / "x.npy", x.numpy())
    mapped = np.load(tmp_path / "x.npy", mmap_mode="r")
    one = results(model, lambda: model.one_shot(x, index * 0, 1))
    for chunks in (
        x.view(3, 4, 3),
        [x.T.contiguous().T[:5], Chunk(x[5:8]), Data(x=x[8:])],
        [mapped[:5], mapped[5:]],
        [x.numpy().astype(">f8")],
        DataLoader(x, batch_size=5),
        DataLoader(TensorDataset(x), batch_size=5),
    ):
        assert_same(results(model, lambda chunks=chunks: model(chunks)), one)

    two = results(model, lambda: model.one_shot(x, index, 2))
    halves = [(x[:2], x[5:9]), (x[2:5], x[9:])]
    for chunks in (
        [Batch.from_data_list([Data(x=a), Data(x=b)]) for a, b in halves],
        [Chunk(mapped, index.int().numpy())],
        DataLoader([Chunk(*pair, 1.0) for pair in zip(x, index, strict=True)], batch_size=5),
        DataLoader(TensorDataset(x, index), 5, collate_fn=lambda r: Chunk(*default_collate(r))),
    ):
        assert_same(results(model, lambda chunks=chunks: model(chunks, 2)), two)


@pytest.mark.parametrize(
    ("make", "x"),
    [
        (lambda: nn.Embedding(9, 4), torch.arange(20) % 9),
        (lambda: nn.Embedding(9, 4, sparse=True), torch.arange(20) % 9),
        (lambda: nn.Sequential(nn.Conv2d(1, 4, 2), nn.Flatten()), torch.randn(20, 1, 2, 2)),
        (lambda: nn.Sequential(nn.LazyLinear(4), nn.BatchNorm1d(4).eval()), torch.randn(20, 3)),
    ],
    ids=["tokens", "sparse", "images", "lazy"],
)
def test_elements_of_any_shape_and_dtype(make, x):
    encoder, pool = make(), PMAAggregation(4)
    model = nn.Sequential(encoder, pool)
    actual = results(model, lambda: pool_chunks(pool, x.split(6), 1, encoder))
    expected = results(model, lambda: model(x))
    assert_same([t.to_dense() for t in actual], [t.to_dense() for t in expected], 1e-5)


def test_only_a_chunk_or_two_are_alive():
    model, alive, most = Model("umbc", 0.5), weakref.WeakSet(), []

    def watch(tensor):
        alive.add(tensor)
        most.append(len(alive))
        return tensor

    class Chunks:
        def __iter__(self):
            return (watch(torch.randn(5, 3).double()) for _ in range(30))

    model.encoder.register_forward_hook(lambda module, inputs, out: watch(out))
    loss(model(Chunks())).backward()
    assert len(most) > 120
    assert max(most) <= 5


def test_a_loss_releases_its_chunks_after_backward():
    x = torch.randn(5, 3).double()
    kept, alive = loss(Model("pma")([x])), weakref.ref(x)
    del x
    kept.backward()
    assert alive() is None
    with pytest.raises(RuntimeError, match="second time"):
        kept.backward()


def test_a_sparse_gradient_does_not_grow_with_the_set():
    encoder = nn.Embedding(9, 4, sparse=True)
    pool_chunks(PMAAggregation(4), torch.randint(9, (200,)).split(20), 1, encoder)[0, 0].backward()
    assert encoder.weight.grad._nnz() <= 9


@pytest.mark.skipif(not MEASURABLE, reason="peak memory is read from Linux and glibc")
def test_memory_does_not_grow_with_the_set():
    encoder = nn.Sequential(nn.Linear(32, 32), nn.Dropout(), nn.Linear(32, 32))
    pool, chunk = PMAAggregation(32), torch.randn(4096, 32)

    def train(count):
        return peak_megabytes(
            lambda: pool_chunks(pool, [chunk] * count, 1, encoder).sum().backward()
        )

    train(2)
    assert train(50) - train(2) < 25  # the graph of 50 chunks would take 100 MB


def _distinct_samples(model, run, count):
    """The gradients of all ``count`` samples, found by trying seeds."""
    found = []
    for seed in range(40 * count):
        result = results(model, run, seed=seed)
        flat = torch.cat([tensor.flatten() for tensor in result])
        if not any(torch.allclose(flat, other, rtol=0, atol=1e-11) for other, _ in found):
            found.append((flat, result))
        if len(found) == count:
            break
    assert len(found) == count
    return [result for _, result in found]


@every_pool
@pytest.mark.parametrize(("sizes", "fraction", "count"), [([5], 0.4, 10), ([3, 1, 2], 0.1, 6)])
@pytest.mark.slow_except(name=["umbc", "pswe"], count=[6])
def test_the_mean_over_all_samples_is_the_exact_gradient(name, sizes, fraction, count):
    model, x = Model(name).eval(), torch.randn(sum(sizes), 3).double()
    index = torch.tensor([0, 1, 0, 0, 1, 0])[: len(x)]
    expected = results(model, lambda: model.one_shot(x, index, 2))
    chunks = cut(x, index, sizes)
    samples = _distinct_samples(model, lambda: model(chunks, 2, grad_fraction=fraction), count)
    assert_same([torch.stack(each).mean(0) for each in zip(*samples, strict=True)], expected)
    assert_same([sample[0] for sample in samples], [expected[0]] * count)


def test_samples_are_uniform_and_fresh_at_each_call():
    model, x = Model("pma"), torch.randn(4, 3).double().requires_grad_()
    pairs = [
        torch.autograd.grad(loss(model([x], grad_fraction=0.5)), x)[0]
        .any(1)
        .nonzero()[:, 0]
        .tolist()
        for _ in range(72)
    ]
    counts = [pairs.count(list(pair)) for pair in itertools.combinations(range(4), 2)]
    assert sum(counts) == 72
    assert min(counts) > 4


def test_a_sample_changes_neither_slots_nor_slot_dropout(sets):
    model = Model("umbc")
    exact = results(model, lambda: model.one_shot(*sets, 5))
    assert_same(results(model, lambda: model(cut(*sets, 50), 5, grad_fraction=0.1))[0], exact[0])


def test_the_backward_pass_encodes_only_the_sample():
    model, sizes = Model("pma", 0.5), []
    out = model(torch.randn(250, 3).double().split(100), grad_fraction=0.1)
    model.encoder.register_forward_hook(lambda module, inputs, out: sizes.append(len(out)))
    loss(out).backward()
    assert sizes == [10, 10, 5]
