from collections.abc import Iterable

import torch
from torch import Tensor
from torch_geometric.nn.aggr.utils import PoolingByMultiheadAttention

from pyg_setpool._checks import check_choice, check_count
from pyg_setpool.nn.attention import AttentionPool
from pyg_setpool.nn.utils.layers import linear_relu, stored_parameters
from pyg_setpool.nn.utils.mab import AttentionBlock
from pyg_setpool.nn.utils.settings import Settings
from pyg_setpool.ops.attend import Heads, attend_seeds, can_attend_seeds
from pyg_setpool.segments import Segments, zero_empty


class PMAAggregation(AttentionPool):
    """Pooling by multihead attention (Lee et al., ICML 2019), as PyG defines it, without padding.

        PMA(X) = MAB(S, ReLU(Linear(X)))
        MAB(A, B) = LN(H + ReLU(Linear(H))),  H = LN(A + Attention(A, B))

    ``S`` holds the learned seeds. An empty set gives zeros. The operator streams: see
    ``init_state``.

    Args:
        channels: The width of the input and of each seed's result, or ``-1`` to take it
            from the first input.
        num_seeds: The number of seeds.
        heads: The number of attention heads, which must divide ``channels``.
        layer_norm: Whether the block normalises. PyG's ``SetTransformerAggregation`` does not by
            default; its ``PoolingByMultiheadAttention`` does. One channel cannot be normalised,
            and two are only scaled and shifted.
        readout: ``"concat"`` concatenates the seeds' results, ``"mean"`` averages them, and
            ``"weighted"`` sums them under a learned weight for each seed and channel.

    Shapes:
        - **input:** ``x`` ``[*, N, channels]``, with ``index`` ``[N]`` or ``ptr`` ``[sets + 1]``
        - **output:** ``[*, sets, num_seeds * channels]`` for ``"concat"``, else
          ``[*, sets, channels]``

    Examples:
        >>> pool = PMAAggregation(8, num_seeds=2, heads=4)
        >>> pool(torch.randn(5, 8), torch.tensor([0, 0, 1, 1, 1])).shape
        torch.Size([2, 16])
    """

    def __init__(
        self,
        channels: int,
        num_seeds: int = 1,
        heads: int = 1,
        *,
        layer_norm: bool = True,
        readout: str = "concat",
    ) -> None:
        super().__init__()
        self.num_seeds = check_count("num_seeds", num_seeds)
        self.readout = check_choice("readout", readout, ("concat", "mean", "weighted"))
        self.heads, self.layer_norm = check_count("heads", heads), layer_norm
        self._set_width("channels", channels, multiple_of=self.heads)

    def _build(self, channels: int) -> None:
        seeds, weighted = self.num_seeds, self.readout == "weighted"
        self.channels = channels
        self.out_channels = seeds * channels if self.readout == "concat" else channels
        self.lin = torch.nn.Linear(channels, channels)
        self.seed = torch.nn.Parameter(torch.empty(1, seeds, channels))
        self.mab = AttentionBlock(channels, self.heads, self.layer_norm)
        self.weight = torch.nn.Parameter(torch.empty(seeds, channels)) if weighted else None
        self.reset_parameters()

    @classmethod
    def from_pyg(cls, module: PoolingByMultiheadAttention) -> "PMAAggregation":
        """Copies PyG's module. The copy gives the same values, with the seeds concatenated."""
        if not isinstance(module, PoolingByMultiheadAttention):
            raise TypeError(
                f"Expected a PoolingByMultiheadAttention, got {type(module).__name__}. "
                f"Of a SetTransformerAggregation, pass its .pma"
            )
        if module.mab.attn.dropout > 0:
            raise ValueError(
                f"Expected no attention dropout, got {module.mab.attn.dropout}. "
                f"Set module.mab.attn.dropout = 0 to convert it without"
            )
        _, num_seeds, channels = module.seed.shape
        layer_norm = module.mab.layer_norm1 is not None
        pool = cls(channels, num_seeds, module.mab.heads, layer_norm=layer_norm).to(module.seed)
        pool.load_state_dict(module.state_dict())
        for name, parameter in module.named_parameters():
            pool.get_parameter(name).requires_grad_(parameter.requires_grad)
        return pool.train(module.training)

    def _init_parameters(self) -> None:
        self.lin.reset_parameters()
        torch.nn.init.xavier_uniform_(self.seed)
        self.mab.reset_parameters()
        if self.weight is not None:
            torch.nn.init.xavier_uniform_(self.weight)

    def _encode(self, x: Tensor) -> Tensor:
        return linear_relu(self.lin, x)

    def _heads(self, noise: Tensor) -> Heads:
        return self.mab.shared_heads(self.seed.squeeze(0))

    def _read_out(self, pooled: Tensor, mass: Tensor, heads: Heads, noise: Tensor) -> Tensor:
        return self._finish(pooled.transpose(1, 2))

    def _attend(self, x: Tensor, sets: Segments) -> Tensor:
        if not can_attend_seeds(x, sets, self.num_seeds * self.heads):
            return super()._attend(x, sets)
        seeds, (weight, bias) = self.seed.squeeze(0), self.mab.attn()
        attended = attend_seeds(self.lin(x), seeds, weight, bias, sets.ptr, self.heads)
        return zero_empty(self._finish(attended.unflatten(2, (self.heads, -1))), sets.sizes)

    def _finish(self, attended: Tensor) -> Tensor:
        """Computes the output from the heads' results ``[sets, seeds, heads, head width]``."""
        out = self.mab.finish(self.seed, attended)
        if self.weight is not None:
            return (out * self.weight).sum(1)
        return out.flatten(1) if self.readout == "concat" else out.mean(1)

    def _summed_parameters(self) -> Iterable[Tensor]:
        yield from stored_parameters(self, "seed")
        yield from self.lin.parameters()
        yield from stored_parameters(self.mab.attn, "in_proj")

    def _settings(self) -> Settings:
        return {"heads": self.heads, "layer_norm": bool(self.layer_norm), "readout": self.readout}

    def _signature(self) -> str:
        return f"PMA(channels={self.channels}, seeds={self.num_seeds}, heads={self.heads})"

    def extra_repr(self) -> str:
        return (
            f"num_seeds={self.num_seeds}, heads={self.heads}, layer_norm={self.layer_norm}, "
            f"readout={self.readout!r}"
        )
