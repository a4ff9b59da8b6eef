"""Shows what a pool has learned: which elements matter to it, and which quantiles."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch_geometric.utils import scatter

from pyg_setpool._checks import check_count
from pyg_setpool.nn import PSWEAggregation, SSEAggregation, StreamingPSWEAggregation
from pyg_setpool.nn.attention import AttentionPool
from pyg_setpool.nn.base import SetPool, SortingPool
from pyg_setpool.nn.global_pool import GlobalPool, GlobalPool2d
from pyg_setpool.ops.precision import upcast
from pyg_setpool.segments import Segments, parse_sets


def element_scores(
    pool: torch.nn.Module, x: Tensor, index: Tensor | None = None, ptr: Tensor | None = None
) -> Tensor:
    """Returns each element's share in its set's output: at least 0, and adding up to 1 per set.

    For gated attention, PMA and UMBC, it is the element's share of the attention, averaged
    over heads and slots. For any other pool, it is proportional to how far the output ``y`` would
    move, to first order, if the element were replaced by the mean of its set:

        score[i] ~ norm(dy/dx[i] @ (x[i] - mean(x)))

    SSE's attention tells only which slot an element goes to. It adds up its elements, so its score
    is ``norm(pool({x[i]}) - pool({mean(x)}))``.

    With this package's pools, equal elements get equal scores. If no element moves the output, all
    get the same share. A set with a NaN gets NaN. The pool runs in eval mode, and its mode and
    gradients are left as they were.

    Learned quantiles, FSPool, PSWE and FSW take one backward pass, and the other pools without
    attention take one per output channel.

    Args:
        pool: Any differentiable PyG ``Aggregation``.
        x: ``[N, C]``, the input of the pool.
        index: ``[N]``, each element's set, in any order.
        ptr: ``[sets + 1]``, instead of ``index``. Without either, ``x`` is one set.

    Returns:
        ``[N]``, in the order of ``x``, in at least float32 and without a gradient.

    Examples:
        >>> from pyg_setpool import LearnedQuantileAggregation
        >>> x = torch.tensor([[0.0], [1.0], [5.0], [2.0]])
        >>> element_scores(LearnedQuantileAggregation(1, init="max"), x).round().tolist()
        [0.0, 0.0, 1.0, 0.0]
    """
    scores = precise_scores(pool, x, index, ptr)
    return scores.to(x.device, torch.promote_types(x.dtype, torch.float32))


def precise_scores(
    pool: torch.nn.Module, x: Tensor, index: Tensor | None = None, ptr: Tensor | None = None
) -> Tensor:
    """Returns ``element_scores`` in float64, on the CPU."""
    pool = _unwrap(pool)
    if not isinstance(pool, torch.nn.Module):
        raise TypeError(
            f"Expected 'pool' to be a PyG Aggregation, got {type(pool).__name__}. Pass one such "
            f"as MeanAggregation()"
        )
    if isinstance(x, Tensor) and x.dim() != 2:
        raise ValueError(
            f"Expected 'x' of shape [elements, channels], got {list(x.shape)}. Flatten further "
            f"axes into the elements, and pass each element's set as 'index'"
        )
    with _evaluating(pool):
        if isinstance(pool, SetPool):  # also checks the width, or infers it
            x, sets = pool._parse(x, index, ptr, None, 0, None)
        else:
            x, sets = parse_sets(x, index, ptr, None, 0)
        if x.size(0) == 0:
            return torch.zeros(0, dtype=torch.float64, device="cpu")
        x = x.detach().clone()  # a clone of an inference tensor can have gradients
        index = sets.index_and_position(x.size(0))[0]
        if isinstance(pool, SSEAggregation):  # its attention tells only where an element goes
            amounts = _additive_influence(pool, sets.group(x), index)[:, None]
        elif isinstance(pool, AttentionPool):
            with torch.no_grad():
                amounts = pool.attention(sets.group(x), ptr=sets.ptr).flatten(1)
        elif isinstance(pool, SetPool):
            amounts = _order_independent_influence(pool, sets.group(x), index)[:, None]
        else:
            amounts = _influence(pool, sets.group(x), index)[:, None]
    return _normalize(sets.ungroup(amounts).cpu().double(), sets.ungroup(index).cpu())


def _unwrap(pool: torch.nn.Module) -> torch.nn.Module:
    return pool.pool if isinstance(pool, GlobalPool | GlobalPool2d) else pool


@contextmanager
def _evaluating(pool: torch.nn.Module) -> Iterator[None]:
    """Switches to eval mode, with gradients on. cuDNN's RNNs have none in that mode."""
    modes = {module: module.training for module in pool.modules()}
    try:
        pool.eval()
        with torch.inference_mode(False), torch.enable_grad(), torch.backends.cudnn.flags(False):
            yield
    finally:
        for module, training in modes.items():
            module.training = training


def _normalize(amounts: Tensor, index: Tensor) -> Tensor:
    """Returns each row's share of its set's total in ``[N, K]``, averaged over the columns."""
    totals, sizes = scatter(amounts, index)[index], index.bincount()[index, None]
    return torch.where(totals == 0, 1 / sizes.double(), amounts / totals).mean(1)


@torch.no_grad()
def _additive_influence(pool: SetPool, x: Tensor, index: Tensor) -> Tensor:
    """Returns ``norm(pool({x[i]}) - pool({mean}))``, for a pool that adds up its elements."""

    def alone(rows: Tensor) -> Tensor:
        return pool(rows, torch.arange(rows.size(0), device=x.device)).cpu().double()

    means = scatter(upcast(x), index, reduce="mean").to(x.dtype)
    chunks = zip(x.split(1024), index.split(1024), strict=True)  # a row of output is wide
    return torch.cat([(alone(rows) - alone(means[sets])).norm(dim=1) for rows, sets in chunks])


