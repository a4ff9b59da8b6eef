"""Workers and ranks give the scores of a single process, and stop cleanly."""

import gc
import json
import multiprocessing
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from pyg_setpool.bench.run import workers
from pyg_setpool_cli.commands import INTERRUPTED
from tests.bench.custom_pools import Noisy
from tests.bench.helpers import (
    ENTRY_POINT,
    QUICK,
    SMALL,
    run_main,
    stored_folds,
    timeless,
    wait_until,
)
from tests.helpers import run_python

pytestmark = [
    pytest.mark.integration,
    pytest.mark.skipif(sys.platform != "linux", reason="needs signals and /proc"),
]

POOLS = "tests.bench.custom_pools"
FLAGS = ["--dataset", "PATHS", *QUICK, "--epochs", "2", "--threads", "1", "--json"]


class Command:
    """The command in its own process group. It is forked from a server that has imported torch."""

    def __init__(self, *arguments, name="command", stdout=None, **env):
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(["torch._dynamo", "pyg_setpool.bench", "pytest"])
        self.stdout, self.stderr = Path(stdout or f"{name}.out"), Path(f"{name}.err")
        streams = self.stdout, self.stderr
        self.process = context.Process(target=run_main, args=(arguments, os.environ | env, streams))
        self.process.start()

    def wait(self):
        self.process.join(120)
        self.process.kill()
        return self.process.exitcode


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().split()[2] != "Z"
    except OSError:
        return False


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return str(probe.getsockname()[1])


def test_workers_match_one_process_survive_a_crash_and_stop_on_ctrl_c(bench, tmp_path):
    flags = [*FLAGS, "--backend", "torch", "--save", "--tune", "lr=0.01|0.02", "--folds", "2"]
    pools = f"pswe,{POOLS}:Noisy,{POOLS}:ExitsOnce,{POOLS}:Hangs"
    command = Command("bench", *flags, "--pool", pools, "--jobs", "2", "--out", "two")
    try:
        wait_until(lambda: len(list(tmp_path.glob("*.hangs"))) == 2 or command.process.exitcode)
    finally:
        os.killpg(command.process.pid, signal.SIGINT)  # as a terminal does
    assert command.wait() == 130
    assert command.stderr.read_text().endswith(INTERRUPTED + "\n")
    assert "Traceback" not in command.stderr.read_text()
    assert not any(is_running(path.stem) for path in tmp_path.glob("*.hangs"))

    folds = stored_folds("two")
    crashed = [fold["error"] for name, fold in folds.items() if "ExitsOnce" in name]
    assert sorted("(7)" in str(error) for error in crashed) == [False, True]
    assert bench(*flags, "--pool", f"pswe,{POOLS}:Noisy", "--out", "one").exit_code == 0
    assert len(stored_folds("one")) == 4
    assert stored_folds("one").items() < folds.items()


