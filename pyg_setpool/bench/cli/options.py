"""What a comparison is asked for, whether by flags, a TOML file or Python."""

import difflib
import os
import re
import sys
from dataclasses import dataclass, fields
from numbers import Integral, Real
from pathlib import Path
from types import UnionType
from typing import Any, get_args

from networkx import Graph
from torch_geometric.data.data import BaseData

from pyg_setpool.bench.errors import BenchError
from pyg_setpool.bench.models import plugins
from pyg_setpool.bench.settings import Settings, check_least
from pyg_setpool.bench.specs import expand

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_NOUNS = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    str: "text",
    Path: "a path",
}
_PATHS = ("root", "out", "splits")
_NAMES_OR_PATHS = ("dataset", "groups", "corruptions")


@dataclass(frozen=True)
class Options:
    """Those that are not `Settings`, or that list several values of one."""

    dataset: Any = "digits"
    backbone: Any = None  # the default of each kind of data
    pool: Any = "mean,fspool,pswe"
    seed: Any = 0
    points: Any = None
    test_points: Any = None
    task: str | None = None
    target: Any = None
    splits: Path | None = None
    groups: Any = None
    root: Path = Path("data")
    out: Path | None = None
    save: bool = False
    tensorboard: bool = False
    jobs: int = 1
    threads: int | None = None
    device: str = "auto"
    backend: str | None = None  # the caller's

    def __post_init__(self) -> None:
        check_least("jobs", self.jobs, 1)
        check_least("threads", 1 if self.threads is None else self.threads, 1)
        for name in ("save", "tensorboard"):
            if getattr(self, name) and self.out is None:
                raise BenchError(f"--{name} needs a place for its files. Pass a folder as --out.")

    def datasets(self) -> list[Any]:
        """Names, paths, and datasets in memory. A list of graphs is one dataset."""
        source = self.dataset
        if isinstance(source, str):  # a path may have commas of its own
            return [source] if os.path.exists(source) else _names("dataset", source)
        sources = _listed(source)
        if any(isinstance(item, Graph | BaseData) for item in sources):
            return [source]
        return _not_empty("dataset", sources)

    def seeds(self) -> list[int]:
        return _numbers("seed", self.seed, 0, "0,1,2")

    def targets(self) -> Any:
        return _names("target", self.target) if isinstance(self.target, str) else self.target


def gather(config: Any, given: dict[str, Any]) -> tuple[Options, list[Settings]]:
    """The options, and the settings of each row. What is `given` wins over the file."""
    values = (_read_config(_expand(config)) if config else {}) | given
    kinds = {field.name: field.type for field in (*fields(Settings), *fields(Options))}
    for name, value in values.items():
        if name not in kinds:
            close = difflib.get_close_matches(name, kinds, n=1)
            remedy = f"Did you mean {close[0]!r}?" if close else f"Choose from {', '.join(kinds)}."
            raise BenchError(f"Unknown option {name!r}. {remedy}")
        values[name] = _convert(name, value, kinds[name])
    own = [field.name for field in fields(Options)]
    options = Options(**{name: values.pop(name) for name in own if name in values})
    if options.test_points is not None:
        tested = _numbers("test-points", options.test_points, 1, "100,1000")
        values["test_points"] = ",".join(map(str, tested))
    sizes = [None] if options.points is None else _numbers("points", options.points, 1, "256,512")
    return options, [
        Settings(backbone=backbone, pool=pool, points=points, **values)
        for points in sizes
        for backbone in ([""] if options.backbone is None else _specs("backbone", options.backbone))
        for pool in _specs("pool", options.pool)
    ]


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
            return [beside(name, item) for item in value]
        if not isinstance(value, str) or name not in (*_PATHS, *_NAMES_OR_PATHS):
            return value
        place = path.parent / _expand(value)
        return str(place) if name in _PATHS or os.path.exists(place) else value

    return {key.replace("-", "_"): beside(key, value) for key, value in content.items()}


def _convert(name: str, value: Any, kind: Any) -> Any:
    if kind is Any or (value is None and isinstance(kind, UnionType)):
        return value
    kind = (*get_args(kind), kind)[0]
    if name in ("augment", "corruptions"):  # words, a list of them, or a path
        words = [os.fspath(word) if _is_path(word) else str(word) for word in _listed(value)]
        return ",".join(words)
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
