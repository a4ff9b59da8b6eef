from importlib.metadata import version
from types import SimpleNamespace

import pytest
import torch
from rich.text import Text
from typer.testing import CliRunner

from pyg_setpool.bench.models.pools import POOLS
from pyg_setpool.ops import backend
from pyg_setpool_cli.commands import app


def info():
    result = CliRunner().invoke(app, ["info"])
    assert result.exit_code == 0, result.output
    return " ".join(result.stdout.split())


def test_versions_threads_and_backends(set_threads):
    set_threads(3)
    text = info()
    for part in f"torch {version('torch')}", "Threads torch 3", "requested auto", "sort numba":
        assert part in text


def test_it_says_why_numba_is_not_used(monkeypatch):
    monkeypatch.setattr(backend, "_numba_unavailable_reason", lambda _: "it is broken")
    assert "sort torch: not numba, since it is broken" in info()


@pytest.mark.parametrize(
    ("name", "parts"),
    [
        ("torch", ["requested torch", "sort torch: as requested"]),
        ("triton", ["sort none: not triton, since", "sketch torch: it has no kernel"]),
        ("tritn", ["Unknown backend 'tritn' in the environment variable PYG_SETPOOL_BACKEND"]),
    ],
)
def test_it_follows_the_request(monkeypatch, name, parts):
    monkeypatch.setattr(backend._request, "name", name)
    text = info()
    assert all(part in text for part in parts), text


def test_each_gpu_is_listed_with_the_outcome_of_its_trials(monkeypatch):
    gpu = SimpleNamespace(name="H100", major=9, minor=0, total_memory=80 * 2**30)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: gpu)
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: False)
    monkeypatch.setattr(backend, "_triton_unavailable_reason", lambda _: "")
    monkeypatch.setattr(backend, "run_self_test", lambda _, gpu, __: "it differs" * gpu.index)
    monkeypatch.setattr(backend, "_self_tests", {})
    first, second = info().split("Backends on cuda:")[1:]
    assert "cuda:1 H100, sm_90, 80 GiB" in info()
    assert "sort triton: its kernels match" in first
    assert "attend triton: its kernels match" in first
    assert "sort torch: not triton, since it differs" in second


@pytest.mark.parametrize(
    ("command", "word"), [([], "report"), (["bench"], "--pool"), (["report"], "--no-plots")]
)
def test_help(command, word):
    result = CliRunner().invoke(app, [*command, "--help"], catch_exceptions=False)
    assert result.exit_code == 0
    assert word in Text.from_ansi(result.stdout).plain


def test_it_lists_the_pools_that_the_help_refers_to():
    assert POOLS.keys() <= set(info().replace(",", "").split())
