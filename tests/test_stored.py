"""What users have stored keeps opening: the layouts of format 1 are spelt out here."""

import math

import pytest
import torch

import pyg_setpool
from pyg_setpool.streaming.state import State

BLOCK = ["key_value.weight", "mu", "norm.bias", "norm.weight", "query.weight", "rho"]
KEYS = {
    "DiffEMAggregation": ["prior_mean", "prior_rho"],
    "SSEAggregation": [f"layers.0.{key}" for key in BLOCK],
    "UMBCAggregation": [f"blocks.0.{key}" for key in [*BLOCK, "key_value.bias", "query.bias"]]
    + [f"{m}.{p}" for m in ("embedder", "lin", "norm1", "norm2") for p in ("bias", "weight")],
}
OPERATORS = {
    "PMAAggregation": "PMA(channels=4, seeds=1, heads=1)",
    "SSEAggregation": "SSE(channels=4, hidden=4, slots=[16], random)",
    "UMBCAggregation": "UMBC(channels=4, hidden=4, slots=[32], heads=4, softmax, random)",
}


@pytest.mark.parametrize("name", list(KEYS))
def test_state_dict_keys(name):
    assert sorted(getattr(pyg_setpool, name)(4).state_dict()) == sorted(KEYS[name])


@pytest.mark.parametrize("name", list(OPERATORS))
def test_the_operator_that_a_state_names(name):
    assert getattr(pyg_setpool, name)(4).init_state().operator == OPERATORS[name]


def test_a_stream_state_of_format_1():
    pool = pyg_setpool.SSEAggregation(1, num_slots=2, slot_type="deterministic")
    values = {"mu": [[1.0], [2]], "norm.weight": [3.0], "norm.bias": [4.0], "query.weight": [[5.0]]}
    values["key_value.weight"] = [[6.0], [7]]
    pool.layers[0].load_state_dict({key: torch.tensor(value) for key, value in values.items()})

    state = State.__new__(State)  # as unpickling does
    state.__setstate__(
        {
            "format_version": 1,
            "operator": "SSE(channels=1, hidden=1, slots=[2], deterministic)",
            "fingerprint": torch.arange(1.0, 8),
            "noise": torch.zeros(0),
            "count": torch.tensor([2, 0]),
            "total": torch.tensor([[[[7.0], [7]]], [[[0], [0]]]]),
            "norm": torch.tensor([[[1.0, 1]], [[0, 0]]]),
            "peak": torch.tensor([[[0.0, 0]], [[-math.inf] * 2]]),
        }
    )
    assert f"{State.__module__}.{State.__name__}" == "pyg_setpool.streaming.state.State"
    # Layer norm makes both slots of width 1 alike, so each gets half of 7 * 4.
    out = pool.finalize(pool.update(state, torch.tensor([[4.0]])))
    torch.testing.assert_close(out, torch.tensor([[7.0, 7], [0, 0]]))
