"""Moves chunks to the pool's device."""

import functools
from collections import deque

import torch
from torch import Tensor

from pyg_setpool.streaming.chunked.sources import fields_of, map_chunk
from pyg_setpool.streaming.chunks import Chunk

_MAX_IN_FLIGHT = 2  # one chunk is worked on while the next is copied


class DeviceTransfer:
    """Moves chunk after chunk. On CUDA, each is copied during the work on the one before.

    Nothing is read ahead, which would change the order of random draws. It is enough that the host
    queues a chunk's work without waiting for it, and that the next copy is on another stream.
    """

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._finished: deque[torch.cuda.Event] = deque()  # the work before each recent chunk

    def __call__(self, chunk: Chunk) -> Chunk:
        if self._device.type == "cuda" and any(map(_can_stage, fields_of(chunk).values())):
            self._limit_chunks_in_flight()
        return map_chunk(self._move, chunk)

    def _limit_chunks_in_flight(self) -> None:
        """Stops a host that is faster than the device from filling memory with chunks."""
        self._finished.append(torch.cuda.current_stream(self._device).record_event())
        if len(self._finished) == _MAX_IN_FLIGHT:
            self._finished.popleft().synchronize()

    def _move(self, tensor: Tensor) -> Tensor:
        if self._device.type != "cuda" or not _can_stage(tensor):
            return tensor.to(self._device)
        compute, copies = torch.cuda.current_stream(self._device), _copy_stream(self._device)
        with torch.cuda.stream(copies):
            # Even if it is pinned already, since the source may overwrite it with the next chunk.
            # torch's allocator does not reuse this buffer until the copy from it has ended.
            staged = torch.empty_like(tensor, device="cpu", pin_memory=True).copy_(tensor)
            moved = staged.to(self._device, non_blocking=True)
        compute.wait_stream(copies)
        moved.record_stream(compute)  # or a later copy could take its memory during the work
        return moved


def _can_stage(tensor: Tensor) -> bool:
    differentiated = tensor.requires_grad and torch.is_grad_enabled()
    return tensor.is_cpu and type(tensor) is Tensor and not differentiated


@functools.cache  # torch caches device memory separately for each stream
def _copy_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)
