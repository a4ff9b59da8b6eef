"""A run that cannot finish names the real cause."""

import json
from pathlib import Path

import pytest
import torch
from typer.testing import CliRunner

from pyg_setpool.bench.run.training import Trainer
from pyg_setpool_cli.commands import app
from tests.bench.helpers import read_markdown
from tests.data.samples import paths, write_tu

SMALLEST = "--folds", "2", "--layers", "1", "--out", "out"


def command(*arguments):
    return CliRunner().invoke(app, arguments, catch_exceptions=False)


@pytest.fixture
def fill_disk(monkeypatch):
    """Sends the writes to files whose names contain some text to /dev/full."""
    if not Path("/dev/full").exists():
        pytest.skip("needs /dev/full")
    real_open = Path.open

    def fill_disk(text):
        def open_(path, mode="r", *args, **kwargs):
            full = text in path.name and mode in ("wb", "ab")
            return real_open(Path("/dev/full") if full else path, mode, *args, **kwargs)

        monkeypatch.setattr(Path, "open", open_)

    return fill_disk


def assert_disk_is_full(result):
    (line,) = result.stderr.splitlines()
    assert result.exit_code == 1
    assert "The disk is full" in line


@pytest.mark.parametrize(
    "file",
    [
        "order.txt",
        ".checkpoint.pt",
        ".weights.pt",
        ".inputs.pt",
        "fold0.csv",
        "fold0.json",
        "seed0.json",
        "tfevents",
    ],
)
def test_a_full_disk_during_bench(bench, fill_disk, file):
    flags = ["--tensorboard"] if file == "tfevents" and pytest.importorskip("tensorboard") else []
    fill_disk(file)
    assert_disk_is_full(bench(*SMALLEST, "--save", *flags))


def test_a_full_disk_during_report(bench, fill_disk):
    bench(*SMALLEST)
    for file in "results.tex", "results.csv", "results.md":
        fill_disk(file)
        assert_disk_is_full(command("report", "out", "--no-plots"))


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (lambda: torch.empty(2**58), "Out of memory. Lower --hidden"),
        (lambda: Path("/dev/full").write_text("a cache"), "The disk is full"),
    ],
)
def test_running_out_of_space_in_training(bench, monkeypatch, fault, cause):
    if not Path("/dev/full").exists():
        pytest.skip("needs /dev/full")
    monkeypatch.setattr(Trainer, "run_epoch", lambda trainer: fault())
    result = bench()
    assert result.exit_code == 1
    assert result.stderr.startswith(f"Error: Every fold failed. {cause}")


@pytest.mark.parametrize(
    ("flags", "cause", "wrong_cause"),
    [
        (["--lr", "1e30"], "Lower --lr 1e+30", "--standardize"),
        (["--tune", "lr=1e30|1e31"], "Lower the rates in --tune", "--lr"),
        (["--dataset", "HUGE", "--no-standardize"], "features with --standardize", "Lower"),
    ],
)
def test_every_command_explains_why_every_fold_diverged(bench, tmp_path, flags, cause, wrong_cause):
    write_tu(tmp_path / "HUGE", "HUGE", paths([0, 1] * 15, signal=3e38))
    trained = bench(*SMALLEST, "--save", *flags)
    predicted = command("predict", "out", "--dataset", "PATHS")
    reported = command("report", "out", "--no-plots")
    assert (trained.exit_code, predicted.exit_code) == (1, 1)
    assert "Every fold diverged" in trained.stderr
    for text in trained.stderr, predicted.stderr, reported.stdout, read_markdown("out/report"):
        assert "diverged" in text
        assert cause in text
        assert wrong_cause not in text


def test_a_diverged_row_has_no_score_and_is_not_retrained(bench, epochs):
    for expected in (4, 0):
        epochs.clear()
        result = bench(*SMALLEST, "--pool", "softmax(t=inf),mean", "--json")
        bad, good = json.loads(result.stdout)
        assert (result.exit_code, len(epochs)) == (1, expected)
        assert (bad["mean"], bad["scores"], bad["difference"]) == (None, [None] * 2, None)
        assert good["mean"] is not None
        assert "Error: 2 fold(s) diverged" in result.stderr
