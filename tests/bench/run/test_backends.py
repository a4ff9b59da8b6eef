"""`--backend`, and the default without it."""

import json
import subprocess
import sys

import pytest
import torch

from pyg_setpool import use_backend
from pyg_setpool.bench.run import machine
from pyg_setpool.bench.run.training import Trainer
from pyg_setpool.ops import backend as backends
from tests.bench.helpers import QUICK, stored_folds, timeless
from tests.helpers import run_python

RECORDER = "tests.bench.custom_pools:RecordsBackend"


def requested_in(folder):
    return {path.stem for path in folder.glob("*.requested")}


@pytest.fixture
def variable(monkeypatch):
    """As if the environment variable had held a name when the package was imported."""
    return lambda name: monkeypatch.setattr(backends._request, "name", name)


@pytest.mark.parametrize(
    ("outer", "flags", "requested", "used"),
    [
        ("torch", ["--backend", "numba"], "numba", "numba"),
        ("torch", ["--backend", "auto"], "auto", "numba"),
        ("auto", ["--config", "grid.toml"], "torch", "torch"),
        ("numba", [], "numba", "numba"),
    ],
)
def test_the_choice_holds_during_training(bench, tmp_path, outer, flags, requested, used):
    (tmp_path / "grid.toml").write_text('backend = "torch"')
    with use_backend(outer):
        result = bench(*flags, "--pool", RECORDER, "--json")
        assert backends.requested_backend() == outer
    assert requested_in(tmp_path) == {requested}
    assert json.loads(result.stdout)[0]["backend"] == used
    assert f"Backend: {used} on cpu" in result.stderr


def test_stored_folds_are_reused_under_every_backend(run, tmp_path, epochs):
    rows = run(epochs=1, backend="torch", out=tmp_path / "out")
    epochs.clear()
    assert run(epochs=1, backend="numba", out=tmp_path / "out") == rows
    assert epochs == []


@pytest.mark.parametrize(
    ("value", "flags", "words"),
    [
        ("auto", ["--backend", "fast"], "Unknown backend 'fast'. Choose one of auto,"),
        ("fast", [], "'fast' in the environment variable PYG_SETPOOL_BACKEND"),
        ("auto", ["--backend", "triton"], 'The "triton" backend cannot run'),
        ("triton", [], 'The "triton" backend cannot run'),
    ],
)
def test_a_bad_choice_is_one_line(bench, variable, epochs, value, flags, words):
    variable(value)
    result = bench(*flags)
    assert (result.exit_code, epochs, result.stderr.count("\n")) == (1, [], 1)
    assert words in result.stderr


def test_kernels_that_fail_their_trial_are_one_line(bench, monkeypatch, epochs):
    monkeypatch.setattr(backends, "_triton_unavailable_reason", lambda device_type: "")
    monkeypatch.setattr(backends, "run_self_test", lambda primitive, *_: f"no {primitive} binary")
    monkeypatch.setattr(backends, "_self_tests", {})
    result = bench("--backend", "triton")
    assert (result.exit_code, epochs, result.stderr.count("\n")) == (1, [], 1)
    assert "cannot run: no sort binary" in result.stderr


def test_the_flag_wins_over_a_bad_variable(run, variable):
    variable("fast")
    assert run(epochs=1, backend="torch")[0]["backend"] == "torch"


def test_models_are_built_where_the_kernel_cannot_run(run, variable, monkeypatch):
    """As for a GPU: only the passes may ask for the kernel, and they get the reference here."""
    options = {"pool": "pswe,umbc(encoder=fspool)", "epochs": 1, "folds": 2}
    expected = run(backend="torch", **options)
    for module in "pyg_setpool.bench.cli.display", machine.__name__:
        monkeypatch.setattr(f"{module}.choose_backend", lambda *args: "torch")
    monkeypatch.setattr(Trainer, "run_epoch", use_backend("torch")(Trainer.run_epoch))
    variable("triton")
    assert timeless(run(**options)) == timeless(expected)


def test_a_fallback_during_training_is_what_is_stored(run, monkeypatch, epochs):
    monkeypatch.setattr(machine, "choose_backend", lambda device: "torch" if epochs else "numba")
    assert run(epochs=1)[0]["backend"] == "torch"


def test_a_fallback_of_one_primitive_is_stored_too(run, monkeypatch):
    failed = {("attend", torch.device("cpu"), torch.float32, False): "it differs"}
    monkeypatch.setattr(machine, "choose_backend", lambda device: "triton")
    monkeypatch.setattr(backends, "_self_tests", failed)
    assert run(epochs=1)[0]["backend"] == "triton+torch"


@pytest.mark.slow
def test_the_variable_reaches_workers(folder, tmp_path, monkeypatch):
    monkeypatch.setenv("PYG_SETPOOL_BACKEND", "torch")
    command = [sys.executable, "-m", "pyg_setpool", "bench", *QUICK, "--dataset", str(folder)]
    command += ["--pool", RECORDER, "--jobs", "2", "--threads", "2"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    assert requested_in(tmp_path) == {"torch"}


@pytest.mark.slow
def test_triton_trains_with_the_losses_of_the_reference(folder, tmp_path):
    pytest.importorskip("triton", reason="Triton comes with torch's CUDA build for Linux")
    flags = [*QUICK, "--dataset", folder, "--pool", "fspool,pswe,pma", "--folds", "2"]
    losses = {}
    for name in "torch", "triton":
        arguments = "bench", *flags, "--epochs", "2", "--backend", name, "--out", tmp_path / name
        run_python("-m", "pyg_setpool", *arguments, TRITON_INTERPRET="1")
        folds = stored_folds(tmp_path / name).values()
        assert [fold["backend"] for fold in folds] == [name] * 6
        losses[name] = torch.tensor([fold["curves"]["train"]["loss"] for fold in folds])
    torch.testing.assert_close(losses["triton"], losses["torch"], rtol=1e-3, atol=0)
