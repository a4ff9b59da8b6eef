"""Sets whose elements are spread over several processes."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor
from torch_geometric.nn.aggr import Aggregation

from pyg_setpool import _compat
from pyg_setpool.nn.streaming import StreamingPool, require_streaming
from pyg_setpool.streaming.state import S, SketchState, State


@_compat.not_compiled
def merge_across_ranks(pool: Aggregation, state: S, group: "dist.ProcessGroup | None" = None) -> S:
    """Returns the state of all ranks' elements, on every rank of ``group`` (by default, all).

    Every rank must call it, and later run its backward pass, even without elements. Gradients are
    those of the sum of the ranks' losses. So if every rank computes the same loss, DDP's mean gives
    the gradients of a single process. The gradient of a rank's own ``x`` is multiplied by the
    number of ranks. An invalid state on one rank raises an error on all.

    The ranks that have elements must share one draw of random slots, and the others adopt it.
    So ``merge_across_ranks(pool, pool.init_state(dim_size))`` gives all ranks the same start.
    """
    require_streaming(pool)
    if not (dist.is_available() and dist.is_initialized()):
        raise RuntimeError(
            "Expected a process group, but there is none. Call "
            "torch.distributed.init_process_group() first; one process needs no merging"
        )
    infos = _check_all_ranks(pool, state, group)
    if isinstance(state, State):
        source_rank = next((rank for rank, info in enumerate(infos) if info.has_elements), 0)
        state = _rescale_to_all_ranks(state, source_rank, group)  # type: ignore[assignment]
    elif isinstance(state, SketchState):
        weighted = any(info.weighted for info in infos)
        state = _rebin_to_all_ranks(state, weighted, group)  # type: ignore[assignment]

    sums = [getattr(state, name) for name in state.SUMS]
    anchors: list[Tensor] = []
    if any(info.needs_gradient for info in infos):
        # Without them, a rank without elements would never join the backward pass.
        trainable = (parameter for parameter in pool.parameters() if parameter.requires_grad)
        anchors = [state.total.new_zeros(0, requires_grad=True), *trainable]
    flat = _AllReduceSum.apply(group, torch.cat([part.flatten() for part in sums]), *anchors)
    parts = flat.split([part.numel() for part in sums])
    merged = {n: p.view_as(s) for n, p, s in zip(state.SUMS, parts, sums, strict=True)}
    counts = {name: _all_reduce(getattr(state, name), "SUM", group) for name in state.COUNTS}
    return state.replace(merged | counts)


class _RankInfo(NamedTuple):
    """What the ranks exchange before merging, so that either all of them raise or none."""

    valid: int = 0
    layout: int = 0
    fingerprint: int = 0
    noise: int = 0
    has_elements: int = 0
    weighted: int = 0
    needs_gradient: int = 0
    grad_enabled: int = 0


@contextmanager
def raise_on_all_ranks(pool: StreamingPool, group: Any) -> Iterator[None]:
    """Wraps the work before a merge, so that an error here also raises in the others' merge.

    Otherwise they would wait, and mistake this rank's next merge for the one that it skipped.
    """
    try:
        yield
    except Exception:
        _all_gather(_RankInfo(), pool, group)
        raise


def _check_all_ranks(pool: StreamingPool, state: Any, group: Any) -> list[_RankInfo]:
    with raise_on_all_ranks(pool, group):
        pool._check_state(state)
    noise = state.noise if isinstance(state, State) else state.total.new_empty(0)
    bins = type(state.bins) if isinstance(state, SketchState) else None
    layout = state.operator, state.total.shape, state.total.dtype, noise.shape, bins
    local = _RankInfo(
        valid=1,
        layout=zlib.crc32(repr(layout).encode()),
        fingerprint=_checksum(state.fingerprint),
        noise=_checksum(noise),
        has_elements=int(state.count.any()),
        weighted=isinstance(state, SketchState) and state.weighted,
        needs_gradient=torch.is_grad_enabled() and state.total.requires_grad,
        grad_enabled=torch.is_grad_enabled(),
    )
    infos = _all_gather(local, pool, group)
    if invalid := [rank for rank, info in enumerate(infos) if not info.valid]:
        raise ValueError(f"Expected a state from every rank, but see rank {invalid[0]}'s error")
    if len({info.layout for info in infos}) > 1:
        raise ValueError(
            f"Expected states of one kind on all ranks, got {state} in {state.total.dtype} here "
            f"and another elsewhere. Give all ranks the same operator, mode and dim_size"
        )
    if len({info.fingerprint for info in infos}) > 1:
        raise ValueError(
            "Expected all ranks to have the same parameters and bins, got different ones. Wrap the "
            "model in DistributedDataParallel, or load one state_dict on all ranks. If you "
            "calibrate(), do so on the same elements on all ranks"
        )
    if any(r.needs_gradient for r in infos) and not all(r.grad_enabled for r in infos):
        raise ValueError(
            "Expected all ranks to join the backward pass, but some have gradients turned off. "
            "Use torch.no_grad() on all ranks or on none"
        )
    if len({info.noise for info in infos if info.has_elements}) > 1:
        raise ValueError(
            "Expected all ranks to share one draw of random slots, got several. Start from "
            "merge_across_ranks(pool, pool.init_state(dim_size)), or call eval() first"
        )
    return infos


def _checksum(tensor: Tensor) -> int:
    return zlib.crc32(tensor.cpu().numpy().tobytes())


def _all_gather(info: _RankInfo, pool: StreamingPool, group: Any) -> list[_RankInfo]:
    local = torch.tensor(info, dtype=torch.long, device=pool._first_parameter().device)
    return [_RankInfo(*row) for row in torch.stack(_gather(local, group)).tolist()]


def _rescale_to_all_ranks(state: State, source_rank: int, group: Any) -> State:
    """Rescales the sums to the largest peak of any rank, and adopts one rank's random slots."""
    noise = state.noise.clone()
    if noise.numel() > 0:
        dist.broadcast(noise, group=group, group_src=source_rank)
    peak = _all_reduce(state.peak, "MAX", group)
    return state.zeroed().replace({"peak": peak, "noise": noise}).merge(state)


