"""Reads the runs of earlier releases. Their files are upgraded in memory, and never rewritten.

- Format 1 (0.1.0 and 0.2.0) stored a pool as the user wrote it, so its defaults are recorded here.
  Its backbones had no defaults.
- Format 2 adds `model`, `baseline` and `calibration` to a fold.
- Format 3 adds `name` and `data["kind"]`, stores the settings that have their default too,
  renames the keys of a checkpoint, and stores a `Schema` in the inputs.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any

from pyg_setpool.bench.results import text
from pyg_setpool.bench.specs import UP_TO_4, Spec, parse, parse_choices

Stored = dict[str, Any]

# The format that first stored a setting, its name, and its value in earlier runs, which may be a
# function of the fold's `data`. For a new setting, add a line with the next format number.
ADDED_SETTINGS: list[tuple[int, str, Any | Callable[[Stored], Any]]] = [
    (3, "head", "linear"),
    (3, "schedule", "constant"),
    (3, "weight_decay", 0.0),
    (3, "edge_features", False),
    (3, "metric", lambda data: None if data["kind"] == "clustering" else data["metric"]),
    (3, "samples", lambda data: 10 if data["kind"] == "clouds" else None),
]
FORMAT_VERSION = max(version for version, _, _ in ADDED_SETTINGS)

_BLOCKS = f"dropout=0.0,encoder_blocks=1,heads={UP_TO_4},layer_norm=false"
# The class and the default options of each pool in format 1. Today's classes train streaming PSWE
# and learned quantiles differently. Both lack `init` here, so their folds are never reused.
FORMAT_1_POOLS = {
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


def upgrade_record(record: Stored) -> Stored:
    """Returns a stored fold in the current format."""
    version, data, settings = record["format_version"], record["data"], record["settings"]
    if version == FORMAT_VERSION:
        return record
    if version == 1:
        record = record | {"name": _name(data, settings), "model": _format_1_model(data, settings)}
        settings = settings | {"pool": str(parse(settings["pool"]))}
    if version <= 2:
        record = {"name": _name(data, settings, record["model"])} | record
        data = {"kind": "graphs"} | data
    tuned = parse_choices(settings["tune"]) if "tune" in settings else {}  # a fold omits these
    added = _added_since(version, data).items()
    settings = settings | {k: v for k, v in added if k not in settings and k not in tuned}
    return record | {"format_version": FORMAT_VERSION, "data": data, "settings": settings}


def upgrade_inputs(inputs: Stored, record: Stored) -> Stored:
    """Returns the content of a `.inputs.pt` file in the current format.

    Every such file passes through here when it is loaded. `record` is its upgraded fold.
    """
    version, data, settings = inputs["format_version"], record["data"], inputs["settings"]
    if version == 1:
        settings = settings | {"pool": _resolve(settings["pool"], _width(data, settings))}
    settings = _added_since(version, data) | settings
    schema = inputs["schema"] if version > 2 else _format_2_schema(inputs, data["kind"], settings)
    return {"format_version": FORMAT_VERSION, "settings": settings, "schema": schema}


def upgrade_checkpoint(state: Stored) -> Stored:
    """Returns the content of a `.checkpoint.pt` file in the current format."""
    if state["format_version"] > 2:
        return state
    best = state.get("best") and {
        "index": state["best"]["place"],
        "score": state["best"]["standing"],
        "curves": state["best"]["curves"],
        "best_epoch": state["best"]["kept"],
    }
    renamed = {"candidate": state.get("place", 0), "best_epoch": state["kept"]}
    return state | renamed | {"best_candidate": best}


def earlier_names(row: Stored) -> Iterator[str]:
    """Yields the folder names that earlier formats gave to a row's data, settings and model.

    They find a row that was interrupted in its first fold, and so has only a checkpoint.
    """
    for version in range(FORMAT_VERSION - 1, 0, -1):
        data, model, added = row["data"], row["model"], _added_since(version, row["data"])
        if version <= 2:
            data = {key: value for key, value in data.items() if (key, value) != ("kind", "graphs")}
        shortest = dict(item for item in row["settings"].items() if item not in added.items())
        # The metric was stored if it was not the task's default.
        for settings in (shortest, shortest | {"metric": data["metric"]}):
            if version > 1:
                yield _name(data, settings, model)
            else:
                yield from _format_1_names(data, settings, model)


def _format_2_schema(inputs: Stored, kind: str, settings: Stored) -> Stored:
    """Formats 1 and 2 had one flat schema for all kinds of data, and the statistics beside it."""
    old = inputs["schema"]
    labels = {key: old[key] for key in ("task", "classes", "targets")}
    if kind == "graphs":
        empty: Stored = {"attributes": {}, "labels": {}, "offsets": {}}
        features = {
            "features": settings["features"],
            "nodes": empty | old.get("node", {}),
            "edges": empty | old["edge"] if "edge" in old else {},
            "max_degree": old["width"] - 1,
            "elements": old.get("elements"),
        }
    elif kind == "bags":
        columns = old.get("columns")  # a table without a header had "column 3" and so on
        features = {"width": old["width"], "columns": None if "bag" in old else columns}
    else:
        features = {key: old[key] for key in (("size", "up") if kind == "clouds" else ("levels",))}
    return {
        "dataset": old["name"],
        "kind": kind,
        "labels": labels | {"num_outputs": old["outputs"]},
        "features": features,
        "statistics": inputs["fitted"],
    }


def _added_since(version: int, data: Stored) -> Stored:
    """Returns the settings that a run of format `version` used without storing them."""
    values = {
        name: value(data) if callable(value) else value
        for first_version, name, value in ADDED_SETTINGS
        if first_version > version
    }
    return {name: value for name, value in values.items() if value is not None}


def _name(data: Stored, settings: Stored, *model: Stored) -> str:
    """Returns the folder name of a row. Format 1 hashed no model."""
    names = data["dataset"], settings["backbone"], settings["pool"], settings["protocol"]
    return f"{text.file_name(*names)}-{text.digest([data, settings, *model])}"


def _format_1_names(data: Stored, settings: Stored, model: Stored) -> list[str]:
    """Returns the name of the model in its shortest form, if format 1 could train it.

    A user's class has none: format 1 did not notice edits to the modules that it imports.
    """
    if parse(model["pool"]).is_custom or parse(model["backbone"]).is_custom:
        return []
    settings = settings | {"backbone": model["backbone"]}
    settings["pool"] = _abbreviate(model["pool"], _width(data, settings))
    return [_name(data, settings)] if _format_1_model(data, settings) == model else []


def _format_1_model(data: Stored, settings: Stored) -> Stored:
    backbone, pool = parse(settings["backbone"]), parse(settings["pool"]).name
    for option in ("norm", "residual", "dropout"):  # a model lists only the options that are on
        if not backbone.is_custom and not backbone.options.get(option):
            backbone.options.pop(option, None)
    return {
        "backbone": str(backbone),
        "pool": _resolve(settings["pool"], _width(data, settings)),
        "pool_class": FORMAT_1_POOLS[pool][0] if pool in FORMAT_1_POOLS else pool,
    }


def _width(data: Stored, settings: Stored) -> int | None:
    """Returns the width of the pool's input, or None if it was tuned or a user's class sets it."""
    if data.get("kind") != "images":
        return settings.get("hidden")
    widths = {"patches": settings.get("hidden"), "resnet18": 512, "resnet50": 2048}
    return widths.get(parse(settings["backbone"]).name)


def _defaults(name: str, width: int | None) -> dict[str, Any]:
    options = parse(f"{name}({FORMAT_1_POOLS[name][1]})").options if name in FORMAT_1_POOLS else {}
    if width and options.get("heads") == UP_TO_4:
        options["heads"] = math.gcd(4, width)
    return options


def _resolve(pool: str, width: int | None) -> str:
    """Returns `pool` with the defaults of format 1 written out."""
    spec = parse(pool)
    options = _defaults(spec.name, width) | spec.options
    if spec.name == "umbc" and options["encoder"]:
        options["encoder"] = _resolve(options["encoder"], options["hidden_channels"] or width)
    return str(Spec(spec.name, options))


def _abbreviate(pool: str, width: int | None) -> str:
    """The inverse of `_resolve`: returns the shortest form in format 1."""
    spec = parse(pool)
    defaults = _defaults(spec.name, width).items()
    options = dict(option for option in spec.options.items() if option not in defaults)
    if spec.name == "umbc" and options.get("encoder"):
        width = options.get("hidden_channels") or width
        options["encoder"] = _abbreviate(options["encoder"], width)
    return str(Spec(_FORMAT_1_NAMES.get(spec.name, spec.name), options))
