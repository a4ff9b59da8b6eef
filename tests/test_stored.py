"""What users have stored keeps opening: the layouts of format 1 are spelt out here."""

import math

import pytest
import torch

import pyg_setpool
from pyg_setpool.streaming.state import SketchState, State

BLOCK = ["key_value.weight", "mu", "norm.bias", "norm.weight", "query.weight", "rho"]
KEYS = {
    "DiffEMAggregation": ["prior_mean", "prior_rho"],
    "StreamingPSWEAggregation": ["centre", "reference", "scale", "theta", "weight"],
    "SSEAggregation": [f"layers.0.{key}" for key in BLOCK],
    "UMBCAggregation": [f"blocks.0.{key}" for key in [*BLOCK, "key_value.bias", "query.bias"]]
    + [f"{m}.{p}" for m in ("embedder", "lin", "norm1", "norm2") for p in ("bias", "weight")],
}
OPERATORS = {
    "PMAAggregation": "PMA(channels=4, seeds=1, heads=1)",
    "SSEAggregation": "SSE(channels=4, hidden=4, slots=[16], random)",
    "StreamingPSWEAggregation": "StreamingPSWE(channels=4, slices=4, bins=512)",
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


def test_a_sketch_state_of_format_1(backend):
    pool = pyg_setpool.StreamingPSWEAggregation(1, 1, 2, num_bins=6)
    values = {"theta": [[3.0]], "reference": [[0.0, 0]], "weight": [[1.0, 10]]}
    values |= {"centre": [1.0], "scale": [8.0]}
    pool.load_state_dict({key: torch.tensor(value) for key, value in values.items()})
    saved = {
        "format_version": 1,
        "operator": "StreamingPSWE(channels=1, slices=1, bins=6)",
        "fingerprint": torch.tensor([1.0, 8, 3]),
        "count": torch.tensor([8]),
        "total": torch.tensor([[[-425.0, -20, -19, 22, 447, 427]]]),
        "bin_count": torch.tensor([[[1, 1, 1, 2, 2, 1]]]),
    }
    # The edges lie at the centre, and 20 1/3 and 425 2/3 from it.
    x = torch.tensor([[-425.0, -20, -19, 1, 21, 22, 425, 427]]).T
    written = pool.update(pool.init_state(), x).__getstate__()
    assert written.pop("operator") == saved["operator"]
    torch.testing.assert_close(written, {k: v for k, v in saved.items() if k != "operator"})

    state = SketchState.__new__(SketchState)
    state.__setstate__(saved)
    assert SketchState.__module__ == "pyg_setpool.streaming.state"
    assert pool.finalize(state).item() == -(-453 + 10 * 885) / 4
    with pytest.raises(ValueError, match=r"got format 2\. Upgrade"):
        state.__setstate__(saved | {"format_version": 2})
