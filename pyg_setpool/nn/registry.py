"""Lets PyG's layers and GraphGym build the pools from their names."""

import importlib.util
import inspect
import warnings
from typing import Any

import torch
import torch_geometric.nn.aggr
from torch.nn.modules.module import register_module_module_registration_hook
from torch_geometric.nn.aggr import Aggregation

from pyg_setpool.nn import ALIASES, POOLS
from pyg_setpool.nn.global_pool import GlobalPool


def _factory(name: str, pool: type, defaults: dict[str, Any]) -> type:
    """Returns a stand-in class named after ``name``, whose constructor returns ``pool``.

    PyG finds an aggregation by its class name, and builds it without a width.
    """
    width = next(iter(inspect.signature(pool).parameters))

    def make(_: type, *args: Any, **options: Any) -> Aggregation:
        return pool(*args, **defaults | ({} if args else {width: -1}) | options)

    return type(f"{name}_aggregation", (Aggregation,), {"__new__": make, "__doc__": pool.__doc__})


class _GraphGymEntry(torch.nn.Module):
    """Stands for a pool in GraphGym's table, until a model stores it as an attribute.

    GraphGym's heads take an entry from the table without constructing it. A pool there would be
    shared by all models, and carry its training from one run into the next.
    """

    def __init__(self, factory: type) -> None:
        super().__init__()
        self.factory = factory

    def build(self) -> GlobalPool:
        from torch_geometric.graphgym import cfg

        return GlobalPool(self.factory(cfg.gnn.dim_inner))

    def forward(self, *args: Any, **kwargs: Any) -> None:
        raise RuntimeError(
            "This pool has parameters, so it must be part of the model. In the head's __init__, "
            "set self.pooling_fun = register.pooling_dict[cfg.model.graph_pooling]"
        )


def _build_entry(parent: torch.nn.Module, name: str, child: Any) -> GlobalPool | None:
    return child.build() if isinstance(child, _GraphGymEntry) else None


def _register_in_graphgym(factories: dict[str, type]) -> None:
    with warnings.catch_warnings():  # for callers who do not use GraphGym, and lack Lightning
        warnings.filterwarnings("ignore", "To use GraphGym")
        from torch_geometric.graphgym.register import pooling_dict

    if not any(isinstance(entry, _GraphGymEntry) for entry in pooling_dict.values()):
        # The annotation in torch omits the module that a hook may return, which its docs allow.
        register_module_module_registration_hook(_build_entry)  # type: ignore[arg-type]
    for name, factory in factories.items():
        pooling_dict.setdefault(name, _GraphGymEntry(factory))


def register() -> None:
    """Lets PyG resolve our pools by name, as in ``GraphSAGE(5, 16, 3, aggr="pswe")``.

    The names are those of ``pyg-setpool bench --pool``, such as ``"learned_quantile"``,
    ``"fspool"``, ``"pswe"`` and ``"sse"`` (or ``"mbc"``); the overview lists them all. Each layer
    gets a separate pool, which takes its width from its first input and preserves it: SSE has
    ``readout="max"``, and UMBC one head. ``aggr_kwargs`` passes other arguments of the pool's
    class, the same to every layer of a model, so there they must preserve the width too. DiffEM
    cannot, and is not registered.

    If GraphGym's ``yacs`` is installed, the same names become values of
    ``cfg.model.graph_pooling``. Each head gets a new ``GlobalPool`` of width ``cfg.gnn.dim_inner``,
    through a module registration hook of torch.

    Calling it again changes nothing.

    Examples:
        >>> import torch
        >>> from torch_geometric.nn import GraphSAGE
        >>> register()
        >>> model = GraphSAGE(5, 16, 3, aggr="pswe")
        >>> model(torch.randn(3, 5), torch.tensor([[0, 1], [2, 2]])).shape
        torch.Size([3, 16])
    """
    factories = {}
    for name in [*POOLS, *ALIASES]:
        pool = POOLS[ALIASES.get(name, name)]
        if (defaults := pool._width_preserving_options) is not None:
            factories[name] = _factory(name, pool, defaults)
            # PyG searches the module's values. A key with a dot can hide none of its classes.
            vars(torch_geometric.nn.aggr).setdefault(f"pyg_setpool.{name}", factories[name])
    if importlib.util.find_spec("yacs") is not None:  # GraphGym has no configuration without it
        _register_in_graphgym(factories)
