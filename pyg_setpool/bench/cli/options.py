"""Turns flags, a TOML file or Python arguments into a `Comparison`."""

import difflib
import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import numpy as np
from networkx import Graph
from torch_geometric.data.data import BaseData

from pyg_setpool.bench.errors import BenchError
from pyg_setpool.bench.models import plugins
from pyg_setpool.bench.models.pools import POOLS
from pyg_setpool.bench.results.rows import choose_reference
from pyg_setpool.bench.settings import Comparison, check_name, flag_name, validating
from pyg_setpool.bench.specs import expand, format_choices, parse, parse_choices
from pyg_setpool.data.layouts.arrays import holds_sets
from pyg_setpool.data.source import Source
from pyg_setpool_cli.flags import FLAGS, DataOptions, Grid, RunOptions, Settings

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

# In a TOML file, these start from the file's folder.
_PATHS = ("root", "out", "splits")
_NAMES_OR_PATHS = ("dataset", "groups", "corruptions")


def parse_options(
    config: Any, given: dict[str, Any], notify: Callable[[str], None] = print
) -> Comparison:
    """Validates the options. Those in `given` override the TOML file `config`."""
    values = (_read_config(Path(os.path.expanduser(config))) if config else {}) | given
    labels = values.pop("labels", None)  # only for datasets in memory, so it is no flag
    for name in values:
        if name not in FLAGS:
            close = difflib.get_close_matches(name, FLAGS, n=1)
            remedy = f"Did you mean {close[0]!r}?" if close else f"Choose from {', '.join(FLAGS)}."
            raise BenchError(f"Unknown option {name!r}. {remedy}")
    values = {name: _normalize(name, value) for name, value in values.items() if value is not None}
    tuned = parse_choices(values["tune"]) if "tune" in values else {}
    if "lr_step" in values or "lr_step" in tuned:  # replaces the default schedule
        values.setdefault("schedule", "constant")

    with validating():
        lists = Grid(**_select(Grid, values))
        options = RunOptions(**_select(RunOptions, values))
        reading = vars(DataOptions(**_select(DataOptions, values)))
        shared = {k: v for k, v in _select(Settings, values).items() if k not in vars(lists)}
        grid = _settings_grid(lists, shared)
    reading = reading | _select(Source, vars(grid[0]))  # such as --features
    reading["labels"] = list(labels) if isinstance(labels, Iterator) else labels
    sources = [Source(dataset, notify=notify, **reading) for dataset in _datasets(lists.dataset)]
    if options.against:
        pools = [settings.pool for settings in grid]
        options = replace(options, against=choose_reference(options.against, pools))
    seeds = _integers("seed", lists.seed, minimum=0)
    return Comparison(sources, grid, seeds, options, frozenset(values))


def _select(group: Any, values: dict[str, Any]) -> dict[str, Any]:
    """Returns the entries of `values` that are fields of the dataclass `group`."""
    return {field.name: values[field.name] for field in fields(group) if field.name in values}


def _normalize(name: str, value: Any) -> Any:
    """Converts the other forms in which an option may be written to the type of its field."""
    if FLAGS[name].type == tuple[str, ...]:
        return tuple(map(str, _split(name, value) if isinstance(value, str) else _as_list(value)))
    if name == "test_points":
        return ",".join(map(str, _integers(name, value, minimum=1)))
    if name in ("augment", "corruptions"):  # words, a list of them, or a path
        return ",".join(map(str, _as_list(value)))
    if name == "tune":  # text, a list of it, or each setting's values by its name
        if isinstance(value, Mapping):
            value = format_choices({str(key): _as_list(value[key]) for key in value})
        return format_choices(parse_choices(",".join(map(str, _as_list(value)))))
    if name == "against":
        return plugins.name_of(value)
    if name in ("dataset", "groups") and isinstance(value, Iterator):  # every row reads them
        return list(value)
    return value.item() if isinstance(value, np.generic) else value


def _settings_grid(lists: Grid, shared: dict[str, Any]) -> list[Settings]:
    """Returns every combination. An empty backbone stands for the default of the kind of data."""
    sizes = [None] if lists.points is None else _integers("points", lists.points, minimum=1)
    backbones = [""] if lists.backbone is None else _specs("backbone", lists.backbone)
    pools = _specs("pool", lists.pool)
    for pool in map(parse, pools):
        if not pool.is_custom:
            check_name("pool", pool.name, [*POOLS, "module:Class"])
    return [
        Settings(backbone, pool, points, **shared)
        for points in sizes
        for backbone in backbones
        for pool in pools
    ]


def _datasets(value: Any) -> list[Any]:
    """Returns a list of names, paths and in-memory datasets. A list of examples is one."""
    if isinstance(value, str):  # a path may contain commas
        return [value] if os.path.exists(value) else _split("dataset", value)
    if holds_sets(value) or any(isinstance(item, Graph | BaseData) for item in _as_list(value)):
        return [value]
    return _not_empty("dataset", _as_list(value))


def _read_config(path: Path) -> dict[str, Any]:
    try:
        content = tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise BenchError(f"Cannot read {path}: {error.strerror}. Check --config.") from error
    except ValueError as error:
        raise BenchError(f"{path} is not TOML in UTF-8: {error}.") from error
    return {
        key.replace("-", "_"): _resolve_paths(path.parent, key, value)
        for key, value in content.items()
    }


def _resolve_paths(folder: Path, name: str, value: Any) -> Any:
    """Returns the value of option `name`, with its paths taken relative to `folder`."""
    if isinstance(value, list):
        items = [_resolve_paths(folder, name, item) for item in value]
        return [one for item in items for one in _as_list(item)] if name == "dataset" else items
    if not isinstance(value, str) or name not in (*_PATHS, *_NAMES_OR_PATHS):
        return value
    path = folder / os.path.expanduser(value)
    if name in _PATHS or os.path.exists(path):
        return str(path)
    if name == "dataset" and not os.path.exists(value) and _split(name, value) != [value]:
        return _resolve_paths(folder, name, _split(name, value))
    return value


def _specs(name: str, value: Any) -> list[str]:
    specs = [str(spec) for item in _as_list(value) for spec in expand(plugins.name_of(item))]
    return _not_empty(name, list(dict.fromkeys(specs)))


def _integers(name: str, value: Any, minimum: int) -> list[int]:
    words = _split(name, ",".join(map(str, _as_list(value))))
    if not all(word.isdecimal() and int(word) >= minimum for word in words):
        raise BenchError(
            f"{flag_name(name)} takes integers from {minimum}, separated by commas, not {value}."
        )
    return sorted(set(map(int, words)))


def _split(name: str, text: str) -> list[str]:
    """Splits `text` at the commas outside parentheses."""
    words = [word.strip() for word in re.split(r",(?![^()]*\))", text)]
    return _not_empty(name, [word for word in words if word])


def _not_empty(name: str, items: list[Any]) -> list[Any]:
    if not items:
        raise BenchError(
            f"{flag_name(name)} is empty. Give it a name, or several separated by commas."
        )
    return items


def _as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple | range) else [value]