def _rebin_to_all_ranks(state: SketchState, weighted: bool, group: Any) -> SketchState:
    """Moves the sums into bins that cover the values of all ranks."""
    state = state.as_weighted() if weighted else state
    if state.bins is None:
        return state
    names = ["bin_values", "levels", "bin_count"] if weighted else ["bin_values", "levels"]
    by_rank = zip(*(_gather(getattr(state, name), group) for name in names), strict=True)
    first, *others = (state.replace(dict(zip(names, row, strict=True))).bins for row in by_rank)
    return state.rebinned(first.union(*others)) if others else state


def _gather(tensor: Tensor, group: Any) -> list[Tensor]:
    tensor = tensor.contiguous()
    parts = [torch.empty_like(tensor) for _ in range(dist.get_world_size(group))]
    if tensor.numel() > 0:
        dist.all_gather(parts, tensor, group)
    return parts


def _all_reduce(tensor: Tensor, operation: str, group: Any) -> Tensor:
    out = tensor.clone(memory_format=torch.contiguous_format)
    dist.all_reduce(out, getattr(dist.ReduceOp, operation), group)
    return out


class _AllReduceSum(torch.autograd.Function):
    """A differentiable sum over the ranks. The anchors only keep it in the autograd graph."""

    @staticmethod
    def forward(ctx: Any, group: Any, values: Tensor, *anchors: Tensor) -> Tensor:
        ctx.group, ctx.anchors = group, anchors
        return _all_reduce(values, "SUM", group)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        # Zeros, since DDP waits for a gradient of every parameter.
        zeros = [torch.zeros_like(anchor) for anchor in ctx.anchors]
        return None, _AllReduceSum.apply(ctx.group, grad, *ctx.anchors), *zeros
