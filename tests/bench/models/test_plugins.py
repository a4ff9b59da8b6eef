"""The hash of a user's class changes with every edit, and only then."""

import copy
import importlib
import itertools
import linecache
import sys
from types import ModuleType

import pytest

import pyg_setpool
from pyg_setpool.bench.models.plugins import code_hash
from tests.data.media import write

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
    "class Pool:\n widths = [8, {}]",
    "P = dict(a=set([{}]))\nP['all'] = P\nclass Pool:\n def g(self): return P",
    "P = torch.tensor([0.5, {}])\nclass Pool:\n def g(self, x): return P * x",
]


@pytest.fixture
def define(tmp_path, monkeypatch):
    """Runs `code` as the module `mine`: from a "file", a notebook's "cell" or the "prompt"."""
    monkeypatch.setattr(sys, "path", sys.path.copy())

    numbers = itertools.count()

    def define(code, origin):
        module, code, name = ModuleType("mine"), IMPORTS + code + "\n", "<stdin>"
        if origin == "file":
            module.__file__ = name = str(tmp_path / "mine.py")
            (tmp_path / "mine.py").write_text(code)
        if origin == "cell":  # IPython keeps each cell's source under a new name
            name = f"<cell-{next(numbers)}>"
            monkeypatch.setitem(linecache.cache, name, (0, None, code.splitlines(True), name))
        monkeypatch.setitem(sys.modules, "mine", module)
        exec(compile(code, name, "exec"), vars(module))
        return module

    return define


@pytest.mark.parametrize("origin", ["file", "cell", "prompt"])
@pytest.mark.parametrize("code", EDITS)
def test_edits_change_the_hash(define, code, origin):
    hashes = []
    for value in (1, 1, 22):
        define(code.format(value), origin)
        hashes.append(code_hash("mine:Pool"))
    assert hashes[0] == hashes[1] != hashes[2]


def test_an_edit_counts_once_it_is_loaded(define, tmp_path):
    code = "class Pool:\n def forward(self, x): return x ** {}"
    old, before = define(code.format(1), "file"), code_hash("mine:Pool")
    define(code.format(22), "file")
    assert code_hash("mine:Pool") != before
    sys.modules["mine"] = old
    assert code_hash("mine:Pool") == before


def test_building_a_notebooks_layer_keeps_its_hash(define):
    module = define("class Pool(MessagePassing):\n def message(self, x_j): return x_j", "cell")
    before = code_hash("mine:Pool")
    copy.copy(module.Pool())
    assert code_hash("mine:Pool") == before


@pytest.fixture
def project(tmp_path, monkeypatch):
    """Writes modules, and returns the hash of `main:Pool` that a new process would compute."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)  # two edits may have the same mtime

    def forget():
        for name in [n for n in sys.modules if n.partition(".")[0] in ("main", "helper", "parts")]:
            del sys.modules[name]

    def project(files):
        forget()
        write(tmp_path, files)
        importlib.invalidate_caches()
        return code_hash("main:Pool")

    yield project
    forget()


@pytest.mark.parametrize(
    ("main", "edited"),
    [
        ("import helper", "helper.py"),
        ("from helper import SCALE", "helper.py"),
        ("def later():\n import helper", "helper.py"),
        ("from parts import outer", "parts/inner.py"),
        ("def later():\n import parts.outer", "parts/inner.py"),
        ("import importlib\nh = importlib.import_module('helper')", "helper.py"),
    ],
)
@pytest.mark.parametrize("init", [{}, {"parts/__init__.py": ""}], ids=["namespace", "package"])
def test_edits_to_imported_modules_change_the_hash(project, main, edited, init):
    files = {"main.py": f"{main}\nclass Pool:\n def forward(self): return h", edited: "SCALE = [1]"}
    before = project(files | init | {"parts/outer.py": "from .inner import SCALE"})
    assert project({"unrelated.py": "SCALE = 3"}) == before
    assert project({edited: "SCALE = [2]"}) != before


def test_an_edit_to_an_imported_module_counts_once_it_is_reloaded(project, tmp_path):
    before = project({"main.py": "import helper\nclass Pool: ...", "helper.py": "SCALE = [1]"})
    write(tmp_path, {"helper.py": "SCALE = [2]"})
    assert code_hash("main:Pool") == before
    importlib.reload(sys.modules["helper"])
    assert code_hash("main:Pool") != before


def test_a_notebooks_class_follows_the_files_that_it_uses(project, define):
    hashes = []
    for value in (1, 2):
        project({"main.py": "class Pool: ...", "helper.py": f"def scale(): return {value}"})
        define("from helper import scale\nclass Pool:\n def f(self): return scale()", "cell")
        hashes.append(code_hash("mine:Pool"))
    assert hashes[0] != hashes[1]


def test_a_class_that_wraps_our_pools_follows_our_version(project, monkeypatch):
    before = project({"main.py": "from pyg_setpool import PSWEAggregation\nclass Pool: ..."})
    monkeypatch.setattr(pyg_setpool, "__version__", "99")
    assert project({}) != before
