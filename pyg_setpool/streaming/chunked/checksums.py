"""Detects whether the second pass over the chunks repeated the first."""

import torch
from torch import Tensor

from pyg_setpool.streaming.chunked.encoder import differ
from pyg_setpool.streaming.chunks import Chunk

_INTEGER_OF_SIZE = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_MULTIPLIER = 0x5851F42D4C957F2D  # odd, so that multiplying loses no bits
_SAMPLE_SIZE = 4096


class Checksums:
    """A running checksum of the chunks, and a sample of the encoder's first output.

    Both stay on their device, so there is no host-device synchronisation between chunks.
    """

    def __init__(self) -> None:
        self._chunks = torch.zeros((), dtype=torch.long, device="cpu")
        self._encoded = torch.zeros((), dtype=torch.long, device="cpu")
        self._sample: Tensor | None = None

    def add(self, chunk: Chunk) -> None:
        self._chunks = _mix(self._chunks, chunk)

    def add_encoded(self, encoded: Tensor) -> None:
        """Adds an output of the encoder, for pools that need it to repeat bit for bit."""
        self._encoded = _mix(self._encoded, Chunk(encoded))

    def add_sample(self, encoded: Tensor, rows: Tensor | None) -> None:
        if self._sample is None:
            values = (encoded if rows is None else encoded[rows]).detach().flatten()
            self._sample = values[:: values.numel() // _SAMPLE_SIZE + 1].clone()

    def check_replay(self, replay: "Checksums") -> None:
        if int(self._chunks) != int(replay._chunks):
            raise RuntimeError(
                "Expected the same chunks in the same order in the forward and backward passes, "
                "but they changed. Leave them unchanged in between, also in the encoder (no "
                "inplace=True on its input). Shuffle and augment with the default generators of "
                "torch, NumPy or random, and without persistent_workers; or pass list(chunks)"
            )
        first, second = self._sample, replay._sample
        # With a tolerance, since torch may choose other kernels when it builds a graph.
        if first is not None and second is not None and differ(first, second, tolerance=0.02):
            raise RuntimeError(
                "Expected 'element_encoder' to give the same results when the backward pass calls "
                "it again, got others. Call backward() before you change the encoder"
            )
        if int(self._encoded) != int(replay._encoded):
            raise RuntimeError(
                "Expected 'element_encoder' to repeat its results bit for bit, since the backward "
                "pass finds the extremes by their values. Leave the encoder unchanged until then, "
                "and call torch.use_deterministic_algorithms(True)"
            )


def _mix(checksum: Tensor, chunk: Chunk) -> Tensor:
    # Row sums detect reordered elements, and column sums detect reordered channels.
    x = chunk.x.detach().reshape(chunk.x.size(0), -1)
    bits = _bits(x)
    parts = [_bits(x.sum(1)), bits.sum(0, dtype=bits.dtype)]
    if chunk.index is not None:
        parts.append(chunk.index.to(x.device))
    if chunk.weight is not None:
        parts.append(_bits(chunk.weight.detach()).to(x.device))
    words = torch.cat([part.long() for part in parts])
    position = torch.arange(1, words.size(0) + 1, device=x.device)
    return (checksum.to(x.device) + ((words ^ (words >> 32)) * position).sum()) * _MULTIPLIER


def _bits(x: Tensor) -> Tensor:
    return x.view(_INTEGER_OF_SIZE[x.element_size()])
