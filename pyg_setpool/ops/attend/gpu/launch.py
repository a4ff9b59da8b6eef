"""Checks shapes, allocates the results and starts the kernels. It reads no value.

The logits and their activation do not depend on the sets. They are a dense matrix product and an
element-wise or row-wise function, which torch's own kernels do best. The elements' weights join
them there, as logarithms.
"""

import torch
from torch import Tensor

from pyg_setpool.ops.attend.gpu import kernels
from pyg_setpool.ops.attend.sums import ACTIVATIONS, finite_peak
from pyg_setpool.ops.attend.weights import saturate, times_exp
from pyg_setpool.ops.gpu.jit import count_blocks, start
from pyg_setpool.ops.gpu.tiles import count_tiles
from pyg_setpool.ops.gradients import pull_back
from pyg_setpool.ops.precision import takes_tf32, without_autocast
from pyg_setpool.segments import Segments

TILE = 128  # rows whose sums one program takes
SUM = {"TILE": TILE, "ROWS": 16, "SLOTS": 16, "WIDTH": 64, "num_warps": 4, "num_stages": 1}
MERGE = {"TILE": TILE, "PARTS": 4, "CELLS": 128, "num_warps": 4}
WEIGHTS = {"ROWS": 32, "SLOTS": 16, "WIDTH": 32, "num_warps": 4, "num_stages": 1}
ROWS = {"ROWS": 32, "SLOTS": 16, "WIDTH": 64, "num_warps": 4, "num_stages": 1}


