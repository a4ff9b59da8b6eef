"""Workers and ranks give the scores of a plain run."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

from tests.bench.helpers import QUICK, SMALL, stored_folds, timeless
from tests.helpers import run_python

FLAGS = ["--dataset", "PATHS", *QUICK, "--epochs", "3", "--threads", "1", "--json"]


@pytest.mark.parametrize("threads", [1, pytest.param(2, marks=pytest.mark.slow)])  # fork, spawn
def test_two_jobs(run, tmp_path, epochs, threads):
    options = {"pool": "pswe,tests.bench.own:Noisy", "epochs": 3, "threads": threads}
    rows = run(jobs=2, out=tmp_path / "two", **options)
    assert epochs == []
    assert timeless(rows) == timeless(run(out=tmp_path / "one", **options))
    assert stored_folds(tmp_path / "two") == stored_folds(tmp_path / "one")


def test_workers_train_under_the_callers_no_grad(run):
    with torch.no_grad():
        assert timeless(run(jobs=2, threads=1)) == timeless(run(threads=1))


@pytest.mark.slow
def test_workers_train_after_an_export(folder):
    """It makes autograd start threads, which a fork would lack."""
    program = f"""
import torch
from pyg_setpool.bench import compare
torch.export.export(torch.nn.Linear(2, 2), (torch.ones(2, 2),))
torch.ones(1, requires_grad=True).sum().backward()
assert not compare(dataset={str(folder)!r}, jobs=2, **{SMALL})[0]["problems"]
"""
    run_python("-c", program)


def test_the_rest_go_on_when_workers_die(run):
    dead, row = run(pool="tests.bench.own:Deadly,mean", folds=2, jobs=2)
    assert ["(7)" in problem["error"] for problem in dead["problems"]] == [True, True]
    assert row["scores"] == run(folds=2)[0]["scores"]


def test_two_ranks_under_torchrun(bench, tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    flags = [*FLAGS, "--pool", "mean,tests.bench.own:Witness", "--seed", "0,1"]
    flags += ["--backend", "torch"]  # each stored fold names its own
    plain = bench(*flags, "--out", "plain")
    bench(*flags, "--seed", "0", "--out", "shared")  # half is there already
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    command += ["--master-addr", "127.0.0.1", "--master-port", str(port), "-m", "pyg_setpool"]
    command += ["bench", *flags, "--out", "shared"]
    env = os.environ | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    result = subprocess.run(command, env=env, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    assert timeless(json.loads(result.stdout)) == timeless(json.loads(plain.stdout))
    assert stored_folds(tmp_path / "shared") == stored_folds(tmp_path / "plain")
    assert sorted(path.name for path in tmp_path.glob("rank?")) == ["rank0", "rank1"]
    assert result.stderr.count("6 of 12 folds are already") == 1


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().split()[2] != "Z"
    except OSError:
        return False


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="looks for the workers in /proc")
@pytest.mark.parametrize("how", ["ctrl-c", "kill"])
def test_stopping_the_command_stops_its_workers(bench, tmp_path, epochs, how):
    flags = [*FLAGS, "--pool", "tests.bench.own:Noisy"]
    with subprocess.Popen(
        [sys.executable, "-m", "pyg_setpool", "bench", *flags, "--jobs", "2", "--out", "out"],
        env=os.environ | {"TRIP": "hang 3"},
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            wait_until(lambda: len(list(tmp_path.glob("*.hangs"))) == 2)
            if how == "ctrl-c":
                os.killpg(process.pid, signal.SIGINT)  # as a terminal does
                assert "Traceback" not in process.communicate(timeout=60)[1]
                assert process.returncode == 130
        finally:
            process.kill()
    wait_until(lambda: not any(is_running(path.stem) for path in tmp_path.glob("*.hangs")))
    bench(*flags, "--out", "out")
    assert len(epochs) == 9 - 4
    bench(*flags, "--out", "plain")
    assert stored_folds(tmp_path / "out") == stored_folds(tmp_path / "plain")
