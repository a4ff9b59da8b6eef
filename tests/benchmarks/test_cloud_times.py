"""The timing table of point clouds. No test depends on a time."""

import numpy as np
import pytest
import torch

from benchmarks import cloud_times
from pyg_setpool.bench.kinds.clouds.model import CloudNetwork
from pyg_setpool.bench.models.tasks import Classification
from pyg_setpool.bench.settings import Settings


@pytest.mark.parametrize(("backbone", "spec"), [("MLP", "mlp"), ("ISAB", "isab(layers=2)")])
def test_it_times_the_model_of_the_command_line(backbone, spec):
    task = Classification(np.zeros(1), tuple(map(str, range(40))))
    ours = CloudNetwork(
        Settings(spec, "pswe(slices=4,ref_points=10,quantiles=linear)", hidden=8, head="linear"),
        task,
        10,
    )
    timed = cloud_times.Classifier(backbone, cloud_times.make_pools(8, 10, [4])["PSWE, L = 4"], 8)
    timed.load_state_dict(dict(zip(timed.state_dict(), ours.state_dict().values(), strict=True)))
    points = torch.randn(3, 10, 3)
    torch.testing.assert_close(timed(points), ours(points))


def test_cells_are_medians_beside_mean_pooling():
    rounds = np.array([[0.010, 0.001], [0.020, 0.002], [9, 9]])
    factors = {("MLP", "mean"): 1, ("MLP", "X"): 3, ("ISAB", "mean"): 2, ("ISAB", "X"): 4}
    table = cloud_times.render({key: factor * rounds for key, factor in factors.items()})
    assert table.endswith("| X | 60.0 (3.00) | 80.0 (2.00) | 6.00 (3.00) | 8.00 (2.00) |")


def test_every_pool_gets_a_line(capsys):
    cloud_times.main(["--batch-size=2", "--points=8", "--hidden=4", "--rounds=1", "--slices", "2"])
    names = [line.split(" | ")[0][2:] for line in capsys.readouterr().out.splitlines()[4:]]
    assert names == ["mean", "PMA", "FSPool", "PSWE, L = 2"]
