"""Ten-fold accuracy of `SetClassifier` at its defaults, beside mean pooling in the same model.

Prints Markdown. The exit status is 1 if the defaults miss a target, or a fit takes over a minute.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import load_digits
from sklearn.model_selection import StratifiedKFold, cross_validate

from benchmarks.report import markdown
from pyg_setpool.sklearn import SetClassifier


def read_bags(path: Path) -> tuple[list[np.ndarray], np.ndarray]:
    bags = pd.read_csv(path).groupby("bag")
    return [rows.iloc[:, 2:].to_numpy() for _, rows in bags], bags["label"].first().to_numpy()


def read_digits() -> tuple[list[np.ndarray], np.ndarray]:
    """Each inked pixel is a point with its row, column and intensity."""
    data = load_digits()
    return [np.column_stack([*np.nonzero(x), x[x > 0]]) for x in data.images], data.target


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("musk1", type=Path, help="A table with the columns bag, label, features")
    datasets = [
        ("Musk1", read_bags(parser.parse_args().musk1), 0.85),
        ("Digits", read_digits(), 0.95),
    ]
    lines, missed = [], False
    for name, data, target in datasets:
        folds = StratifiedKFold(10, shuffle=True, random_state=0)
        ours, mean = (
            cross_validate(SetClassifier(**options, random_state=0), *data, cv=folds)
            for options in ({}, {"pool": "mean"})
        )
        missed |= ours["test_score"].mean() <= target or ours["fit_time"].max() > 60
        scores = (f"{100 * run['test_score'].mean():.1f}" for run in (ours, mean))
        lines.append([name, *scores, f"{np.median(ours['fit_time']):.1f}"])
    print(markdown(["Data", "Defaults", "Mean pooling", "Fit (s)"], lines))
    sys.exit(int(missed))


if __name__ == "__main__":
    main()
