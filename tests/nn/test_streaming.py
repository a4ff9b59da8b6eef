"""Any way to stream a batch gives the one-shot result."""

import copy
import dataclasses
import random
from itertools import pairwise, product

import pytest
import torch
from torch.testing import assert_close
from torch_geometric.nn import MLP, DeepSetsAggregation, SetTransformerAggregation

from pyg_setpool import (
    DiffEMAggregation,
    FSPoolAggregation,
    PMAAggregation,
    PSWEAggregation,
    SSEAggregation,
    UMBCAggregation,
)
from pyg_setpool.ops.attend import ACTIVATIONS
from tests import oracles
from tests.helpers import assert_near, make_sets, scramble, with_gradients


def umbc(**options):
    return lambda: UMBCAggregation(8, 8, 3, 2, **options)


def with_slot_encoder(make_encoder):
    return lambda: umbc(slot_encoder=make_encoder(), slot_dropout=0.3, num_parallel=2)()


PLAIN = {
    "pma": lambda: PMAAggregation(8, 2, 2),
    "pma-direct": lambda: PMAAggregation(8, 12, 4, readout="mean", layer_norm=False),
    "sse": lambda: SSEAggregation(8, 5, 3, reduce="sum"),
    "sse-deep": lambda: SSEAggregation(8, 5, [4, 2], readout="max"),
    **{name: umbc(activation=name, num_parallel=2) for name in ACTIVATIONS},
}
POOLS = PLAIN | {
    "deep-sets": with_slot_encoder(
        lambda: DeepSetsAggregation(MLP([8, 6, 6], norm=None), MLP([6, 5]))
    ),
    "set-transformer": with_slot_encoder(lambda: SetTransformerAggregation(8, 2, heads=2)),
    "diffem": with_slot_encoder(lambda: DiffEMAggregation(8, 2, heads=2)),
    "pswe": with_slot_encoder(lambda: PSWEAggregation(8)),
    "fspool": with_slot_encoder(lambda: FSPoolAggregation(8)),
}


def build(name, training=False):
    return scramble(POOLS[name]()).double().train(training)


def stream(pool, x, index, num_sets, rng):
    """Shuffles, cuts at random, feeds a few states, and merges those in a random tree."""
    order = torch.tensor(rng.sample(range(len(x)), len(x)), dtype=torch.long)
    cuts = sorted(
        [0, 0, min(1, len(x)), *rng.choices(range(len(x) + 1), k=rng.randrange(8)), len(x)]
    )
    states = [pool.init_state(num_sets)] * rng.randint(1, 5)
    for start, end in pairwise(cuts):
        at, rows = rng.randrange(len(states)), order[start:end]
        states[at] = pool.update(states[at], x[rows], index[rows])
    while len(states) > 1:
        rng.shuffle(states)
        states.append(pool.merge(states.pop(), states.pop()))
    return pool.finalize(states[0])


@torch.no_grad()
def check_any_partition(make):
    for seed, (training, scale, num_sets) in enumerate(product([False, True], [1, 1e4], [1, 2, 3])):
        sizes = random.Random(seed).choices([0, 1, 2, 5, 17, 60, 700], k=num_sets)
        torch.manual_seed(seed)
        pool = scramble(make()).double().train(training).requires_grad_(False)
        x, index, _ = make_sets(sizes, 8)
        x = x.detach() * scale
        torch.manual_seed(seed)
        expected = pool(x, index, dim_size=len(sizes))
        torch.manual_seed(seed)
        assert_near([stream(pool, x, index, len(sizes), random.Random(seed))], [expected], 1e-9)


@pytest.mark.parametrize("name", list(POOLS))
@pytest.mark.slow_except(name=["pma", "sse-deep", *ACTIVATIONS, "set-transformer"])
def test_any_partition_order_and_merge_tree(name):
    check_any_partition(POOLS[name])


