"""The kernels' tests run on a GPU, or without one in ``tests/emulator``."""

import pytest
import torch

from pyg_setpool import use_backend
from tests.helpers import HAS_TRITON, KERNELS

# Triton comes with torch's CUDA build for Linux.
collect_ignore_glob = [] if HAS_TRITON else ["*.py"]


@pytest.fixture
def on_kernels(launches):
    """Selects Triton and its device, and fills new buffers with NaN or the largest integer.

    Yields the emulator's list of launches, or None on a GPU.
    """
    torch.use_deterministic_algorithms(True)  # which also fills new tensors
    with torch.device(KERNELS["triton"]), use_backend("triton"):
        assert torch.ones(1).new_empty(3).isnan().all()
        yield launches
    torch.use_deterministic_algorithms(False)
