"""Whichever way a user's class is edited, its hash changes, and only then."""

import sys
from types import ModuleType

import pytest

from pyg_setpool.bench.models.plugins import code_hash

IMPORTS = """
from functools import partial
import torch
from torch_geometric.nn import MessagePassing, aggr
"""
EDITS = [
    "Pool = partial(aggr.SoftmaxAggregation, t={})",
    "Pool = [aggr.MaxAggregation, aggr.SumAggregation][{} > 1]",
    "class Pool:\n power = {}",
    "class Pool:\n def forward(self, x): return x ** {}",
    "class Pool:\n def __init__(self, *, power={}): ...",
    "class Pool:\n @staticmethod\n def power(): return {}",
    "class Pool:\n @classmethod\n def power(cls): return {}",
    "class Pool:\n @property\n def power(self): return {}",
    "class Pool:\n @torch.no_grad()\n def power(self): return {}",
    "class Base:\n def forward(self, x): return x ** {}\nclass Pool(Base): ...",
    "P = {}\ndef f(x): return [v ** P for v in x]\nclass Pool:\n def g(self, x): return f(x)",
]


@pytest.fixture
def define(tmp_path, monkeypatch):
    """Runs `code` as the module `mine`: from a file, or else as a notebook does."""
    monkeypatch.setattr(sys, "path", sys.path.copy())

    def define(code, file):
        module = ModuleType("mine")
        if file:
            module.__file__ = str(tmp_path / "mine.py")
            (tmp_path / "mine.py").write_text(IMPORTS + code)
        monkeypatch.setitem(sys.modules, "mine", module)
        exec(IMPORTS + code, vars(module))
        return module

    return define


@pytest.mark.parametrize("file", [True, False])
@pytest.mark.parametrize("code", EDITS)
def test_edits_change_the_hash(define, code, file):
    hashes = []
    for value in (1, 1, 22):
        define(code.format(value), file)
        hashes.append(code_hash("mine:Pool"))
    assert hashes[0] == hashes[1] != hashes[2]


def test_an_edit_counts_once_it_is_loaded(define, tmp_path):
    code = "class Pool:\n def forward(self, x): return x ** {}"
    old, before = define(code.format(1), file=True), code_hash("mine:Pool")
    new, after = define(code.format(22), file=True), code_hash("mine:Pool")
    sys.modules["mine"] = old
    assert code_hash("mine:Pool") == before
    old.Pool.forward.__code__ = new.Pool.forward.__code__  # as IPython's autoreload does
    assert code_hash("mine:Pool") == after != before


def test_building_a_notebooks_layer_keeps_its_hash(define):
    module = define("class Pool(MessagePassing):\n def message(self, x_j): return x_j", file=False)
    before = code_hash("mine:Pool")
    module.Pool()
    assert code_hash("mine:Pool") == before
