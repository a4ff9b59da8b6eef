import gc
import os
import socket
from functools import partial

import pytest
import torch

from pyg_setpool import use_backend
from tests.helpers import KERNELS, ROOT

os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # deterministic algorithms need it
# So that new processes find the package in a checkout that is not installed.
_PATHS = str(ROOT), str(ROOT / "tests" / "startup"), os.environ.get("PYTHONPATH")
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, _PATHS))
gc.set_threshold(200_000)


def pytest_collection_finish():
    gc.freeze()  # or every collection walks all modules and tests again


@pytest.fixture(autouse=True)
def guard(monkeypatch):
    """In Triton's interpreter, every load and store of every test is checked."""
    if KERNELS.get("triton") != "cpu":
        return None
    from tests.ops.gpu.guard import Guard, hasten

    hasten(monkeypatch)
    guard = Guard()
    guard.install(monkeypatch)
    return guard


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
