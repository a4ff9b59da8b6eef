"""What `--tune` names: the settings that each fold chooses among."""

import itertools
import json
from dataclasses import replace
from typing import Any

from pyg_setpool.bench.errors import BenchError
from pyg_setpool.bench.models.pools import options_of
from pyg_setpool.bench.settings import Settings
from pyg_setpool.bench.specs import Spec, parse, read_choices

Choice = dict[str, Any]

# Those that change neither the data nor the folds, and the types of their values.
_SETTINGS: dict[str, tuple[type, ...]] = {
    **dict.fromkeys(["hidden", "layers", "epochs", "batch_size"], (int,)),
    **dict.fromkeys(["lr_step", "patience"], (int, type(None))),
    **dict.fromkeys(["lr", "weight_decay"], (float, int)),
    **dict.fromkeys(["head", "schedule"], (str,)),
}


def check_tuning(grid: list[Settings]) -> None:
    for key, values in tuned(grid[0]).items():
        part, _, option = key.partition(".")
        if part == "pool" and option and not any(_has(one, key) for one in grid):
            raise BenchError(f"No pool has the option {option!r}, which --tune names. Check it.")
        if not (option and part in ("pool", "backbone")) and key not in _SETTINGS:
            raise BenchError(
                f"Cannot tune {key!r}. Choose from {', '.join(_SETTINGS)}, or write an option as "
                "pool.slices or backbone.dropout."
            )
        for value in values if key in _SETTINGS else ():
            if type(value) not in _SETTINGS[key]:
                raise BenchError(f"In --tune, {value!r} is no value for {key}. Correct it.")


def tuned(settings: Settings) -> dict[str, list[Any]]:
    return read_choices(settings.tune) if settings.tune else {}


def candidates(settings: Settings) -> list[tuple[Choice, Settings]]:
    """Every combination. A pool without a tuned option has fewer."""
    values = {key: own for key, own in tuned(settings).items() if _has(settings, key)}
    choices = [dict(zip(values, one, strict=True)) for one in itertools.product(*values.values())]
    return [(_as_json(choice), _apply(settings, choice)) for choice in choices]


def _as_json(choice: Choice) -> Choice:
    """As it comes back from a stored fold: with lists for tuples, and infinity as text."""
    return json.loads(json.dumps(choice, default=repr), parse_constant=str)


def _has(settings: Settings, key: str) -> bool:
    part, _, option = key.partition(".")
    pool = parse(settings.pool)
    return part != "pool" or pool.is_users or option.removeprefix("num_") in options_of(pool)


def _apply(settings: Settings, choice: Choice) -> Settings:
    changes = {key: value for key, value in choice.items() if key in _SETTINGS}
    for key in choice.keys() - _SETTINGS:
        part, _, option = key.partition(".")
        spec = parse(changes.get(part) or getattr(settings, part))
        option = option if spec.is_users else option.removeprefix("num_")
        changes[part] = str(Spec(spec.name, spec.options | {option: choice[key]}))
    return replace(settings, **changes)
