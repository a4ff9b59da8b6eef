import gc
import os
import socket
import traceback
from functools import partial

import pytest
import torch

from pyg_setpool import use_backend
from tests.emulator import emulate
from tests.helpers import CAN_EMULATE, ROOT, on_triton

os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # deterministic algorithms need it
# So that new processes find the package in a checkout that is not installed.
_PATHS = str(ROOT), str(ROOT / "tests" / "startup"), os.environ.get("PYTHONPATH")
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, _PATHS))
gc.set_threshold(200_000)


def pytest_collection_finish():
    gc.freeze()  # or every collection walks all modules and tests again


@pytest.hookimpl(tryfirst=True)  # before -m selects by these marks
def pytest_collection_modifyitems(items):
    for item in items:
        params = item.callspec.params if hasattr(item, "callspec") else {}
        for mark in item.iter_markers("slow_except"):
            if any(params[key] not in values for key, values in mark.kwargs.items()):
                item.add_marker(pytest.mark.slow)
        place = params.get("place")
        if place == "triton" or "on_kernels" in item.fixturenames:
            item.add_marker(on_triton)
        if place == "torch-cuda":
            item.add_marker(pytest.mark.gpu)
        if item.get_closest_marker("emulated"):
            item.add_marker("slow" if item.path.parent.name == "contract" else "integration")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("torch sees no GPU")
    if item.get_closest_marker("emulated") and not CAN_EMULATE:
        pytest.skip("the emulator needs Triton and g++")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    try:
        return (yield)
    except Exception as error:
        if "Unsupported lhs dtype fp64" in "".join(traceback.format_exception(error)):
            pytest.skip("Triton 3.4 cannot compile attention in float64")
        raise


@pytest.fixture(autouse=True)
def launches(request):
    """Runs a test that is marked ``emulated`` in the emulator, and lists its kernel launches."""
    if request.node.get_closest_marker("emulated"):
        with emulate() as launches:
            yield launches
    else:
        yield None


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def _loopback_only(monkeypatch):
    lookup = socket.getaddrinfo

    def guarded(host, *args, **kwargs):
        if host not in ("localhost", "127.0.0.1", "::1"):
            pytest.fail(f"A test tried to reach {host}")
        return lookup(host, *args, **kwargs)

    monkeypatch.setattr(socket, "getaddrinfo", guarded)


@pytest.fixture(params=["torch", "numba"])
def backend(request):
    with use_backend(request.param):
        yield request.param


@pytest.fixture
def set_threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


@pytest.fixture
def set_precision():
    """Of float32 matrix products on CUDA: "ieee" or "tf32"."""
    if torch.__version__ < "2.9":
        pytest.skip("this setting came with torch 2.9")
    before = torch.backends.cuda.matmul.fp32_precision
    yield partial(setattr, torch.backends.cuda.matmul, "fp32_precision")
    torch.backends.cuda.matmul.fp32_precision = before


@pytest.fixture
def shapes_from_values():
    """Lets a whole graph hold `nonzero`. Later versions of torch do that by themselves."""
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=torch.__version__ < "2.10"):
        yield
