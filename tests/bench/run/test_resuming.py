"""However a run is stopped, the same command ends with the curves of an unbroken one."""

import errno
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from pyg_setpool import FSPoolAggregation
from pyg_setpool.bench import predict, report
from pyg_setpool.bench.errors import BenchError
from pyg_setpool.bench.kinds import labelled
from pyg_setpool.bench.results.store import Store
from tests.bench.helpers import read_markdown, stored_folds, timeless
from tests.bench.own import Noisy
from tests.data.samples import paths, write_tu

# A fold has 18 training graphs, so 3 steps an epoch. Step 20 is in fold 1's third epoch.
NOISY = ["--pool", "tests.bench.own:Noisy", "--epochs", "4", "--batch-size", "8", "--threads", "1"]
REST = [(1, 0, 2), (1, 0, 3), *((2, 0, epoch) for epoch in range(4))]


@pytest.fixture
def trip(monkeypatch):
    def arm(action):
        monkeypatch.setattr(Noisy, "steps", 0)
        monkeypatch.setenv("TRIP", action)

    return arm


@pytest.fixture
def goes_on(bench, epochs, trip, tmp_path):
    def check(*flags, rest=REST):
        trip("")
        epochs.clear()
        resumed = bench(*NOISY, *flags, "--out", "out", "--json")
        assert (resumed.exit_code, epochs) == (0, rest)
        unbroken = bench(*NOISY, *flags, "--out", "unbroken", "--json")
        assert timeless(json.loads(resumed.stdout)) == timeless(json.loads(unbroken.stdout))
        assert stored_folds(tmp_path / "out") == stored_folds(tmp_path / "unbroken") != {}
        files = [sorted(p.name for p in tmp_path.glob(f"{n}/**/*")) for n in ("out", "unbroken")]
        assert files[0] == files[1]

    return check


def test_ctrl_c(bench, trip, goes_on, tmp_path):
    trip("interrupt 20")
    result = bench(*NOISY, "--out", "out")
    assert (result.exit_code, "repeat the command" in result.stderr) == (130, True)
    (checkpoint,) = tmp_path.glob("out/folds/*/*.checkpoint.pt")
    assert torch.load(checkpoint, weights_only=True)["format_version"] == 3
    goes_on()


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs POSIX signals")
def test_kill_9(goes_on, tmp_path):
    command = [sys.executable, "-m", "pyg_setpool", "bench", "--dataset", "PATHS", "--out", "out"]
    command += ["--hidden", "8", "--folds", "3", "--device", "cpu", *NOISY]
    env = os.environ | {"TRIP": "kill 20"}
    assert subprocess.run(command, env=env, capture_output=True).returncode == -signal.SIGKILL
    (checkpoint,) = tmp_path.glob("out/folds/*/*.checkpoint.pt")
    checkpoint.with_name(f".{checkpoint.name}.0.partial").write_bytes(b"PK")  # as if in mid-write
    goes_on()


