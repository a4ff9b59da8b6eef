import pytest

from pyg_setpool.data.tu import read_tu
from tests.data.conftest import collection  # noqa: F401  (no test may reach the real collection)
from tests.data.samples import paths, write_tu


@pytest.fixture
def folder(tmp_path):
    """Thirty graphs of two classes that are easy to tell apart."""
    return write_tu(tmp_path / "PATHS", "PATHS", paths([0, 1] * 15))


@pytest.fixture
def graphs(folder):
    return read_tu(folder)
