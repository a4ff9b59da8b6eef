"""``element_scores`` for PyG's pools, and ``plot``. The contract suite has our pools' scores."""

import pytest
import torch
from matplotlib.figure import Figure
from torch.testing import assert_close
from torch_geometric.nn import aggr

import pyg_setpool as sp
from benchmarks import planted
from pyg_setpool.bench.models.pools import POOLS, make_pool
from tests import oracles
from tests.helpers import make_sets, scramble


@pytest.mark.parametrize("name", sorted(POOLS.keys() - sp.nn.POOLS.keys()))
def test_scores_for_pygs_pools(name):
    pool = make_pool(name, 4, 3)[0].double().eval()
    x, index, _ = make_sets([5, 0, 3, 1], 4, shuffle=True)
    scores = sp.element_scores(pool, x, index)
    expected = oracles.influence(lambda x: pool(x, torch.zeros(5).long()), x[index == 0])
    assert_close(scores[index == 0], expected, rtol=1e-4, atol=1e-5)
    assert scores[index == 3].item() == 1


def test_scores_by_hand():
    x = torch.tensor([[0.0, 4], [1, 0], [5, 0], [2, 0]])  # the mean is [2, 1]
    assert sp.element_scores(aggr.MaxAggregation(), x).tolist() == [0.5, 0, 0.5, 0]
    assert_close(sp.element_scores(aggr.SumAggregation(), x[:, :1]), torch.tensor([2, 1, 3, 0]) / 6)


def test_scores_for_bad_arguments():
    pool, x = sp.PSWEAggregation(4), torch.ones(3, 4)
    with pytest.raises(TypeError, match="Aggregation"):
        sp.element_scores(torch.mean, x)
    with pytest.raises(ValueError, match=r"\[elements, channels\]"):
        sp.element_scores(pool, x[None])
    with pytest.raises(ValueError, match="4 channels"):
        sp.element_scores(pool, x[:, :3])
    with pytest.raises(ValueError, match="one entry for each"):
        sp.element_scores(aggr.MeanAggregation(), x, torch.tensor([0, 1]))


@pytest.mark.slow_except(pool=["fspool"], shift=[-6])
@pytest.mark.parametrize("shift", [6, -6])
@pytest.mark.parametrize(
    "pool", ["learned_quantile", "fspool", "pswe", "fsw", "gated_attention", "pma", "sse", "umbc"]
)
def test_planted_instances_rank_first_after_training(tmp_path, pool, shift):
    first, _ = planted.measure(tmp_path, pool, shift, seed=0)[pool]
    assert first >= 0.9


@pytest.fixture
def ax():
    return pytest.importorskip("matplotlib.figure").Figure().subplots()


SORTING = {
    "learned_quantile": lambda: sp.LearnedQuantileAggregation(3),
    "fspool": lambda: sp.FSPoolAggregation(3),
    "pswe": lambda: sp.PSWEAggregation(3, 2, 5),
    "pswe-linear": lambda: sp.PSWEAggregation(3, 2, 5, quantiles="linear"),
    "streaming_pswe": lambda: sp.StreamingPSWEAggregation(3, 2, 5, num_bins=2**16),
    "fsw": lambda: sp.FSWAggregation(3, 2),
}


@pytest.mark.parametrize("name", SORTING)
def test_the_curves_reproduce_the_output(name, ax):
    pool, x = scramble(SORTING[name]()).double(), torch.randn(11, 3).double()
    with torch.no_grad():
        assert sp.plot(pool, ax, set_size=11) is ax
    z = x @ torch.nn.functional.normalize(pool.theta).T if hasattr(pool, "theta") else x
    curves = torch.stack([torch.tensor(line.get_ydata()) for line in ax.lines], 1)
    assert_close((curves * z.sort(0).values).sum(0), (pool(x) - pool(0 * x))[0])
    assert ax.lines[0].get_xdata() == pytest.approx([n / 10 for n in range(11)])


def test_some_channels_on_new_axes():
    pyplot = pytest.importorskip("matplotlib.pyplot")
    pyplot.switch_backend("agg")
    ax = sp.plot(sp.LearnedQuantileAggregation(4, init="max"), channels=[2])
    pyplot.close(ax.figure)
    (line,) = ax.lines
    assert line.get_ydata() == pytest.approx([0] * 63 + [1], abs=1e-6)
    assert line.get_label() == "channel 2"


def test_what_cannot_be_plotted():
    with pytest.raises(TypeError, match=r"sorting pool.*element_scores"):
        sp.plot(sp.PMAAggregation(4))
    with pytest.raises(ValueError, match="knows its width"):
        sp.plot(sp.PSWEAggregation(-1))
    with pytest.raises(ValueError, match="from 0 to 3"):
        sp.plot(sp.PSWEAggregation(4), channels=[4])


@pytest.mark.parametrize("scale", [1e-25, 1e25])
def test_scores_do_not_depend_on_the_scale(scale):
    pool, x = sp.FSPoolAggregation(4), torch.randn(6, 4)
    assert_close(sp.element_scores(pool, x * scale), sp.element_scores(pool, x))


def test_wrapped_pools_one_channel_and_a_transposed_column():
    pool, x = sp.LearnedQuantileAggregation(1).double(), torch.randn(1, 5).double().T
    deviation = (x - x.mean()).abs().flatten()
    assert_close(sp.element_scores(sp.GlobalPool(pool), x), deviation / deviation.sum())
    assert len(sp.plot(sp.GlobalPool2d(pool), Figure().subplots(), channels=0).lines) == 1
