"""Validates ``index``, ``ptr``, ``dim`` and ``weight``, and turns them into ``Segments``."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric import Index

from pyg_setpool import _compat, _onnx

_INTEGERS: tuple[torch.dtype, ...] = (torch.int64, torch.int32, torch.int16, torch.int8)
_INTEGERS += (torch.uint64, torch.uint32, torch.uint16, torch.uint8)


@dataclass(frozen=True, eq=False)  # torch 2.10 cannot compile the properties of a NamedTuple
class Segments:
    """Set ``s`` holds the rows ``order[ptr[s]:ptr[s + 1]]``, in input order."""

    ptr: Tensor  # [sets + 1], int64
    order: Tensor | None  # [N], int64; None when the rows are already grouped by set
    weight: Tensor | None = None  # [N], in input order and at least float32; None is all ones

    @classmethod
    def uniform(cls, num_sets: int, size: int, device: torch.device) -> "Segments":
        """Returns ``num_sets`` consecutive sets of ``size`` rows each."""
        return cls(torch.arange(num_sets + 1, device=device) * size, None)

    @property
    def num_sets(self) -> int:
        return self.ptr.size(0) - 1

    @property
    def sizes(self) -> Tensor:
        return self.ptr[1:] - self.ptr[:-1]

    def group(self, x: Tensor) -> Tensor:
        """Reorders the rows of ``x`` so that each set's rows are consecutive."""
        return x if self.order is None else x.index_select(0, self.order)

    def ungroup(self, x: Tensor) -> Tensor:
        """Restores the input order: the inverse of ``group``."""
        return x if self.order is None else torch.empty_like(x).index_copy(0, self.order, x)

    def index_and_position(self, num_rows: int) -> tuple[Tensor, Tensor]:
        """Returns each grouped row's set, and its position within that set."""
        row = torch.arange(num_rows, device=self.ptr.device)
        index = _onnx.owners(self.ptr, row)
        return index, row - self.ptr[index]


def per_row(values: Tensor, like: Tensor) -> Tensor:
    """Reshapes one value per row so that it broadcasts against ``like``."""
    return values.view(values.size(0), *[1] * (like.dim() - 1))


def zero_empty(out: Tensor, mass: Tensor) -> Tensor:
    """Zeroes the rows of ``out`` ``[sets, *]`` whose set has size or total weight 0.

    A NaN from an element of weight 0 is kept.
    """
    empty = per_row(mass == 0, out)
    return out.masked_fill(empty & ~out.isnan() if mass.is_floating_point() else empty, 0)


def flatten_sets(x: Tensor, segments: Segments) -> tuple[Tensor, Segments]:
    """Returns ``x`` ``[N, *, C]`` as a matrix that is grouped by set, and its sets.

    Each entry of the middle axes becomes a separate set.
    """
    x, ptr = segments.group(x), segments.ptr
    weight = None if segments.weight is None else segments.group(segments.weight)
    if x.dim() > 2:
        weight = None if weight is None else weight.repeat(x.shape[1:-1].numel())
        starts = torch.arange(x.shape[1:-1].numel(), device=x.device)[:, None] * x.size(0)
        ptr = torch.cat([ptr[:1], (starts + ptr[1:]).flatten()])
        x = x.movedim(0, -2).flatten(0, -2)
    return x, Segments(ptr, None, weight)


def unflatten_sets(out: Tensor, x: Tensor, segments: Segments) -> Tensor:
    """Reshapes the pooled rows of ``flatten_sets(x, segments)`` to ``[sets, *, C]``."""
    if x.dim() == 2:
        return out
    return out.unflatten(0, (*x.shape[1:-1], segments.num_sets)).movedim(-2, 0)


