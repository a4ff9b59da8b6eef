import pytest
import torch

from pyg_setpool import FSPoolAggregation, PSWEAggregation, use_backend
from tests import oracles
from tests.helpers import assert_near, make_sets, scramble, with_gradients

hypothesis = pytest.importorskip("hypothesis", reason="it comes with the [dev] extra")
st = hypothesis.strategies


@hypothesis.settings(derandomize=True, deadline=None, database=None, max_examples=40)
@hypothesis.given(
    sizes=st.lists(st.integers(0, 80), max_size=6),
    channels=st.integers(1, 35),
    knots=st.integers(1, 40),
    kind=st.sampled_from(["fspool", "linear", "barycentric"]),
)
def test_any_sizes_width_and_knots_follow_the_formula(sizes, channels, knots, kind):
    torch.manual_seed(0)
    if kind == "fspool":
        pool, formula = FSPoolAggregation(channels, knots), oracles.fspool
    else:
        pool, formula = PSWEAggregation(3, channels, knots, quantiles=kind), oracles.pswe
    pool, sizes = scramble(pool).double(), [*sizes, 2]
    x, index, _ = make_sets(sizes, channels if kind == "fspool" else 3, shuffle=True)
    expected = with_gradients(oracles.pool_sets(formula, pool, x, index, len(sizes)), x, pool)
    for backend in "torch", "numba":
        with use_backend(backend):
            assert_near(with_gradients(pool(x, index), x, pool), expected, 1e-10)
