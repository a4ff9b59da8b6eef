import pytest
import torch
from torch.testing import assert_close
from torch_geometric.nn import aggr
from torch_geometric.utils import scatter

from pyg_setpool import LearnedQuantileAggregation
from tests.helpers import make_sets, scramble

pytestmark = pytest.mark.usefixtures("backend")


def trimmed_mean(x, index):
    """Without the lowest and the highest quarter."""
    sets = [x[index == s].sort(0).values.repeat_interleave(4, 0) for s in index.unique()]
    return torch.stack([rows.chunk(4)[1].mean(0) + rows.chunk(4)[2].mean(0) for rows in sets]) / 2


def spread(x, index):
    return aggr.MaxAggregation()(x, index) - aggr.MinAggregation()(x, index)


# The oracle; the weights of the minimum, of four bands and of the maximum; and the exponent.
STATISTICS = {
    "mean": (aggr.MeanAggregation(), [0, 0.25, 0.25, 0.25, 0.25, 0], 0),
    "sum": (aggr.SumAggregation(), [0, 0.25, 0.25, 0.25, 0.25, 0], 1),
    "max": (aggr.MaxAggregation(), [0, 0, 0, 0, 0, 1], 0),
    "min": (aggr.MinAggregation(), [1, 0, 0, 0, 0, 0], 0),
    "range": (spread, [-1, 0, 0, 0, 0, 1], 0),
    "trimmed mean": (trimmed_mean, [0, 0, 0.5, 0.5, 0, 0], 0),
}
START = torch.tensor(STATISTICS["mean"][1])


def each_in_its_channel(x, index):
    oracles = (oracle for oracle, _, _ in STATISTICS.values())
    return torch.cat([oracle(x[:, [c]], index) for c, oracle in enumerate(oracles)], 1)


@pytest.mark.parametrize("bands", [1, 3, 8])
def test_it_starts_as_the_mean(bands):
    x, index, _ = make_sets([1, 0, 2, 7, 8, 100], 3, shuffle=True)
    pool, weight = LearnedQuantileAggregation(3, bands).double(), torch.rand(len(x), 1).double()
    assert_close(pool(x, index), aggr.MeanAggregation()(x, index), rtol=0, atol=1e-15)
    total, mass = (aggr.SumAggregation()(t, index) for t in (x * weight, weight))
    assert_close(pool(x, index, weight=weight[:, 0]), (total / mass).nan_to_num())


def test_it_represents_each_statistic_channel_by_channel():
    pool = LearnedQuantileAggregation(len(STATISTICS), 4).double()
    pool.weight.data = torch.tensor([row for _, row, _ in STATISTICS.values()]).double() - START
    pool.exponent.data = torch.tensor([exponent for _, _, exponent in STATISTICS.values()]).double()
    x, index, _ = make_sets([1, 2, 3, 7, 8, 100], len(STATISTICS), shuffle=True)
    assert_close(pool(x, index), each_in_its_channel(x, index))


def test_training_finds_each_statistic():
    pool, steps = LearnedQuantileAggregation(len(STATISTICS), 4), 500
    optimizer = torch.optim.Adam(pool.parameters(), 0.05, betas=(0.9, 0.9))
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)

    def draw(sizes):
        x, index, _ = make_sets(sizes, len(STATISTICS), torch.float32)
        x = x.detach() + torch.randn(len(sizes), len(STATISTICS))[index]
        return x, index, each_in_its_channel(x, index)

    x, index, target = draw(torch.randint(2, 20, (64,)).tolist())
    for _ in range(steps):
        optimizer.zero_grad()
        (pool(x, index) - target).square().mean().backward()
        optimizer.step()
        schedule.step()
    x, index, target = draw([1, 5, 40, 100] * 8)  # larger than any that it has seen
    error = (pool(x, index) - target).square().mean(0).sqrt() / target.std(0)
    assert (error < 0.02).all(), dict(zip(STATISTICS, error.tolist(), strict=True))


@pytest.mark.parametrize("reduce", ["mean", "sum", "max"])
@pytest.mark.parametrize("num_bands", [3, 8])
def test_it_starts_as_the_pool_that_it_replaces(reduce, num_bands):
    x, index, _ = make_sets([1, 0, 7, 300], 5, torch.float32, shuffle=True)
    pool = scramble(LearnedQuantileAggregation(5, num_bands, init=reduce))
    pool.reset_parameters()
    for ours in pool, LearnedQuantileAggregation(-1, num_bands, init=reduce):
        assert_close(ours(x, index), scatter(x, index, reduce=reduce), rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize("start", [-1.3, 0, 1, 1.02, 2.5])
def test_the_exponent_comes_back_from_either_end(start):
    pool, x = LearnedQuantileAggregation(1), torch.ones(16, 1)
    pool.exponent.data.fill_(start)
    optimizer = torch.optim.Adam([pool.exponent], 0.03, betas=(0.5, 0.9))
    for wanted, reached in (1.5, 1), (0.5, 0.5), (-1, 0), (0.5, 0.5):
        for _ in range(50):
            optimizer.zero_grad()
            (pool(x).log2() / 4 - wanted).square().backward()
            optimizer.step()
        assert pool(x).log2().item() / 4 == pytest.approx(reached, abs=0.04)


@pytest.mark.parametrize(
    ("exponent", "power", "slope"), [(0, 0, 1), (-0.5, 0.5, -1), (1, 1, 1), (1.25, 0.75, -1)]
)
def test_the_exponent_stays_between_mean_and_sum_and_always_has_a_slope(exponent, power, slope):
    pool = LearnedQuantileAggregation(1)
    pool.exponent.data.fill_(exponent)
    out = pool(torch.ones(4, 1))
    out.backward()
    assert_close(out.item(), 4.0**power)
    assert_close(pool.exponent.grad[0], slope * 4**power * torch.tensor(4.0).log())


@pytest.mark.parametrize("bands", [0, 2.0, None])
def test_bad_bands(bands):
    with pytest.raises((ValueError, TypeError), match="'num_bands' to be a positive integer"):
        LearnedQuantileAggregation(4, bands)