@pytest.mark.parametrize(
    "pool", ["tests.bench.own:Noisy", "umbc(slots=2)", "streaming-pswe(bins=8)"]
)
@pytest.mark.parametrize(("writes", "rest"), [(8, REST), (10, REST[2:])], ids=["epoch", "fold"])
def test_a_full_disk(bench, goes_on, monkeypatch, pool, writes, rest):
    room = iter(range(writes))  # the row order, then per fold four checkpoints and a record

    def fsync(descriptor):
        if next(room, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        result = bench(*NOISY, "--pool", pool, "--out", "out")
    assert (result.exit_code, "No space left on device" in result.stderr) == (1, True)
    goes_on("--pool", pool, rest=rest)


def test_a_failed_fold_is_reported_and_tried_again(bench, trip, goes_on):
    trip("fail 20")
    result = bench(*NOISY, "--out", "out", "--json")
    (row,) = json.loads(result.stdout)
    assert (result.exit_code, row["mean"]) == (1, None)
    assert [score is None for score in row["scores"]] == [False, True, False]
    (problem,) = row["problems"]
    assert (problem["fold"], problem["status"]) == (1, "failed")
    assert problem["error"].startswith("OSError: no weights.pt (own.py, line ")
    assert "1 fold(s) failed" in result.stderr
    goes_on(rest=REST[:2])


def test_damaged_files_are_trained_again(bench, trip, goes_on, tmp_path):
    trip("interrupt 20")
    bench(*NOISY, "--out", "out")
    for path in tmp_path.glob("out/folds/*/*"):
        path.write_bytes(path.read_bytes()[:200])
    goes_on(rest=[(fold, 0, epoch) for fold in range(3) for epoch in range(4)])


def test_no_changed_byte_of_a_checkpoint_goes_unnoticed(tmp_path):
    record = {"name": "a", "seed": 0, "fold": 0, "split_hash": "b"}
    store, weights = Store(tmp_path), torch.arange(50.0)
    store.save_checkpoint(record, {"model": weights, "seconds": 1.5})
    (path,) = tmp_path.rglob("*.pt")
    content, refused = path.read_bytes(), 0
    for place in range(len(content)):
        path.write_bytes(content[:place] + bytes([content[place] ^ 16]) + content[place + 1 :])
        state = store.load_checkpoint(record)
        refused += state is None
        assert state is None or (state["model"].equal(weights) and state["seconds"] == 1.5)
    assert weights.nbytes < refused < len(content)  # padding may change


def test_a_second_run_on_one_folder_says_so_and_touches_nothing(bench, tmp_path):
    (tmp_path / "out").mkdir()
    with Store(tmp_path / "out").locked():
        result = bench("--out", "out", "--dataset", "./not even read")
    assert result.exit_code == 1
    assert (
        result.stderr
        == "Error: Another run is writing to out. Wait for it, or pass another --out.\n"
    )
    assert bench("--out", "out").exit_code == 0


def test_a_diverged_row_has_no_score_and_the_next_goes_on(bench, epochs):
    for expected in (6, 0):
        epochs.clear()
        result = bench("--pool", "softmax(t=inf),mean", "--out", "out", "--json")
        bad, good = json.loads(result.stdout)
        assert (result.exit_code, len(epochs)) == (1, expected)
        assert (bad["mean"], bad["scores"], bad["difference"]) == (None, [None] * 3, None)
        assert good["mean"] is not None
        assert "3 fold(s) diverged" in result.stderr


@pytest.mark.parametrize(
    "change",
    [
        {"lr": 0.03},
        {"epochs": 2},
        {"hidden": 4},
        {"layers": 1},
        {"batch_size": 7},
        {"folds": 2},
        {"seed": 1},
        {"protocol": "paper"},
        {"standardize": False},
        {"features": "degree"},
        {"backbone": "gin"},
        {"pool": "softmax(t=2)"},
        {"groups": list(range(15)) * 2},
        {"dataset": "other/PATHS"},
    ],
    ids=lambda change: next(iter(change)),
)
def test_changed_settings_reuse_nothing(run, epochs, tmp_path, monkeypatch, change):
    monkeypatch.chdir(tmp_path)
    write_tu(tmp_path / "other/PATHS", "PATHS", paths([0, 1] * 15, signal=3.001))
    options = {"pool": "softmax", "epochs": 1, "out": "out"}
    before = run(**options)
    epochs.clear()
    (row,) = run(**options | change)
    assert len(epochs) == row["settings"]["epochs"] * row["settings"]["folds"]
    epochs.clear()
    assert (run(**options), epochs) == (before, [])


def test_an_edited_class_reuses_nothing(run, epochs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    for kind, expected in [("Mean", 3), ("Mean", 0), ("Sum", 3)]:
        code = f"from torch_geometric.nn import aggr\nclass Pool(aggr.{kind}Aggregation): ...\n"
        (tmp_path / "my_pool.py").write_text(code)
        epochs.clear()
        run(pool="my_pool:Pool", epochs=1, out="out")
        del sys.modules["my_pool"]
        assert len(epochs) == expected


def test_an_edited_import_reuses_nothing_and_predict_says_so(
    run, folder, epochs, monkeypatch, capsys
):
    monkeypatch.chdir(folder.parent)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    Path("my_pool.py").write_text("from my_base import Base\nclass Pool(Base): ...\n")
    for kind, expected in [("Mean", 3), ("Mean", 0), ("Sum", 3)]:
        Path("my_base.py").write_text(f"from torch_geometric.nn import {kind}Aggregation as Base")
        epochs.clear()
        (row,) = run(pool="my_pool:Pool", epochs=1, out="out", save=True)
        if kind == "Mean":
            first = row["name"]
        predict("out", folder, row=first)
        assert ("may have changed" in capsys.readouterr().err) == (kind == "Sum")
        del sys.modules["my_pool"], sys.modules["my_base"]
        assert len(epochs) == expected


@pytest.mark.parametrize("changed", ["reduce=mean", "residual=True"])
def test_a_later_default_neither_reuses_folds_nor_changes_models(
    run, folder, epochs, tmp_path, monkeypatch, changed
):
    options = {"pool": "fspool", "epochs": 1, "out": tmp_path / "out", "save": True}
    (old,) = run(**options)
    assert old["model"]["pool"] == "fspool(init=xavier,pieces=20,reduce=sum)"
    assert old["model"]["pool_class"] == "FSPoolAggregation"
    before = predict(tmp_path / "out", folder, quiet=True)
    if changed == "reduce=mean":
        monkeypatch.setitem(FSPoolAggregation.__init__.__kwdefaults__, "reduce", "mean")
    else:
        later = labelled.strong_defaults(8) | {"residual": False}
        monkeypatch.setattr(labelled, "strong_defaults", lambda batch_size: later)
    epochs.clear()
    run(**options)
    assert len(epochs) == 3
    assert predict(tmp_path / "out", folder, row=old["name"], quiet=True) == before
    report(tmp_path / "out", plots=False)
    assert f"| fspool | {changed} |" in read_markdown(tmp_path / "out/report")


def test_more_seeds_and_pools_train_only_what_is_new(run, epochs, tmp_path):
    (first,) = run(epochs=1, out=tmp_path / "rows.json")
    epochs.clear()
    rows = run(epochs=1, pool="mean,sum", seed=[0, 1], out=tmp_path / "rows.json")
    assert (len(epochs), rows[0]["scores"][:3]) == (9, first["scores"])
    assert json.loads((tmp_path / "rows.json").read_text()) == rows


def test_a_newer_format_is_neither_read_nor_overwritten(run, tmp_path):
    run(epochs=1, out=tmp_path / "out")
    path = next(tmp_path.glob("out/folds/*/*.json"))
    path.write_text('{"format_version": 99}')
    with pytest.raises(BenchError, match="Upgrade pyg-setpool"):
        run(epochs=1, out=tmp_path / "out")
    assert path.read_text() == '{"format_version": 99}'