class ChunkAverage(torch.nn.Module):
    """The UMBC paper's stand-in for streaming a Set Transformer."""

    def __init__(self):
        super().__init__()
        self.encoder = SetTransformerAggregation(8)

    def forward(self, x, index, dim_size):
        rows = [x[index == s] for s in range(dim_size)]
        return torch.cat([self.encoder(r) if len(r) else x.new_zeros(1, 8) for r in rows])

    def init_state(self, dim_size):
        return torch.zeros(dim_size, 8).double(), torch.zeros(dim_size, 1).double()

    def update(self, state, x, index):
        seen = index.bincount(minlength=len(state[0]))[:, None] > 0
        return self.merge(state, (self(x, index, len(seen)), seen))

    def merge(self, a, b):
        return a[0] + b[0], a[1] + b[1]

    def finalize(self, state):
        return state[0] / state[1].clamp(min=1)


def test_the_same_test_fails_for_averaged_set_transformer_chunks():
    with pytest.raises(AssertionError, match="not close"):
        check_any_partition(ChunkAverage)


@pytest.mark.parametrize("name", list(PLAIN))
@pytest.mark.parametrize("scale", [1, 1e4])
def test_gradients_through_a_stream(backend, name, scale):
    pool = build(name)
    x, index, _ = make_sets([900, 0, 5], 8)
    expected = with_gradients(pool(x * scale, index), x, pool)
    actual = with_gradients(stream(pool, x * scale, index, 3, random.Random(0)), x, pool)
    assert expected[1].any()
    assert_close(
        actual, expected, rtol=1e-6, atol=1e-7 * max(float(t.abs().max()) for t in expected)
    )


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("activation", ["softmax", "sigmoid"])
def test_logits_of_ten_thousand_in_float32(backend, sign, activation):
    options = {"embedder": False, "slot_norm": False, "layer_norm": False, "residual": False}
    pool = UMBCAggregation(1, 1, 1, 1, activation=activation, **options).eval()
    with torch.no_grad():
        for parameter in pool.parameters():
            parameter.zero_()
        pool.blocks[0].query.bias.fill_(1)
        pool.blocks[0].key_value.weight.fill_(1)  # so that each logit and value is its element
    x = (sign * 1e4 + torch.tensor([[0.0], [1], [2]])).requires_grad_()
    state = pool.init_state()
    for row in x:
        state = pool.update(state, row[None])
    flat = activation == "sigmoid" and sign > 0
    weights = torch.ones(3) / 3 if flat else torch.tensor([0.0, 1, 2]).softmax(0)
    out, gradient, *_ = with_gradients(pool.finalize(state), x, pool)
    assert_close(out[0], weights @ x.detach(), rtol=0, atol=5e-3)
    assert gradient.isfinite().all()
    assert gradient.all()


@pytest.mark.parametrize("name", ["pma", "sse-deep", "softmax"])
class TestState:
    @torch.no_grad()
    def test_it_keeps_its_size_and_is_never_changed(self, name):
        def tensors(state):
            return [value for value in vars(state).values() if torch.is_tensor(value)]

        pool = build(name, training=True)
        state = first = pool.init_state(2)
        before = copy.deepcopy(tensors(first))
        for _ in range(20):
            state = pool.merge(pool.update(state, torch.randn(500, 8).double()), first)
        assert [t.shape for t in tensors(state)] == [t.shape for t in before]
        assert sum(t.untyped_storage().nbytes() for t in tensors(state)) < 8000
        assert_close(tensors(first), before, rtol=0, atol=0)
        assert pool.finalize(state).any(1).tolist() == [True, False]
        with pytest.raises(dataclasses.FrozenInstanceError):
            state.count = None

    def test_it_moves(self, name):
        pool = build(name)
        state = pool.init_state(2).to("meta")
        with pytest.raises(ValueError, match=r"on cpu.*on meta.*state\.to"):
            pool.finalize(state)
        assert pool.to("meta").finalize(state).shape == (2, pool.out_channels)

    def test_foreign_states_are_refused(self, name):
        pool, x = build(name), torch.randn(3, 8).double()
        ours = pool.init_state(2)
        for state, message in (
            (build("sse").init_state(2), "a state of .* got one of SSE"),
            (build(name).init_state(2), "made under others"),
            (copy.deepcopy(pool).float().init_state(2), "float64.*float32"),
            ({}, "got dict"),
        ):
            for use in (
                pool.finalize,
                lambda state: pool.update(state, x),
                lambda state: pool.merge(ours, state),
                lambda state: pool.merge(state, ours),
                lambda state: pool.attention(x, None, state),
            ):
                with pytest.raises((ValueError, TypeError), match=message):
                    use(state)
        with pytest.raises(ValueError, match="equally many sets, got 2 and 3"):
            pool.merge(ours, pool.init_state(3))
        with pytest.raises(ValueError, match="below 'dim_size'"):
            pool.update(ours, x, torch.tensor([0, 1, 2]))
        with pytest.raises(ValueError, match=r"\[elements, 8\]"):
            pool.update(ours, x[None])
        with pytest.raises(ValueError, match="non-negative"):
            pool.init_state(-1)


