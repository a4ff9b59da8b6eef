"""SSE and UMBC: every option against the formula, random slots, and slot dropout."""

import math

import pytest
import torch
from torch.testing import assert_close
from torch_geometric.nn import MaxAggregation, SetTransformerAggregation

from pyg_setpool import DiffEMAggregation, PSWEAggregation, SSEAggregation, UMBCAggregation
from pyg_setpool.ops.attend import ACTIVATIONS
from tests import oracles
from tests.helpers import assert_near, make_sets, scramble, with_gradients


def assert_follows(formula, pool, sizes):
    """In training mode, with the draw of slots that the state records."""
    pool = scramble(pool).double()
    x, index, _ = make_sets(sizes, pool.in_channels, shuffle=True)
    state = pool.init_state(len(sizes))
    assert (state.noise.numel() > 0) == (pool.slot_type == "random")
    expected = oracles.pool_sets(lambda *a: formula(*a, state.noise), pool, x, index, len(sizes))
    out = pool.finalize(pool.update(state, x, index))
    assert out.size(1) == pool.out_channels
    assert_close(with_gradients(out, x, pool), with_gradients(expected, x, pool))


@pytest.mark.parametrize("num_slots", [3, [5, 3, 2]])
@pytest.mark.parametrize("slot_type", ["random", "deterministic"])
@pytest.mark.parametrize("reduce", ["mean", "sum"])
@pytest.mark.parametrize("readout", ["concat", "max"])
def test_sse(num_slots, slot_type, reduce, readout):
    pool = SSEAggregation(7, 6, num_slots, slot_type=slot_type, reduce=reduce, readout=readout)
    assert_follows(oracles.sse, pool, [4, 0, 50])


# Two slots fold the keys into the queries; twenty do not.
@pytest.mark.parametrize("num_slots", [2, 20])
@pytest.mark.parametrize("sizes", [[4, 0, 50], [300, 0, 200]])
@pytest.mark.parametrize("activation", list(ACTIVATIONS))
def test_umbc_activations(backend, activation, sizes, num_slots):
    pool = UMBCAggregation(5, 12, num_slots, 2, activation=activation, num_parallel=3)
    assert_follows(oracles.umbc, pool, sizes)


@pytest.mark.parametrize("switch", ["embedder", "slot_norm", "layer_norm", "residual", "slot_type"])
def test_umbc_ablations(switch):
    full = UMBCAggregation(5, 6, 4, 2)
    pool = UMBCAggregation(5, 6, 4, 2, **{switch: switch == "slot_type" and "deterministic"})
    assert len(pool.state_dict()) < len(full.state_dict()) or not pool.residual
    assert_follows(oracles.umbc, pool, [4, 9])


@pytest.mark.parametrize("make", [PSWEAggregation, DiffEMAggregation])
def test_our_operators_encode_slots(make):
    assert_follows(oracles.umbc, UMBCAggregation(5, 4, 6, 2, slot_encoder=make(4)), [4, 0, 9])


@pytest.mark.parametrize(
    ("make", "dense"),
    [
        (MaxAggregation, lambda encoder, slots: slots.amax(0)),
        (lambda: SetTransformerAggregation(4, 2), lambda encoder, slots: encoder(slots)[0]),
        (lambda: torch.nn.Linear(4, 3), lambda encoder, slots: encoder(slots).flatten()),
        (lambda: torch.nn.LazyConv1d(2, 4), lambda encoder, slots: encoder(slots).flatten()),
    ],
)
def test_other_modules_encode_slots(make, dense):
    pool = UMBCAggregation(5, 4, 6, 2, slot_encoder=make())
    assert all(module.training for module in pool.modules())
    pool, x = pool.double().eval(), torch.randn(9, 5).double()
    x[8] = math.nan
    out = pool(x, torch.tensor([0] * 7 + [2] * 2))
    assert_close(out[0], dense(pool.slot_encoder, oracles.umbc_slots(pool, x[:7])))
    assert out[1].tolist() == [0] * pool.out_channels
    assert out[2].isnan().all()


