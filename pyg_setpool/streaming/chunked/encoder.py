"""Checks that an element encoder is deterministic and treats elements independently."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn import Module
from torch.nn.parallel import DistributedDataParallel
from torch.overrides import TorchFunctionMode

from pyg_setpool import _compat
from pyg_setpool.ops.precision import upcast
from pyg_setpool.streaming.chunked.randomness import RNGTape

_TEST_ROWS = 8
_DROPOUTS = F.dropout, F.dropout1d, F.dropout2d, F.dropout3d


def check_modules(encoder: Module) -> None:
    if not isinstance(encoder, Module):
        raise TypeError(
            f"Expected 'element_encoder' to be a torch.nn.Module, got {type(encoder).__name__}. "
            f"Put it in a module that holds all of its parameters"
        )
    for name, module in encoder.named_modules(prefix="element_encoder"):
        if isinstance(module, DistributedDataParallel):
            raise TypeError(
                f"Expected a plain module, but {name} is a DistributedDataParallel. Wrap the "
                f"model that calls pool_chunks instead"
            )
        if isinstance(module, _compat.BatchNorm) and (
            module.training or module.running_mean is None
        ):
            raise ValueError(
                f"Expected an encoder that maps each element by itself, but {name} is a batch norm "
                f"that uses the statistics of its chunk. Use torch.nn.LayerNorm, or call eval() on "
                f"a batch norm that has running statistics"
            )


def cast_for_encoder(encoder: Module, x: Tensor) -> Tensor:
    """Casts elements that are stored in half precision to the dtype of the encoder's layers."""
    if x.dtype not in (torch.float16, torch.bfloat16):
        return x
    tensors = (*encoder.parameters(), *encoder.buffers())
    dtypes = [tensor.dtype for tensor in tensors if tensor.is_floating_point()]
    return x if not dtypes or x.dtype in dtypes else x.to(dtypes[0])


def encode(encoder: Module, x: Tensor) -> Tensor:
    out = encoder(x)
    if not isinstance(out, Tensor) or out.dim() != 2 or out.size(0) != x.size(0):
        got = f"shape {list(out.shape)}" if isinstance(out, Tensor) else type(out).__name__
        raise ValueError(
            f"Expected 'element_encoder' to give one row for each of {x.size(0)} elements, got "
            f"{got}. Let it return [elements, channels]"
        )
    return out


def check_elementwise(
    encoder: Module, x: Tensor, tape: RNGTape, allowed_leaves: list[Tensor]
) -> bool:
    """Raises if the encoder mixes elements: one is encoded among others, and among its copies.

    Returns whether the test was conclusive. It is not if the elements of ``x`` are all equal.
    """
    rows = x[:: max(x.size(0) // _TEST_ROWS, 1)][:_TEST_ROWS]
    middle = rows.size(0) // 2  # a recurrent or causal layer looks only one way
    versions, copies = _versions(encoder), rows[middle].expand_as(rows)

    def probe(batch: Tensor) -> Tensor:
        with tape.fork():
            return encode(encoder, batch.clone(memory_format=torch.contiguous_format))

    among_others, among_copies = probe(rows), probe(copies)
    if changed := [name for name, v in _versions(encoder).items() if v != versions.get(name, v)]:
        raise ValueError(
            f"Expected an encoder that stays the same from chunk to chunk, but a call changes its "
            f"buffer {changed[0]!r}. Call eval() on that layer, or leave it out"
        )
    mixes = differ(among_others[middle], among_copies[middle], tolerance=1e-3)
    if tape.last_step_drew and not mixes:  # masks differ by position, and may drop the element
        with _without_dropout(encoder):
            among_copies = probe(copies)
            mixes = differ(probe(rows)[middle], among_copies[middle], tolerance=1e-3)
    if mixes:
        raise ValueError(
            "Expected an encoder that maps each element by itself, but an element's result changes "
            "with the rest of its chunk, or from call to call. Use torch.nn.LayerNorm for a norm "
            "over elements, move attention among them to UMBCAggregation(slot_encoder=...), and "
            "draw random numbers from torch's default generator"
        )
    if not tape.last_step_drew and differ(among_copies[0], among_copies[-1], tolerance=0.02):
        raise ValueError(
            "Expected an encoder that maps each element by itself, but an element's result changes "
            "with its position in the chunk. Give each element its position as a feature"
        )
    # The replay checks this too, but autograd.grad for an unregistered tensor skips the replay.
    check_leaves([among_others], allowed_leaves)
    return rows.size(0) > 2 and not rows.equal(copies)


@contextmanager
def _without_dropout(encoder: Module) -> Iterator[None]:
    """Runs the encoder in eval mode, without compiling it again for that."""
    # A layer with its own train() may cache weights in eval mode, which training would leave stale.
    modes = {m: False for m in training_modes([encoder]) if type(m).train is Module.train}
    with use_training_modes(modes), torch.compiler.set_stance("force_eager"), _SkipDropout():
        yield


class _SkipDropout(TorchFunctionMode):
    """Skips functional dropout, which by default also acts in eval mode."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return args[0] if func in _DROPOUTS else func(*args, **(kwargs or {}))


def training_modes(models: Iterable[Module]) -> dict[Module, bool]:
    """Maps each layer to its ``training`` flag. A frozen TorchScript module has no mode."""
    layers = (layer for model in models for layer in model.modules())
    return {layer: layer.training for layer in layers if hasattr(layer, "training")}


@contextmanager
def use_training_modes(modes: dict[Module, bool]) -> Iterator[None]:
    switched = [layer for layer, training in modes.items() if layer.training != training]
    try:
        for layer in switched:
            layer.training = modes[layer]
        yield
    finally:
        for layer in switched:
            layer.training = not modes[layer]


def _versions(encoder: Module) -> dict[str, int]:
    return {name: _compat.version(b) for name, b in encoder.named_buffers() if not b.is_inference()}


def differ(a: Tensor, b: Tensor, tolerance: float) -> bool:
    """Whether their relative difference exceeds both ``tolerance`` and rounding error."""
    if a.shape != b.shape:
        return True
    rounding = 4 * torch.finfo(a.dtype).eps if a.is_floating_point() else 0
    a, b = upcast(a.detach()), upcast(b.detach())
    return bool((a - b).norm() > max(tolerance, rounding) * a.norm())


def check_leaves(outputs: Iterable[Tensor], allowed_leaves: list[Tensor]) -> None:
    """Raises if the graph has other leaves, since their gradients would be lost."""
    allowed = set(map(id, allowed_leaves))
    nodes = [out.grad_fn for out in outputs]
    # Under functional_call, a parameter may have a graph too, which is not searched.
    seen = {None, *nodes, *(tensor.grad_fn for tensor in allowed_leaves)}
    while nodes:
        node = nodes.pop()
        leaf = getattr(node, "variable", None)
        if leaf is not None and id(leaf) not in allowed:
            raise RuntimeError(
                f"Expected all that needs a gradient to be a parameter of 'element_encoder' or of "
                f"the pool, but they also use a tensor of shape {list(leaf.shape)}. Register it or "
                f"its module in the encoder, or detach it"
            )
        unseen = {child for child, _ in getattr(node, "next_functions", ())} - seen
        seen |= unseen
        nodes += unseen
