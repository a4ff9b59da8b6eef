"""Checks tensors, allocates the results and launches the Numba kernels."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial, reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pyg_setpool import _compat
from pyg_setpool.ops.attend.sums import Sums, finite_peak
from pyg_setpool.ops.attend.weights import saturate, times_exp
from pyg_setpool.ops.backend import choose_backend, requested_backend
from pyg_setpool.ops.cpu.buffers import as_numpy, empty_like
from pyg_setpool.ops.cpu.threads import count_threads, run_tasks
from pyg_setpool.ops.operators import launcher
from pyg_setpool.segments import values_are_readable


def supports(first: Tensor, *others: Tensor | None) -> bool:
    """Returns whether the kernels can read the tensors, unlike batched gradients or tangents."""
    for x in first, *others:
        if x is not None and not (
            values_are_readable(x) and x.dtype == first.dtype and not _compat.is_lazy(x)
        ):
            return False
    return first.dtype in (torch.float32, torch.float64) and not _compat.in_forward_mode()


def can_run(first: Tensor, *others: Tensor | None) -> bool:
    """Returns whether the kernels support the tensors, and Numba is the backend."""
    return (
        supports(first, *others)
        and requested_backend() != "triton"
        and choose_backend(first.device) == "numba"
    )


def beats_blas(first: Tensor, *others: Tensor | None) -> bool:
    """Returns whether ``matmul`` should multiply these tensors instead of torch.

    MKL is slow on AMD's processors: ``matmul`` is 2.2 times as fast with AVX-512, and 1.2 times
    with AVX2.
    """
    return can_run(first, *others) and _has_mkl_on_amd()


@cache
def _has_mkl_on_amd() -> bool:
    from llvmlite.binding import get_host_cpu_features

    with suppress(RuntimeError):  # LLVM cannot tell on every platform
        return torch.backends.mkl.is_available() and get_host_cpu_features().get("sse4a", False)
    return False


def blocks(cells: int, *tensors: Tensor) -> Any:
    """Splits matrices into matching blocks of rows, with so many cells of the first per thread."""
    length = max(cells * torch.get_num_threads() // tensors[0].size(1), 128)
    if len(tensors[0]) < 2 * length:
        return [tensors]
    return zip(*(tensor.split(length) for tensor in tensors), strict=True)


def weighted_sums(weights: Tensor, values: Tensor, ptr: Tensor) -> Tensor:
    (rows, groups, slots), width = weights.shape, values.size(2)
    # In memory, slots come before groups, which is the order that the pools read.
    out = values.new_empty_strided(
        (len(ptr) - 1, groups, slots, width), (slots * groups * width, width, groups * width, 1)
    )
    return _launch(weights, values, (rows, groups, width), out, (groups, slots, width), ptr)


def set_products(x: Tensor, matrices: Tensor, ptr: Tensor) -> Tensor:
    (rows, groups, width), slots = x.shape, matrices.size(2)
    sizes, out = (groups, slots, width), x.new_empty(rows, groups, slots)
    return _launch(x, matrices, (len(ptr) - 1, *sizes), out, sizes, ptr)


def matmul(a: Tensor, b: Tensor, out: Tensor | None = None, add: bool = False) -> Tensor:
    """Returns ``a @ b`` for supported matrices. It is written or added to a contiguous ``out``."""
    (rows, depth), columns = a.shape, b.size(1)
    out = _empty(a, rows, columns) if out is None else out
    if len(b) != depth or out.shape != (rows, columns):
        return out.addmm_(a, b)  # which raises
    b = b if 1 in b.stride() else b.contiguous()
    product, steps = _product(a), (*a.stride(), *b.stride(), columns)
    threads = count_threads(a.numel() + b.numel() + out.numel())
    # The threads share out the rows, or if those are fewer the terms, which they sum separately.
    outs = [out, *(_empty(a, rows, columns) for _ in range(1, threads) if rows < depth)]

    def task(i: int) -> None:
        begin, end = (max(rows, depth) * j // threads for j in (i, i + 1))
        left, right, skip = a.data_ptr(), b.data_ptr(), begin * a.itemsize
        if rows < depth:
            starts = left + skip * steps[1], right + skip * steps[2], outs[i].data_ptr()
            product(*starts, rows, end - begin, columns, *steps, add and i == 0)
        else:
            starts = left + skip * steps[0], right, out.data_ptr() + skip * columns
            product(*starts, end - begin, depth, columns, *steps, add)

    run_tasks(task, threads)
    return reduce(Tensor.add_, outs)


def softmax_sums(
    keys: Tensor, values: Any, query: Tensor, weight: Any, ptr: Tensor, divide: bool
) -> Sums:
    """Returns ``reference.attention_sums`` for softmax. ``ptr`` must have been checked."""
    inputs, cuts = _softmax_inputs(keys, values, query, weight, ptr)
    (groups, slots, _), width, bounds = query.shape, inputs[2].shape[2], inputs[-1]
    # A thread that starts inside a set sums into a spare set, which is merged afterwards.
    num_sets, count = len(bounds) - 1, len(bounds) + len(cuts) - 3
    rows = _empty(keys, count * slots, groups, width).numpy()
    total = rows.reshape(count, slots, groups, width).swapaxes(1, 2)
    total[:num_sets][bounds[1:] == bounds[:-1]] = 0
    norm = np.zeros(total.shape[:3], total.dtype)
    peak = np.full_like(norm, np.finfo(norm.dtype).min)
    kernel = partial(_kernels().softmax_sums, *inputs, rows, norm, peak)
    run_tasks(lambda i: kernel(cuts[i], cuts[i + 1], num_sets + i - 1), len(cuts) - 1)
    peak[norm == 0] = -np.inf

    def select(sets: Any) -> Sums:
        return Sums(*(torch.from_numpy(array[sets]) for array in (total, norm, peak)))

    for spare, cut in enumerate(cuts[1:-1], num_sets):
        if bounds[s := bounds.searchsorted(cut, "right") - 1] < cut:
            total[s], norm[s], peak[s] = map(_array, select(s).merge(select(spare)))
    sums = select(slice(num_sets))
    if divide:
        sums.total.div_(sums.norm.clamp(min=1)[..., None])  # 0 if empty, else >= 1
    return sums


def softmax_sums_backward(
    grad_total: Tensor, grad_norm: Tensor, saved: Sequence[Any], of_weight: bool
) -> tuple[Tensor | None, ...]:
    """Returns the gradients of the keys, values, query and, with ``of_weight``, the weight.

    ``saved`` holds the tensors given to ``softmax_sums``, the mean or None, the norm and the peak.
    """
    keys, values, query, weight, ptr, mean, norm, peak = saved
    inputs, cuts = _softmax_inputs(keys, values, query, weight, ptr)
    totals = grad_total[:0] if mean is None else mean, grad_total
    sums = *(x.transpose(1, 2).flatten(0, 1) for x in totals), norm, finite_peak(peak), grad_norm
    grad_keys, grad_values = empty_like(keys), None if values is None else empty_like(values)
    arrays = map(_array, (*sums, grad_keys, grad_keys if grad_values is None else grad_values))
    by_thread = np.zeros((len(cuts) - 1, *inputs[3].shape), inputs[3].dtype)
    terms = np.zeros((2, len(keys) * of_weight), by_thread.dtype)
    terms[1] = np.finfo(terms.dtype).min
    kernel = partial(_kernels().softmax_sums_backward, *inputs, *arrays, terms)
    run_tasks(lambda i: kernel(by_thread[i], cuts[i], cuts[i + 1]), len(by_thread))
    grad_weight = saturate(times_exp(*torch.from_numpy(terms)), weight) if of_weight else None
    return grad_keys, grad_values, torch.from_numpy(by_thread).sum(0).transpose(0, 1), grad_weight


def _softmax_inputs(
    keys: Tensor, values: Tensor | None, query: Tensor, weight: Tensor | None, ptr: Tensor
) -> tuple[list[Any], list[int]]:
    """Returns the first arguments of both kernels, and the rows that divide the threads."""
    values, rows = keys if values is None else values, len(keys)
    log_weight = keys.new_zeros(rows) if weight is None else weight.log().to(keys.dtype)
    queries = as_numpy(query.transpose(0, 1))
    arrays = _array(keys), _array(values), queries, _array(log_weight), _array(ptr.long())
    work = (keys.numel() + values.numel()) * (1 + query.size(1) // 32)
    threads = min(count_threads(work), max(rows, 1))  # each must write its spare set
    return [_product(keys).address, *arrays], [rows * i // threads for i in range(threads + 1)]


def _array(tensor: Tensor) -> np.ndarray:
    return _compat.in_memory(tensor).numpy(force=True)


def _empty(like: Tensor, *shape: int) -> Tensor:
    return empty_like(like.new_empty_strided(shape, [0] * len(shape)))


def _product(x: Tensor) -> Any:
    return launcher("attend", "numba", "matmul").compiled(x.itemsize)


def _launch(
    a: Tensor, b: Tensor, shape: tuple[int, ...], out: Tensor, sizes: tuple[int, ...], ptr: Tensor
) -> Tensor:
    """Runs ``multiply_sets``. ``shape`` is the expected shape of ``b``."""
    bounds = np.ascontiguousarray(ptr.numpy(), np.int64)
    if b.shape != shape or bounds[0] != 0 or bounds[-1] != len(a) or (np.diff(bounds) < 0).any():
        raise ValueError(
            f"Expected an operand {list(shape)} and a ptr that rises from 0 to {len(a)}, got "
            f"{list(b.shape)} and {ptr}. Check ptr and the shapes of the parameters"
        )
    if out.numel() == 0 or a.numel() == 0:
        return out.zero_()
    if b.stride(-1) != 1 and (b.dim() == 3 or b.stride(2) != 1):
        b = b.contiguous()
    # One type of array, whatever the layout, so that the kernel compiles once for each dtype.
    starts = [as_numpy(tensor.detach().as_strided((1,), (1,))) for tensor in (a, b, out)]
    steps = tuple((*tensor.stride(), 0)[:4] for tensor in (a, b, out))
    kernel = partial(
        _kernels().multiply_sets, _product(a).address, *starts, steps, sizes, bounds, b.dim() == 3
    )
    _run_on_threads(kernel, bounds, a.numel() + b.numel() + out.numel())
    return out


def _run_on_threads(kernel: Callable[[int, int], None], bounds: np.ndarray, work: int) -> None:
    """Gives each thread a range of sets, with about the same number of rows."""
    threads = min(count_threads(work), len(bounds) - 1)
    inner = (
        bounds.searchsorted(np.arange(1, threads) * bounds[-1] // threads) if threads > 1 else []
    )
    cuts = [0, *map(int, inner), len(bounds) - 1]
    run_tasks(lambda i: kernel(cuts[i], cuts[i + 1]), threads)


def _kernels() -> Any:
    return launcher("attend", "numba", "kernels")
