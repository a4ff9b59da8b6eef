"""Two passes over the chunks: one for the sums, and a replay for their gradients."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from torch.nn.parameter import is_lazy

from pyg_setpool.nn.streaming import StreamingPool
from pyg_setpool.ops.backend import requested_backend, use_backend
from pyg_setpool.ops.precision import upcast
from pyg_setpool.segments import to_device_async
from pyg_setpool.streaming.chunked.checksums import Checksums
from pyg_setpool.streaming.chunked.encoder import (
    cast_for_encoder,
    check_elementwise,
    check_leaves,
    encode,
    training_modes,
    use_training_modes,
)
from pyg_setpool.streaming.chunked.randomness import RNGTape
from pyg_setpool.streaming.chunked.reductions import Reduction
from pyg_setpool.streaming.chunked.sources import FieldKey, as_chunk, fields_requiring_grad, select
from pyg_setpool.streaming.chunked.transfer import DeviceTransfer
from pyg_setpool.streaming.chunks import Chunk
from pyg_setpool.streaming.state import BaseState, S

_END = object()


class Passes(Module):
    """A module, so that ``functional_call`` can substitute the parameters during the replay."""

    def __init__(self, pool: StreamingPool, encoder: Module | None, chunks: Any) -> None:
        super().__init__()
        self.pool, self.encoder, self.source = pool, encoder, chunks
        # Gradients go through this fraction of each chunk's rows, sampled with this seed.
        self.fraction, self.seed = 1.0, 0
        self.tape, self.checksums = RNGTape(chunks), Checksums()
        self.encoder_is_checked = False
        # The caller's context, which the replay restores.
        self.grad_enabled, self.modes = torch.is_grad_enabled(), training_modes(self.children())
        self.autocast, self.backend = _autocast_state("cpu"), requested_backend()
        # The backward pass finds a max or min by equality, so it must recompute the same bits.
        self.bit_exact = isinstance(pool, Reduction) and pool.is_extreme
        self.last_empty_chunk: Chunk | None = None
        self.transfer: DeviceTransfer | None = None
        tensors = itertools.chain(pool._summed_parameters(), self.parameters(), self.buffers())
        if (first := next(tensors, None)) is not None:
            self._set_device(first.device)

    def _set_device(self, device: torch.device) -> DeviceTransfer:
        self.tape.watch(device)
        self.autocast |= _autocast_state(device.type)
        self.transfer = DeviceTransfer(device)
        return self.transfer

    def _move(self, chunk: Chunk) -> Chunk:
        """Moves ``chunk`` to the pool's device, else the encoder's, else the first chunk's."""
        chunk = (self.transfer or self._set_device(chunk.x.device))(chunk)
        if self.encoder is None:
            return chunk
        return chunk._replace(x=cast_for_encoder(self.encoder, chunk.x))

    def stream(self, state: S, will_replay: bool) -> S:
        """Runs the first pass. With ``will_replay``, it records checksums and builds no graph."""
        for step, chunk, rows in self._read(record=will_replay):
            if will_replay:
                self._record_chunk(chunk, rows)
            with self._caller_context(grad=self.grad_enabled and not will_replay):
                moved = self._move(chunk)
                if self.encoder is not None:
                    self._check_encoder(self.encoder, moved.x.detach(), will_replay)
                    moved = moved._replace(
                        x=self._encode(self.encoder, step, moved.x, rows, record=will_replay)
                    )
                if will_replay:
                    state = self._record_update(state, step, moved, rows)
                else:
                    state = self._update(state, moved)
                del moved  # before the next chunk is read
        if isinstance(self.pool, Reduction) and self.last_empty_chunk and not state.total.size(1):
            with self._caller_context(grad=False):  # only to learn the width
                moved = self._move(self.last_empty_chunk)
                x = moved.x if self.encoder is None else encode(self.encoder, moved.x)
                state = self._update(state, moved._replace(x=x))
        return state

    def _update(self, state: S, chunk: Chunk) -> S:
        return self.pool.update(state, chunk.x, chunk.index, weight=chunk.weight)

    def _record_update(self, state: S, step: int, chunk: Chunk, rows: Tensor | None) -> S:
        """Updates ``state``, and records what the pool draws, as an adapter with dropout does."""
        label = "update" if rows is None else "update all"
        with self.tape.record((label, step), repeats=rows is None):
            updated = self._update(state, chunk)
        if rows is None or not self.tape.last_step_drew:
            return updated
        # The replay sees the sample alone, so it needs separate dropout masks.
        with self.tape.record(("update", step), repeats=True):
            state = self._update(state, select(chunk, rows))
        others = rows.new_ones(chunk.x.size(0)).index_fill(0, rows, 0).nonzero()[:, 0]
        with self.tape.record(("update others", step), repeats=False):
            return self._update(state, select(chunk, others))

    def forward(
        self, empty_state: BaseState, grads: Sequence[Tensor], parameters: list[Tensor]
    ) -> tuple[list[Tensor | None], dict[FieldKey, Tensor | None]]:
        """Runs the replay, given ``grads``, the gradients of the sums.

        Returns the gradients of ``parameters``, and those of the chunks' fields that need one.
        """
        totals: list[Tensor | None] = [None] * len(parameters)
        chunk_grads, checksums = {}, Checksums()
        with self.tape.fork(), use_training_modes(self.modes):
            for step, chunk, rows in self._read(record=False):
                inputs = fields_requiring_grad(chunk)
                leaves = {name: field.detach().requires_grad_() for name, field in inputs.items()}
                chunk = chunk._replace(**leaves)
                chunk_state = self._replay_chunk(empty_state, step, chunk, rows, checksums)
                scale = 1 if rows is None else chunk.x.size(0) / rows.size(0)
                new_grads = _vjp(chunk_state, grads, scale, [*parameters, *leaves.values()])
                totals = list(map(_add, totals, new_grads))
                for name, grad in zip(leaves, new_grads[len(parameters) :], strict=True):
                    chunk_grads[step, name] = grad
                del chunk_state, new_grads  # so that the next chunk can reuse their memory
        self.pool._check_state(empty_state)  # on a GPU, update leaves some changes to this check
        self.checksums.check_replay(checksums)
        return totals, chunk_grads

    def _replay_chunk(
        self, empty_state: S, step: int, chunk: Chunk, rows: Tensor | None, checksums: Checksums
    ) -> S:
        with self._caller_context(grad=True):
            sample = select(chunk, rows)
            checksums.add(sample)
            moved = self._move(sample)
            if self.encoder is not None:
                self.tape.rewind(("encode", step))
                moved = moved._replace(x=encode(self.encoder, moved.x))
                checksums.add_sample(moved.x, None)
                if self.bit_exact:
                    checksums.add_encoded(moved.x)
            self.tape.rewind(("update", step))
            return self._update(empty_state, moved)

    def _read(self, record: bool) -> Iterator[tuple[int, Chunk, Tensor | None]]:
        """Yields ``(position, chunk, sampled rows or None)`` for each chunk that has elements."""
        items, sampler = None, torch.Generator().manual_seed(self.seed)
        for step in itertools.count():
            self.tape.rewind(("read", step))
            # Loaders draw differently on a second pass, if they keep workers or a cache.
            recording = self.tape.record(("read", step), repeats=False) if record else nullcontext()
            with recording, self._caller_context(self.grad_enabled):
                items = iter(self.source) if items is None else items
                item = next(items, _END)
            if item is _END:
                return
            chunk = as_chunk(item)
            size = chunk.x.size(0)
            if (num_sampled := max(round(self.fraction * size), 1)) < size:
                order = torch.randperm(size, generator=sampler, device="cpu")
                yield step, chunk, order[:num_sampled].sort().values
            elif size > 0:
                yield step, chunk, None
            else:
                self.last_empty_chunk = chunk

    @contextmanager
    def _caller_context(self, grad: bool) -> Iterator[None]:
        """Restores the caller's backend and autocast, on whichever thread backward runs."""
        with ExitStack() as stack:
            stack.enter_context(torch.set_grad_enabled(grad))
            stack.enter_context(use_backend(self.backend))
            for kind, (dtype, enabled) in self.autocast.items():
                # A cached cast of a parameter would outlive its graph, or have none.
                stack.enter_context(torch.autocast(kind, dtype, enabled, cache_enabled=False))
            yield

    def _record_chunk(self, chunk: Chunk, rows: Tensor | None) -> None:
        if fields_requiring_grad(chunk) and not isinstance(self.source, list):
            raise ValueError(
                f"Expected chunks that need a gradient to come in a list, got one from a "
                f"{type(self.source).__name__}. Pass what computes them as 'element_encoder', so "
                f"that memory stays constant; or detach them, or pass list(chunks)"
            )
        self.checksums.add(select(chunk, rows))

    def _check_encoder(self, encoder: Module, x: Tensor, will_replay: bool) -> None:
        if self.encoder_is_checked:
            return
        with torch.set_grad_enabled(will_replay):
            if any(map(is_lazy, (*encoder.parameters(), *encoder.buffers()))):
                encoder(x[:1].clone())  # initialise them before the RNG state is recorded
            if x.size(0) > 1:
                self.encoder_is_checked = check_elementwise(
                    encoder, x, self.tape, list(self.parameters())
                )

    def _encode(
        self, encoder: Module, step: int, x: Tensor, rows: Tensor | None, record: bool
    ) -> Tensor:
        if not record:
            return encode(encoder, x)
        label = "encode" if rows is None else "encode all"
        recording = self.tape.record((label, step), repeats=rows is None)
        with recording, torch.set_grad_enabled(self.bit_exact):  # a graph may take other kernels
            out = encode(encoder, x).detach()
        if self.bit_exact:
            self.checksums.add_encoded(out)
        if rows is not None and self.tape.last_step_drew:
            # The replay sees the sample alone, so it needs separate dropout masks.
            rows = to_device_async(rows, x)
            with self.tape.record(("encode", step), repeats=True):
                out = out.index_copy(0, rows, encode(encoder, x.index_select(0, rows)))
        self.checksums.add_sample(out, rows)
        return out


def _autocast_state(kind: str) -> dict[str, tuple[torch.dtype, bool]]:
    if not torch.amp.is_autocast_available(kind):
        return {}
    return {kind: (torch.get_autocast_dtype(kind), torch.is_autocast_enabled(kind))}


def _vjp(
    chunk_state: BaseState, grads: Sequence[Tensor], scale: float, inputs: list[Tensor]
) -> Sequence[Tensor | None]:
    pairs = zip((getattr(chunk_state, name) for name in chunk_state.SUMS), grads, strict=True)
    outputs = {
        out: grad if scale == 1 else grad * scale for out, grad in pairs if out.requires_grad
    }
    check_leaves(outputs, inputs)
    if not outputs:
        return [None] * len(inputs)
    return torch.autograd.grad(list(outputs), inputs, list(outputs.values()), allow_unused=True)


def _add(total: Tensor | None, grad: Tensor | None) -> Tensor | None:
    if grad is None:
        return total
    if total is None:
        return upcast(grad).clone()  # autograd may give one tensor to several inputs
    total.add_(grad)
    return total.coalesce() if total.is_sparse else total  # else it grows with each chunk
