"""The attend primitive: per set, attention-weighted sums of rows and their normalisers.

All functions take rows that are grouped by set. The elements' weights multiply the attention
weights.

On the CPU, softmax runs in one kernel per pass, as in FlashAttention. The other activations, DiffEM
and the second block of ``ISAB`` use the two products of ``products.py``. On CUDA, a program sums a
tile of one set, and the tiles of larger sets are merged, as in flash-decoding.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from pyg_setpool.ops.attend import autograd, reference
from pyg_setpool.ops.attend.cpu import launch
from pyg_setpool.ops.attend.cpu.linear import linear
from pyg_setpool.ops.attend.cpu.softmax import Softmax
from pyg_setpool.ops.attend.gate import gated_tanh
from pyg_setpool.ops.attend.pma import attend_seeds, can_attend_seeds
from pyg_setpool.ops.attend.products import set_products, weighted_sums
from pyg_setpool.ops.attend.self_attention import attend_within
from pyg_setpool.ops.attend.sums import ACTIVATIONS, Sums, finite_peak
from pyg_setpool.ops.attend.tiles import Tiles, planned_shape
from pyg_setpool.ops.attend.weights import weighted_exp, with_finite_gradient
from pyg_setpool.ops.backend import uses_triton
from pyg_setpool.ops.precision import as_divisor, upcast, without_autocast
from pyg_setpool.segments import Segments

__all__ = [
    "ACTIVATIONS",
    "Heads",
    "Sums",
    "Tiles",
    "as_divisor",
    "attend",
    "attend_partial",
    "attend_seeds",
    "attend_within",
    "can_attend_seeds",
    "finalize_sums",
    "finite_peak",
    "fold_keys",
    "gated_tanh",
    "linear",
    "log_weights",
    "planned_shape",
    "set_products",
    "weighted_exp",
    "weighted_sums",
    "with_finite_gradient",
]


class Heads(NamedTuple):
    """Queries that all sets share, and the projections of elements to keys and values.

    Without projections, every head uses the elements as values, and the caller passes ``keys``
    ``[N, head width]``. Their products with the queries go to softmax unscaled.
    """

    query: Tensor  # [heads, slots, head width]
    key_weight: Tensor | None = None  # [heads * head width, C]
    value_weight: Tensor | None = None
    key_bias: Tensor | None = None  # [heads * head width]
    value_bias: Tensor | None = None
    activation: str = "softmax"
    folded: Tensor | None = None  # a cached fold_keys(self), for heads that are used many times
    # Replaces the weights and biases. Returns the keys and values, [N, heads * head width] each.
    project: Callable[[Tensor], Sequence[Tensor]] | None = None

    @property
    def has_projections(self) -> bool:
        return self.value_weight is not None or self.project is not None


def attend(x: Tensor, segments: Segments, heads: Heads, keys: Tensor | None = None) -> Tensor:
    """Computes each slot's attention over each set of ``x`` ``[N, C]``, in at least float32.

    Returns ``[sets, heads, slots, value width]``. The rows of empty sets are finite but
    meaningless.
    """
    return _attend(x, segments, heads, keys, ACTIVATIONS[heads.activation].divided).total


def attend_partial(x: Tensor, segments: Segments, heads: Heads, keys: Tensor | None = None) -> Sums:
    """Like ``attend``, but returns undivided ``Sums``, which can be merged with further chunks."""
    return _attend(x, segments, heads, keys, divide=False)


def finalize_sums(sums: Sums, heads: Heads) -> Tensor:
    """Returns the result of ``attend`` from merged ``Sums``."""
    return sums.mean() if ACTIVATIONS[heads.activation].divided else sums.total


def _attend(x: Tensor, segments: Segments, heads: Heads, keys: Tensor | None, divide: bool) -> Sums:
    (count, slots, width), channels = heads.query.shape, x.size(1)
    num_rows, num_sets = planned_shape(x.size(0), segments.num_sets)
    value_weight, value_bias = heads.value_weight, heads.value_bias
    if heads.project is not None:
        keys, values = (upcast(part).unflatten(1, (count, width)) for part in heads.project(x))
        with without_autocast(x):
            return _sums(keys, values, _scaled_query(heads), segments, heads, divide)
    if value_weight is None:
        with without_autocast(x):
            keys, query = _keys_and_query(x, heads, keys)
            return _sums(keys, upcast(x).unsqueeze(1), query, segments, heads, divide)

    # The queries are the same for all sets. So the key projection can be folded into them, and the
    # values projected after pooling. Each is done if it needs fewer multiplications per head than:
    direct = num_rows * width * (channels + slots)
    if direct <= slots * channels * (num_rows + num_sets * width):
        values = upcast(linear(x, value_weight, value_bias)).unflatten(1, (count, width))
        with without_autocast(x):
            if direct <= slots * (channels * (num_rows + width) + num_rows * slots):
                keys, query = _keys_and_query(x, heads, keys)
            else:  # the logits serve as keys
                keys = linear(upcast(x), fold_keys(heads)[0]).unflatten(1, (count, slots))
                query = torch.eye(slots, dtype=keys.dtype, device=x.device).repeat(count, 1, 1)
            return _sums(keys, values, query, segments, heads, divide)

    with without_autocast(x):
        query = fold_keys(heads)
        pooled, norm, peak = _sums(upcast(x).unsqueeze(1), None, query, segments, heads, divide)
        total = (
            pooled.transpose(0, 1).flatten(1, 2)
            @ upcast(value_weight).view(count, width, channels).mT
        )
        total = total.unflatten(1, (segments.num_sets, slots)).transpose(0, 1)
        if value_bias is not None:
            total = total + (1 if divide else norm[..., None]) * value_bias.view(count, 1, width)
        return Sums(total, norm, peak)


def fold_keys(heads: Heads) -> Tensor:
    """Returns the queries times the key projection, ``[1, heads * slots, C]``."""
    if heads.folded is not None:
        return heads.folded
    count, _, width = heads.query.shape
    with without_autocast(heads.query):
        if heads.key_weight is None:
            return upcast(heads.query).flatten(0, 1)[None]
        key_weight = upcast(heads.key_weight).unflatten(0, (count, width))
        return (_scaled_query(heads) @ key_weight).flatten(0, 1)[None]


def log_weights(x: Tensor, heads: Heads, keys: Tensor | None = None) -> Tensor:
    """Returns the log attention weights ``[N, heads, slots]``, without the elements' weights.

    They are on the scale of ``Sums.peak``.
    """
    with without_autocast(x):
        logits = _logits(*_keys_and_query(x, heads, keys), heads)
    return ACTIVATIONS[heads.activation].log_weight(logits)


def _keys_and_query(x: Tensor, heads: Heads, keys: Tensor | None) -> tuple[Tensor, Tensor]:
    """Returns both in at least float32, so that folding the keys does not change the logits."""
    if heads.project is not None:
        keys = upcast(heads.project(x)[0])
    elif heads.key_weight is not None:
        keys = linear(upcast(x), upcast(heads.key_weight))
    else:
        return upcast(x if keys is None else keys).unsqueeze(1), fold_keys(heads)
    count, _, width = heads.query.shape
    return keys.unflatten(1, (count, width)), _scaled_query(heads)


def _scaled_query(heads: Heads) -> Tensor:
    return upcast(heads.query) / math.sqrt(heads.query.size(2))


def _logits(keys: Tensor, query: Tensor, heads: Heads) -> Tensor:
    logits = reference.compute_logits(keys, query).reshape(keys.size(0), *heads.query.shape[:2])
    offset = _offset(heads)
    return logits if offset is None else logits + offset


def _offset(heads: Heads) -> Tensor | None:
    """Returns what the key bias adds to the logits, ``[heads, slots]``. Softmax cancels it."""
    count, _, width = heads.query.shape
    if heads.key_bias is None or heads.activation == "softmax":
        return None
    return (_scaled_query(heads) * heads.key_bias.view(count, 1, width)).sum(2)


def _sums(
    keys: Tensor,
    values: Tensor | None,
    query: Tensor,
    segments: Segments,
    heads: Heads,
    divide: bool,
) -> Sums:
    """Computes the ``Sums`` with the backend that suits the input."""
    shape, weight = (segments.num_sets, *heads.query.shape[:2]), segments.weight
    source = keys if values is None else values
    if uses_triton(keys, "attend"):
        offset = _offset(heads)
        offset = None if offset is None else offset.reshape(query.shape[:2])
        settings = shape[2], heads.activation, divide
        sums = autograd.attention_sums(keys, values, query, offset, weight, segments.ptr, *settings)
    elif heads.activation == "softmax" and launch.can_run(keys, source, query):
        softmax = Softmax.apply if torch.is_grad_enabled() else launch.softmax_sums
        sums = Sums(*softmax(keys, values, query, weight, segments.ptr, divide))
    else:
        tiles, activation = Tiles(segments, keys.size(0)), ACTIVATIONS[heads.activation]
        logits = _logits(keys, query, heads)
        sums = reference.sums_from_logits(logits, source, weight, tiles, activation)
        return Sums(sums.mean(), sums.norm, sums.peak) if divide else sums
    total, norm, peak = sums
    return Sums(total.view(*shape, total.size(3)), norm.view(shape), peak.view(shape))
