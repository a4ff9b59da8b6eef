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
from pyg_setpool.streaming.pool import StreamingPool, check_streams
from pyg_setpool.streaming.state import S, SketchState, State


@_compat.not_compiled
def merge_across_ranks(pool: Aggregation, state: S, group: "dist.ProcessGroup | None" = None) -> S:
    """The state of all ranks' elements, on every rank of ``group``; by default, of all ranks.

    Every rank must call it, and later run its backward pass, also one without elements. Gradients
    are those of the sum of the ranks' losses. So if every rank computes the same loss, DDP's mean
    gives the gradients of a single process.

    The ranks that have elements must share one draw of random slots, and the others adopt it.
    So ``merge_across_ranks(pool, pool.init_state(dim_size))`` gives all ranks the same start.
    """
    check_streams(pool)
    if not (dist.is_available() and dist.is_initialized()):
        raise RuntimeError(
            "Expected a process group, but there is none. Call "
            "torch.distributed.init_process_group() first; one process needs no merging"
        )
    reports = _compare_notes(pool, state, group)
    if isinstance(state, State):
        holder = next((rank for rank, report in enumerate(reports) if report.has_elements), 0)
        state = _align(state, holder, group)  # type: ignore[assignment]
    elif isinstance(state, SketchState):
        weighted = any(report.weighted for report in reports)
        state = _share_bins(state, weighted, group)  # type: ignore[assignment]

    sums = [getattr(state, name) for name in state.SUMS]
    anchors: list[Tensor] = []
    if any(report.needs_gradient for report in reports):
        # Without them, a rank that has seen nothing would never join the backward pass.
        learned = (parameter for parameter in pool.parameters() if parameter.requires_grad)
        anchors = [state.total.new_zeros(0, requires_grad=True), *learned]
    flat = _Sum.apply(group, torch.cat([part.flatten() for part in sums]), *anchors)
    parts = flat.split([part.numel() for part in sums])
    merged = {n: p.view_as(s) for n, p, s in zip(state.SUMS, parts, sums, strict=True)}
    counts = {name: _reduced(getattr(state, name), "SUM", group) for name in state.COUNTS}
    return state.replace(merged | counts)


class _Report(NamedTuple):
    """What the ranks tell each other first, so that all raise or none, and none is left waiting."""

    valid: int = 0
    layout: int = 0
    fingerprint: int = 0
    noise: int = 0
    has_elements: int = 0
    weighted: int = 0
    needs_gradient: int = 0
    grad_enabled: int = 0


@contextmanager
def raising_together(pool: StreamingPool, group: Any) -> Iterator[None]:
    """For the work before a merge. After an error here, the other ranks' merge raises too.
    Otherwise they would wait, and take this rank's next merge for the one that it left out."""
    try:
        yield
    except Exception:
        _gather(_Report(), pool, group)
        raise


def _compare_notes(pool: StreamingPool, state: Any, group: Any) -> list[_Report]:
    with raising_together(pool, group):
        pool._check_state(state)
    noise = state.noise if isinstance(state, State) else state.total.new_empty(0)
    layout = state.operator, state.total.shape, state.total.dtype, noise.shape
    ours = _Report(
        valid=1,
        layout=zlib.crc32(repr(layout).encode()),
        fingerprint=_checksum(state.fingerprint),
        noise=_checksum(noise),
        has_elements=int(state.count.any()),
        weighted=isinstance(state, SketchState) and state.weighted,
        needs_gradient=torch.is_grad_enabled() and state.total.requires_grad,
        grad_enabled=torch.is_grad_enabled(),
    )
    reports = _gather(ours, pool, group)
    if invalid := [rank for rank, report in enumerate(reports) if not report.valid]:
        raise ValueError(f"Expected a state from every rank, but see rank {invalid[0]}'s error")
    if len({report.layout for report in reports}) > 1:
        raise ValueError(
            f"Expected states of one kind on all ranks, got {state} in {state.total.dtype} here "
            f"and another elsewhere. Give all ranks the same operator, mode and dim_size"
        )
    if len({report.fingerprint for report in reports}) > 1:
        raise ValueError(
            "Expected all ranks to have the same parameters and bins, got different ones. Wrap the "
            "model in DistributedDataParallel, or load one state_dict on all ranks. If you "
            "calibrate(), do so on the same elements on all ranks"
        )
    if any(r.needs_gradient for r in reports) and not all(r.grad_enabled for r in reports):
        raise ValueError(
            "Expected all ranks to join the backward pass, but some have gradients turned off. "
            "Use torch.no_grad() on all ranks or on none"
        )
    if len({report.noise for report in reports if report.has_elements}) > 1:
        raise ValueError(
            "Expected all ranks to share one draw of random slots, got several. Start from "
            "merge_across_ranks(pool, pool.init_state(dim_size)), or call eval() first"
        )
    return reports


def _checksum(tensor: Tensor) -> int:
    return zlib.crc32(tensor.cpu().numpy().tobytes())


def _gather(report: _Report, pool: StreamingPool, group: Any) -> list[_Report]:
    ours = torch.tensor(report, dtype=torch.long, device=pool._any_parameter().device)
    rows = [torch.empty_like(ours) for _ in range(dist.get_world_size(group))]
    dist.all_gather(rows, ours, group)
    return [_Report(*row) for row in torch.stack(rows).tolist()]


def _align(state: State, holder: int, group: Any) -> State:
    """The same sums on the scale that all ranks will use, under the slots of rank ``holder``."""
    noise = state.noise.clone()
    if noise.numel() > 0:
        dist.broadcast(noise, group=group, group_src=holder)
    peak = _reduced(state.peak, "MAX", group)
    return state.emptied().replace({"peak": peak, "noise": noise}).join(state)


def _share_bins(state: SketchState, weighted: bool, group: Any) -> SketchState:
    """The same values in the bins that cover the values of all ranks."""
    if state.low.numel() > 0:
        low, high = _reduced(state.low, "MIN", group), _reduced(state.high, "MAX", group)
        state = state.covering(low, high)
    return state.as_weighted() if weighted else state


def _reduced(tensor: Tensor, operation: str, group: Any) -> Tensor:
    out = tensor.clone(memory_format=torch.contiguous_format)
    dist.all_reduce(out, getattr(dist.ReduceOp, operation), group)
    return out


class _Sum(torch.autograd.Function):
    """A sum over the ranks. The anchors get no gradient; they only keep it in the graph."""

    @staticmethod
    def forward(ctx: Any, group: Any, values: Tensor, *anchors: Tensor) -> Tensor:
        ctx.group, ctx.anchors = group, anchors
        return _reduced(values, "SUM", group)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        # Zeros, since DDP waits for a gradient of every parameter.
        zeros = [torch.zeros_like(anchor) for anchor in ctx.anchors]
        return None, _Sum.apply(ctx.group, grad, *ctx.anchors), *zeros
