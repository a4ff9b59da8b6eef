"""The few operators that ONNX lacks, or that ONNX Runtime gets wrong, rewritten with others.

Outside of ``torch.onnx.export``, each function is the plain torch operator.
"""

import math
import sys

import torch
from torch import Tensor


@torch.compiler.assume_constant_result  # Dynamo, which the exporter may try, would answer no
def exporting() -> bool:
    return torch.compiler.is_exporting() and torch.onnx.is_in_onnx_export()


def refuse(what: str, remedy: str) -> None:
    if exporting():
        raise NotImplementedError(f"{what} cannot be exported to ONNX. {remedy}")


def argsort(x: Tensor, descending: bool = False) -> Tensor:
    """A stable argsort along the last axis, with NaN as the largest value."""
    if not exporting():
        return x.argsort(stable=True, descending=descending)
    if x.is_floating_point():  # TopK would let one NaN upset the order of all other values
        wide = x.double()
        x = wide.minimum(wide.new_tensor([sys.float_info.max])).masked_fill(x.isnan(), math.inf)
    return x.topk(x.size(-1), largest=descending).indices  # which ONNX defines to be stable


def owners(starts: Tensor, positions: Tensor) -> Tensor:
    """Returns the segment of each of ``positions``, an ``arange``, given the segments' starts."""
    if not exporting():
        return torch.searchsorted(starts, positions, right=True) - 1
    n = positions.size(0)
    counts = starts.new_zeros(n + 1).scatter_add(0, starts.clamp(max=n), torch.ones_like(starts))
    return counts.cumsum(0)[:-1] - 1


def add_rows(target: Tensor, index: Tensor, rows: Tensor) -> Tensor:
    """``target.index_add_(0, index, rows)``. ONNX Runtime's ScatterND has a data race."""
    if not exporting():
        return target.index_add_(0, index, rows)
    return target.scatter_add(0, index.view(-1, *[1] * (rows.dim() - 1)).expand_as(rows), rows)


def guarded(x: Tensor, valid: Tensor) -> Tensor:
    """Returns ``x``. ONNX has no assertions, so unless ``valid`` the graph reads out of range."""
    if not exporting():
        return x
    return x * x.new_ones(1).index_select(0, (~valid).long().view(1))
