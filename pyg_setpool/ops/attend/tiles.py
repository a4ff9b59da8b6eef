"""Lays out variable-size sets, whose rows are grouped by set, for matrix products.

The reference cuts the sets into tiles of one length, at most their mean size, so that one batched
product handles them all. Only a set's last tile is padded. If all sets have the same size, each is
one tile. On the CPU, small sets go to a Numba kernel and large ones to BLAS, one by one, without
copies. Compiled code for the CPU defers that choice to run time.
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

# From this mean size on, a Python loop over sets beats tiles: for DiffEM on threads, threefold.
_LARGE_SET = 128
# Compiled code must handle any set size, so it is tuned for this one.
_TYPICAL_SET = 32


def may_read_sizes(segments: Segments) -> bool:
    """Returns whether the layout may depend on the set sizes. The reference's never does."""
    return values_are_readable(segments.ptr) and not reference_is_requested()


def has_large_sets(segments: Segments, num_rows: int) -> bool:
    """Returns whether the sets are on the CPU and large enough to be processed one by one."""
    return may_read_sizes(segments) and num_rows >= _LARGE_SET * segments.num_sets > 0


def planned_shape(num_rows: int, num_sets: int) -> tuple[int, int]:
    """Returns the numbers of rows and sets for cost estimates.

    When compiling they are constants, since a branch on the real ones would recompile.
    """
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
        large = has_large_sets(segments, num_rows)
        # Triton has no product kernel.
        small = readable and not large and requested_backend() != "triton"
        self.use_kernel = small and choose_backend(self.ptr.device) == "numba"
        # An exported program may get no rows, and the uniform layout cannot take the maximum of
        # none.
        single = statically_known_true(self.num_sets == 1) and not torch.compiler.is_exporting()
        if single or statically_known_true(num_rows == 0):
            self.uniform = True
        else:
            self.uniform = readable and not segments.sizes.diff().any()
        self.length = _TYPICAL_SET
        if self.uniform or not torch.compiler.is_compiling():
            self.length = num_rows // self.num_sets if num_rows > 0 else 0
        if self.uniform:
            return
        self.index, position = segments.index_and_position(num_rows)
        if self.deferred:
            return
        if large or self.use_kernel:  # inputs that the kernel does not support also go set by set
            self.spans = [slice(*span) for span in pairwise(segments.ptr.tolist())]
            return

        ptr, self.length = segments.ptr, 2 ** min(max(self.length.bit_length() - 1, 1), 9)
        needed = (segments.sizes + (self.length - 1)) // self.length
        first = F.pad(needed.cumsum(0), (1, 0))  # each set's first tile
        count = int(first[-1]) if readable else num_rows // self.length + self.num_sets + 1
        # [N]: each row's position in the tiles.
        self.slot = first[self.index] * self.length + position

        # Tiles beyond the last set belong to an extra set, which is dropped. Padding repeats a row
        # of its own set, so that another set's NaN cannot leak in.
        tile = torch.arange(count, device=ptr.device)
        self.owner = _onnx.owners(first, tile)
        start = ptr[self.owner] + (tile - first[self.owner]) * self.length
        end = torch.cat([ptr[1:], ptr[-1:]])[self.owner, None]
        rows = start[:, None] + torch.arange(self.length, device=ptr.device)
        self.padding, self.rows = rows >= end, torch.minimum(rows, end - 1).clamp_(min=0)

    def sum(self, x: Tensor) -> Tensor:
        """Sums ``[N, *]`` to ``[sets, *]``."""
        return self._by_set(x).sum(1) if self.uniform else sum_sets(x, self.index, self.num_sets)

    def max(self, x: Tensor) -> Tensor:
        """Reduces ``[N, G, K]`` to its maximum ``[sets, G, K]``, with -inf for an empty set."""
        if self.uniform and self.length > 0:
            return self._by_set(x).amax(1)
        out = x.new_full((self.num_sets, *x.shape[1:]), -torch.inf)
        if self.uniform:
            return out
        return out.scatter_reduce(0, self.index[:, None, None].expand_as(x), x, "amax")

    def subtract(self, x: Tensor, by_set: Tensor) -> Tensor:
        """Subtracts from each row of ``x`` ``[N, *]`` its set's row of ``by_set`` ``[sets, *]``."""
        if self.uniform:
            return (self._by_set(x) - by_set[:, None]).flatten(0, 1)
        return by_set.neg().index_select(0, self.index).add_(x)

    def _by_set(self, x: Tensor) -> Tensor:
        return x.reshape(self.num_sets, self.length, *x.shape[1:])

    def cut(self, x: Tensor) -> Tensor:
        """Cuts ``[N, G, D]`` into ``[tiles, G, length, D]``."""
        if self.uniform:
            return self._by_set(x).transpose(1, 2)
        if torch.compiler.is_exporting():  # the program may be given no rows at all
            x = F.pad(x, (0, 0, 0, 0, 0, 1))
        groups = torch.arange(x.size(1), device=x.device)[:, None]
        return _take(x, self.rows[:, None] * x.size(1) + groups)

    def join(self, tiles: Tensor) -> Tensor:
        """Joins tiles into rows: the inverse of ``cut``."""
        if self.uniform:
            return tiles.transpose(1, 2).reshape(self.num_rows, tiles.size(1), tiles.size(3))
        groups, tile = tiles.size(1), self.slot // self.length
        offsets = torch.arange(groups, device=tiles.device) * self.length
        return _take(tiles, (self.slot + tile * (groups - 1) * self.length)[:, None] + offsets)


def _take(x: Tensor, rows: Tensor) -> Tensor:
    # Vectorised Jacobians do not support flatten and unflatten.
    taken = x.reshape(-1, x.size(-1)).index_select(0, rows.flatten())
    return taken.reshape(*rows.shape, x.size(-1))
