"""Runs the study of pools, and stores its rows in `benchmarks/results/study`.

`configs/study/README.md` is the plan. A part is a set of pools at one width, on every dataset.
"""

import sys
from pathlib import Path

from benchmarks import experiments
from benchmarks.experiments import Experiment, Row, parse_arguments

CONFIGS, RESULTS = experiments.CONFIGS / "study", experiments.RESULTS / "study"
CASES = {
    "Small graphs": {
        "digits": "Digits",
        "enzymes": "ENZYMES",
        "proteins": "PROTEINS",
        "imdb-binary": "IMDB-B",
    },
    "Molecules": {"esol": "ESOL", "bbbp": "BBBP", "lipophilicity": "Lipophilicity", "qm8": "QM8"},
    "Clouds": {"modelnet10": "ModelNet10"},
    "Bags": {"musk1": "Musk1", "elephant": "Elephant"},
    "Tokens": {"banking77": "banking77"},
}
DATASETS = {key: name for datasets in CASES.values() for key, name in datasets.items()}
BASIC = "mean", "sum", "max"
POOLS = (  # the simplest first
    *BASIC,
    *("learned_quantile", "fspool", "pswe", "fsw"),
    *("gated_attention", "pma", "umbc", "sse", "diffem", "streaming_pswe"),
)
PARTS = {
    "pools": {"pool": list(POOLS[:-1])},
    "width-80": {"pool": list(BASIC), "hidden": 80},
    "width-96": {"pool": list(BASIC), "hidden": 96},
    "streaming": {"pool": list(POOLS[-1:])},  # by far the slowest on small sets
}


def experiment(part: str, dataset: str, results: Path = RESULTS) -> Experiment:
    return Experiment(dataset, CONFIGS, results / part, **PARTS[part])


def rows(part: str, dataset: str) -> dict[str, Row]:
    """Returns the rows by the name of their pool."""
    config = experiment(part, dataset)
    if not (found := config.comparison(*config.grid()[0])):
        raise ValueError(f"{config.path} is out of date. Run python -m benchmarks.study {part}")
    return {row["pool"]: row for row in found}


def main() -> None:
    args, options = parse_arguments(__doc__, list(PARTS))
    if unknown := set(args.only) - DATASETS.keys():
        sys.exit(f"No dataset {unknown.pop()}. Choose from {', '.join(DATASETS)}.")
    for part in args.names or PARTS:
        for dataset in args.only or DATASETS:
            config = experiment(part, dataset)
            try:
                config.run(*config.grid()[0], args.out / part / dataset, **options)
            except ValueError as error:
                sys.exit(f"{part}, {dataset}: {error}")


if __name__ == "__main__":
    main()
