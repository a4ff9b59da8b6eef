"""The command as a process: whatever stops it, it ends in one line."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from pyg_setpool_cli import INTERRUPTED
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
    with pytest.raises(ProcessLookupError):
        os.killpg(process.pid, 0)


def test_an_output_that_is_full_or_closed(folder):
    with open("/dev/full", "w") as full:
        processes = {"No space left on device": start("info", stdout=full)}
    processes["Broken pipe"] = start("bench", "--dataset", folder)
    processes["Broken pipe"].stdout.close()
    for cause, process in processes.items():
        with process:
            line = f"Error: cannot write the output: {cause}. Send it elsewhere.\n"
            assert (process.stderr.read(), process.wait()) == (line, 1)
