import pytest
from typer.testing import CliRunner

from pyg_setpool.bench import compare
from pyg_setpool.bench.run.training import Trainer
from pyg_setpool_cli.commands import app
from tests.bench.helpers import QUICK, SMALL, read
from tests.data.conftest import collection  # noqa: F401  (no test may reach the real collection)
from tests.data.samples import paths, write_tu


@pytest.fixture
def folder(tmp_path):
    """Thirty graphs of two classes that are easy to separate."""
    return write_tu(tmp_path / "PATHS", "PATHS", paths([0, 1] * 15))


@pytest.fixture
def graphs(folder):
    return read(folder)


@pytest.fixture
def bench(folder, monkeypatch):
    """Runs the command in the test's folder. Flags given here come last, so they win."""
    monkeypatch.chdir(folder.parent)
    start = ["bench", "--dataset", "PATHS", "--pool", "mean", *QUICK]
    return lambda *flags: CliRunner().invoke(app, [*start, *flags], catch_exceptions=False)


@pytest.fixture
def run(folder):
    """`compare`, with a small model on `folder`."""
    return lambda **options: compare(**({"dataset": folder} | SMALL | options))


@pytest.fixture
def epochs(monkeypatch):
    """A list that gains `(fold, seed, epoch)` for each epoch that this process trains."""
    seen, run_epoch = [], Trainer.run_epoch

    def spy(self):
        seen.append((*self.seed, self.epoch))
        run_epoch(self)

    monkeypatch.setattr(Trainer, "run_epoch", spy)
    return seen
