"""Pooling with gradients, in memory that does not grow with the sets."""

from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from functools import partial
from numbers import Real
from typing import Any

import torch
from torch import Tensor
from torch.func import functional_call
from torch.nn import Module
from torch_geometric.nn.aggr import Aggregation

from pyg_setpool import _compat
from pyg_setpool.nn.streaming import StreamingPool, require_streaming
from pyg_setpool.streaming.chunked.encoder import check_modules
from pyg_setpool.streaming.chunked.passes import Passes
from pyg_setpool.streaming.chunked.reductions import as_reduction
from pyg_setpool.streaming.chunked.sources import FieldKey, as_source, inputs_requiring_grad
from pyg_setpool.streaming.ranks import merge_across_ranks, raise_on_all_ranks
from pyg_setpool.streaming.state import BaseState, S, SketchState


@_compat.not_compiled
def pool_chunks(
    pool: Aggregation,
    chunks: Iterable[Any],
    dim_size: int,
    element_encoder: Module | None = None,
    grad_fraction: float = 1.0,
    *,
    group: "torch.distributed.ProcessGroup | None" = None,
) -> Tensor:
    """``pool(element_encoder(x), index, dim_size=dim_size)`` for elements that come in chunks.

    The result and its gradients are exact, and only one chunk is held at a time: the backward
    pass reads the chunks again, with the same random numbers and autocast. Second derivatives
    are not supported.

    Args:
        pool: Gated attention, PMA, SSE, UMBC or streaming PSWE; or PyG's ``MeanAggregation``,
            ``SumAggregation``, ``MaxAggregation`` or ``MinAggregation``, which take no ``group``.
            The last two take neither weights nor a ``grad_fraction``.
        chunks: A list, a ``DataLoader`` or anything else that gives the same chunks twice; without
            gradients, any iterable. A chunk is a ``Chunk``, which may have weights, or a PyG
            ``Data`` or ``Batch`` (its ``x`` and ``batch``). For a single set, it may also be a
            tensor, a NumPy or memory-mapped array, an h5py dataset or a batch of
            ``TensorDataset(x)``. Chunks are moved to the pool's device, and those in half precision
            take the encoder's dtype. The elements and weights of a list may need gradients
            themselves. One h5py dataset, bare or in a ``Chunk``, is read 4,096 rows at a time.
        dim_size: The number of sets.
        element_encoder: A module that maps each element by itself, from ``[N, *]`` to
            ``[N, in_channels]``. It is also called on a few elements to check that.
        grad_fraction: Below 1, gradients go through this fraction of each chunk only, drawn afresh
            at each call. The result stays exact. They are unbiased, unless the encoder draws
            one random number for all elements of a chunk, as LayerDrop does. Dropout's masks differ
            from those of an exact run.
        group: The processes that each hold some of the elements, such as
            ``torch.distributed.group.WORLD``: see ``merge_across_ranks``. ``None`` means that
            this process holds them all. One rank's error in the forward pass is raised on all.

    Returns:
        ``[dim_size, out_channels]``, in the pool's dtype; for PyG's pools, in that of the encoded
        elements.

    Examples:
        >>> from pyg_setpool import PMAAggregation
        >>> pool, encoder, x = PMAAggregation(8), torch.nn.Linear(3, 8), torch.randn(1000, 3)
        >>> pool_chunks(pool, x.split(256), 1, encoder).square().sum().backward()
        >>> encoder.weight.grad.shape
        torch.Size([8, 3])
    """
    pool = as_reduction(pool, grad_fraction, group) or pool
    require_streaming(pool)
    guard = nullcontext if group is None else partial(raise_on_all_ranks, pool, group)
    with guard():
        passes, inputs, will_replay = _prepare(pool, chunks, element_encoder, grad_fraction)
        state = pool.init_state(dim_size)
    if group is not None:  # one draw of slots for all ranks
        with torch.no_grad():
            state = merge_across_ranks(pool, state, group)
    with guard():
        state = passes.stream(state, will_replay)
    if group is not None and isinstance(state, SketchState) and state.bins is not None:
        # So that the replay finds the nearest bin of all ranks for an element of weight 0.
        with torch.no_grad():
            bins = merge_across_ranks(pool, state, group).bins
        state = state.rebinned(bins)
    with guard():
        if will_replay:
            state = _attach_replay(passes, state, inputs)
    out = pool.finalize(state if group is None else merge_across_ranks(pool, state, group))
    if passes.fraction < 1:
        _draw_seed()  # so that the next call samples other rows
    return out


