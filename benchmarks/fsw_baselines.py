"""The input forms in which fswlib, which has no ``index``, can take a batch of sets.

Each uses the parameters of one of our pools, so that gradients can be compared.
"""

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn import Module
from torch_geometric.utils import to_dense_batch

from benchmarks.sort_baselines import grouped
from benchmarks.workloads import Batch
from pyg_setpool import FSWAggregation

Form = Callable[[Module, Tensor, Tensor, int], Tensor]
# The sparse graph mode takes about 230 bytes and 2 microseconds for each element and slice.
MAX_SPARSE_VALUES = 2**24
MAX_CALLS = 10_000  # set by set; each takes a millisecond or more


def as_fswlib_module(pool: FSWAggregation) -> Module:
    """Returns fswlib's module without parameters. ``call`` gives it those of ``pool``."""
    from fswlib import FSWEmbedding

    learn = {"learnable_slices": True, "learnable_frequencies": True}
    module = FSWEmbedding(
        pool.in_channels, pool.num_slices, enable_bias=False, device="cpu", **learn
    )
    del module.slice_vectors, module.frequencies
    return module


def call(
    form: Form, module: Module, pool: FSWAggregation, x: Tensor, index: Tensor, num_sets: int
) -> Tensor:
    vars(module).update(slice_vectors=F.normalize(pool.theta), frequencies=pool.frequency)
    return form(module, x, index, num_sets)


def padded(embed: Module, x: Tensor, index: Tensor, num_sets: int) -> Tensor:
    dense, mask = to_dense_batch(*grouped(x, index), batch_size=num_sets)
    return embed(dense, mask.to(x.dtype))


def uniform(
    embed: Module, x: Tensor, index: Tensor, num_sets: int, at_once: int | None = None
) -> Tensor:
    dense = grouped(x, index)[0].unflatten(0, (num_sets, -1))
    return embed(dense, max_parallel_slices=at_once)


def by_set(embed: Module, x: Tensor, index: Tensor, num_sets: int) -> Tensor:
    sets = grouped(x, index)[0].split(index.bincount(minlength=num_sets).tolist())
    empty = x.new_zeros(len(embed.frequencies))
    return torch.stack([embed(rows) if len(rows) else empty for rows in sets])


def by_size(embed: Module, x: Tensor, index: Tensor, num_sets: int) -> Tensor:
    """Makes one call for all the sets of each size, so that nothing is padded."""
    sizes, order = index.bincount(minlength=num_sets).sort(stable=True)
    rank = order.argsort()
    sizes, counts = sizes.unique_consecutive(return_counts=True)
    groups = grouped(x, rank[index])[0].split((sizes * counts).tolist())
    parts = [
        embed(rows.unflatten(0, (count, -1)))
        if len(rows)
        else x.new_zeros(count, len(embed.frequencies))
        for rows, count in zip(groups, counts.tolist(), strict=True)
    ]
    return torch.cat(parts).index_select(0, rank)


def sparse(embed: Module, x: Tensor, index: Tensor, num_sets: int) -> Tensor:
    edges, shape = torch.stack(index.sort(stable=True)), (num_sets, len(x))
    adjacency = torch.sparse_coo_tensor(
        edges, x.new_ones(len(x)), shape, is_coalesced=True, check_invariants=False
    )
    return embed(x, adjacency, graph_mode=True)


def forms_for(batch: Batch) -> tuple[dict[str, Form], list[str]]:
    """Returns the forms that suit this batch, and the reasons for leaving out others."""
    forms: dict[str, Form] = {}
    if len(batch.index.bincount(minlength=batch.num_sets).unique()) == 1:
        forms |= {"uniform": uniform, "uniform, 32 slices at once": partial(uniform, at_once=32)}
    else:
        forms["size by size"] = by_size
    if batch.num_sets > 1:  # or they would be the uniform form again
        forms |= {"padded": padded, "set by set": by_set}
    forms["sparse graph"], left_out = sparse, []
    if batch.num_sets > MAX_CALLS:
        del forms["set by set"]
        left_out.append("set by set (not tried: its passes would take minutes)")
    if batch.x.numel() > MAX_SPARSE_VALUES:
        del forms["sparse graph"]
        left_out.append("sparse graph (not tried: it needs gigabytes, and would take minutes)")
    return forms, left_out