def parse_sets(
    x: Tensor,
    index: Tensor | None,
    ptr: Tensor | None,
    dim_size: int | None,
    dim: int,
    weight: Tensor | None = None,
) -> tuple[Tensor, Segments]:
    """Checks an aggregation's arguments. Returns ``x`` as ``[N, *, C]`` and its sets."""
    if weight is not None:
        x, segments = parse_sets(x, index, ptr, dim_size, dim)
        return x, Segments(segments.ptr, segments.order, _as_weight(weight, x))
    if torch.jit.is_tracing():
        raise RuntimeError(
            "torch.jit.trace would freeze the set sizes of the example input, so it is not "
            "supported. Use torch.compile, torch.export, or torch.onnx.export(..., dynamo=True)"
        )
    _check_features(x, dim)
    if dim % x.dim() != 0:
        x = x.movedim(dim, 0)
    num_rows = x.size(0)
    if isinstance(dim_size, float):
        raise TypeError(f"Expected an integer 'dim_size', got {dim_size}. Pass the number of sets")
    if dim_size is not None and dim_size < 0:
        raise ValueError(
            f"Expected at least 0 sets, but 'dim_size', or else the largest 'index' plus one, is "
            f"{dim_size}. Number the sets from 0"
        )
    if ptr is not None:
        ptr = check_ptr(_as_integer_vector("ptr", ptr, x), num_rows, dim_size)
        if index is None:
            return x, Segments(ptr, None)
        return x, _from_both(_as_index(index, x), ptr)
    if index is None:
        if dim_size == 1:
            return x, Segments.uniform(1, num_rows, x.device)
        index = x.new_zeros(num_rows, dtype=torch.long)
    return x, _from_index(_as_index(index, x), num_rows, dim_size)


def largest_set_size(x: Tensor, index: Tensor | None, ptr: Tensor | None, dim: int) -> int:
    """Returns the size of the largest set, without the per-element buffers of ``parse_sets``."""
    _check_features(x, dim)
    if ptr is not None:
        return int(check_ptr(_as_integer_vector("ptr", ptr, x), x.size(dim), None).diff().max())
    if index is None:
        return x.size(dim)
    index = _as_index(index, x.movedim(dim, 0))
    return int(index.bincount().max()) if index.min() >= 0 else 0  # parse_sets reports the rest


def restore_layout(out: Tensor, x: Tensor, dim: int) -> Tensor:
    """Casts ``out`` ``[sets, *]`` to the dtype of ``x``, and moves the set axis to ``dim``.

    The result is contiguous, since PyG's layers call ``view`` on it.
    """
    if (axis := dim % x.dim()) != 0:
        out = out.movedim(0, axis)
    return out.to(x.dtype).contiguous()


def values_are_readable(tensor: Tensor) -> bool:
    """Returns whether Python can read the values without stalling a GPU or breaking a trace."""
    return is_plain(tensor) and tensor.is_cpu


def is_plain(tensor: Tensor) -> bool:
    """Returns whether this is an ordinary tensor, outside compilers, transforms and modes.

    Only then may a kernel access its memory directly.
    """
    return (
        not torch.compiler.is_compiling()
        and type(tensor) in (Tensor, torch.nn.Parameter)
        and _compat.has_storage(tensor)
        and not _compat.transforms_active()
        and _compat.count_dispatch_modes() == 0
    )


def to_device_async(host: Tensor, like: Tensor) -> Tensor:
    """Copies ``host`` to the device of ``like`` without blocking. On MPS that is unsafe, so it
    blocks."""
    return host.to(like.device, non_blocking=not like.is_mps)


def _numpy_if_readable(tensor: Tensor) -> Any:
    """Returns the values as an array if they can be read, and otherwise the tensor.

    NumPy's calls cost less than torch's, whose checks make FSPool on proteins 1.15 times as slow.
    """
    return tensor.numpy() if values_are_readable(tensor) else tensor


def require(condition: Any, expected: str, details: Callable[[], str]) -> None:
    """Raises ``ValueError`` unless ``condition`` holds.

    If its value cannot be read, as on a GPU or in a compiler, this is a device-side assertion.
    """
    if (
        isinstance(condition, Tensor)
        and not values_are_readable(condition)
        and (_compat.MPS_ASSERTS or not condition.is_mps)
    ):
        if not torch.compiler.is_compiling() and _compat.transforms_active():
            condition = torch.func.debug_unwrap(condition).all()  # under vmap there is one per item
        _compat.assert_async(condition, expected)
    elif not condition:
        raise ValueError(f"{expected}. {details()}")


