"""What PMA, SSE, UMBC and gated attention share: attention, at once or as a stream."""

import math
from typing import NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from pyg_setpool._checks import check_count, check_input, match_dtype
from pyg_setpool.nn.layers import has_plain_layers
from pyg_setpool.nn.lazy import LazyWidth
from pyg_setpool.ops.attend import (
    ACTIVATIONS,
    Heads,
    Sums,
    as_divisor,
    attend,
    attend_in_part,
    complete,
    finite_peak,
    fold,
    log_weights,
    weighted_exp,
    with_finite_gradient,
)
from pyg_setpool.ops.groups import in_groups, is_large
from pyg_setpool.ops.precision import autocast_is_on, mass_of, without_autocast
from pyg_setpool.segments import (
    Segments,
    flatten_sets,
    parse_sets,
    restore_layout,
    unflatten_sets,
    values_are_readable,
    zero_empty,
)
from pyg_setpool.streaming.checks import Stamps, Unread, check, check_equal, nan_unless, stamps_of
from pyg_setpool.streaming.pool import StreamingPool
from pyg_setpool.streaming.state import State


class _Stream(NamedTuple):
    noise: Tensor
    parameters: list[Tensor]
    stamps: Stamps
    heads: Heads


# Kept outside the modules, so that it is neither copied nor pickled with them.
_LAST_STREAM: WeakKeyDictionary[torch.nn.Module, _Stream] = WeakKeyDictionary()


