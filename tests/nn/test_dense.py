"""``pool_dense`` against pooling each row separately."""

import math

import pytest
import torch
from torch.testing import assert_close
from torch_geometric.nn import aggr

from pyg_setpool import (
    FSPoolAggregation,
    PMAAggregation,
    PSWEAggregation,
    StreamingPSWEAggregation,
    pool_dense,
)
from tests.helpers import scramble, with_gradients

POOLS = {
    "mean": aggr.MeanAggregation,
    "max": aggr.MaxAggregation,
    "sort": lambda: aggr.SortAggregation(2),
    "multi": lambda: aggr.MultiAggregation(["sum", "std", PSWEAggregation(4)]),
    "fspool": lambda: FSPoolAggregation(4),
    "pma": lambda: PMAAggregation(4),
    "sketch": lambda: StreamingPSWEAggregation(4, 3, 5, num_bins=16),
}
MASK = torch.tensor([[1, 0, 1, 1, 0], [0] * 5, [1] * 5, [0, 0, 0, 1, 0], [0] * 5]).bool()


def padded(values):
    return values.masked_fill(~MASK.view(5, 5, *[1] * (values.dim() - 2)), math.nan)


def batch():
    return padded(torch.randn(5, 5, 4).double()).requires_grad_()


@pytest.mark.parametrize("name", POOLS)
def test_padding_changes_neither_values_nor_gradients(name):
    pool, x = scramble(POOLS[name]()).double(), batch()
    rows = [pool(x[i][MASK[i]]) for i in (0, 2, 3)]
    empty = pool(x[2], torch.ones(5).long())[:1]
    expected = with_gradients(torch.cat([rows[0], empty, *rows[1:], empty]), x, pool)
    assert_close(with_gradients(pool_dense(pool, x, MASK), x, pool), expected)


def test_elements_keep_their_order():
    pool, x = aggr.GRUAggregation(4, 3).double(), batch()
    assert_close(pool_dense(pool, x, MASK), pool(x[MASK], MASK.nonzero()[:, 0], dim_size=5))


def test_statistics_over_the_elements_see_no_padding():
    norm, x = torch.nn.BatchNorm1d(4, momentum=1).double(), batch()
    pool_dense(aggr.DeepSetsAggregation(norm), x, MASK)
    assert_close(norm.running_mean, x[MASK].mean(0))


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int64, torch.bfloat16, torch.float64])
def test_a_mask_of_zeros_and_ones(dtype):
    x = batch()
    assert_close(pool_dense(aggr.SumAggregation(), x, MASK.to(dtype)), x.nansum(1))


@pytest.mark.parametrize("shape", [(3, 5, 4), (3, 0, 4), (0, 5, 4)])
def test_without_a_mask_and_without_elements(shape):
    pool, x = FSPoolAggregation(4), torch.randn(shape[1], shape[0], 4).transpose(0, 1)
    assert_close(pool_dense(aggr.SumAggregation(), x), x.sum(1))
    assert_close(pool_dense(pool, x, torch.zeros(shape[:2])), torch.zeros(shape[0], 4))


@pytest.mark.parametrize("name", ["pma", "sketch"])
def test_weights(name):
    pool, x = scramble(POOLS[name]()).double(), batch()
    weight = padded(torch.rand(5, 5).double()).requires_grad_()
    rows = [pool(x[i][MASK[i]], dim_size=1, weight=weight[i][MASK[i]]) for i in range(5)]
    expected = with_gradients(torch.cat(rows), weight, pool)
    assert_close(with_gradients(pool_dense(pool, x, MASK, weight), weight, pool), expected)
    assert_close(pool_dense(pool, x[2:3], weight=weight[2:3]), rows[2])


class Dense(torch.nn.Module):
    def __init__(self, name):
        super().__init__()
        self.pool = scramble(POOLS[name]()).double()

    def forward(self, x, mask, weight=None):
        return pool_dense(self.pool, x, mask, weight)


@pytest.mark.parametrize(
    "way", ["export", "aot_eager", pytest.param("inductor", marks=pytest.mark.slow)]
)
@pytest.mark.parametrize(
    "name",
    [
        "mean",
        "sketch",
        pytest.param("fspool", marks=pytest.mark.slow),
        pytest.param("pma", marks=pytest.mark.slow),
    ],
)
@pytest.mark.usefixtures("shapes_from_values")
def test_one_graph_works_for_any_mask(name, way):
    model, x = Dense(name), batch()
    weights = [padded(torch.rand(5, 5).double())] if name == "sketch" else []
    if way == "export":
        graph = torch.export.export(model, (x, MASK.long(), *weights)).module()
    else:
        graph = torch.compile(model, fullgraph=True, backend=way)
    for count in 25, 3, 1, 0:
        mask = (MASK & (torch.arange(25).view(5, 5) < count)).long()
        expected = with_gradients(model(x, mask, *weights), x, model)
        assert_close(with_gradients(graph(x, mask, *weights), x, model), expected)
    with pytest.raises(RuntimeError, match="only 1"):
        graph(x, 2 * MASK.long(), *weights)


