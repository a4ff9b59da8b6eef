"""The folds of a run. They depend on the labels, groups and duplicates, and on the seed alone."""

import warnings

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from pyg_setpool.data.datasets.base import Dataset
from pyg_setpool.data.errors import DataError, quote, quote_all
from pyg_setpool.data.manifest import Split
from pyg_setpool.data.readers.cells import class_key
from pyg_setpool.data.source import Source

_OTHER_REMEDIES = {
    "groups": " Or choose other --groups, or none.",
    "distinct examples": " Or let exact duplicates be split: --no-group-duplicates.",
}


class Folds:
    """Chooses how a dataset is split. `method` is one of:

    - "given": the folds of `--splits`, or of a column.
    - "own": the dataset's own split.
    - "grouped": drawn folds of whole groups.
    - "deduplicated": drawn folds in which exact duplicates stay together.
    - "stratified": drawn folds.

    Args:
        data: The dataset.
        source: The options that it was read with.
        count: The number of folds to draw.
        validate: Whether each fold has a validation part.
        ranked: Whether the metric needs two different labels in each part, as ROC-AUC does.
    """

    def __init__(
        self, data: Dataset, source: Source, count: int, validate: bool, ranked: bool
    ) -> None:
        self.data, self.validate, self.ranked = data, validate, ranked
        self.groups, self.notes = data.groups, list[str]()
        self.given = self._choose_given(source)
        self.count = len(self.given) or count
        self.method = "stratified" if self.groups is None else "grouped"
        if self.given:
            self.method = "given" if data.folds else "own"
        if self.method == "own":
            _check_tested_classes(data, self.given[0])
        # The papers' protocol, which has no validation part, keeps the papers' folds.
        together = validate if source.group_duplicates is None else source.group_duplicates
        self._keep_duplicates(together)
        if not validate:
            self.given = [
                Split(np.union1d(train, validation), validation[:0], test)
                for train, validation, test in self.given
            ]
        self._note_small_classes()

    def splits(self, seed: int) -> list[Split]:
        name, strata = self.data.name, _strata(self.data)
        if self.given:
            splits = [self._with_validation(split, strata, seed) for split in self.given]
        elif self.method == "deduplicated":
            splits = self._draw_distinct(strata, seed)
        else:
            splits = draw_folds(name, strata, self.count, seed, self.validate, self.groups)
        if self.ranked and not (self.data.folds and len(self.data.folds[0].validation)):
            splits = [self._with_rankable_validation(split) for split in splits]
        for fold, split in enumerate(splits if self.ranked else []):
            for part, ids in split.parts().items():
                if len(ids) and not self._is_rankable(ids):
                    raise DataError(
                        f"In fold {fold} of {self.data.name}, no task has both labels in the "
                        f"{part} part, so ROC-AUC is undefined. Change --folds or --splits."
                    )
        return splits

    def describe(self) -> str:
        origin = f" from {quote(self.data.split_column)}" if self.data.split_column else ""
        if self.method == "own":
            train, validation, test = map(len, self.given[0])
            validated = f", {validation} to validate" if validation else ""
            sizes = f"{train} to train{validated} and {test} to test"
            return f"the dataset's own split{origin}, with {sizes}"
        if self.method in ("given", "grouped"):
            return f"{self.count} {self.method}{origin if self.given else ''}"
        return f"{self.count} {'random' if self.data.task == 'regression' else 'stratified'}"

    def _choose_given(self, source: Source) -> list[Split]:
        """Returns the folds that come with the data, unless `--groups` replaces them."""
        data, asked = self.data, source.groups is not None
        given = data.folds or ([data.split] if data.split else [])
        if not given or self.groups is None:
            return given
        from_file = bool(data.folds) and not data.split_column
        shared = max(_count_shared(split, self.groups, from_file and asked) for split in given)
        if asked and not from_file and (shared or not data.split_column):
            self.notes.append("--groups replaces the dataset's own split.")
            return []
        if shared:
            raise DataError(
                f"The given split of {data.name} divides {shared} of its groups, which inflates "
                "the scores. Pass --splits none to draw folds of whole groups, or --groups none "
                "to keep the split."
            )
        return given

    def _keep_duplicates(self, together: bool) -> None:
        """Joins exact duplicates to the groups of drawn folds. Given folds stay as they are."""
        contents = self.data.contents
        if not (count := len(contents) - contents.max() - 1):
            return
        found = f"{count} example(s) are exact duplicates of others"
        if self.given:
            leaked = sum(
                np.isin(contents[test], contents[np.union1d(train, validation)]).sum()
                for train, validation, test in self.given
            )
            if leaked:
                found += (
                    f", and {leaked} test example(s) have a copy in training, which inflates the "
                    "scores. The given split is kept: --splits none keeps copies in one fold"
                )
            self.notes.append(f"{found}.")
        elif not together:
            self.notes.append(f"{found}, and may be in different folds.")
        else:
            self.notes.append(f"{found}. Copies stay in one fold.")
            self.method = "deduplicated" if self.groups is None else "grouped"
            self.groups = contents if self.groups is None else _merge(self.groups, contents)

    def _draw_distinct(self, strata: np.ndarray, seed: int) -> list[Split]:
        """Draws folds of the distinct examples, and lets each copy follow."""
        contents = self.data.contents
        first = np.unique(contents, return_index=True)[1]
        name = self.data.name
        _check_enough(name, len(first), "distinct examples", self.count, self.validate)
        splits = draw_folds(name, strata[first], self.count, seed, self.validate)
        return [Split(*(np.flatnonzero(np.isin(contents, ids)) for ids in one)) for one in splits]

    def _with_validation(self, split: Split, strata: np.ndarray, seed: int) -> Split:
        """Takes a validation part from the training part, if the split has none."""
        if len(split.validation) or not self.validate:
            return split
        units = split.train if self.groups is None else np.unique(self.groups[split.train])
        if len(units) < 2:
            raise DataError(
                f"{self.data.name} has one training example or group, so none to validate on. "
                "Use --protocol paper."
            )
        rng = np.random.default_rng(seed)
        ordered = _shuffle_by_class(split.train, strata, rng)
        validation = _hold_out(ordered, strata, self.groups, rng)
        return Split(np.setdiff1d(split.train, validation), validation, split.test)

    def _is_rankable(self, ids: np.ndarray) -> bool:
        y = self.data.y[ids]
        y = y == y[0] if self.data.classes else y
        return bool(((y == 0).any(axis=0) & (y == 1).any(axis=0)).any())

    def _with_rankable_validation(self, split: Split) -> Split:
        """Gives a validation part of one label the first training example or group of another."""
        train, validation, test = split
        if len(validation) == 0 or self._is_rankable(validation):
            return split
        units = train if self.groups is None else self.groups[train]
        for unit in np.unique(units):
            if self._is_rankable(larger := np.union1d(validation, train[units == unit])):
                return Split(train[units != unit], larger, test)
        return split

    def _note_small_classes(self) -> None:
        data, own = self.data, self.method == "own"
        if data.classes:
            y = data.y[self.given[0].train] if own else data.y
            if small := np.count_nonzero(np.bincount(y, minlength=len(data.classes)) < self.count):
                lack = "no training examples" if own else "fewer examples than folds"
                self.notes.append(f"{small} class(es) have {lack}.")


