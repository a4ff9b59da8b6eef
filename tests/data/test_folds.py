import numpy as np
import pytest

from pyg_setpool.bench.settings import Settings
from pyg_setpool.data.errors import DataError
from pyg_setpool.data.folds import Folds, draw_folds
from pyg_setpool.data.source import Source
from tests.bench.helpers import graph_problem, read
from tests.data.helpers import load
from tests.data.samples import paths, write_tu


@pytest.mark.parametrize("validate", [False, True])
@pytest.mark.parametrize(
    ("counts", "folds"), [([100, 50, 33], 10), ([20, 1, 2], 5), ([3, 3], 6), ([2, 1], 3)]
)
def test_folds_partition_the_graphs_in_proportion(counts, folds, validate):
    y = np.random.default_rng(0).permutation(np.arange(len(counts)).repeat(counts))
    splits = draw_folds("toy", y, folds, 0, validate)

    def by_class(ids):
        return np.bincount(y[ids], minlength=len(counts))

    everything = list(range(len(y)))
    assert len(splits) == folds
    assert sorted(np.concatenate([split.test for split in splits])) == everything
    for split in splits:
        assert sorted([*split.train, *split.validation, *split.test]) == everything
        assert min(len(split.train), len(split.test)) >= 1
        assert np.abs(by_class(split.test) - np.array(counts) / folds).max() < 1
        rest = counts - by_class(split.test)
        assert len(split.validation) == validate * max(1, round(rest.sum() / 10))
        share = rest * len(split.validation) / rest.sum()
        assert np.abs(by_class(split.validation) - share).max() <= 1


def test_the_seed_decides_the_test_folds_and_the_protocol_does_not():
    def tests(seed, validate):
        return [
            split.test.tolist() for split in draw_folds("", np.arange(30) % 2, 5, seed, validate)
        ]

    assert tests(0, True) == tests(0, False) != tests(1, False)


@pytest.mark.parametrize(
    ("labels", "folds", "message"),
    [([0, 1, 0], 4, "--folds 3 or fewer"), ([0, 1, 0], 2, "validate"), ([1] * 9, 3, "one class")],
)
def test_too_little_data(tmp_path, labels, folds, message):
    with pytest.raises(ValueError, match=message):
        graph_problem(read(write_tu(tmp_path, base=paths(labels))), Settings(folds=folds)).splits(0)


@pytest.mark.parametrize("seed", range(12))
def test_a_group_stays_in_one_part_of_each_fold(seed):
    rng = np.random.default_rng(seed)
    count, folds = rng.integers(5, 40), rng.integers(2, 6)
    groups = rng.permutation(np.arange(count).repeat(rng.geometric(0.3, count)))
    y = rng.integers(rng.choice([2, 50]), size=len(groups))
    splits = draw_folds("toy", y, folds, seed, True, groups)
    assert sorted(np.concatenate([split.test for split in splits])) == list(range(len(y)))
    for split in splits:
        parts = [set(groups[ids]) for ids in split.parts().values()]
        assert all(parts)
        assert sum(map(len, parts)) == count
        assert sum(map(len, split.parts().values())) == len(y)


def test_grouped_folds_are_stratified_and_follow_the_seed():
    groups = np.arange(100).repeat(3)
    y = (groups < 20).astype(int)
    first, second = (draw_folds("toy", y, 5, seed, True, groups) for seed in (0, 1))
    assert [np.bincount(y[split.test]).tolist() for split in first] == [[48, 12]] * 5
    assert [len(split.validation) for split in first] == [24] * 5
    assert set(first[0].test) != set(second[0].test)
    with pytest.raises(DataError, match="has 100 groups, too few for 101 folds"):
        draw_folds("toy", y, 101, 0, True, groups)


def test_an_own_split_gives_up_a_stratified_tenth(tmp_path):
    y, points = np.arange(120) % 5, np.random.default_rng(0).normal(size=(120, 4, 3))
    np.savez(tmp_path / "a.npz", points=points, labels=y, is_train=np.arange(120) < 100)
    (split,) = Folds(load(tmp_path / "a.npz"), Source(None), 10, True, False).splits(seed=0)
    assert np.bincount(y[split.validation]).tolist() == [2] * 5
    assert sorted([*split.train, *split.validation]) == list(range(100))
    assert split.test.tolist() == list(range(100, 120))
