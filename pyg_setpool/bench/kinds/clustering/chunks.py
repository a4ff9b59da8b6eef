"""Applies any pool to sets that arrive in chunks. `chunk` `[B, N]` is each element's chunk."""

from typing import Any

import torch
from torch import Generator, Tensor, nn
from torch_geometric.nn import aggr
from torch_geometric.utils import scatter, to_dense_batch

from pyg_setpool.bench.models.pools import DeepSets
from pyg_setpool.data.datasets.mixtures import stream

_REDUCTIONS = {aggr.MeanAggregation: "mean", aggr.SumAggregation: "sum", aggr.MaxAggregation: "max"}


def chunk_index(labels: Tensor, kind: str, generator: Generator) -> Tensor:
    """Returns `chunk` for the stream `kind`, which is one of `STREAMS`."""
    chunk = torch.empty_like(labels)
    for row, task in zip(chunk, labels, strict=True):
        chunks = stream(task, kind, generator)
        row[torch.cat(chunks)] = torch.repeat_interleave(torch.tensor(list(map(len, chunks))))
    return chunk


def set_index(x: Tensor) -> Tensor:
    """Returns the set of each row of `x.flatten(0, 1)`."""
    return torch.arange(len(x), device=x.device).repeat_interleave(x.size(1))


def stream_state(pool: Any, x: Tensor, chunk: Tensor | None) -> Any:
    """Returns the state of a streaming pool after every chunk of `x` `[B, N, C]`."""
    state, rows, index = pool.init_state(len(x)), x.flatten(0, 1), set_index(x)
    if chunk is None:
        return pool.update(state, rows, index)
    for ids in chunk.flatten().argsort(stable=True).split(chunk.flatten().bincount().tolist()):
        state = pool.update(state, rows[ids], index[ids])
    return state


def pool_in_chunks(pool: Any, x: Tensor, chunk: Tensor) -> Tensor:
    """Returns `[B, width]`. A pool that cannot stream averages its pooled chunks (appendix D)."""
    if hasattr(pool, "init_state"):
        return pool.finalize(stream_state(pool, x, chunk))
    keys, order = (set_index(x) * x.size(1) + chunk.flatten()).sort(stable=True)
    keys, index, sizes = keys.unique_consecutive(return_inverse=True, return_counts=True)
    rows, chunk_set = x.flatten(0, 1)[order], keys // x.size(1)

    def combine(rows: Tensor, reduce: str) -> Tensor:
        if reduce == "mean":  # weighted by the sizes of the chunks
            return scatter(
                scatter(rows, index, reduce=reduce) * sizes[:, None], chunk_set
            ) / x.size(1)
        return scatter(scatter(rows, index, reduce=reduce), chunk_set, reduce=reduce)

    if type(pool) in _REDUCTIONS:
        return combine(rows, _REDUCTIONS[type(pool)])
    if isinstance(pool, aggr.MultiAggregation) and pool.mode == "cat":
        return torch.cat([pool_in_chunks(one, x, chunk) for one in pool.aggrs], 1)
    if isinstance(pool, DeepSets):
        return pool.readout(combine(pool.element(rows), pool.reduction))
    if isinstance(pool, aggr.SetTransformerAggregation):  # the mean comes before its decoder
        dense, mask = to_dense_batch(rows, index)
        for encoder in pool.encoders:
            dense = encoder(dense, mask)
        seeds = nn.Sequential(*pool.decoders)(
            scatter(pool.pma(dense, mask), chunk_set, reduce="mean")
        )
        return seeds.flatten(1) if pool.concat else seeds.mean(1)
    return scatter(pool(rows, index, dim_size=len(keys)), chunk_set, reduce="mean")
