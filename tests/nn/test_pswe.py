import copy
import math
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.testing import assert_close
from torch_geometric.nn import MLP

from pyg_setpool import PSWEAggregation
from tests import oracles
from tests.helpers import assert_near, make_sets, scramble, with_gradients

pytestmark = pytest.mark.usefixtures("backend")
both_rules = pytest.mark.parametrize("quantiles", ["linear", "barycentric"])


def quantiles_of(values, count, quantiles):
    pool = PSWEAggregation(1, 1, count, quantiles=quantiles, init="identity")
    return (pool.reference - pool.embed(torch.tensor(values)[:, None]))[0, 0].tolist()


def test_quantiles_worked_by_hand():
    # 0 and 6 stand at 1/3 and 2/3, and the line through them is read at 1/6 to 5/6.
    assert quantiles_of([6.0, 0], 5, "linear") == pytest.approx([-3, 0, 3, 6, 9], abs=1e-6)
    assert quantiles_of([6.0, 0], 3, "barycentric") == pytest.approx([0, 3, 6], abs=1e-6)
    assert quantiles_of([9.0, 0, 3], 2, "barycentric") == pytest.approx([1, 7], abs=1e-6)


@both_rules
def test_every_quantile_of_one_element_is_that_element(quantiles):
    assert quantiles_of([2.5], 4, quantiles) == pytest.approx([2.5] * 4)


@both_rules
def test_an_unsorted_reference_embeds_itself_at_zero(quantiles):
    pool = PSWEAggregation(1, 1, 3, quantiles=quantiles, init="identity")
    pool.reference.data = torch.tensor([[2.0, 0, 1]])
    x = torch.tensor([[0.0], [1], [2]])
    assert_close(pool.embed(x), torch.zeros(1, 1, 3))
    assert_close(pool(x), torch.zeros(1, 1))


@both_rules
def test_a_nan_that_no_quantile_reads_still_shows(quantiles):
    pool = PSWEAggregation(2, 3, 7, quantiles=quantiles)
    x, index, _ = make_sets([0, 17, 0, 4], 2, torch.float32)
    x.data[5, 0] = math.nan
    for out in pool(x, index), pool.embed(x, index).flatten(1):
        assert out.isnan().all(1).tolist() == out.isnan().any(1).tolist() == [0, 1, 0, 0]


@both_rules
@pytest.mark.parametrize("count", [1, 2, 6, 50])
def test_embed_follows_the_formula_and_forward_reads_it_out(quantiles, count):
    pool = scramble(PSWEAggregation(3, 5, count, quantiles=quantiles)).double()
    x, index, _ = make_sets([0, 1, 2, 6, 0, 13, 64, 0], 3, shuffle=True)
    embedding = pool.embed(x, index, dim_size=8)
    expected = oracles.pool_sets(oracles.pswe_embedding, pool, x, index, 8)
    assert_close(embedding, expected)
    expected = with_gradients((expected * pool.weight).sum(2), x, pool)
    for out in pool(x, index, dim_size=8), (embedding * pool.weight).sum(2):
        assert_near(with_gradients(out, x, pool), expected, 1e-11)


def test_embed_takes_the_arguments_of_forward():
    pool, x = PSWEAggregation(3, 4, 5), torch.randn(2, 6, 3)
    index, ptr = torch.tensor([0, 0, 0, 0, 2, 2]), torch.tensor([0, 4, 4, 6])
    expected = torch.stack([pool.embed(plane, index) for plane in x])
    assert expected.shape == (2, 3, 4, 5)
    assert_close(pool.embed(x, ptr=ptr), expected)
    assert_close(pool.embed(x.transpose(0, 1), index, dim=0), expected.transpose(0, 1))
    assert_close(pool.embed(x[0, :4]), expected[0, :1])
    assert_close(pool.embed(x[0, :0], index[:0], dim_size=2), torch.zeros(2, 4, 5))
    with pytest.raises(ValueError, match="one entry more"):
        pool.embed(x, ptr=ptr, dim_size=2)


def test_only_the_barycentric_rule_sees_the_tail_of_a_large_set():
    x = torch.randn(10_000, 1).sort(dim=0).values.requires_grad_()
    raised = torch.cat([x[:-200], x[-200:] + 1000])
    linear = PSWEAggregation(1, quantiles="linear")
    barycentric = PSWEAggregation(1, init="identity")
    assert_close(linear(raised), linear(x))
    assert_close((barycentric.embed(x) - barycentric.embed(raised)).mean(), torch.tensor(20.0))
    assert with_gradients(barycentric(x), x, barycentric)[1].all()
    assert_close(barycentric(x.repeat(3, 1)), barycentric(x))


def test_starting_values():
    square, narrow = (PSWEAggregation(4, *sizes, init="identity") for sizes in ([4, 5], [2]))
    assert_close(square.theta, torch.eye(4))
    assert square.reference.tolist() == [[-1, -0.5, 0, 0.5, 1]] * 4
    assert 0.5 < square.weight.abs().max() / math.sqrt(6 / 9) <= 1
    assert narrow.theta.all()
    shapes = {key: value.shape for key, value in narrow.named_parameters()}
    assert shapes == {"theta": (2, 4), "reference": (2, 32), "weight": (2, 32)}
    assert repr(narrow) == (
        "PSWEAggregation(4, num_slices=2, num_ref_points=32, quantiles='barycentric', freeze=False)"
    )


