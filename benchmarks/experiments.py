"""Runs the configs behind the manual's tables, and stores their rows in `benchmarks/results`."""

import argparse
import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pyg_setpool.bench import compare
from pyg_setpool.bench.cli.options import parse_options
from pyg_setpool.migrations.runs import upgrade_record

CONFIGS, RESULTS = Path(__file__).parent / "configs", Path(__file__).parent / "results"
EXPERIMENTS = (
    "graphs-tuned",
    "graphs-tuned-wide",
    "mixtures-small",
    "images-frozen-small",
    "images-frozen-low-rate",
    "images-patches-small",
    "clouds-pswe-small",
    "clouds-umbc-small",
    "clouds-backbones-small",
    "graphs-paper",
    "imdb-paper",
    "reddit-paper",
)
# Times depend on the machine's load, and the other keys repeat the settings.
_DROPPED_KEYS = "seconds", "epoch_seconds", "problems", "name", "comparison", "optimistic"
# The other sections and the bins are only for figures. They are large, and hold dataset points.
_STUDIES = "sizes", "corruptions", "streams", "truth"
_BINS = "count", "hits", "confidence"

Row = dict[str, Any]


class Experiment:
    """A config with `changes` applied, and the rows that were measured with it.

    Rows are stored one comparison at a time: all pools and seeds of one dataset and backbone.
    """

    def __init__(
        self, name: str, configs: Path = CONFIGS, results: Path = RESULTS, **changes: Any
    ) -> None:
        self.config, self.path = configs / f"{name}.toml", results / f"{name}.jsonl"
        self.changes = changes
        sources, grid, self.seeds, _, self.given = parse_options(self.config, changes)
        self.settings = grid[0]
        self.has_given_folds = sources[0].splits is not None and sources[0].splits.name != "none"
        self.datasets = [Path(source.dataset).name for source in sources]
        self.backbones = list(dict.fromkeys(settings.backbone for settings in grid))
        self.pools = list(dict.fromkeys(settings.pool for settings in grid))

    def rows(self) -> list[Row]:
        lines = self.path.read_text("utf-8").splitlines() if self.path.exists() else []
        return [json.loads(line) for line in lines]

    def comparison(self, dataset: str, backbone: str) -> list[Row]:
        """Returns one row per pool, or no rows if any is missing or out of date."""
        wanted = dataset.partition(".")[0], backbone  # rows name a file without its suffixes
        rows = [row for row in self.rows() if (row["dataset"], row["backbone"]) == wanted]
        current = [row["pool"] for row in rows] == self.pools and all(map(self._is_current, rows))
        return rows if current else []

    def grid(self) -> list[tuple[str, str]]:
        return [(dataset, backbone) for backbone in self.backbones for dataset in self.datasets]

    def measure(self, dataset: str, backbone: str, **options: Any) -> list[Row]:
        if not self.has_given_folds:
            options.pop("splits", None)
        options = self.changes | options | {"dataset": dataset, "backbone": backbone}
        rows = compare(self.config, **options)
        if unfinished := [row["pool"] for row in rows if row["problems"]]:
            raise ValueError(f"Folds of {', '.join(unfinished)} are unfinished: see above.")
        return rows

    def run(self, dataset: str, backbone: str, out: Path, **options: Any) -> None:
        """Measures and stores one comparison, unless its rows are up to date."""
        if self.comparison(dataset, backbone):
            return
        new = [_shortened(row, out) for row in self.measure(dataset, backbone, out=out, **options)]
        if not all(map(self._is_current, new)):
            raise ValueError(f"Write the settings in {self.config} as they are stored in {out}.")
        rows = [
            row
            for cell in self.grid()
            for row in (new if cell == (dataset, backbone) else self.comparison(*cell))
        ]
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.write_text("".join(json.dumps(row) + "\n" for row in rows), "utf-8")

    def _is_current(self, row: Row) -> bool:
        stored = upgrade_record(row | {"data": row})["settings"]
        wanted = self.settings.stored() | {"pool": row["pool"], "backbone": row["backbone"]}
        same = all(stored.get(name) == wanted[name] for name in self.given & wanted.keys())
        return same and row["seeds"] == self.seeds


def _shortened(row: Row, out: Path) -> Row:
    paths = [
        out / "folds" / row["name"] / f"seed{seed}-fold{fold}.json"
        for seed in row["seeds"]
        for fold in range(row["settings"]["folds"])
    ]
    folds = [json.loads(path.read_text("utf-8")) for path in paths]
    studies = [fold.get("study", {}) for fold in folds]
    studies = [{key: study[key] for key in _STUDIES if study.get(key)} for study in studies]
    row = {key: value for key, value in row.items() if key not in _DROPPED_KEYS}
    if row["protocol"] == "fair":  # so that a table can choose between settings
        chosen = list(zip(folds, row["chosen_epochs"], strict=True))
        row["validation"] = {
            key: [fold["curves"]["validation"][key][epoch - 1] for fold, epoch in chosen]
            for key in (row["metric"], "nll")
            if key in folds[0]["curves"]["validation"]
        }
    return _rounded(row | ({"studies": studies} if any(studies) else {}))


def _rounded(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _rounded(item) for key, item in value.items() if key not in _BINS}
    if isinstance(value, list):
        return [_rounded(item) for item in value]
    return float(f"{value:.6g}") if isinstance(value, float) else value


def parse_arguments(
    description: str | None, names: Sequence[str]
) -> tuple[argparse.Namespace, dict[str, Any]]:
    """Returns the command-line arguments, and those of them that are options of `compare`."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("names", nargs="*", help=f"of {', '.join(names)} (default: all)")
    parser.add_argument("--root", default="data", help="where the datasets are")
    parser.add_argument("--splits", help="the folds of Errica et al. (default: data/splits)")
    parser.add_argument("--out", type=Path, default=Path("results"), help="for the folds")
    parser.add_argument("--jobs", type=int, default=1, help="parallel folds, one thread each")
    parser.add_argument("--only", nargs="+", default=[], help="datasets or backbones to run")
    args = parser.parse_args()
    if unknown := set(args.names) - set(names):
        parser.error(f"no experiment {unknown.pop()}. Choose from {', '.join(names)}")
    options = {"root": args.root, "jobs": args.jobs, "threads": 1}
    return args, options | ({"splits": args.splits} if args.splits else {})


def _chosen(names: list[str], only: list[str]) -> list[str]:
    """Returns the `names` that `only` lists, with or without options, or else all of them."""
    return [name for name in names if {name, name.partition("(")[0]} & set(only)] or names


def main() -> None:
    args, options = parse_arguments(__doc__, EXPERIMENTS)
    for name in args.names or EXPERIMENTS:
        experiment = Experiment(name)
        for backbone in _chosen(experiment.backbones, args.only):
            for dataset in _chosen(experiment.datasets, args.only):
                try:
                    experiment.run(dataset, backbone, args.out / name, **options)
                except ValueError as error:
                    sys.exit(f"{name}: {error}")


if __name__ == "__main__":
    main()
