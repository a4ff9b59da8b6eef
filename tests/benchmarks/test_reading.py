import pytest

from benchmarks import reading
from pyg_setpool.bench import compare


@pytest.mark.parametrize("name", reading.WORKLOADS)
def test_each_workload_is_read(name):
    if name == "SMILES":
        pytest.importorskip("rdkit")
    result = reading.measure(reading.WORKLOADS[name][0], 400)
    assert min(result.file_megabytes, result.seconds) > 0


def test_the_slides_are_bags(tmp_path):
    pytest.importorskip("h5py")
    from benchmarks.slides import write_slides

    write_slides(tmp_path, 8, 20, 3)
    (row,) = compare(dataset=tmp_path, pool="mean", hidden=4, epochs=1, folds=2, quiet=True)
    assert (row["num_bags"], row["num_features"], row["problems"]) == (8, 3, [])
