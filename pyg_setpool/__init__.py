"""Expressive set pooling for PyTorch Geometric."""

import importlib
from typing import Any

from pyg_setpool import nn, testing, transforms
from pyg_setpool.explain import element_scores, plot
from pyg_setpool.nn import *  # noqa: F403  (the pools and set layers)
from pyg_setpool.nn.dense import pool_dense
from pyg_setpool.nn.global_pool import GlobalPool, GlobalPool2d
from pyg_setpool.nn.registry import register
from pyg_setpool.ops.backend import use_backend
from pyg_setpool.ops.sort import sort_sets
from pyg_setpool.streaming.chunked.gradients import pool_chunks
from pyg_setpool.streaming.chunks import Chunk
from pyg_setpool.streaming.ranks import merge_across_ranks

__version__ = "0.3.0"

__all__ = [
    "Chunk",
    "GlobalPool",
    "GlobalPool2d",
    "element_scores",
    "merge_across_ranks",
    "plot",
    "pool_chunks",
    "pool_dense",
    "register",
    "sort_sets",
    "testing",
    "transforms",
    "use_backend",
]
__all__ += nn.__all__


def __getattr__(name: str) -> Any:
    if name in ("sklearn", "sentence_transformers"):  # their libraries are slow to import
        return importlib.import_module(f"pyg_setpool.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