@pytest.mark.parametrize("threads", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_spawned_workers_get_a_scripts_class(run, tmp_path, epochs, monkeypatch, threads):
    pool = type("InScript", (Noisy,), {"__module__": "__main__"})
    monkeypatch.setattr(sys.modules["__main__"], "InScript", pool, raising=False)
    monkeypatch.setattr(workers, "_can_fork", lambda threads: False)
    options = {"pool": pool, "epochs": 2, "threads": threads, "backend": "torch"}
    rows = run(jobs=2, out=tmp_path / "two", **options)
    assert (epochs, rows[0]["problems"], rows[0]["backend"]) == ([], [], "torch")
    assert timeless(rows) == timeless(run(out=tmp_path / "one", **options))
    assert stored_folds(tmp_path / "two") == stored_folds(tmp_path / "one")


@pytest.mark.slow
def test_workers_train_after_an_export_and_under_no_grad(folder):
    """An export makes autograd start threads, which a fork would lack."""
    program = f"""
import torch
from pyg_setpool.bench import compare
with torch.no_grad():
    assert not compare(dataset={str(folder)!r}, jobs=2, **{SMALL})[0]["problems"]
torch.export.export(torch.nn.Linear(2, 2), (torch.ones(2, 2),))
torch.ones(1, requires_grad=True).sum().backward()
assert not compare(dataset={str(folder)!r}, jobs=2, **{SMALL})[0]["problems"]
"""
    run_python("-c", program)


def test_killing_the_command_ends_its_workers(bench, tmp_path):
    command = Command("bench", *FLAGS, "--pool", f"{POOLS}:Hangs", "--jobs", "2")
    try:
        wait_until(lambda: len(list(tmp_path.glob("*.hangs"))) == 2)
    finally:
        command.process.kill()
        command.wait()
    wait_until(lambda: not any(is_running(path.stem) for path in tmp_path.glob("*.hangs")))


def test_a_killed_run_resumes(bench, tmp_path, epochs):
    flags = [*FLAGS, "--pool", f"{POOLS}:Noisy"]  # one step per epoch
    assert Command("bench", *flags, "--out", "out", FAULT="kill 4").wait() == -signal.SIGKILL
    (checkpoint,) = tmp_path.glob("out/folds/*/*.checkpoint.pt")
    checkpoint.with_name(f".{checkpoint.name}.0.partial").write_bytes(b"PK")  # killed in mid-write
    bench(*flags, "--out", "out")
    assert epochs == [(1, 0, 1), (2, 0, 0), (2, 0, 1)]
    bench(*flags, "--out", "unbroken")
    assert stored_folds("out") == stored_folds("unbroken")
    assert not list(tmp_path.rglob("*.partial"))


@pytest.mark.parametrize("launcher", ["manual", pytest.param("torchrun", marks=pytest.mark.slow)])
def test_two_ranks_share_the_folds(bench, tmp_path, monkeypatch, launcher):
    flags = [*FLAGS, "--pool", f"{POOLS}:RecordsRank", "--seed", "0,1", "--epochs", "1"]
    flags += ["--backend", "torch"]  # each stored fold names its backend
    single = bench(*flags, "--out", "single", "--refit")
    bench(*flags, "--seed", "0", "--out", "shared")
    arguments, port = ["bench", *flags, "--out", "shared", "--refit"], free_port()
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    if launcher == "torchrun":
        command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
        command += ["--master-addr", "127.0.0.1", "--master-port", port, "-m", "pyg_setpool"]
        result = subprocess.run([*command, *arguments], capture_output=True, text=True, check=True)
        stdout, stderr = result.stdout, result.stderr
    else:
        env = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port}
        ranks = [Command(*arguments, name=rank, RANK=rank, **env) for rank in "01"]
        assert [rank.wait() for rank in ranks] == [0, 0]
        stdout = "".join(rank.stdout.read_text() for rank in ranks)
        stderr = "".join(rank.stderr.read_text() for rank in ranks)
    assert timeless(json.loads(stdout)) == timeless(json.loads(single.stdout))
    assert stored_folds("shared") == stored_folds("single")
    assert list(tmp_path.glob("shared/folds/*/refit.weights.pt"))
    assert sorted(path.name for path in tmp_path.glob("rank?")) == ["rank0", "rank1"]
    assert stderr.count("3 of 6 folds are already") == 1


def test_workers_inherit_no_garbage(run, tmp_path):
    """A forked worker would hang in the destructor of an ONNX Runtime session."""

    class Garbage:
        def __del__(self):
            (tmp_path / f"{os.getpid()}.collected").touch()

    garbage = Garbage()
    garbage.cycle = garbage
    gc.collect()  # moves it to the oldest generation, which is rarely collected
    del garbage
    run(jobs=2, folds=2, epochs=1, backend="torch")
    assert [path.stem for path in tmp_path.glob("*.collected")] == [str(os.getpid())]


def test_a_full_disk_under_standard_output_is_one_message(bench):
    command = Command("bench", *FLAGS, "--pool", "mean", stdout="/dev/full")
    assert command.wait() == 1
    assert command.stderr.read_text().splitlines()[-1].startswith("Error: The disk is full")


def test_ctrl_c_while_torch_loads():
    with subprocess.Popen(
        [sys.executable, *ENTRY_POINT, "info"],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        wait_until(lambda: "libtorch" in Path(f"/proc/{process.pid}/maps").read_text())
        process.send_signal(signal.SIGINT)
        assert (process.stderr.read(), process.wait()) == (INTERRUPTED + "\n", 130)
