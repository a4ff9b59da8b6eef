"""Checks of a state's values. A stale state is an ordinary mistake, so none of them is a device
assertion, which would leave the process unable to use CUDA."""

import math
from collections.abc import Iterable

import torch
from torch import Tensor
from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch.utils.weak import WeakIdKeyDictionary

from pyg_setpool import _compat
from pyg_setpool.segments import require, values_are_readable

# Conditions that the host could not read, as during graph capture. See ``nan_unless``.
Unread = list[Tensor]
Stamps = list[tuple[int, int]]

# For a fingerprint on a GPU, the stamps of the tensors that it was last seen to fit. Kept outside
# the states, so that it is neither copied nor saved with them.
FITTED = WeakIdKeyDictionary()


def stamps_of(tensors: Iterable[Tensor]) -> Stamps:
    """Changes with most writes, but not with those of fused optimisers or through ``.data``."""
    return [(-1 if t.is_inference() else _compat.version(t), t.data_ptr()) for t in tensors]


def can_be_read(tensor: Tensor) -> bool:
    """Whether the host can have the values, if need be by a synchronisation."""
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


def check(condition: Tensor, expected: str, remedy: str) -> Unread:
    """Raises ``ValueError`` unless ``condition`` holds, which synchronises with a GPU."""
    if can_be_read(condition):
        if not condition:
            raise ValueError(f"{expected}. {remedy}")
    elif _may_assert(condition):
        require(condition, expected, lambda: remedy)
    else:
        return [condition]
    return []


def check_equal(a: Tensor, b: Tensor, expected: str, remedy: str) -> Unread:
    if values_are_readable(a) and a.equal(b):
        return []
    if a.shape != b.shape:
        raise ValueError(f"{expected}. {remedy}")
    if a is b or a.numel() == 0:
        return []
    return check(((a == b) | (a.isnan() & b.isnan())).all(), expected, remedy)


def nan_unless(unread: Unread, values: Tensor) -> Tensor:
    """Where no error can be raised, a result must still not look right."""
    for condition in unread:
        values = values.masked_fill(~condition, math.nan)
    return values
