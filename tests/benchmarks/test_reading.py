import zipfile

import pytest

from benchmarks import reading
from pyg_setpool.bench import compare


def test_the_zip_has_the_lines_that_are_counted(tmp_path):
    reading.measure(tmp_path, 1000)
    with zipfile.ZipFile(tmp_path / "EDGES.zip") as archive:
        assert archive.read("EDGES_A.txt").count(b"\n") == 1000


def test_the_slides_are_bags(tmp_path):
    pytest.importorskip("h5py")
    from benchmarks.slides import write_slides

    write_slides(tmp_path, 8, 20, 3)
    (row,) = compare(dataset=tmp_path, pool="mean", hidden=4, epochs=1, folds=2, quiet=True)
    assert (row["num_bags"], row["num_features"], row["problems"]) == (8, 3, [])
