"""The Set Transformer's attention block, split into the steps that ragged sets need."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_setpool._checks import check_heads
from pyg_setpool.nn.utils.layers import call_linear, is_plain_linear, linear_relu, reset
from pyg_setpool.nn.utils.norm import check_norm_width, optional_norm
from pyg_setpool.ops.attend import Heads, Tiles, linear, planned_shape, set_products
from pyg_setpool.ops.precision import upcast, without_autocast


class Projections(torch.nn.Module):
    """The parameters of ``torch.nn.MultiheadAttention``, under the same names."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.in_proj_weight = torch.nn.Parameter(torch.empty(3 * channels, channels))
        self.in_proj_bias = torch.nn.Parameter(torch.empty(3 * channels))
        self.out_proj = torch.nn.Linear(channels, channels)
        self._reset_projections()

    def reset_parameters(self) -> None:
        reset(self.out_proj)
        self._reset_projections()

    def _reset_projections(self) -> None:
        torch.nn.init.xavier_uniform_(self.in_proj_weight)
        torch.nn.init.zeros_(self.in_proj_bias)
        torch.nn.init.zeros_(self.out_proj.bias)

    def forward(self) -> tuple[Tensor, Tensor]:
        """Returns the weight and bias. It is a call so that pruning's hook can update them."""
        return self.in_proj_weight, self.in_proj_bias


class AttentionBlock(torch.nn.Module):
    """MAB(a, b) = LN(h + ReLU(W h)), where h = LN(a + Attention(a, b)).

    Its parameters have the names that they have in PyG's ``MultiheadAttentionBlock``.
    """

    def __init__(self, channels: int, heads: int, layer_norm: bool) -> None:
        super().__init__()
        self.channels, self.heads = channels, check_heads(heads, channels)
        remedy = "Project the elements to more channels first, or pass layer_norm=False"
        check_norm_width(channels, layer_norm, remedy)
        self.attn = Projections(channels)
        self.lin = torch.nn.Linear(channels, channels)
        self.layer_norm1 = optional_norm(channels, layer_norm)
        self.layer_norm2 = optional_norm(channels, layer_norm)

    def reset_parameters(self) -> None:
        for child in self.children():
            reset(child)

    def project(self, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        """Applies rows of ``attn()`` to ``x`` ``[*, C]``.

        Returns ``[*, k, heads, D]``, where ``k`` of queries, keys and values are computed.
        """
        shape = weight.size(0) // self.channels, self.heads, self.channels // self.heads
        return linear(x, weight, bias).unflatten(-1, shape)

    def shared_heads(self, a: Tensor) -> Heads:
        """Returns the heads for queries ``a`` ``[K, C]`` that all sets share."""
        # Not slices, whose gradients would each be as large as the whole weight.
        weight, bias = self.attn()
        weights, biases = weight.chunk(3), bias.chunk(3)
        query = F.linear(a, weights[0], biases[0]).view(a.size(0), self.heads, -1).transpose(0, 1)
        return Heads(query, weights[1], weights[2], biases[1], biases[2])

    def finish(self, a: Tensor, attended: Tensor) -> Tensor:
        """Computes the output from ``a`` ``[*, C]`` and the heads' results ``[*, heads, D]``."""
        dtype = self.attn.in_proj_bias.dtype
        return self.feed_forward(
            a + call_linear(self.attn.out_proj, attended.flatten(-2).to(dtype))
        )

    def feed_forward(self, h: Tensor) -> Tensor:
        """Computes the output from ``a + Attention(a, b)``."""
        h = self.layer_norm1(h)
        return self.layer_norm2(h + linear_relu(self.lin, h))

    def attend_per_set(self, a: Tensor, b: Tensor, tiles: Tiles) -> Tensor:
        """Runs the block on each row of ``a`` ``[N, C]`` and its set's ``b`` ``[sets, K, C]``."""
        count, channels, width = b.size(1), self.channels, self.channels // self.heads
        num_rows, num_sets = planned_shape(a.size(0), b.size(0))
        weight, bias = self.attn()
        projected = upcast(self.project(b, weight[channels:], bias[channels:]))
        keys, values = projected.permute(2, 0, 3, 1, 4)  # [sets, heads, K, D] each
        keys = keys / math.sqrt(width)
        if (
            not is_plain_linear(self.attn.out_proj)
            or num_rows * (channels + count - self.heads * count) <= 2 * num_sets * count * channels
        ):
            queries = upcast(self.project(a, weight[:channels], bias[:channels])).squeeze(1)
            weights = set_products(queries, keys, tiles).softmax(2)
            return self.finish(a, set_products(weights, values.mT, tiles))

        # With far fewer keys than rows, it is cheaper to fold both projections into the keys.
        # That makes larger tensors for each set, hence the factor of 2 above.
        with without_autocast(a):
            query_weight = upcast(weight[:channels]).view(self.heads, width, channels)
            query_bias = upcast(bias[:channels]).view(self.heads, 1, width)
            out_weight = upcast(self.attn.out_proj.weight).view(channels, self.heads, width)
            offsets = (keys * query_bias).sum(3)
            keys = torch.einsum("shkd,hdc->shkc", keys, query_weight).flatten(1, 2)[:, None]
            values = (
                torch.einsum("shkd,chd->shkc", values, out_weight)
                + self.attn.out_proj.bias / self.heads
            )
        logits = set_products(upcast(a)[:, None], keys, tiles).view(a.size(0), self.heads, count)
        weights = tiles.subtract(logits, -offsets).softmax(2).flatten(1)[:, None]
        attended = set_products(weights, values.flatten(1, 2)[:, None].mT, tiles).squeeze(1)
        return self.feed_forward(a + attended.to(a.dtype))