def _check_features(x: Tensor, dim: int) -> None:
    if not isinstance(x, Tensor) or x.layout != torch.strided:
        got = x.layout if isinstance(x, Tensor) else type(x).__name__
        raise TypeError(
            f"Expected 'x' to be a dense tensor, got {got}. "
            f"Convert it with torch.as_tensor(x) or x.to_dense()"
        )
    if not x.is_floating_point():
        raise TypeError(f"Expected floating-point 'x', got {x.dtype}. Convert it with x.float()")
    if not -x.dim() <= dim < x.dim() or dim % x.dim() == x.dim() - 1:
        raise ValueError(
            f"Expected 'dim' to name an axis of 'x' before the last, which holds the channels; got "
            f"dim={dim} for shape {list(x.shape)}. Pass 'x' as [elements, channels] with dim=-2"
        )


def _as_integer_vector(name: str, tensor: Tensor, x: Tensor) -> Tensor:
    if not isinstance(tensor, Tensor):
        raise TypeError(
            f"Expected '{name}' to be a tensor, got {type(tensor).__name__}. "
            f"Convert it with torch.as_tensor({name})"
        )
    if isinstance(tensor, Index):
        tensor = tensor.as_tensor()  # its is_sorted is only a claim
    if tensor.dim() == 2 and name == "index":  # before the dtype, which a mask also gets wrong
        raise ValueError(
            f"Expected one-dimensional 'index', got shape {list(tensor.shape)}. Flatten a "
            f"column with index.view(-1). For a padded batch and its mask, call "
            f"pyg_setpool.pool_dense(pool, x, mask)"
        )
    if tensor.dtype not in _INTEGERS:
        raise TypeError(
            f"Expected integer '{name}', got {tensor.dtype}. Convert it with {name}.long()"
        )
    if tensor.dim() != 1:
        raise ValueError(
            f"Expected one-dimensional '{name}', got shape {list(tensor.shape)}. "
            f"Flatten it with {name}.view(-1)"
        )
    if tensor.device != x.device:
        raise ValueError(
            f"Expected '{name}' on the device of 'x', {x.device}, got {tensor.device}. "
            f"Move it with {name}.to(x.device)"
        )
    return (tensor if tensor.dtype == torch.long else tensor.long()).contiguous()


def _as_weight(weight: Tensor, x: Tensor) -> Tensor:
    if not isinstance(weight, Tensor) or weight.layout != torch.strided or weight.is_complex():
        got = (
            f"{weight.layout} {weight.dtype}"
            if isinstance(weight, Tensor)
            else type(weight).__name__
        )
        raise TypeError(
            f"Expected 'weight' to be a dense tensor of real numbers, got {got}. "
            f"Convert it with torch.as_tensor(weight) or weight.to_dense()"
        )
    if weight.dim() != 1 or weight.size(0) != x.size(0):
        raise ValueError(
            f"Expected 'weight' of shape [{x.size(0)}], one entry for each element in 'x', got "
            f"{list(weight.shape)}. Flatten a column with weight.view(-1); channels and further "
            f"axes share one weight"
        )
    if weight.device != x.device:
        raise ValueError(
            f"Expected 'weight' on the device of 'x', {x.device}, got {weight.device}. "
            f"Move it with weight.to(x.device)"
        )
    weight = weight.to(torch.promote_types(x.dtype, torch.float32))
    values = _numpy_if_readable(weight.detach())
    require(
        valid := ((values >= 0) & (values < math.inf)).all(),
        "Expected every 'weight' to be finite and at least 0",
        lambda: (
            f"Got values from {values.min():g} to {values.max():g}. Give an element the weight 0 "
            f"to leave it out, and pass learned weights through softplus or sigmoid"
        ),
    )
    return _onnx.guarded(weight, valid)


def check_ptr(ptr: Tensor, num_rows: int, dim_size: int | None) -> Tensor:
    """Validates ``ptr``, and returns the tensor to use in its place."""
    if ptr.size(0) == 0 or (dim_size is not None and dim_size != ptr.size(0) - 1):
        raise ValueError(
            f"Expected 'ptr' to have one entry more than there are sets, got {ptr.size(0)} entries "
            f"and dim_size={dim_size}. Pass 0 followed by the running total of the set sizes"
        )
    return _require_bounds(
        ptr,
        num_rows,
        _is_valid_ptr(ptr, num_rows),
        "Expected 'ptr' to rise from 0 to the number of elements in 'x' and never fall",
        lambda: (
            f"Got {ptr} for {num_rows} elements. "
            f"Pass 0 followed by the running total of the set sizes"
        ),
    )


