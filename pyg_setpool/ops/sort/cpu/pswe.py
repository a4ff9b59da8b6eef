"""The kernels of ``sort/pswe.py``. Each works on the rows from ``begin`` up to ``end``."""

from typing import Any

from pyg_setpool.ops.cpu.jit import call_shared, kernel, optimize_for_size
from pyg_setpool.ops.cpu.lanes import transpose
from pyg_setpool.ops.cpu.simd import (
    LANES,
    advance,
    align,
    as_int32,
    imin,
    line_pointer,
    load,
    store,
)
from pyg_setpool.ops.sort.cpu.kernels import load_columns
from pyg_setpool.ops.sort.cpu.keys import load_keys
from pyg_setpool.ops.sort.cpu.ranking import set_line


@kernel
def argsort(
    matrix: Any, scratch: Any, pitch: int, sort: int, rank: int, order: Any, begin: int, end: int
) -> None:
    """Writes the stable argsort of each row, sorting ``LANES`` rows at a time."""
    n, planes = matrix.shape[1], align(line_pointer(scratch))
    for top in range(begin, end, LANES):
        width, target = imin(LANES, end - top), advance(line_pointer(order), top * n)
        load_columns(advance(line_pointer(matrix), top * n), n, width, planes)
        for j in range(n):
            set_line(planes, pitch, j, load(planes, j * LANES), 0)
        call_shared(rank, (planes, pitch, sort, width, n, 0))
        for j in range(n):
            store(as_int32(planes), j * LANES, load_keys(planes, pitch, j)[1])
        transpose(as_int32(planes), LANES, target, n, n, width)


@kernel
def split(
    weight: Any, reference: Any, order: Any, offset: Any, ordered: Any, begin: int, end: int
) -> None:
    """Writes the offset, and the weights in sorted order."""
    optimize_for_size()
    n, w, r = weight.shape[1], line_pointer(weight), line_pointer(reference)
    indices, target = line_pointer(order), line_pointer(ordered)
    for row in range(begin, end):
        total = 0.0
        for pos in range(row * n, (row + 1) * n):
            total += w[pos] * r[pos]
            target[pos] = w[row * n + indices[pos]]
        line_pointer(offset)[row] = total


@kernel
def split_backward(
    weight: Any,
    reference: Any,
    order: Any,
    grad_offset: Any,
    grad_ordered: Any,
    grad_weight: Any,
    grad_reference: Any,
    begin: int,
    end: int,
) -> None:
    optimize_for_size()
    n, w, r = weight.shape[1], line_pointer(weight), line_pointer(reference)
    indices, given = line_pointer(order), line_pointer(grad_ordered)
    grad_w, grad_r = line_pointer(grad_weight), line_pointer(grad_reference)
    for row in range(begin, end):
        factor = line_pointer(grad_offset)[row]
        for pos in range(row * n, (row + 1) * n):
            origin = row * n + indices[pos]
            grad_w[origin], grad_r[pos] = given[pos] + factor * r[origin], factor * w[pos]
