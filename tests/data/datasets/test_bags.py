"""Small files of bags stay in memory."""

import numpy as np
import pytest

from pyg_setpool.bench import compare
from pyg_setpool.data.datasets import bags as module
from tests.data.helpers import load
from tests.data.media import write_bag

pytestmark = pytest.mark.parametrize("suffix", ["h5", "pt", "npy"])


def write_bags(folder, suffix, sizes):
    """Returns the arrays, whose instances take 8 bytes each."""
    arrays = [
        np.random.default_rng(n).random((size, 2), np.float32) for n, size in enumerate(sizes)
    ]
    for n, x in enumerate(arrays):
        write_bag(folder / "ab"[2 * n >= len(sizes)] / f"{n}.{suffix}", x)
    return arrays


@pytest.fixture
def opened(monkeypatch):
    files, read = [], module.read_example
    monkeypatch.setattr(module, "read_example", lambda file: files.append(file.stem) or read(file))
    return files


def test_only_small_bags_within_the_budget_are_kept(tmp_path, suffix, monkeypatch, opened):
    monkeypatch.setattr(module, "_KEPT_BYTES", 8 * 10)
    arrays = write_bags(tmp_path, suffix, [4, module._BLOCK + 1, 5, 2, 3])
    bags = load(tmp_path).bags
    opened.clear()
    for bag, x in zip(bags, arrays, strict=True):
        assert np.array_equal(np.concatenate(list(bag.blocks(1000))), x)
    assert set(opened) == {"1", "3", "4"}


def test_kept_bags_depend_on_neither_their_files_nor_their_blocks(tmp_path, suffix):
    arrays = write_bags(tmp_path, suffix, [3, 4, 5, 6])
    bags = load(tmp_path).bags
    write_bags(tmp_path, suffix, [1] * 4)  # HDF5 refuses to overwrite an open file
    for bag, x in zip(bags, arrays, strict=True):
        next(bag.blocks(9)).fill(0)  # training standardises in place
        assert np.array_equal(next(bag.blocks(9)), x)
        assert (bag.kept.flags.owndata, bag.kept.flags.writeable) == (True, False)


def test_training_opens_no_kept_file_and_gives_the_same(tmp_path, suffix, monkeypatch, opened):
    write_bags(tmp_path, suffix, range(3, 13))

    def train():
        opened.clear()
        options = {"pool": "mean", "folds": 2, "epochs": 2, "hidden": 4, "jobs": 1, "device": "cpu"}
        (row,) = compare(dataset=tmp_path, metric="nll", **options)
        return row["mean"], len(opened)

    digest, when_loading = load(tmp_path).digest(), len(opened)
    score, when_training = train()
    assert when_training == when_loading
    monkeypatch.setattr(module, "_KEPT_BYTES", 0)
    assert load(tmp_path).digest() == digest
    assert train()[0] == score
