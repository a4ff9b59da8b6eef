"""Stratified folds. They depend on the labels, their number and the seed alone."""

from dataclasses import dataclass

import numpy as np

from pyg_setpool.bench.errors import BenchError
from pyg_setpool.data.graphs import Graphs


@dataclass(frozen=True, eq=False)
class Split:
    train: np.ndarray
    validation: np.ndarray  # empty unless asked for
    test: np.ndarray
    seed: int  # for the model's first weights and the order of the batches


def make_splits(graphs: Graphs, folds: int, seed: int, validate: bool) -> list[Split]:
    """Deal the graphs, class by class, to the folds. `validate` holds out a tenth of the rest.

    Unlike scikit-learn's splitters, this takes classes of any size, down to one graph.
    """
    _check(graphs, folds, validate)
    rng = np.random.default_rng(seed)
    seeds = rng.integers(2**63, size=folds)
    dealt = _by_class(np.arange(len(graphs)), graphs.y, rng)
    splits = []
    for fold, fold_seed in enumerate(seeds.tolist()):
        test = dealt[fold::folds]
        rest = _by_class(np.setdiff1d(dealt, test), graphs.y, rng)
        count = max(1, round(len(rest) / 10)) if validate else 0
        validation = rest[(2 * np.arange(count) + 1) * len(rest) // max(1, 2 * count)]
        splits.append(Split(np.setdiff1d(rest, validation), validation, test, fold_seed))
    return splits


def _by_class(ids: np.ndarray, y: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """`ids` in order of class, shuffled within each: evenly spaced picks are stratified."""
    ids = rng.permutation(ids)
    return ids[y[ids].argsort(kind="stable")]


def _check(graphs: Graphs, folds: int, validate: bool) -> None:
    name, count = graphs.name, len(graphs)
    if len(graphs.classes) < 2:
        raise BenchError(f"{name} has only one class. Give its graphs at least two labels.")
    if folds > count:
        raise BenchError(
            f"{name} has {count} graphs, too few for {folds} folds. Use --folds {count} or fewer."
        )
    if validate and count * (folds - 1) // folds < 2:
        raise BenchError(
            f"{name} has {count} graphs, so {folds} folds leave none to validate on. "
            "Use more graphs, more folds or --protocol paper."
        )
