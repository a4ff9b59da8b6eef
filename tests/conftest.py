import os
import socket

import numpy as np
import pytest
import torch

from pyg_setpool import use_backend
from tests.helpers import ROOT

os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # deterministic algorithms need it
# So that new processes find the package in a checkout that is not installed.
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))


@pytest.fixture(autouse=True)
def _quick_interpreter(monkeypatch):
    """Triton's interpreter runs the XOR reductions of ``tl.sort`` one element at a time."""
    if os.environ.get("TRITON_INTERPRET") != "1":
        return
    from triton.language.standard import _xor_combine
    from triton.runtime.interpreter import ReduceOps

    def reduce(self, inputs, slowly=ReduceOps.generic_reduce):
        if self.combine_fn is not _xor_combine:
            return slowly(self, inputs)
        data = np.bitwise_xor.reduce(inputs[0].handle.data, self.axis, keepdims=self.keep_dims)
        return self.to_tensor(data, inputs[0].dtype)

    monkeypatch.setattr(ReduceOps, "generic_reduce", reduce)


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
