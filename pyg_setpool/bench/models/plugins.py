"""Loads users' classes, which are named as `module:Class`, and hashes their code."""

import ast
import functools
import hashlib
import importlib
import inspect
import os
import re
import sys
import sysconfig
from collections.abc import Callable, Iterator
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import resolve_name
from numbers import Number
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle
import numpy as np
import torch

import pyg_setpool
from pyg_setpool.bench.errors import BenchError, describe
from pyg_setpool.bench.settings import Settings

received: dict[str, Any] = {}  # in a worker, what `classes_in_main` returned in the main process
# The file of each module when it was first hashed, and its spec, which a reload replaces.
_loaded_sources: dict[ModuleType, tuple[ModuleSpec | None, bytes]] = {}


def load(name: str) -> Callable[..., Any]:
    module, _, path = name.partition(":")
    if os.getcwd() not in sys.path:  # `python script.py` adds it, an installed command does not
        sys.path.append(os.getcwd())
    try:
        found: Any = received.get(name) or functools.reduce(
            getattr, path.split("."), importlib.import_module(module)
        )
    except Exception as error:  # the module's code may raise anything
        raise BenchError(
            f"Cannot load {name}: {describe(error)}. Write module:Class, for a class at the top "
            "level of a module that is installed or is in the current folder."
        ) from error
    return found


def classes_in_main(settings: Settings) -> dict[str, Any]:
    """Returns the classes from a script or notebook that `settings` names.

    A worker cannot import these, so they are sent to it by value.
    """
    names = re.findall(r"__main__:[\w.]+", f"{settings.backbone} {settings.pool}")
    return {name: load(name) for name in names}


def name_of(choice: Any) -> str:
    """Returns the command line's name for `choice`, which is text or a class."""
    if isinstance(choice, str):
        return choice
    if not hasattr(choice, "__qualname__"):
        raise BenchError(f"Expected a name or a class, not {choice!r}. Each fold builds its own.")
    return f"{choice.__module__}:{choice.__qualname__}"


def code_hash(name: str) -> str:
    """Returns a hash of a class's source, so that no fold is reused after an edit.

    It covers the modules that name and define the class, and the local modules that they import.
    """
    loaded = load(name)
    defining = getattr(loaded, "func", loaded).__module__  # a `functools.partial` has a `func`
    roots = {name.partition(":")[0], defining}
    pending, sources = list(roots), {}
    while pending:
        if (module := pending.pop()) in sources:
            continue
        path = _find_file(module)
        if module.partition(".")[0] == "pyg_setpool":  # a release may change its defaults
            sources["pyg_setpool"] = pyg_setpool.__version__.encode()
        elif path and (module in roots or _is_local(path)):
            sources[module] = _loaded_source(module, path)
            pending += _imports(module, path, sources[module]) if _is_local(path) else []
        elif module in roots:  # a notebook, which has no file
            sources[module] = "\n".join(_notebook_source(loaded, module, [], pending)).encode()
    return hashlib.sha256(repr(sorted(sources.items())).encode()).hexdigest()[:16]


def _find_file(module: str) -> Path | None:
    """Finds a module without importing it, since the user's code may only do so later."""
    file = getattr(sys.modules.get(module), "__file__", None)
    if module not in sys.modules:
        *parents, last = module.split(".")
        if package := sys.modules.get(".".join(parents)):
            folders = list(getattr(package, "__path__", []))
        else:
            folders = [os.path.join(folder, *parents) for folder in sys.path]
        spec = PathFinder.find_spec(last, folders)
        file = spec and spec.origin
    return Path(file) if file and os.path.isfile(file) else None


def _is_local(path: Path) -> bool:
    installed = {"site-packages", "dist-packages"} & set(path.parts)
    return not installed and not path.is_relative_to(sysconfig.get_path("stdlib"))


def _loaded_source(name: str, path: Path) -> bytes:
    """Returns the source that is running: an edit has no effect until the module is reloaded."""
    if (module := sys.modules.get(name)) is None:
        return path.read_bytes()
    if module not in _loaded_sources or _loaded_sources[module][0] is not module.__spec__:
        _loaded_sources[module] = module.__spec__, path.read_bytes()
    return _loaded_sources[module][1]


def _imports(module: str, path: Path, source: bytes) -> list[str]:
    """Returns every name that may be a module which `source` imports, also inside functions."""
    package = module if path.stem == "__init__" else module.rpartition(".")[0]
    names = [package]
    with suppress(SyntaxError, ValueError):  # a compiled module
        for node in ast.walk(ast.parse(source)):
            with suppress(ImportError):  # a relative import outside a package
                match node:
                    case ast.Import():
                        names += [alias.name for alias in node.names]
                    case ast.ImportFrom():
                        base = resolve_name("." * node.level + (node.module or ""), package)
                        names += [base, *(f"{base}.{alias.name}" for alias in node.names)]
                    case ast.Call(args=[ast.Constant(str(name)), *_]):
                        if ast.unparse(node.func).endswith(("import_module", "__import__")):
                            names.append(resolve_name(name, package))
    return [name for name in names if name]


def _notebook_source(item: Any, module: str, seen: list[Any], imports: list[str]) -> Iterator[str]:
    """Yields the source of the functions and the values of `module` that `item` uses.

    `inspect.getsource` finds a notebook's functions but not its classes, so these are taken apart.
    The names of other modules that are used are added to `imports`.
    """
    children: list[Any] = []
    if isinstance(item, property):
        item = item.fget
    if callable(item) or isinstance(item, classmethod):
        item = inspect.unwrap(item)
    if item is None or isinstance(item, Number | str | bytes):
        yield repr(item)
    elif isinstance(item, np.ndarray | torch.Tensor):
        children = [item.tolist()]
    elif isinstance(item, set | frozenset):
        children = sorted(item, key=repr)
    elif isinstance(item, tuple | list | dict) and not any(item is other for other in seen):
        children = list(item.items() if isinstance(item, dict) else item)
        seen = [*seen, item]  # it may contain itself
    elif isinstance(item, functools.partial):
        children = [item.func, item.args, *item.keywords.items()]
    elif isinstance(item, ModuleType):
        imports.append(item.__name__)
    elif isinstance(item, type | FunctionType) and (item.__module__ != module or item in seen):
        imports.append(item.__module__)
        yield f"{item.__module__}.{item.__qualname__}"
    elif isinstance(item, type):
        seen.append(item)
        children = [item.__bases__]
        for name, member in vars(item).items():
            if name.startswith("__") and isinstance(member, list | dict):  # Python's own caches
                continue
            # PyG adds generated methods to a layer's class when it is first built.
            if not isinstance(member, FunctionType) or member.__module__ == module:
                children += [member] if name.startswith("__") else [name, member]
    elif isinstance(item, FunctionType):
        seen.append(item)
        yield _function_source(item)
        used = [item.__globals__.get(name) for name in _global_names(item.__code__)]
        children = [item.__defaults__, *(item.__kwdefaults__ or {}).items(), *used]
    for child in children:
        yield from _notebook_source(child, module, seen, imports)


def _function_source(function: FunctionType) -> str:
    try:
        return inspect.getsource(function)
    except OSError:  # `python -c` and the plain prompt keep no source
        return cloudpickle.dumps(function.__code__).hex()


def _global_names(code: CodeType) -> list[str]:
    nested = [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    return [*code.co_names, *(name for inner in nested for name in _global_names(inner))]
