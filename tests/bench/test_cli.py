import errno
import json
import os
import subprocess
import sys

import pytest
import torch
from typer.testing import CliRunner

from pyg_setpool.bench.cli import app
from pyg_setpool.bench.experiment import Experiment
from tests.data.samples import paths, write_tu

QUICK = ["--hidden", "8", "--epochs", "1", "--folds", "3", "--device", "cpu"]


@pytest.fixture
def bench(folder, monkeypatch):
    """Runs the command in the test's own folder. Flags given here come last, so they win."""
    monkeypatch.chdir(folder.parent)
    start = ["bench", "--dataset", "PATHS", "--pool", "mean", *QUICK]
    return lambda *flags: CliRunner().invoke(app, [*start, *flags], catch_exceptions=False)


def test_the_defaults_as_a_process(tmp_path):
    command = [sys.executable, "-m", "pyg_setpool", "bench", *QUICK, "--json"]
    result = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, check=True)
    rows = json.loads(result.stdout)
    assert [row["pool"] for row in rows] == ["mean", "fspool", "pswe"]
    for row in rows:
        assert (row["dataset"], row["backbone"], row["protocol"]) == ("digits", "gcn", "fair")
        assert (row["num_graphs"], row["metric"], len(row["scores"])) == (1797, "accuracy", 3)
        assert f"{100 * row['mean']:.1f}" in result.stderr
    for text in ("1797 graphs", "attributes, 3 wide, standardized", "Backend: numba", "left"):
        assert text in result.stderr
    assert list(tmp_path.iterdir()) == []


def test_every_backbone_and_pool_learns_and_repeats(bench):
    flags = "--epochs", "12", "--lr", "0.02", "--folds", "2", "--protocol", "paper", "--json"
    grid = "--backbone", "gcn, gat,gin", "--pool", "mean,sum,max,fspool,PSWE,mean"
    rows = json.loads(bench(*flags, "--standardize", *grid).stdout)
    assert len({(row["backbone"], row["pool"]) for row in rows}) == len(rows) == 15
    assert min(row["mean"] for row in rows) > 0.8
    (alone,) = json.loads(
        bench(*flags, "--standardize", "--backbone", "gin", "--pool", "pswe").stdout
    )
    assert alone | {"seconds": 0} == rows[-1] | {"seconds": 0}


def test_the_set_backbones_and_attention_pools_learn(bench):
    flags = "--epochs", "12", "--lr", "0.02", "--folds", "2", "--protocol", "paper", "--json"
    grid = "--backbone", "mlp,isab", "--pool", "pma,sse,umbc,diffem"
    rows = json.loads(bench(*flags, "--standardize", "--layers", "2", *grid).stdout)
    assert len(rows) == 8
    assert min(row["mean"] for row in rows) > 0.8


def test_running_out_of_memory_is_one_message(bench, monkeypatch):
    monkeypatch.setattr(Experiment, "run", lambda *args: torch.empty(2**58))
    result = bench()
    assert result.exit_code == 1
    assert "Out of memory. Lower --hidden" in result.stderr


@pytest.mark.parametrize(
    ("flags", "standardize", "optimistic"),
    [
        ([], True, False),
        (["--no-standardize"], False, False),
        (["--protocol", "paper"], False, True),
        (["--protocol", "paper", "--standardize"], True, True),
    ],
)
def test_protocol_defaults_and_labels(bench, tmp_path, flags, standardize, optimistic):
    result = bench(*flags, "--out", "new/rows.json")
    (row,) = json.loads((tmp_path / "new/rows.json").read_text())
    assert row["settings"]["standardize"] == ("standardized" in result.stdout) == standardize
    assert row["optimistic"] == ("optimistic" in result.stdout) == optimistic


def test_other_settings_or_data_never_overwrite_a_result(bench, tmp_path):
    write_tu(tmp_path / "other", "PATHS", paths([1, 0] * 15))
    printed = []
    for flags in ([], ["--seed", "1"], ["--features", "degree"], ["--dataset", "other"]):
        printed += json.loads(bench("--out", "out", "--json", *flags).stdout)
    stored = [json.loads(path.read_text()) for path in (tmp_path / "out").iterdir()]
    assert sorted(stored, key=str) == sorted(printed, key=str)
    assert (printed[2]["features"], printed[2]["num_features"]) == ("degree", 300)
    assert printed[0]["format_version"] == 1
    assert "torch" in printed[0]["versions"]


def test_a_full_disk_leaves_the_old_result(bench, tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    bench("--out", "out/rows.json", "--pool", "mean,sum")
    monkeypatch.setattr(os, "fsync", full)
    result = bench("--out", "out/rows.json")
    assert result.exit_code == 1
    assert "No space left" in result.stderr
    (path,) = (tmp_path / "out").iterdir()
    assert [row["pool"] for row in json.loads(path.read_text())] == ["mean", "sum"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--pool", "mean,psew"], "Unknown --pool 'psew'. Choose from mean, sum"),
        (["--pool", ","], "--pool is empty"),
        (["--backbone", "gcn,sage"], "Unknown --backbone 'sage'"),
        (["--protocol", "best"], "Choose from fair, paper"),
        (["--features", "colour"], "Choose from attributes"),
        (["--features", "labels"], "PATHS has no node labels"),
        (["--dataset", "PATHS,NOPE"], "Unknown dataset 'NOPE'"),
        (["--dataset", "PATHS,[/b].zip"], "[/b].zip does not exist"),
        (["--dataset", "PATHS,broken"], "TOY_A.txt, line 1"),
        (["--folds", "31"], "--folds 30 or fewer"),
        (["--folds", "1"], "--folds must be at least 2"),
        (["--batch-size", "0"], "--batch-size must be at least 1"),
        (["--lr", "nan"], "--lr must be a positive number"),
        (["--device", "cuda:99"], "--device auto"),
        (["--device", "gpu"], "--device auto"),
        (["--device", "meta"], "--device auto"),
        (["--out", "broken/TOY_A.txt"], "Cannot write to"),
        (["--out", "rows.csv"], "Results are JSON"),
        (["--out", "folder.json"], "it is a folder"),
    ],
)
def test_mistakes_give_one_message_before_training(bench, tmp_path, monkeypatch, flags, message):
    write_tu(tmp_path / "broken", A="1, 99\n")
    (tmp_path / "folder.json").mkdir()
    monkeypatch.setattr(Experiment, "run", lambda *args: pytest.fail("training began"))
    result = bench("--json", "--out", "out", *flags)
    assert (result.exit_code, result.stdout) == (1, "")
    assert message in result.stderr.splitlines()[-1]
    assert not (tmp_path / "out").exists()


def test_divergence_is_no_score(bench):
    result = bench("--lr", "1e30", "--json")
    (row,) = json.loads(result.stdout)
    assert (result.exit_code, row["mean"], row["scores"]) == (1, None, [None] * 3)
    assert "3 fold(s) diverged" in result.stderr


def test_three_graphs_with_an_awkward_name(bench, tmp_path):
    name = "[bold]é, x"
    write_tu(tmp_path / name, name, A="")
    result = bench("--dataset", name, "--pool", "pswe", "--out", "out")
    assert result.exit_code == 0
    assert result.stdout.count(name) == 3  # in the summary, the progress bar and the table
    assert "fewer graphs than folds" in result.stdout
    assert "no edges" in result.stdout
