"""The streaming interface that PMA, SSE and UMBC share."""

import math
from collections.abc import Iterable
from typing import NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch_geometric.nn.aggr import Aggregation

from pyg_setpool.nn.checks import check_count, check_input, match_dtype
from pyg_setpool.ops.attend import (
    ACTIVATIONS,
    Heads,
    attend,
    attend_in_part,
    complete,
    fold,
    log_weights,
)
from pyg_setpool.ops.precision import autocast_is_on, widen
from pyg_setpool.segments import (
    Segments,
    flatten_sets,
    parse_sets,
    require,
    restore_layout,
    unflatten_sets,
    values_are_readable,
    zero_empty,
)
from pyg_setpool.streaming.state import State


class _Stream(NamedTuple):
    noise: Tensor
    parameters: list[Tensor]
    stamps: list[tuple[int, int]]
    heads: Heads


# Kept outside the modules, so that it is neither copied nor pickled with them.
_LAST_STREAM: WeakKeyDictionary[torch.nn.Module, _Stream] = WeakKeyDictionary()


def _stamps(parameters: list[Tensor]) -> list[tuple[int, int]]:
    return [(parameter._version, parameter.data_ptr()) for parameter in parameters]


class StreamingAggregation(Aggregation):
    """Attention of shared queries over each set, followed by anything at all.

    Subclasses give the queries and what follows. Their result is mini-batch consistent, because
    all that it knows of a set is a sum over the elements.
    """

    in_channels: int
    out_channels: int

    def _encode(self, x: Tensor) -> Tensor:
        """Maps each element by itself."""
        return x

    def _heads(self, noise: Tensor) -> Heads:
        raise NotImplementedError

    def _read_out(self, pooled: Tensor, count: Tensor, heads: Heads, noise: Tensor) -> Tensor:
        """``[sets, out_channels]`` from ``attend``'s result. Empty sets need only stay finite."""
        raise NotImplementedError

    def _summed_parameters(self) -> Iterable[Tensor]:
        """The parameters that the sums depend on."""
        raise NotImplementedError

    def _noise_size(self) -> int:
        return 0

    def forward(
        self,
        x: Tensor,
        index: Tensor | None = None,
        ptr: Tensor | None = None,
        dim_size: int | None = None,
        dim: int = -2,
    ) -> Tensor:
        x, segments = parse_sets(x, index, ptr, dim_size, dim)
        rows, sets = flatten_sets(self._checked(x), segments)
        noise, count = self._draw_noise(), sets.sizes
        heads = self._heads(noise)
        out = self._read_out(attend(self._encode(rows), sets, heads), count, heads, noise)
        return restore_layout(unflatten_sets(zero_empty(out, count), x, segments), x, dim)

    def init_state(self, dim_size: int = 1) -> State:
        """The state of ``dim_size`` sets with no elements yet. Random slots are drawn here."""
        dim_size = check_count("dim_size", dim_size, least=0)
        noise = self._draw_noise()
        with torch.no_grad():
            query = widen(self._heads(noise).query).to(noise.dtype)
        total = query.new_zeros(dim_size, *query.shape)
        norm, peak = total.new_zeros(total.shape[:3]), total.new_full(total.shape[:3], -math.inf)
        count = total.new_zeros(dim_size, dtype=torch.long)
        return State(self._signature(), self._fingerprint(), noise, count, total, norm, peak)

    def update(self, state: State, x: Tensor, index: Tensor | None = None) -> State:
        """A new state that has also seen the elements ``x`` ``[N, in_channels]``.

        ``index`` gives each element's set; ``None`` means set 0. Stream under ``torch.no_grad()``
        unless you need gradients, for which every chunk is kept.
        """
        heads = self._stream_heads(state)
        x, segments = self._parse_chunk(x, index, state.count.size(0))
        rows, sets = flatten_sets(x, segments)
        return state.add(attend_in_part(self._encode(rows), sets, heads), sets.sizes)

    def merge(self, state: State, other: State) -> State:
        """The state of the elements of both. Associative and commutative."""
        self._check_state(state)
        self._check_state(other)
        if state.count.shape != other.count.shape:
            raise ValueError(
                f"Expected states of equally many sets, got {state.count.size(0)} and "
                f"{other.count.size(0)}. Start both from one init_state(dim_size)"
            )
        _require_equal(
            state.noise,
            other.noise,
            "Expected states that share one draw of random slots, got two draws",
            "Start both from one init_state(), or call eval() first",
        )
        return state.add(other.sums, other.count)

    def finalize(self, state: State) -> Tensor:
        """``[sets, out_channels]`` for the elements seen so far. The state can go on."""
        self._check_state(state)
        heads = self._heads(state.noise)
        out = self._read_out(complete(state.sums, heads), state.count, heads, state.noise)
        return zero_empty(out, state.count).to(self._any_parameter().dtype)

    def attention(
        self, x: Tensor, index: Tensor | None = None, state: State | None = None
    ) -> Tensor:
        """Each element's weight in each slot, ``[N, heads, slots]``, in the order of ``x``.

        Weights add up to 1 over a set, or for SSE and ``"slot-sigmoid"`` over the slots. With the
        ``state`` of whole sets, ``x`` may be any chunk of them.
        """
        if state is not None:
            self._check_state(state)
        rows, segments = self._parse_chunk(x, index, None if state is None else state.count.size(0))
        if state is None:
            state = self.update(self.init_state(segments.num_sets), x, index)
        require(
            (segments.sizes <= state.count).all(),
            "Expected a state that has seen these elements, but it has seen fewer",
            lambda: "Pass the state after its last update()",
        )
        heads = self._heads(state.noise)
        log_weight = log_weights(self._encode(rows), heads)
        if not ACTIVATIONS[heads.activation].divided:
            return log_weight.exp().to(x.dtype)
        sets = segments.ungroup(segments.locate(x.size(0))[0])
        return ((log_weight - state.peak[sets]).exp() / state.norm[sets]).to(x.dtype)

    def _stream_heads(self, state: State) -> Heads:
        """Checks the state and gives its heads. Without gradients, once for all its chunks."""
        reusable = (
            isinstance(state, State)
            and not torch.is_grad_enabled()
            and not autocast_is_on(state.noise)
            and values_are_readable(state.noise)
        )
        last = _LAST_STREAM.get(self) if reusable else None
        # Each init_state makes a noise tensor of its own, if only an empty one.
        if last and last.noise is state.noise and last.stamps == _stamps(last.parameters):
            return last.heads

        self._check_state(state)
        heads, parameters = self._heads(state.noise), list(self._summed_parameters())
        if reusable and not any(parameter.is_inference() for parameter in parameters):
            heads = heads._replace(folded=fold(heads))
            _LAST_STREAM[self] = _Stream(state.noise, parameters, _stamps(parameters), heads)
        return heads

    def _any_parameter(self) -> Tensor:
        return next(iter(self._summed_parameters()))

    def _checked(self, x: Tensor) -> Tensor:
        parameter = self._any_parameter()
        check_input(x, self.in_channels, parameter)
        return match_dtype(x, parameter)

    def _parse_chunk(
        self, x: Tensor, index: Tensor | None, num_sets: int | None
    ) -> tuple[Tensor, Segments]:
        if isinstance(x, Tensor) and x.dim() != 2:
            raise ValueError(
                f"Expected a chunk of shape [elements, {self.in_channels}], got {list(x.shape)}. "
                f"Reshape it, and tell the sets apart with 'index'"
            )
        x, segments = parse_sets(x, index, None, num_sets, 0)
        return self._checked(x), segments

    def _draw_noise(self) -> Tensor:
        parameter = self._any_parameter()
        dtype = torch.promote_types(parameter.dtype, torch.float32)
        size = self._noise_size() * self.training
        with torch.inference_mode(False):  # the state may meet autograd later
            return torch.randn(size, dtype=dtype, device=parameter.device)

    def _signature(self) -> str:
        """Saved states carry it, so it must never change, unlike the repr."""
        raise NotImplementedError

    def _fingerprint(self) -> Tensor:
        with torch.no_grad():
            samples = [p.flatten()[:: p.numel() // 16 + 1] for p in self._summed_parameters()]
            return widen(torch.cat(samples))

    def _check_state(self, state: State) -> None:
        if not isinstance(state, State):
            raise TypeError(
                f"Expected a stream state, got {type(state).__name__}. Make one with init_state()"
            )
        if state.operator != self._signature():
            raise ValueError(
                f"Expected a state of {self._signature()}, got one of {state.operator}. "
                f"Use the operator that made it, or start again with init_state()"
            )
        ours = self._fingerprint()
        if (state.total.device, state.total.dtype) != (ours.device, ours.dtype):
            raise ValueError(
                f"Expected a state in {ours.dtype} on {ours.device}, got {state.total.dtype} on "
                f"{state.total.device}. Move it with state.to(device), and keep to one dtype"
            )
        _require_equal(
            state.fingerprint,
            ours,
            "Expected a state made under this operator's parameters, got one made under others",
            "Load the state_dict that it was made with, or start again with init_state()",
        )


def _require_equal(a: Tensor, b: Tensor, expected: str, remedy: str) -> None:
    if values_are_readable(a) and a.equal(b):
        return
    if a.shape != b.shape:
        raise ValueError(f"{expected}. {remedy}")
    require(a.isclose(b, rtol=0, atol=0, equal_nan=True).all(), expected, lambda: remedy)
