"""The base class of gated attention, PMA, SSE and UMBC."""

import math
from typing import NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from pyg_setpool._checks import match_dtype
from pyg_setpool.nn.streaming import StreamingPool
from pyg_setpool.nn.utils.layers import has_plain_layers
from pyg_setpool.ops.attend import (
    ACTIVATIONS,
    Heads,
    Sums,
    as_divisor,
    attend,
    attend_partial,
    finalize_sums,
    finite_peak,
    fold_keys,
    log_weights,
    weighted_exp,
    with_finite_gradient,
)
from pyg_setpool.ops.precision import autocast_is_on, total_weight, without_autocast
from pyg_setpool.segments import (
    Segments,
    flatten_sets,
    values_are_readable,
    zero_empty,
)
from pyg_setpool.streaming.checks import (
    Deferred,
    Versions,
    check,
    check_equal,
    nan_unless,
    versions_of,
)
from pyg_setpool.streaming.state import State


class _CachedHeads(NamedTuple):
    noise: Tensor
    parameters: list[Tensor]
    versions: Versions
    heads: Heads


# Kept outside the modules, so that it is neither copied nor pickled with them.
_HEADS_CACHE: WeakKeyDictionary[torch.nn.Module, _CachedHeads] = WeakKeyDictionary()


class AttentionPool(StreamingPool):
    """Attention over each set from queries that all sets share, followed by any readout.

        y = _read_out(attend(_encode(x), _heads(), _keys(x)))

    It streams, since attention depends on a set only through sums over its elements.
    """

    def _encode(self, x: Tensor) -> Tensor:
        """Transforms each element independently."""
        return x

    def _keys(self, x: Tensor) -> Tensor | None:
        """Returns each element's key, for heads that have no projections."""
        return None

    def _heads(self, noise: Tensor) -> Heads:
        """Returns the queries and projections. ``noise`` is the draw for random slots."""
        raise NotImplementedError

    def _read_out(self, pooled: Tensor, mass: Tensor, heads: Heads, noise: Tensor) -> Tensor:
        """Computes ``[sets, out_channels]`` from the result of ``attend``.

        ``mass`` holds the sets' sizes or total weights. Rows of empty sets need only be finite.
        """
        raise NotImplementedError

    def _noise_size(self) -> int:
        """Returns how many random numbers ``_heads`` takes in training mode."""
        return 0

    def _forward(self, x: Tensor, sets: Segments) -> Tensor:
        return self._attend(*self._cast(x, sets))

    def _attend(self, x: Tensor, sets: Segments) -> Tensor:
        noise = self._draw_noise()
        heads = self._heads(noise)
        pooled, mass = attend(self._encode(x), sets, heads, self._keys(x)), total_weight(sets)
        return zero_empty(self._read_out(pooled, mass, heads, noise), mass)

    def _init_state(self, num_sets: int) -> State:
        noise = self._draw_noise()
        # Autocast would cache casts that have no gradient, and use them again in finalize.
        with torch.no_grad(), without_autocast(noise):
            heads = self._heads(noise)
        width = heads.query.size(2) if heads.has_projections else self.in_channels
        total = noise.new_zeros(num_sets, *heads.query.shape[:2], width)
        return State(
            self._signature(),
            self._initial_fingerprint(),
            count=total.new_zeros(num_sets, dtype=torch.long),
            mass=total.new_zeros(num_sets),
            total=total,
            norm=total.new_zeros(total.shape[:3]),
            peak=total.new_full(total.shape[:3], -math.inf),
            noise=noise,
        )

    def update(
        self, state: State, x: Tensor, index: Tensor | None = None, *, weight: Tensor | None = None
    ) -> State:
        state, heads = self._heads_for_update(state)
        chunk = self._parse_chunk(x, index, state.count.size(0), weight)
        rows, sets = flatten_sets(*self._cast(*chunk))
        return state.add(self._sums(rows, sets, heads), sets.sizes, total_weight(sets))

    def _finalize(self, state: State) -> Tensor:
        heads = self._heads(state.noise)
        out = self._read_out(finalize_sums(state.sums, heads), state.mass, heads, state.noise)
        return zero_empty(out, state.mass)

    def attention(
        self,
        x: Tensor,
        index: Tensor | None = None,
        state: State | None = None,
        *,
        ptr: Tensor | None = None,
        weight: Tensor | None = None,
    ) -> Tensor:
        """Returns the attention weights, ``[N, heads, slots]``, in the order of ``x``.

        They include the element's ``weight``, and add up to 1 over a set that is not empty. For
        SSE and ``"slot-sigmoid"`` they add up over the slots instead, to 1 or to that weight. With
        the ``state`` of whole sets, ``x`` may be any chunk of them.
        """
        deferred = [] if state is None else self._check_state(state)
        num_sets = None if state is None else state.count.size(0)
        if ptr is not None and isinstance(x, Tensor) and x.dim() == 2:
            rows, segments = self._cast(*self._parse(x, index, ptr, num_sets, 0, weight))
        else:
            rows, segments = self._cast(*self._parse_chunk(x, index, num_sets, weight))
        if state is not None:
            deferred += check(
                (segments.sizes <= state.count).all(),
                "Expected a state that has seen these elements, but it has seen fewer",
                "Pass the state after its last update()",
            )
        heads = self._heads(self._draw_noise() if state is None else state.noise)
        weight = segments.weight
        exponent = nan_unless(deferred, log_weights(self._encode(rows), heads, self._keys(rows)))
        if ACTIVATIONS[heads.activation].divided:
            sums = self._sums(*flatten_sets(rows, segments), heads) if state is None else state.sums
            sets = segments.ungroup(segments.index_and_position(x.size(0))[0])
            exponent = exponent - finite_peak(sums.peak)[sets]
            weights = exponent.exp() if weight is None else weighted_exp(exponent, weight)
            weights = weights / as_divisor(sums.norm)[sets]
        else:
            weights = exponent.exp() if weight is None else exponent.exp() * weight[:, None, None]
        return weights.to(x.dtype).contiguous()

    def _heads_for_update(self, state: State) -> tuple[State, Heads]:
        """Checks ``state`` and returns it with its heads. Without gradients, both are cached."""
        reusable = (
            isinstance(state, State)
            and not torch.is_grad_enabled()
            and not autocast_is_on(state.noise)
            and values_are_readable(state.noise)
            and has_plain_layers(self)
        )
        cached = _HEADS_CACHE.get(self) if reusable else None
        # The noise identifies the stream: each init_state makes a new tensor, even an empty one.
        if (
            cached
            and cached.noise is state.noise
            and cached.versions == versions_of(cached.parameters)
        ):
            return state, cached.heads

        state = self._check_before_update(state)
        heads, parameters = self._heads(state.noise), list(self._summed_parameters())
        if reusable and not any(parameter.is_inference() for parameter in parameters):
            heads = heads._replace(folded=fold_keys(heads))
            _HEADS_CACHE[self] = _CachedHeads(
                state.noise, parameters, versions_of(parameters), heads
            )
        return state, heads

    def _sums(self, x: Tensor, sets: Segments, heads: Heads) -> Sums:
        return attend_partial(self._encode(x), sets, heads, self._keys(x))

    def _parse(
        self,
        x: Tensor,
        index: Tensor | None,
        ptr: Tensor | None,
        dim_size: int | None,
        dim: int,
        weight: Tensor | None,
    ) -> tuple[Tensor, Segments]:
        # At weight 0, a gradient that fits the pool's dtype may overflow that of `weight`.
        is_dense = isinstance(weight, Tensor) and weight.layout == torch.strided
        if weight is not None and is_dense and weight.is_floating_point():
            weight = with_finite_gradient(weight)
        return super()._parse(x, index, ptr, dim_size, dim, weight)

    def _cast(self, x: Tensor, segments: Segments) -> tuple[Tensor, Segments]:
        """Converts the elements and their weights to the dtypes that the layers take."""
        parameter = self._first_parameter()
        if segments.weight is not None:
            weight = segments.weight.to(torch.promote_types(parameter.dtype, torch.float32))
            segments = Segments(segments.ptr, segments.order, weight)
        return match_dtype(x, parameter), segments

    def _draw_noise(self) -> Tensor:
        parameter = self._first_parameter()
        dtype = torch.promote_types(parameter.dtype, torch.float32)
        size = self._noise_size() * self.training
        with torch.inference_mode(False):  # the state may be used with autograd later
            draw = torch.randn if size > 0 else torch.empty  # vmap refuses even an empty draw
            return draw(size, dtype=dtype, device=parameter.device)

    def _check_mergeable(self, state: State, other: State) -> Deferred:
        return super()._check_mergeable(state, other) + check_equal(
            state.noise,
            other.noise,
            "Expected states that share one draw of random slots, got two draws",
            "Start both from one init_state(), or call eval() first",
        )