def _order_independent_influence(pool: SetPool, x: Tensor, index: Tensor) -> Tensor:
    """Returns ``_influence`` for the elements in a canonical order, averaged over duplicates.

    A sort ranks tied values, such as a ReLU's zeros, by their position in the input.
    """
    bits = upcast(x).flatten().contiguous().view(torch.int32)  # which have an order even for NaN
    bits = bits.view(x.size(0), -1)
    _, row_id = torch.cat([index[:, None].int(), bits], 1).unique(dim=0, return_inverse=True)
    order = row_id.argsort()
    return scatter(_influence(pool, x[order], index), row_id[order], reduce="mean")[row_id]


def _influence(pool: torch.nn.Module, x: Tensor, index: Tensor) -> Tensor:
    """Returns ``norm(dy/dx[i] @ (x[i] - mean))`` for elements that are grouped by set."""
    # Empty sets are left out, since not every pool has finite gradients for them.
    _, index, sizes = index.unique_consecutive(return_inverse=True, return_counts=True)
    deviation = upcast(x) - scatter(upcast(x), index, reduce="mean")[index]
    if isinstance(pool, SortingPool):  # each output depends on one slice, so one pass gives all
        z, dz = torch.autograd.functional.jvp(pool._slice, x, deviation.to(x.dtype))
        sets = Segments(torch.cat([sizes.new_zeros(1), sizes.cumsum(0)]), None)
        moves: Iterable[Tensor] = (_slice_weights(pool, upcast(z), sets) * dz).unbind(1)
    else:
        out = pool(x.requires_grad_().clone(), index, dim_size=sizes.size(0))
        gradients = (torch.autograd.grad(y, x, retain_graph=True)[0] for y in out.sum(0).flatten())
        moves = ((gradient * deviation).sum(1) for gradient in gradients)
    return functools.reduce(torch.hypot, moves).abs()  # squares could overflow


def _slice_weights(pool: SortingPool, z: Tensor, sets: Segments) -> Tensor:
    """Returns the weight of each value of the slices ``z`` in its set's output."""
    return torch.autograd.grad(pool._pool_slices(z.requires_grad_(), sets).sum(), z)[0]


def plot(
    pool: torch.nn.Module,
    ax: Any = None,
    *,
    channels: int | Sequence[int] | None = None,
    set_size: int = 64,
) -> Any:
    """Draws a sorting pool's weight against the quantile, with one line per output channel.

    In a set of ``set_size`` elements, an output is the sum of its channel's or slice's sorted
    values times these weights, plus a constant for PSWE. So the mean is flat at ``1 / set_size``,
    and the maximum is a spike of 1 at quantile 1.

    Args:
        pool: Learned quantiles, FSPool, PSWE, streaming PSWE or FSW.
        ax: The matplotlib axes to draw on. ``None`` makes a new figure.
        channels: The output channels to draw. ``None`` draws all. Of more than ten, the first three
            are in colour and the others grey.
        set_size: The number of elements, each of which is a point on a line.

    Returns:
        The axes.
    """
    pool = _unwrap(pool)
    weights = _rank_weights(pool, check_count("set_size", set_size, least=2))
    channels = range(weights.size(1)) if channels is None else channels
    channels = [channels] if isinstance(channels, int) else channels
    if len(channels) == 0 or not all(0 <= channel < weights.size(1) for channel in channels):
        raise ValueError(
            f"Expected 'channels' from 0 to {weights.size(1) - 1}, got {channels}. Leave it out "
            f"to draw all"
        )
    if ax is None:
        from matplotlib import pyplot  # slow to import

        ax = pyplot.subplots(layout="constrained")[1]

    coloured = channels if len(channels) <= 10 else channels[:3]  # matplotlib has ten colours
    grey = {"color": "0.8", "linewidth": 0.6, "zorder": 1}
    quantiles = torch.linspace(0, 1, set_size, device="cpu").numpy()
    for channel in channels:
        style = {"label": f"channel {channel}"} if channel in coloured else grey
        ax.plot(quantiles, weights[:, channel].numpy(), **style)
    ax.update_datalim([(0, 0)])  # or a nearly flat line would look steep
    ax.legend()
    ax.set(xlabel="Quantile", ylabel=f"Weight in a set of {set_size}", title=type(pool).__name__)
    return ax


def _rank_weights(pool: torch.nn.Module, size: int) -> Tensor:
    """Returns the weights ``[size, out_channels]`` of a set's values, from the lowest up."""
    if not isinstance(pool, SortingPool | StreamingPSWEAggregation):
        raise TypeError(
            f"Expected a sorting pool, such as learned quantiles, FSPool, PSWE or FSW, got "
            f"{type(pool).__name__}. For other pools, use element_scores"
        )
    if pool.in_channels == -1:
        raise ValueError("Expected a pool that knows its width. Call it once first")
    if isinstance(pool, StreamingPSWEAggregation):  # its weights are those of the exact pool
        with torch.device("meta"):
            exact = PSWEAggregation(pool.in_channels, pool.num_slices, pool.num_ref_points)
        exact.reference, exact.weight = pool.reference, pool.weight
        pool, like = exact, pool.weight
    else:
        like = pool._first_parameter()
    with _evaluating(pool):
        ramp = torch.linspace(-1, 1, size, dtype=upcast(like).dtype, device=like.device)
        z = ramp[:, None].repeat(1, pool.out_channels)
        return _slice_weights(pool, z, Segments.uniform(1, size, like.device)).cpu()
