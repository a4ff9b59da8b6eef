"""The self-test by which "auto" decides whether to use the Triton kernels."""

import random
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import triton
from torch._subclasses import FakeTensorMode
from torch.testing import assert_close

from pyg_setpool import FSPoolAggregation, PMAAggregation, use_backend
from pyg_setpool.ops import backend
from pyg_setpool.ops.attend.gpu import launch as attend
from pyg_setpool.ops.sort.gpu import launch as sort
from tests.contract.test_compile import ByPtr
from tests.helpers import KERNELS, make_sets, with_gradients


@pytest.fixture(autouse=True)
def self_tests(on_kernels, monkeypatch):
    """Resets "auto" to before its first use of Triton. Yields the self-tests that run."""
    monkeypatch.setattr(backend, "KERNELS", {KERNELS["triton"]: "triton"})
    monkeypatch.setattr(backend, "_self_tests", {})
    backend._warn_once.cache_clear()
    seen, run_self_test = [], backend.run_self_test
    monkeypatch.setattr(
        backend, "run_self_test", lambda *a: seen.append(a[::2]) or run_self_test(*a)
    )
    torch.compiler.reset()
    with use_backend("auto"), warnings.catch_warnings():
        warnings.filterwarnings("error", "pyg_setpool")
        yield seen


def make_case(make):
    return ByPtr(make(4)), *make_sets([3, 0, 5], 4, torch.float32)[::2]


def on_kernel(out):
    nodes, names = [out.grad_fn], ""
    while nodes:
        names += type(node := nodes.pop()).__name__
        nodes += [child for child, _ in node.next_functions if child is not None]
    return "KernelWeighRanks" in names or "KernelAttendSeeds" in names


def random_states():
    states = [torch.get_rng_state(), *torch.cuda.get_rng_state_all()]
    return [state.tolist() for state in states], random.getstate(), np.random.get_state()[1:3]  # noqa: NPY002


def test_it_runs_once_per_primitive_and_dtype_and_draws_no_random_number(self_tests):
    cases = [make_case(make) for make in (FSPoolAggregation, PMAAggregation)]
    before = repr(random_states())
    for model, x, ptr in cases * 2:
        assert on_kernel(model(x, ptr))
    assert on_kernel(model.double()(x.double(), ptr))
    assert self_tests == [
        ("sort", torch.float32),
        ("attend", torch.float32),
        ("attend", torch.float64),
    ]
    assert repr(random_states()) == before


def off_by_a_little(function):
    return lambda *arguments: function(*arguments) * 1.01


def cannot_compile(_):
    def fail(*_, **__):
        raise OSError("ptxas is missing")

    return fail


def has_no_c_compiler(_):
    def fail(*_, **__):  # as Triton does when it builds its launcher
        raise RuntimeError("Failed to find C compiler. Please specify via CC environment variable")

    return fail


def wrong_gradient(function):
    return lambda *arguments: tuple(grad.flip(0) for grad in function(*arguments))


@pytest.mark.parametrize(
    ("make", "module", "name", "corrupt", "cause"),
    [
        (FSPoolAggregation, sort, "resample", off_by_a_little, "sorting differs"),
        (FSPoolAggregation, sort, "start", cannot_compile, "OSError: ptxas is missing"),
        (PMAAggregation, attend, "backward", wrong_gradient, "softmax attention differs"),
        (PMAAggregation, attend, "start", has_no_c_compiler, "Failed to find C compiler"),
    ],
)
def test_on_failure_auto_warns_once_and_triton_raises(
    make, module, name, corrupt, cause, monkeypatch, self_tests
):
    monkeypatch.setattr(module, name, corrupt(getattr(module, name)))
    model, x, ptr = make_case(make)
    with use_backend("torch"):
        expected = with_gradients(model(x, ptr), x, model)
    with use_backend("triton"), pytest.raises(RuntimeError, match=f"cannot run.*{cause}"):
        model(x, ptr)
    with pytest.warns(UserWarning, match=f"slower torch backend.*{cause}"):
        assert_close(with_gradients(model(x, ptr), x, model), expected)
    for other in FSPoolAggregation, PMAAggregation:  # with no further warning
        assert on_kernel(make_case(other)[0](x, ptr)) == (other is not make)
    assert len(self_tests) == 2


