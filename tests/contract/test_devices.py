"""What a CPU can check of a GPU run: devices, launches, synchronisations and MPS support."""

import contextlib
import functools
from importlib.resources import files

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.func import functional_call
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from pyg_setpool import use_backend
from pyg_setpool.ops.attend import self_attention
from tests.contract.operators import CHANNELS, MODULES, OPERATORS, POOLS
from tests.helpers import OLD_TORCH, assert_near, make_sets, needs_fake_cuda, with_gradients

aten = torch.ops.aten
SYNCING = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
WITH_KERNELS = (
    "fspool",
    "fsw",
    "learned_quantile",
    "pswe",
    "gated_attention",
    "pma",
    "sse",
    "umbc",
    "isab",
)
# Forward and backward. An EM step and a layer of slots each repeat the primitive.
MAX_LAUNCHES = {
    "isab": 350,
    "diffem": 650,
    "diffem-heads": 650,
    "sse-deep": 300,
    "umbc-parallel": 350,
}


class Recorder(TorchDispatchMode):
    """Lists the operators that would launch work on a device, and those that would synchronise."""

    def __init__(self, answer=None):
        super().__init__()
        self.launches, self.syncs, self.dtypes, self.answer = [], [], set(), answer

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if func is aten._local_scalar_dense.default and not args[0].is_cpu:
            self.syncs.append(func)
            return self.answer
        out = func(*args, **kwargs)
        if func.namespace == "prim" or func.is_view or func is aten._unsafe_view.default:
            return out
        tensors = [t for t in tree_leaves((args, kwargs, out)) if isinstance(t, torch.Tensor)]
        if any(not t.is_cpu for t in tensors):
            self.launches.append(func)
            self.dtypes |= {t.dtype for t in tensors}
            crosses = any(t.is_cpu and t.dim() > 0 for t in tensors)
            # Indexing has that tag for the sake of masks.
            syncs = SYNCING & set(func.tags) and (
                func is not aten.index.Tensor or args[1][-1].dtype == torch.bool
            )
            if syncs or (crosses and not (kwargs.get("non_blocking") and not out.is_cpu)):
                self.syncs.append(func)
        return out


def record(module, given, num_sets=5, size=20, device="meta", dtype=torch.float32, fake=True):
    """A pass on fake tensors. Autograd needs a driver for CUDA, so there it is forward only.

    Plain meta tensors launch the same operators in a fifth of the time, but cannot synchronise.
    """
    state, backward = module.to(dtype).state_dict(), device == "meta"
    mode = FakeTensorMode(shape_env=ShapeEnv()) if fake else contextlib.nullcontext()
    with mode, torch.set_grad_enabled(backward):
        state = {key: torch.empty(t.shape, dtype=dtype, device=device) for key, t in state.items()}
        x = torch.empty(num_sets * size, CHANNELS, dtype=dtype, device=device)
        inputs = [x, *(state[key] for key, _ in module.named_parameters())]
        sets = {
            "index": torch.empty(len(x), dtype=torch.long, device=device),
            "ptr": torch.empty(num_sets + 1, dtype=torch.long, device=device),
            "dim_size": num_sets,
        }
        inputs = [tensor.requires_grad_(backward) for tensor in inputs]
        with Recorder(answer=num_sets - 1) as recorder:
            out = functional_call(module, state, x, {key: sets[key] for key in given})
            gradients = torch.autograd.grad(out.sum(), inputs) if backward else []
    assert len(out) in (num_sets, len(x))
    assert {(t.device.type, t.dtype) for t in (out, *gradients)} == {(device, dtype)}
    return recorder


@pytest.fixture(params=[name for name in MODULES if name != "sab"])  # SAB has a separate test
def name(request):
    return request.param


@pytest.fixture
def module(name):
    if OLD_TORCH and name == "umbc-parallel":
        pytest.skip("before torch 2.10, fake tensors cannot view the slots that dropout leaves")
    return MODULES[name]().train()


def test_the_recorder_sees_every_kind_of_synchronisation():
    with FakeTensorMode(shape_env=ShapeEnv()):
        x, rows = torch.empty(3, device="meta"), torch.zeros(2, dtype=torch.long)
        for wait in x.cpu, x.nonzero, lambda: x[x > 0], lambda: x[rows], lambda: float(x.sum()):
            with Recorder(answer=0.0) as recorder:
                wait()
            assert len(recorder.syncs) == 1


