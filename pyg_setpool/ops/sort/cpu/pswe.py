"""The kernels of ``sort/pswe.py``. Each works on the rows from ``begin`` up to ``end``."""

from typing import Any

from pyg_setpool.ops.cpu.jit import call_shared, kernel, optimize_for_size
from pyg_setpool.ops.cpu.lanes import gather, reduce_add, transpose
from pyg_setpool.ops.cpu.simd import (
    LANES,
    add,
    advance,
    align,
    as_int32,
    imin,
    line_pointer,
    load,
    load_masked,
    mul,
    store,
    store_masked,
    widen,
    zeros,
)
from pyg_setpool.ops.sort.cpu.kernels import load_columns
from pyg_setpool.ops.sort.cpu.keys import load_keys
from pyg_setpool.ops.sort.cpu.ranking import set_line


@kernel
def argsort(
    matrix: Any, scratch: Any, pitch: int, sort: int, rank: int, order: Any, begin: int, end: int
) -> None:
    """Writes the stable argsort of each row, sorting ``LANES`` rows at a time."""
    optimize_for_size()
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
        total, start = widen(zeros(w)), row * n
        for pos in range(start, start + n, LANES):
            width = imin(LANES, start + n - pos)
            total = add(total, widen(mul(load_masked(w, pos, width), load_masked(r, pos, width))))
        line_pointer(offset)[row] = reduce_add(total)
        for pos in range(start, start + n, LANES):  # now the row is cached
            width = imin(LANES, start + n - pos)
            store_masked(
                target, pos, width, gather(advance(w, start), load_masked(indices, pos, width))
            )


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
        factor, start = line_pointer(grad_offset)[row], row * n
        for pos in range(start, start + n, LANES):
            width = imin(LANES, start + n - pos)
            store_masked(grad_r, pos, width, mul(load_masked(w, pos, width), factor))
            store_masked(grad_w, pos, width, mul(load_masked(r, pos, width), factor))
        for pos in range(start, start + n):  # now the row is cached
            grad_w[start + indices[pos]] += given[pos]
