"""Private names of other libraries stay in one module, and the package runs without them."""

import ast
import re

import pytest
import torch

from pyg_setpool import _compat
from tests.helpers import ROOT, run_python

SOURCES = {path: ast.parse(path.read_text("utf-8")) for path in ROOT.glob("pyg_setpool/**/*.py")}
# Python's own, and the two methods that torch's manual tells subclasses to override.
ALLOWED = {
    "_exit",
    "_replace",
    "_asdict",
    "_fields",
    "_load_from_state_dict",
    "_save_to_state_dict",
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
    assert found == {"_compat.py": {"_current_level", "_version"}}


def test_the_installed_versions_have_every_name():
    _compat.cpu_features()
    assert _compat.MISSING == []


PROBE = """
import pkgutil, sys, torch, torch_geometric
from torch._subclasses import FakeTensorMode
from torch.autograd import forward_ad

if sys.argv[2] == "hidden":
    resolve = pkgutil.resolve_name
    pkgutil.resolve_name = lambda name: resolve("torch:gone" if "_" in name else name)
import pyg_setpool as sp
from pyg_setpool import _compat as c

seen = []
def look(x):
    seen.append((c.transforms_active(), c.has_storage(x)))
    return x.sum()
x = torch.linspace(-1, 1, 36).sin().view(9, 4).requires_grad_()
look(x), torch.func.grad(look)(x), torch.vmap(look)(x)
with forward_ad.dual_level():
    seen.append(c.in_forward_mode())
with FakeTensorMode():
    seen += [c.count_dispatch_modes(), c.is_fake(torch.empty(1))]
seen += [c.in_forward_mode(), c.count_dispatch_modes(), c.is_fake(x), "+avx2" in c.cpu_features()]
y = torch.zeros(2)
before = c.version(y)
seen += [c.version(y) == before, c.version(y.add_(1)) == before]
seen += [isinstance(m, c.BATCH_NORMS) for m in (torch.nn.BatchNorm1d(1), torch.nn.LayerNorm(1))]
seen.append(c.collate([1, 2], collate_fn_map=c.COLLATORS).tolist())
try:
    c.assert_async(torch.tensor(False), "wrong")
except RuntimeError as error:
    seen.append("wrong" in str(error))

torch.manual_seed(0)
results, index = [], torch.arange(9) % 2
for pool in sp.PSWEAggregation(-1), sp.PMAAggregation(4), sp.UMBCAggregation(4, slot_dropout=0.5):
    (force,) = torch.autograd.grad(pool(x, index).square().sum(), x, create_graph=True)
    results += torch.autograd.grad(force.square().sum(), x)
out = sp.pool_chunks(pool.eval(), [sp.Chunk(part) for part in x.split(4)], dim_size=1)
results += torch.autograd.grad(out.square().sum(), x)
torch.save((len(c.MISSING), seen, results), sys.argv[1])
"""


def test_the_fallbacks_give_the_same_answers(tmp_path):
    found = {}
    for names in "present", "hidden":
        run_python("-c", PROBE, tmp_path / names, names)
        found[names] = torch.load(tmp_path / names)
    assert (found["present"][0], found["hidden"][0] > 15) == (0, True)
    assert found["hidden"][1] == found["present"][1]
    torch.testing.assert_close(found["hidden"][2], found["present"][2])


def test_a_module_whose_registries_have_other_names():
    module = torch.nn.Linear(1, 1)
    vars(module)["weights"] = vars(module).pop("_parameters")
    assert "weights" in _compat.registries(module)


@pytest.mark.parametrize("helper", [_compat.mending_cache, _compat.reset_attention])
def test_an_object_without_the_private_attribute_is_left_alone(helper):
    module = torch.nn.Linear(1, 1)
    weight = module.weight.clone()
    assert helper(module) in (None, module)
    assert module.weight.equal(weight)
