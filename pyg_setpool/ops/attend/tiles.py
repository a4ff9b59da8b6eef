"""Lays out ragged sets, whose rows are grouped by set, for matrix products.

The reference cuts the sets into tiles of one length, at most their mean size, so that one batched
product serves them all. Only a set's last tile has spare rows. Equally large sets are their own
tiles. On the CPU, small sets go to a Numba kernel and large ones to BLAS, one by one, and nothing
is copied. Compiled code for the CPU leaves that choice to run time.
"""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true

from pyg_setpool import _onnx
from pyg_setpool.ops.backend import choose_backend, reference_is_requested, requested_backend
from pyg_setpool.ops.precision import sum_sets
from pyg_setpool.segments import Segments, values_are_readable

_LARGE_SET = 128  # from this mean size on, a Python loop over sets costs less than tiles do
# Compiled code serves sets of any size, so it is laid out for sets of this many elements.
_TYPICAL_SET = 32


def may_read_sizes(segments: Segments) -> bool:
    """Whether the layout may follow the set sizes. The reference's never does, on any device."""
    return values_are_readable(segments.ptr) and not reference_is_requested()


def goes_set_by_set(segments: Segments, num_rows: int) -> bool:
    return may_read_sizes(segments) and num_rows >= _LARGE_SET * segments.num_sets > 0


def planned_shape(num_rows: int, num_sets: int) -> tuple[int, int]:
    """The rows and sets to weigh costs by. A branch on the real ones would recompile."""
    return (
        (_TYPICAL_SET**2, _TYPICAL_SET) if torch.compiler.is_compiling() else (num_rows, num_sets)
    )


class Tiles:
    """The layout of ``num_rows`` rows for the products."""

    def __init__(self, segments: Segments, num_rows: int) -> None:
        self.ptr, self.num_sets, self.num_rows = segments.ptr, segments.num_sets, num_rows
        self.deferred = (
            torch.compiler.is_compiling() and self.ptr.is_cpu and not reference_is_requested()
        )
        self.spans, readable = None, may_read_sizes(segments)
        large = goes_set_by_set(segments, num_rows)
        small = readable and not large and requested_backend() != "triton"  # which has no products
        self.by_kernel = small and choose_backend(self.ptr.device) == "numba"
        # An exported program may be given no rows, and an even layout has no maximum of none.
        single = statically_known_true(self.num_sets == 1) and not torch.compiler.is_exporting()
        if single or statically_known_true(num_rows == 0):
            self.even = True
        else:
            self.even = readable and not segments.sizes.diff().any()
        self.length = _TYPICAL_SET
        if self.even or not torch.compiler.is_compiling():
            self.length = num_rows // self.num_sets if num_rows > 0 else 0
        if self.even:
            return
        self.index, place = segments.locate(num_rows)
        if self.deferred:
            return
        if large or self.by_kernel:  # whatever the kernel cannot take goes set by set too
            self.spans = [slice(*span) for span in pairwise(segments.ptr.tolist())]
            return

        ptr, self.length = segments.ptr, 2 ** min(max(self.length.bit_length() - 1, 1), 9)
        needed = (segments.sizes + (self.length - 1)) // self.length
        first = F.pad(needed.cumsum(0), (1, 0))  # each set's first tile
        count = int(first[-1]) if readable else num_rows // self.length + self.num_sets + 1
        self.slot = first[self.index] * self.length + place  # [N]: each row's place in the tiles

        # Tiles beyond the last set belong to a set of their own, which is dropped. Spare rows
        # repeat a row of their set, so that no other set's NaN comes near.
        tile = torch.arange(count, device=ptr.device)
        self.owner = _onnx.owners(first, tile)
        start = ptr[self.owner] + (tile - first[self.owner]) * self.length
        end = torch.cat([ptr[1:], ptr[-1:]])[self.owner, None]
        rows = start[:, None] + torch.arange(self.length, device=ptr.device)
        self.spare, self.rows = rows >= end, torch.minimum(rows, end - 1).clamp_(min=0)

    def sum(self, x: Tensor) -> Tensor:
        """``[N, *]`` to ``[sets, *]``."""
        return self._by_set(x).sum(1) if self.even else sum_sets(x, self.index, self.num_sets)

    def max(self, x: Tensor) -> Tensor:
        """``[N, G, K]`` to ``[sets, G, K]``, with -inf for an empty set."""
        if self.even and self.length > 0:
            return self._by_set(x).amax(1)
        out = x.new_full((self.num_sets, *x.shape[1:]), -torch.inf)
        if self.even:
            return out
        return out.scatter_reduce(0, self.index[:, None, None].expand_as(x), x, "amax")

    def subtract(self, x: Tensor, by_set: Tensor) -> Tensor:
        """Each row of ``x`` ``[N, *]`` less its set's row of ``by_set`` ``[sets, *]``."""
        if self.even:
            return (self._by_set(x) - by_set[:, None]).flatten(0, 1)
        return by_set.neg().index_select(0, self.index).add_(x)

    def _by_set(self, x: Tensor) -> Tensor:
        return x.reshape(self.num_sets, self.length, *x.shape[1:])

    def cut(self, x: Tensor) -> Tensor:
        """``[N, G, D]`` to ``[tiles, G, length, D]``."""
        if self.even:
            return self._by_set(x).transpose(1, 2)
        if torch.compiler.is_exporting():  # the program may be given no rows at all
            x = F.pad(x, (0, 0, 0, 0, 0, 1))
        groups = torch.arange(x.size(1), device=x.device)[:, None]
        return _take(x, self.rows[:, None] * x.size(1) + groups)

    def join(self, tiles: Tensor) -> Tensor:
        """The inverse of ``cut``."""
        if self.even:
            return tiles.transpose(1, 2).reshape(self.num_rows, tiles.size(1), tiles.size(3))
        groups, tile = tiles.size(1), self.slot // self.length
        offsets = torch.arange(groups, device=tiles.device) * self.length
        return _take(tiles, (self.slot + tile * (groups - 1) * self.length)[:, None] + offsets)


def _take(x: Tensor, rows: Tensor) -> Tensor:
    # Not flatten and unflatten, which the vmap behind vectorised Jacobians lacks.
    taken = x.reshape(-1, x.size(-1)).index_select(0, rows.flatten())
    return taken.reshape(*rows.shape, x.size(-1))
