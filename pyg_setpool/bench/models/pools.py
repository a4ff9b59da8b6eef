"""The pools that `--pool` names."""

import inspect
import math
import os
from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch_geometric.nn import aggr

from pyg_setpool._checks import check_choice, check_count
from pyg_setpool.bench.errors import BenchError
from pyg_setpool.bench.models import plugins
from pyg_setpool.bench.specs import MEAN_SIZE, UP_TO_4, Spec, parse, register_names
from pyg_setpool.nn import ALIASES
from pyg_setpool.nn import POOLS as SET_POOLS

_WIDTHS = ("channels", "in_channels")
_OPTION_NAMES = {"slot_encoder": "encoder", "slot_dropout": "dropout"}


class DeepSets(aggr.Aggregation):
    """An MLP on each element, a reduction, and an MLP on the result (Zaheer et al., 2017)."""

    def __init__(self, channels: int, reduce: str = "mean", layers: int = 2) -> None:
        super().__init__()
        self.reduction = check_choice("reduce", reduce, ("mean", "sum", "max"))
        self.element, self.readout = nn.Sequential(), nn.Sequential()
        for _ in range(check_count("layers", layers)):
            self.element += nn.Sequential(nn.Linear(channels, channels), nn.ReLU())
            self.readout += nn.Sequential(nn.Linear(channels, channels), nn.ReLU())
        del self.element[-1]

    def forward(self, x: torch.Tensor, *args: Any, **kwargs: Any) -> torch.Tensor:
        return self.readout(self.reduce(self.element(x), *args, reduce=self.reduction, **kwargs))


def _multi() -> aggr.MultiAggregation:
    return aggr.MultiAggregation(["mean", "sum", "max"])


def _attentional(channels: int) -> aggr.AttentionalAggregation:
    return aggr.AttentionalAggregation(nn.Linear(channels, 1))


POOLS: dict[str, Callable[..., nn.Module]] = {
    **SET_POOLS,
    "mean": aggr.MeanAggregation,
    "sum": aggr.SumAggregation,
    "max": aggr.MaxAggregation,
    "multi": _multi,
    "softmax": aggr.SoftmaxAggregation,
    "attentional": _attentional,
    "set2set": aggr.Set2Set,
    "sort": aggr.SortAggregation,
    "set_transformer": aggr.SetTransformerAggregation,
    "gmt": aggr.GraphMultisetTransformer,
    "deepsets": DeepSets,
}
register_names(POOLS, ALIASES | {"quantile": "learned_quantile", "gated": "gated_attention"})

# Only for arguments that have no default in their class.
_REQUIRED: dict[str, dict[str, Any]] = {
    "set2set": {"processing_steps": 3},
    "sort": {"k": "mean_size"},
    "gmt": {"k": "mean_size/4"},
}


def make_pool(text: str, channels: int, set_size: int) -> tuple[nn.Module, int]:
    """Returns the pool, to be called as `pool(x, index, dim_size=sets)`, and its output width."""
    spec = parse(resolve_pool(text))
    make, known = _constructor(spec), options_of(spec)
    arguments = {
        known[key].name if key in known else key: _fill_placeholder(value, channels, set_size)
        for key, value in spec.options.items()
    }
    if spec.name == "umbc" and (encoder := arguments["slot_encoder"]):  # it pools the slots
        width = arguments["hidden_channels"] or channels
        slots = arguments["num_slots"] * arguments["num_parallel"]
        arguments["slot_encoder"] = make_pool(encoder, width, slots)[0]
    return construct(make, channels, arguments)


def construct(
    make: Callable[..., nn.Module], channels: int, arguments: dict[str, Any]
) -> tuple[nn.Module, int]:
    """Calls a pool's class, with the width if it takes one. Returns what `make_pool` does."""
    first = next(iter(inspect.signature(make).parameters.values()), None)
    takes_width = (
        first is not None
        and first.name not in arguments
        and first.kind in (first.POSITIONAL_ONLY, first.POSITIONAL_OR_KEYWORD)
        and (first.default is first.empty or first.name in _WIDTHS)
    )
    pool = make(channels, **arguments) if takes_width else make(**arguments)
    return pool, output_width(pool, channels)


def resolve_pool(text: str) -> str:
    """Returns `text` with its defaults written out, so that a later release cannot change them."""
    spec = parse(text)
    known = options_of(spec)
    if not spec.is_custom and (unknown := sorted(spec.options.keys() - known)):
        remedy = f"Choose from {', '.join(known)}." if known else "It takes none."
        raise BenchError(f"The pool {spec.name} has no option {unknown[0]!r}. {remedy}")
    defaults = {key: p.default for key, p in known.items() if p.default is not p.empty}
    if spec.is_custom:
        defaults = {key: value for key, value in defaults.items() if _is_literal(value)}
    options = defaults | _REQUIRED.get(spec.name, {}) | spec.options
    if spec.name == "umbc" and options["encoder"] is not None:
        options["encoder"] = resolve_pool(str(options["encoder"]))
    return str(Spec(spec.name, options))


def class_name(text: str) -> str:
    if (spec := parse(text)).is_custom:
        return spec.name
    make = _constructor(spec)
    return (make if inspect.isclass(make) else make.__annotations__["return"]).__name__


def options_of(spec: Spec) -> dict[str, inspect.Parameter]:
    """Returns the constructor's parameters by option name. A built-in pool's drop `num_`."""
    return {
        key if spec.is_custom else _OPTION_NAMES.get(key, key.removeprefix("num_")): parameter
        for key, parameter in inspect.signature(_constructor(spec)).parameters.items()
        if key not in _WIDTHS
        and parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
    }


def _constructor(spec: Spec) -> Callable[..., nn.Module]:
    if spec.is_custom:
        return plugins.load(spec.name)
    if spec.name not in POOLS:
        raise BenchError(f"Unknown pool {spec.name!r}. Choose from {', '.join(POOLS)}.")
    return POOLS[spec.name]


def _is_literal(value: Any) -> bool:
    """Returns whether `value` survives being written as an option. A default may be any object."""
    if isinstance(value, str) and os.sep in value:  # results get shared, so they hold no paths
        return False
    try:
        found = parse(str(Spec("module:Class", {"key": value}))).options["key"]
    except (ValueError, KeyError):
        return False
    return type(found) is type(value) and found == value


def _fill_placeholder(value: Any, channels: int, set_size: int) -> Any:
    if isinstance(value, str) and (match := MEAN_SIZE.fullmatch(value)):
        return math.ceil(set_size / int(match[1] or 1))
    return math.gcd(4, channels) if value == UP_TO_4 else value


@torch.no_grad()
def output_width(pool: nn.Module, channels: int) -> int:
    """Runs the pool once, since few of PyG's pools state their output width."""
    x = torch.linspace(0, 1, 5 * channels).view(5, channels)
    out = pool.eval()(x, torch.tensor([0, 0, 0, 1, 1]), dim_size=2)
    if out.dim() != 2 or len(out) != 2:
        raise ValueError(f"a pool must return [sets, width], but 2 sets gave {list(out.shape)}")
    pool.train()
    return out.size(1)
