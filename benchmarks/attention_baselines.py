"""Attention on padded batches: PyG's own module, and versions on ``scaled_dot_product_attention``.

Each takes its parameters from one of our modules. Elements are projected before they are padded,
and equally large sets get no mask, so padding costs these versions no more than it must.
"""

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.nn.aggr.utils import PoolingByMultiheadAttention
from torch_geometric.utils import to_dense_batch

from pyg_setpool import ISAB, PMAAggregation, UMBCAggregation


def as_pyg_module(pool: PMAAggregation) -> PoolingByMultiheadAttention:
    """Returns PyG's PMA, sharing the parameters of ``pool``."""
    module = PoolingByMultiheadAttention(pool.channels, pool.num_seeds, pool.heads, pool.layer_norm)
    module.load_state_dict(dict(pool.named_parameters()), assign=True)
    return module


def pma_pyg(module: PoolingByMultiheadAttention, x: Tensor, index: Tensor, num_sets: int) -> Tensor:
    return module(*to_dense_batch(x, index, batch_size=num_sets)).flatten(1)


def pma_padded(pool: PMAAggregation, x: Tensor, index: Tensor, num_sets: int) -> Tensor:
    out = _pooling_block(pool.mab, pool.seed, pool.lin(x).relu(), index, num_sets)
    return (out * pool.weight).sum(1)


def isab_padded(layer: ISAB, x: Tensor, index: Tensor, num_sets: int) -> Tensor:
    induced = _pooling_block(layer.mab1, layer.ind, x, index, num_sets)
    block = layer.mab2
    q, mask = _pad(_project(block, x, 0), index, num_sets)
    out = _attention(q, _project(block, induced, 1), _project(block, induced, 2), None, block.heads)
    out = out.flatten(0, 1)
    return _finish(
        block, x, out if mask is None else out.index_select(0, mask.flatten().nonzero()[:, 0])
    )


def umbc_padded(pool: UMBCAggregation, x: Tensor, index: Tensor, num_sets: int) -> Tensor:
    (block,) = pool.blocks
    q, x = block.query(block.norm(block.mu))[None], pool.embedder(x).relu()
    parts = zip(block.key_value.weight.chunk(2), block.key_value.bias.chunk(2), strict=True)
    (k, mask), (v, _) = (_pad(F.linear(x, *part), index, num_sets) for part in parts)
    h = pool.norm1(q + _attention(q, k, v, mask, pool.heads))
    return pool.norm2(h + pool.lin(h).relu()).mean(1)


def _pad(x: Tensor, index: Tensor, num_sets: int) -> tuple[Tensor, Tensor | None]:
    if not index.bincount(minlength=num_sets).diff().any():
        return x.unflatten(0, (num_sets, -1)), None
    return to_dense_batch(x, index, batch_size=num_sets)


def _attention(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, heads: int) -> Tensor:
    q, k, v = (
        t.unflatten(2, (heads, -1)).transpose(1, 2) for t in (q.expand(len(k), -1, -1), k, v)
    )
    keep = None if mask is None else mask[:, None, None]
    return F.scaled_dot_product_attention(q, k, v, keep).transpose(1, 2).flatten(2)


def _project(block: torch.nn.Module, x: Tensor, part: int) -> Tensor:
    weight, bias = block.attn.in_proj_weight, block.attn.in_proj_bias
    return F.linear(x, weight.chunk(3)[part], bias.chunk(3)[part])


def _finish(block: torch.nn.Module, a: Tensor, attended: Tensor) -> Tensor:
    h = block.layer_norm1(a + block.attn.out_proj(attended))
    return block.layer_norm2(h + block.lin(h).relu())


def _pooling_block(
    block: torch.nn.Module, a: Tensor, x: Tensor, index: Tensor, num_sets: int
) -> Tensor:
    (k, mask), (v, _) = (_pad(_project(block, x, part), index, num_sets) for part in (1, 2))
    return _finish(block, a, _attention(_project(block, a, 0), k, v, mask, block.heads))
