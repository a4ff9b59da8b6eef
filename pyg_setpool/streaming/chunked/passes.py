"""Two passes over the chunks: one for the sums, and one that pushes their gradients back."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from torch.nn.parameter import is_lazy

from pyg_setpool.ops.backend import requested_backend, use_backend
from pyg_setpool.ops.precision import widen
from pyg_setpool.segments import send
from pyg_setpool.streaming.chunked.encoder import (
    check_leaves,
    encode,
    in_modes,
    match_encoder,
    modes_of,
    try_out,
)
from pyg_setpool.streaming.chunked.notes import Notes
from pyg_setpool.streaming.chunked.randomness import Tape
from pyg_setpool.streaming.chunked.reductions import Reduction
from pyg_setpool.streaming.chunked.sources import Place, as_chunk, learned_fields, select
from pyg_setpool.streaming.chunked.transfer import Transfer
from pyg_setpool.streaming.chunks import Chunk
from pyg_setpool.streaming.pool import StreamingPool
from pyg_setpool.streaming.state import BaseState, S

_END = object()


class Passes(Module):
    """A module, so that ``functional_call`` can lend the replay stand-ins for the parameters."""

    def __init__(self, pool: StreamingPool, encoder: Module | None, chunks: Any) -> None:
        super().__init__()
        self.pool, self.encoder, self.source = pool, encoder, chunks
        self.fraction, self.seed = 1.0, 0  # of the sample that gradients go through
        self.tape, self.notes, self.tried = Tape(chunks), Notes(), False
        self.grad, self.modes = torch.is_grad_enabled(), modes_of(self.children())
        self.autocast, self.backend = _autocast_of("cpu"), requested_backend()
        # An extreme is found again by its value, so the replay must round as the first pass did.
        self.exact = isinstance(pool, Reduction) and pool.is_extreme
        self.hollow: Chunk | None = None  # the last chunk without elements
        self.transfer: Transfer | None = None
        held = itertools.chain(pool._summed_parameters(), self.parameters(), self.buffers())
        if (first := next(held, None)) is not None:
            self._settle(first.device)

    def _settle(self, device: torch.device) -> Transfer:
        self.tape.watch(device)
        self.autocast |= _autocast_of(device.type)
        self.transfer = Transfer(device)
        return self.transfer

    def _move(self, chunk: Chunk) -> Chunk:
        """To the device of the pool, or else of the encoder, or else of the first chunk."""
        chunk = (self.transfer or self._settle(chunk.x.device))(chunk)
        if self.encoder is None:
            return chunk
        return chunk._replace(x=match_encoder(self.encoder, chunk.x))

    def stream(self, state: S, replayed: bool) -> S:
        """The first pass. If it is to be ``replayed``, it takes notes and builds no graph."""
        for step, chunk, rows in self._read(record=replayed):
            if replayed:
                self._note(chunk, rows)
            with self._setting(grad=self.grad and not replayed):
                moved = self._move(chunk)
                if self.encoder is not None:
                    self._try_out(self.encoder, moved.x.detach(), replayed)
                    moved = moved._replace(
                        x=self._encode(self.encoder, step, moved.x, rows, record=replayed)
                    )
                if replayed:
                    state = self._record_update(state, step, moved, rows)
                else:
                    state = self._update(state, moved)
                del moved  # before the next chunk is read
        if isinstance(self.pool, Reduction) and self.hollow and not state.total.size(1):
            with self._setting(grad=False):  # only to learn the width
                moved = self._move(self.hollow)
                x = moved.x if self.encoder is None else encode(self.encoder, moved.x)
                state = self._update(state, moved._replace(x=x))
        return state

    def _update(self, state: S, chunk: Chunk) -> S:
        if chunk.weight is None:
            return self.pool.update(state, *chunk)
        return self.pool.update(state, *chunk, weight=chunk.weight)

    def _record_update(self, state: S, step: int, chunk: Chunk, rows: Tensor | None) -> S:
        """The pool's layers may draw random numbers too, as an adapter with dropout does."""
        with self.tape.record(("update" if rows is None else "update all", step), rows is None):
            whole = self._update(state, chunk)
        if rows is None or not self.tape.drew:
            return whole
        # The replay sees the sample alone, so the sample needs masks of its own.
        with self.tape.record(("update", step), repeats=True):
            state = self._update(state, select(chunk, rows))
        others = rows.new_ones(chunk.x.size(0)).index_fill(0, rows, 0).nonzero()[:, 0]
        with self.tape.record(("update others", step), repeats=False):
            return self._update(state, select(chunk, others))

    def forward(
        self, blank: BaseState, grads: Sequence[Tensor], parameters: list[Tensor]
    ) -> tuple[list[Tensor | None], dict[Place, Tensor | None]]:
        """The replay. From the gradients of the sums, gives those of ``parameters``, and by their
        place those of the elements and weights that need one."""
        totals: list[Tensor | None] = [None] * len(parameters)
        of_chunks, notes = {}, Notes()
        with self.tape.fork(), in_modes(self.modes):
            for step, chunk, rows in self._read(record=False):
                leaves = {n: t.detach().requires_grad_() for n, t in learned_fields(chunk).items()}
                part = self._repeat(blank, step, chunk._replace(**leaves), rows, notes)
                scale = 1 if rows is None else chunk.x.size(0) / rows.size(0)
                found = _pull_back(part, grads, scale, [*parameters, *leaves.values()])
                totals = list(map(_add, totals, found))
                for name, grad in zip(leaves, found[len(parameters) :], strict=True):
                    of_chunks[step, name] = grad
                del part, found  # or they would split the memory that the next chunk reuses
        self.pool._check_state(blank)  # on a GPU, update leaves some changes to this check
        self.notes.check_replay(notes)
        return totals, of_chunks

    def _repeat(self, blank: S, step: int, chunk: Chunk, rows: Tensor | None, notes: Notes) -> S:
        with self._setting(grad=True):
            sample = select(chunk, rows)
            notes.add(sample)
            moved = self._move(sample)
            if self.encoder is not None:
                self.tape.rewind(("encode", step))
                moved = moved._replace(x=encode(self.encoder, moved.x))
                notes.glance(moved.x, None)
                if self.exact:
                    notes.add_encoded(moved.x)
            self.tape.rewind(("update", step))
            return self._update(blank, moved)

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
            else:
                self.hollow = chunk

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
        if learned_fields(chunk) and not isinstance(self.source, list):
            raise ValueError(
                f"Expected chunks that need a gradient to come in a list, got one from a "
                f"{type(self.source).__name__}. Pass what computes them as 'element_encoder', so "
                f"that memory stays constant; or detach them, or pass list(chunks)"
            )
        self.notes.add(select(chunk, rows))

    def _try_out(self, encoder: Module, x: Tensor, replayed: bool) -> None:
        if self.tried:
            return
        with torch.set_grad_enabled(replayed):
            if any(map(is_lazy, (*encoder.parameters(), *encoder.buffers()))):
                encoder(x[:1].clone())  # creating them draws numbers that no replay would
            if x.size(0) > 1:
                self.tried = try_out(encoder, x, self.tape, list(self.parameters()))

    def _encode(
        self, encoder: Module, step: int, x: Tensor, rows: Tensor | None, record: bool
    ) -> Tensor:
        if not record:
            return encode(encoder, x)
        recording = self.tape.record(("encode" if rows is None else "all", step), rows is None)
        with recording, torch.set_grad_enabled(self.exact):  # a graph may take other kernels
            out = encode(encoder, x).detach()
        if self.exact:
            self.notes.add_encoded(out)
        if rows is not None and self.tape.drew:
            # The replay sees the sample alone, so the sample needs masks of its own.
            rows = send(rows, x)
            with self.tape.record(("encode", step), repeats=True):
                out = out.index_copy(0, rows, encode(encoder, x.index_select(0, rows)))
        self.notes.glance(out, rows)
        return out


def _autocast_of(kind: str) -> dict[str, tuple[torch.dtype, bool]]:
    if not torch.amp.is_autocast_available(kind):
        return {}
    return {kind: (torch.get_autocast_dtype(kind), torch.is_autocast_enabled(kind))}


def _pull_back(
    part: BaseState, grads: Sequence[Tensor], scale: float, inputs: list[Tensor]
) -> Sequence[Tensor | None]:
    pairs = zip((getattr(part, name) for name in part.SUMS), grads, strict=True)
    live = {out: grad if scale == 1 else grad * scale for out, grad in pairs if out.requires_grad}
    check_leaves(live, inputs)
    if not live:
        return [None] * len(inputs)
    return torch.autograd.grad(list(live), inputs, list(live.values()), allow_unused=True)


def _add(total: Tensor | None, grad: Tensor | None) -> Tensor | None:
    if grad is None:
        return total
    if total is None:
        return widen(grad).clone()  # autograd may give one tensor to several inputs
    total.add_(grad)
    return total.coalesce() if total.is_sparse else total  # or it would keep a row an element
