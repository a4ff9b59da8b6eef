"""Imports the `ogb` package without the online version check that a plain import starts.

Unpickling one of its objects would start the check too, so each process creates them here.
"""

import importlib
import sys
from types import ModuleType
from typing import Any

from pyg_setpool.data.errors import DataError


def import_ogb(module: str, extra: str = "bench") -> ModuleType:
    """Returns the submodule `ogb.MODULE`."""
    before = {name: sys.modules[name] for name in ["outdated"] if name in sys.modules}
    sys.modules["outdated"] = None  # type: ignore[assignment]  # ogb skips the check without it
    try:
        importlib.import_module("ogb")
    except ImportError as error:
        raise DataError(f'Molecules need ogb: pip install "pyg-setpool[{extra}]"') from error
    finally:
        del sys.modules["outdated"]
        sys.modules.update(before)
    return importlib.import_module(f"ogb.{module}")


def evaluator(name: str) -> Any:
    """Returns ogb's `Evaluator` for a dataset such as ogbg-molbace.

    `.eval({"y_true": y, "y_pred": scores})` takes two arrays [graphs, tasks] and returns a dict
    whose key is `.eval_metric`: "rocauc", "ap" or "rmse".
    """
    return import_ogb("graphproppred").Evaluator(name)


def atom_encoder(channels: int) -> Any:
    """Returns ogb's `AtomEncoder`, which embeds atom features as [nodes, channels]."""
    return import_ogb("graphproppred.mol_encoder").AtomEncoder(channels)


def bond_encoder(channels: int) -> Any:
    """Returns ogb's `BondEncoder`, which embeds bond features as [edges, channels]."""
    return import_ogb("graphproppred.mol_encoder").BondEncoder(channels)
