import sys
import threading
from types import SimpleNamespace

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close

from pyg_setpool import FSPoolAggregation, use_backend
from pyg_setpool.ops import backend
from pyg_setpool.ops.backend import choose_backend
from tests.helpers import make_sets, run_python, with_gradients

CPU = torch.device("cpu")


def runs_kernel():
    return "KernelSortPool" in type(FSPoolAggregation(2)(torch.randn(3, 2)).grad_fn).__name__


def test_blocks_nest_and_restore():
    assert runs_kernel()
    with use_backend("torch"):
        assert not runs_kernel()
        with pytest.raises(KeyError), use_backend("numba"):
            raise KeyError
        assert not runs_kernel()
    assert runs_kernel()


def test_the_backend_is_thread_local():
    seen = []
    with use_backend("torch"):
        thread = threading.Thread(target=lambda: seen.append(choose_backend(CPU)))
        thread.start()
        thread.join()
    assert seen == ["numba"]


def test_unknown_backend():
    with pytest.raises(ValueError, match=r"'cuda'.*auto, torch, numba"), use_backend("cuda"):
        pass


def test_on_other_devices_auto_uses_the_reference_and_numba_raises():
    pool, x = FSPoolAggregation(2).to("meta"), torch.zeros(3, 2, device="meta")
    ptr = torch.tensor([0, 1, 3], device="meta")
    assert pool(x, ptr=ptr).shape == (2, 2)
    with use_backend("numba"), pytest.raises(RuntimeError, match=r"on the CPU.*meta"):
        pool(x, ptr=ptr)


@pytest.mark.parametrize(
    ("triton", "reason"),
    [
        (None, "does not import"),
        (SimpleNamespace(__version__="3.3.1"), "Triton 3.4, which comes with torch 2.8, not 3.3.1"),
        (SimpleNamespace(__version__="3.4.0"), ""),
        (SimpleNamespace(__version__="3.5.1+git1"), ""),
    ],
)
def test_triton_needs_its_version_and_no_compiler_on_the_path(triton, reason, monkeypatch):
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setenv("PATH", "")  # triton-windows brings its own compiler
    monkeypatch.setitem(sys.modules, "triton", triton)
    uncached = backend._triton_install_problem.__wrapped__
    monkeypatch.setattr(backend, "_triton_install_problem", uncached)
    found = backend._triton_unavailable_reason("cuda")
    assert reason in found
    assert bool(found) == bool(reason)


@pytest.fixture
def gpu(monkeypatch):
    """A mock GPU, which may be capturing a graph, and whose self-tests pass."""
    gpu = SimpleNamespace(device=torch.device("cuda", 0), capturing=False, self_tests=[])
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: gpu.capturing)
    monkeypatch.setattr(backend, "_triton_unavailable_reason", lambda _: "")
    monkeypatch.setattr(backend, "run_self_test", lambda *key: gpu.self_tests.append(key) or "")
    monkeypatch.setattr(backend, "_self_tests", {})
    return gpu


@pytest.mark.filterwarnings("error")
def test_graph_capture_postpones_the_self_test(gpu):
    gpu.capturing = True
    assert choose_backend(gpu.device, "sort") == "torch"
    with use_backend("triton"):
        assert choose_backend(gpu.device, "sort") == "triton"
    assert not gpu.self_tests
    for gpu.capturing in False, True:
        assert choose_backend(gpu.device, "sort") == "triton"
    assert len(gpu.self_tests) == 1


def test_tf32_has_a_separate_self_test(gpu, set_precision):
    for precision in "ieee", "tf32", "ieee":
        set_precision(precision)
        assert {choose_backend(gpu.device, name) for name in ("sort", "attend")} == {"triton"}
    assert [key[0] for key in gpu.self_tests] == ["sort", "attend", "attend"]


def test_a_failed_self_test_disables_one_primitive_dtype_and_device(gpu, monkeypatch):
    failing = "attend", gpu.device, torch.float64
    monkeypatch.setattr(
        backend, "run_self_test", lambda *key: "it differs" if key == failing else ""
    )
    with pytest.warns(UserWarning, match="slower torch backend: it differs"):
        assert choose_backend(gpu.device, "attend", torch.float64) == "torch"
    assert choose_backend(gpu.device, "attend", torch.float32) == "triton"
    assert choose_backend(gpu.device, "sort", torch.float64) == "triton"
    assert choose_backend(torch.device("cuda", 1), "attend", torch.float64) == "triton"