X = torch.ones(5, 5, 4)
REFUSED = {
    "function": ({"pool": torch.mean}, TypeError, "PyG Aggregation"),
    "one set": ({"x": X[0]}, ValueError, r"\[sets, elements, channels\].*pool\(x\)"),
    "array": ({"x": X.numpy()}, TypeError, "as_tensor"),
    "lengths": ({"mask": MASK.sum(1)}, ValueError, r"'mask' of shape \[5, 5\].*got \[5\]"),
    "list": ({"mask": MASK.tolist()}, TypeError, r"as_tensor\(mask\)"),
    "soft": ({"mask": MASK / 2}, ValueError, r"Got 0\.5.*'weight'"),
    "additive": ({"mask": MASK.float().log()}, ValueError, r"Got -inf.*mask == 0"),
    "nan": ({"mask": padded(MASK.float())}, ValueError, "Got nan"),
    "device": ({"mask": MASK.to("meta")}, ValueError, r"mask\.to\(x\.device\)"),
    "flat weight": ({"weight": torch.ones(25)}, ValueError, r"'weight' of shape \[5, 5\]"),
    "negative": ({"weight": -X[..., 0]}, ValueError, "at least 0"),
    **{
        name: ({"pool": POOLS[name](), "weight": X[..., 0]}, ValueError, "no 'weight'.*Learned")
        for name in ("mean", "multi", "fspool")
    },
}


@pytest.mark.parametrize("case", REFUSED)
def test_bad_arguments(case):
    changes, error, message = REFUSED[case]
    with pytest.raises(error, match=message):
        pool_dense(**{"pool": PMAAggregation(4), "x": X, "mask": MASK} | changes)


def with_holes(values):
    """Sets of 2, 0, 5, 1 and 0 elements, narrowed out of a padded batch."""
    starts, lengths = torch.tensor([1, 2, 0, 4, 0]), torch.tensor([2, 0, 5, 1, 0])
    return torch.nested.narrow(values, 1, starts, lengths, layout=torch.jagged)


def as_list(values):
    return [values[0, 1:3], values[1, :0], values[2], values[3, 4:], values[4, :0]]


def as_jagged(values):
    return torch.nested.as_nested_tensor(as_list(values), layout=torch.jagged)


def with_strided_values(values):
    jagged = as_jagged(values)
    strided = torch.stack([jagged.values()] * 2, -1)[..., 0]
    return torch.nested.nested_tensor_from_jagged(strided, jagged.offsets())


def as_strided_nested(values):
    return torch.nested.as_nested_tensor(as_list(values))


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
@pytest.mark.parametrize("name", ["sort", "fspool", "pma"])
@pytest.mark.parametrize(
    "ragged", [as_list, as_jagged, with_holes, with_strided_values, as_strided_nested]
)
def test_lists_and_nested_tensors(name, ragged):
    pool, x = scramble(POOLS[name]()).double(), torch.randn(5, 5, 4).double().requires_grad_()
    index, weight = torch.tensor([0, 0, 2, 2, 2, 2, 2, 3]), torch.rand(5, 5).double()
    seen = []
    pool.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].shape))
    out = pool_dense(pool, ragged(x))
    assert seen == [(8, 4)]
    expected = pool(torch.cat(as_list(x)), index, dim_size=5)
    assert_close(with_gradients(out, x, pool), with_gradients(expected, x, pool))
    if name == "pma":
        expected = pool(torch.cat(as_list(x)), index, dim_size=5, weight=torch.cat(as_list(weight)))
        assert_close(pool_dense(pool, ragged(x), weight=ragged(weight)), expected)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"x": []}, ValueError, "at least one set"),
        ({"x": [X[0], X[0, :, :3]]}, ValueError, r"x\[1\] has shape \[5, 3\]"),
        ({"x": [X[0, 0]]}, ValueError, r"\[elements, channels\]"),
        ({"x": [X[0].numpy()]}, TypeError, r"as_tensor\(x\[0\]\)"),
        ({"x": as_jagged(X).transpose(1, 2)}, ValueError, "axis 1 the ragged"),
        ({"mask": MASK}, ValueError, "no 'mask'"),
        ({"weight": torch.ones(8)}, TypeError, "list or a nested"),
        ({"weight": as_list(X[..., 0])[::-1]}, ValueError, "set sizes of 'x'"),
    ],
)
def test_bad_lists_and_nested_tensors(arguments, error, message):
    with pytest.raises(error, match=message):
        pool_dense(**{"pool": PMAAggregation(4), "x": as_list(X)} | arguments)