@pytest.mark.skipif(not triton.__version__.startswith("3.4."), reason="needs Triton 3.4")
def test_on_triton_3_4_only_float64_attention_falls_back():
    model, x, ptr = make_case(PMAAggregation)
    with pytest.warns(UserWarning, match="slower torch backend.*float64.*Unsupported lhs dtype"):
        out = model.double()(x.double(), ptr)
    assert not on_kernel(out)
    single = model.float()(x, ptr)
    assert on_kernel(single)
    assert_close(single, out.float())
    assert on_kernel(make_case(FSPoolAggregation)[0].double()(x.double(), ptr))


def test_running_out_of_memory_does_not_disable_the_kernels(monkeypatch):
    def exhausted(*_, **__):
        raise torch.OutOfMemoryError

    model, x, ptr = make_case(PMAAggregation)
    with monkeypatch.context() as patch:
        patch.setattr(attend, "start", exhausted)
        with pytest.raises(torch.OutOfMemoryError):
            model(x, ptr)
    assert on_kernel(model(x, ptr))


def test_the_callers_modes_do_not_affect_it(self_tests):
    def refuse(_):
        raise AssertionError

    device = torch.zeros(1).device
    with (
        torch.inference_mode(),
        torch.autocast(device.type, torch.bfloat16),
        torch.autograd.graph.saved_tensors_hooks(refuse, refuse),
        torch.device("meta"),
        FakeTensorMode(),
    ):
        assert backend.choose_backend(device, "attend") == "triton"
    assert len(self_tests) == 1


def test_first_use_in_a_backward_pass_and_in_several_threads(self_tests):
    x, chosen = torch.ones(1, requires_grad=True), []
    x.register_hook(lambda _: chosen.append(backend.choose_backend(x.device, "attend")))
    with ThreadPoolExecutor(2) as threads:
        list(threads.map(use_backend("auto")(torch.Tensor.backward), [x * 2, x * 3]))
    assert (chosen, len(self_tests)) == (["triton"] * 2, 1)


@pytest.mark.parametrize(
    ("make", "operator"),
    [
        (FSPoolAggregation, "weigh_ranks"),
        pytest.param(PMAAggregation, "attend_seeds", marks=pytest.mark.slow),
    ],
)
def test_first_use_under_the_compiler(make, operator, self_tests):
    def compiler(graph, inputs):
        graphs.append(graph.code)
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    (model, _, _), graphs = make_case(make), []
    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend=compiler)
    for sizes in [3, 0, 5, 1, 2], [20, 7]:
        x, _, ptr = make_sets(sizes, 4, torch.float32)
        with torch.compiler.set_stance("fail_on_recompile" if graphs else "default"):
            found = with_gradients(compiled(x, ptr), x, model)
        with use_backend("torch"):
            assert_close(found, with_gradients(model(x, ptr), x, model), rtol=1e-4, atol=1e-4)
    assert len(self_tests) == 1
    assert operator in graphs[0]


@pytest.mark.parametrize(
    ("make", "name"),
    [
        (FSPoolAggregation, "auto"),
        (FSPoolAggregation, "triton"),
        (PMAAggregation, "triton"),
        pytest.param(PMAAggregation, "auto", marks=pytest.mark.slow),
    ],
)
def test_kernels_are_exported_only_if_triton_is_requested(make, name):
    model, x, ptr = make_case(make)
    with use_backend(name):
        rows = {0: torch.export.Dim.AUTO}
        program = torch.export.export(model, (x, ptr), dynamic_shapes=(rows, rows))
    code = program.graph_module.code
    assert ("rank_sets" in code or "attend_seeds" in code) == (name == "triton")
    x, _, ptr = make_sets([20, 7], 4, torch.float32)
    with use_backend("torch"):
        assert_close(program.module()(x, ptr), model(x, ptr))
