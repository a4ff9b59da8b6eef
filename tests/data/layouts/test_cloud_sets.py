import sys

import numpy as np
import pytest

from pyg_setpool.data.datasets.modelnet_c import read_modelnet_c
from pyg_setpool.data.errors import DataError
from tests.data.helpers import load
from tests.data.media import write, zipped
from tests.data.samples import real_data

POINTS = np.arange(60, dtype=np.float32).reshape(4, 5, 3)


def read_npz(folder, **changes):
    arrays = {"points": POINTS, "labels": [1, 0, 0, 1]} | changes
    np.savez(folder / "toy.npz", **{key: a for key, a in arrays.items() if a is not None})
    return load("toy", folder)


def test_npz(tmp_path):
    plain = read_npz(tmp_path, points=POINTS.astype(np.float16))
    assert plain.points.dtype == np.float32
    assert np.array_equal(plain.points, POINTS)
    assert (plain.name, plain.split, plain.names[3]) == ("toy", None, "3")
    split = read_npz(tmp_path, is_train=[1, 1, 0, 1], names=[b"a", b"b", b"c", b"d"])
    assert [part.tolist() for part in split.split] == [[0, 1, 3], [], [2]]
    assert split.names == tuple("abcd")
    others = [split, read_npz(tmp_path, labels=[0, 0, 0, 1]), read_npz(tmp_path, points=-POINTS)]
    assert len({clouds.digest() for clouds in [plain, *others]}) == 4
    assert read_npz(tmp_path, points=np.asfortranarray(POINTS)).digest() == plain.digest()


@pytest.mark.parametrize(
    ("labels", "names", "classes"),
    [
        ([1, -1, -1, 1], None, ("-1", "1")),
        ([[2.0], [1.0], [1.0], [2.0]], ["a", "b"], ("a", "b")),
        ([2, 0, 0, 2], ["a", "b", "c"], ("a", "c")),
        (["sofa", "bed", "bed", "sofa"], None, ("bed", "sofa")),
    ],
)
def test_labels_are_numbered_from_zero(tmp_path, labels, names, classes):
    clouds = read_npz(tmp_path, labels=labels, class_names=names)
    assert (clouds.y.tolist(), clouds.classes) == ([1, 0, 0, 1], classes)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"labels": None}, "holds the arrays points"),
        ({"labels": [0, 1]}, "4 clouds, but 'labels' has shape"),
        ({"labels": [0, 1, 2, 3], "class_names": ["a", "b"]}, "2 class names"),
        ({"is_train": [0, 1, 2, 1]}, "true or false"),
        ({"points": POINTS.transpose(0, 2, 1)}, r"shape \[4, 3, 5\]"),
        ({"points": np.where(POINTS == 31, np.nan, POINTS)}, "cloud 2 has NaN"),
        ({"labels": np.array([0, 1, 0, 1], dtype=object)}, "never unpickled"),
    ],
)
def test_bad_npz(tmp_path, changes, message):
    with pytest.raises(DataError, match=f"toy.npz.*{message}"):
        read_npz(tmp_path, **changes)


@pytest.mark.parametrize("name", ["a.npz", "train.h5"])
@pytest.mark.parametrize("content", [b"", b"PK\x03\x04 cut", b"text"])
def test_damaged_files_are_named(tmp_path, name, content):
    if name.endswith("h5"):
        pytest.importorskip("h5py")
    with pytest.raises(DataError, match=f"Cannot read .*{name}"):
        load(write(tmp_path, {name: content}) / name)


def write_hdf5(folder, files):
    h5py = pytest.importorskip("h5py")
    for name, rows in files.items():
        with h5py.File(write(folder, {name: ""}) / name, "w") as file:
            file["data"], file["label"] = POINTS[rows], POINTS[rows][:, :1, 0].astype(np.uint8) % 2
    return folder


def test_hdf5(tmp_path):
    folder = write(tmp_path / "net", {"shape_names.txt": "bed\r\nsofa"})
    write_hdf5(folder, {"a_test0.h5": [0], "a_train0.h5": [1, 2], "a_train1.h5": [3]})
    for path in folder, zipped(folder), folder / "a_train0.h5":
        clouds = load(path)
        assert np.array_equal(clouds.points, POINTS)
        assert (clouds.y.tolist(), clouds.classes, clouds.up) == ([0, 1, 0, 1], ("bed", "sofa"), 1)
        assert [part.tolist() for part in clouds.split] == [[1, 2, 3], [], [0]]


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ({"latest.h5": [2]}, r"latest\.h5 has no split"),
        ({"more/test.h5": [2]}, r"HDF5 files in \. and more"),
        ({"val.h5": np.s_[:, :2]}, r"val\.h5 has 2 points per cloud, but train\.h5 has 5"),
    ],
)
def test_hdf5_files_that_do_not_belong_together(tmp_path, other, message):
    with pytest.raises(DataError, match=message):
        load(write_hdf5(tmp_path, {"train.h5": [0, 1]} | other))


