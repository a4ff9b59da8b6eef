"""The backward pass repeats the forward pass exactly, or else raises."""

import random

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader
from torch_geometric.data import Data
from torch_geometric.nn import MLP, GraphNorm, MeanAggregation, MedianAggregation

from pyg_setpool import SAB, Chunk, FSPoolAggregation, PMAAggregation, PSWEAggregation, pool_chunks
from tests.helpers import assert_near
from tests.streaming.models import POOLS, Model, assert_same, loss, results

X = torch.randn(40, 3, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.gpu),
]


class Call(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", list(POOLS))
def test_dropout_replays_and_later_draws_are_undisturbed(name, device):
    model = Model(name, dropout=0.5).to(device)

    def run(function, chunks):
        found = results(model, lambda: F.dropout(function(chunks), 0.1))
        return [*found, torch.rand(3), torch.rand(3, device=device)]

    assert_same(run(model, X.split(9)), run(model.one_pass, X.to(device).split(9)))


@pytest.mark.parametrize("device", DEVICES)
def test_a_sample_keeps_its_dropout_masks(device):
    """Sampled elements get 4 times their exact gradient, under the forward pass's masks."""
    pool, x = PMAAggregation(3).double().to(device), X.to(device, copy=True).requires_grad_()
    encoder, seen = nn.Dropout(0.5), []
    update = pool.update
    pool.update = lambda state, x, index, weight: seen.append(x) or update(state, x, index)
    out = pool_chunks(pool, x.split(8), 1, encoder, grad_fraction=0.25)
    masks = 2.0 * (torch.cat(seen) != 0)
    expected = pool(x * masks)
    actual, exact = (torch.autograd.grad(y[0, 0], x)[0] for y in (out, expected))
    sampled = actual.any(1)
    assert 5 < sampled.sum() <= 10
    assert_same([out, actual[sampled]], [expected, 4 * exact[sampled]])


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", list(POOLS))
@pytest.mark.slow_except(name=["pma", "umbc", "pswe"])
def test_autocast_replays(name, device):
    model, dtypes = Model(name, 0.2).float().to(device), set()
    chunks = X.float().to(device).split(20)
    model.encoder.register_forward_hook(lambda module, inputs, out: dtypes.add(out.dtype))
    cast = torch.autocast(device, torch.bfloat16)
    actual = results(model, cast(lambda: model(chunks)))
    assert dtypes == {torch.bfloat16}
    expected = results(model, cast(lambda: model.one_pass(chunks)))
    assert_same(actual[0], expected[0], 0)
    flat = [torch.cat([grad.flatten() for grad in each[1:]]) for each in (actual, expected)]
    assert_near(flat[:1], flat[1:], 0.02)


def test_chunks_that_a_frozen_network_computes_under_autocast():
    model, frozen = Model("pma").float(), nn.Linear(3, 3).requires_grad_(False)
    loader = DataLoader(X.float().split(20), None, collate_fn=frozen)
    cast = torch.autocast("cpu")
    expected = results(model, cast(lambda: model(list(loader))))
    assert_same(results(model, cast(lambda: model(loader))), expected, 0)


def test_autocast_around_the_backward_pass_alone_stays_out_of_the_replay():
    model, dtypes = Model("pma").float(), set()
    model.encoder.register_forward_hook(lambda module, inputs, out: dtypes.add(out.dtype))
    out = model(X.float().split(20))
    with torch.autocast("cpu"):
        loss(out).backward()
    assert dtypes == {torch.float32}


class Augmented(torch.utils.data.Dataset):
    def __init__(self, noise):
        self.noise = noise

    def __len__(self):
        return len(X)

    def __getitem__(self, i):
        return X[i] + self.noise()


def _every_default_generator():
    return random.random() + np.random.rand() + torch.rand(())  # noqa: NPY002


LOADERS = {
    "shuffled": lambda: DataLoader(X, 9, shuffle=True),
    "own generator": lambda: DataLoader(X, 9, True, generator=torch.Generator().manual_seed(1)),
    "augmented": lambda: DataLoader(Augmented(_every_default_generator), 9, shuffle=True),
    "workers": lambda: DataLoader(Augmented(_every_default_generator), 9, True, num_workers=1),
    "kept workers": lambda: DataLoader(X, 9, num_workers=1, persistent_workers=True),
}


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("kind", list(LOADERS))
def test_loaders_that_draw_random_numbers(kind):
    model = Model("umbc", dropout=0.5)

    def two_epochs(function):
        loader = LOADERS[kind]()
        random.seed(0)
        np.random.seed(0)  # noqa: NPY002
        found = results(model, lambda: function(loader) + function(loader).square())
        return [*found, _every_default_generator(), next(iter(loader))]

    assert_same(two_epochs(model), two_epochs(model.one_pass))


class Changing:
    def __init__(self, change):
        self.change, self.passes = change, 0

    def __iter__(self):
        self.passes += 1
        chunks = [Chunk(x, torch.arange(10) % 2) for x in X.split(10)]
        return iter(chunks if self.passes == 1 else self.change(chunks))


def _last(change):
    return lambda chunks: [*chunks[:-1], Chunk(*change(*chunks[-1][:2]))]


CHANGES = {
    "none left": lambda chunks: [],
    "one fewer": lambda chunks: chunks[:-1],
    "one more": lambda chunks: [*chunks, chunks[0]],
    "reordered": lambda chunks: chunks[::-1],
    "rows": _last(lambda x, index: (x.flip(0), index)),
    "columns": _last(lambda x, index: (x.flip(1), index)),
    "sign": _last(lambda x, index: (-x, index)),
    "one value": _last(lambda x, index: (x + 1e-12 * (x == x.max()), index)),
    "index": _last(lambda x, index: (x, 1 - index)),
}


@pytest.mark.parametrize("change", list(CHANGES))
def test_chunks_that_differ_are_refused(change):
    model = Model("pma")
    out = model(Changing(CHANGES[change]), 2)
    with pytest.raises(RuntimeError, match=r"same chunks.*list\(chunks\)"):
        loss(out).backward()
    assert model.encoder[-1].weight.grad is None


@pytest.mark.parametrize("fraction", [1, 0.3])
def test_a_generator_that_cannot_be_replayed_is_refused(fraction):
    loader = DataLoader(Augmented(np.random.default_rng(0).random), 9)
    with pytest.raises(RuntimeError, match=r"same chunks.*default generators"):
        loss(Model("pma")(loader, grad_fraction=fraction)).backward()


def test_nan_in_a_chunk_does_not_count_as_a_change():
    model = Model("pma")
    loss(model([X, X * torch.nan])).backward()
    assert model.pool.lin.weight.grad.isnan().any()


def test_changes_before_the_backward_pass():
    model, chunks = Model("pswe", dropout=0.5), list(X.split(9))
    expected = results(model, lambda: model(chunks))
    assert_same(results(model, lambda: (model(chunks), chunks.clear())[0]), expected)
    for change, error, message in (
        (lambda: setattr(model.encoder[2], "p", 0.1), RuntimeError, "same results.*before you"),
        (lambda: model.encoder[-1].bias.detach().add_(1), RuntimeError, "inplace operation"),
        (lambda: model.pool.calibrate(torch.randn(9, 4)), ValueError, "other bins"),
    ):
        out = model.train()(X.split(9))
        change()
        with pytest.raises(error, match=message):
            loss(out).backward()


@pytest.mark.parametrize("training", [True, False])
def test_the_replay_runs_in_the_modes_of_the_first_pass(training):
    model = Model("umbc", dropout=0.5).train(training)
    expected = results(model, lambda: model.one_pass(X.split(9)))
    assert_same(results(model, lambda: (model(X.split(9)), model.train(not training))[0]), expected)
    assert all(layer.training != training for layer in model.modules())


def test_second_derivatives_are_refused():
    model = Model("pma")
    with pytest.raises(RuntimeError, match=r"differentiate twice.*init_state"):
        torch.autograd.grad(loss(model([X])), model.pool.seed, create_graph=True)


def test_an_unregistered_tensor_is_refused():
    pool, outside = PMAAggregation(3).double(), nn.Linear(3, 3).double()
    with pytest.raises(RuntimeError, match=r"also use a tensor.*Register"):
        pool_chunks(pool, [X], 1, Call(outside.forward))
    out = pool_chunks(pool, X.split(30), 1, Call(lambda x: outside(x) if len(x) == 10 else x))
    with pytest.raises(RuntimeError, match=r"also use a tensor.*Register"):
        out.sum().backward()


def _own_noise():
    generator = torch.Generator().manual_seed(0)
    return Call(lambda x: x * torch.rand(x.shape, generator=generator))


ENCODERS = {
    "batch norm": (lambda: nn.BatchNorm1d(3), "element_encoder is a batch norm.*LayerNorm"),
    "PyG's default": (lambda: MLP([3, 3, 3]), r"norms\.0\.module is a batch norm"),
    "no statistics": (lambda: nn.BatchNorm1d(3, track_running_stats=False).eval(), "batch norm"),
    "graph norm": (lambda: GraphNorm(3), "rest of its chunk.*LayerNorm"),
    "attention": (lambda: SAB(3), "rest of its chunk.*slot_encoder"),
    "looks back": (lambda: Call(lambda x: x.cummax(0).values), "rest of its chunk"),
    "looks ahead": (lambda: Call(lambda x: x.flip(0).cummax(0).values.flip(0)), "rest of its"),
    "position": (lambda: Call(lambda x: x + torch.arange(len(x))[:, None]), "as a feature"),
    "own generator": (_own_noise, "call to call.*default generator"),
    "spectral norm": (lambda: nn.utils.spectral_norm(nn.Linear(3, 3)), r"buffer 'weight_u'.*eval"),
    "pooling": (lambda: Call(lambda x: x.sum(0)), "one row for each"),
}


@pytest.mark.parametrize("kind", list(ENCODERS))
@pytest.mark.parametrize("grad", [True, False])
def test_encoders_that_cannot_be_exact_are_refused(kind, grad):
    make, message = ENCODERS[kind]
    with torch.set_grad_enabled(grad), pytest.raises(ValueError, match=message):
        pool_chunks(PMAAggregation(3).double(), X.split([1, 39]), 1, make().double())


class DropRows(nn.Module):
    """Stochastic depth, which here drops nearly every element."""

    def forward(self, x):
        return x * (torch.rand(len(x), 1) > 0.999) if self.training else x


NOISE = {
    "layer": lambda: nn.Dropout(0.5),
    "always on": lambda: Call(F.dropout),
    "whole rows": DropRows,
    "in attention": lambda: nn.Sequential(
        nn.Unflatten(1, (1, 3)), nn.TransformerEncoderLayer(3, 1, 4, batch_first=True), nn.Flatten()
    ),
    "compiled": lambda: torch.compile(nn.Dropout(0.5), backend="eager"),
}


@pytest.mark.parametrize("noise", list(NOISE))
@pytest.mark.parametrize("kind", ["position", "looks back"])
def test_dropout_does_not_hide_a_dependence_on_the_chunk(kind, noise):
    make, message = ENCODERS[kind]
    encoder = nn.Sequential(make(), NOISE[noise]()).double()
    with pytest.raises(ValueError, match=message):
        pool_chunks(PMAAggregation(3).double(), X.split(20), 1, encoder)
    assert all(layer.training for layer in encoder.modules())


@pytest.mark.parametrize("noise", [*NOISE, "gaussian"])
def test_a_random_encoder_gives_what_it_gives_by_itself(noise):
    last = NOISE[noise]() if noise in NOISE else Call(lambda x: x + torch.randn_like(x))
    encoder = nn.Sequential(nn.Linear(3, 3), last).double()
    torch.manual_seed(0)
    expected = torch.cat([encoder(x) for x in X.split(20)]).mean(0, keepdim=True)
    torch.manual_seed(0)
    assert_same(pool_chunks(MeanAggregation(), X.split(20), 1, encoder), expected)


def test_checking_an_encoder_leaves_no_stale_cache_for_eval_mode():
    class Cached(nn.Linear):
        cache = None

        def train(self, mode=True):
            self.cache = None if mode else self.cache
            return super().train(mode)

        def forward(self, x):
            if not self.training and self.cache is None:
                self.cache = self.weight.detach().clone()
            return x @ (self.weight if self.training else self.cache).T

    encoder = nn.Sequential(Cached(3, 3), nn.Dropout(0.5)).double()
    pool_chunks(MeanAggregation(), X.split(20), 1, encoder)
    nn.init.eye_(encoder[0].weight)
    assert_same(encoder.eval()(X), X)


@pytest.mark.parametrize("sizes", [[40], [10, 30]])
def test_mixing_is_detected_after_a_first_chunk_of_equal_elements(sizes):
    x = X * (torch.arange(40) >= 10)[:, None]
    with pytest.raises(ValueError, match="rest of its chunk"):
        pool_chunks(PMAAggregation(3).double(), x.split(sizes), 1, SAB(3).double())


def test_a_compiled_pool_is_refused_with_a_remedy():
    with pytest.raises(TypeError, match=r"Pass pool\._orig_mod"):
        pool_chunks(torch.compile(PMAAggregation(3), backend="eager"), [X], 1)


BAD = {
    "generator": ({"chunks": (x for x in [X])}, TypeError, "one-use generator.*no_grad"),
    "zip": ({"chunks": zip([X], [X], strict=True)}, TypeError, "one-use zip.*a list"),
    "one tensor": ({"chunks": X}, TypeError, r"one Tensor.*x\[i : i"),
    "one array": ({"chunks": X.numpy()}, TypeError, r"one ndarray.*x\[i : i"),
    "one chunk": ({"chunks": Chunk(X)}, TypeError, r"one Chunk.*\[chunk\]"),
    "one graph": ({"chunks": Data(x=X)}, TypeError, "one Data"),
    "nothing": ({"chunks": None}, TypeError, "one NoneType"),
    "tuple": ({"chunks": [(X, X[:, 0].long())]}, TypeError, r"got tuple.*Chunk\(x, index\)"),
    "labelled": ({"chunks": DataLoader([(X[0], 0)])}, TypeError, r"got list.*Chunk\(x, index\)"),
    "no features": ({"chunks": [Data(pos=X)]}, TypeError, "'x' to be a dense tensor.*None"),
    "short index": ({"chunks": [Chunk(X, torch.arange(3))]}, ValueError, r"40 elements.*\[3\]"),
    "index beyond": ({"chunks": [Chunk(X, torch.arange(40))]}, ValueError, "below 'dim_size'"),
    "computed": ({"chunks": DataLoader(X.clone().requires_grad_(), 9)}, ValueError, "in a list"),
    "function": ({"element_encoder": torch.tanh}, TypeError, r"torch\.nn\.Module"),
    **{
        f"fraction {value}": ({"grad_fraction": value}, ValueError, "above 0 and at most 1")
        for value in (0, -1, 1.5, float("nan"), "half", None)
    },
    **{
        type(pool).__name__: ({"pool": pool}, TypeError, r"UMBCAggregation\(slot_encoder=\.\.\.\)")
        for pool in (MedianAggregation(), FSPoolAggregation(3), PSWEAggregation(3))
    },
}


@pytest.mark.parametrize("fault", list(BAD))
def test_bad_arguments(fault):
    arguments, error, message = BAD[fault]
    with pytest.raises(error, match=message):
        pool_chunks(
            **{"pool": PMAAggregation(3).double(), "chunks": [X], "dim_size": 1} | arguments
        )