def draw_folds(
    dataset: str,
    strata: np.ndarray,
    count: int,
    seed: int,
    validate: bool,
    groups: np.ndarray | None = None,
) -> list[Split]:
    """Each example is tested once. `validate` holds out a tenth of the rest of each fold."""
    everything = np.arange(len(strata))
    units = (len(strata), "examples") if groups is None else (len(np.unique(groups)), "groups")
    _check_enough(dataset, *units, count, validate)
    rng, splits = np.random.default_rng(seed), []
    if groups is None:
        # Unlike scikit-learn's splitters, dealing takes classes of any size, down to one example.
        dealt = _shuffle_by_class(everything, strata, rng)
        tests = [dealt[fold::count] for fold in range(count)]
    else:
        tests = _split_groups(everything, strata, groups, count, rng)
    for test in tests:
        rest = _shuffle_by_class(np.setdiff1d(everything, test), strata, rng)
        if groups is not None:
            left = len(np.unique(groups[rest]))
            _check_enough(dataset, left + 1, "groups", left + 1, validate)
        validation = _hold_out(rest, strata, groups, rng) if validate else rest[:0]
        splits.append(Split(np.setdiff1d(rest, validation), validation, test))
    return splits


def _strata(data: Dataset) -> np.ndarray:
    if data.task == "binary":  # by the first task, where a missing label is a third class
        return np.nan_to_num(data.y[:, 0], nan=2).astype(np.int64)
    return data.y if data.task == "classification" else np.zeros(len(data), dtype=np.int64)


