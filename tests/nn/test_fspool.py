import math

import pytest
import torch
from torch.testing import assert_close

from pyg_setpool import FSPoolAggregation

pytestmark = pytest.mark.usefixtures("backend")


def pool_with(knots, **options):
    pool = FSPoolAggregation(1, len(knots) - 1, **options)
    pool.load_state_dict({"weight": torch.tensor([knots])})
    return pool


def column(*values):
    return torch.tensor(values)[:, None]


@pytest.mark.parametrize(("reduce", "second"), [("sum", 25.0), ("mean", 5.0)])
def test_a_small_set_beside_a_larger_one_sees_no_padding(reduce, second):
    x = column(-5.0, 1, 5, 2, 4, 3)  # the second set: 5 * 1 + 4 * 1.5 + 3 * 2 + 2 * 2.5 + 1 * 3
    out = pool_with([1.0, 2, 3], reduce=reduce)(x, ptr=torch.tensor([0, 1, 6]))
    assert_close(out, column(-5.0, second))


def test_very_negative_values_are_exact():
    x = column(-2e5, -3e5, 1, 2, 3)
    assert pool_with([1.0, 2, 3])(x, ptr=torch.tensor([0, 2, 5])).tolist() == [[-11e5], [10]]


def test_infinities_keep_their_sign():
    out = pool_with([1.0, 2, 3])(
        column(1, math.inf, 2, -math.inf, 4), torch.tensor([0, 0, 1, 1, 2])
    )
    assert out.tolist() == [[math.inf], [-math.inf], [4]]


def test_close_values_in_a_late_set_are_ordered():
    out = pool_with([1.0, 0])(column(1e-5, 2e-5), torch.tensor([1000, 1000]))
    assert out[1000] == torch.tensor(2e-5)


def test_the_median_of_every_odd_size_in_bfloat16():
    sizes = torch.arange(3, 305, 2)
    # A step at the median, and a hat that is narrower than the gap between two ranks.
    x = torch.cat([(torch.randperm(n) - n // 2).sign() * 8.0 + 1 for n in sizes.tolist()])
    pool = pool_with([0.0] * 256 + [1.0] + [0.0] * 256).bfloat16()
    out = pool(x[:, None].bfloat16(), torch.repeat_interleave(sizes))
    assert out.flatten().tolist() == [1.0] * 151


def test_parameters_and_repr():
    pool = FSPoolAggregation(300, 9, reduce="mean")
    assert {key: value.shape for key, value in pool.named_parameters()} == {"weight": (300, 10)}
    for init, deviation in ("normal", 1), ("xavier", (2 / 310) ** 0.5):
        weight = FSPoolAggregation(300, 9, init=init).weight / deviation
        assert_close(torch.std_mean(weight), (torch.ones(()), torch.zeros(())), atol=0.06, rtol=0)
    assert pool.weight.abs().max() <= (6 / 310) ** 0.5
    assert repr(pool) == "FSPoolAggregation(300, num_pieces=9, reduce='mean')"


@pytest.mark.parametrize(
    ("options", "message"),
    [({"num_pieces": 0}, "num_pieces.*got 0"), ({"reduce": "max"}, "'max'.*'sum', 'mean'")],
)
def test_bad_settings(options, message):
    with pytest.raises(ValueError, match=message):
        FSPoolAggregation(4, **options)