def forward(
    keys: Tensor,
    values: Tensor | None,
    query: Tensor,
    offset: Tensor | None,
    weight: Tensor | None,
    ptr: Tensor,
    slots_a_head: int,
    activation: str,
    divide: bool,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The parts of ``Sums`` as ``[sets, G, K, *]``, and the logits ``[G, N, K]``."""
    values = keys if values is None else values
    _check(keys, values, query, weight, len(ptr) - 1)
    (num_rows, groups, width), slots, num_sets = values.shape, query.size(1), len(ptr) - 1
    with without_autocast(keys):
        logits = torch.bmm(keys.transpose(0, 1), query.mT)
        if offset is not None:
            logits += offset[:, None]
        log_weight = _activate(logits, slots_a_head, activation)
    tiles, ptr = count_tiles(num_rows, num_sets, TILE), ptr.contiguous()
    if weight is not None:
        log_weight = log_weight + weight.log()[:, None]
    of_tiles = (
        query.new_empty(tiles, groups, slots, width),
        *query.new_empty(2, tiles, groups, slots).unbind(),
    )
    of_sets = _empty_sums(num_sets, query, width)
    divided = int(ACTIVATIONS[activation].divided)

    arguments = log_weight, values.contiguous(), ptr, *of_tiles
    sizes = num_rows, num_sets, groups, slots, width
    blocks = groups * count_blocks(slots, SUM["SLOTS"]) * count_blocks(width, SUM["WIDTH"])
    start(kernels.sum_tiles, tiles * blocks, *arguments, *sizes, divided, **SUM, **_precision(keys))
    programs = num_sets * count_blocks(groups * slots * width, MERGE["CELLS"])
    settings = groups * slots, width, divided, int(divide)
    start(kernels.merge_tiles, programs, *of_tiles, ptr, *of_sets, *settings, **MERGE)
    return *of_sets, logits


def backward(
    grad_total: Tensor,
    grad_norm: Tensor,
    keys: Tensor,
    values: Tensor | None,
    query: Tensor,
    weight: Tensor | None,
    ptr: Tensor,
    total: Tensor,
    norm: Tensor,
    peak: Tensor,
    logits: Tensor,
    slots_a_head: int,
    activation: str,
    divide: bool,
    of_weight: bool,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """The gradients of the keys, values, queries, logits and, if ``of_weight``, of the weights.
    Those that there are not are empty."""
    if (grad_total.shape, grad_norm.shape) != (total.shape, norm.shape) or not (
        grad_total.dtype == grad_norm.dtype == total.dtype
    ):
        raise ValueError(f"Expected gradients like the sums, got {grad_total.shape}")
    source, ptr = (keys if values is None else values).contiguous(), ptr.contiguous()
    (num_rows, groups, width), slots, num_sets = source.shape, query.size(1), len(ptr) - 1
    norm, peak, grad_total = norm.contiguous(), peak.contiguous(), grad_total.contiguous()
    settings, precision = (num_rows, num_sets, groups, slots, width, int(divide)), _precision(keys)

    def pull_weights(log_weight: Tensor, peak: Tensor) -> Tensor:
        grads, sums = logits.new_empty(logits.shape), (total.contiguous(), norm, peak)
        arguments = log_weight, source, ptr, *sums, grad_total, grad_norm.contiguous()
        programs = count_tiles(num_rows, num_sets, WEIGHTS["ROWS"]) * groups
        programs *= count_blocks(slots, WEIGHTS["SLOTS"])
        start(kernels.pull_weights, programs, *arguments, grads, *settings, **WEIGHTS, **precision)
        return grads

    with without_autocast(keys):
        log_weight, grad_weight = _activate(logits, slots_a_head, activation), keys.new_empty(0)
        if of_weight and weight is not None:  # not through log, which has no derivative at 0
            sets = Segments(ptr, None).locate(num_rows)[0]
            exponent = log_weight - finite_peak(peak).transpose(0, 1).index_select(1, sets)
            top = exponent.amax((0, 2))
            grads = pull_weights((exponent - top[:, None]).contiguous(), torch.zeros_like(peak))
            grad_weight = saturate(times_exp(grads.sum((0, 2)), top), weight)
        if weight is not None:
            log_weight = log_weight + weight.log()[:, None]
        grads = pull_weights(log_weight, peak)
        if activation != "softmax":
            (grads,) = pull_back(
                lambda z: _activate(z, slots_a_head, activation), [logits.detach()], [grads]
            )
            grads = grads.detach().contiguous()

        # The kernel gives the keys' gradient only if they are as wide as the values.
        keyed = keys.size(2) == width
        grad_keys = keys.new_empty(keys.shape if keyed else 0)
        grad_values = keys.new_empty(0 if values is None else values.shape)
        outputs = grad_keys if keyed else grad_values, grad_values
        operands = log_weight, query.contiguous(), ptr, norm, peak, grad_total, grads, *outputs
        programs = count_tiles(num_rows, num_sets, ROWS["ROWS"]) * groups
        programs *= count_blocks(width, ROWS["WIDTH"])
        modes = int(values is None or not keyed), int(keyed)
        start(kernels.pull_rows, programs, *operands, *settings, *modes, **ROWS, **precision)
        if not keyed:
            grad_keys = torch.bmm(grads, query).transpose(0, 1).contiguous().view(keys.shape)
        return grad_keys, grad_values, torch.bmm(grads.mT, keys.transpose(0, 1)), grads, grad_weight


def _activate(logits: Tensor, slots_a_head: int, activation: str) -> Tensor:
    by_head = logits.reshape(-1, slots_a_head)
    return ACTIVATIONS[activation].log_weight(by_head).contiguous().view(logits.shape)


def _empty_sums(count: int, query: Tensor, width: int) -> tuple[Tensor, Tensor, Tensor]:
    shape = count, *query.shape[:2], width
    return query.new_empty(shape), query.new_empty(shape[:3]), query.new_empty(shape[:3])


def _precision(x: Tensor) -> dict[str, str]:
    return {"PRECISION": "tf32" if takes_tf32(x.dtype) else "ieee"}


def _check(
    keys: Tensor, values: Tensor, query: Tensor, weight: Tensor | None, num_sets: int
) -> None:
    if not (
        keys.dtype == values.dtype == query.dtype
        and keys.dtype in (torch.float32, torch.float64)
        and keys.dim() == values.dim() == query.dim() == 3
        and keys.shape[:2] == values.shape[:2]
        and keys.shape[1:] == query.shape[::2]
    ):
        shapes = ", ".join(f"{t.dtype} {list(t.shape)}" for t in (keys, values, query))
        raise ValueError(
            f"Expected keys [N, G, D], values [N, G, *] and queries [G, K, D] of one dtype, got "
            f"{shapes}. Check the shapes of the parameters"
        )
    if weight is not None and (weight.dtype, weight.shape) != (keys.dtype, keys.shape[:1]):
        raise ValueError(
            f"Expected {len(keys)} weights in {keys.dtype}, got {list(weight.shape)} in "
            f"{weight.dtype}. Pass one for each element, in the dtype of the keys"
        )
    groups, slots, width = *query.shape[:2], max(keys.size(2), values.size(2))
    if (
        max(len(keys) + num_sets, groups * slots * width, TILE * max(groups, slots, width) * groups)
        >= 2**31
    ):
        raise ValueError(
            f"The kernels count elements, sets and the queries' entries in 32 bits, got "
            f'{len(keys):,}, {num_sets:,} and {list(query.shape)}. Use use_backend("torch")'
        )