def test_without_triton_auto_warns_once(gpu, monkeypatch):
    monkeypatch.setattr(backend, "_triton_unavailable_reason", lambda _: "it is not here")
    with pytest.warns(UserWarning, match="slower torch backend: it is not here") as caught:
        assert {choose_backend(gpu.device, name) for name in ("sort", "attend")} == {"torch"}
    assert len(caught) == 1


NEW_PROCESS = """
import concurrent.futures, sys, torch, torch_geometric.nn.aggr

# Importing loads nothing heavy.
before = set(sys.modules)
import pyg_setpool
heavy = ("numba", "triton", "sklearn", "pyg_setpool.bench", "pyg_setpool.data")
assert not [name for name in set(sys.modules) - before if name.startswith(heavy)]

# The environment variable applies outside of blocks, in every thread.
pool = pyg_setpool.FSPoolAggregation(2)
def runs_kernel():
    return "Kernel" in type(pool(torch.ones(3, 2)).grad_fn).__name__
assert not runs_kernel()
assert not concurrent.futures.ThreadPoolExecutor().submit(runs_kernel).result()
assert pyg_setpool.use_backend("auto")(runs_kernel)()

# Kernels come from the cache, and only when they are needed.
from pyg_setpool.ops.sort.cpu import kernels
assert not kernels.backward.signatures
with pyg_setpool.use_backend("auto"):
    pool(torch.randn(9, 2), torch.randint(3, (9,))).sum().backward()
for kernel in kernels.forward, kernels.backward:
    assert kernel.stats.cache_hits and not kernel.stats.cache_misses

# torch's older TF32 setting is honoured. It cannot be undone, so it needs its own process.
from pyg_setpool.ops.precision import uses_tf32
assert not uses_tf32(torch.float32)
torch.set_float32_matmul_precision("high")
assert uses_tf32(torch.float32) and not uses_tf32(torch.float64)
"""


@pytest.mark.integration
def test_a_new_process():
    """Starting a process takes seconds, so this one checks all that needs a fresh state."""
    FSPoolAggregation(2)(torch.randn(3, 2)).sum().backward()  # fills the kernel cache
    assert "compiling" not in run_python("-c", NEW_PROCESS, PYG_SETPOOL_BACKEND="torch").stderr


def test_torch_func_transforms_work_under_auto():
    pool = FSPoolAggregation(2).double()
    x, index, _ = make_sets([2, 3], 2, shuffle=True)
    expected = torch.autograd.functional.jacobian(lambda x: pool(x, index), x)
    assert_close(torch.func.jacrev(lambda x: pool(x, index))(x), expected)
    assert_close(torch.vmap(lambda x: pool(x, index))(torch.stack([x, -x]))[1], pool(-x, index))


@pytest.mark.parametrize(
    ("numba", "reason"),
    [
        (None, "does not import"),
        (SimpleNamespace(config=SimpleNamespace(DISABLE_JIT=1)), "NUMBA_DISABLE_JIT"),
    ],
)
def test_without_numba_auto_warns_once_and_numba_raises(numba, reason, monkeypatch):
    monkeypatch.setitem(sys.modules, "numba", numba)
    uncached = backend._numba_unavailable_reason.__wrapped__
    monkeypatch.setattr(backend, "_numba_unavailable_reason", uncached)
    pool, x = FSPoolAggregation(1), torch.ones(1, 1)
    with pytest.warns(UserWarning, match=f"slower torch backend.*{reason}") as caught:
        assert pool(x) == pool(x) == pool.weight[0, 0]
    assert len(caught) == 1
    with use_backend("numba"), pytest.raises(RuntimeError, match=reason):
        pool(x)


def test_a_traced_graph_keeps_the_kernel_and_its_gradient():
    pool = FSPoolAggregation(2).double()
    (x, _, ptr), (y, _, other) = make_sets([2, 3], 2), make_sets([4, 1], 2)
    graph = make_fx(lambda x, ptr: pool(x, ptr=ptr))(x, ptr)
    expected = with_gradients(pool(y, ptr=other), y, pool)
    assert_close(with_gradients(graph(y, other), y, pool), expected)