def _is_valid_ptr(ptr: Tensor, num_rows: int) -> Any:
    bounds = _numpy_if_readable(ptr)
    if bounds is not ptr or torch.compiler.is_compiling():
        return (bounds[0] == 0) & (bounds[-1] == num_rows) & (bounds[1:] >= bounds[:-1]).all()
    # In fewer launches on a GPU: ptr[0] <= 0 <= ptr[0] <= ... <= ptr[-1] <= num_rows <= ptr[-1].
    ends = torch.arange(0, num_rows + 1, max(num_rows, 1), device=ptr.device)
    chain = torch.cat([ptr[:1], ends[:1], ptr, ends[-1:], ptr[-1:]])
    return (chain[1:] >= chain[:-1]).all()


def _require_bounds(
    ptr: Tensor, num_rows: int, valid: Any, expected: str, details: Callable[[], str]
) -> Tensor:
    require(valid, expected, details)
    if _onnx.exporting():
        return _onnx.guarded(ptr, valid)
    if torch.compiler.is_compiling():
        # A compiler may move the assertion behind code that indexes with ptr.
        return ptr.where(valid, (torch.arange(ptr.size(0), device=ptr.device) > 0) * num_rows)
    return ptr


def _as_index(index: Tensor, x: Tensor) -> Tensor:
    index = _as_integer_vector("index", index, x)
    if index.size(0) != x.size(0):
        raise ValueError(
            f"Expected 'index' to have one entry for each of the {x.size(0)} elements in 'x', got "
            f"{index.size(0)}. Check that they belong together and that 'dim' is the element axis"
        )
    return index


def _from_both(index: Tensor, ptr: Tensor) -> Segments:
    """Checks that ``index`` and ``ptr`` agree. Only eager CPU calls accept an unsorted index."""
    if values_are_readable(index) and values_are_readable(ptr):
        segments = _from_index(index, index.size(0), ptr.size(0) - 1)
        require(
            np.array_equal(segments.ptr.numpy(), ptr.numpy()),
            "Expected 'index' and 'ptr' to describe the same sets, but their set sizes differ",
            lambda: "Pass only the one that is right; an Index marked as sorted must be sorted",
        )
        return segments
    require(
        agree := (index == _onnx.owners(ptr, torch.arange(index.size(0), device=ptr.device))).all(),
        "Expected a sorted 'index' that describes the same sets as 'ptr'. Pass an unsorted one "
        "with 'dim_size' in place of 'ptr'",
        lambda: f"Got {index} and {ptr}",
    )
    return Segments(_onnx.guarded(ptr, agree), None)


def _from_index(index: Tensor, num_rows: int, dim_size: int | None) -> Segments:
    if dim_size is None:
        dim_size = max(int(index.max()) + 1, 0) if num_rows > 0 else 0

    order, sets = None, _numpy_if_readable(index)
    if isinstance(sets, np.ndarray) and not np.count_nonzero(sets[1:] < sets[:-1]):
        # Not sorting a sorted index makes FSPool up to 1.3 times as fast.
        bounds = sets.searchsorted(np.arange(dim_size + 1))
        ptr = torch.from_numpy(bounds)
    elif _onnx.exporting():  # bad values go to two extra sets, and fail the check below
        order, shifted = _onnx.argsort(index), index.clamp(min=-1).clamp(max=dim_size) + 1
        counts = index.new_zeros(dim_size + 2).scatter_add(0, shifted, torch.ones_like(index))
        ptr = counts.cumsum(0)[:-1]
        bounds = _numpy_if_readable(ptr)
    else:
        index, order = index.sort(stable=True)
        ptr = torch.searchsorted(index, torch.arange(dim_size + 1, device=index.device))
        bounds = _numpy_if_readable(ptr)
    ptr = _require_bounds(
        ptr,
        num_rows,
        (bounds[0] == 0) & (bounds[-1] == num_rows),
        "Expected every 'index' to be at least 0 and below 'dim_size'",
        lambda: (
            f"Got values from {int(index.min())} to {int(index.max())} with dim_size={dim_size}. "
            f"Number the sets from 0, and pass their count as 'dim_size'"
        ),
    )
    return Segments(ptr, order)
