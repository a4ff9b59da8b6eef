"""Lets PyG's layers take our pools by name."""

from typing import Any

import torch_geometric.nn.aggr
from torch_geometric.nn.aggr import Aggregation

from pyg_setpool.nn.fspool import FSPoolAggregation
from pyg_setpool.nn.fsw import FSWAggregation
from pyg_setpool.nn.gated import GatedAttentionAggregation
from pyg_setpool.nn.learned_quantile import LearnedQuantileAggregation
from pyg_setpool.nn.pma import PMAAggregation
from pyg_setpool.nn.pswe import PSWEAggregation
from pyg_setpool.nn.sse import SSEAggregation
from pyg_setpool.nn.streaming_pswe import StreamingPSWEAggregation
from pyg_setpool.nn.umbc import UMBCAggregation

# The argument that is each pool's width, and the settings with which it keeps that width.
_POOLS: dict[type, tuple[str, dict[str, Any]]] = {
    LearnedQuantileAggregation: ("channels", {}),
    FSPoolAggregation: ("channels", {}),
    PSWEAggregation: ("in_channels", {}),
    StreamingPSWEAggregation: ("in_channels", {}),
    FSWAggregation: ("in_channels", {}),
    GatedAttentionAggregation: ("in_channels", {}),
    PMAAggregation: ("channels", {}),
    SSEAggregation: ("in_channels", {"readout": "max"}),
    UMBCAggregation: ("in_channels", {"heads": 1}),  # which divides any width
}


def _maker(pool: type, width: str, defaults: dict[str, Any]) -> type:
    """PyG finds an aggregation by the name of its class, and builds it without a width.

    This class only stands for the name. Calling it gives the pool itself.
    """

    def make(_: type, *args: Any, **options: Any) -> Aggregation:
        return pool(*args, **defaults | ({} if args else {width: -1}) | options)

    return type(pool.__name__, (Aggregation,), {"__new__": make, "__doc__": pool.__doc__})


def register() -> None:
    """Lets PyG resolve our pools by name, as in ``GraphSAGE(5, 16, 3, aggr="pswe")``.

    The names are ``"learned_quantile"``, ``"fspool"``, ``"pswe"``, ``"streaming_pswe"``, ``"fsw"``,
    ``"gated_attention"``, ``"pma"``, ``"sse"`` and ``"umbc"``. Each layer gets a pool of its own,
    which takes its width from its first input and preserves it: SSE has ``readout="max"``, and UMBC
    one head. ``aggr_kwargs`` passes other arguments of the pool's class, the same to every layer of
    a model, so there they must preserve the width too. DiffEM cannot, and has no name.

    Calling it again changes nothing.

    Examples:
        >>> import torch
        >>> from torch_geometric.nn import GraphSAGE
        >>> register()
        >>> model = GraphSAGE(5, 16, 3, aggr="pswe")
        >>> model(torch.randn(3, 5), torch.tensor([[0, 1], [2, 2]])).shape
        torch.Size([3, 16])
    """
    for pool, settings in _POOLS.items():
        # A key of our own, which neither hides a class of PyG's nor can be imported as one.
        vars(torch_geometric.nn.aggr).setdefault(
            f"pyg_setpool.{pool.__name__}", _maker(pool, *settings)
        )