def _shuffle_by_class(ids: np.ndarray, strata: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Orders `ids` by class, shuffled within each, so that evenly spaced picks are stratified."""
    ids = rng.permutation(ids)
    return ids[strata[ids].argsort(kind="stable")]


def _hold_out(
    ids: np.ndarray, strata: np.ndarray, groups: np.ndarray | None, rng: np.random.Generator
) -> np.ndarray:
    """Returns about a tenth of `ids`, which are ordered by class."""
    if groups is None:
        count = max(1, round(len(ids) / 10))
        return ids[(2 * np.arange(count) + 1) * len(ids) // (2 * count)]
    parts = _split_groups(ids, strata, groups, min(10, len(np.unique(groups[ids]))), rng)
    return min(parts, key=lambda part: abs(len(part) - len(ids) / 10))


def _split_groups(
    ids: np.ndarray, strata: np.ndarray, groups: np.ndarray, count: int, rng: np.random.Generator
) -> list[np.ndarray]:
    """Returns `count` parts of whole groups, none empty, as stratified as the groups allow."""
    from sklearn.model_selection import StratifiedGroupKFold  # slow to import

    shuffled = rng.permutation(groups.max() + 1)[groups[ids]]
    if np.bincount(strata[ids]).max() >= count:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)  # about small classes
            splitter = StratifiedGroupKFold(count)
            parts = [ids[part] for _, part in splitter.split(ids, strata[ids], shuffled)]
        if all(map(len, parts)):
            return parts
    dealt = np.unique(shuffled, return_inverse=True)[1] % count
    return [ids[dealt == part] for part in range(count)]


def _merge(groups: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Returns the smallest groups that divide neither of two groupings."""
    size = groups.max() + others.max() + 2
    links = coo_array((np.ones(len(groups)), (groups, others + groups.max() + 1)), (size, size))
    return pd.factorize(connected_components(links, directed=False)[1][groups])[0]


def _count_shared(split: Split, groups: np.ndarray, with_validation: bool) -> int:
    """Counts the groups that the test part, or any part, shares with another."""
    parts = split if with_validation else (np.union1d(split.train, split.validation), split.test)
    members = np.concatenate([np.unique(groups[ids]) for ids in parts])
    return len(members) - len(np.unique(members))


def _check_tested_classes(data: Dataset, split: Split) -> None:
    if not data.classes:
        return
    trained = np.unique(data.y[np.concatenate([split.train, split.validation])])
    unseen = data.y[split.test][~np.isin(data.y[split.test], trained)]
    names = [data.classes[code] for code in np.unique(unseen)]
    spellings = {class_key(data.classes[code]) for code in trained}
    if 2 * len(unseen) > len(split.test) or spellings & set(map(class_key, names)):
        raise DataError(
            f"{len(unseen)} test examples of {data.name} have the classes {quote_all(names)}, "
            "which no training example has. Name the classes alike. If the test part has no "
            "labels, move it away, or read only the training part with --include."
        )


def _check_enough(dataset: str, size: int, unit: str, folds: int, validate: bool) -> None:
    other = _OTHER_REMEDIES.get(unit, "")
    if folds < 2:
        raise DataError(f"--folds must be at least 2, not {folds}.")
    if folds > size:
        raise DataError(
            f"{dataset} has {size} {unit}, too few for {folds} folds. "
            f"Use {f'--folds {size} or fewer' if size > 1 else 'more data'}.{other}"
        )
    if validate and size * (folds - 1) // folds < 2:
        raise DataError(
            f"{dataset} has too few {unit}: its folds leave none to validate on. "
            f"Use more {unit}, more folds or --protocol paper.{other}"
        )
