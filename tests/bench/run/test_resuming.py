"""However a run is stopped, the same command ends with the curves of an uninterrupted one."""

import errno
import json
import os
import sys
from pathlib import Path

import pytest
import torch

from pyg_setpool import FSPoolAggregation
from pyg_setpool.bench import predict, report
from pyg_setpool.bench.errors import BenchError
from pyg_setpool.bench.kinds import labelled
from pyg_setpool.bench.results.store import Store
from tests.bench.custom_pools import Noisy
from tests.bench.helpers import read_markdown, stored_folds, timeless
from tests.data.samples import paths, write_tu

# Two folds with two epochs of one step each. So step 4 is in the last epoch of the last fold.
NOISY = [
    "--pool",
    "tests.bench.custom_pools:Noisy",
    "--epochs",
    "2",
    "--folds",
    "2",
    "--layers",
    "1",
]
REST = [(1, 0, 1)]


@pytest.fixture
def set_fault(monkeypatch):
    def set_fault(fault):
        monkeypatch.setattr(Noisy, "steps", 0)
        monkeypatch.setenv("FAULT", fault)

    return set_fault


@pytest.fixture
def check_resumes(bench, epochs, set_fault, tmp_path):
    def check(*flags, rest=REST):
        """Checks that repeating the run trains only `rest`, and gives an unbroken run's files."""
        set_fault("")
        epochs.clear()
        resumed = bench(*NOISY, *flags, "--out", "out", "--json")
        assert (resumed.exit_code, epochs) == (0, rest)
        unbroken = bench(*NOISY, *flags, "--out", "unbroken", "--json")
        assert timeless(json.loads(resumed.stdout)) == timeless(json.loads(unbroken.stdout))
        assert stored_folds(tmp_path / "out") == stored_folds(tmp_path / "unbroken") != {}
        files = [sorted(p.name for p in tmp_path.glob(f"{n}/**/*")) for n in ("out", "unbroken")]
        assert files[0] == files[1]

    return check


def test_ctrl_c(bench, set_fault, check_resumes, tmp_path):
    set_fault("interrupt 4")
    result = bench(*NOISY, "--out", "out")
    assert (result.exit_code, "repeat the command" in result.stderr) == (130, True)
    (checkpoint,) = tmp_path.glob("out/folds/*/*.checkpoint.pt")
    assert torch.load(checkpoint, weights_only=True)["format_version"] == 3
    check_resumes()


@pytest.mark.parametrize(
    ("pool", "writes", "rest"),
    [("umbc(slots=2)", 5, REST), ("streaming-pswe(bins=8)", 6, REST[1:])],
    ids=["checkpoint", "record"],
)
def test_a_full_disk(bench, check_resumes, monkeypatch, pool, writes, rest):
    room = iter(range(writes))  # the row order, then per fold two checkpoints and a record

    def fsync(descriptor):
        if next(room, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        result = bench(*NOISY, "--pool", pool, "--backend", "torch", "--out", "out")
    assert (result.exit_code, "No space left on device" in result.stderr) == (1, True)
    check_resumes("--pool", pool, "--backend", "torch", rest=rest)


def test_a_failed_fold_is_reported_and_tried_again(bench, set_fault, check_resumes):
    set_fault("fail 4")
    result = bench(*NOISY, "--out", "out", "--json")
    (row,) = json.loads(result.stdout)
    assert (result.exit_code, row["mean"]) == (1, None)
    assert [score is None for score in row["scores"]] == [False, True]
    (problem,) = row["problems"]
    assert (problem["fold"], problem["status"]) == (1, "failed")
    assert problem["error"].startswith("OSError: no weights.pt (custom_pools.py, line ")
    assert "1 fold(s) failed" in result.stderr
    check_resumes()


def test_damaged_files_are_trained_again(bench, set_fault, check_resumes, tmp_path):
    set_fault("interrupt 4")
    bench(*NOISY, "--out", "out")
    for path in tmp_path.glob("out/folds/*/*"):
        path.write_bytes(path.read_bytes()[:200])
    check_resumes(rest=[(fold, 0, epoch) for fold in range(2) for epoch in range(2)])


def test_no_changed_byte_of_a_checkpoint_goes_unnoticed(tmp_path):
    record = {"name": "a", "seed": 0, "fold": 0, "split_hash": "b"}
    store, weights = Store(tmp_path), torch.arange(8.0)
    store.save_checkpoint(record, {"model": weights, "seconds": 1.5})
    (path,) = tmp_path.rglob("*.pt")
    content, refused = path.read_bytes(), 0
    for index in range(0, len(content), 3):
        path.write_bytes(content[:index] + bytes([content[index] ^ 16]) + content[index + 1 :])
        state = store.load_checkpoint(record)
        refused += state is None
        assert state is None or (state["model"].equal(weights) and state["seconds"] == 1.5)
    assert weights.nbytes < refused < len(content) / 3  # padding may change


def test_a_second_run_on_one_folder_says_so_and_touches_nothing(bench, tmp_path):
    (tmp_path / "out").mkdir()
    with Store(tmp_path / "out").locked():
        result = bench("--out", "out", "--dataset", "./not even read")
    assert result.exit_code == 1
    assert result.stderr.startswith("Error: Another run is writing to out.")
    assert bench("--out", "out").exit_code == 0


def test_changed_settings_reuse_nothing(run, epochs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_tu(tmp_path / "other/PATHS", "PATHS", paths([0, 1] * 15, signal=3.001))
    options = {"pool": "softmax", "epochs": 1, "folds": 2, "layers": 1, "out": "out"}
    before = run(**options)
    changes = {"lr": 0.03, "epochs": 2, "hidden": 4, "layers": 2, "batch_size": 7, "folds": 3}
    changes |= {"seed": 1, "protocol": "paper", "standardize": False, "features": "degree"}
    changes |= {"backbone": "gin", "pool": "softmax(t=2)", "head": "linear", "weight_decay": 0.1}
    changes |= {"groups": list(range(15)) * 2, "dataset": "other/PATHS"}
    for name, value in changes.items():
        epochs.clear()
        (row,) = run(**options | {name: value})
        assert len(epochs) == row["settings"]["epochs"] * row["settings"]["folds"], name
    epochs.clear()
    assert (run(**options), epochs) == (before, [])


def test_writing_out_a_default_reuses_the_row_but_never_merges_two(run, epochs, tmp_path):
    options = {"epochs": 1, "folds": 2, "out": tmp_path / "out"}
    (first,) = run(pool="softmax", **options)
    (again,) = run(pool="softmax(t=1.0)", **options)
    assert (again["name"], again["scores"], len(epochs)) == (first["name"], first["scores"], 2)
    other, same = run(pool="softmax(t=1.0),softmax", **options)
    assert same["name"] == first["name"] != other["name"]


def test_an_edited_import_reuses_nothing_and_predict_says_so(
    run, folder, epochs, monkeypatch, capsys
):
    monkeypatch.chdir(folder.parent)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    Path("my_pool.py").write_text("from my_base import Base\nclass Pool(Base): ...\n")
    for kind, expected in [("Mean", 2), ("Mean", 0), ("Sum", 2)]:
        Path("my_base.py").write_text(f"from torch_geometric.nn import {kind}Aggregation as Base")
        epochs.clear()
        (row,) = run(pool="my_pool:Pool", epochs=1, folds=2, out="out", save=True)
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
    options = {"pool": "fspool", "epochs": 1, "folds": 2, "out": tmp_path / "out", "save": True}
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
    assert len(epochs) == 2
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
