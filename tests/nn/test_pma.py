import pytest
import torch
from torch.testing import assert_close
from torch_geometric.nn.aggr.utils import PoolingByMultiheadAttention
from torch_geometric.utils import to_dense_batch

from pyg_setpool import PMAAggregation
from tests import oracles
from tests.helpers import make_sets, scramble, with_gradients

pytestmark = pytest.mark.usefixtures("backend")


# Few seeds fold the keys into the queries, and large sets go set by set in several blocks.
@pytest.mark.parametrize("sizes", [[3, 1, 20], [6, 6], [2100, 1, 130]])
@pytest.mark.parametrize(
    ("seeds", "heads", "layer_norm"), [(1, 1, True), (2, 4, False), (40, 2, True)]
)
def test_from_pyg_gives_pygs_values_and_gradients(sizes, seeds, heads, layer_norm):
    theirs = scramble(PoolingByMultiheadAttention(16, seeds, heads, layer_norm)).double()
    ours = PMAAggregation.from_pyg(theirs)
    assert list(dict(ours.named_parameters())) == list(theirs.state_dict())
    x, index, _ = make_sets(sizes, 16)
    expected = with_gradients(theirs(*to_dense_batch(x, index)).flatten(1), x, theirs)
    assert_close(with_gradients(ours(x, index), x, ours), expected)


def test_from_pyg_copies():
    theirs = PoolingByMultiheadAttention(4).eval()
    theirs.seed.requires_grad_(False)
    ours = PMAAggregation.from_pyg(theirs)
    assert ours.seed.data_ptr() != theirs.seed.data_ptr()
    assert (ours.training, ours.seed.requires_grad, ours.lin.bias.requires_grad) == (0, 0, 1)


@pytest.mark.parametrize(("readout", "width"), [("concat", 12), ("mean", 4), ("weighted", 4)])
def test_readouts(readout, width):
    pool, x = (
        scramble(PMAAggregation(4, 3, 2, readout=readout)).double(),
        torch.randn(7, 4).double(),
    )
    assert pool.out_channels == width
    assert_close(pool(x)[0], oracles.pma(pool, x))


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: PMAAggregation(6, heads=4), ValueError, "divide the width 6, got 4.*heads=2"),
        (lambda: PMAAggregation(6, 0), ValueError, "num_seeds"),
        (lambda: PMAAggregation(6, readout="max"), ValueError, "'concat', 'mean', 'weighted'"),
        (lambda: PMAAggregation(2)(torch.zeros(1, 2).double()), TypeError, "float32.*float64"),
        (lambda: PMAAggregation.from_pyg(torch.nn.ReLU()), TypeError, "got ReLU"),
        (
            lambda: PMAAggregation.from_pyg(PoolingByMultiheadAttention(4, dropout=0.1)),
            ValueError,
            "dropout",
        ),
    ],
)
def test_bad_settings(make, error, message):
    with pytest.raises(error, match=message):
        make()