@pytest.mark.parametrize("make", [SSEAggregation, UMBCAggregation])
def test_states_merge_only_under_one_draw_of_slots(make):
    pool, x = make(8), torch.randn(6, 8)
    drawn = pool.init_state()
    for other in pool.init_state(), pool.eval().init_state():
        with pytest.raises(ValueError, match="one draw"):
            pool.merge(drawn, other)
    for fixed in pool, make(8, slot_type="deterministic"):
        halves = [fixed.update(fixed.init_state(), half) for half in x.chunk(2)]
        assert_close(fixed.finalize(fixed.merge(*halves)), fixed(x))


@pytest.mark.parametrize("name", ["pma", "sse-deep", "sigmoid"])
def test_a_saved_state_is_resumed_by_a_pool_with_the_same_parameters(name, tmp_path):
    pool, (x, index, _) = build(name, training=True), make_sets([30, 0, 9], 8, shuffle=True)
    state = pool.update(pool.init_state(3), x[:20], index[:20])
    expected = pool.finalize(pool.update(state, x[20:], index[20:]))
    torch.save((pool.state_dict(), state), tmp_path / "saved.pt")

    weights, state = torch.load(tmp_path / "saved.pt", weights_only=True)
    other = build(name, training=True)
    other.load_state_dict(weights)
    out = other.finalize(other.update(state.to("cpu"), x[20:], index[20:]))
    assert_close(out, expected, rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize("name", list(PLAIN))
def test_attention_in_input_order_whole_or_chunk_by_chunk(backend, name):
    pool = build(name)
    x, index, _ = make_sets([500, 0, 1, 30], 8, shuffle=True)
    weights = pool.attention(x, index)
    for s in 0, 2, 3:
        assert_close(weights[index == s], oracles.attention(pool, x[index == s]))
    assert_close(pool.attention(x[index == 3]), weights[index == 3])

    state, chunks = pool.init_state(4), list(zip(x.split(200), index.split(200), strict=True))
    with pytest.raises(ValueError, match="has seen fewer"):
        pool.attention(*chunks[0], state)
    for chunk in chunks:
        state = pool.update(state, *chunk)
    assert_close(torch.cat([pool.attention(*chunk, state) for chunk in chunks]), weights)


@pytest.mark.parametrize("name", ["pma", "pma-direct", "softmax"])
def test_attention_adds_up_under_autocast(name):
    pool, x = POOLS[name]().eval(), 1e3 * torch.randn(1000, 8)
    with torch.autocast("cpu"):
        totals = pool.attention(x).sum(0)
    assert_close(totals, torch.ones_like(totals), atol=1e-2, rtol=0)


def test_a_state_from_inference_mode_can_train_what_follows():
    pool = build("softmax", training=True)
    with torch.inference_mode():
        state = pool.update(pool.init_state(), torch.randn(9, 8).double())
    pool.finalize(state).square().sum().backward()
    assert pool.lin.weight.grad.any()


@pytest.mark.parametrize("make", [SSEAggregation, UMBCAggregation])
def test_streams_without_gradients_do_not_mix_or_outlive_the_parameters(make):
    pool, x = make(8), torch.randn(300, 8)
    states = [pool.init_state(), pool.init_state()]
    expected = [pool.finalize(pool.update(state, x)) for state in states]
    with torch.no_grad():
        for chunk in x.split(100):
            states = [pool.update(pool.update(s, chunk[:30]), chunk[30:]) for s in states]
        assert_close([pool.finalize(state) for state in states], expected)
        scramble(pool)
        with pytest.raises(ValueError, match="made under others"):
            pool.update(states[1], x)
