"""Checks shapes, allocates the results and launches the Triton kernels, without reading a value.

Softmax attention of a few queries runs in ``few_queries.py`` alone. Otherwise torch computes the
logits and their activation, which do not depend on the sets, and ``many_queries.py`` the rest.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from pyg_setpool.ops.attend.gpu import few_queries, many_queries, merge
from pyg_setpool.ops.attend.sums import ACTIVATIONS, Sums, finite_peak, has_few_queries
from pyg_setpool.ops.attend.weights import saturate, times_exp
from pyg_setpool.ops.gpu.jit import count_blocks, start
from pyg_setpool.ops.gpu.tiles import count_tiles
from pyg_setpool.ops.gradients import vjp
from pyg_setpool.ops.precision import uses_tf32, without_autocast
from pyg_setpool.segments import Segments

TILE = 128  # rows that one program sums
SUM = {"TILE": TILE, "ROWS": 16, "SLOTS": 16, "WIDTH": 64, "num_warps": 4, "num_stages": 1}
MERGE = {"TILE": TILE, "TILES": 16, "WIDTH": 32, "num_warps": 1}
WEIGHTS = {"ROWS": 32, "SLOTS": 16, "WIDTH": 32, "num_warps": 4, "num_stages": 1}
ROWS = {"ROWS": 32, "SLOTS": 16, "WIDTH": 64, "num_warps": 4, "num_stages": 1}


def forward(
    keys: Tensor,
    values: Tensor | None,
    query: Tensor,
    offset: Tensor | None,
    weight: Tensor | None,
    ptr: Tensor,
    head_slots: int,
    activation: str,
    divide: bool,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Returns the fields of ``Sums`` as ``[sets, G, K, *]``, and the logits ``[G, N, K]``."""
    source = keys if values is None else values
    check_operands(keys, source, query, weight, len(ptr) - 1)
    (num_rows, groups, width), slots, num_sets = source.shape, query.size(1), len(ptr) - 1
    if _are_few(query, source, activation) and offset is None:
        return few_forward(keys, values, query, weight, ptr, divide)

    with without_autocast(keys):
        logits = torch.bmm(keys.transpose(0, 1), query.mT)
        if offset is not None:
            logits += offset[:, None]
        log_weight = _activate(logits, head_slots, activation)
    tiles, ptr = count_tiles(num_rows, num_sets, TILE), ptr.contiguous()
    if weight is not None:
        log_weight = log_weight + weight.log()[:, None]
    tile_sums, set_sums = _empty_sums(tiles, query, width), _empty_sums(num_sets, query, width)
    modes = int(ACTIVATIONS[activation].divided), int(divide)

    tensors = log_weight, source.contiguous(), ptr, *tile_sums, *set_sums
    sizes = num_rows, num_sets, groups, slots, width
    blocks = groups * count_blocks(slots, SUM["SLOTS"]) * count_blocks(width, SUM["WIDTH"])
    constants = SUM | _precision(keys)
    start(many_queries.sum_tiles, tiles * blocks, *tensors, *sizes, *modes, **constants)
    _merge(tile_sums, set_sums, ptr, *modes)
    return *set_sums, logits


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
    head_slots: int,
    activation: str,
    divide: bool,
    needs_grad_weight: bool,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """Returns the gradients of the keys, values, queries, logits and weights.

    Those that do not exist or are not needed are empty.
    """
    if (grad_total.shape, grad_norm.shape) != (total.shape, norm.shape) or not (
        grad_total.dtype == grad_norm.dtype == total.dtype
    ):
        raise ValueError(f"Expected gradients like the sums, got {grad_total.shape}")
    source = keys if values is None else values
    if _are_few(query, source, activation) and not needs_grad_weight:
        grads, saved = logits.new_empty(logits.shape), (total, norm, peak, logits)
        given = grad_total, None if divide else grad_norm
        input_grads = few_backward(*given, keys, values, query, weight, ptr, saved, grads)
        return *input_grads, grads, keys.new_empty(0)

    source, ptr = source.contiguous(), ptr.contiguous()
    (num_rows, groups, width), slots, num_sets = source.shape, query.size(1), len(ptr) - 1
    norm, peak, grad_total = norm.contiguous(), peak.contiguous(), grad_total.contiguous()
    settings, precision = (num_rows, num_sets, groups, slots, width, int(divide)), _precision(keys)

    def weights_backward(log_weight: Tensor, peak: Tensor) -> Tensor:
        grads, sums = logits.new_empty(logits.shape), (total.contiguous(), norm, peak)
        arguments = log_weight, source, ptr, *sums, grad_total, grad_norm.contiguous()
        programs = count_tiles(num_rows, num_sets, WEIGHTS["ROWS"]) * groups
        programs *= count_blocks(slots, WEIGHTS["SLOTS"])
        start(
            many_queries.weights_backward,
            programs,
            *arguments,
            grads,
            *settings,
            **WEIGHTS,
            **precision,
        )
        return grads

    with without_autocast(keys):
        log_weight, grad_weight = _activate(logits, head_slots, activation), keys.new_empty(0)
        if (
            needs_grad_weight and weight is not None
        ):  # not via log(weight), which has no derivative at 0
            sets = Segments(ptr, None).index_and_position(num_rows)[0]
            exponent = log_weight - finite_peak(peak).transpose(0, 1).index_select(1, sets)
            top = exponent.amax((0, 2))
            grads = weights_backward((exponent - top[:, None]).contiguous(), torch.zeros_like(peak))
            grad_weight = saturate(times_exp(grads.sum((0, 2)), top), weight)
        if weight is not None:
            log_weight = log_weight + weight.log()[:, None]
        grads = weights_backward(log_weight, peak)
        if activation != "softmax":
            (grads,) = vjp(
                lambda z: _activate(z, head_slots, activation), [logits.detach()], [grads]
            )
            grads = grads.detach().contiguous()

        # The kernel gives the keys' gradient only if they are as wide as the values.
        with_keys = keys.size(2) == width
        grad_keys = keys.new_empty(keys.shape if with_keys else 0)
        grad_values = keys.new_empty(0 if values is None else values.shape)
        outputs = grad_keys if with_keys else grad_values, grad_values
        operands = log_weight, query.contiguous(), ptr, norm, peak, grad_total, grads, *outputs
        programs = count_tiles(num_rows, num_sets, ROWS["ROWS"]) * groups
        programs *= count_blocks(width, ROWS["WIDTH"])
        modes = int(values is None or not with_keys), int(with_keys)
        start(
            many_queries.rows_backward, programs, *operands, *settings, *modes, **ROWS, **precision
        )
        if not with_keys:
            grad_keys = torch.bmm(grads, query).transpose(0, 1).contiguous().view(keys.shape)
        return grad_keys, grad_values, torch.bmm(grads.mT, keys.transpose(0, 1)), grads, grad_weight


