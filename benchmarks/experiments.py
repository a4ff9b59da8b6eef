"""Runs the configs behind the manual's tables, and keeps their rows in `benchmarks/results`."""

import argparse
import itertools
import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pyg_setpool.bench import compare

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

CONFIGS, RESULTS = Path(__file__).parent / "configs", Path(__file__).parent / "results"
EXPERIMENTS = (
    "graphs-fair",
    "graphs-tuned",
    "graphs-tuned-wide",
    "musk1-repeats",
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
# Times depend on what else the machine did, and the others repeat the settings.
_LEFT_OUT = "seconds", "epoch_seconds", "problems", "name", "comparison", "optimistic"
# Not the pictures' parts, which are large and hold points of the dataset.
_STUDIES = "sizes", "corruptions", "streams", "truth"
_UNSTORED = {"head": "linear", "schedule": "constant"}  # rows before format 3 omit these
_BINS = "count", "hits", "confidence"

Row = dict[str, Any]


class Experiment:
    """A config, and the rows that were measured with it.

    Rows are kept a comparison at a time: all pools and seeds of one dataset and backbone.
    `changes` override the config.
    """

    def __init__(
        self, name: str, configs: Path = CONFIGS, results: Path = RESULTS, **changes: Any
    ) -> None:
        self.config, self.path = configs / f"{name}.toml", results / f"{name}.jsonl"
        self.changes = changes
        self.options = tomllib.loads(self.config.read_text("utf-8")) | changes
        self.datasets, self.backbones, self.pools = (
            _listed(self.options[key]) for key in ("dataset", "backbone", "pool")
        )

    def rows(self) -> list[Row]:
        lines = self.path.read_text("utf-8").splitlines() if self.path.exists() else []
        return [json.loads(line) for line in lines]

    def comparison(self, dataset: str, backbone: str) -> list[Row]:
        """A row for each pool, or none unless all have today's settings."""
        wanted = dataset.partition(".")[0], backbone  # a file's name has no suffixes
        own = [row for row in self.rows() if (row["dataset"], row["backbone"]) == wanted]
        current = [row["pool"] for row in own] == self.pools and all(map(self._agrees, own))
        return own if current else []

    def grid(self) -> list[tuple[str, str]]:
        return [(d, b) for b, d in itertools.product(self.backbones, self.datasets)]

    def measure(self, dataset: str, backbone: str, **options: Any) -> list[Row]:
        if "splits" not in self.options:
            options.pop("splits", None)
        options = self.changes | options | {"dataset": dataset, "backbone": backbone}
        rows = compare(self.config, **options)
        if unfinished := [row["pool"] for row in rows if row["problems"]]:
            raise ValueError(f"Folds of {', '.join(unfinished)} are unfinished: see above.")
        return rows

    def run(self, dataset: str, backbone: str, out: Path, **options: Any) -> None:
        rows = self.measure(dataset, backbone, out=out, **options)
        fresh = [_shortened(row, out) for row in rows]
        if [row["pool"] for row in rows] != self.pools or not all(map(self._agrees, fresh)):
            raise ValueError(f"Spell the pools and settings of {self.config} as in {out}.")
        kept = [
            row
            for place in self.grid()
            for row in (fresh if place == (dataset, backbone) else self.comparison(*place))
        ]
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.write_text("".join(json.dumps(row) + "\n" for row in kept), "utf-8")

    def _agrees(self, row: Row) -> bool:
        settings = _UNSTORED | row["settings"] | {"seed": ",".join(map(str, row["seeds"]))}
        return all(
            settings.get(key.replace("-", "_"))
            == (",".join(map(str, value)) if isinstance(value, list) else value)
            for key, value in self.options.items()
            if key not in ("dataset", "backbone", "pool", "splits", "target", "groups")
        )


def _listed(value: str | list[str]) -> list[str]:
    return [value] if isinstance(value, str) else value


def _shortened(row: Row, out: Path) -> Row:
    paths = [
        out / "folds" / row["name"] / f"seed{seed}-fold{fold}.json"
        for seed in row["seeds"]
        for fold in range(row["settings"]["folds"])
    ]
    folds = [json.loads(path.read_text("utf-8")) for path in paths]
    studies = [fold.get("study", {}) for fold in folds]
    studies = [{key: study[key] for key in _STUDIES if study.get(key)} for study in studies]
    row = {key: value for key, value in row.items() if key not in _LEFT_OUT}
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
    """The arguments, and the options for `compare` among them."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("names", nargs="*", help=f"of {', '.join(names)} (default: all)")
    parser.add_argument("--root", default="data", help="where the datasets are")
    parser.add_argument("--splits", help="the folds of Errica et al. (default: data/splits)")
    parser.add_argument("--out", type=Path, default=Path("results"), help="for the folds")
    parser.add_argument("--jobs", type=int, default=1, help="folds side by side, on a thread each")
    parser.add_argument("--only", nargs="+", default=[], help="datasets or backbones to run")
    args = parser.parse_args()
    if unknown := set(args.names) - set(names):
        parser.error(f"no experiment {unknown.pop()}. Choose from {', '.join(names)}")
    options = {"root": args.root, "jobs": args.jobs, "threads": 1}
    return args, options | ({"splits": args.splits} if args.splits else {})


def _is_chosen(one: str, axis: list[str], only: list[str]) -> bool:
    """`only` may leave out a backbone's options. If it names none of `axis`, it chooses all."""
    chosen = [item for item in axis if {item, item.partition("(")[0]} & set(only)]
    return one in (chosen or axis)


def main() -> None:
    args, options = parse_arguments(__doc__, EXPERIMENTS)
    for name in args.names or EXPERIMENTS:
        experiment = Experiment(name)
        for place in experiment.grid():
            axes = zip(place, (experiment.datasets, experiment.backbones), strict=True)
            wanted = all(_is_chosen(one, axis, args.only) for one, axis in axes)
            if wanted and not experiment.comparison(*place):
                try:
                    experiment.run(*place, args.out / name, **options)
                except ValueError as error:
                    sys.exit(f"{name}: {error}")


if __name__ == "__main__":
    main()