@pytest.mark.parametrize("in_channels", [3, -1])
@pytest.mark.parametrize("sliced", [False, True])
def test_freeze_leaves_only_the_readout_to_learn(in_channels, sliced):
    slicer = MLP([in_channels, 5, 3], norm=None) if sliced else None
    pool = PSWEAggregation(in_channels, slicer=slicer, freeze=True)
    pool(torch.randn(6, 3)).sum().backward()
    assert [name for name, p in pool.named_parameters() if p.grad is not None] == ["weight"]


def test_a_frozen_slicer_survives_a_reset():
    pool = PSWEAggregation(3, slicer=torch.nn.Linear(3, 3), freeze=True)
    before = pool.slicer.weight.clone()
    pool.reset_parameters()
    assert torch.equal(pool.slicer.weight, before)


@pytest.mark.parametrize("num_slices", [None, 5])
class TestLazy:
    def test_it_becomes_the_eager_operator_and_trains(self, num_slices):
        pool, x = PSWEAggregation(-1, num_slices).double(), torch.randn(7, 3).double()
        assert pool.out_channels == (num_slices or -1)
        optimizer = torch.optim.SGD(pool.parameters(), lr=0.1)
        pool.reset_parameters()
        with torch.inference_mode():
            first = pool(x)
        assert repr(pool) == repr(PSWEAggregation(3, num_slices))
        assert_close(first[0], oracles.pswe(pool, x))
        before = copy.deepcopy(pool)
        pool(x).sum().backward()
        optimizer.step()
        for old, new in zip(before.parameters(), pool.parameters(), strict=True):
            assert new.dtype == torch.float64
            assert not torch.equal(old, new)
        with pytest.raises(ValueError, match="3 channels"):
            pool(x[:, :2])

    def test_it_loads_a_trained_state(self, num_slices):
        trained, pool = scramble(PSWEAggregation(3, num_slices)), PSWEAggregation(-1, num_slices)
        pool.load_state_dict(trained.state_dict())
        x = torch.randn(7, 3)
        assert repr(pool) == repr(trained)
        assert torch.equal(pool(x), trained(x))

    def test_it_is_copied_and_saved_before_any_input(self, num_slices):
        pool, loaded = PSWEAggregation(-1, num_slices), PSWEAggregation(-1, num_slices)
        loaded.load_state_dict(pool.state_dict())
        for other in loaded, copy.deepcopy(pool), pickle.loads(pickle.dumps(pool)):
            assert other.embed(torch.randn(7, 3)).shape == (1, num_slices or 3, 32)
        assert pool.in_channels == -1


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"num_slices": 0}, ValueError, "num_slices.*got 0"),
        ({"num_ref_points": 32.6}, TypeError, "num_ref_points.*32.6.*round"),
        ({"quantiles": "cubic"}, ValueError, "'cubic'.*'linear', 'barycentric'"),
        ({"slicer": torch.relu}, TypeError, "slicer.*Module"),
        ({"slicer": torch.nn.Linear(4, 2)}, ValueError, r"num_slices=4.*\[5, 2\].*output width"),
    ],
)
def test_bad_settings(options, error, message):
    with pytest.raises(error, match=message):
        PSWEAggregation(4, **options)(torch.randn(5, 4))


def test_a_lazy_pool_with_a_slicer_loads_although_no_tensor_shows_its_width():
    trained, pool = (PSWEAggregation(c, 3, slicer=MLP([4, 3], norm=None)) for c in (4, -1))
    pool.load_state_dict(scramble(trained).state_dict())
    assert_close(pool.state_dict(), trained.state_dict())
    x = torch.randn(7, 4)
    assert_close(pool(x), trained(x))


def test_threads_may_race_to_the_first_call():
    x = torch.randn(9, 4)
    for _ in range(10):
        pool = PSWEAggregation(-1, 2048)
        with ThreadPoolExecutor(3) as threads:
            outs = list(threads.map(pool, [x] * 3))
        assert_close(outs, [pool(x)] * 3, atol=1e-4, rtol=1e-4)


def test_a_transform_cannot_make_the_first_call_and_leaves_the_pool_usable():
    pool, x = PSWEAggregation(-1), torch.randn(9, 4)
    with pytest.raises(RuntimeError, match="once outside"):
        torch.func.grad(lambda x: pool(x).sum())(x)
    pool(x)
    assert_close(pool.theta @ pool.theta.T, torch.eye(4))


@pytest.mark.parametrize("num_slices", [2, 5, 12])
def test_directions_start_orthonormal_in_blocks_and_uniform_on_the_sphere(num_slices):
    for block in PSWEAggregation(5, num_slices).theta.split(5):
        assert_close(block @ block.T, torch.eye(len(block)))
    first = PSWEAggregation(3, 3000).theta[::3]
    assert first.mean(0).abs().max() < 0.08
    assert_close(first.T @ first / 1000, torch.eye(3) / 3, atol=0.05, rtol=0)


@pytest.mark.parametrize("in_channels", [4, -1])
def test_buffers_are_saved(in_channels):
    pool = PSWEAggregation(in_channels)
    pool.register_buffer("mask", torch.ones(3))
    assert "mask" in pool.state_dict()


def test_a_frozen_slicer_keeps_its_statistics():
    pool = PSWEAggregation(3, slicer=torch.nn.BatchNorm1d(3), freeze=True)
    for _ in range(2):
        pool(torch.randn(9, 3) + 5)
        pool.train()
    assert not pool.slicer.running_mean.any()
