import numpy as np
import pytest

from pyg_setpool.data.datasets import clouds as cloud_datasets
from pyg_setpool.data.errors import DataError
from pyg_setpool.data.readers import FORMATS, Format
from tests.data.helpers import load
from tests.data.media import TETRAHEDRON, write, zipped
from tests.data.samples import real_data

MESHES = {
    f"{label}/{split}/{label}_{split}.off": TETRAHEDRON
    for label in ("bed", "sofa")
    for split in ("train", "test")
}
ROWS = [" ".join(map(str, p)) for p in np.random.default_rng(0).normal(size=(20, 3))]


@pytest.fixture
def read(tmp_path):
    return lambda path, root=tmp_path: load(path, root)


def test_points_are_even_by_area():
    small, large = [[0, 0, 0], [1, 0, 0], [0, 1, 0]], [[0, 0, 1], [3, 0, 1], [0, 1, 1]]
    triangles = np.array([small, large], float)
    x, y, z = cloud_datasets.sample_surface(triangles, 40_000, np.random.default_rng(0)).T
    reach = x / np.where(z > 0.5, 3, 1) + y  # its square is uniform over a triangle
    assert z.mean() == pytest.approx(0.75, abs=0.01)
    assert min(x.min(), y.min(), 1 - reach.max()) >= 0
    assert np.histogram(reach**2, 4, (0, 1))[0] == pytest.approx([10_000] * 4, rel=0.04)


def test_a_folder_and_its_untidy_zip_agree(tmp_path, read):
    clouds = read(write(tmp_path / "Net", MESHES))
    assert (clouds.name, clouds.classes, len(clouds)) == ("Net", ("bed", "sofa"), 4)
    assert clouds.names == ("bed_test", "bed_train", "sofa_test", "sofa_train")
    assert clouds.y.tolist() == [0, 0, 1, 1]
    assert [part.tolist() for part in clouds.split] == [[1, 3], [], [0, 2]]
    batch = clouds.batch(np.array([3, 0]))
    assert batch.shape == (2, 2048, 3)
    assert batch.mean(1).abs().max() < 1e-6
    assert batch.norm(dim=2).amax(1).tolist() == pytest.approx([1, 1])

    strays = dict.fromkeys(["README.txt", "bed/train/._a.off", "__MACOSX/bed/a.off"], "?")
    files = {name.replace(".off", ".OFF"): TETRAHEDRON.replace("\n", "\r\n") for name in MESHES}
    archive = zipped(write(tmp_path / "other", files | strays))
    assert read(archive, tmp_path / "fresh").digest() == clouds.digest()


def test_the_cache_is_used_and_never_stale(tmp_path, read, monkeypatch):
    folder, seen = write(tmp_path / "net", MESHES), set()

    def check():
        digest = read(folder).digest()
        assert digest == read(folder, tmp_path / f"fresh{len(seen)}").digest()
        assert digest not in seen
        seen.add(digest)
        return digest

    check()
    (folder / "bed/test/bed_test.off").rename(folder / "bed/test/new.off")
    check()
    write(folder, {"bed/test/new.off": TETRAHEDRON.replace("-3", "-4")})  # of the same length
    last = check()

    for file in (tmp_path / "cache").iterdir():
        file.write_bytes(file.read_bytes()[:-1])
    assert read(folder).digest() == last
    with pytest.warns(UserWarning, match="without a cache"):
        assert read(folder, folder / "bed/test/new.off").digest() == last
    monkeypatch.delattr(cloud_datasets, "read_example")
    assert read(folder).digest() == last


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [("3 1 2 3\n", "", "7 lines"), ("0 2 0\n0 0 -3", "2 0 0\n3 0 0", "no area")],
)
def test_a_corrupt_mesh_is_named_and_leaves_no_cache(tmp_path, read, old, new, message):
    files = MESHES | {"sofa/test/z.off": TETRAHEDRON.replace(old, new)}
    with pytest.raises(DataError, match=f"net/sofa/test/z.off.*{message}"):
        read(write(tmp_path / "net", files))
    assert not list((tmp_path / "cache").iterdir())


@pytest.mark.parametrize("suffix", ["xyz", "txt"])
def test_a_cloud_keeps_its_points_and_a_short_one_repeats_them(tmp_path, read, suffix):
    files = {f"a/1.{suffix}": "\n".join(ROWS), f"b/1.{suffix}": "\n".join(ROWS[:5])}
    clouds = read(write(tmp_path / "set", files))
    centred = (points := np.loadtxt(ROWS)) - points.mean(0)
    expected = centred / np.linalg.norm(centred, axis=1).max()
    np.testing.assert_allclose(np.sort(clouds.points[0], 0), np.sort(expected, 0), atol=1e-5)
    assert np.unique(clouds.points[1], axis=0, return_counts=True)[1].tolist() == [4] * 5


def test_one_shape_in_two_formats_is_not_two(tmp_path):
    files = {f"{name}/1.{end}": "\n".join(ROWS) for name in "ab" for end in ("pts", "xyz")}
    folder = write(tmp_path / "set", files)
    with pytest.raises(DataError, match=r"a/1\.pts and a/1\.xyz.*--include '\*\.pts'"):
        load(folder, tmp_path)
    assert len(load(folder, tmp_path, include=("*.pts",))) == 2
    assert len(load(write(folder, {f"{name}/1.off": TETRAHEDRON for name in "ab"}), tmp_path)) == 2


def test_real_meshes(read):
    assert len(read(real_data("pointclouds/modelnet_off")).split.train) == 4


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.off", TETRAHEDRON.replace("0 2 0", "0 nan 0"), "not a finite"),
        ("a.obj", "# nothing", "no points"),
        ("a.new", "1 2 3\n4 5 inf", "not a finite"),
    ],
)
def test_the_shape_from_any_reader_is_checked(tmp_path, monkeypatch, name, content, message):
    monkeypatch.setitem(FORMATS, ".new", Format("clouds", lambda file: np.loadtxt(file.open())))
    write(tmp_path, {f"set/bed/{name}": content, "set/sofa/b.off": TETRAHEDRON})
    with pytest.raises(DataError, match=rf"bed/{name} has .*{message}"):
        load(tmp_path / "set", tmp_path)
