"""Chooses devices and the backend, and describes the machine that a fold ran on."""

import functools
import os
import platform
from importlib.metadata import PackageNotFoundError, version
from typing import Any

import torch

import pyg_setpool
from pyg_setpool.bench.errors import BenchError
from pyg_setpool.ops.backend import (
    any_self_test_failed,
    choose_backend,
    requested_backend,
    use_backend,
)


def choose_devices(name: str, jobs: int) -> list[str]:
    """Returns one device per job. Without an index, GPUs are divided among ranks and jobs."""
    if name in ("auto", "cuda") and torch.cuda.is_available():
        first = int(os.environ.get("LOCAL_RANK", 0)) * jobs
        return [f"cuda:{(first + job) % torch.cuda.device_count()}" for job in range(jobs)]
    name = "cpu" if name == "auto" else name
    try:
        torch.ones(1, device=name).item()
    except (RuntimeError, AssertionError, ImportError) as error:  # varies with torch's build
        raise BenchError(
            f"Device {name!r} is unknown or not available. "
            "Use --device auto, cpu, or a GPU that torch can see, such as cuda:0."
        ) from error
    return [name] * jobs


def check_backend(name: str | None, device: str) -> str:
    """Returns `name`, or else the caller's backend. Raises if it cannot run on `device`."""
    try:
        name = requested_backend() if name is None else name
        if name != "auto":
            with use_backend(name):
                for primitive in ("sort", "attend"):
                    choose_backend(torch.device(device), primitive)
    except (ValueError, RuntimeError) as error:
        raise BenchError(f"{error}.") from error
    return name


def describe_platform(device: torch.device) -> dict[str, Any]:
    """Returns the entries of a fold's record that say how it ran."""
    backend = choose_backend(device)
    if backend == "triton" and any_self_test_failed(device):
        backend = "triton+torch"
    return {
        "device": device.type,
        "backend": backend,
        "threads": torch.get_num_threads(),
        "versions": versions("torch", "torch-geometric", "numba", "numpy", "scikit-learn"),
    }


@functools.cache
def versions(*packages: str) -> dict[str, str]:
    # Not from the metadata, which a checkout lacks until it is installed.
    found = {"python": platform.python_version(), "pyg-setpool": pyg_setpool.__version__}
    for package in packages:
        try:
            found[package] = version(package)
        except PackageNotFoundError:
            found[package] = "not installed"
    return found
