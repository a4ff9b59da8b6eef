"""Small models, and their results without ``pool_chunks``."""

import torch
from torch import nn

from pyg_setpool import (
    Chunk,
    GatedAttentionAggregation,
    PMAAggregation,
    PSWEAggregation,
    SSEAggregation,
    StreamingPSWEAggregation,
    UMBCAggregation,
    pool_chunks,
)
from tests.helpers import scramble

POOLS = {
    "gated": lambda: GatedAttentionAggregation(4, 3, 2),
    "pma": lambda: PMAAggregation(4, 2, 2),
    "sse": lambda: SSEAggregation(4, 5, [3, 2]),
    "umbc": lambda: UMBCAggregation(4, 6, 5, 2, slot_dropout=0.5, num_parallel=2),
    "umbc-pswe": lambda: UMBCAggregation(
        4, 4, 3, 2, activation="slot-exp", slot_encoder=PSWEAggregation(4, 3, 2)
    ),
    "pswe": lambda: StreamingPSWEAggregation(4, 5, 3, num_bins=16),
}


class Model(nn.Module):
    """The encoder's first layer also serves the head. All of it is in training mode."""

    def __init__(self, name, dropout=0.0):
        super().__init__()
        shared = nn.Linear(3, 4)
        self.encoder = nn.Sequential(shared, nn.Tanh(), nn.Dropout(dropout), nn.Linear(4, 4))
        self.pool = POOLS[name]()
        self.head = nn.Sequential(nn.Linear(self.pool.out_channels, 3), nn.Tanh(), shared)
        scramble(self).double()

    def forward(self, chunks, dim_size=1, **options):
        return self.head(pool_chunks(self.pool, chunks, dim_size, self.encoder, **options))

    def one_shot(self, x, index, dim_size, **options):
        return self.head(self.pool(self.encoder(x), index, dim_size=dim_size, **options))

    def one_pass(self, chunks, dim_size=1):
        """With the whole graph kept, and so with the dropout masks of a pass in chunks."""
        state = self.pool.init_state(dim_size)
        for chunk in chunks:
            x, index, _ = chunk if isinstance(chunk, Chunk) else Chunk(chunk)
            state = self.pool.update(state, self.encoder(x), index)
        return self.head(self.pool.finalize(state))


def cut(x, index, sizes):
    return [Chunk(*pair) for pair in zip(x.split(sizes), index.split(sizes), strict=True)]


def loss(out):
    return (out + torch.arange(4, device=out.device)).square().sum()


def results(model, run, *inputs, seed=0):
    """The output of ``run``, then the gradients of all parameters and of ``inputs``."""
    torch.manual_seed(seed)
    out = run()
    learned = [p for p in model.parameters() if p.requires_grad]
    return [out.detach(), *torch.autograd.grad(loss(out), [*learned, *inputs])]


def assert_same(actual, expected, tolerance=1e-9):
    torch.testing.assert_close(actual, expected, rtol=tolerance, atol=tolerance)
