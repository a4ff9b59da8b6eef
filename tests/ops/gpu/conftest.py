"""The kernels' tests run on a GPU, or in Triton's interpreter: see ``test_without_a_gpu.py``."""

import pytest
import torch

from pyg_setpool import use_backend
from tests.helpers import HAS_TRITON, KERNELS

# Triton comes with torch's CUDA build for Linux, and the kernels need that of torch 2.10.
collect_ignore_glob = [] if HAS_TRITON else ["*.py"]


@pytest.fixture
def on_kernels(monkeypatch):
    """Makes the kernels' device the default, where new buffers hold NaN or the largest integer."""
    if "triton" not in KERNELS:
        pytest.skip("test_without_a_gpu.py runs it in Triton's interpreter")
    torch.use_deterministic_algorithms(True)  # which also fills new tensors
    with torch.device(KERNELS["triton"]), use_backend("triton"):
        assert torch.ones(1).new_empty(3).isnan().all()
        yield
    torch.use_deterministic_algorithms(False)
