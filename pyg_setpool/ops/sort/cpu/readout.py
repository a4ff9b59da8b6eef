"""The kernels for PSWE's reference, whose rows are sorted. A block is a line's width of rows."""

from typing import Any

from pyg_setpool.ops.native.jit import as_written, call, kernel
from pyg_setpool.ops.native.simd import LANES, align, as_integers, least, line_pointer, log2, shift
from pyg_setpool.ops.native.transpose import transpose
from pyg_setpool.ops.sort.cpu.kernels import load_columns


@kernel
def argsort(
    matrix: Any, scratch: Any, pitch: int, sort: int, rank: int, order: Any, begin: int, end: int
) -> None:
    n, planes = matrix.shape[1], align(line_pointer(scratch))
    for top in range(begin, end, LANES):
        width, target = least(LANES, end - top), shift(line_pointer(order), top * n)
        load_columns(shift(line_pointer(matrix), top * n), n, width, planes)
        call(rank, (planes, pitch, sort, width, n, 0))
        transpose(as_integers(shift(planes, 2 * pitch)), LANES, target, n, n, width)
        for at in range(width * n):
            target[at] >>= log2(LANES)


@kernel
def split(
    weight: Any, reference: Any, order: Any, offset: Any, ordered: Any, begin: int, end: int
) -> None:
    as_written()
    n, w, r = weight.shape[1], line_pointer(weight), line_pointer(reference)
    places, target = line_pointer(order), line_pointer(ordered)
    for row in range(begin, end):
        total = 0.0
        for at in range(row * n, (row + 1) * n):
            total += w[at] * r[at]
            target[at] = w[row * n + places[at]]
        line_pointer(offset)[row] = total


@kernel
def pull_split(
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
    as_written()
    n, w, r = weight.shape[1], line_pointer(weight), line_pointer(reference)
    places, given = line_pointer(order), line_pointer(grad_ordered)
    of_w, of_r = line_pointer(grad_weight), line_pointer(grad_reference)
    for row in range(begin, end):
        factor = line_pointer(grad_offset)[row]
        for at in range(row * n, (row + 1) * n):
            origin = row * n + places[at]
            of_w[origin], of_r[at] = given[at] + factor * r[origin], factor * w[at]
