"""An operator of width -1 becomes the operator of its first input's width."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.testing import assert_close
from torch_geometric.nn import SAGEConv

from pyg_setpool import (
    FSPoolAggregation,
    FSWAggregation,
    PMAAggregation,
    PSWEAggregation,
    SSEAggregation,
    StreamingPSWEAggregation,
    UMBCAggregation,
    pool_chunks,
)
from tests.contract.operators import CHANNELS, OPERATORS
from tests.helpers import make_sets, scramble

MAKERS = {name: o.make for name, o in OPERATORS.items() if name != "pswe-slicer"} | {
    "umbc-bare": lambda c: UMBCAggregation(c, embedder=False, slot_encoder=FSPoolAggregation(c)),
}


@pytest.fixture(params=list(MAKERS))
def make(request):
    return MAKERS[request.param]


def test_it_becomes_the_eager_operator_and_trains(make):
    pool, (x, index, _) = make(-1).double().eval(), make_sets([3, 5], CHANNELS)
    optimizer = torch.optim.SGD(pool.parameters(), lr=0.1)
    pool.reset_parameters()
    assert repr(pool).startswith(f"{type(pool).__name__}(-1")
    assert pool.out_channels in (-1, make(CHANNELS).out_channels)
    with torch.inference_mode():
        first = pool(x, index)
    eager = make(CHANNELS).double().eval()
    eager.load_state_dict(pool.state_dict())
    assert (repr(pool), pool.out_channels) == (repr(eager), eager.out_channels)
    with torch.no_grad():
        assert_close(first, eager(x, index), rtol=0, atol=0)
    assert not any(module.training for module in pool.modules())
    assert list(map(id, pool.parameters())) == list(map(id, optimizer.param_groups[0]["params"]))
    pool(x, index).square().sum().backward()
    optimizer.step()
    assert not torch.allclose(pool(x, index), first)


@pytest.mark.parametrize(
    "make", [FSWAggregation, PMAAggregation, PSWEAggregation, StreamingPSWEAggregation]
)
def test_it_starts_from_the_same_values(make):
    pool, x = make(-1), torch.ones(1, CHANNELS)
    torch.manual_seed(0)
    pool(x)
    torch.manual_seed(0)
    assert_close(pool.state_dict(), make(CHANNELS).state_dict(), rtol=0, atol=0)


def test_it_loads_a_trained_state_also_inside_a_model(make):
    trained, model = (torch.nn.Sequential(make(c)).eval() for c in (CHANNELS, -1))
    model.load_state_dict(scramble(trained).state_dict())
    x = torch.randn(7, CHANNELS)
    assert repr(model) == repr(trained)
    assert torch.equal(model(x), trained(x))


def test_it_is_copied_and_saved_before_any_input(make):
    model, loaded = (torch.nn.Sequential(make(-1)) for _ in range(2))
    loaded.load_state_dict(model.state_dict())
    for other in loaded, copy.deepcopy(model), pickle.loads(pickle.dumps(model)):
        assert other(torch.randn(7, CHANNELS)).shape == (1, make(CHANNELS).out_channels)
    assert "(-1" in repr(model)


def test_it_works_inside_a_lazy_layer(make):
    conv, edges = SAGEConv(-1, 3, aggr=make(-1)), torch.tensor([[0, 1, 2], [1, 0, 0]])
    assert conv(torch.randn(3, CHANNELS), edges).isfinite().all()


def test_concurrent_first_calls_share_the_parameters():
    pool, x = PMAAggregation(-1), torch.randn(9, 256)
    with ThreadPoolExecutor(3) as threads:
        outs = list(threads.map(pool, [x] * 3))
    assert_close(outs, [pool(x)] * 3, atol=1e-4, rtol=1e-4)


def test_a_first_call_that_fails_leaves_the_pool_usable():
    pool = PMAAggregation(-1, heads=2)
    with pytest.raises(ValueError, match="divide the width 3"):
        pool(torch.zeros(2, 3))
    with pytest.raises(RuntimeError, match="once outside"):
        torch.func.grad(lambda x: pool(x).sum())(torch.zeros(2, 6))
    assert pool(torch.zeros(2, 4)).shape == (1, 4)


@pytest.mark.parametrize("make", [SSEAggregation, StreamingPSWEAggregation])
def test_a_stream_needs_the_width_which_other_methods_infer(make):
    pool, x = make(-1), torch.randn(5, 3)
    for start in pool.init_state, lambda: pool_chunks(pool, [x], 1):
        with pytest.raises(ValueError, match=r"knows its width.*call it once"):
            start()
    (pool.calibrate if make is StreamingPSWEAggregation else pool.attention)(x)
    assert_close(pool_chunks(pool.eval(), x.split(2), 1), pool(x))


def test_a_frozen_operator_stays_frozen():
    pool = FSWAggregation(-1, freeze=True)
    assert not pool(torch.ones(2, 3)).requires_grad
