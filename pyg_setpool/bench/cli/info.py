"""The output of `pyg-setpool info`: versions, devices, threads, backends and pools."""

import platform
from collections.abc import Iterator

import torch

from pyg_setpool.bench.models.pools import POOLS, SET_POOLS
from pyg_setpool.bench.run.machine import versions
from pyg_setpool.ops.backend import KERNELS, VARIABLE, requested_backend, unavailable_reason

_PACKAGES = ("torch", "torch-geometric", "numba", "triton", "torch-scatter")
# The pools that use each primitive, and the backends that have kernels for it.
_PRIMITIVES = {
    "sort": ("learned quantiles, PSWE, FSPool, FSW, sort_sets", ("numba", "triton")),
    "attend": ("gated attention, PMA, SSE, UMBC", ("numba", "triton")),
    "sketch": ("streaming PSWE", ("numba",)),
}


def describe_machine() -> str:
    devices = dict(_devices())
    sections = {
        "Versions": list(versions(*_PACKAGES).items()),
        "Devices": list(devices.items()),
        "Threads": [("torch", f"{torch.get_num_threads()}, which the Numba kernels share")],
    }
    for name in devices:
        sections[f"Backends on {name}"] = list(_backends(torch.device(name)))
    sections["Pools"] = [
        ("pyg_setpool", ", ".join(SET_POOLS)),
        ("other pools", ", ".join(name for name in POOLS if name not in SET_POOLS)),
    ]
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
    """Yields the backend of each primitive, with the reason. This runs Triton's self-test."""
    try:
        name = requested_backend()
    except ValueError as error:
        yield "none", str(error)
        return
    kernel = KERNELS.get(device.type, "torch") if name == "auto" else name
    yield "requested", f"{name}; {VARIABLE} chooses it"
    for primitive, (pools, kernels) in _PRIMITIVES.items():
        if kernel not in kernels:
            choice = "torch: as requested" if name == "torch" else "torch: it has no kernel here"
        elif reason := unavailable_reason(kernel, device, primitive):
            choice = f"{'torch' if name == 'auto' else 'none'}: not {kernel}, since {reason}"
        elif kernel == "triton":
            choice = "triton: its kernels match the reference in a self-test"
        else:
            choice = "numba: the CPU kernel can run"
        yield primitive, f"{choice} ({pools})"
