"""Users' own classes, named as `module:Class`."""

import functools
import hashlib
import importlib
import inspect
import os
import sys
from collections.abc import Callable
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


@functools.cache  # by the loaded object: a later edit of the file does not change what runs
def code_hash(loaded: Callable[..., Any]) -> str:
    """Of the module's source, so that an edited class never reuses the old one's folds."""
    try:
        text = inspect.getsource(sys.modules[loaded.__module__])
    except (OSError, TypeError, KeyError):  # a notebook has no source file
        members = [loaded, *vars(loaded).values()]
        text = repr([(_code(f.__code__), f.__defaults__) for f in members if inspect.isfunction(f)])
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _code(item: Any) -> Any:
    if not inspect.iscode(item):
        return item
    return item.co_code, item.co_names, [_code(constant) for constant in item.co_consts]
