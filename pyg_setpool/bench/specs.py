"""Pools and backbones by name, with options: `mean,pswe(slices=16|64),my_module:MyPool`."""

import ast
import itertools
import math
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from pyg_setpool.bench.errors import BenchError
from pyg_setpool.nn.names import ALIASES, POOLS

_WORDS = {"true": True, "false": False, "none": None, "inf": math.inf, "-inf": -math.inf}
_WORD = r"[A-Za-z_][\w-]*"
_NESTED = rf"{_WORD}\s*\(.*\)"
# The mean size of the training sets, or a part of it. Each fold fills it in.
MEAN_SIZE = re.compile(r"mean_size(?:/([1-9]\d*))?")

# As in PyG, case, `-` and `_` do not matter in a name.
_NAMES = {name.replace("_", ""): name for name in (*POOLS, "set_transformer")} | ALIASES
_NAMES |= {"quantile": "learned_quantile", "gated": "gated_attention"}


class Spec(NamedTuple):
    name: str
    options: dict[str, Any]

    @property
    def is_users(self) -> bool:
        return ":" in self.name

    def __str__(self) -> str:
        """The one spelling by which results are stored."""
        options = ",".join(f"{key}={_spell(self.options[key])}" for key in sorted(self.options))
        return f"{self.name}({options})" if options else self.name


def expand(text: str) -> list[Spec]:
    """Every entry of a list, and every combination of the values that `|` separates."""
    return [spec for entry in _split(text, ",") for spec in _sweep(entry)]


def parse(text: str) -> Spec:
    (spec,) = expand(text)
    return spec


def read_choices(text: str) -> dict[str, list[Any]]:
    """The values of each name in `lr=0.001|0.01,pool.slices=16|64`."""
    choices: dict[str, list[Any]] = {}
    for entry in _split(text, ",") or [""]:
        key, _, values = (part.strip() for part in entry.partition("="))
        if (key := key.replace("-", "_")) in choices or not _split(values, "|"):
            raise BenchError(f"Cannot read {entry!r}. Give each setting once, as in lr=0.001|0.01.")
        choices[key] = [value for part in _split(values, "|") for value in _values(part)]
    return choices


def spell_choices(choices: dict[str, list[Any]]) -> str:
    return ",".join(f"{key}={'|'.join(map(_spell, choices[key]))}" for key in sorted(choices))


def _sweep(entry: str) -> Iterator[Spec]:
    match = re.fullmatch(r"([^\s()]+)\s*(?:\((.*)\))?", entry, re.DOTALL)
    if not match:
        raise BenchError(f"Cannot read {entry!r}. Write a name, or one such as pswe(slices=16|64).")
    users = ":" in match[1]
    values: dict[str, list[Any]] = {}
    for option in _split(match[2] or "", ","):
        key, _, text = (part.strip() for part in option.partition("="))
        key = key.replace("-", "_")
        key = key if users else key.removeprefix("num_")
        if key in values or not key.isidentifier() or not _split(text, "|"):
            raise BenchError(
                f"Cannot read {option!r} in {entry!r}. Give each option once, as in slices=16|64."
            )
        values[key] = [value for part in _split(text, "|") for value in _values(part)]
    name = match[1] if users else _canonical(match[1])
    if name == "umbc" and "encoder" in values:  # which is a pool too
        values["encoder"] = [str(parse(v)) if isinstance(v, str) else v for v in values["encoder"]]
    for chosen in itertools.product(*values.values()):
        yield Spec(name, dict(zip(values, chosen, strict=True)))


def _canonical(name: str) -> str:
    letters = re.sub("[-_]", "", name.lower())
    return _NAMES.get(letters, letters)


def _split(text: str, separator: str) -> list[str]:
    """At the separators outside brackets and quotes."""
    parts, depth = [""], 0
    for token in re.findall(r"""'[^']*'|"[^"]*"|.""", text, re.DOTALL):
        depth += (token in ("(", "[")) - (token in (")", "]"))
        if token == separator and depth == 0:
            parts.append("")
        else:
            parts[-1] += token
    if depth:
        raise BenchError(f"The brackets of {text!r} do not match. Write as in pswe(slices=16|64).")
    return [part.strip() for part in parts if part.strip()]


def _values(text: str) -> list[Any]:
    """A value may itself be a spec with options, which is kept as text."""
    return [str(spec) for spec in _sweep(text)] if re.fullmatch(_NESTED, text) else [_value(text)]


def _is_word(text: str) -> bool:
    return bool(re.fullmatch(_WORD, text) or MEAN_SIZE.fullmatch(text))


def _value(text: str) -> Any:
    if text.lower() in _WORDS or _is_word(text):
        return _WORDS.get(text.lower(), text)
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError):
        raise BenchError(
            f"Cannot read the value {text!r}. Give a number, a word, quoted text or a [list]."
        ) from None


def _spell(value: Any) -> str:
    if value is None or isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str) and _is_word(value) and value.lower() not in _WORDS:
        return value
    return value if isinstance(value, str) and re.fullmatch(_NESTED, value) else repr(value)
