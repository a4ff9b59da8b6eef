"""Tests a primitive's Triton kernels against the reference before their first use."""

import importlib
import threading
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from pyg_setpool.ops.precision import uses_tf32

# An empty set, tiny ones, and one that spans several tiles and needs a merge.
SIZES = (3, 0, 140, 1)
_TOLERANCE = {torch.float32: 1e-4, torch.float64: 1e-10}  # of a tensor's largest entry
_TF32_TOLERANCE = 2e-2


class SelfTest:
    """Makes inputs without touching the global random state, and compares results."""

    def __init__(self, device: torch.device, dtype: torch.dtype) -> None:
        self.device, self.dtype = device, dtype
        self.generator = torch.Generator().manual_seed(0)
        self.num_rows, self.ptr = sum(SIZES), torch.tensor([0, *SIZES]).cumsum(0)

    def randn(self, *shape: int) -> Tensor:
        """Returns random multiples of 1/8, which often tie and are exact in every dtype."""
        return torch.randn(shape, generator=self.generator, dtype=torch.float64).mul(8).round() / 8

    def compare(
        self,
        name: str,
        kernels: Callable[..., Sequence[Tensor]],
        reference: Callable[..., Sequence[Tensor]],
        *inputs: Tensor | None,
        has_matmul: bool = False,
    ) -> None:
        """Raises unless the outputs and gradients agree. The reference runs on the CPU in float64.

        ``has_matmul`` allows a larger error if TF32 is on.
        """
        found = _run(kernels, inputs, self.device, self.dtype)
        expected = _run(reference, inputs, torch.device("cpu"), torch.float64)
        tf32 = has_matmul and uses_tf32(self.dtype)
        tolerance = _TF32_TOLERANCE if tf32 else _TOLERANCE[self.dtype]
        for a, b in zip(found, expected, strict=True):
            error, scale = float((a - b).abs().max()), float(b.abs().max())
            if not error <= tolerance * scale:
                raise ArithmeticError(
                    f"{name} differs from the reference by {error:.2g}, on values up to {scale:.2g}"
                )


def _run(
    function: Callable[..., Sequence[Tensor]],
    inputs: Sequence[Tensor | None],
    device: torch.device,
    dtype: torch.dtype,
) -> list[Tensor]:
    def move(x: Tensor) -> Tensor:
        return (
            x.detach().to(device, dtype).requires_grad_() if x.is_floating_point() else x.to(device)
        )

    moved = [None if x is None else move(x) for x in inputs]
    outs, leaves = function(*moved), [x for x in moved if x is not None and x.requires_grad]
    upstream = [
        torch.arange(out.numel(), dtype=dtype).cos().view(out.shape).to(device) for out in outs
    ]
    grads = torch.autograd.grad(outs, leaves, upstream)
    return [tensor.detach().to("cpu", torch.float64) for tensor in (*outs, *grads)]


def run_self_test(primitive: str, device: torch.device, dtype: torch.dtype) -> str:
    """Runs the self-test of a primitive, and returns what went wrong, or "" if it passed.

    ``"sort"`` calls ``run`` of ``sort/gpu/selftest.py``, and ``"weighted sort"`` calls its
    ``run_weighted``. The test runs in a new thread, where the caller's autocast, grad mode, default
    device, fake tensors, compiler and hooks do not apply.
    """
    errors: list[Any] = []

    def attempt() -> None:
        try:
            *kind, package = primitive.split()
            cases = importlib.import_module(f"pyg_setpool.ops.{package}.gpu.selftest")
            # The caller may be autograd's own thread for this device, which now waits for us.
            with torch.autograd.set_multithreading_enabled(False):
                getattr(cases, "_".join(["run", *kind]))(SelfTest(device, dtype))
        except Exception as error:
            errors.append(error)

    thread = threading.Thread(target=attempt, name="pyg_setpool self-test")
    thread.start()
    thread.join()
    if not errors:
        return ""
    first = errors[0]
    if isinstance(first, torch.OutOfMemoryError):  # not a failure of the kernels
        raise first
    while first.__cause__ is not None:  # Triton wraps the reason in a listing of the kernel
        first = first.__cause__
    cause = " ".join(f"{type(first).__name__}: {first}".split())
    cause = cause if len(cause) <= 500 else f"{cause[:200]} ... {cause[-300:]}"
    return f"the {primitive} kernels failed their self-test in {dtype} on {device} ({cause})"
