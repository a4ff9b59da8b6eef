"""Runs the study of eleven pools on nine datasets, and stores its rows in `benchmarks/results`.

Each dataset's config is that of the strong model. `short` and `plain` change it by one rule for all
datasets, and `normal` gives it FSPool with standard normal weights. `times` trains the strong model
briefly, in one process: run nothing else meanwhile.
"""

import json
import sys
from pathlib import Path
from typing import Any

from benchmarks import experiments
from benchmarks.experiments import Experiment, Row, parse_arguments
from benchmarks.report import processor_name

CONFIGS, RESULTS = experiments.CONFIGS / "study", experiments.RESULTS / "study"
DATASETS = {
    "digits": "Digits",
    "modelnet10": "ModelNet10",
    "enzymes": "ENZYMES",
    "proteins": "PROTEINS",
    "imdb-binary": "IMDB-B",
    "esol": "ESOL",
    "bbbp": "BBBP",
    "musk1": "Musk1",
    "elephant": "Elephant",
}
REGIMES = "strong", "short", "plain"
BASIC = "mean", "sum", "max"
PLAIN = "(dropout=0,input_layer=false,norm=none,residual=false)"


def experiment(regime: str, dataset: str, results: Path = RESULTS) -> Experiment:
    strong = Experiment(dataset, CONFIGS).settings
    changes: dict[str, dict[str, Any]] = {
        "strong": {},
        "normal": {"pool": ["fspool(init=normal,pieces=20)"]},
        "short": {"epochs": strong.epochs // 5, "pool": [*BASIC, "learned_quantile"]},
        "plain": {
            "epochs": strong.epochs // 3,
            "backbone": strong.backbone.partition("(")[0] + PLAIN,
            "head": "linear",
            "schedule": "constant",
        },
    }
    return Experiment(dataset, CONFIGS, results / regime, **changes[regime])


def rows(regime: str, dataset: str) -> dict[str, Row]:
    """Returns the rows by the name of their pool, without its options."""
    config = experiment(regime, dataset)
    if not (found := config.comparison(*config.grid()[0])):
        raise ValueError(f"{config.path} is out of date. Run python -m benchmarks.study {regime}")
    return {row["pool"].partition("(")[0]: row for row in found}


def times() -> dict[str, Any]:
    path = RESULTS / "times.json"
    return json.loads(path.read_text("utf-8")) if path.exists() else {}


def measure_times(dataset: str, **options: Any) -> dict[str, Any]:
    """Returns the median seconds per training epoch, over one epoch of each fold and seed."""
    config = experiment("strong", dataset)
    brief = options | {"epochs": 1, "tune": "lr=0.002", "jobs": 1}
    seconds = {
        row["pool"].partition("(")[0]: float(f"{row['epoch_seconds']:.4g}")
        for row in config.measure(*config.grid()[0], **brief)
    }
    return {"machine": processor_name(), "seconds": seconds}


def _run(name: str, dataset: str, out: Path, **options: Any) -> None:
    if name == "times":
        if dataset not in (stored := times()):
            stored[dataset] = measure_times(dataset, **options)
            (RESULTS / "times.json").write_text(json.dumps(stored, indent=1) + "\n", "utf-8")
        return
    config = experiment(name, dataset)
    config.run(*config.grid()[0], out / name / dataset, **options)


def main() -> None:
    names = [*REGIMES, "normal", "times"]
    args, options = parse_arguments(__doc__, names)
    if unknown := set(args.only) - DATASETS.keys():
        sys.exit(f"No dataset {unknown.pop()}. Choose from {', '.join(DATASETS)}.")
    for name in args.names or names:
        for dataset in args.only or DATASETS:
            try:
                _run(name, dataset, args.out, **options)
            except ValueError as error:
                sys.exit(f"{name}, {dataset}: {error}")


if __name__ == "__main__":
    main()
