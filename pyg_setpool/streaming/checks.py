"""Checks of a state's values.

A stale state is an ordinary mistake, so no check is a device assertion, which would leave the
process unable to use CUDA.
"""

import math
from collections.abc import Iterable

import torch
from torch import Tensor
from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch.utils.weak import WeakIdKeyDictionary

from pyg_setpool import _compat
from pyg_setpool.segments import require, values_are_readable

# Conditions that the host could not read, as during graph capture. See ``nan_unless``.
Deferred = list[Tensor]
Versions = list[tuple[int, int]]

# For each fingerprint on a GPU, the parameters' versions when it was last verified. Kept outside
# the states, so that it is neither copied nor saved with them.
VERIFIED = WeakIdKeyDictionary()


def versions_of(tensors: Iterable[Tensor]) -> Versions:
    """Returns a key that changes on writes, except by fused optimisers or through ``.data``."""
    return [(-1 if t.is_inference() else _compat.version(t), t.data_ptr()) for t in tensors]


def host_can_read(tensor: Tensor) -> bool:
    """Whether the host can read the values, possibly by synchronising."""
    return (
        not torch.compiler.is_compiling()
        and type(tensor) is Tensor
        and not tensor.is_meta
        and not _compat.transforms_active()
        and get_proxy_mode() is None
        and not _is_capturing(tensor)
    )


def _is_capturing(tensor: Tensor) -> bool:
    return tensor.is_cuda and torch.cuda.is_current_stream_capturing()


def _may_assert(tensor: Tensor) -> bool:
    """On the CPU, a failed assertion is an ordinary ``RuntimeError``."""
    return tensor.is_cpu


def check(condition: Tensor, expected: str, remedy: str) -> Deferred:
    """Raises ``ValueError`` unless ``condition`` holds. This synchronises with a GPU.

    If the host cannot read the condition, it is returned instead, to be passed to ``nan_unless``.
    """
    if host_can_read(condition):
        if not condition:
            raise ValueError(f"{expected}. {remedy}")
    elif _may_assert(condition):
        require(condition, expected, lambda: remedy)
    else:
        return [condition]
    return []


def check_equal(a: Tensor, b: Tensor, expected: str, remedy: str) -> Deferred:
    if values_are_readable(a) and a.equal(b):
        return []
    if a.shape != b.shape:
        raise ValueError(f"{expected}. {remedy}")
    if a is b or a.numel() == 0:
        return []
    return check(((a == b) | (a.isnan() & b.isnan())).all(), expected, remedy)


def nan_unless(deferred: Deferred, values: Tensor) -> Tensor:
    """Fills ``values`` with NaN if a deferred check failed, since no error could be raised."""
    for condition in deferred:
        values = values.masked_fill(~condition, math.nan)
    return values
