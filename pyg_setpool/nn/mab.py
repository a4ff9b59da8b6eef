"""The Set Transformer's attention block, in the pieces that ragged sets need."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_setpool._checks import check_heads
from pyg_setpool.nn.reset import reset
from pyg_setpool.ops.attend import Heads, Tiles, planned_shape, set_products
from pyg_setpool.ops.precision import widen, without_autocast


class AttentionBlock(torch.nn.Module):
    """MAB(a, b) = LN(h + ReLU(W h)), where h = LN(a + Attention(a, b)).

    Its parameters have the names that they have in PyG's ``MultiheadAttentionBlock``.
    """

    def __init__(self, channels: int, heads: int, layer_norm: bool) -> None:
        super().__init__()
        self.channels, self.heads = channels, check_heads(heads, channels)
        self.attn = torch.nn.MultiheadAttention(channels, self.heads)  # for its parameters only
        self.lin = torch.nn.Linear(channels, channels)
        self.layer_norm1 = optional_norm(channels, layer_norm)
        self.layer_norm2 = optional_norm(channels, layer_norm)

    def reset_parameters(self) -> None:
        for child in self.children():
            reset(child)

    def project(self, x: Tensor, parts: slice) -> Tensor:
        """Some of the queries, keys and values of ``x`` ``[*, C]``: ``[*, parts, heads, D]``."""
        rows = slice(parts.start * self.channels, parts.stop * self.channels)
        out = F.linear(x, self.attn.in_proj_weight[rows], self.attn.in_proj_bias[rows])
        return out.unflatten(
            -1, (parts.stop - parts.start, self.heads, self.channels // self.heads)
        )

    def shared_heads(self, a: Tensor) -> Heads:
        """The attention of ``a`` ``[K, C]``, which is the same for all sets."""
        # The gradient of a slice would be as large as the whole, and these three are joined once.
        attn = self.attn
        weights, biases = attn.in_proj_weight.chunk(3), attn.in_proj_bias.chunk(3)
        query = F.linear(a, weights[0], biases[0]).view(a.size(0), self.heads, -1).transpose(0, 1)
        return Heads(query, weights[1], weights[2], biases[1], biases[2])

    def finish(self, a: Tensor, attended: Tensor) -> Tensor:
        """The block's output from ``a`` ``[*, C]`` and the heads' results ``[*, heads, D]``."""
        return self.feed_forward(
            a + self.attn.out_proj(attended.flatten(-2).to(self.lin.weight.dtype))
        )

    def feed_forward(self, h: Tensor) -> Tensor:
        """The block's output from ``a + Attention(a, b)``."""
        h = self.layer_norm1(h)
        return self.layer_norm2(h + self.lin(h).relu())

    def attend_to_own(self, a: Tensor, b: Tensor, tiles: Tiles) -> Tensor:
        """The output for rows ``a`` ``[N, C]``, each on its set's ``b`` ``[sets, K, C]``."""
        count, channels, width = b.size(1), self.channels, self.channels // self.heads
        num_rows, num_sets = planned_shape(a.size(0), b.size(0))
        # [sets, heads, K, D] each
        keys, values = widen(self.project(b, slice(1, 3))).permute(2, 0, 3, 1, 4)
        keys = keys / math.sqrt(width)
        if num_rows * (channels + count - self.heads * count) <= 2 * num_sets * count * channels:
            queries = widen(self.project(a, slice(0, 1))).squeeze(1)
            weights = set_products(queries, keys, tiles).softmax(2)
            return self.finish(a, set_products(weights, values.mT, tiles))

        # With few keys beside the rows, the two projections are cheaper on the keys' side.
        # That makes larger tensors for each set, hence the factor of 2 above.
        with without_autocast(a):
            query_weight = widen(self.attn.in_proj_weight[:channels]).view(
                self.heads, width, channels
            )
            query_bias = widen(self.attn.in_proj_bias[:channels]).view(self.heads, 1, width)
            out_weight = widen(self.attn.out_proj.weight).view(channels, self.heads, width)
            offsets = (keys * query_bias).sum(3)
            keys = torch.einsum("shkd,hdc->shkc", keys, query_weight).flatten(1, 2)[:, None]
            values = (
                torch.einsum("shkd,chd->shkc", values, out_weight)
                + self.attn.out_proj.bias / self.heads
            )
        logits = set_products(widen(a)[:, None], keys, tiles).view(a.size(0), self.heads, count)
        weights = tiles.subtract(logits, -offsets).softmax(2).flatten(1)[:, None]
        attended = set_products(weights, values.flatten(1, 2)[:, None].mT, tiles).squeeze(1)
        return self.feed_forward(a + attended.to(a.dtype))


def optional_norm(channels: int, wanted: bool) -> torch.nn.Module:
    return torch.nn.LayerNorm(channels) if wanted else torch.nn.Identity()
