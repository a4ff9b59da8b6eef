"""The sort primitive: sorts each channel of each set, then weights the values by rank.

FSPool, learned quantiles and PSWE are rules (``rules.py``) that map ranks to learned knots. With
weights, and always for FSW, pooling is an integral against the quantile function (``weighted/``).
"""

import math

import torch
from torch import Tensor

from pyg_setpool.ops.backend import choose_backend, uses_triton
from pyg_setpool.ops.precision import compute_dtype, upcast
from pyg_setpool.ops.sort import autograd, reference
from pyg_setpool.ops.sort.cpu import CPU_INPUT_DTYPES, MAX_SET_SIZE, jacobian, quantiles, size_error
from pyg_setpool.ops.sort.pswe import sorting_order, split_readout
from pyg_setpool.ops.sort.rules import Rule
from pyg_setpool.ops.sort.weighted import autograd as weighted_autograd
from pyg_setpool.ops.sort.weighted import reference as weighted_reference
from pyg_setpool.segments import Segments, largest_set_size, parse_sets, values_are_readable

__all__ = [
    "Rule",
    "check_set_sizes",
    "resample",
    "sort_pool",
    "sort_sets",
    "sorted_rows",
    "sorting_order",
    "split_readout",
]


def sort_pool(
    x: Tensor,
    segments: Segments,
    weight: Tensor,
    rule: Rule,
    *,
    offset: Tensor | None = None,
    exponent: Tensor | None = None,
) -> Tensor:
    """Computes ``(resample(x) * weight).sum(-1)`` without materialising the resampled values.

    Takes ``x`` ``[N, *, C]`` and ``weight`` ``[C, knots]``. Returns ``[sets, *, C]`` in at least
    float32. Equal values rank in input order on every backend, so the gradients agree too.

    With ``offset`` ``[C]``, the result is subtracted from it, except that empty sets keep their
    zeros. With ``exponent`` ``[C]``, it is then passed to ``scale_by_power``. For unweighted sets,
    the GPU kernels fuse both steps.
    """
    rows, dtype = x if x.dim() == 2 else x.flatten(1), compute_dtype(x.dtype)
    weight = _for_columns(weight, x, dtype)
    weighted = segments.weight is not None or rule == Rule.FOURIER
    backend = choose_backend(x.device, "weighted sort" if weighted else "sort", dtype)
    if backend != "numba" or x.dtype not in CPU_INPUT_DTYPES:
        rows = upcast(rows)
    if backend == "numba" and quantiles.is_faster(rows, segments, weight, rule):
        out = quantiles.sort_pool(rows, weight, segments)
    elif weighted:
        out = _weighted_pool(rows, segments, weight, rule, backend)
    elif backend == "triton":
        vectors = [None if v is None else _for_columns(v, x, dtype) for v in (offset, exponent)]
        out = autograd.weigh_ranks(rows, segments, weight, rule, *vectors)
        offset = exponent = None
    elif backend == "torch":
        out = reference.sort_pool(rows, segments, weight, rule)
    elif jacobian.is_faster(rows, segments, weight):
        out = jacobian.sort_pool(rows, weight, segments.ptr, rule)
    else:
        out = autograd.sort_pool(rows, segments, weight, rule)
    out = out if x.dim() == 2 else out.unflatten(1, x.shape[1:])
    return reference.apply_offset_and_exponent(out, segments, offset, exponent)


def resample(x: Tensor, segments: Segments, num_knots: int, rule: Rule) -> Tensor:
    """Resamples the sorted values of ``x`` ``[N, *, C]`` at the knots: ``[sets, *, C, knots]``.

    Weighted sets always use the barycentric rule, and only their sort runs in a kernel.
    """
    rows = upcast(x.flatten(1))
    if segments.weight is not None:
        sets = _with_weights(segments, rows, rows.dtype)
        out = weighted_reference.resample(rows, sorted_rows(rows, sets), sets, num_knots)
    else:
        module = autograd if uses_triton(rows, "sort") else reference
        out = module.resample(rows, segments, num_knots, rule)
    return out.unflatten(1, x.shape[1:])


