"""A state_dict gives the outputs that it gave when it was saved, or is refused."""

import copy
import inspect
import io

import pytest
import torch
from torch import nn
from torch.optim.swa_utils import AveragedModel
from torch.testing import assert_close
from torch_geometric.nn import MaxAggregation

import pyg_setpool as sp
from tests.contract.operators import CHANNELS, MODULES, POOLS
from tests.helpers import make_sets, scramble

safetensors = pytest.importorskip("safetensors.torch")

# A value other than the default, where `other_value` cannot make one up.
OTHER = {
    "num_slices": 3,
    "hidden_channels": 8,
    "heads": 2,
    "quantiles": "linear",
    "slicer": nn.Tanh(),
    "activation": "sigmoid",
    "slot_type": "deterministic",
    "slot_dropout": 0.5,
    "slot_encoder": MaxAggregation(),
    "reduce": {"FSPool": "mean", "SSE": "sum"},
    "readout": {"PMA": "mean", "SSE": "max"},
    "init": {"LearnedQuantile": "max", "FSPool": "normal"}
    | dict.fromkeys(["PSWE", "StreamingPSWE"], "identity"),
}
HARMLESS = "init", "freeze", "slot_dropout"  # which do not change the output in eval mode
ARGUMENTS = [
    pytest.param(cls, key, id=f"{cls.__name__}-{key}")
    for cls in (*POOLS.values(), sp.SAB, sp.ISAB)
    for key in list(inspect.signature(cls).parameters)[1:]
]
X, INDEX, _ = make_sets([3, 40], CHANNELS, torch.float32)


def other_value(cls, key):
    default = inspect.signature(cls).parameters[key].default
    if key in OTHER:
        value = OTHER[key]
        return value[cls.__name__.removesuffix("Aggregation")] if type(value) is dict else value
    assert isinstance(default, int | float), f"Add a value for {key!r} to OTHER"
    return not default if isinstance(default, bool) else default + 1


@pytest.mark.parametrize(("cls", "key"), ARGUMENTS)
@pytest.mark.parametrize("direction", [1, -1])
def test_every_argument_is_refused_or_harmless(cls, key, direction):
    value = other_value(cls, key)
    saved, loading = [cls(CHANNELS), cls(CHANNELS, **{key: value})][::direction]
    state = scramble(saved).state_dict()
    if key in HARMLESS:
        loading.load_state_dict(state)
        assert_close(loading.eval()(X, INDEX), saved.eval()(X, INDEX))
    else:
        with pytest.raises(RuntimeError, match=rf"with {key}=.*has {key}=|size mismatch"):
            loading.load_state_dict(state, strict=False)


