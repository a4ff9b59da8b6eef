"""The Triton kernels are right in the interpreter, and compile for the A100 and the H100."""

import re
from types import SimpleNamespace

import pytest
import torch

from pyg_setpool import FSPoolAggregation, use_backend
from tests.helpers import KERNELS, run_python

triton = pytest.importorskip("triton", reason="Triton comes with torch's CUDA build for Linux")
pytestmark = pytest.mark.skipif(KERNELS.get("triton") == "cpu", reason="needs Triton's compiler")

from pyg_setpool.ops.sort.gpu import launch  # noqa: E402


def test_in_the_interpreter():
    """Triton chooses the interpreter when it is imported, so this takes a process of its own."""
    files = "tests/ops/test_triton.py", "tests/ops/test_custom_operators.py"
    done = run_python("-m", "pytest", *files, "-k", "triton", TRITON_INTERPRET="1")
    assert re.search(r"= \d+ passed, \d+ deselected", done.stdout), done.stdout


def compile_a_pass(monkeypatch, capability, size, channels, dtype):
    """The binaries that a pass would run on such a GPU, from the launcher's own arguments."""
    target, built = triton.backends.compiler.GPUTarget("cuda", capability, 32), []
    driver = SimpleNamespace(
        get_current_target=lambda: target,
        get_current_device=lambda: f"sm_{capability}",
        get_current_stream=lambda _: 0,
    )
    monkeypatch.setattr(triton.runtime.driver, "_active", driver)
    run = triton.JITFunction.run

    def compile_only(*args, warmup, **kwargs):
        built.append(run(*args, warmup=True, **kwargs))

    monkeypatch.setattr(triton.JITFunction, "run", compile_only)
    x, weight = torch.zeros(size, channels, dtype=dtype), torch.zeros(channels, 5, dtype=dtype)
    arguments = x, weight, torch.tensor([0, size]), None, 1
    launch.backward(launch.forward(*arguments), *arguments)
    return built


@pytest.mark.parametrize(
    "dtype", [torch.float32, pytest.param(torch.float64, marks=pytest.mark.slow)]
)
@pytest.mark.parametrize("capability", [80, 90])
@pytest.mark.parametrize(
    ("size", "channels"),
    [(1, 1), *((bucket["LENGTH"], 256) for bucket in launch.BUCKETS)],  # a 1 becomes a constant
)
def test_compiles(monkeypatch, capability, size, channels, dtype):
    built = compile_a_pass(monkeypatch, capability, size, channels, dtype)
    assert [binary.name for binary in built] == ["forward", "backward", "backward_weight"]
    for binary in built:
        assert binary.asm["cubin"].startswith(b"\x7fELF")
        assert f".target sm_{capability}" in binary.asm["ptx"]
        assert binary.metadata.shared <= 48 * 1024  # what every GPU has


def test_on_the_cpu_it_says_why_not():
    with use_backend("triton"), pytest.raises(RuntimeError, match=r"on CUDA.*on cpu.*auto"):
        FSPoolAggregation(2)(torch.zeros(3, 2))
