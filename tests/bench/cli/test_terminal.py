"""The command as a process: whatever stops it, it ends in one line."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from pyg_setpool_cli.commands import INTERRUPTED
from tests.bench.helpers import ENTRY_POINT

pytestmark = pytest.mark.skipif(
    sys.platform != "linux", reason="needs signals, /proc and /dev/full"
)


def start(*arguments, **streams):
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams
    return subprocess.Popen(
        [sys.executable, *ENTRY_POINT, *map(str, arguments)],
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        start_new_session=True,
        **streams,
    )


def interrupt(process, when):
    while not when():
        assert process.poll() is None, process.communicate()
        time.sleep(0.01)
    os.killpg(process.pid, signal.SIGINT)
    assert (process.communicate()[1], process.returncode) == (INTERRUPTED + "\n", 130)


def test_ctrl_c_while_torch_loads():
    process = start("info")
    interrupt(process, lambda: "libtorch" in Path(f"/proc/{process.pid}/maps").read_text())


def test_ctrl_c_while_workers_train(folder, tmp_path):
    flags = "--pool mean --hidden 4 --epochs 99999 --folds 2 --jobs 2 --threads 1 --device cpu"
    process = start("bench", "--dataset", folder, "--out", tmp_path / "out", *flags.split())
    interrupt(process, lambda: list(tmp_path.glob("out/folds/*/*.checkpoint.pt")))


def test_a_full_disk_under_standard_output_is_one_line():
    with open("/dev/full", "w") as full, start("info", stdout=full) as process:
        (line,) = process.stderr.read().splitlines()
    assert process.returncode == 1
    assert "The disk is full" in line
