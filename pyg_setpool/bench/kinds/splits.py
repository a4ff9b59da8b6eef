"""Folds. They depend on the labels, the groups, their number and the seed alone."""

import warnings

import numpy as np

from pyg_setpool.bench.errors import BenchError
from pyg_setpool.bench.models.tasks import has_both_labels
from pyg_setpool.bench.results.protocols import PROTOCOLS
from pyg_setpool.bench.results.text import digest
from pyg_setpool.bench.settings import Settings, check_least
from pyg_setpool.data.dataset import Labelled, Source, Split
from pyg_setpool.data.errors import quote_all
from pyg_setpool.data.tabular.cells import find_name
from pyg_setpool.data.tabular.folds import read_splits
from pyg_setpool.data.tabular.groups import read_groups
from pyg_setpool.data.tabular.labels import GROUP


class Folding:
    """The folds of `--splits`, or else made from `--groups`, or else the dataset's own split, or
    else stratified."""

    def __init__(self, data: Labelled, settings: Settings, source: Source) -> None:
        self.data, self.validate = data, PROTOCOLS[settings.protocol].validate
        self.ranks = data.task == "binary" or (data.classes and settings.metric in ("rocauc", "ap"))
        given = read_splits(source.splits, data) if source.splits else []
        self.groups = None if source.groups is None else read_groups(source.groups, data)
        self.how = "given" if given else "stratified" if self.groups is None else "grouped"
        if self.how == "stratified" and data.split:
            self.how, given = "own", [data.split]
            _check_tested_classes(data, data.split)
        if not self.validate:  # then those examples are trained on too
            given = [Split(np.union1d(train, held), held[:0], test) for train, held, test in given]
        if self.groups is not None:
            _check_groups(given, self.groups)
        self.given, self.count = given, len(given) or settings.folds

    def stored_name(self) -> str:
        if self.how == "given":
            return f"given-{digest([split_digest(split) for split in self.given])}"
        return self.how if self.groups is None else f"grouped-{digest(self.groups.tolist())}"

    def splits(self, seed: int) -> list[Split]:
        data, strata = self.data, _strata(self.data)
        splits = [self._validated(split, strata, seed) for split in self.given] or make_splits(
            data.name, strata, self.count, seed, self.validate, self.groups
        )
        if self.ranks and self.how != "given":
            splits = list(map(self._rankable, splits))
        for fold, split in enumerate(splits if self.ranks else []):
            for part, ids in split.parts().items():
                if len(ids) and not self._can_rank(ids):
                    raise BenchError(
                        f"In fold {fold} of {data.name}, no task has both labels in the {part} "
                        "part, so ROC-AUC is undefined. Change --folds or --splits."
                    )
        return splits

    def describe(self, noun: str) -> str:
        if self.how == "own":
            return f"the dataset's own split, which tests on {len(self.given[0].test)} {noun}"
        plain = self.how == "stratified" and self.data.task == "regression"
        return f"{self.count} {'random' if plain else self.how}"

    def notes(self, noun: str) -> list[str]:
        data, own = self.data, self.how == "own"
        shared = [
            f"the folds may part {noun} that share a {key}. Consider --groups {key}."
            for key, cells in data.columns.items()
            if GROUP.fullmatch(key) and self._parts(np.array(cells))
        ]
        if self.how == "stratified" and find_name("split", data.columns):
            shared.append("the column 'split' is not used. For given folds, there is --splits.")
        if not data.classes:
            return shared
        counted = data.y[self.given[0].train] if own else data.y
        small = np.count_nonzero(np.bincount(counted, minlength=len(data.classes)) < self.count)
        fault = f"no training {noun}" if own else f"fewer {noun} than folds"
        return shared + [f"{small} class(es) have {fault}."] * bool(small)

    def _parts(self, groups: np.ndarray) -> bool:
        if self.how == "own":
            return bool(np.isin(groups[self.given[0].test], groups[self.given[0].train]).any())
        return self.how == "stratified" and len(set(groups)) < len(groups)

    def _can_rank(self, ids: np.ndarray) -> bool:
        y = self.data.y[ids]
        return bool(has_both_labels(y == y[0] if self.data.classes else y).any())

    def _rankable(self, split: Split) -> Split:
        """A validation part of one label gets the first training example or group of another."""
        train, held, test = split
        if len(held) == 0 or self._can_rank(held):
            return split
        units = train if self.groups is None else self.groups[train]
        for unit in np.unique(units):
            if self._can_rank(more := np.union1d(held, train[units == unit])):
                return Split(train[units != unit], more, test)
        return split

    def _validated(self, split: Split, strata: np.ndarray, seed: int) -> Split:
        """A split that has no validation part gives up a stratified tenth."""
        if len(split.validation) or not self.validate:
            return split
        if len(split.train) < 2:
            raise BenchError(
                f"{self.data.name} has one training example, so none to validate on. "
                "Use --protocol paper."
            )
        validation = _tenth(_by_class(split.train, strata, np.random.default_rng(seed)))
        return Split(np.setdiff1d(split.train, validation), validation, split.test)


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


def split_digest(split: Split) -> str:
    return digest([ids.tolist() for ids in split])


def _strata(data: Labelled) -> np.ndarray:
    if data.task == "binary":  # by the first task, where a missing label is a third class
        return np.nan_to_num(data.y[:, 0], nan=2).astype(np.int64)
    return data.y if data.task == "classification" else np.zeros(len(data), dtype=np.int64)


def _check_tested_classes(data: Labelled, split: Split) -> None:
    if not data.classes:
        return
    trained = np.unique(data.y[np.concatenate([split.train, split.validation])])
    unseen = data.y[split.test][~np.isin(data.y[split.test], trained)]
    names = [data.classes[code] for code in np.unique(unseen)]
    spellings = {data.classes[code].casefold() for code in trained}
    if 2 * len(unseen) > len(split.test) or spellings & set(map(str.casefold, names)):
        raise BenchError(
            f"{len(unseen)} test examples of {data.name} have the classes {quote_all(names)}, "
            "which no training example has. Name the classes alike. If the test part has no "
            "labels, move it away, or read only the training part with --include."
        )


def _check_groups(splits: list[Split], groups: np.ndarray) -> None:
    for fold, split in enumerate(splits):
        members = np.concatenate([np.unique(groups[ids]) for ids in split])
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
