"""The sort primitive in plain torch: any device, no padding, no loop over sets."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_setpool import _onnx
from pyg_setpool.ops.precision import nan_where, sum_sets, total_weight
from pyg_setpool.ops.sort.power import scale_by_power
from pyg_setpool.ops.sort.rules import Rule, make_taps
from pyg_setpool.segments import Segments, zero_empty


def sort_pool(x: Tensor, segments: Segments, weight: Tensor, rule: Rule) -> Tensor:
    """Pools ``x`` ``[N, C]`` with ``weight`` ``[C, knots]`` to ``[sets, C]``."""
    if x.size(0) == 0:  # zeros, but connected to both inputs for autograd
        return x.new_zeros(segments.num_sets, x.size(1)) + x.sum() + weight[:0].sum()
    index, rank = segments.index_and_position(x.size(0))
    values = _sort_sets(segments.group(x), index, descending=rule == Rule.FSPOOL)

    # Sets of one size share one weight per rank, which keeps many small sets cheap.
    sizes, size_of_set = _distinct_sizes(segments, x.size(0))
    taps = make_taps(rule, sizes, x.size(0), weight.size(1), x)
    terms = taps.coef[:, None] * weight.t().contiguous().index_select(0, taps.knot)
    table = _onnx.add_rows(terms.new_zeros(x.size(0) + 1, x.size(1)), taps.row, terms)
    by_rank = table.index_select(0, sizes.ptr[size_of_set][index] + rank)
    return sum_sets(values * by_rank, index, segments.num_sets)


def apply_offset_and_exponent(
    out: Tensor, segments: Segments, offset: Tensor | None = None, exponent: Tensor | None = None
) -> Tensor:
    """Applies the ``offset`` and ``exponent`` of ``sort_pool`` to ``out`` ``[sets, *, C]``."""
    if offset is not None:
        out = zero_empty(offset - out, total_weight(segments))
    return out if exponent is None else scale_by_power(out, segments, exponent)


def resample(x: Tensor, segments: Segments, knots: int, rule: Rule) -> Tensor:
    """Resamples ``x`` ``[N, C]`` to ``[sets, C, knots]``."""
    out = x.new_zeros(segments.num_sets * knots, x.size(1))
    if x.size(0) == 0 or x.size(1) == 0:
        return (out + x.sum()).unflatten(0, (segments.num_sets, knots)).mT
    index, _ = segments.index_and_position(x.size(0))
    values = _sort_sets(segments.group(x), index, descending=rule == Rule.FSPOOL)

    taps = make_taps(rule, segments, x.size(0), knots, x)
    # The taps of an empty set point at another set's rows, or one past the last.
    read = F.pad(values, (0, 0, 0, 1)).index_select(0, taps.row)
    read = read.masked_fill(taps.coef[:, None] == 0, 0)
    out = _onnx.add_rows(out, taps.index * knots + taps.knot, taps.coef[:, None] * read)

    # A NaN must show even if no knot reads its rank.
    nans = _onnx.add_rows(
        x.new_zeros(segments.num_sets, x.size(1)), index, values.isnan().to(x.dtype)
    )
    return nan_where(nans[:, None] > 0, out.unflatten(0, (segments.num_sets, knots))).mT


def sorted_rows(x: Tensor, segments: Segments) -> Tensor:
    """Returns the argsort of each set and channel of ``x`` ``[N, C]``, as rows of ``x``:
    ``[N, C]``."""
    rows = _sorting_rows(
        segments.group(x.detach()), segments.index_and_position(x.size(0))[0], False
    )
    return (rows if segments.order is None else segments.order[rows]).contiguous()


def _sort_sets(x: Tensor, index: Tensor, descending: bool) -> Tensor:
    return x.gather(0, _sorting_rows(x, index, descending))


def _sorting_rows(x: Tensor, index: Tensor, descending: bool) -> Tensor:
    """Sorts by value, then stably by set. Adding the set to the value would lose precision."""
    by_value = _onnx.argsort(x.detach().t().contiguous(), descending)
    by_set = _onnx.argsort(index.int()[by_value])
    return by_value.gather(1, by_set).t()


def _distinct_sizes(segments: Segments, num_rows: int) -> tuple[Segments, Tensor]:
    """Returns one representative set per distinct size, and the representative of each set.

    Unlike that of ``torch.unique``, the shape is known in advance: N rows have at most sqrt(2 N) +
    1 distinct sizes. Unused representatives are empty, and the last holds the remaining rows.
    """
    if _onnx.exporting():  # each set represents itself, which needs fewer ONNX operators
        return segments, torch.arange(segments.num_sets, device=segments.ptr.device)
    sizes, by_size = segments.sizes.sort()
    size_id = (sizes.diff(prepend=sizes[:1]) != 0).cumsum(0)
    if torch.compiler.is_compiling() or isinstance(num_rows, torch.SymInt):
        # A looser bound, since a saved program cannot hold a square root. Dynamo makes min
        # symbolic by itself, and in torch 2.10 refuses sym_min of plain integers.
        minimum = min if torch.compiler.is_dynamo_compiling() else torch.sym_min
        bound = minimum(segments.num_sets, 128 + num_rows // 128)
    else:
        bound = min(segments.num_sets, math.isqrt(2 * num_rows) + 1)
    ends = sizes.new_zeros(bound).scatter(0, size_id, sizes).cumsum(0)
    ptr = torch.cat([segments.ptr[:1], ends, segments.ptr[-1:]])
    return Segments(ptr, None), torch.empty_like(size_id).scatter(0, by_size, size_id)
