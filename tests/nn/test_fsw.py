import pytest
import torch
from torch.testing import assert_close

from pyg_setpool import FSWAggregation
from tests import oracles
from tests.helpers import assert_near, make_sets, with_gradients

pytestmark = pytest.mark.usefixtures("backend")


@pytest.mark.parametrize("weights", ["none", "heavy", "light"])
def test_values_and_gradients_are_those_of_fswlib(weights):
    fswlib = pytest.importorskip("fswlib")
    learn = {"learnable_slices": True, "learnable_frequencies": True}
    options = {"frequency_init": "even", "enable_bias": False, "dtype": torch.float64}
    theirs = fswlib.FSWEmbedding(3, 12, device="cpu", **options, **learn)
    pool = FSWAggregation(3, 12).double()
    pool.reset_parameters()
    assert_close(pool.frequency, theirs.frequencies)
    pool.theta.data = theirs.slice_vectors.detach().clone()

    x, index, _ = make_sets([1, 2, 9, 40], 3, shuffle=True)
    weight = torch.rand(len(x), dtype=torch.float64)
    weight = {"none": weight * 0 + 1, "heavy": weight + 1, "light": weight / 15}[weights]
    weight.requires_grad_()
    expected = torch.stack([theirs(x[index == s], weight[index == s]) for s in range(4)])
    out = pool(x, index, weight=None if weights == "none" else weight)
    inputs, mix = [x] if weights == "none" else [x, weight], torch.randn_like(out)
    found = torch.autograd.grad(out, [*inputs, pool.frequency], mix)
    wanted = torch.autograd.grad(expected, [*inputs, theirs.frequencies], mix)
    assert_near([out.detach(), *found], [expected.detach(), *wanted], 1e-10)


def test_distances_estimate_the_sliced_wasserstein_distance():
    ot = pytest.importorskip("ot")
    a, b = torch.randn(30, 3).double(), 2 * torch.randn(47, 3).double() + 1
    pool = FSWAggregation(3, 4000).double()
    expected = ot.sliced_wasserstein_distance(a.numpy(), b.numpy(), n_projections=1000, seed=0)
    assert (pool(a) - pool(b)).square().mean().sqrt().item() == pytest.approx(expected, rel=0.05)


def test_frequency_zero_is_twice_the_mean_and_no_frequency_is_negative():
    pool, (x, index, _) = FSWAggregation(2).double(), make_sets([5], 2)
    pool.theta.data, pool.frequency.data = torch.eye(2).double(), torch.tensor([0, 1.5]).double()
    out, _, _, of_frequency = with_gradients(pool(x, index), x, pool)
    assert_close(out[0, 0], 2 * x[:, 0].mean())
    assert of_frequency.isfinite().all()
    assert_close(torch.autograd.grad(pool(x, index)[0, 0], pool.frequency)[0][0], out[0, 0])
    pool.frequency.data.neg_()
    assert_close(pool(x, index), out)


def test_high_frequencies_stay_accurate_in_float32():
    pool, x = FSWAggregation(1, 256), torch.randn(2000, 1) + 5
    assert_close(pool(x)[0].double(), oracles.fsw(pool, x.double()), rtol=0, atol=3e-4)


def test_the_output_goes_to_zero_with_the_total_weight():
    pool, x = FSWAggregation(3).double(), torch.randn(4, 3).double()
    slight, slighter = (pool(x, weight=x.new_full((4,), w)) for w in (1e-6, 1e-9))
    assert_close(slight, 1000 * slighter, rtol=1e-3, atol=0)
    assert 0 < slight.abs().max() < 1e-3


def test_it_starts_with_unit_directions_and_can_be_frozen():
    pool = FSWAggregation(3, 7, freeze=True)
    assert_close(pool.theta.norm(dim=1), torch.ones(7))
    assert not any(parameter.requires_grad for parameter in pool.parameters())
    assert pool(torch.randn(4, 3, requires_grad=True)).requires_grad
