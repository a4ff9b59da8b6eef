"""Built from its width alone, a pool sees its whole input and keeps learning."""

import pytest
import torch
from torch.testing import assert_close
from torch_geometric.nn import SchNet
from torch_geometric.nn.aggr.utils import PoolingByMultiheadAttention

import pyg_setpool as sp
from tests.contract.operators import POOLS
from tests.helpers import make_sets

pytestmark = pytest.mark.usefixtures("backend")

# These see each channel's own distribution, or start as the mean, by definition.
FEATUREWISE = "learned_quantile", "fspool"
REFUSING_ONE_CHANNEL = "pma", "umbc"


@pytest.fixture(params=list(POOLS))
def name(request):
    return request.param


def build(name, channels):
    options = {"heads": 1} if name == "umbc" and channels % 4 else {}
    return POOLS[name](channels, **options).double().eval()


def test_every_element_of_a_large_set_counts(name):
    pool, (x, _, _) = build(name, 32), make_sets([1000], 32)
    out = pool(x)
    assert torch.autograd.grad(out, x, torch.randn_like(out))[0].any(1).all()
    raised = x.detach().sort(0).values
    before = pool(raised)
    raised[-25:] += 1000
    assert (pool(raised) - before).norm() > 1e-3 * before.norm()


@pytest.mark.parametrize("channels", [2, 8])
def test_sets_with_the_same_marginals_differ(name, channels):
    t = torch.linspace(-3, 3, 64, dtype=torch.float64)[:, None]
    rising, falling = t.expand(-1, channels), t * (-1) ** torch.arange(channels)
    pool = build(name, channels)
    difference = (pool(rising) - pool(falling)).norm()
    if name in FEATUREWISE:
        assert difference < 1e-9
    else:
        assert difference > 1e-3, "If the pool sees each channel alone, add it to FEATUREWISE"
    if hasattr(pool, "embed"):
        assert (pool.embed(rising) - pool.embed(falling)).square().mean().sqrt() > 0.05


@pytest.mark.parametrize("scale", [0, 3])
def test_every_parameter_has_a_gradient_far_from_its_start_too(name, scale):
    pool, (x, index, _) = build(name, 8).train(), make_sets([5, 40, 12], 8)
    for parameter in pool.parameters():
        parameter.data.add_(torch.randn_like(parameter), alpha=scale)
    out = pool(x, index)
    out.backward(torch.randn_like(out))
    for key, parameter in pool.named_parameters():
        per_channel = key in ("exponent", "frequency")
        assert parameter.grad.all() if per_channel else parameter.grad.any(), key


@pytest.mark.parametrize("channels", [1, 2])
def test_few_channels_give_distinct_outputs_or_an_error(name, channels):
    if channels == 1 and name in REFUSING_ONE_CHANNEL:
        with pytest.raises(ValueError, match=r"gives a constant.*layer_norm=False"):
            POOLS[name](1)
        return
    pool, (x, index, _) = build(name, channels), make_sets([6] * 20, channels)
    for key, parameter in pool.named_parameters():
        if key in ("lin.bias", "embedder.bias"):  # so few ReLUs may all start switched off
            parameter.data.fill_(1)
    out = pool(x, index)
    assert len(out.round(decimals=6).unique(dim=0)) == 20
    out.backward(torch.randn_like(out))
    slots = [p for key, p in pool.named_parameters() if key.endswith(".mu")]
    assert all(p.grad.abs().max() > 1e-6 for p in slots)


@pytest.mark.parametrize("name", REFUSING_ONE_CHANNEL)
def test_the_error_for_one_channel_reaches_a_model_and_its_remedy_works(name):
    sp.register()
    model = SchNet(8, 8, 1, 5, readout=name, interaction_graph=lambda *_: (edges, torch.ones(2)))
    edges, inputs = torch.tensor([[0, 1], [1, 0]]), (torch.tensor([1, 6]), torch.randn(2, 3))
    with pytest.raises(ValueError, match="layer_norm=False"):
        model(*inputs)
    assert POOLS[name](1, heads=1, layer_norm=False)(torch.randn(3, 1)).shape == (1, 1)


@pytest.mark.parametrize("layer", [sp.SAB, sp.ISAB])
def test_set_layers_refuse_to_normalise_one_channel(layer):
    with pytest.raises(ValueError, match="layer_norm=False"):
        layer(1)


def test_weights_that_were_trained_with_two_normalised_channels_keep_their_meaning():
    theirs, x = PoolingByMultiheadAttention(2), torch.randn(9, 2)
    ours, again = sp.PMAAggregation.from_pyg(theirs), sp.PMAAggregation(-1)
    again.load_state_dict(ours.state_dict())
    for pool in ours, again:
        assert_close(pool(x), theirs(x[None])[0])