def few_forward(
    keys: Tensor,
    values: Tensor | None,
    query: Tensor,
    weight: Tensor | None,
    ptr: Tensor,
    divide: bool,
    relu: bool = False,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Like ``forward``, for a few queries."""
    inputs, constants = _few_inputs(keys, values, query, weight, ptr, relu)
    num_sets, width = len(ptr) - 1, constants["WIDTH"]
    tiles = count_tiles(len(keys), num_sets, TILE)
    tile_sums, set_sums = _empty_sums(tiles, query, width), _empty_sums(num_sets, query, width)
    logits = keys.new_empty(1, len(keys), query.size(1))
    outputs = *tile_sums, *set_sums, logits
    start(few_queries.softmax_tiles, tiles, *inputs, *outputs, num_sets, int(divide), **constants)
    _merge(tile_sums, set_sums, ptr.contiguous(), 1, int(divide))
    return *set_sums, logits


def few_backward(
    grad_total: Tensor,
    grad_norm: Tensor | None,
    keys: Tensor,
    values: Tensor | None,
    query: Tensor,
    weight: Tensor | None,
    ptr: Tensor,
    outputs: Sequence[Tensor],
    grad_logits: Tensor | None = None,
    relu: bool = False,
) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the gradients of the keys, values and queries, given ``few_forward``'s ``outputs``.

    ``grad_norm`` is None for divided sums. Fills in ``grad_logits``, if any.
    """
    inputs, constants = _few_inputs(keys, values, query, weight, ptr, relu)
    num_sets = len(ptr) - 1
    tiles = count_tiles(len(keys), num_sets, TILE)
    given = _contiguous(*outputs, grad_total, grad_norm)
    grad_keys, tile_grads = keys.new_empty(keys.shape), query.new_empty(tiles, *query.shape)
    grad_values = keys.new_empty(0 if values is None else values.shape)
    tensors = *inputs, *given, grad_keys, grad_values, tile_grads, grad_logits
    start(few_queries.softmax_tiles_backward, tiles, *tensors, num_sets, **constants)
    return grad_keys, grad_values, tile_grads.sum(0)


def _are_few(query: Tensor, values: Tensor, activation: str) -> bool:
    groups, slots, key_width = query.shape
    widths = key_width, values.size(2)
    return activation == "softmax" and groups == 1 and has_few_queries(slots, widths, query.dtype)


def _few_inputs(
    keys: Tensor,
    values: Tensor | None,
    query: Tensor,
    weight: Tensor | None,
    ptr: Tensor,
    relu: bool,
) -> tuple[list[Tensor | None], dict[str, Any]]:
    """Returns the leading arguments and the constants of both kernels in ``few_queries.py``."""
    sizes = query.size(1), keys.size(2), (keys if values is None else values).size(2)
    slot_block, *blocks = (1 << (size - 1).bit_length() for size in sizes)
    row_bytes = max(blocks) * keys.element_size()
    constants: dict[str, Any] = {
        **dict(zip(("SLOTS", "KEY_WIDTH", "WIDTH"), sizes, strict=True)),
        **dict(zip(("SLOT_BLOCK", "KEY_BLOCK", "BLOCK"), (slot_block, *blocks), strict=True)),
        "RELU": relu,
        "TILE": TILE,
        # As many rows and as few warps as the registers allow: see the test for spills.
        "ROWS": 8 if row_bytes <= 128 else 4 if slot_block * row_bytes <= 2048 else 2,
        "num_warps": min(max(max(slot_block, 2) * row_bytes // 4096, 1), 8),
        "num_stages": 1,
    }
    # Warps that hold copies of a narrow block store them to the same cells of shared memory. With
    # fused multiplications, the copies of a sum would differ by rounding.
    constants["enable_fp_fusion"] = constants["num_warps"] == 1 or min(blocks) >= 256
    log_weight = None if weight is None else weight.log()
    return _contiguous(keys, values, query, log_weight, ptr), constants


def _contiguous(*tensors: Tensor | None) -> list[Tensor | None]:
    return [None if tensor is None else tensor.contiguous() for tensor in tensors]


def _merge(tile_sums: Sums, set_sums: Sums, ptr: Tensor, divided: int, divide: int) -> None:
    num_sets, groups, slots, width = set_sums.total.shape
    programs = num_sets * groups * slots * count_blocks(width, MERGE["WIDTH"])
    settings = groups * slots, width, divided, divide
    start(merge.merge_tiles, programs, *tile_sums, *set_sums, ptr, *settings, **MERGE)


def _activate(logits: Tensor, head_slots: int, activation: str) -> Tensor:
    by_head = logits.reshape(-1, head_slots)
    return ACTIVATIONS[activation].log_weight(by_head).contiguous().view(logits.shape)


def _empty_sums(count: int, query: Tensor, width: int) -> Sums:
    shape = count, *query.shape[:2], width
    return Sums(query.new_empty(shape), query.new_empty(shape[:3]), query.new_empty(shape[:3]))


def _precision(x: Tensor) -> dict[str, str]:
    return {"PRECISION": "tf32" if uses_tf32(x.dtype) else "ieee"}


def check_operands(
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
