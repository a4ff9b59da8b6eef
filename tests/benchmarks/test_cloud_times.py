"""The timing table of point clouds. No test depends on a time."""

import numpy as np

from benchmarks import cloud_times


def test_cells_are_medians_beside_mean_pooling():
    rounds = np.array([[0.010, 0.001], [0.020, 0.002], [9, 9]])
    factors = {("MLP", "mean"): 1, ("MLP", "X"): 3, ("ISAB", "mean"): 2, ("ISAB", "X"): 4}
    table = cloud_times.render({key: factor * rounds for key, factor in factors.items()})
    assert table.endswith("| X | 60.0 (3.00) | 80.0 (2.00) | 6.00 (3.00) | 8.00 (2.00) |")


def test_every_pool_gets_a_line(capsys):
    cloud_times.main(["--batch-size=2", "--points=8", "--hidden=4", "--rounds=1", "--slices", "2"])
    names = [line.split(" | ")[0][2:] for line in capsys.readouterr().out.splitlines()[4:]]
    assert names == ["mean", "PMA", "FSPool", "PSWE, L = 2"]
