"""What `pyg-setpool info` prints: versions, devices, threads and backends."""

import platform
from collections.abc import Iterator

import torch

from pyg_setpool.bench.versions import versions
from pyg_setpool.ops.backend import choose_backend, obstacle

_PACKAGES = ("torch", "torch-geometric", "numba", "triton", "torch-scatter")


def describe_machine() -> str:
    devices = dict(_devices())
    sections = {
        "Versions": list(versions(*_PACKAGES).items()),
        "Devices": list(devices.items()),
        "Threads": [("torch", f"{torch.get_num_threads()}, which the Numba kernels share")],
    }
    for kind in dict.fromkeys(torch.device(name).type for name in devices):
        sections[f"Backends on {kind}"] = list(_backends(torch.device(kind)))
    return "\n\n".join(
        "\n".join([title, *(f"  {name:<16} {text}" for name, text in rows)])
        for title, rows in sections.items()
    )


def _devices() -> Iterator[tuple[str, str]]:
    yield "cpu", f"{platform.machine()}, {torch.backends.cpu.get_cpu_capability()}"
    for number in range(torch.cuda.device_count() if torch.cuda.is_available() else 0):
        gpu = torch.cuda.get_device_properties(number)
        yield (
            f"cuda:{number}",
            f"{gpu.name}, sm_{gpu.major}{gpu.minor}, {gpu.total_memory >> 30} GiB",
        )
    if torch.backends.mps.is_available():
        yield "mps", "Apple GPU"


def _backends(device: torch.device) -> Iterator[tuple[str, str]]:
    """For each primitive, the backend that "auto" takes, and why."""
    no_numba, no_triton = (obstacle(kernel, device) for kernel in ("numba", "triton"))
    if choose_backend(device) == "numba":
        sort = others = "numba: the CPU kernel can run"
    else:
        sort = others = f"torch: not numba, since {no_numba}"
    if device.type == "cuda":
        unproven = 'no GPU has shown it faster yet; use_backend("triton") selects it'
        sort = f"torch: not triton, since {no_triton or unproven}"
    yield "sort", f"{sort} (PSWE, FSPool)"
    yield "sketch", f"{others} (streaming PSWE)"
    yield "attend", f"{others} (all other operators; large sets always go to BLAS)"
