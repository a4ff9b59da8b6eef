"""Chooses between the plain-torch reference and a kernel."""

import functools
import importlib
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import torch

BACKENDS = ("auto", "torch", "numba")
_CPU = torch.device("cpu")


class _Request(threading.local):
    name = "auto"


_request = _Request()


@contextmanager
def use_backend(name: str) -> Iterator[None]:
    """Selects the backend for the calls that this thread makes inside the ``with`` block.

    A backward pass uses the backend of its forward pass, wherever it runs. Checkpointing repeats
    the forward pass later, so put the block inside the checkpointed function.

    Args:
        name: ``"torch"`` is the reference, for any device. ``"numba"`` is the CPU kernel, and
            raises where it cannot run. ``"auto"``, the default, takes the kernel on the CPU and
            the reference elsewhere; if Numba is unusable it warns once and takes the reference.
            Attention has no Numba kernel: unless ``"torch"`` is named, large sets on the CPU go
            to BLAS set by set.
    """
    if name not in BACKENDS:
        raise ValueError(f"Unknown backend {name!r}. Choose one of {', '.join(BACKENDS)}")
    previous, _request.name = _request.name, name
    try:
        yield
    finally:
        _request.name = previous


def reference_is_requested() -> bool:
    return _request.name == "torch"


def choose_backend(device: torch.device) -> str:
    """The backend that serves tensors on ``device``: ``"numba"`` or ``"torch"``."""
    if reference_is_requested():
        return "torch"
    if device != _CPU and device.type != "cpu":
        obstacle = f"it runs on the CPU, and the input is on {device}"
    elif torch._C._are_functorch_transforms_active():
        obstacle = "torch.func transforms cannot see into its kernels"
    else:
        obstacle = _numba_obstacle(_request.name == "auto")
    if not obstacle:
        return "numba"
    if _request.name == "numba":
        raise RuntimeError(f'The "numba" backend cannot run: {obstacle}. Use "auto" or "torch"')
    return "torch"


@functools.cache
def _numba_obstacle(warn: bool) -> str:
    try:
        numba = importlib.import_module("numba")
    except Exception as error:  # a broken install also raises OSError, SystemError and others
        obstacle = f"Numba does not import ({error}); 'pip install --upgrade numba' should mend it"
    else:
        obstacle = "NUMBA_DISABLE_JIT is set" if numba.config.DISABLE_JIT else ""
    if obstacle and warn:
        warnings.warn(f"pyg_setpool uses its slower torch backend: {obstacle}", stacklevel=2)
    return obstacle