def _prepare(
    pool: StreamingPool, chunks: Any, encoder: Module | None, fraction: float
) -> tuple[Passes, dict[FieldKey, Tensor], bool]:
    """Returns the passes, the chunks' tensors that need a gradient, and whether to replay."""
    chunks = as_source(chunks)
    _check_fraction(fraction)
    if encoder is not None:
        check_modules(encoder)
    inputs = inputs_requiring_grad(chunks) if isinstance(chunks, list) else {}
    will_replay = torch.is_grad_enabled() and bool(
        inputs or _has_trainable_parameters(pool, encoder)
    )
    if will_replay and isinstance(chunks, Iterator):
        raise TypeError(
            f"Expected chunks that the backward pass can read again, got a one-use "
            f"{type(chunks).__name__}. Pass a list, a DataLoader or an object without __next__ "
            f"whose __iter__ starts afresh; or, if you need no gradients, use torch.no_grad()"
        )
    passes = Passes(pool, encoder, chunks)
    if will_replay and fraction < 1:
        # Forked, so that slots are drawn as without sampling. pool_chunks advances the RNG later.
        with passes.tape.fork():
            passes.fraction, passes.seed = float(fraction), _draw_seed()
    return passes, inputs, will_replay


def _check_fraction(fraction: float) -> None:
    if isinstance(fraction, bool) or not isinstance(fraction, Real) or not 0 < float(fraction) <= 1:
        raise ValueError(
            f"Expected 'grad_fraction' to be above 0 and at most 1, got {fraction!r}. Pass the "
            f"fraction of the elements that gradients go through, such as 0.1"
        )


def _has_trainable_parameters(pool: StreamingPool, encoder: Module | None) -> bool:
    parameters = [*pool._summed_parameters(), *(() if encoder is None else encoder.parameters())]
    return any(parameter.requires_grad for parameter in parameters)


def _draw_seed() -> int:
    return int(torch.randint(2**62, (), device="cpu"))


def _attach_replay(passes: Passes, state: S, inputs: dict[FieldKey, Tensor]) -> S:
    """Returns ``state`` with sums whose backward pass reads the chunks again."""
    parameters = [parameter for parameter in passes.parameters() if parameter.requires_grad]
    position = {id(parameter): i for i, parameter in enumerate(parameters)}
    # Each module once, or functional_call would not restore one that is used in two places.
    names = {
        name: position[id(parameter)]
        for prefix, module in passes.named_modules()
        for name, parameter in module.named_parameters(prefix, False, remove_duplicate=False)
        if parameter.requires_grad
    }
    sums = _Replay.apply(passes, state, names, list(inputs), *parameters, *inputs.values())
    return state.replace(dict(zip(state.SUMS, sums, strict=True)))


class _Replay(torch.autograd.Function):
    """The autograd node of the streamed sums.

    Every parameter is an input, and gets its whole gradient at once. So ``autograd.grad``, hooks
    and DDP see an ordinary node.
    """

    @staticmethod
    def forward(
        ctx: Any,
        passes: Passes,
        state: BaseState,
        names: dict[str, int],
        keys: list[FieldKey],
        *tensors: Tensor,
    ) -> tuple[Tensor, ...]:
        ctx.passes, ctx.state, ctx.names, ctx.keys = passes, state, names, keys
        ctx.save_for_backward(*tensors)  # so that autograd detects an optimiser step
        return tuple(getattr(state, name).detach() for name in state.SUMS)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise RuntimeError(
                "pool_chunks does not differentiate twice, which would keep every chunk. Drop "
                "create_graph=True, or stream with the pool's init_state, update and finalize"
            )
        saved = ctx.saved_tensors
        count = len(saved) - len(ctx.keys)
        # Detached copies, so that the parameters' hooks do not run for each chunk.
        parameters = [parameter.detach().requires_grad_() for parameter in saved[:count]]
        substitutes = {name: parameters[i] for name, i in ctx.names.items()}
        arguments = ctx.state.zeroed(), grads, parameters
        parameter_grads, chunk_grads = functional_call(
            ctx.passes, substitutes, arguments, tie_weights=False
        )
        if not _compat.keeps_graph():
            del ctx.passes, ctx.state  # so that keeping the loss does not keep the chunks
        if all(grad is None for grad in parameter_grads):  # no elements: zeros, as in one call
            parameter_grads = [torch.zeros_like(parameter) for parameter in parameters]
        pairs = zip(ctx.keys, saved[count:], strict=True)
        input_grads = [
            chunk_grads[i] if i in chunk_grads else torch.zeros_like(x) for i, x in pairs
        ]
        return None, None, None, None, *parameter_grads, *input_grads
