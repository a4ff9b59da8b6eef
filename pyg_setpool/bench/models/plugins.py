"""Users' own classes, named as `module:Class`."""

import ast
import functools
import hashlib
import importlib
import inspect
import os
import sys
import sysconfig
from collections.abc import Callable
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import resolve_name
from numbers import Number
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

import pyg_setpool
from pyg_setpool.bench.errors import BenchError, describe

_IMPORTERS = "import_module", "__import__"
# For each module: its spec, which a reload replaces, its code in memory, and its file at that time.
_loaded_sources: dict[ModuleType, tuple[ModuleSpec | None, str, bytes]] = {}


def load(name: str) -> Callable[..., Any]:
    module, _, path = name.partition(":")
    if os.getcwd() not in sys.path:  # `python script.py` has it there, an installed command not
        sys.path.append(os.getcwd())
    try:
        found: Any = functools.reduce(getattr, path.split("."), importlib.import_module(module))
    except Exception as error:  # the module's own code may raise anything
        raise BenchError(
            f"Cannot load {name}: {describe(error)}. Write module:Class, for a class at the top "
            "level of a module that is installed or lies in the current folder."
        ) from error
    return found


def name_of(choice: Any) -> str:
    """How the command line would name `choice`, which is text or a class."""
    if isinstance(choice, str):
        return choice
    if not hasattr(choice, "__qualname__"):
        raise BenchError(f"Expected a name or a class, not {choice!r}. Each fold builds its own.")
    return f"{choice.__module__}:{choice.__qualname__}"


def code_hash(name: str) -> str:
    """Of the modules that name and define the class, and of the local modules that they import,
    so that no edit reuses the old folds."""
    loaded = load(name)
    defined = getattr(loaded, "func", loaded).__module__  # a `functools.partial` has a `func`
    roots = tuple(sorted({name.partition(":")[0], defined}))
    used: set[Any] = set()
    in_memory = repr(_in_memory(loaded, roots, used)).encode()
    sources: dict[str, bytes] = {}
    pending = [*roots, *(module for module in used if isinstance(module, str))]
    while pending:
        if (module := pending.pop()) in sources:
            continue
        path = _find_file(module)
        if module.partition(".")[0] == "pyg_setpool":  # whose defaults a release may change
            sources["pyg_setpool"] = pyg_setpool.__version__.encode()
        elif path and (module in roots or _is_local(path)):
            sources[module] = _source(module, path)
            pending += _imports(module, path, sources[module]) if _is_local(path) else []
        elif module in roots:  # a notebook has no source file
            sources[module] = in_memory
    return hashlib.sha256(repr(sorted(sources.items())).encode()).hexdigest()[:16]


def _find_file(module: str) -> Path | None:
    """Imports nothing, since a function may import the module only when it runs."""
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


def _source(name: str, path: Path) -> bytes:
    """As it was loaded: editing a file changes nothing that runs, until it is reloaded."""
    if (module := sys.modules.get(name)) is None:
        return path.read_bytes()
    code = repr(_in_memory(tuple(vars(module).values()), (name,), set()))
    known = _loaded_sources.get(module)
    if known is None or known[0] is not module.__spec__ or known[1] != code:
        known = _loaded_sources[module] = module.__spec__, code, path.read_bytes()
    return known[2]


def _imports(module: str, path: Path, source: bytes) -> list[str]:
    """Every name that may be a module which `source` imports, also inside a function."""
    package = module if path.stem == "__init__" else module.rpartition(".")[0]
    names = [package]
    with suppress(SyntaxError, ValueError):  # a compiled module
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                names += [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                with suppress(ImportError):  # a relative import outside a package
                    base = resolve_name("." * node.level + (node.module or ""), package)
                    names += [base, *(f"{base}.{alias.name}" for alias in node.names)]
            elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith(_IMPORTERS):
                name = getattr(next(iter(node.args), None), "value", None)
                with suppress(ImportError):
                    names += [resolve_name(name, package)] if isinstance(name, str) else []
    return [name for name in names if name]


def _in_memory(item: Any, modules: tuple[str, ...], seen: set[Any]) -> Any:
    """The code and constants of `modules` that `item` draws on. None for other objects.

    `seen` gains what was visited, and the names of the other modules that are used.
    """

    def each(*items: Any) -> list[Any]:
        return [_in_memory(part, modules, seen) for part in items]

    if item is None or isinstance(item, Number | str | bytes):
        return repr(item)
    if isinstance(item, tuple):
        return each(*item)
    if isinstance(item, functools.partial):
        return each(item.func, item.args, *item.keywords.items())
    if inspect.ismodule(item):
        seen.add(item.__name__)
        return None
    if inspect.iscode(item):
        return each(item.co_code, item.co_names, item.co_consts)
    item = item.fget if isinstance(item, property) else item
    item = inspect.unwrap(item) if callable(item) or isinstance(item, classmethod) else item
    if not inspect.isclass(item) and not inspect.isfunction(item):
        return None
    seen.add(item.__module__)
    if item.__module__ not in modules or item in seen:
        return item.__module__, item.__qualname__
    seen.add(item)
    if inspect.isclass(item):
        # PyG adds methods of its own to a layer's class when it is first built.
        own = [(k, v) for k, v in vars(item).items() if not _is_foreign(v, modules)]
        return each(item.__bases__), [pair for pair in each(*own) if pair[1] is not None]
    used = [item.__globals__.get(name) for name in _names(item.__code__)]
    return each(item.__code__, item.__defaults__, *(item.__kwdefaults__ or {}).items(), *used)


def _is_foreign(member: Any, modules: tuple[str, ...]) -> bool:
    return inspect.isfunction(member) and member.__module__ not in modules


def _names(code: CodeType) -> list[str]:
    inner = [name for part in code.co_consts if inspect.iscode(part) for name in _names(part)]
    return [*code.co_names, *inner]
