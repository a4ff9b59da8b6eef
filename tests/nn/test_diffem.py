import pytest
import torch
from torch.testing import assert_close

from pyg_setpool import DiffEMAggregation
from tests import oracles
from tests.helpers import assert_near


def test_with_a_weak_prior_it_is_scikit_learns_em():
    from sklearn.mixture import GaussianMixture

    pool = DiffEMAggregation(3, 2, num_steps=4, tau=1e-10).double().requires_grad_(False)
    x = torch.randn(200, 3).double() + 2 * torch.randint(2, (200, 1))
    start = {"weights_init": [0.5, 0.5], "means_init": pool.prior_mean[0].numpy()}
    start["precisions_init"] = torch.ones(2, 3).double().numpy()
    mixture = GaussianMixture(2, covariance_type="diag", max_iter=4, tol=0, reg_covar=0, **start)
    with pytest.warns(UserWarning, match="converge"):
        mixture.fit(x.numpy())
    expected = [*mixture.weights_, *mixture.means_.flat, *mixture.covariances_.flat, 1]
    assert pool(x)[0].tolist() == pytest.approx(expected, rel=1e-5)


def test_variances_far_from_the_origin_survive_float32():
    pool, x = DiffEMAggregation(2, 1, tau=1e-9), 1000 + 0.1 * torch.randn(500, 2)
    assert_close(pool(x)[0].double(), oracles.diffem(pool, x.double()), rtol=1e-4, atol=0)


def test_variances_have_a_floor():
    out = DiffEMAggregation(2, 1, tau=1e-9)(torch.ones(50, 2))
    assert out[0].tolist() == pytest.approx([1, 1, 1, 1e-6, 1e-6, 1], rel=1e-5)


@pytest.mark.parametrize(
    "options", [{"tau": 0}, {"tau": float("nan")}, {"num_steps": 0}, {"heads": 0}]
)
def test_bad_settings(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        DiffEMAggregation(4, **options)


def test_large_inputs_in_float32_in_any_order():
    pool, x = DiffEMAggregation(16).requires_grad_(False), 1e4 * torch.randn(300, 16)
    means = slice(4, 68)
    expected = oracles.diffem(pool, x.double())[means]
    assert_near([pool(x)[0, means], pool(x.flip(0))[0, means]], [expected] * 2, 1e-4)
