"""Users' own classes, named as `module:Class`."""

import functools
import hashlib
import importlib
import inspect
import os
import sys
from collections.abc import Callable
from numbers import Number
from types import CodeType
from typing import Any

from pyg_setpool.bench.errors import BenchError, describe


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
    """Of the modules that name and define the class, so that no edit reuses the old folds."""
    loaded = load(name)
    defined = getattr(loaded, "func", loaded).__module__  # a `functools.partial` has a `func`
    modules = tuple(sorted({name.partition(":")[0], defined}))
    return _hash(loaded, modules, repr(_in_memory(loaded, modules, set())))


# By what is loaded: editing a file changes nothing that runs, but IPython's autoreload does.
@functools.cache
def _hash(loaded: Callable[..., Any], modules: tuple[str, ...], in_memory: str) -> str:
    try:
        text = "".join(inspect.getsource(sys.modules[module]) for module in modules)
    except (OSError, TypeError, KeyError):  # a notebook has no source file
        text = in_memory
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _in_memory(item: Any, modules: tuple[str, ...], seen: set[Any]) -> Any:
    """The code and constants of `modules` that `item` draws on. None for other objects."""

    def each(*items: Any) -> list[Any]:
        return [_in_memory(part, modules, seen) for part in items]

    if item is None or isinstance(item, Number | str | bytes):
        return repr(item)
    if isinstance(item, tuple):
        return each(*item)
    if isinstance(item, functools.partial):
        return each(item.func, item.args, *item.keywords.items())
    if inspect.iscode(item):
        return each(item.co_code, item.co_names, item.co_consts)
    item = item.fget if isinstance(item, property) else item
    item = inspect.unwrap(item) if callable(item) or isinstance(item, classmethod) else item
    if not inspect.isclass(item) and not inspect.isfunction(item):
        return None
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