class StreamingAggregation(LazyWidth, StreamingPool):
    """Attention of shared queries over each set, followed by anything at all.

    Subclasses give the queries and what follows. Their result is mini-batch consistent, because
    all that it knows of a set is a sum over the elements.
    """

    def _encode(self, x: Tensor) -> Tensor:
        """Maps each element by itself."""
        return x

    def _keys(self, x: Tensor) -> Tensor | None:
        """Each element's key, for heads without projections."""
        return None

    def _heads(self, noise: Tensor) -> Heads:
        raise NotImplementedError

    def _read_out(self, pooled: Tensor, mass: Tensor, heads: Heads, noise: Tensor) -> Tensor:
        """``[sets, out_channels]`` from ``attend``'s result and the sets' sizes or total weights.
        Empty sets need only stay finite."""
        raise NotImplementedError

    def _reads_sets_together(self) -> bool:
        """Whether ``_read_out`` must see the whole batch in one call."""
        return False

    def _noise_size(self) -> int:
        return 0

    def forward(
        self,
        x: Tensor,
        index: Tensor | None = None,
        ptr: Tensor | None = None,
        dim_size: int | None = None,
        dim: int = -2,
        *,
        weight: Tensor | None = None,
    ) -> Tensor:
        x, segments = parse_sets(x, index, ptr, dim_size, dim, _guarded(weight))
        out = self._pool_sets(*flatten_sets(*self._checked(x, segments)))
        return restore_layout(unflatten_sets(out, x, segments), x, dim)

    def _pool_sets(self, rows: Tensor, sets: Segments) -> Tensor:
        """``[sets, out_channels]`` from rows that are grouped by set."""
        noise = self._draw_noise()
        heads = self._heads(noise)

        def pool(rows: Tensor, sets: Segments) -> Tensor:
            pooled, mass = attend(self._encode(rows), sets, heads, self._keys(rows)), mass_of(sets)
            out = self._read_out(pooled, mass, heads, noise)
            # Autograd may have saved `out`, and callers may write to the result.
            return zero_empty(out, mass) if torch.is_grad_enabled() or sets.may_have_empty else out

        split = is_large(rows) and not self._reads_sets_together() and has_plain_layers(self)
        return in_groups(pool, rows, sets) if split else pool(rows, sets)

    def init_state(self, dim_size: int = 1) -> State:
        self._require_width()
        dim_size = check_count("dim_size", dim_size, least=0)
        noise = self._draw_noise()
        # Autocast would cache casts that have no gradient, and use them again in finalize.
        with torch.no_grad(), without_autocast(noise):
            heads = self._heads(noise)
        width = heads.query.size(2) if heads.has_projections else self.in_channels
        total = noise.new_zeros(dim_size, *heads.query.shape[:2], width)
        norm, peak = total.new_zeros(total.shape[:3]), total.new_full(total.shape[:3], -math.inf)
        count = total.new_zeros(dim_size, dtype=torch.long)
        sums = count, total.new_zeros(dim_size), total, norm, peak
        return State(self._signature(), self._first_fingerprint(), *sums, noise)

    def update(
        self, state: State, x: Tensor, index: Tensor | None = None, *, weight: Tensor | None = None
    ) -> State:
        state, heads = self._stream_heads(state)
        chunk = self._parse_chunk(x, index, state.count.size(0), _guarded(weight))
        rows, sets = flatten_sets(*self._checked(*chunk))
        return state.add(self._sums(rows, sets, heads), sets.sizes, mass_of(sets))

    def finalize(self, state: State) -> Tensor:
        unread = self._check_state(state)
        heads = self._heads(state.noise)
        out = self._read_out(complete(state.sums, heads), state.mass, heads, state.noise)
        out = nan_unless(unread, zero_empty(out, state.mass))
        return out.to(self._any_parameter().dtype).contiguous()

    def attention(
        self,
        x: Tensor,
        index: Tensor | None = None,
        state: State | None = None,
        *,
        ptr: Tensor | None = None,
        weight: Tensor | None = None,
    ) -> Tensor:
        """Each element's share in each slot, ``[N, heads, slots]``, in the order of ``x``.

        Shares include the element's ``weight``, and add up to 1 over a set that is not empty. For
        SSE and ``"slot-sigmoid"`` they add up over the slots instead, to 1 or to that weight. With
        the ``state`` of whole sets, ``x`` may be any chunk of them.
        """
        unread = [] if state is None else self._check_state(state)
        num_sets, weight = None if state is None else state.count.size(0), _guarded(weight)
        if ptr is not None and isinstance(x, Tensor) and x.dim() == 2:
            rows, segments = self._checked(*parse_sets(x, index, ptr, num_sets, 0, weight))
        else:
            rows, segments = self._checked(*self._parse_chunk(x, index, num_sets, weight))
        if state is not None:
            unread += check(
                (segments.sizes <= state.count).all(),
                "Expected a state that has seen these elements, but it has seen fewer",
                "Pass the state after its last update()",
            )
        heads = self._heads(self._draw_noise() if state is None else state.noise)
        weight = segments.weight
        exponent = nan_unless(unread, log_weights(self._encode(rows), heads, self._keys(rows)))
        if ACTIVATIONS[heads.activation].divided:
            sums = self._sums(*flatten_sets(rows, segments), heads) if state is None else state.sums
            sets = segments.ungroup(segments.locate(x.size(0))[0])
            exponent = exponent - finite_peak(sums.peak)[sets]
            shares = exponent.exp() if weight is None else weighted_exp(exponent, weight)
            shares = shares / as_divisor(sums.norm)[sets]
        else:
            shares = exponent.exp() if weight is None else exponent.exp() * weight[:, None, None]
        return shares.to(x.dtype).contiguous()

    def _stream_heads(self, state: State) -> tuple[State, Heads]:
        """Admits the state and gives its heads. Without gradients, once for all its chunks."""
        reusable = (
            isinstance(state, State)
            and not torch.is_grad_enabled()
            and not autocast_is_on(state.noise)
            and values_are_readable(state.noise)
            and has_plain_layers(self)
        )
        last = _LAST_STREAM.get(self) if reusable else None
        # Each init_state makes a noise tensor of its own, if only an empty one.
        if last and last.noise is state.noise and last.stamps == stamps_of(last.parameters):
            return state, last.heads

        state = self._admit(state)
        heads, parameters = self._heads(state.noise), list(self._summed_parameters())
        if reusable and not any(parameter.is_inference() for parameter in parameters):
            heads = heads._replace(folded=fold(heads))
            _LAST_STREAM[self] = _Stream(state.noise, parameters, stamps_of(parameters), heads)
        return state, heads

    def _sums(self, x: Tensor, sets: Segments, heads: Heads) -> Sums:
        return attend_in_part(self._encode(x), sets, heads, self._keys(x))

    def _checked(self, x: Tensor, segments: Segments) -> tuple[Tensor, Segments]:
        """The elements and their weights in the dtypes that the layers take."""
        self._learn_width(x)
        parameter = self._any_parameter()
        check_input(x, self.in_channels, parameter)
        if segments.weight is not None:
            weight = segments.weight.to(torch.promote_types(parameter.dtype, torch.float32))
            segments = Segments(segments.ptr, segments.order, weight)
        return match_dtype(x, parameter), segments

    def _draw_noise(self) -> Tensor:
        parameter = self._any_parameter()
        dtype = torch.promote_types(parameter.dtype, torch.float32)
        size = self._noise_size() * self.training
        with torch.inference_mode(False):  # the state may meet autograd later
            draw = torch.randn if size > 0 else torch.empty  # vmap refuses even an empty draw
            return draw(size, dtype=dtype, device=parameter.device)

    def _check_pair(self, state: State, other: State) -> Unread:
        return super()._check_pair(state, other) + check_equal(
            state.noise,
            other.noise,
            "Expected states that share one draw of random slots, got two draws",
            "Start both from one init_state(), or call eval() first",
        )


def _guarded(weight: Tensor | None) -> Tensor | None:
    """At weight 0, a gradient that fits our dtype may still overflow that of ``weight``."""
    if isinstance(weight, Tensor) and weight.is_floating_point() and weight.layout == torch.strided:
        return with_finite_gradient(weight)
    return weight
