"""Reads the runs of earlier releases. Their files are upgraded in memory, and never rewritten.

Format 1 (0.1.0 and 0.2.0) stored a pool as the user spelled it, so its defaults are recorded here.
Its backbones had no defaults. Format 2 adds `model`, `baseline` and `calibration` to a fold.
"""

import math
from typing import Any

from pyg_setpool.bench.results.text import digest, file_name
from pyg_setpool.bench.specs import Spec, parse

# Format 1 used as many heads, of 4, 2 and 1, as divide the width of the pool's input.
UP_TO_4 = "up_to_4"

_BLOCKS = f"dropout=0.0,encoder_blocks=1,heads={UP_TO_4},layer_norm=false"
# The class and the default options of each pool in format 1. Today's classes train streaming PSWE
# and learned quantiles differently. Those two lack `init` here, so their folds are never reused.
_FORMAT_1 = {
    "mean": ("MeanAggregation", ""),
    "sum": ("SumAggregation", ""),
    "max": ("MaxAggregation", ""),
    "multi": ("MultiAggregation", ""),
    "softmax": ("SoftmaxAggregation", "learn=true,semi_grad=false,t=1.0"),
    "attentional": ("AttentionalAggregation", ""),
    "set2set": ("Set2Set", "processing_steps=3"),
    "sort": ("SortAggregation", "k=mean_size"),
    "set_transformer": (
        "SetTransformerAggregation",
        f"{_BLOCKS},concat=true,decoder_blocks=1,seed_points=1",
    ),
    "gmt": ("GraphMultisetTransformer", f"{_BLOCKS},k=mean_size/4"),
    "deepsets": ("DeepSets", "layers=2,reduce=mean"),
    "learned_quantile": ("LearnedQuantileAggregation", "bands=8"),
    "fspool": ("FSPoolAggregation", "init=xavier,pieces=mean_size,reduce=sum"),
    "pswe": (
        "PSWEAggregation",
        "freeze=false,init=identity,quantiles=linear,ref_points=mean_size,slicer=none,slices=none",
    ),
    "streaming_pswe": ("StreamingPSWEAggregation", "bins=512,ref_points=mean_size,slices=none"),
    "fsw": ("FSWAggregation", "freeze=false,slices=none"),
    "gated_attention": ("GatedAttentionAggregation", "heads=1,hidden_channels=128"),
    "pma": ("PMAAggregation", "heads=1,layer_norm=true,readout=weighted,seeds=mean_size"),
    "sse": (
        "SSEAggregation",
        "hidden_channels=none,readout=concat,reduce=mean,slot_type=random,slots=16",
    ),
    "umbc": (
        "UMBCAggregation",
        f"activation=softmax,dropout=0.0,embedder=true,encoder=none,heads={UP_TO_4},"
        "hidden_channels=none,layer_norm=true,parallel=1,residual=true,slot_norm=true,"
        "slot_type=random,slots=32",
    ),
    "diffem": ("DiffEMAggregation", "components=4,heads=1,steps=3,tau=1.0"),
}
_FORMAT_1_NAMES = {
    "learned_quantile": "quantile",
    "gated_attention": "gated",
    "streaming_pswe": "streaming-pswe",
    "set_transformer": "set-transformer",
}

Stored = dict[str, Any]


def upgrade_record(record: Stored) -> Stored:
    """A fold in today's format. It keeps the name of its folder."""
    if record["format_version"] != 1:
        return record
    data, settings = record["data"], record["settings"]
    return record | {
        "format_version": 2,
        "name": _name(data, settings),
        "settings": settings | {"pool": str(parse(settings["pool"]))},
        "model": _model(data, settings),
    }


def upgrade_inputs(inputs: Stored, record: Stored) -> Stored:
    """What `predict` needs of that fold, with the settings that rebuild its model."""
    if inputs["format_version"] != 1:
        return inputs
    settings = inputs["settings"]
    pool = _resolve(settings["pool"], _width(record["data"], settings))
    return inputs | {"format_version": 2, "settings": settings | {"pool": pool}}


def format_1_name(planned: Stored) -> str | None:
    """The name of the folder in which format 1 kept this model under its shortest spelling, if it
    could train it.

    A user's class has none: format 1 did not notice edits to the modules that it imports.
    """
    data, model = planned["data"], planned["model"]
    settings = planned["settings"] | {"backbone": model["backbone"]}
    if parse(model["pool"]).is_users or parse(model["backbone"]).is_users:
        return None
    settings["pool"] = _abbreviate(model["pool"], _width(data, settings))
    return _name(data, settings) if _model(data, settings) == model else None


def _name(data: Stored, settings: Stored) -> str:
    names = data["dataset"], settings["backbone"], settings["pool"], settings["protocol"]
    return f"{file_name(*names)}-{digest([data, settings])}"


def _model(data: Stored, settings: Stored) -> Stored:
    name = parse(settings["pool"]).name
    return {
        "backbone": _without_off_options(settings["backbone"]),
        "pool": _resolve(settings["pool"], _width(data, settings)),
        "pool_class": _FORMAT_1[name][0] if name in _FORMAT_1 else name,
    }


def _without_off_options(backbone: str) -> str:
    if (spec := parse(backbone)).is_users:
        return backbone
    wiring = "norm", "residual", "dropout"
    return str(Spec(spec.name, {k: v for k, v in spec.options.items() if v or k not in wiring}))


def _width(data: Stored, settings: Stored) -> int | None:
    """Of the pool's input. None if it was tuned, or if a user's network decides it."""
    if data.get("kind") != "images":
        return settings.get("hidden")
    widths = {"patches": settings.get("hidden"), "resnet18": 512, "resnet50": 2048}
    return widths.get(parse(settings["backbone"]).name)


def _defaults(name: str, width: int | None) -> dict[str, Any]:
    options = parse(f"{name}({_FORMAT_1[name][1]})").options if name in _FORMAT_1 else {}
    if width and options.get("heads") == UP_TO_4:
        options["heads"] = math.gcd(4, width)
    return options


def _resolve(pool: str, width: int | None) -> str:
    spec = parse(pool)
    options = _defaults(spec.name, width) | spec.options
    if spec.name == "umbc" and options["encoder"]:
        options["encoder"] = _resolve(options["encoder"], options["hidden_channels"] or width)
    return str(Spec(spec.name, options))


def _abbreviate(pool: str, width: int | None) -> str:
    """The inverse of `_resolve`: the shortest spelling in format 1."""
    spec = parse(pool)
    defaults = _defaults(spec.name, width).items()
    options = dict(option for option in spec.options.items() if option not in defaults)
    if spec.name == "umbc" and options.get("encoder"):
        width = options.get("hidden_channels") or width
        options["encoder"] = _abbreviate(options["encoder"], width)
    return str(Spec(_FORMAT_1_NAMES.get(spec.name, spec.name), options))
