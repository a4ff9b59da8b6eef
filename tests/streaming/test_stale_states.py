"""On a GPU, a stale state is a ValueError, and a stream does not synchronise.

Under a dispatch mode the CPU takes the branches that a GPU takes.
"""

import copy
import gc
import io

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.func import functional_call
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

from pyg_setpool import pool_chunks, use_backend
from pyg_setpool.streaming import checks
from tests.helpers import needs_fake_cuda, scramble
from tests.streaming.models import POOLS

aten = torch.ops.aten
READS = [op.default for op in (aten._local_scalar_dense, aten.item, aten.is_nonzero, aten.equal)]
X = torch.randn(30, 4, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
STALE = "made under other"


class AsOnGpu(TorchDispatchMode):
    """Counts the reads of values, and fails the test at an assertion that would end CUDA."""

    reads = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func in READS:
            self.reads += 1
        if func is aten._assert_async.msg and not args[0]:
            pytest.fail(f"A device assertion: {args[1]}")
        return func(*args, **(kwargs or {}))


@pytest.fixture(autouse=True)
def _reference():
    with use_backend("torch"):
        yield


@pytest.fixture(params=["pma", "sse", "umbc", "pswe"])
def pool(request):
    return scramble(POOLS[request.param]()).double().eval()


def step(pool, **options):
    for parameter in pool.parameters():
        parameter.grad = torch.ones_like(parameter)
    torch.optim.Adam(pool.parameters(), lr=0.1, **options).step()


def write_to_data(pool, factor=2):
    for parameter in pool.parameters():
        parameter.data.mul_(factor)


def load_others(pool):
    pool.load_state_dict(scramble(copy.deepcopy(pool)).state_dict(), assign=True)


SEEN = {"step": step, "foreach": lambda pool: step(pool, foreach=True), "load": load_others}
UNSEEN = {"fused": lambda pool: step(pool, fused=True), "data": write_to_data}


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_only_finalize_synchronises(pool, mode):
    with mode():
        pool = copy.deepcopy(pool)  # in inference mode, its parameters have no version counters
        with AsOnGpu() as gpu:
            states = [pool.init_state(), pool.init_state()]
            for chunk in X.split(10):
                states = [pool.update(state, chunk) for state in states]
            assert gpu.reads == 0
            out = pool.finalize(states[0])
        assert 1 <= gpu.reads <= 2
        assert_close(out, pool(X))


def test_a_loaded_state_or_a_write_that_changes_nothing_costs_one_comparison(pool):
    file = io.BytesIO()
    with AsOnGpu():
        state = pool.update(pool.init_state(), X[:10])
    torch.save(state, file)
    state = torch.load(io.BytesIO(file.getvalue()), weights_only=True)
    for rows in X[10:20], X[20:]:
        with AsOnGpu() as gpu:
            for chunk in rows.split(2):
                state = pool.update(state, chunk)
        assert 1 <= gpu.reads <= 2
        pool.load_state_dict(pool.state_dict())
    assert_close(pool.finalize(state), pool(X))


@pytest.mark.parametrize("change", list(SEEN | UNSEEN))
def test_a_stale_state_is_a_value_error(pool, change):
    with AsOnGpu():
        state = pool.update(pool.init_state(), X)
    (SEEN | UNSEEN)[change](pool)  # under a dispatch mode, foreach would not count as a write
    with AsOnGpu():
        uses = [
            lambda: pool.finalize(state),
            lambda: pool.finalize(pool.update(state, X)),
            lambda: pool.merge(state, pool.init_state()),
            lambda: pool.merge(pool.init_state(), state),
            lambda: (
                pool.attention(X, None, state)
                if hasattr(pool, "attention")
                else pool.sketch_error(state)
            ),
        ]
        if change in SEEN:
            uses.append(lambda: pool.update(state, X))
        for use in uses:
            with pytest.raises(ValueError, match=STALE):
                use()


def test_a_write_that_is_undone_before_finalize_is_refused_too(pool):
    with AsOnGpu():
        before = pool.init_state()
        write_to_data(pool, 2)
        during = pool.update(before, X)
        write_to_data(pool, 0.5)
        pool.finalize(pool.update(before, X))
        with pytest.raises(ValueError, match=STALE):
            pool.finalize(pool.update(during, X))


def test_other_bins_other_slots_and_unseen_elements():
    sketched, slots = POOLS["pswe"]().double(), POOLS["sse"]().double()
    with AsOnGpu():
        state = sketched.init_state()
        sketched.calibrate(X)
        with pytest.raises(ValueError, match=r"other bins.*calibrate"):
            sketched.update(state, X)
        with pytest.raises(ValueError, match="one draw"):
            slots.merge(slots.init_state(), slots.init_state())
        with pytest.raises(ValueError, match="has seen fewer"):
            slots.attention(X, None, slots.update(slots.init_state(), X[1:]))


def test_attention_without_a_state_reads_only_the_number_of_sets():
    pool = POOLS["pma"]().double()
    with AsOnGpu() as gpu:
        pool.attention(X)
    assert gpu.reads == 1


def test_nan_parameters_do_not_make_a_state_stale(pool):
    write_to_data(pool, torch.nan)
    with AsOnGpu():
        assert pool.finalize(pool.update(pool.init_state(), X)).isnan().all()


@pytest.mark.slow_except(pool=["pma"])
def test_finished_streams_leave_no_cache_entry(pool):
    gc.collect()
    before = len(checks.VERIFIED)
    with AsOnGpu(), torch.no_grad():
        state = pool.init_state()
        for chunk in X.split(3):
            state = pool.update(state, chunk)
    assert len(checks.VERIFIED) == before + 1
    del state
    assert len(checks.VERIFIED) == before


def test_the_synchronisations_of_pool_chunks_do_not_grow_with_the_chunks(pool):
    reads = []
    for size in 15, 3:
        with AsOnGpu() as gpu:
            pool_chunks(pool, X.split(size), 1).sum().backward()
        reads.append(gpu.reads)
    assert reads[0] == reads[1]


@pytest.mark.parametrize("change", list(UNSEEN))
def test_the_replay_detects_writes_that_autograd_misses(pool, change):
    with AsOnGpu():
        out = pool_chunks(pool, X.split(10), 1)
        UNSEEN[change](pool)
        with pytest.raises(ValueError, match=STALE):
            out.sum().backward()


def test_during_capture_nothing_is_read_and_a_stale_state_gives_nan(pool, monkeypatch):
    stale = pool.update(pool.init_state(), X)
    step(pool)
    fresh = pool.init_state()
    with monkeypatch.context() as patch, AsOnGpu() as gpu:
        patch.setattr(checks, "_is_capturing", lambda tensor: True)
        patch.setattr(checks, "_may_assert", lambda tensor: False)
        good = pool.finalize(pool.merge(pool.update(fresh, X), pool.init_state()))
        states = [stale, pool.update(stale, X), pool.merge(fresh, stale)]
        bad = [pool.finalize(state) for state in states]
        attends = hasattr(pool, "attention")
        bad.append(pool.attention(X, None, fresh) if attends else pool.sketch_error(stale))
    assert gpu.reads == 0
    assert_close(good, pool(X))
    assert all(out.isnan().all() for out in bad)
    for state in states:
        with pytest.raises(ValueError, match=STALE):
            pool.finalize(state)


@pytest.mark.slow_except(name=["gated"])
@pytest.mark.parametrize("name", ["gated", "pma", "pswe"])
@pytest.mark.parametrize("on_gpu", [False, True])
def test_compiled_streams(name, on_gpu, monkeypatch):
    if on_gpu:
        monkeypatch.setattr(checks, "_may_assert", lambda tensor: False)
    torch.compiler.reset()
    pool = POOLS[name]().double().requires_grad_(False)
    run = torch.compile(
        lambda state: pool.finalize(pool.update(state, X)), fullgraph=True, backend="eager"
    )
    state = pool.init_state()
    assert_close(run(state), pool(X))
    scramble(pool)
    if on_gpu:
        assert run(state).isnan().all()
    else:
        with pytest.raises(RuntimeError, match=STALE):
            run(state)


class Stream(torch.nn.Module):
    def __init__(self, pool):
        super().__init__()
        self.pool = pool

    def forward(self, x):
        start = self.pool.init_state()
        return self.pool.finalize(self.pool.merge(self.pool.update(start, x), start))


@pytest.mark.slow_except(pool=["pswe"])
def test_tracers_and_transforms(pool):
    assert_close(make_fx(Stream(pool))(X)(X + 1), pool(X + 1))
    gradients = [
        torch.func.grad(lambda x, f=f: f(x).square().sum())(X) for f in (Stream(pool), pool)
    ]
    assert_close(*gradients)
    assert Stream(pool).to("meta")(X.to("meta")).shape == (1, pool.out_channels)


@needs_fake_cuda
@pytest.mark.slow_except(pool=["pma", "pswe"])
def test_fake_cuda_tensors_reach_no_assertion_about_a_state(pool):
    messages, weights = [], Stream(pool).state_dict()

    class Assertions(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            messages.extend(args[1:] if func is aten._assert_async.msg else ())
            return func(*args, **(kwargs or {}))

    with FakeTensorMode(), Assertions(), torch.no_grad():
        weights = {key: torch.empty(t.shape, device="cuda") for key, t in weights.items()}
        out = functional_call(Stream(pool), weights, torch.empty(9, 4, device="cuda"))
    assert out.is_cuda
    assert not messages


@pytest.mark.gpu
@torch.no_grad()
def test_a_captured_update_and_a_stale_state_on_cuda(pool):
    expected, x = pool(X + 1), X.cuda()
    start, graph = pool.cuda().init_state(), torch.cuda.CUDAGraph()
    pool.update(start, x)
    with torch.cuda.graph(graph):
        state = pool.update(start, x)
    x += 1
    graph.replay()
    assert_close(pool.finalize(state).cpu(), expected)
    step(pool)
    with pytest.raises(ValueError, match=STALE):
        pool.update(start, x)
    graph.replay()
    with pytest.raises(ValueError, match=STALE):
        pool.finalize(state)
    assert pool(x).isfinite().all()
