"""Lets PyG's layers build the pools from their names."""

import inspect
from typing import Any

import torch_geometric.nn.aggr
from torch_geometric.nn.aggr import Aggregation

from pyg_setpool.nn import ALIASES, POOLS


def _factory(name: str, pool: type, defaults: dict[str, Any]) -> type:
    """Returns a stand-in class named after ``name``, whose constructor returns ``pool``.

    PyG finds an aggregation by its class name, and builds it without a width.
    """
    width = next(iter(inspect.signature(pool).parameters))

    def make(_: type, *args: Any, **options: Any) -> Aggregation:
        return pool(*args, **defaults | ({} if args else {width: -1}) | options)

    return type(f"{name}_aggregation", (Aggregation,), {"__new__": make, "__doc__": pool.__doc__})


def register() -> None:
    """Lets PyG resolve our pools by name, as in ``GraphSAGE(5, 16, 3, aggr="pswe")``.

    The names are those of ``pyg-setpool bench --pool``, such as ``"learned_quantile"``,
    ``"fspool"``, ``"pswe"`` and ``"sse"`` (or ``"mbc"``); the overview lists them all. Each layer
    gets a separate pool, which takes its width from its first input and preserves it: SSE has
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
        pool = POOLS[ALIASES.get(name, name)]
        if (defaults := pool._width_preserving_options) is not None:
            # PyG searches the module's values. A key with a dot can hide none of its classes.
            key = f"pyg_setpool.{name}"
            vars(torch_geometric.nn.aggr).setdefault(key, _factory(name, pool, defaults))
