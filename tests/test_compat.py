"""Private names of other libraries stay in one module, and our import patches nothing."""

import ast
import re

import pytest

from tests.helpers import ROOT, run_python

SOURCES = {path: ast.parse(path.read_text("utf-8")) for path in ROOT.glob("pyg_setpool/**/*.py")}
# Python's own, and the method that torch's manual tells subclasses to override.
ALLOWED = {
    "_exit",
    "_replace",
    "_asdict",
    "_fields",
    "_load_from_state_dict",
    "_make",
}


def private(name):
    return re.fullmatch(r"_(?!_)\w+", name) is not None


def ours():
    """The names that the package itself defines or assigns."""
    nodes = [node for tree in SOURCES.values() for node in ast.walk(tree)]
    stored = [node for node in nodes if isinstance(getattr(node, "ctx", None), ast.Store)]
    defined = {node.name for node in nodes if isinstance(node, ast.FunctionDef | ast.ClassDef)}
    return defined | {getattr(node, "attr", getattr(node, "id", "")) for node in stored}


def foreign_private_names(tree, known):
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and private(node.attr) and node.attr not in known:
            yield node.attr
        elif isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                path = f"{getattr(node, 'module', '')}.{alias.name}".strip(".")
                # Numba's manual for extensions documents these two.
                public = "numba.core.cgutils", "numba.core.event"
                inner = path.startswith("numba.core") and path not in public
                if inner or ("pyg_setpool" not in path and any(map(private, path.split(".")))):
                    yield path


def test_no_other_module_uses_a_private_name():
    known = ours() | ALLOWED
    found = {
        path.name: names
        for path, tree in SOURCES.items()
        if (names := set(foreign_private_names(tree, known)))
    }
    assert list(found) == ["_compat.py"]


IMPORT = """
import sys, torch, torch_geometric.nn, torch_geometric.transforms

def snapshot():
    '''Every global and class attribute of torch and PyG, with the entries of their tables.'''
    found = {}
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] in ("torch", "torch_geometric"):
            for key, value in list(vars(module).items()):
                is_class = issubclass(type(value), type)
                for member, item in [("", value), *(vars(value).items() if is_class else ())]:
                    entries = item.items() if type(item) is dict else ()
                    entries = enumerate(item) if type(item) in (list, set) else entries
                    found[name, key, member] = item, [(repr(k), id(v)) for k, v in entries]
    return found

before = snapshot()
import pyg_setpool
after = snapshot()
assert len(before) > 50_000
for key, (value, entries) in before.items():
    if after[key][0] is not value or after[key][1] != entries:
        print(".".join(filter(None, key)))

assert "pyg_setpool.sklearn" not in sys.modules
pyg_setpool.sklearn.SetEmbedding()

aggr = vars(torch_geometric.nn.aggr)
unregistered = dict(aggr)
assert not [name for name in unregistered if "pswe" in name]
pyg_setpool.register()
registered = dict(aggr)
pyg_setpool.register()
assert aggr == registered != unregistered and unregistered.items() <= registered.items()
"""
# Where torch lists custom operators, and the classes that torch.load may create.
REGISTRIES = r"torch\.(_?library\.|ops\.|_ops\.|jit\._builtins\.|_weights_only_unpickler\._marked)"


@pytest.mark.integration
def test_importing_only_registers_operators_and_types_and_register_only_adds_names():
    changed = run_python("-c", IMPORT).stdout.split()
    assert changed
    assert not [name for name in changed if not re.match(REGISTRIES, name)]
