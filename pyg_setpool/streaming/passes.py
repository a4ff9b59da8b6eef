"""Two passes over the chunks: one for the sums, and one that pushes their gradients back."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from torch.nn.parameter import is_lazy

from pyg_setpool.ops.backend import reference_is_requested, use_backend
from pyg_setpool.ops.precision import widen
from pyg_setpool.streaming.chunks import Chunk, Digest, as_chunk, move, select
from pyg_setpool.streaming.encoder import check_leaves, differ, encode, try_out
from pyg_setpool.streaming.pool import StreamingPool
from pyg_setpool.streaming.randomness import Tape
from pyg_setpool.streaming.state import BaseState, S

_END = object()
_GLIMPSE = 4096  # values of the encoder's first result, which the replay must give again


class Passes(Module):
    """A module, so that ``functional_call`` can lend the replay stand-ins for the parameters."""

    def __init__(self, pool: StreamingPool, encoder: Module | None, chunks: Any) -> None:
        super().__init__()
        self.pool, self.encoder, self.source = pool, encoder, chunks
        self.device = pool._any_parameter().device
        self.fraction, self.seed = 1.0, 0  # of the sample that gradients go through
        self.tape, self.digest = Tape(self.device, chunks), Digest()
        self.glimpse: Tensor | None = None
        self.grad = torch.is_grad_enabled()
        self.autocast = {
            kind: (torch.get_autocast_dtype(kind), torch.is_autocast_enabled(kind))
            for kind in ("cpu", self.device.type)
            if torch.amp.is_autocast_available(kind)
        }
        self.backend = "torch" if reference_is_requested() else "auto"

    def stream(self, state: S, replayed: bool) -> S:
        """The first pass. If it is to be ``replayed``, it takes notes and builds no graph."""
        tried = False
        for step, chunk, rows in self._read(record=replayed):
            if replayed:
                self._note(chunk, rows)
            with self._setting(grad=self.grad and not replayed):
                x, index = move(chunk, self.device)
                if (encoder := self.encoder) is not None:
                    tried = tried or self._try_out(encoder, x)
                    x = self._encode(encoder, step, x, rows) if replayed else encode(encoder, x)
                state = self.pool.update(state, x, index)
        return state

    def forward(
        self, blank: BaseState, grads: Sequence[Tensor], parameters: list[Tensor]
    ) -> tuple[list[Tensor | None], dict[int, Tensor | None]]:
        """The replay. From the gradients of the sums, gives those of ``parameters``, and by their
        place those of the chunks that need one."""
        totals: list[Tensor | None] = [None] * len(parameters)
        of_chunks, digest, glimpse = {}, Digest(), None
        with self.tape.fork():
            for step, chunk, rows in self._read(record=False):
                leaf = chunk.x.detach().requires_grad_(chunk.x.requires_grad)
                with self._setting(grad=True):
                    sample = select(Chunk(leaf, chunk.index), rows)
                    digest.add(sample)
                    x, index = move(sample, self.device)
                    if self.encoder is not None:
                        self.tape.rewind(("encode", step))
                        x = encode(self.encoder, x)
                        glimpse = _glimpse(x) if glimpse is None else glimpse
                    part = self.pool.update(blank, x, index)
                inputs = [*parameters, leaf] if leaf.requires_grad else parameters
                found = _pull_back(part, grads, leaf.size(0) / x.size(0), inputs)
                totals = list(map(_add, totals, found))
                if leaf.requires_grad:
                    of_chunks[step] = found[-1]
        self._check_replay(digest, glimpse)
        return totals, of_chunks

    def _read(self, record: bool) -> Iterator[tuple[int, Chunk, Tensor | None]]:
        """Each chunk that has elements, after its place and before its sampled rows, if not all."""
        items, sampler = None, torch.Generator().manual_seed(self.seed)
        for step in itertools.count():
            self.tape.rewind(("read", step))
            # Loaders draw differently on a second pass, if they keep workers or a cache.
            recording = self.tape.record(("read", step), repeats=False) if record else nullcontext()
            with recording, self._setting(self.grad):
                items = iter(self.source) if items is None else items
                item = next(items, _END)
            if item is _END:
                return
            chunk = as_chunk(item)
            size = chunk.x.size(0)
            if (kept := max(round(self.fraction * size), 1)) < size:
                order = torch.randperm(size, generator=sampler, device="cpu")
                yield step, chunk, order[:kept].sort().values
            elif size > 0:
                yield step, chunk, None

    @contextmanager
    def _setting(self, grad: bool) -> Iterator[None]:
        """That of the caller of ``pool_chunks``, wherever the backward pass runs."""
        with ExitStack() as stack:
            stack.enter_context(torch.set_grad_enabled(grad))
            stack.enter_context(use_backend(self.backend))
            for kind, (dtype, enabled) in self.autocast.items():
                # A cached cast of a parameter would outlive its graph, or have none.
                stack.enter_context(torch.autocast(kind, dtype, enabled, cache_enabled=False))
            yield

    def _note(self, chunk: Chunk, rows: Tensor | None) -> None:
        if chunk.x.requires_grad and not isinstance(self.source, list):
            raise ValueError(
                f"Expected chunks that need a gradient to come in a list, got one from a "
                f"{type(self.source).__name__}. Pass what computes them as 'element_encoder', so "
                f"that memory stays constant; or detach them, or pass list(chunks)"
            )
        self.digest.add(select(chunk, rows))

    @torch.no_grad()
    def _try_out(self, encoder: Module, x: Tensor) -> bool:
        """Gives whether there were enough elements to try it on."""
        if any(map(is_lazy, (*encoder.parameters(), *encoder.buffers()))):
            encoder(x[:1].clone())  # creating them draws numbers that no replay would
        if x.size(0) > 1:
            try_out(encoder, x, self.tape)
        return x.size(0) > 1

    def _encode(self, encoder: Module, step: int, x: Tensor, rows: Tensor | None) -> Tensor:
        with self.tape.record(("encode" if rows is None else "all", step), repeats=rows is None):
            out = encode(encoder, x)
        if rows is not None:
            rows = rows.to(x.device)
            if self.tape.drew:  # the replay sees the sample alone, so it needs masks of its own
                with self.tape.record(("encode", step), repeats=True):
                    out = out.index_copy(0, rows, encode(encoder, x.index_select(0, rows)))
        if self.glimpse is None:
            self.glimpse = _glimpse(out if rows is None else out[rows])
        return out

    def _check_replay(self, digest: Digest, glimpse: Tensor | None) -> None:
        if not digest.matches(self.digest):
            raise RuntimeError(
                "Expected the same chunks in the same order when the backward pass reads them "
                "again, got others. Leave them unchanged until then, also in the encoder (no "
                "inplace=True on its input). Shuffle and augment with the default generators of "
                "torch, NumPy or random, and without persistent_workers; or pass list(chunks)"
            )
        if glimpse is not None and self.glimpse is not None and differ(self.glimpse, glimpse, 0.02):
            raise RuntimeError(
                "Expected 'element_encoder' to give the same results when the backward pass calls "
                "it again, got others. Call backward() before eval(), train() or any other change"
            )


def _glimpse(x: Tensor) -> Tensor:
    return x.detach().flatten()[:: x.numel() // _GLIMPSE + 1].clone()


def _pull_back(
    part: BaseState, grads: Sequence[Tensor], weight: float, inputs: list[Tensor]
) -> Sequence[Tensor | None]:
    pairs = zip((getattr(part, name) for name in part.SUMS), grads, strict=True)
    live = {out: grad if weight == 1 else grad * weight for out, grad in pairs if out.requires_grad}
    check_leaves(live, inputs)
    if not live:
        return [None] * len(inputs)
    return torch.autograd.grad(list(live), inputs, list(live.values()), allow_unused=True)


def _add(total: Tensor | None, grad: Tensor | None) -> Tensor | None:
    if grad is None:
        return total
    if total is None:
        return widen(grad).clone()  # autograd may give one tensor to several inputs
    return total.add_(grad)
