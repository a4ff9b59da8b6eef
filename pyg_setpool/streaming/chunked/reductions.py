"""PyG's sum, mean, maximum and minimum as streams, with the values and gradients of one call."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn.aggr import MaxAggregation, MeanAggregation, MinAggregation, SumAggregation

from pyg_setpool.nn.streaming import StreamingPool
from pyg_setpool.ops.precision import sum_sets, total_weight, upcast
from pyg_setpool.segments import Segments, flatten_sets, parse_sets
from pyg_setpool.streaming.checks import Deferred
from pyg_setpool.streaming.state import BaseState

_KINDS = {
    SumAggregation: "sum",
    MeanAggregation: "mean",
    MaxAggregation: "amax",
    MinAggregation: "amin",
}


@dataclass(frozen=True, eq=False, repr=False)
class _ReductionState(BaseState):
    """``total`` is ``[sets, C]``. For an extreme it adds up the elements that equal ``peak``, and
    only carries their gradient. The first chunk determines the width, the dtype and the device."""

    SUMS = ("total", "mass")
    COUNTS = ("count", "ties")

    peak: Tensor  # [sets, C]: the extreme so far. A replay starts from the final one
    ties: Tensor  # [sets, C], int64: how many elements equal it
    dtype: torch.dtype | None  # of the elements; None before the first


class Reduction(StreamingPool):
    """Stands in for one of PyG's pools, within one call of ``pool_chunks``."""

    def __init__(self, kind: str) -> None:
        super().__init__()
        self.kind, self.is_extreme = kind, kind in ("amax", "amin")

    def _init_state(self, num_sets: int) -> _ReductionState:
        return self._empty_state(torch.empty(0, 0, device="cpu"), num_sets, None)

    def _empty_state(self, x: Tensor, num_sets: int, dtype: torch.dtype | None) -> _ReductionState:
        total = upcast(x.new_zeros(num_sets, x.size(1)))
        peak = torch.full_like(total, -math.inf if self.kind == "amax" else math.inf)
        count, ties = (total.new_zeros(n, dtype=torch.long) for n in (num_sets, total.shape))
        sums = count, total.new_zeros(num_sets), total
        return _ReductionState(self.kind, total.new_empty(0), *sums, peak, ties, dtype)

    def update(
        self,
        state: _ReductionState,
        x: Tensor,
        index: Tensor | None = None,
        *,
        weight: Tensor | None = None,
    ) -> _ReductionState:
        if weight is not None and self.is_extreme:
            raise ValueError(
                "Expected chunks without 'weight', since a maximum or minimum does not depend on "
                "it. Leave out the elements of weight 0, and drop the weights"
            )
        if x.dim() != 2:
            raise ValueError(
                f"Expected a chunk of shape [elements, channels], got {list(x.shape)}. "
                f"Reshape it, and give each element's set in 'index'"
            )
        x, sets = flatten_sets(*parse_sets(x, index, None, state.count.size(0), 0, weight))
        if state.dtype is None:
            state = self._empty_state(x, sets.num_sets, x.dtype)
        elif (x.size(1), x.device) != (state.total.size(1), state.total.device):
            raise ValueError(
                f"Expected all chunks to have the first one's {state.total.size(1)} channels on "
                f"{state.total.device}, got {x.size(1)} on {x.device}. Pool them separately"
            )
        fields = {
            "count": state.count + sets.sizes,
            "mass": state.mass + total_weight(sets),
            "dtype": torch.promote_types(state.dtype or x.dtype, x.dtype),
        }
        if x.size(0) == 0:
            return state.replace(fields)
        if self.is_extreme:
            return state.replace(fields | self._update_extreme(state, upcast(x), sets))
        terms = upcast(x) if sets.weight is None else x * sets.weight[:, None]
        return state.replace(fields | {"total": state.total + _sum_per_set(terms, sets)})

    def _update_extreme(
        self, state: _ReductionState, x: Tensor, sets: Segments
    ) -> dict[str, Tensor]:
        """Returns the new ``peak``, ``total`` and ``ties`` after the elements ``x``."""
        x = x.to(torch.promote_types(x.dtype, state.peak.dtype))
        values, before = x.detach(), state.peak.to(x.dtype)
        if sets.num_sets == 1:
            extreme = getattr(torch, self.kind)
            peak = extreme(torch.cat([before, extreme(values, 0, True)]), 0, True)
            is_peak = values == peak
        else:
            index = sets.index_and_position(x.size(0))[0]
            peak = before.scatter_reduce(0, index[:, None].expand_as(x), values, self.kind)
            is_peak = values == peak.index_select(0, index)
        kept = before == peak
        total = state.total * kept + _sum_per_set(x * is_peak, sets)
        return {
            "peak": peak,
            "total": total,
            "ties": state.ties * kept + _sum_per_set(is_peak.int(), sets),
        }

    def finalize(self, state: _ReductionState) -> Tensor:
        if state.dtype is None:
            raise ValueError(
                "Expected at least one chunk, since this pool has no width of its own. For sets "
                "without elements, pass a chunk of no rows, such as torch.empty(0, channels)"
            )
        out = state.total
        if self.is_extreme:
            peak = state.peak.masked_fill(state.count[:, None] == 0, 0)
            # In PyG's gradient, the zero that its output starts from counts as one more tie.
            out = _Extreme.apply(out, peak, state.ties + (peak == 0))
        elif self.kind == "mean":
            empty = state.mass[:, None] == 0  # a product keeps the NaN of an element of weight 0
            out = out * ~empty / state.mass[:, None].masked_fill(empty, 1)
        return out.to(state.dtype)

    def __repr__(self) -> str:
        return f"Reduction({self.kind!r})"

    def _summed_parameters(self) -> Iterable[Tensor]:
        return ()

    def _check_state(self, state: BaseState) -> Deferred:
        return []


class _Extreme(torch.autograd.Function):
    """The extreme, whose gradient is divided evenly among the elements that equal it."""

    @staticmethod
    def forward(ctx: Any, total: Tensor, peak: Tensor, ties: Tensor) -> Tensor:
        ctx.save_for_backward(ties)
        return peak.clone()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return grad / ctx.saved_tensors[0], None, None


def _sum_per_set(x: Tensor, sets: Segments) -> Tensor:
    if sets.num_sets == 1:
        return x.sum(0, keepdim=True)
    return sum_sets(x, sets.index_and_position(x.size(0))[0], sets.num_sets)


def as_reduction(pool: object, fraction: float, group: object) -> Reduction | None:
    """Returns the streaming form of PyG's sum, mean, max or min, or None for any other pool."""
    base = next((base for base in _KINDS if isinstance(pool, base)), None)
    if base is None:
        return None
    name = type(pool).__name__
    for method in "forward", "reduce", "__call__":
        if getattr(getattr(pool, method), "__func__", None) is not getattr(base, method):
            raise TypeError(
                f"Expected PyG's own {base.__name__}, got a {name} that overrides {method}, which "
                f"pool_chunks would not call. Pass {base.__name__}(), with what comes before it as "
                f"'element_encoder', and apply the rest to the result"
            )
    if group is not None:
        raise ValueError(
            f"Expected no 'group' with {name}. Pool each rank's chunks without it, and combine the "
            f"results with torch.distributed.nn.all_reduce; or use a pool of pyg_setpool"
        )
    reduction = Reduction(_KINDS[base])
    if reduction.is_extreme and fraction != 1:
        raise ValueError(
            f"Expected grad_fraction=1 with {name}, got {fraction!r}. A sample would mostly miss "
            f"the one element that has a channel's gradient, so leave the option out"
        )
    return reduction
