"""Stratified folds. They depend on the labels, the groups, their number and the seed alone."""

import warnings

import numpy as np

from pyg_setpool.bench.errors import BenchError
from pyg_setpool.bench.kinds.problem import Split
from pyg_setpool.bench.results.protocols import PROTOCOLS
from pyg_setpool.bench.settings import Settings, check_least


def make_splits(
    name: str,
    strata: np.ndarray,
    folds: int,
    seed: int,
    validate: bool,
    groups: np.ndarray | None = None,
) -> list[Split]:
    """Each example is tested once. `validate` holds out a tenth of the rest of each fold."""
    everything = np.arange(len(strata))
    units = (len(strata), "examples") if groups is None else (len(np.unique(groups)), "groups")
    _check(name, *units, folds, validate)
    rng, splits = np.random.default_rng(seed), []
    if groups is None:
        # Unlike scikit-learn's splitters, dealing takes classes of any size, down to one example.
        dealt = _by_class(everything, strata, rng)
        tests = [dealt[fold::folds] for fold in range(folds)]
    else:
        tests = _by_group(everything, strata, groups, folds, rng)
    for test in tests:
        rest = _by_class(np.setdiff1d(everything, test), strata, rng)
        if not validate:
            validation = rest[:0]
        elif groups is None:
            validation = _tenth(rest)
        else:
            count = len(np.unique(groups[rest]))
            _check(name, count + 1, "groups", count + 1, validate)
            parts = _by_group(rest, strata, groups, min(10, count), rng)
            validation = min(parts, key=lambda part: abs(len(part) - len(rest) / 10))
        splits.append(Split(np.setdiff1d(rest, validation), validation, test))
    return splits


def class_splits(
    name: str, y: np.ndarray, is_train: np.ndarray | None, settings: Settings, seed: int
) -> list[Split]:
    """The data's own split, less a stratified tenth to validate on, or else stratified folds."""
    validate = PROTOCOLS[settings.protocol].validate
    if is_train is None:
        return make_splits(name, y, settings.folds, seed, validate)
    train = _by_class(np.flatnonzero(is_train), y, np.random.default_rng(seed))
    if validate and len(train) < 2:
        raise BenchError(
            f"{name} has one training example, so none to validate on. Use --protocol paper."
        )
    validation = _tenth(train) if validate else train[:0]
    return [Split(np.setdiff1d(train, validation), validation, np.flatnonzero(~is_train))]


def given_split(
    train: np.ndarray, validation: np.ndarray, test: np.ndarray, validate: bool
) -> Split:
    """A protocol that does not validate trains on those examples too."""
    if validate:
        return Split(train, validation, test)
    return Split(np.union1d(train, validation), validation[:0], test)


def check_groups(splits: list[Split], groups: np.ndarray) -> None:
    for fold, split in enumerate(splits):
        members = np.concatenate([np.unique(groups[ids]) for ids in split.parts().values()])
        if shared := len(members) - len(np.unique(members)):
            raise BenchError(
                f"Fold {fold} of --splits parts {shared} of the --groups. Drop one of the flags."
            )


def _by_class(ids: np.ndarray, strata: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """`ids` in order of class, shuffled within each: evenly spaced picks are stratified."""
    ids = rng.permutation(ids)
    return ids[strata[ids].argsort(kind="stable")]


def _tenth(ids: np.ndarray) -> np.ndarray:
    count = max(1, round(len(ids) / 10))
    return ids[(2 * np.arange(count) + 1) * len(ids) // (2 * count)]


def _by_group(
    ids: np.ndarray, strata: np.ndarray, groups: np.ndarray, count: int, rng: np.random.Generator
) -> list[np.ndarray]:
    """`count` parts of whole groups, none empty, as alike in their classes as the groups allow."""
    from sklearn.model_selection import StratifiedGroupKFold  # slow to load

    shuffled = rng.permutation(groups.max() + 1)[groups[ids]]
    if np.bincount(strata[ids]).max() >= count:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)  # of small classes
            splitter = StratifiedGroupKFold(count)
            parts = [ids[part] for _, part in splitter.split(ids, strata[ids], shuffled)]
        if all(map(len, parts)):
            return parts
    place = np.unique(shuffled, return_inverse=True)[1] % count
    return [ids[place == part] for part in range(count)]


def _check(name: str, count: int, unit: str, folds: int, validate: bool) -> None:
    check_least("folds", folds, 2)
    if folds > count:
        raise BenchError(
            f"{name} has {count} {unit}, too few for {folds} folds. Use --folds {count} or fewer."
        )
    if validate and count * (folds - 1) // folds < 2:
        raise BenchError(
            f"{name} has too few {unit}: its folds leave none to validate on. "
            f"Use more {unit}, more folds or --protocol paper."
        )