@needs_fake_cuda
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize("backend_name", ["torch", "triton"])
@pytest.mark.slow_except(name=[*POOLS, "isab"])
def test_fake_cuda_tensors(name, module, dtype, backend_name):
    if backend_name == "triton":
        pytest.importorskip("triton")
    with use_backend(backend_name):
        recorder = record(module, ["ptr"], device="cuda", dtype=dtype)
        assert len(record(module, ["index"], device="cuda", dtype=dtype).syncs) == 1
    assert not recorder.syncs
    ours = any(operator.namespace == "pyg_setpool" for operator in recorder.launches)
    if backend_name == "torch" or name.startswith(WITH_KERNELS):
        assert ours == (backend_name == "triton")


@pytest.mark.parametrize("given", [["ptr"], ["index", "ptr"], ["index", "dim_size"]], ids="+".join)
@pytest.mark.slow_except(name=[*POOLS, "isab", "umbc-parallel"])
def test_no_host_device_synchronisation(name, module, given):
    recorder = record(module, given)
    assert not recorder.syncs
    assert aten._assert_async.msg in recorder.launches


def test_launches_are_few_whatever_the_sets(name, module):
    # The shapes choose between two orders of multiplication, so only sets of one size compare.
    shapes = (300, 20), (30_000, 20), (2, 10**6), (900, 1)
    counts = [len(record(module, ["ptr"], *shape, fake=False).launches) for shape in shapes]
    assert counts[0] == counts[1]
    assert max(counts) <= MAX_LAUNCHES.get(name, 200)


@pytest.mark.parametrize("num_sets", [100, 5000])
def test_sab_synchronises_only_for_the_set_sizes(num_sets):
    """Its shapes follow those sizes, which fake tensors lack. So here ``ptr`` is on the host."""
    _, _, ptr = make_sets([1, 0, 30, 31, 90] * (num_sets // 5), 1)
    qkv = torch.empty(int(ptr[-1]), 3, 2, 4, device="meta", requires_grad=True)
    with Recorder() as recorder:
        self_attention._in_batches(qkv, ptr).sum().backward()
    assert not recorder.syncs
    assert len(recorder.launches) <= 100


@functools.cache
def mps_operators():
    """From the table that torch's own build is generated from."""
    yaml = pytest.importorskip("yaml")
    text = (files("torchgen") / "packaged/ATen/native/native_functions.yaml").read_text("utf-8")
    entries = yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    table = {entry["func"].split("(")[0]: entry for entry in entries}

    def runs(entry):
        keys = " ".join(entry.get("dispatch", ()))
        if "MPS" in keys or "Composite" in keys:
            return True
        delegate = entry.get("structured_delegate")
        return runs(table[delegate]) if delegate else not keys

    return {name for name, entry in table.items() if runs(entry)}


def test_every_operator_is_registered_for_mps(module):
    assert "segment_reduce" not in mps_operators()
    recorder = record(module, ["index", "ptr"], fake=False)
    used = {f.name().removeprefix("aten::") for f in recorder.launches if f.namespace == "aten"}
    assert used - mps_operators() <= {"_assert_async.msg"}  # without it, checks read their result
    assert torch.float64 not in recorder.dtypes


@pytest.mark.parametrize("name", list(OPERATORS))
def test_values_where_python_cannot_read_them(name):
    """Under a dispatch mode the CPU takes the branches that a GPU takes."""
    operator, pool = OPERATORS[name], OPERATORS[name].build()
    x, index, _ = make_sets([0, 300, 1, 0, 170, 0], CHANNELS, shuffle=True)
    expected = with_gradients(operator.expected(pool, x, index, 6), x, pool)
    with Recorder(), use_backend("torch"):
        actual = with_gradients(pool(x, index, dim_size=6), x, pool)
        with pytest.raises(RuntimeError, match="never fall"):
            pool(x, ptr=torch.tensor([0, 9, 5, len(x)]))
        with pytest.raises(RuntimeError, match="at least 0"):
            pool(x, index - 2, dim_size=6)
    assert_near(actual, expected, 1e-10)
