"""Pooling of padded batches, lists of sets and nested tensors."""

import inspect
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn.aggr import Aggregation

from pyg_setpool import _onnx
from pyg_setpool.segments import require


def pool_dense(
    pool: Aggregation,
    x: Tensor | Sequence[Tensor],
    mask: Tensor | None = None,
    weight: Tensor | Sequence[Tensor] | None = None,
) -> Tensor:
    """Pools each row of a padded batch, each tensor of a list, or each set of a nested tensor.

    The pool sees only the elements that the mask keeps, in order, so the padding may hold
    anything, NaN too. A row without elements gives what the pool gives for an empty set. On a GPU,
    a mask costs one synchronisation, to learn how many elements it keeps. Lists and nested tensors
    are never padded, and take no mask.

    Args:
        pool: Any PyG ``Aggregation``.
        x: ``[B, N, C]``, or ``B`` tensors ``[n_i, C]`` as a list or a nested tensor.
        mask: ``[B, N]``: true or 1 for an element, and false or 0 for padding, in any dtype.
            ``None`` keeps all.
        weight: ``[B, N]``, or ``B`` tensors ``[n_i]``, for a pool that takes weights.

    Returns:
        ``[B, out_channels]``.

    Examples:
        >>> from pyg_setpool import PSWEAggregation
        >>> tokens, mask = torch.randn(2, 3, 8), torch.tensor([[1, 1, 1], [1, 0, 0]])
        >>> pool_dense(PSWEAggregation(8, 16), tokens, mask).shape
        torch.Size([2, 16])
    """
    check_pool(pool)
    if _is_ragged(x):
        return _pool_ragged(pool, x, mask, weight)
    x = _as_batch(x)
    num_sets, length = x.shape[:2]
    rows, options = x.flatten(0, 1), {}
    index = torch.arange(num_sets, device=x.device)[:, None].expand(-1, length).flatten()
    if weight is not None:
        _check_takes_weight(pool)
        options["weight"] = _flattened("weight", weight, x)
    if mask is not None and _onnx.exporting():
        # No shape may follow from the mask's values, so the padding becomes a set that is dropped.
        padding = ~_as_boolean(_flattened("mask", mask, x))
        rows, index = rows.masked_fill(padding[:, None], 0), index + padding * (num_sets - index)
        options = {name: values.masked_fill(padding, 0) for name, values in options.items()}
        return pool(rows, index, dim_size=num_sets + 1, **options)[:-1]
    if mask is not None:
        kept = _as_boolean(_flattened("mask", mask, x)).nonzero()[:, 0]
        rows, index = rows.index_select(0, kept), index.index_select(0, kept)
        options = {name: values.index_select(0, kept) for name, values in options.items()}
    return pool(rows, index, dim_size=num_sets, **options)


def _pool_ragged(pool: Aggregation, x: Any, mask: Tensor | None, weight: Any) -> Tensor:
    if mask is not None:
        raise ValueError(
            "Expected no 'mask', since a list or a nested tensor has no padding. Leave it out"
        )
    rows, sizes = _concatenate("x", x, 2)
    options = {}
    if weight is not None:
        _check_takes_weight(pool)
        options["weight"], weight_sizes = _concatenate("weight", weight, 1)
        if not sizes.equal(weight_sizes.to(sizes)):
            raise ValueError(
                f"Expected 'weight' with the set sizes of 'x', {sizes}, got {weight_sizes}. "
                f"Pass one weight per element"
            )
    index = torch.repeat_interleave(sizes, output_size=rows.size(0))
    return pool(rows, index, dim_size=sizes.size(0), **options)


def _is_ragged(value: Any) -> bool:
    # torch 2.8 cannot compile a union of types.
    return isinstance(value, (list, tuple)) or (isinstance(value, Tensor) and value.is_nested)


