import pytest
import torch
from torch_geometric.nn import aggr

from pyg_setpool import PMAAggregation, PSWEAggregation, SSEAggregation, UMBCAggregation
from pyg_setpool.testing import assert_mini_batch_consistent


class RunningMean:
    """A user's encoder with a state that it changes in place."""

    def __call__(self, x):
        return x.mean(0, keepdim=True)

    def init_state(self, dim_size):
        return [0, 0]

    def update(self, state, x, index=None):
        state[:] = state[0] + x.sum(0, keepdim=True), state[1] + len(x)
        return state

    def merge(self, a, b):
        return [a[0] + b[0], a[1] + b[1]]

    def finalize(self, state):
        return state[0] / state[1]


class MeanOfMeans(RunningMean):
    def update(self, state, x, index=None):
        return self.merge(state, [self(x), 1]) if len(x) else state


class FailsOnEmptyChunks(RunningMean):
    def update(self, state, x, index=None):
        return [state[0] + self(x) * len(x), state[1] + len(x)]


class ForgetsOnMerge(RunningMean):
    def merge(self, a, b):
        return a if a[1] else b


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(
    "make",
    [
        lambda dtype: PMAAggregation(8, 2, 2).to(dtype),
        lambda dtype: SSEAggregation(8).to(dtype),
        lambda dtype: UMBCAggregation(8, slot_dropout=0.5, slot_encoder=PSWEAggregation(8)).to(
            dtype
        ),
        lambda dtype: RunningMean(),
        lambda dtype: aggr.MeanAggregation(),
        lambda dtype: aggr.SumAggregation(),
        lambda dtype: aggr.MaxAggregation(),
        lambda dtype: aggr.MinAggregation(),
    ],
)
def test_consistent_encoders_pass_and_the_random_state_is_kept(make, dtype):
    pool, x = make(dtype), torch.randn(100, 8, dtype=dtype)
    before = torch.get_rng_state()
    assert_mini_batch_consistent(pool, x)
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize(
    "make",
    [
        lambda: aggr.SetTransformerAggregation(8),
        lambda: PSWEAggregation(8),
        aggr.MedianAggregation,
        MeanOfMeans,
        FailsOnEmptyChunks,
        ForgetsOnMerge,
    ],
)
def test_inconsistent_encoders_fail(make):
    with pytest.raises(AssertionError, match=r"not mini-batch consistent.*slot_encoder"):
        assert_mini_batch_consistent(make(), torch.randn(100, 8))


def test_checks_that_could_not_fail_are_refused():
    with pytest.raises(ValueError, match="at least 2 elements"):
        assert_mini_batch_consistent(RunningMean(), torch.randn(1, 8))
    with pytest.raises(AssertionError, match="not finite"):
        assert_mini_batch_consistent(RunningMean(), torch.full((3, 8), torch.nan))


def test_batch_norm_keeps_its_statistics():
    norm = torch.nn.BatchNorm1d(32)
    assert_mini_batch_consistent(UMBCAggregation(8, slot_encoder=norm), torch.randn(50, 8))
    assert norm.num_batches_tracked == 0
