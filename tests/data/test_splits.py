import json

import pytest

from pyg_setpool.data.errors import DataError
from pyg_setpool.data.splits import read_folds
from tests.data.helpers import load
from tests.data.samples import paths, real_data, real_zip, write_tu


def read_splits(path, graphs):
    return read_folds(path, graphs.name, len(graphs))


def fold(train, validation, test):
    return {"test": test, "model_selection": [{"train": train, "validation": validation}]}


def as_json(folds):
    return [fold(*(part.tolist() for part in parts)) for parts in folds]


GOOD = fold([3, 0], [1], [2])


@pytest.fixture
def graphs(tmp_path):
    return load(write_tu(tmp_path, base=paths([0, 1, 0, 1])))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_or_its_folder(tmp_path, graphs, encoding):
    folds = [GOOD, fold([1], [2], [0, 3])]
    (tmp_path / "TOY_splits.json").write_text(json.dumps(folds, indent=1), encoding, newline="\r\n")
    assert as_json(read_splits(tmp_path / "TOY_splits.json", graphs)) == folds
    assert as_json(read_splits(tmp_path, graphs)) == folds


def test_numbers_as_text_or_floats(tmp_path, graphs):
    (tmp_path / "s.json").write_text(json.dumps([fold(["3", "0"], [1.0], [2])]))
    assert as_json(read_splits(tmp_path / "s.json", graphs)) == [GOOD]


@pytest.mark.parametrize(
    ("folds", "message"),
    [
        ([GOOD, fold([4], [1], [0])], "fold 2: '4' in train is not an example.*0 to 3"),
        ([fold([0], [-1], [2])], "'-1' in validation"),
        ([fold([0], [1], [2.5])], "'2.5' in test"),
        ([fold([0], [True], [2])], "'True' in validation"),
        ([fold([0, 2], [1], [2, 3])], "fold 1: example 2 is listed 2 times, in train and test"),
        ([fold([0, 0], [1], [2, 3])], "example 0 is listed 2 times, in train"),
        ([fold([0, 1], [], [2, 3])], "the validation part is empty"),
        ([GOOD, GOOD], "example 2 is in the test part of 2 folds"),
        ([fold([0], [1], [2])], "covers 3 examples, but TOY has 4"),
        ([{"test": [1]}], "fold 1 has another form"),
        ([fold([0], [1], 2)], "fold 1 has another form"),
        (GOOD, "holds no list of folds"),
        ('[\n{"test": [1,]}]', "JSON.*line 2"),
        pytest.param("[" * 10**5, "JSON", id="deep"),
    ],
)
def test_broken_folds(tmp_path, graphs, folds, message):
    (tmp_path / "s.json").write_text(folds if isinstance(folds, str) else json.dumps(folds))
    with pytest.raises(DataError, match=rf"s\.json.*{message}"):
        read_splits(tmp_path / "s.json", graphs)


def test_no_file(tmp_path, graphs):
    with pytest.raises(DataError, match=r"holds no TOY_splits\.json"):
        read_splits(tmp_path, graphs)
    with pytest.raises(DataError, match=r"Cannot read .*s\.json: No such file"):
        read_splits(tmp_path / "s.json", graphs)


def test_the_published_folds():
    folder = real_data("splits")
    expected = json.loads((folder / "CHEMICAL/PROTEINS_full_splits.json").read_text())
    assert as_json(read_splits(folder, load(real_zip("PROTEINS")))) == expected
    with pytest.raises(DataError, match=r"COLLABORATIVE_1.*COLLABORATIVE_DEGREE"):
        read_splits(folder, load(real_zip("IMDB-MULTI")))
