"""Expands `--tune` into the candidate settings that each fold chooses among."""

import itertools
import json
from dataclasses import replace
from typing import Any

from pyg_setpool.bench.errors import BenchError
from pyg_setpool.bench.models.pools import options_of
from pyg_setpool.bench.settings import Settings, validating
from pyg_setpool.bench.specs import Spec, parse, parse_choices

Choice = dict[str, Any]  # one value for each tuned name

# The settings that change neither the data nor the folds.
TUNABLE = (
    *("hidden", "layers", "head"),
    *("epochs", "batch_size", "lr", "lr_step", "schedule", "weight_decay", "patience"),
)


def tuned_values(settings: Settings) -> dict[str, list[Any]]:
    return parse_choices(settings.tune) if settings.tune else {}


def check_tuning(grid: list[Settings]) -> None:
    for key in tuned_values(grid[0]):
        component, _, option = key.partition(".")
        if key not in TUNABLE and not (option and component in ("pool", "backbone")):
            raise BenchError(
                f"Cannot tune {key!r}. Choose from {', '.join(TUNABLE)}, or write an option as "
                "pool.slices or backbone.dropout."
            )
        if not any(_applies(key, settings) for settings in grid):
            raise BenchError(f"No pool has the option {option!r}, which --tune names. Check it.")


def candidates(settings: Settings) -> list[tuple[Choice, Settings]]:
    """Returns every combination of the tuned values. Options that the pool lacks are left out."""
    values = {key: v for key, v in tuned_values(settings).items() if _applies(key, settings)}
    choices = [dict(zip(values, one, strict=True)) for one in itertools.product(*values.values())]
    return [(_as_stored(choice), _apply(settings, choice)) for choice in choices]


def _as_stored(choice: Choice) -> Choice:
    """Returns `choice` as JSON restores it: with lists for tuples, and infinity as text."""
    return json.loads(json.dumps(choice, default=repr), parse_constant=str)


def _applies(key: str, settings: Settings) -> bool:
    component, _, option = key.partition(".")
    pool = parse(settings.pool)
    return component != "pool" or pool.is_custom or option.removeprefix("num_") in options_of(pool)


def _apply(settings: Settings, choice: Choice) -> Settings:
    changes = {key: value for key, value in choice.items() if key in TUNABLE}
    for key in choice.keys() - TUNABLE:
        component, _, option = key.partition(".")
        spec = parse(changes.get(component) or getattr(settings, component))
        option = option if spec.is_custom else option.removeprefix("num_")
        changes[component] = str(Spec(spec.name, spec.options | {option: choice[key]}))
    with validating():
        return replace(settings, **changes)
