"""A hand-written manifest works for every kind of data, and is shown when no layout applies."""

import numpy as np
import pytest

from pyg_setpool.data.errors import DataError
from pyg_setpool.data.manifest import EXAMPLE
from tests.data.helpers import find, load
from tests.data.media import write, zipped
from tests.data.test_leaks import save

KINDS = {"gml": "graphs", "npy": "bags", "csv": "bags", "off": "clouds", "png": "images"}
ROWS = [
    ("x/1", "ill,train,p1"),
    ("x/2", "well,train,p1"),
    ("y/z/1", "ill,val,p2"),
    ("y/z/3", "well,test,p3"),
]


def dataset(folder, suffix, prefix=""):
    for seed, (stem, _) in enumerate([*ROWS, ("x/unlisted", "")]):
        save(folder / f"{stem}.{suffix}", seed)
    lines = [f"{prefix}{stem}.{suffix},{rest}" for stem, rest in ROWS]
    return write(folder, {"manifest.csv": "\n".join(["path,label,split,group", *lines])})


@pytest.mark.parametrize("suffix", KINDS)
def test_every_kind(tmp_path, suffix):
    folder = dataset(tmp_path / "set", suffix)
    digests = set()
    for path in folder, folder / "manifest.csv", zipped(folder):
        files = [
            str(getattr(getattr(one, "table", None), "file", one))
            for one in find(path).table["source"]
        ]
        rows = [
            next(n for n, (stem, _) in enumerate(ROWS) if f"/{stem}." in file) for file in files
        ]
        data, order = load(path, tmp_path), np.argsort(rows)
        assert (data.schema.kind, data.y[order].tolist()) == (KINDS[suffix], [0, 1, 0, 1])
        assert [sorted(rows[n] for n in ids) for ids in data.split] == [[0, 1], [2], [3]]
        assert data.groups[order[0]] == data.groups[order[1]] != data.groups[order[2]]
        digests.add(data.digest())
    assert len(digests) == 1


def test_paths_may_be_absolute_or_have_backslashes(tmp_path):
    expected = load(dataset(tmp_path / "set", "npy")).digest()
    text = (dataset(tmp_path / "set", "npy", f"{tmp_path}/set/") / "manifest.csv").read_text()
    assert load(write(tmp_path, {"else/where.csv": text}) / "else/where.csv").digest() == expected
    text = text.replace(f"{tmp_path}/", "./../").replace("/", "\\").replace("path", "Path")
    assert load(write(tmp_path, {"else/where.csv": text}) / "else/where.csv").digest() == expected


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("x/9.npy", "does not exist"),
        ("./x/1.npy", "is listed twice"),
        ("a.png", "is not one of the bags"),
    ],
)
def test_faulty_lines_are_named(tmp_path, line, message):
    text = (dataset(tmp_path, "npy") / "manifest.csv").read_text()
    write(tmp_path, {"manifest.csv": f"{text}\n{line},ill,train,p1", "a.png": ""})
    with pytest.raises(DataError, match=rf"manifest\.csv, line 6: '{line}' {message}"):
        load(tmp_path)


def test_the_message_for_an_unknown_folder_shows_a_manifest_that_works(tmp_path):
    paths = [line.split(",")[0] for line in EXAMPLE.splitlines()[1:]]
    write(tmp_path, dict.fromkeys(paths, ""))
    with pytest.raises(DataError, match=r"scans/a1\.ply") as raised:
        find(tmp_path)
    write(tmp_path, {"manifest.csv": str(raised.value).partition("manifest.csv:\n")[2]})
    assert find(tmp_path).columns["label"].tolist() == ["healthy", "ill"]


def test_folders_that_disagree_with_a_table_of_labels_are_not_taken_for_classes(tmp_path):
    for n in range(8):
        save(tmp_path / ("north", "south")[n // 4] / f"{n}.png", n)
    write(
        tmp_path, {"labels.csv": "file,label\n" + "".join(f"{n}.png,{n % 2}\n" for n in range(8))}
    )
    with pytest.raises(DataError, match="may not be its classes"):
        load(tmp_path)
    assert load(tmp_path / "labels.csv").y.tolist() == [0, 1] * 4
