import numpy as np
import pytest

from pyg_setpool.bench import compare
from tests.bench.helpers import SMALL


@pytest.fixture
def arrays():
    """Rods along z, along x, and balls: 24 clouds to train on and 12 to test."""
    labels = np.arange(36) % 3
    axes = np.array([[0.1, 0.1, 1], [1, 0.1, 0.1], [0.5, 0.5, 0.5]])[labels, None]
    points = (np.random.default_rng(0).normal(size=(36, 40, 3)) * axes).astype(np.float32)
    return {"points": points, "labels": labels, "is_train": np.arange(36) < 24}


@pytest.fixture
def run(arrays, tmp_path):
    """`compare` on `arrays`, as they are at the time of the call."""

    def run(*config, **options):
        np.savez(tmp_path / "rods.npz", **arrays)
        defaults = {"dataset": "rods", "root": tmp_path, "points": 16}
        return compare(*config, **(defaults | SMALL | options))

    return run
