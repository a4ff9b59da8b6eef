"""The interface of the operators that stream, and their checks of states."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn.aggr import Aggregation

from pyg_setpool import _compat
from pyg_setpool.ops.precision import widen
from pyg_setpool.segments import Segments, parse_sets, values_are_readable
from pyg_setpool.streaming.checks import (
    FITTED,
    Unread,
    can_be_read,
    check_equal,
    nan_unless,
    stamps_of,
)
from pyg_setpool.streaming.state import BaseState, S


class StreamingPool(Aggregation):
    """An operator that knows of a set only sums over its elements, so that they can come in any
    chunks and in any order."""

    in_channels: int
    out_channels: int

    def init_state(self, dim_size: int = 1) -> Any:
        """The state of ``dim_size`` sets with no elements yet. Random slots are drawn here."""
        raise NotImplementedError

    def update(
        self, state: Any, x: Tensor, index: Tensor | None = None, *, weight: Tensor | None = None
    ) -> Any:
        """A new state that has also seen the elements ``x`` ``[N, in_channels]``.

        ``index`` gives each element's set; ``None`` means set 0. An element counts as ``weight``
        ``[N]`` copies of itself; ``None`` means one. For gradients autograd keeps every chunk, so
        stream under ``torch.no_grad()``, or train with ``pool_chunks``.
        """
        raise NotImplementedError

    def merge(self, state: S, other: S) -> S:
        """The state of the elements of both. Associative and commutative."""
        unread = self._check_state(state) + self._check_state(other)
        if unread := unread + self._check_pair(state, other):
            state = state.replace({"fingerprint": nan_unless(unread, state.fingerprint)})
        return state.join(other)

    def finalize(self, state: Any) -> Tensor:
        """``[sets, out_channels]`` for the elements seen so far. The stream can continue."""
        raise NotImplementedError

    def _summed_parameters(self) -> Iterable[Tensor]:
        """The parameters that the sums depend on."""
        raise NotImplementedError

    def _signature(self) -> str:
        """Saved states carry it, so it must never change, unlike the repr."""
        raise NotImplementedError

    def _any_parameter(self) -> Tensor:
        return next(iter(self._summed_parameters()))

    def _fingerprint(self) -> Tensor:
        with torch.no_grad():
            samples = [p.flatten()[:: p.numel() // 16 + 1] for p in self._summed_parameters()]
            return widen(torch.cat(samples))

    def _fingerprinted(self) -> Iterable[Tensor]:
        """The tensors that the fingerprint is taken from."""
        return self._summed_parameters()

    def _first_fingerprint(self) -> Tensor:
        """That of a new state, which ``_admit`` then need not read."""
        fingerprint = self._fingerprint()
        if not values_are_readable(fingerprint) and can_be_read(fingerprint):
            FITTED[fingerprint] = stamps_of(self._fingerprinted())
        return fingerprint

    def _parse_chunk(
        self, x: Tensor, index: Tensor | None, num_sets: int | None, weight: Tensor | None = None
    ) -> tuple[Tensor, Segments]:
        if isinstance(x, Tensor) and x.dim() != 2:
            raise ValueError(
                f"Expected a chunk of shape [elements, {self.in_channels}], got {list(x.shape)}. "
                f"Reshape it, and tell the sets apart with 'index'"
            )
        return parse_sets(x, index, None, num_sets, 0, weight)

    def _check_state(self, state: BaseState) -> Unread:
        """Compares the state's fingerprint with ours, which synchronises with a GPU."""
        ours = self._check_kind(state)
        return self._check_fingerprint(state.fingerprint, ours)

    def _admit(self, state: S) -> S:
        """The check of ``update``, which synchronises only if the host has seen a change.

        The host does not see every write. So the device compares too, and puts NaN where the
        fingerprints differ: ``_check_state`` then refuses the state, even if the write is undone.
        """
        ours = self._check_kind(state)
        theirs = state.fingerprint
        if values_are_readable(ours):
            self._check_fingerprint(theirs, ours)
            return state
        stamps = stamps_of(self._fingerprinted()) if can_be_read(ours) else None
        if stamps is None or FITTED.get(theirs) != stamps:
            self._check_fingerprint(theirs, ours)
        marked = theirs.masked_fill(theirs != ours, math.nan)
        if stamps is not None:
            FITTED[theirs] = FITTED[marked] = stamps
        return state.replace({"fingerprint": marked})

    def _check_kind(self, state: BaseState) -> Tensor:
        """The checks that read no values. Gives our fingerprint."""
        if not isinstance(state, BaseState):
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
        return ours

    def _check_fingerprint(self, theirs: Tensor, ours: Tensor) -> Unread:
        return check_equal(
            theirs,
            ours,
            "Expected a state made under this operator's parameters, got one made under others",
            "Load the state_dict that it was made with, or start again with init_state()",
        )

    def _check_pair(self, state: Any, other: Any) -> Unread:
        if state.count.shape != other.count.shape:
            raise ValueError(
                f"Expected states of equally many sets, got {state.count.size(0)} and "
                f"{other.count.size(0)}. Start both from one init_state(dim_size)"
            )
        return []


def check_streams(pool: object) -> None:
    for name in "module", _compat.COMPILED_MODULE:  # of DDP and of torch.compile
        if not isinstance(pool, Aggregation) and hasattr(pool, name):
            raise TypeError(
                f"Expected the pool itself, got it inside a {type(pool).__name__}. Pass "
                f"pool.{name}, and wrap the model that makes this call instead"
            )
    if not isinstance(pool, StreamingPool):
        raise TypeError(
            f"Expected a pool that streams (gated attention, PMA, SSE, UMBC or "
            f"StreamingPSWEAggregation; in pool_chunks also PyG's mean, sum, max or min), got "
            f"{type(pool).__name__}. Any set encoder streams as UMBCAggregation(slot_encoder=...)"
        )