def sort_sets(
    x: Tensor, index: Tensor | None = None, ptr: Tensor | None = None, dim_size: int | None = None
) -> tuple[Tensor, Tensor]:
    """Sorts each channel of each set, without padding.

    The result holds set after set, each channel ascending. Equal values keep their input order,
    and NaN comes last, as in a stable ``torch.sort``.

    Args:
        x: The elements, ``[N, C]``.
        index: The set of each element, ``[N]``, in any order.
        ptr: Where the sets start, ``[sets + 1]``. With neither, ``x`` is one set.
        dim_size: The number of sets. On a GPU, it avoids a host-device synchronisation.

    Returns:
        ``values`` and ``rows``, both ``[N, C]``, with ``values == x.gather(0, rows)``. The values
        are differentiable, and the rows are int64.

    Examples:
        >>> import torch
        >>> x = torch.tensor([[3.0], [9.0], [1.0], [2.0]])
        >>> values, rows = sort_sets(x, torch.tensor([1, 0, 1, 0]))
        >>> values.T, rows.T
        (tensor([[2., 9., 1., 3.]]), tensor([[3, 1, 2, 0]]))
    """
    if isinstance(x, Tensor) and x.dim() != 2:
        raise ValueError(
            f"Expected 'x' of shape [elements, channels], got {list(x.shape)}. Channels are sorted "
            f"independently, so pass x.reshape(len(x), -1)"
        )
    if index is None and ptr is None and dim_size is None:
        dim_size = 1
    check_set_sizes(x, index, ptr, 0)
    x, segments = parse_sets(x, index, ptr, dim_size, 0)
    rows = sorted_rows(x.detach(), segments)
    return x.gather(0, rows), rows


def check_set_sizes(x: Tensor, index: Tensor | None, ptr: Tensor | None, dim: int) -> None:
    """Raises if a set is too large for the CPU kernels, before anything of its size is allocated.

    It takes a pool's arguments before ``parse_sets``.
    """
    if (
        values_are_readable(x)
        and max(x.shape, default=0) > MAX_SET_SIZE
        and choose_backend(x.device) == "numba"
        and (size := largest_set_size(x, index, ptr, dim)) > MAX_SET_SIZE
    ):
        raise size_error(size)


def _for_columns(parameter: Tensor, x: Tensor, dtype: torch.dtype) -> Tensor:
    """Repeats a per-channel parameter for the middle axes of ``x``, which act as more channels."""
    parameter = parameter.to(dtype)
    if x.dim() == 2:
        return parameter
    return parameter.repeat(math.prod(x.shape[1:-1]), *[1] * (parameter.dim() - 1))


def sorted_rows(x: Tensor, segments: Segments) -> Tensor:
    """Returns the ``rows`` of ``sort_sets``."""
    backend = choose_backend(x.device, "sort", compute_dtype(x.dtype))
    if backend != "numba" or x.dtype not in CPU_INPUT_DTYPES:
        x = upcast(x)
    if backend == "torch":
        return reference.sorted_rows(x, segments)
    return autograd.sorted_rows(x, segments, backend)


def _weighted_pool(
    x: Tensor, segments: Segments, table: Tensor, rule: Rule, backend: str
) -> Tensor:
    if backend == "torch":
        rows = reference.sorted_rows(x, segments)
        return weighted_reference.sort_pool(x, rows, segments, table, rule)
    return weighted_autograd.sort_pool(
        x, _with_weights(segments, x, table.dtype), table, rule, backend
    )


def _with_weights(segments: Segments, x: Tensor, dtype: torch.dtype) -> Segments:
    if segments.weight is None:
        return Segments(segments.ptr, segments.order, x.new_ones(x.size(0), dtype=dtype))
    return Segments(segments.ptr, segments.order, segments.weight.to(dtype))