def test_compressed_arrays_are_held_to_the_size_limit(tmp_path, monkeypatch):
    monkeypatch.setenv("PYG_SETPOOL_MAX_UNPACKED_GB", "1e-7")
    with pytest.raises(DataError, match=r"^\S+toy.npz unpacks beyond"):
        read_npz(tmp_path)
    with pytest.raises(DataError, match="unpacks beyond"):
        load(write_hdf5(tmp_path, {"train.h5": [0, 1, 2, 3]}))


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(DataError, match=r"h5py.*pyg-setpool\[vision\]"):
        load(write(tmp_path, {"train.h5": ""}))


def test_modelnet_c(tmp_path):
    clean = read_npz(tmp_path, class_names=["bed", "sofa"])
    with pytest.raises(DataError, match="not ModelNet40-C"):
        read_modelnet_c(tmp_path, clean)
    for name in "original", "density_inc_2", "shear_1":
        np.save(tmp_path / f"data_{name}.npy", POINTS[:, :2].astype(float))
    np.save(tmp_path / "label.npy", [[0], [0], [1], [1]])
    found = list(read_modelnet_c(tmp_path, clean))
    assert [entry[:2] for entry in found] == [("density_inc", 2), ("shear", 1)]
    clouds = found[0][2]
    assert (clouds.y.tolist(), clouds.classes) == ([0, 0, 1, 1], ("bed", "sofa"))
    assert clouds.points[0, 1].tolist() == [3, -5, 4]  # the height, 4, has gone from y to z
    with pytest.raises(DataError, match="2 classes, which are not toy's"):
        read_modelnet_c(tmp_path, read_npz(tmp_path, labels=[0, 1, 2, 3]))


def test_real_modelnet10():
    clouds = load(real_data("pointclouds/modelnet10_1024.npz"))
    assert (clouds.points.shape, len(clouds.split.train)) == ((4899, 1024, 3), 3991)
    assert [clouds.classes[y] for y in clouds.y] == [name[:-5] for name in clouds.names]


def hdf5(tmp_path, names, lists=(), path=""):
    """The stems of the files that are trained on, and of those that are tested on."""
    h5py = pytest.importorskip("h5py")
    for name in names.split():
        with h5py.File(write(tmp_path / "set", {f"{name}.h5": ""}) / f"{name}.h5", "w") as file:
            file["data"], file["label"] = np.ones((2, 4, 3)), [0, 1]
    clouds = load(write(tmp_path / "set", dict(lists)) / path)
    parts = (clouds.split.train, clouds.split.test) if clouds.split else (range(len(clouds)), ())
    return [sorted({clouds.names[n][:-2] for n in part}) for part in parts]


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("", "_rot"),
        ("_scale75", "_scale50"),
        ("_v1", "_v2"),
        ("_k2", "_k4"),
        ("_noise0.01", "_noise0.02"),
        ("_fold0", "_fold1"),
    ],
)
def test_variants_of_hdf5_files_are_never_merged(tmp_path, ours, theirs):
    names = f"training_set{ours} test_set{ours} training_set{theirs} test_set{theirs}"
    with pytest.raises(DataError, match=r"could be variants.*path of one of its files"):
        hdf5(tmp_path, names)
    for path in f"training_set{ours}.h5", f"test_set{ours}.h5":
        assert hdf5(tmp_path, names, path=path) == [[f"training_set{ours}"], [f"test_set{ours}"]]


def test_lists_of_hdf5_files_are_obeyed(tmp_path):
    names = "train0 train1 train2 test0 test1 other"
    lists = {"train_files.txt": "data/x/train0.h5\ndata/x/train2.h5", "test_files.txt": "test1.h5"}
    for path in "", "train0.h5", "test_files.txt":
        assert hdf5(tmp_path, names, lists, path) == [["train0", "train2"], ["test1"]]
    assert hdf5(tmp_path, names, {"test_files.txt": ""})[1] == ["test0", "test1"]
    assert hdf5(tmp_path, names, lists, "other.h5") == [["other"], []]
    with pytest.raises(DataError, match=r"lists gone\.h5, which is not beside it"):
        hdf5(tmp_path, names, {"test_files.txt": "gone.h5"})
