"""From flags, a TOML file or Python's arguments to a `Comparison`."""

import difflib
import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import fields, replace
from numbers import Integral, Real
from pathlib import Path
from types import UnionType
from typing import Any, get_args

from networkx import Graph
from torch_geometric.data.data import BaseData

from pyg_setpool.bench.errors import BenchError
from pyg_setpool.bench.models import plugins
from pyg_setpool.bench.models.pools import POOLS
from pyg_setpool.bench.results.protocols import PROTOCOLS
from pyg_setpool.bench.results.rows import choose_reference
from pyg_setpool.bench.settings import Comparison, Options, Settings, check_name
from pyg_setpool.bench.specs import expand, parse, read_choices, spell_choices
from pyg_setpool.data.dataset import Source

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_NAMES = ("target", "attributes", "include")
# The options that take lists, with their defaults. Each kind of data has its own backbone.
LISTS: dict[str, Any] = {"dataset": "digits", "seed": "0"}
LISTS |= {"pool": "mean,max,learned_quantile,fspool,pswe"}
LISTS |= dict.fromkeys(["backbone", "points", "test_points", *_NAMES])
_TYPES = {
    field.name: field.type
    for field in (*fields(Settings), *fields(Source), *fields(Options))
    if field.name not in ("like", "notify")
} | dict.fromkeys(LISTS, Any)
_NOUNS = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    str: "text",
    Path: "a path",
}
_PATHS = ("root", "out", "splits")
_NAMES_OR_PATHS = ("dataset", "groups", "corruptions")


def gather(config: Any, given: dict[str, Any], notify: Callable[[str], None] = print) -> Comparison:
    """What is `given` wins over the file."""
    values = LISTS | (_read_config(_expand(config)) if config else {}) | given
    for name, value in values.items():
        if name not in _TYPES:
            close = difflib.get_close_matches(name, _TYPES, n=1)
            remedy = f"Did you mean {close[0]!r}?" if close else f"Choose from {', '.join(_TYPES)}."
            raise BenchError(f"Unknown option {name!r}. {remedy}")
        values[name] = _convert(name, value, _TYPES[name])
    lists = {name: values.pop(name) for name in LISTS}

    def own(cls: Any) -> dict[str, Any]:
        return {field.name: values[field.name] for field in fields(cls) if field.name in values}

    options = Options(**own(Options))
    for name in (name for name in _NAMES if lists[name] is not None):
        names = lists[name]
        values[name] = tuple(
            map(str, _names(name, names) if isinstance(names, str) else _listed(names))
        )
    if isinstance(values.get("groups"), Iterator):  # each row reads them
        values["groups"] = list(values["groups"])
    sources = [Source(one, notify=notify, **own(Source)) for one in _datasets(lists["dataset"])]
    seeds = _numbers("seed", lists["seed"], 0, "0,1,2")
    grid = _grid(lists, own(Settings))
    if options.against:
        options = replace(
            options, against=choose_reference(options.against, [s.pool for s in grid])
        )
    named = frozenset(name for name, value in own(Settings).items() if value is not None)
    return Comparison(sources, grid, seeds, options, named)


def _grid(lists: dict[str, Any], shared: dict[str, Any]) -> list[Settings]:
    if lists["test_points"] is not None:
        tested = _numbers("test-points", lists["test_points"], 1, "100,1000")
        shared["test_points"] = ",".join(map(str, tested))
    sizes = [None] if lists["points"] is None else _numbers("points", lists["points"], 1, "256,512")
    backbones = [""] if lists["backbone"] is None else _specs("backbone", lists["backbone"])
    pools = _specs("pool", lists["pool"])
    for pool in map(parse, pools):
        if not pool.is_users:
            check_name("pool", pool.name, [*POOLS, "module:Class"])
    check_name("protocol", shared.get("protocol", Settings.protocol), PROTOCOLS)
    return [
        Settings(backbone=backbone, pool=pool, points=points, **shared)
        for points in sizes
        for backbone in backbones
        for pool in pools
    ]


def _datasets(value: Any) -> list[Any]:
    """Names, paths, and datasets in memory. A list of graphs is one dataset."""
    if isinstance(value, str):  # a path may have commas of its own
        return [value] if os.path.exists(value) else _names("dataset", value)
    if any(isinstance(item, Graph | BaseData) for item in _listed(value)):
        return [value]
    return _not_empty("dataset", _listed(value))


def _read_config(path: Path) -> dict[str, Any]:
    try:
        content = tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise BenchError(f"Cannot read {path}: {error.strerror}. Check --config.") from error
    except ValueError as error:
        raise BenchError(f"{path} is not TOML in UTF-8: {error}.") from error

    def beside(name: str, value: Any) -> Any:
        """A path starts from the file's folder."""
        if isinstance(value, list):
            found = [beside(name, item) for item in value]
            return [one for item in found for one in _listed(item)] if name == "dataset" else found
        if not isinstance(value, str) or name not in (*_PATHS, *_NAMES_OR_PATHS):
            return value
        place = path.parent / _expand(value)
        if name == "dataset" and not os.path.exists(place) and not os.path.exists(value):
            names = _names(name, value)
            return beside(name, names) if names != [value] else value
        return str(place) if name in _PATHS or os.path.exists(place) else value

    return {key.replace("-", "_"): beside(key, value) for key, value in content.items()}


def _convert(name: str, value: Any, kind: Any) -> Any:
    if kind is Any or (value is None and isinstance(kind, UnionType)):
        return value
    kind = (*get_args(kind), kind)[0]
    if name in ("augment", "corruptions"):  # words, a list of them, or a path
        words = [os.fspath(word) if _is_path(word) else str(word) for word in _listed(value)]
        return ",".join(words)
    if name == "tune":  # text, a list of it, or each setting's values by its name
        if isinstance(value, Mapping):
            value = spell_choices({str(key): _listed(value[key]) for key in value})
        return spell_choices(read_choices(",".join(map(str, _listed(value)))))
    if name == "against":
        return plugins.name_of(value)
    if kind is Path and _is_path(value):
        return _expand(value)
    accepted = {int: Integral, float: Real}.get(kind, kind)
    if not isinstance(value, accepted) or isinstance(value, bool) != (kind is bool):
        raise BenchError(f"The option {name} must be {_NOUNS[kind]}, not {value!r}.")
    return kind(value)


def _specs(flag: str, choices: Any) -> list[str]:
    specs = [str(spec) for choice in _listed(choices) for spec in expand(plugins.name_of(choice))]
    return _not_empty(flag, list(dict.fromkeys(specs)))


def _numbers(flag: str, value: Any, least: int, example: str) -> list[int]:
    words = _names(flag, ",".join(map(str, _listed(value))))
    if not all(word.isdecimal() and int(word) >= least for word in words):
        raise BenchError(
            f"--{flag} takes whole numbers from {least}, such as {example}, not {value}."
        )
    return sorted(set(map(int, words)))


def _names(flag: str, text: str) -> list[str]:
    parts = re.split(r",(?![^()]*\))", text)  # at the commas outside brackets
    return _not_empty(flag, [name for part in parts if (name := part.strip())])


def _not_empty(flag: str, names: list[Any]) -> list[Any]:
    if not names:
        raise BenchError(f"--{flag} is empty. Give it a name, or several separated by commas.")
    return names


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple | range) else [value]


def _is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)


def _expand(path: Any) -> Path:
    """Shells leave the tilde of `--out=~/results` alone."""
    return Path(os.path.expanduser(path))
