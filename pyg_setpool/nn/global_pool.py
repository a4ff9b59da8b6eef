"""Adapters that give a pool the signature of a graph readout or of a 2-D pooling layer."""

import torch
from torch import Tensor
from torch_geometric.nn.aggr import Aggregation

from pyg_setpool.nn.base import SetPool
from pyg_setpool.nn.dense import check_pool, pool_dense


class GlobalPool(torch.nn.Module):
    """A pool that is called like ``global_mean_pool``: ``readout(x, batch=None, size=None)``.

    ``batch`` gives each node's graph, in any order, and ``size`` the number of graphs. Without
    ``batch``, all nodes are one graph.

    Args:
        pool: Any PyG ``Aggregation``.

    Shapes:
        - **input:** ``x`` ``[*, N, C]``, or ``[N]`` for one channel
        - **output:** ``[*, size, out_channels]``, or ``[size]`` for ``[N]`` if the pool keeps the
          width. Without ``batch``, ``size`` is 1, and that axis is dropped if ``x`` has more than
          two axes.

    Examples:
        >>> from pyg_setpool import PSWEAggregation
        >>> readout = GlobalPool(PSWEAggregation(8))
        >>> readout(torch.randn(5, 8), torch.tensor([1, 0, 1, 1, 0]), size=3).shape
        torch.Size([3, 8])
    """

    def __init__(self, pool: Aggregation) -> None:
        super().__init__()
        check_pool(pool)
        self.pool = pool

    def reset_parameters(self) -> None:
        self.pool.reset_parameters()

    def forward(self, x: Tensor, batch: Tensor | None = None, size: int | None = None) -> Tensor:
        if x.dim() == 1:
            return self.forward(x[:, None], batch, size).squeeze(1)
        if batch is None:
            out = self.pool(x, dim_size=1)
            return out if x.dim() == 2 else out.squeeze(-2)
        # Some of PyG's pools need a sorted index, and not all check it. A batch of the wrong
        # shape goes to the pool as it is, which reports it.
        if not isinstance(self.pool, SetPool) and batch.shape == x.shape[-2:-1]:
            batch, order = batch.sort(stable=True)
            x = x.index_select(-2, order)
        return self.pool(x, batch, dim_size=size, dim=x.dim() - 2)


class GlobalPool2d(torch.nn.Module):
    """Pools the positions of a feature map, in place of global average pooling.

    Args:
        pool: Any PyG ``Aggregation``.
        channels_last: Whether the axes are ``[B, H, W, C]``, as in timm's Swin. This is unrelated
            to torch's memory format of that name, which leaves the axes as they are.
        keepdim: Keeps ``H`` and ``W`` with size 1, for heads that go on with 2-D layers, such as
            ConvNeXt's.

    Shapes:
        - **input:** ``[B, C, H, W]``
        - **output:** ``[B, out_channels]``

    Examples:
        >>> from pyg_setpool import PSWEAggregation
        >>> GlobalPool2d(PSWEAggregation(8, 16))(torch.randn(2, 8, 7, 7)).shape
        torch.Size([2, 16])
    """

    def __init__(
        self, pool: Aggregation, channels_last: bool = False, *, keepdim: bool = False
    ) -> None:
        super().__init__()
        check_pool(pool)
        self.pool, self.channels_last, self.keepdim = pool, channels_last, keepdim

    def reset_parameters(self) -> None:
        self.pool.reset_parameters()

    def forward(self, x: Tensor) -> Tensor:
        axis = 3 if self.channels_last else 1
        channels = self.pool.in_channels if isinstance(self.pool, SetPool) else -1
        if x.dim() != 4 or channels not in (-1, x.size(axis)):
            layout = "[B, H, W, C]" if self.channels_last else "[B, C, H, W]"
            width = "" if channels == -1 else f" with C = {channels}"
            raise ValueError(
                f"Expected a feature map {layout}{width}, got {list(x.shape)}. Check "
                f"'channels_last' and the pool's width. For tokens [B, N, C], call pool_dense"
            )
        out = pool_dense(self.pool, x.movedim(axis, 3).flatten(1, 2))
        return out[:, None, None].movedim(3, axis) if self.keepdim else out

    def extra_repr(self) -> str:
        return f"channels_last={self.channels_last}, keepdim={self.keepdim}"
