import numpy as np
import pytest
import trimesh

from pyg_setpool.data.clouds import read_clouds
from pyg_setpool.data.dataset import Source
from pyg_setpool.data.errors import DataError
from tests.data.media import TETRAHEDRON, write

POINTS = np.random.default_rng(0).normal(size=(20, 3))
ROWS = [" ".join(map(str, point)) for point in POINTS]
CLOUDS = {
    "text.ply": trimesh.PointCloud(POINTS).export(file_type="ply", encoding="ascii"),
    "binary.ply": trimesh.PointCloud(POINTS).export(file_type="ply"),
    "vertices.obj": "".join(f"v {row}\n" for row in ROWS),
    "no faces.off": "\n".join(["OFF", "20 0 0", *ROWS]),
    "on a map.xyz": "//X Y Z\n" + "".join(f"{x},{y + 5e6},{z}\n" for x, y, z in POINTS),
    "plain.xyz": "\n".join(ROWS),
    "counted.pts": "\n".join(["20", *ROWS]),
    "normals.txt": "".join(f"{row} 0 0 1\n" for row in ROWS).replace(" ", ","),
}


def read(tmp_path, files, path="", **options):
    return read_clouds(Source(write(tmp_path / "set", files) / path, tmp_path, **options))


@pytest.mark.parametrize("suffix", ["ply", "obj", "stl", "glb", "off"])
def test_points_lie_on_the_mesh(tmp_path, suffix):
    box = trimesh.creation.box([1, 2, 4]).export(file_type=suffix)
    points = read(tmp_path, {f"{name}/1.{suffix}": box for name in "ab"}).points[0]
    low, high = points.min(0), points.max(0)
    np.testing.assert_allclose((high - low) / (high - low)[0], [1, 2, 4], rtol=1e-4)
    assert (np.isclose(points, low, atol=1e-5) | np.isclose(points, high, atol=1e-5)).any(1).all()


def test_gltf_finds_its_buffers(tmp_path):
    parts = trimesh.creation.box([1, 2, 4]).export(file_type="gltf")
    files = {f"{name}/{part}": content for name in "ab" for part, content in parts.items()}
    extent = np.ptp(read(tmp_path, files).points[0], axis=0)
    np.testing.assert_allclose(extent / extent[0], [1, 2, 4], rtol=1e-4)


@pytest.mark.parametrize("name", CLOUDS)
def test_a_cloud_keeps_its_points(tmp_path, name):
    clouds = read(tmp_path, {f"{folder}/{name}": CLOUDS[name] for folder in "ab"})
    centred = POINTS - POINTS.mean(0)
    expected = centred / np.linalg.norm(centred, axis=1).max()
    np.testing.assert_allclose(np.sort(clouds.points[1], 0), np.sort(expected, 0), atol=1e-5)


def test_a_short_cloud_repeats_its_points(tmp_path):
    clouds = read(tmp_path, {"a/1.xyz": "\n".join(ROWS), "b/1.xyz": "\n".join(ROWS[:5])})
    assert np.unique(clouds.points[1], axis=0, return_counts=True)[1].tolist() == [4] * 5


def test_one_shape_in_two_formats_is_not_two(tmp_path):
    files = {
        f"{c}/1.{end}": CLOUDS[f"{n}.{end}"]
        for c in "ab"
        for n, end in [("text", "ply"), ("plain", "xyz")]
    }
    with pytest.raises(DataError, match=r"a/1\.ply and a/1\.xyz.*--include '\*\.ply'"):
        read(tmp_path, files)
    assert len(read(tmp_path, files, include=("*.ply",))) == 2
    assert len(read(tmp_path, {f"{c}/1.off": TETRAHEDRON for c in "ab"})) == 2


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("1.off", b"OFF BINARY\n\0\0\0\4", "is binary OFF, which is not read"),
        ("1.pcd", b"VERSION .7", "in the PCD format, which is not read"),
        ("1.ply", b"ply\nnonsense", r"Cannot read the shape .*1\.ply"),
        ("1.xyz", b"1 2 3\n4 5 x\n", r"1\.xyz, line 2: 'x' is not a number"),
    ],
)
def test_refusals(tmp_path, name, content, message):
    with pytest.raises(DataError, match=message):
        read(tmp_path, {f"{folder}/{name}": content for folder in "ab"})


def hdf5(tmp_path, names, lists=(), path=""):
    """The stems of the files that are trained on, and of those that are tested on."""
    h5py = pytest.importorskip("h5py")
    for name in names.split():
        with h5py.File(write(tmp_path / "set", {f"{name}.h5": ""}) / f"{name}.h5", "w") as file:
            file["data"], file["label"] = np.ones((2, 4, 3)), [0, 1]
    clouds = read(tmp_path, dict(lists), path)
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
