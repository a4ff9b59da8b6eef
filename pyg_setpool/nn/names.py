"""The pools' names, which the command line and PyG's layers both accept."""

import inspect
from typing import Any

import torch_geometric.nn.aggr
from torch_geometric.nn.aggr import Aggregation

from pyg_setpool.nn.diffem import DiffEMAggregation
from pyg_setpool.nn.fspool import FSPoolAggregation
from pyg_setpool.nn.fsw import FSWAggregation
from pyg_setpool.nn.gated import GatedAttentionAggregation
from pyg_setpool.nn.learned_quantile import LearnedQuantileAggregation
from pyg_setpool.nn.pma import PMAAggregation
from pyg_setpool.nn.pswe import PSWEAggregation
from pyg_setpool.nn.sse import SSEAggregation
from pyg_setpool.nn.streaming_pswe import StreamingPSWEAggregation
from pyg_setpool.nn.umbc import UMBCAggregation

POOLS: dict[str, type[Aggregation]] = {
    "learned_quantile": LearnedQuantileAggregation,
    "fspool": FSPoolAggregation,
    "pswe": PSWEAggregation,
    "streaming_pswe": StreamingPSWEAggregation,
    "fsw": FSWAggregation,
    "gated_attention": GatedAttentionAggregation,
    "pma": PMAAggregation,
    "sse": SSEAggregation,
    "umbc": UMBCAggregation,
    "diffem": DiffEMAggregation,
}
ALIASES = {"mbc": "sse"}  # the mini-batch consistent slot set encoder

# Message passing needs a pool that preserves the width. DiffEM has no such setting.
_KEEP_WIDTH: dict[str, dict[str, Any]] = {"sse": {"readout": "max"}, "umbc": {"heads": 1}}


def _factory(name: str, pool: type, defaults: dict[str, Any]) -> type:
    """PyG finds an aggregation by the name of its class, and builds it without a width.

    This class only stands for the name. Calling it gives the pool itself.
    """
    width = next(iter(inspect.signature(pool).parameters))

    def make(_: type, *args: Any, **options: Any) -> Aggregation:
        return pool(*args, **defaults | ({} if args else {width: -1}) | options)

    return type(f"{name}_aggregation", (Aggregation,), {"__new__": make, "__doc__": pool.__doc__})


def register() -> None:
    """Lets PyG resolve our pools by name, as in ``GraphSAGE(5, 16, 3, aggr="pswe")``.

    The names are ``"learned_quantile"``, ``"fspool"``, ``"pswe"``, ``"streaming_pswe"``, ``"fsw"``,
    ``"gated_attention"``, ``"pma"``, ``"sse"`` (or ``"mbc"``) and ``"umbc"``. Each layer gets a
    pool of its own, which takes its width from its first input and preserves it: SSE has
    ``readout="max"``, and UMBC one head. ``aggr_kwargs`` passes other arguments of the pool's
    class, the same to every layer of a model, so there they must preserve the width too. DiffEM
    cannot, and is not registered.

    Calling it again changes nothing.

    Examples:
        >>> import torch
        >>> from torch_geometric.nn import GraphSAGE
        >>> register()
        >>> model = GraphSAGE(5, 16, 3, aggr="pswe")
        >>> model(torch.randn(3, 5), torch.tensor([[0, 1], [2, 2]])).shape
        torch.Size([3, 16])
    """
    for name in [*POOLS, *ALIASES]:
        pool = ALIASES.get(name, name)
        if pool != "diffem":
            factory = _factory(name, POOLS[pool], _KEEP_WIDTH.get(pool, {}))
            # A key of our own, which neither hides a class of PyG's nor can be imported as one.
            vars(torch_geometric.nn.aggr).setdefault(f"pyg_setpool.{name}", factory)
