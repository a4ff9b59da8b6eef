"""Small calls without gradients use the current parameters, however those were changed."""

import copy

import pytest
import torch

from pyg_setpool import PMAAggregation, PSWEAggregation, UMBCAggregation, use_backend
from tests import oracles
from tests.helpers import assert_near, make_sets, scramble, with_gradients

WIDTH = 40
POOLS = {
    "pswe": (lambda: PSWEAggregation(WIDTH, num_ref_points=9), oracles.pswe),
    "pma": (lambda: PMAAggregation(WIDTH, 2, heads=4), oracles.pma),
    "umbc": (lambda: UMBCAggregation(WIDTH, num_slots=2).eval(), oracles.umbc),
}


def step(pool):
    pool(torch.randn(6, WIDTH)).square().sum().backward()
    torch.optim.Adam(pool.parameters(), 0.3).step()


def load(pool, **options):
    pool.load_state_dict(scramble(copy.deepcopy(pool)).state_dict(), **options)


def swap(pool):
    before = torch.__future__.get_swap_module_params_on_conversion()
    torch.__future__.set_swap_module_params_on_conversion(True)
    try:
        pool.to(torch.bfloat16).to(torch.float32)
    finally:
        torch.__future__.set_swap_module_params_on_conversion(before)


CHANGES = {
    "step": step,
    "load": load,
    "assign": lambda pool: load(pool, assign=True),
    "to": lambda pool: pool.to(torch.bfloat16).to(torch.float32),
    "swap": swap,
}


def check_inference(pool, formula, x, index, mode=torch.no_grad):
    with mode():
        out = pool(x, index, dim_size=3)
        expected = oracles.pool_sets(formula, copy.deepcopy(pool).double(), x.double(), index, 3)
    assert_near([out], [expected], 2e-5)
    return out


@pytest.fixture(params=POOLS)
def case(request):
    make, formula = POOLS[request.param]
    x, index, _ = make_sets([5, 0, 9], WIDTH, torch.float32, shuffle=True)
    return scramble(make()), formula, x, index


@pytest.mark.parametrize("change", CHANGES)
def test_the_result_follows_a_change_of_the_parameters(case, change):
    before = check_inference(*case)
    CHANGES[change](case[0])
    assert (check_inference(*case) - before).abs().max() > 2e-4 * before.abs().max()


def test_the_result_follows_a_write_through_data_to_any_parameter(case):
    for parameter in case[0].parameters():
        check_inference(*case)
        parameter.data.view(-1)[-1] -= 3
        check_inference(*case)


def test_inference_changes_neither_later_calls_nor_training(case):
    pool, formula, x, index = case
    first = check_inference(*case, mode=torch.inference_mode)
    check_inference(*case).zero_()
    assert check_inference(*case).equal(first)
    expected = with_gradients(oracles.pool_sets(formula, pool, x.double(), index, 3), x, pool)
    assert_near(with_gradients(pool(x, index), x, pool), expected, 1e-4, least=1)


@torch.no_grad()
@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_nan_and_infinity_stay_in_their_set(case, value):
    pool, _, x, index = case
    x[index.argmax()] = value
    with use_backend("torch"):
        expected = pool(x, index)
    out = pool(x, index)
    assert_near([out[:2]], [expected[:2]], 2e-5)
    assert not out[2].isfinite().any()
