"""The base class of the pools that stream, with its checks of states."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn.aggr import Aggregation

from pyg_setpool import _compat
from pyg_setpool._checks import check_count
from pyg_setpool.nn.base import SetPool
from pyg_setpool.ops.precision import upcast
from pyg_setpool.segments import Segments, values_are_readable
from pyg_setpool.streaming.checks import (
    VERIFIED,
    Deferred,
    check_equal,
    host_can_read,
    nan_unless,
    versions_of,
)
from pyg_setpool.streaming.state import BaseState, S


class StreamingPool(SetPool):
    """A pool that depends on a set only through sums, so elements can come in any chunks and order.

    Besides the methods of any pool, a subclass implements ``_init_state``, ``update``,
    ``_finalize``, ``_summed_parameters`` and ``_signature``.

    A state is valid only for the parameters that it was summed with. So it carries a fingerprint,
    a few values of each of them, which every method compares with the pool's.
    """

    def _init_state(self, num_sets: int) -> Any:
        raise NotImplementedError

    def _finalize(self, state: Any) -> Tensor:
        raise NotImplementedError

    def _summed_parameters(self) -> Iterable[Tensor]:
        """Returns the parameters that the sums depend on."""
        raise NotImplementedError

    def _signature(self) -> str:
        """Names the class and the settings of the sums. Saved states hold it: never change it."""
        raise NotImplementedError

    def init_state(self, dim_size: int = 1) -> Any:
        """Returns the state of ``dim_size`` empty sets. Random slots are drawn here."""
        if self._placeholders is not None:
            raise ValueError(
                f"Expected a {type(self).__name__} that knows its width, since that determines the "
                f"shape of a state. Pass the width, or call it once on a few elements first"
            )
        return self._init_state(check_count("dim_size", dim_size, least=0))

    def update(
        self, state: Any, x: Tensor, index: Tensor | None = None, *, weight: Tensor | None = None
    ) -> Any:
        """Returns a new state that also includes the elements ``x`` ``[N, in_channels]``.

        ``index`` gives each element's set; ``None`` means set 0. An element counts as ``weight``
        ``[N]`` copies of itself; ``None`` means one. For gradients autograd keeps every chunk, so
        stream under ``torch.no_grad()``, or train with ``pool_chunks``.

        On a GPU it needs no host-device synchronisation, except once after a state was loaded or
        moved or a parameter changed. So if a fused optimiser or a write through ``.data`` makes the
        state stale, only the other methods raise an error. During graph capture or under
        ``torch.compile``, a stale state gives NaN, and the next eager call to one of them raises.
        """
        raise NotImplementedError

    def merge(self, state: S, other: S) -> S:
        """Returns the state of the elements of both. Associative and commutative."""
        deferred = self._check_state(state) + self._check_state(other)
        deferred += self._check_mergeable(state, other)
        if deferred:
            state = state.replace({"fingerprint": nan_unless(deferred, state.fingerprint)})
        return state.merge(other)

    def finalize(self, state: Any) -> Tensor:
        """Returns ``[sets, out_channels]`` for the elements so far. The stream can continue."""
        deferred = self._check_state(state)
        out = nan_unless(deferred, self._finalize(state))
        return out.to(self._first_parameter().dtype).contiguous()

    def _parse_chunk(
        self, x: Tensor, index: Tensor | None, num_sets: int | None, weight: Tensor | None
    ) -> tuple[Tensor, Segments]:
        if isinstance(x, Tensor) and x.dim() != 2:
            raise ValueError(
                f"Expected a chunk of shape [elements, {self.in_channels}], got {list(x.shape)}. "
                f"Reshape it, and give each element's set in 'index'"
            )
        return self._parse(x, index, None, num_sets, 0, weight)

    def _fingerprint(self) -> Tensor:
        with torch.no_grad():
            samples = [p.flatten()[:: p.numel() // 16 + 1] for p in self._summed_parameters()]
            return upcast(torch.cat(samples))

    def _fingerprint_sources(self) -> Iterable[Tensor]:
        return self._summed_parameters()

    def _initial_fingerprint(self) -> Tensor:
        """Returns a new state's fingerprint, marked as verified to spare a synchronisation."""
        fingerprint = self._fingerprint()
        if not values_are_readable(fingerprint) and host_can_read(fingerprint):
            VERIFIED[fingerprint] = versions_of(self._fingerprint_sources())
        return fingerprint

    def _check_state(self, state: BaseState) -> Deferred:
        """Compares the state's fingerprint with the pool's, which synchronises with a GPU."""
        current = self._check_metadata(state)
        return self._check_fingerprint(state.fingerprint, current)

    def _check_before_update(self, state: S) -> S:
        """Like ``_check_state``, but synchronises only if a parameter's version has changed.

        Some writes leave the version unchanged. So the device compares too, and the returned
        state has NaN where the fingerprints differ. ``_check_state`` then refuses it, even if the
        write is undone.
        """
        current = self._check_metadata(state)
        stored = state.fingerprint
        if values_are_readable(current):
            self._check_fingerprint(stored, current)
            return state
        versions = versions_of(self._fingerprint_sources()) if host_can_read(current) else None
        if versions is None or VERIFIED.get(stored) != versions:
            self._check_fingerprint(stored, current)
        marked = stored.masked_fill(stored != current, math.nan)
        if versions is not None:
            VERIFIED[stored] = VERIFIED[marked] = versions
        return state.replace({"fingerprint": marked})

    def _check_metadata(self, state: BaseState) -> Tensor:
        """Runs the checks that read no tensor values, and returns the pool's fingerprint."""
        if not isinstance(state, BaseState):
            raise TypeError(
                f"Expected a stream state, got {type(state).__name__}. Make one with init_state()"
            )
        if state.operator != self._signature():
            raise ValueError(
                f"Expected a state of {self._signature()}, got one of {state.operator}. "
                f"Use the operator that made it, or start again with init_state()"
            )
        current = self._fingerprint()
        if (state.total.device, state.total.dtype) != (current.device, current.dtype):
            raise ValueError(
                f"Expected a state in {current.dtype} on {current.device}, got {state.total.dtype} "
                f"on {state.total.device}. Move it with state.to(device), and keep to one dtype"
            )
        return current

    def _check_fingerprint(self, stored: Tensor, current: Tensor) -> Deferred:
        return check_equal(
            stored,
            current,
            "Expected a state made under this operator's parameters, got one made under others",
            "Load the state_dict that it was made with, or start again with init_state()",
        )

    def _check_mergeable(self, state: Any, other: Any) -> Deferred:
        if state.count.shape != other.count.shape:
            raise ValueError(
                f"Expected states of equally many sets, got {state.count.size(0)} and "
                f"{other.count.size(0)}. Start both from one init_state(dim_size)"
            )
        return []


def require_streaming(pool: object) -> None:
    """Raises ``TypeError`` unless ``pool`` is a ``StreamingPool``."""
    for name in "module", _compat.COMPILED_MODULE:  # where DDP and torch.compile keep the pool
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