@pytest.mark.parametrize("make", [SSEAggregation, UMBCAggregation])
def test_random_slots_are_drawn_once_per_batch_in_training_only(make):
    pool, x = make(8), torch.randn(5, 8)
    out = pool(x.repeat(2, 1), ptr=torch.tensor([0, 5, 10]))
    assert_close(out[0], out[1])
    assert not torch.allclose(pool(x), pool(x))
    assert torch.equal(pool.eval()(x), pool(x))
    (block,) = pool.layers if make is SSEAggregation else pool.blocks
    assert 0.15 < block.mu.abs().max() <= 0.2
    assert -5 <= block.rho.min() < block.rho.max() <= -4


class SlotSpy(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.seen = []

    def forward(self, slots):
        self.seen.append((slots, self.training))
        return slots.sum(1)


@pytest.mark.parametrize(("rate", "mean_kept"), [(0.25, 6), (0.999, 1)])
def test_samples_drop_whole_slots_from_one_state(rate, mean_kept):
    pool = UMBCAggregation(4, 4, 4, 2, num_parallel=2, slot_dropout=rate, slot_encoder=SlotSpy())
    pool, seen = pool.double().eval(), pool.slot_encoder.seen
    x, index, _ = make_sets([5, 0, 7], 4)
    slots = torch.stack([oracles.umbc_slots(pool, x[index == s]) for s in (0, 2)])
    state = pool.update(pool.init_state(3), x, index)
    assert_close(pool.finalize(state)[::2], slots.sum(1))

    seen.clear()
    samples = pool.sample(state, 300)
    assert samples.shape == (300, 3, 4)
    assert not samples[:, 1].any()
    masks = []
    for sample, (kept, training) in zip(samples, seen, strict=True):
        masks.append(torch.cdist(slots[0], kept[0]).amin(1) < 1e-6)
        assert_close(sample[::2], slots[:, masks[-1]].sum(1))  # one mask for all sets, no rescaling
        assert masks[-1].any()
        assert not training
    assert torch.stack(masks).double().mean(0).tolist() == pytest.approx(
        [mean_kept / 8] * 8, abs=0.08
    )

    pool.train()
    assert min(pool(x, index).size(0) and seen[-1][0].size(1) for _ in range(10)) < 8


@pytest.mark.parametrize(
    ("make", "options", "message"),
    [
        (SSEAggregation, {"num_slots": 1}, "at least 2 slots.*linear"),
        (SSEAggregation, {"num_slots": [4, 1]}, "at least 2 slots"),
        (SSEAggregation, {"num_slots": []}, "at least 2 slots"),
        (SSEAggregation, {"readout": "sum"}, "'concat', 'max'"),
        (SSEAggregation, {"reduce": "max"}, "'mean', 'sum'"),
        (SSEAggregation, {"slot_type": "fixed"}, "'random', 'deterministic'"),
        (UMBCAggregation, {"heads": 3}, "divide the width 8"),
        (UMBCAggregation, {"activation": "relu"}, "'softmax', 'sigmoid'"),
        (UMBCAggregation, {"slot_dropout": 1}, "below 1, got 1"),
        (UMBCAggregation, {"num_parallel": 0}, "num_parallel"),
        (UMBCAggregation, {"slot_encoder": torch.sum}, "Module"),
        (UMBCAggregation, {"slot_encoder": PSWEAggregation(5)}, "width 8.*5 channels"),
        (UMBCAggregation, {"slot_encoder": torch.nn.Flatten(), "slot_dropout": 0.5}, "any number"),
    ],
)
def test_bad_settings(make, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make(8, **options)


def test_a_hierarchy_whose_first_sums_overflow_float16():
    pool = SSEAggregation(16, num_slots=[2, 16], reduce="sum").eval().half().requires_grad_(False)
    x = (torch.randn(100_000, 16) + 2).half()
    assert pool.update(pool.init_state(), x).total.abs().max() > 65_504
    assert_near([pool(x)[0]], [oracles.sse(pool, x.double())], 1e-2)


def test_reset_reaches_torchs_attention_in_a_slot_encoder():
    pool = UMBCAggregation(8, slot_encoder=torch.nn.TransformerEncoderLayer(8, 2, batch_first=True))
    before = [parameter.clone() for parameter in scramble(pool).parameters()]
    pool.reset_parameters()
    assert not any(map(torch.equal, before, pool.parameters()))
