"""The one gateway to the `ogb` package, whose plain import starts an online version check.

Unpickling one of its objects is a plain import too, so each process builds its own from here.
"""

import importlib
import sys
from types import ModuleType
from typing import Any

from pyg_setpool.data.errors import DataError


def import_ogb(module: str, extra: str = "bench") -> ModuleType:
    """`ogb.MODULE`, without the version check."""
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
    """ogb's `Evaluator` for `Graphs.ogb_name`.

    `.eval({"y_true": y, "y_pred": scores})` takes two arrays [graphs, tasks] and returns a dict
    whose key is `.eval_metric`: "rocauc", "ap" or "rmse".
    """
    return import_ogb("graphproppred").Evaluator(name)


def atom_encoder(channels: int) -> Any:
    """ogb's `AtomEncoder`: a module from rows of `Graphs.atoms` to [nodes, channels]."""
    return import_ogb("graphproppred.mol_encoder").AtomEncoder(channels)


def bond_encoder(channels: int) -> Any:
    """ogb's `BondEncoder`: a module from rows of `Graphs.bonds` to [entries, channels]."""
    return import_ogb("graphproppred.mol_encoder").BondEncoder(channels)