def through_torch(model):
    torch.save(model.state_dict(), file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


def averaged(model):
    average = AveragedModel(model, use_buffers=True)
    for _ in range(3):
        average.update_parameters(model)
    return average.module.state_dict()


def moving_average(model):
    average = copy.deepcopy(model.state_dict())
    for decay in [0.9, 0.999, 0.9999] * 20:
        for key, value in model.state_dict().items():
            average[key].copy_(decay * average[key] + (1 - decay) * value)
    return average


ROUTES = {
    "moving average": moving_average,
    "weights_only": through_torch,
    "safetensors": lambda model: safetensors.load(safetensors.save(model.state_dict())),
    "half": lambda model: model.half().state_dict(),
    "each entry cast": lambda model: {k: v.bfloat16() for k, v in model.state_dict().items()},
    "model soup": lambda model: {k: sum([v] * 7) / 7 for k, v in model.state_dict().items()},
    "AveragedModel": averaged,
}


@pytest.mark.parametrize("route", ROUTES)
def test_the_settings_survive(route):
    state = ROUTES[route](nn.Sequential(sp.DiffEMAggregation(4, num_steps=2, tau=0.1)))
    nn.Sequential(sp.DiffEMAggregation(-1, num_steps=2, tau=0.1)).load_state_dict(state)
    other = nn.Sequential(sp.DiffEMAggregation(4, tau=0.1))
    before = copy.deepcopy(other.state_dict())
    with pytest.raises(RuntimeError, match=r"num_steps=2, but .* num_steps=3.*'0\._extra_state'"):
        other.load_state_dict(state)
    assert_close(other.state_dict(), before)

    state["0._extra_state"] = other[0].get_extra_state()  # as the message says
    other.load_state_dict(state)
    assert_close(other[0].prior_mean, state["0.prior_mean"].float())


@pytest.mark.parametrize("name", MODULES)
def test_it_is_built_on_the_meta_device_and_then_loaded_or_reset(name):
    trained, x = MODULES[name](), X.double()
    with torch.device("meta"):
        assigned, fresh = MODULES[name](), MODULES[name]()
    assigned.load_state_dict(trained.state_dict(), assign=True)
    assert_close(assigned(x, INDEX), trained(x, INDEX))
    for tensor in (*fresh.to_empty(device="cpu").parameters(), *fresh.buffers()):
        tensor.data.fill_(torch.nan)
    fresh.reset_parameters()
    assert fresh(x, INDEX).isfinite().all()


def test_settings_that_cannot_be_read_are_refused():
    pool = sp.FSPoolAggregation(4)
    later = 2 * torch.tensor(list(b'{"format": 2}')) + 1
    for entry, message in (torch.zeros(256), "altered"), (later, "Upgrade"):
        with pytest.raises(RuntimeError, match=message):
            pool.load_state_dict(pool.state_dict() | {"_extra_state": entry})


def without_settings(module):
    return {k: v for k, v in module.state_dict().items() if not k.endswith("_extra_state")}


def test_a_pswe_state_without_settings_is_linear_unless_a_rule_was_named():
    old = scramble(sp.PSWEAggregation(CHANNELS, quantiles="linear"))
    pool, named = sp.PSWEAggregation(-1), sp.PSWEAggregation(CHANNELS, quantiles="barycentric")
    with pytest.warns(UserWarning, match='quantiles="linear"'):
        pool.load_state_dict(without_settings(old))
    named.load_state_dict(without_settings(old))
    assert_close(pool(X, INDEX), old(X, INDEX))
    assert named.quantiles == "barycentric"

    resumed = sp.PSWEAggregation(CHANNELS)  # the same program loads what it has saved since
    resumed.load_state_dict(pool.state_dict())
    assert_close(resumed(X, INDEX), old(X, INDEX))
    with pytest.raises(RuntimeError, match=r"'linear', but .* quantiles='barycentric'"):
        named.load_state_dict(pool.state_dict())


@pytest.mark.filterwarnings("ignore:This PSWE now has")
@pytest.mark.parametrize("step", [1, -1])
def test_a_checkpoint_may_come_in_shards(step):
    saved = sp.PSWEAggregation(CHANNELS)
    for state, rule in (saved.state_dict(), "barycentric"), (without_settings(saved), "linear"):
        pool = sp.PSWEAggregation(CHANNELS)
        for key in list(state)[::step]:
            pool.load_state_dict({key: state[key]}, strict=False)
        assert pool.quantiles == rule


def test_a_copy_of_the_buffers_carries_the_calibration():
    pool, x = sp.StreamingPSWEAggregation(CHANNELS, num_bins=16), 50 + X
    average = AveragedModel(pool)
    for sample in x[:9], None:
        pool.calibrate(sample)
        average.update_parameters(pool)
        assert_close(average(x), pool(x))


def test_a_checkpoint_without_the_pool_leaves_it_alone():
    model = nn.Sequential(nn.Linear(2, 2), sp.PSWEAggregation(2), sp.StreamingPSWEAggregation(2))
    report = model.load_state_dict(model[:1].state_dict(), strict=False)
    assert "1.theta" in report.missing_keys
    assert model[1].quantiles == "barycentric"


def test_exponents_beyond_one_meant_one_in_a_state_without_settings():
    pool, x = sp.LearnedQuantileAggregation(4), torch.ones(9, 4)
    old = without_settings(pool) | {"exponent": torch.tensor([0.5, -0.5, 1.5, -7])}
    with pytest.warns(UserWarning, match="Exponents beyond 1"):
        pool.load_state_dict(old)
    assert_close(pool(x)[0], torch.tensor([3.0, 3, 9, 9]))
    pool.exponent.data.fill_(1.5)
    pool.load_state_dict(pool.state_dict())
    assert_close(pool(x)[0], torch.full((4,), 3.0))
