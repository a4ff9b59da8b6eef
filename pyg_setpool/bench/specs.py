"""Parses lists of pools and backbones with options: `mean,pswe(slices=16|64),my_module:MyPool`."""

import ast
import itertools
import math
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from pyg_setpool.bench.errors import BenchError

_CONSTANTS = {"true": True, "false": False, "none": None, "inf": math.inf, "-inf": -math.inf}
_WORD = r"[A-Za-z_][\w-]*"
_NESTED = rf"{_WORD}\s*\(.*\)"

# Option values that are filled in when the pool is built.
MEAN_SIZE = re.compile(r"mean_size(?:/([1-9]\d*))?")  # of the training sets, or a fraction of it
UP_TO_4 = "up_to_4"  # the largest of 4, 2 and 1 that divides the width

_NAMES: dict[str, str] = {}  # the built-in names, by `_letters`


class Spec(NamedTuple):
    name: str
    options: dict[str, Any]

    @property
    def is_custom(self) -> bool:
        """Whether it names a user's class, as `module:Class`."""
        return ":" in self.name

    def __str__(self) -> str:
        """The canonical text, under which results are stored."""
        options = format_choices({key: [value] for key, value in self.options.items()})
        return f"{self.name}({options})" if options else self.name


def register_names(names: Iterable[str], aliases: dict[str, str] | None = None) -> None:
    """Makes case, `-` and `_` irrelevant in these names, as in PyG. Others are left as typed."""
    for alias, name in ({name: name for name in names} | (aliases or {})).items():
        _NAMES[_letters(alias)] = name


def expand(text: str) -> list[Spec]:
    """Returns every entry of a list, with every combination of the values that `|` separates."""
    return [spec for entry in _split(text, ",") for spec in _sweep(entry)]


def parse(text: str) -> Spec:
    (spec,) = expand(text)
    return spec


def parse_choices(text: str) -> dict[str, list[Any]]:
    """Returns the values of each name in text such as `lr=0.001|0.01,pool.slices=16|64`."""
    choices: dict[str, list[Any]] = {}
    for entry in _split(text, ",") or [""]:
        key, values = _parse_option(entry)
        if key in choices or not values:
            raise BenchError(f"Cannot read {entry!r}. Give each setting once, as in lr=0.001|0.01.")
        choices[key] = values
    return choices


def format_choices(choices: dict[str, list[Any]]) -> str:
    """The inverse of `parse_choices`, with the names sorted."""
    return ",".join(f"{key}={'|'.join(map(_format, choices[key]))}" for key in sorted(choices))


def _sweep(entry: str) -> Iterator[Spec]:
    match = re.fullmatch(r"([^\s()]+)\s*(?:\((.*)\))?", entry, re.DOTALL)
    if not match:
        raise BenchError(
            f"Cannot read {entry!r}. Write a name without spaces, such as learned_quantile, and "
            "any options as in pswe(slices=16|64)."
        )
    is_custom = ":" in match[1]
    choices: dict[str, list[Any]] = {}
    for option in _split(match[2] or "", ","):
        key, values = _parse_option(option)
        key = key if is_custom else key.removeprefix("num_")
        if key in choices or not key.isidentifier() or not values:
            raise BenchError(
                f"Cannot read {option!r} in {entry!r}. Give each option once, as in slices=16|64."
            )
        choices[key] = values
    name = match[1] if is_custom else _NAMES.get(_letters(match[1]), match[1])
    if name == "umbc" and "encoder" in choices:  # the encoder is a pool too
        encoders = choices["encoder"]
        choices["encoder"] = [str(parse(e)) if isinstance(e, str) else e for e in encoders]
    for combination in itertools.product(*choices.values()):
        yield Spec(name, dict(zip(choices, combination, strict=True)))


def _letters(name: str) -> str:
    return re.sub("[-_]", "", name.lower())


def _split(text: str, separator: str) -> list[str]:
    """Splits `text` at the separators outside brackets and quotes."""
    pieces, depth = [""], 0
    for token in re.findall(r"""'[^']*'|"[^"]*"|.""", text, re.DOTALL):
        depth += (token in ("(", "[")) - (token in (")", "]"))
        if token == separator and depth == 0:
            pieces.append("")
        else:
            pieces[-1] += token
    if depth:
        raise BenchError(f"The brackets of {text!r} do not match. Write as in pswe(slices=16|64).")
    return [piece.strip() for piece in pieces if piece.strip()]


def _parse_option(text: str) -> tuple[str, list[Any]]:
    """Parses `key=a|b`. A value that is itself a spec with options stays text."""
    key, _, choices = text.partition("=")
    values: list[Any] = []
    for choice in _split(choices, "|"):
        values += map(str, _sweep(choice)) if re.fullmatch(_NESTED, choice) else [_parse(choice)]
    return key.strip().replace("-", "_"), values


def _is_word(text: str) -> bool:
    return bool(re.fullmatch(_WORD, text) or MEAN_SIZE.fullmatch(text))


def _parse(text: str) -> Any:
    if text.lower() in _CONSTANTS or _is_word(text):
        return _CONSTANTS.get(text.lower(), text)
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError):
        raise BenchError(
            f"Cannot read the value {text!r}. Give a number, a word, quoted text or a [list]."
        ) from None


def _format(value: Any) -> str:
    if value is None or isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str) and _is_word(value) and value.lower() not in _CONSTANTS:
        return value
    return value if isinstance(value, str) and re.fullmatch(_NESTED, value) else repr(value)
