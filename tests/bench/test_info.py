from importlib.metadata import version
from types import SimpleNamespace

import pytest
import torch
from rich.text import Text
from typer.testing import CliRunner

from pyg_setpool.bench.cli import app
from pyg_setpool.ops import backend


def info():
    result = CliRunner().invoke(app, ["info"])
    assert result.exit_code == 0, result.output
    return " ".join(result.stdout.split())


def test_versions_threads_and_backends(set_threads):
    set_threads(3)
    text = info()
    for part in f"torch {version('torch')}", "Threads torch 3", "on cpu sort numba", "attend numba":
        assert part in text


def test_it_says_why_numba_does_not_serve(monkeypatch):
    monkeypatch.setattr(backend, "_numba_obstacle", lambda warn: "it is broken")
    assert "sort torch: not numba, since it is broken" in info()


def test_a_gpu_is_listed_with_its_backends(monkeypatch):
    gpu = SimpleNamespace(name="H100", major=9, minor=0, total_memory=80 * 2**30)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: gpu)
    text = info()
    assert "cuda:1 H100, sm_90, 80 GiB" in text
    assert "Backends on cuda sort torch: not triton, since" in text


@pytest.mark.parametrize(
    ("command", "word"), [([], "report"), (["bench"], "--pool"), (["report"], "--no-plots")]
)
def test_help(command, word):
    result = CliRunner().invoke(app, [*command, "--help"], catch_exceptions=False)
    assert result.exit_code == 0
    assert word in Text.from_ansi(result.stdout).plain
