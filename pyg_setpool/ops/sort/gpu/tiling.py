"""The host's side of ``spans.py``: sizes the tiles, and launches kernels on them."""

from typing import Any

import torch
from torch import Tensor

from pyg_setpool.ops.gpu.jit import count_blocks, start
from pyg_setpool.ops.sort.gpu import spans
from pyg_setpool.ops.sort.gpu.sorting import WARP
from pyg_setpool.ops.sort.rules import Rule
from pyg_setpool.ops.sort.weighted.curves import MIN_TILE_ROWS

MAX_TILE_ROWS = 512
# There are up to 4 levels of groups. A program reads at most 2**7 sums of each, 32 channels wide.
GROUP_BITS = 7
# Without a register limit, ptxas picks one and may spill to meet it. ROCm lacks the option.
_OPTIONS = {"num_warps": 1} | ({} if torch.version.hip else {"maxnreg": 255})


class Tiling:
    """Cuts ``values`` ``[C, N]`` into tiles. ``sums_knots`` says that a kernel writes sums per
    knot."""

    def __init__(
        self, values: Tensor, ptr: Tensor, owner: Tensor, knots: int, rule: int, sums_knots: bool
    ) -> None:
        (self.channels, num_rows), self.num_sets = values.shape, ptr.size(0) - 1
        if knots < (min_knots := Rule(rule).min_knots):
            raise ValueError(
                f"Expected at least {min_knots} knots, got {knots}. "
                f"Check the shapes of the parameters"
            )
        if max(num_rows + knots + 2, (knots + 2) * self.channels) >= 2**31:
            raise ValueError(
                f"The kernels count knots in 32 bits, too few for {knots:,} with {num_rows:,} "
                f'elements and {self.channels:,} channels. Use use_backend("torch")'
            )
        # With at least as many rows as knots, up to a limit, the sums per tile and knot are no
        # larger than x. Large sets also get long tiles, which leaves fewer sums to add.
        mean_size = num_rows // max(self.num_sets, 1)
        wanted = max(MIN_TILE_ROWS, knots if sums_knots else 0, mean_size // MAX_TILE_ROWS)
        self.bits = (min(wanted, MAX_TILE_ROWS) - 1).bit_length()
        self.count = count_blocks(num_rows, 2**self.bits)
        self.num_spans = self.count + self.num_sets
        self._levels = [0]  # for each level, log2 of the number of spans in one sum
        while self.count >> self._levels[-1] >= (4 if len(self._levels) == 1 else 1) << GROUP_BITS:
            self._levels.append(self._levels[-1] + GROUP_BITS)
        self._ptr, self._rule = ptr.contiguous(), (knots, rule)
        self._sets = self._ptr, owner.contiguous(), num_rows, self.bits, self.channels

    def start(self, kernel: Any, *arguments: Any, with_rule: bool = True) -> None:
        """Launches ``kernel`` with ``arguments``, then the sets, then the knots and the rule."""
        last = self._rule if with_rule else ()
        programs = self.count * count_blocks(self.channels, WARP.value)
        start(kernel, programs, *arguments, *self._sets, *last, **_OPTIONS)

    def sum_spans(
        self, sums: Tensor, offset: Tensor | None = None, exponent: Tensor | None = None
    ) -> Tensor:
        """Adds up ``sums`` ``[spans, *]`` to ``[sets, *]``."""
        out = sums.new_empty(self.num_sets, *sums.shape[1:])
        vectors, flags = with_flags(sums, offset, exponent)
        width = sums.shape[1:].numel()
        self._start_on_groups(spans.reduce_groups, sums, self._levels[:-1])
        layout = self.bits, GROUP_BITS, self._levels[-1], width
        arguments = sums, self._ptr, *vectors, out, *layout, *flags
        start(spans.sum_spans, self._count_programs(width), *arguments, num_warps=1)
        return out

    def scan_spans(self, sums: Tensor, totals: Tensor) -> None:
        """Turns ``sums`` into exclusive prefix sums within each set, and writes the ``totals``."""
        width = sums.shape[1:].numel()
        self._start_on_groups(spans.reduce_groups, sums, self._levels[:-1])
        arguments = sums, self._ptr, totals, self.bits, GROUP_BITS, self._levels[-1], width
        start(spans.scan_spans, self._count_programs(width), *arguments, num_warps=1)
        self._start_on_groups(spans.broadcast_groups, sums, self._levels[:-1][::-1])

    def _start_on_groups(self, kernel: Any, sums: Tensor, levels: list[int]) -> None:
        width = sums.shape[1:].numel()
        for bits in levels:
            groups = count_blocks(self.count, 2 ** (bits + GROUP_BITS))
            arguments = sums, *self._sets[:2], self.bits, GROUP_BITS, bits, width
            start(kernel, groups * count_blocks(width, WARP.value), *arguments, num_warps=1)

    def _count_programs(self, width: int) -> int:
        return self.num_sets * count_blocks(width, WARP.value)


def channels_last(tensor: Tensor) -> Tensor:
    """Transposes ``[*, C, length]`` to a contiguous ``[*, length, C]``."""
    return tensor.mT.contiguous()


def with_flags(placeholder: Tensor, *vectors: Tensor | None) -> tuple[list[Tensor], list[int]]:
    """Returns optional tensors as pointers and flags, since None would compile another binary."""
    pointers = [placeholder if vector is None else vector.contiguous() for vector in vectors]
    return pointers, [int(vector is not None) for vector in vectors]


def check_shape(tensor: Tensor, shape: tuple[int, ...], like: Tensor, name: str) -> None:
    if tensor.shape != shape or tensor.dtype != like.dtype:
        raise ValueError(
            f"Expected {name} of {like.dtype} {list(shape)}, got {tensor.dtype} "
            f"{list(tensor.shape)}. Check the shapes of the parameters"
        )