def _concatenate(name: str, sets: Any, dim: int) -> tuple[Tensor, Tensor]:
    """Returns the elements of all ``sets``, which each have ``dim`` axes, and the sets' sizes."""
    shape = "[elements, channels]" if dim == 2 else "[elements]"
    expected = f"Expected each set in '{name}' to have the shape {shape}"
    if not _is_ragged(sets):
        raise TypeError(
            f"Expected '{name}' to be a list or a nested tensor, like 'x', got "
            f"{type(sets).__name__}. Split it by set"
        )
    if isinstance(sets, Tensor) and sets.layout == torch.jagged:
        if sets.dim() != dim + 1 or sets.shape[2:] != sets.values().shape[1:]:
            raise ValueError(
                f"{expected}, got a nested tensor {list(sets.shape)}. Make axis 1 the ragged one, "
                f"and flatten any further axes"
            )
        return _jagged_elements(sets)
    sets = sets.unbind() if isinstance(sets, Tensor) else sets
    if len(sets) == 0:
        raise ValueError(f"Expected at least one set in '{name}', got none. Skip empty batches")
    for number, one in enumerate(sets):
        _check_tensor(f"{name}[{number}]", one)
        if one.dim() != dim or one.shape[1:] != sets[0].shape[1:]:
            raise ValueError(
                f"{expected}, differing only in the first axis, but {name}[{number}] has shape "
                f"{list(one.shape)}. Reshape it"
            )
    return torch.cat(sets), torch.tensor([one.size(0) for one in sets], device=sets[0].device)


def _jagged_elements(sets: Any) -> tuple[Tensor, Tensor]:
    """Gathers the elements, since the buffer of a narrowed tensor also holds other rows."""
    offsets, lengths = sets.offsets(), sets.lengths()
    sizes = (offsets.diff() if lengths is None else lengths).long()
    shifts = (offsets[:-1] - (sizes.cumsum(0) - sizes)).repeat_interleave(sizes)
    rows = shifts + torch.arange(shifts.size(0), device=shifts.device)
    return sets.values().index_select(0, rows), sizes


def check_pool(pool: Aggregation) -> None:
    if not isinstance(pool, Aggregation):
        raise TypeError(
            f"Expected 'pool' to be a PyG Aggregation, got {type(pool).__name__}. Pass one such "
            f"as MeanAggregation(); compile or wrap the model that makes this call, not the pool"
        )


def _as_batch(x: Any) -> Tensor:
    _check_tensor("x", x)
    if x.dim() != 3:
        raise ValueError(
            f"Expected 'x' of shape [sets, elements, channels], got {list(x.shape)}. Flatten "
            f"further axes into the elements; for one set, call pool(x)"
        )
    return x


def _check_tensor(name: str, value: Tensor) -> None:
    if not isinstance(value, Tensor) or value.layout != torch.strided:
        got = value.layout if isinstance(value, Tensor) else type(value).__name__
        raise TypeError(
            f"Expected '{name}' to be a dense tensor, got {got}. "
            f"Convert it with torch.as_tensor({name}) or {name}.to_dense()"
        )


def _flattened(name: str, values: Any, x: Tensor) -> Tensor:
    _check_tensor(name, values)
    if values.shape != x.shape[:2]:
        raise ValueError(
            f"Expected '{name}' of shape {list(x.shape[:2])}, as the first two axes of 'x', got "
            f"{list(values.shape)}. Put the batch axis first in both, and squeeze any other"
        )
    if values.device != x.device:
        raise ValueError(
            f"Expected '{name}' on the device of 'x', {x.device}, got {values.device}. "
            f"Move it with {name}.to(x.device)"
        )
    return values.flatten()


def _as_boolean(mask: Tensor) -> Tensor:
    if mask.dtype == torch.bool:
        return mask
    kept = mask == 1
    require(
        valid := (kept | (mask == 0)).all(),
        "Expected 'mask' to hold only 1, for an element, and 0, for padding",
        lambda: (
            f"Got {mask[~kept & (mask != 0)][0].item()}. Pass soft weights as 'weight', and an "
            f"additive attention mask as mask == 0"
        ),
    )
    return _onnx.guarded(mask, valid) == 1 if _onnx.exporting() else kept


def _check_takes_weight(pool: Aggregation) -> None:
    if "weight" not in inspect.signature(pool.forward).parameters:
        raise ValueError(
            f"Expected no 'weight', since {type(pool).__name__} takes none. Leave it out, or use a "
            f"pool that takes weights, such as LearnedQuantileAggregation, which starts as the mean"
        )
