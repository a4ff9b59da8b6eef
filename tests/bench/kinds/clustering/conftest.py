import pytest

from pyg_setpool.bench import compare
from pyg_setpool.bench.kinds.clustering import fold, sources

SMALL = {"dataset": "mixtures", "pool": "mean", "hidden": 8, "layers": 1, "points": 12}
SMALL |= {"epochs": 2, "steps": 2, "batch_size": 8, "threads": 1, "device": "cpu", "quiet": True}


@pytest.fixture(autouse=True)
def few_tasks(monkeypatch):
    monkeypatch.setitem(sources.NUM_TASKS, "validation", 4)
    monkeypatch.setitem(sources.NUM_TASKS, "test", 8)
    monkeypatch.setattr(fold, "PARTITIONS", 8)


@pytest.fixture
def run():
    return lambda **options: compare(**(SMALL | options))
