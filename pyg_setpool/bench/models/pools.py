"""The pools that `--pool` names."""

import inspect
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch_geometric.nn import aggr

import pyg_setpool
from pyg_setpool._checks import check_choice, check_count
from pyg_setpool.bench.errors import BenchError
from pyg_setpool.bench.models import plugins
from pyg_setpool.bench.specs import Spec, parse

_WIDTHS = ("channels", "in_channels")
_SHORT = {"slot_encoder": "encoder", "slot_dropout": "dropout"}


class _XavierFSPool(pyg_setpool.FSPoolAggregation):
    def reset_parameters(self) -> None:
        nn.init.xavier_uniform_(self.weight)  # as in the PSWE paper; FSPool's own start is N(0, 1)


class _CalibratingPSWE(pyg_setpool.StreamingPSWEAggregation):
    """Calibrates on the first batch after each `train()`: once an epoch, on training data."""

    due = True

    def train(self, mode: bool = True) -> "_CalibratingPSWE":
        self.due = mode
        return super().train(mode)

    def forward(self, x: torch.Tensor, *args: Any, **kwargs: Any) -> torch.Tensor:
        if self.due:
            self.calibrate(x)
            self.due = False
        return super().forward(x, *args, **kwargs)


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


def _multi() -> nn.Module:
    return aggr.MultiAggregation(["mean", "sum", "max"])


def _softmax(t: float = 1.0, learn: bool = True) -> nn.Module:
    return aggr.SoftmaxAggregation(t, learn)


def _attentional(channels: int) -> nn.Module:
    return aggr.AttentionalAggregation(nn.Linear(channels, 1))


def _heads(channels: int) -> dict[str, int]:
    return {"heads": math.gcd(4, channels)}


# The class, and its default options for a width and for the mean size of the training sets.
POOLS: dict[str, tuple[Callable[..., nn.Module], Callable[[int, int], dict[str, Any]]]] = {
    "mean": (aggr.MeanAggregation, lambda width, size: {}),
    "sum": (aggr.SumAggregation, lambda width, size: {}),
    "max": (aggr.MaxAggregation, lambda width, size: {}),
    "multi": (_multi, lambda width, size: {}),
    "softmax": (_softmax, lambda width, size: {}),
    "attentional": (_attentional, lambda width, size: {}),
    "set2set": (aggr.Set2Set, lambda width, size: {"processing_steps": 3}),
    "sort": (aggr.SortAggregation, lambda width, size: {"k": size}),
    "set-transformer": (aggr.SetTransformerAggregation, lambda width, size: _heads(width)),
    "gmt": (
        aggr.GraphMultisetTransformer,
        lambda width, size: {"k": math.ceil(size / 4), **_heads(width)},
    ),
    "quantile": (pyg_setpool.LearnedQuantileAggregation, lambda width, size: {}),
    "fspool": (_XavierFSPool, lambda width, size: {"num_pieces": size}),
    "pswe": (pyg_setpool.PSWEAggregation, lambda width, size: {"num_ref_points": size}),
    "streaming-pswe": (_CalibratingPSWE, lambda width, size: {"num_ref_points": size}),
    "fsw": (pyg_setpool.FSWAggregation, lambda width, size: {}),
    "gated": (pyg_setpool.GatedAttentionAggregation, lambda width, size: {}),
    "pma": (
        pyg_setpool.PMAAggregation,
        lambda width, size: {"num_seeds": size, "readout": "weighted"},
    ),
    "deepsets": (DeepSets, lambda width, size: {}),
    "sse": (pyg_setpool.SSEAggregation, lambda width, size: {}),
    "umbc": (pyg_setpool.UMBCAggregation, lambda width, size: _heads(width)),
    "diffem": (pyg_setpool.DiffEMAggregation, lambda width, size: {}),
}


def make_pool(text: str, channels: int, set_size: int) -> tuple[nn.Module, int]:
    """The pool, which is called as `pool(x, index, dim_size=sets)`, and its output width."""
    spec = parse(text)
    if spec.is_users:
        make, options = plugins.load(spec.name), spec.options
    elif spec.name not in POOLS:
        raise BenchError(f"Unknown pool {spec.name!r}. Choose from {', '.join(POOLS)}.")
    else:
        make, defaults = POOLS[spec.name]
        options = defaults(channels, set_size) | _arguments(spec)
        if options.get("slot_encoder") is not None:  # any pool, for which the slots are the set
            width = options.get("hidden_channels") or channels
            slots = options.get("num_slots", 32) * options.get("num_parallel", 1)
            options["slot_encoder"] = make_pool(str(options["slot_encoder"]), width, slots)[0]
    first = next(iter(inspect.signature(make).parameters.values()), None)
    takes_width = (
        first is not None
        and first.name not in options
        and first.kind in (first.POSITIONAL_ONLY, first.POSITIONAL_OR_KEYWORD)
        and (first.default is first.empty or first.name in _WIDTHS)
    )
    pool = make(channels, **options) if takes_width else make(**options)
    return pool, _output_width(pool, channels)


def options_of(name: str) -> dict[str, str]:
    """The constructor's arguments, by their names without `num_`, or as in `_SHORT`."""
    return {
        _SHORT.get(key, key.removeprefix("num_")): key
        for key, parameter in inspect.signature(POOLS[name][0]).parameters.items()
        if key not in _WIDTHS
        and parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    }


def _arguments(spec: Spec) -> dict[str, Any]:
    known = options_of(spec.name)
    if unknown := sorted(spec.options.keys() - known):
        remedy = f"Choose from {', '.join(known)}." if known else "It takes none."
        raise BenchError(f"The pool {spec.name} has no option {unknown[0]!r}. {remedy}")
    return {known[key]: value for key, value in spec.options.items()}


@torch.no_grad()
def _output_width(pool: nn.Module, channels: int) -> int:
    """By a trial, as few of PyG's pools state it."""
    x = torch.linspace(0, 1, 5 * channels).view(5, channels)
    out = pool.eval()(x, torch.tensor([0, 0, 0, 1, 1]), dim_size=2)
    if out.dim() != 2 or len(out) != 2:
        raise ValueError(f"a pool must return [sets, width], but 2 sets gave {list(out.shape)}")
    pool.train()
    return out.size(1)
