"""Any pool on sets that arrive in chunks. `chunk` `[B, N]` says when each element arrives."""

from typing import Any

import torch
from torch import Generator, Tensor, nn
from torch_geometric.nn import aggr
from torch_geometric.utils import scatter, to_dense_batch

from pyg_setpool.bench.models.pools import DeepSets
from pyg_setpool.data.mixtures import stream

_REDUCTIONS = {aggr.MeanAggregation: "mean", aggr.SumAggregation: "sum", aggr.MaxAggregation: "max"}


def arrivals(labels: Tensor, kind: str, generator: Generator) -> Tensor:
    """`chunk` for one of `STREAMS`."""
    chunk = torch.empty_like(labels)
    for own, task in zip(chunk, labels, strict=True):
        parts = stream(task, kind, generator)
        own[torch.cat(parts)] = torch.repeat_interleave(torch.tensor(list(map(len, parts))))
    return chunk


def set_index(x: Tensor) -> Tensor:
    """The set of each row of `x.flatten(0, 1)`."""
    return torch.arange(len(x), device=x.device).repeat_interleave(x.size(1))


def stream_state(pool: Any, x: Tensor, chunk: Tensor | None) -> Any:
    """The state of a pool that streams, after every chunk of `x` `[B, N, C]`."""
    state, rows, index = pool.init_state(len(x)), x.flatten(0, 1), set_index(x)
    if chunk is None:
        return pool.update(state, rows, index)
    for now in chunk.flatten().argsort(stable=True).split(chunk.flatten().bincount().tolist()):
        state = pool.update(state, rows[now], index[now])
    return state


def pool_in_chunks(pool: Any, x: Tensor, chunk: Tensor) -> Tensor:
    """`[B, width]`. A pool that cannot stream gives the mean of its pooled chunks (appendix D)."""
    if hasattr(pool, "init_state"):
        return pool.finalize(stream_state(pool, x, chunk))
    keys, order = (set_index(x) * x.size(1) + chunk.flatten()).sort(stable=True)
    keys, index, sizes = keys.unique_consecutive(return_inverse=True, return_counts=True)
    rows, owner = x.flatten(0, 1)[order], keys // x.size(1)

    def combine(rows: Tensor, reduce: str) -> Tensor:
        if reduce == "mean":  # in which a chunk counts by its size
            return scatter(scatter(rows, index, reduce=reduce) * sizes[:, None], owner) / x.size(1)
        return scatter(scatter(rows, index, reduce=reduce), owner, reduce=reduce)

    if type(pool) in _REDUCTIONS:
        return combine(rows, _REDUCTIONS[type(pool)])
    if isinstance(pool, aggr.MultiAggregation) and pool.mode == "cat":
        return torch.cat([pool_in_chunks(part, x, chunk) for part in pool.aggrs], 1)
    if isinstance(pool, DeepSets):
        return pool.readout(combine(pool.element(rows), pool.reduction))
    if isinstance(pool, aggr.SetTransformerAggregation):  # the mean comes before its decoder
        dense, mask = to_dense_batch(rows, index)
        for encoder in pool.encoders:
            dense = encoder(dense, mask)
        seeds = nn.Sequential(*pool.decoders)(scatter(pool.pma(dense, mask), owner, reduce="mean"))
        return seeds.flatten(1) if pool.concat else seeds.mean(1)
    return scatter(pool(rows, index, dim_size=len(keys)), owner, reduce="mean")
