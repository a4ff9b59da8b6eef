import math

import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_setpool._checks import check_count
from pyg_setpool.nn.base import SetPool
from pyg_setpool.nn.utils.settings import Settings
from pyg_setpool.ops.attend import Tiles, as_divisor, set_products, weighted_sums
from pyg_setpool.ops.precision import total_weight, upcast
from pyg_setpool.segments import (
    Segments,
    per_row,
    zero_empty,
)

_MIN_VARIANCE = 1e-6


class DiffEMAggregation(SetPool):
    """Differentiable expectation-maximisation (Kim, ICLR 2022).

    Each head fits a mixture of diagonal Gaussians to the set, by a few steps of EM from a learned
    prior ``(m, V)`` of strength ``tau``. With responsibilities ``q[i, j]`` and
    ``n[j] = sum_i q[i, j]``:

        pi[j]  = (n[j] + tau) / (n + p tau)
        mu[j]  = (sum_i q[i, j] x[i] + tau m[j]) / (n[j] + tau)
        var[j] = (sum_i q[i, j] x[i]^2 + tau (V[j] + m[j]^2)) / (n[j] + tau) - mu[j]^2

    A row holds ``pi, mu, var`` of one head after another, and then the softmax of the
    heads' log-likelihoods. An element's ``weight`` multiplies its ``q`` and its log-likelihood, and
    ``n`` is then the total weight. An empty set gives zeros. To stream, make this the
    ``slot_encoder`` of ``UMBCAggregation``.

    Args:
        channels: The width of the input, or ``-1`` to take it from the first input. Every head sees
            all of it.
        num_components: ``p``, the number of Gaussians per head.
        heads: The number of mixtures.
        num_steps: The number of EM steps.
        tau: The weight of the prior, in elements.

    Shapes:
        - **input:** ``x`` ``[*, N, channels]``, with ``index`` ``[N]`` or ``ptr`` ``[sets + 1]``
        - **output:** ``[*, sets, heads * (num_components * (2 * channels + 1) + 1)]``

    Examples:
        >>> pool = DiffEMAggregation(8, num_components=2)
        >>> pool(torch.randn(5, 8), torch.tensor([0, 0, 1, 1, 1])).shape
        torch.Size([2, 35])
    """

    _width_preserving_options = None

    def __init__(
        self,
        channels: int,
        num_components: int = 4,
        *,
        heads: int = 1,
        num_steps: int = 3,
        tau: float = 1.0,
    ) -> None:
        super().__init__()
        self.num_components = check_count("num_components", num_components)
        self.heads = check_count("heads", heads)
        self.num_steps = check_count("num_steps", num_steps)
        if not (isinstance(tau, int | float) and 0 < tau < math.inf):
            raise ValueError(
                f"Expected 'tau' to be a positive number, got {tau!r}. For a weak prior pass 1e-3"
            )
        self.tau = tau
        self._set_width("channels", channels)

    def _build(self, channels: int) -> None:
        self.channels = channels
        self.out_channels = self.heads * (self.num_components * (2 * self.channels + 1) + 1)

        shape = self.heads, self.num_components, self.channels
        self.prior_mean = torch.nn.Parameter(torch.empty(shape))
        self.prior_rho = torch.nn.Parameter(torch.empty(shape))  # V = softplus(prior_rho)
        self.reset_parameters()

    def _init_parameters(self) -> None:
        torch.nn.init.normal_(self.prior_mean, std=0.1)
        torch.nn.init.constant_(self.prior_rho, math.log(math.e - 1))

    def _forward(self, x: Tensor, sets: Segments) -> Tensor:
        mass = total_weight(sets)
        return zero_empty(self._fit(upcast(x), sets.weight, mass, Tiles(sets, x.size(0))), mass)

    def _fit(self, x: Tensor, weight: Tensor | None, n: Tensor, tiles: Tiles) -> Tensor:
        def weighted(rows: Tensor) -> Tensor:
            return rows if weight is None else rows * per_row(weight, rows)

        # Moments about the origin cancel in float32. The result is the same about any centre.
        ones, n = x.new_ones(x.size(0), 1, 1), n[:, None, None]
        centre = (tiles.sum(weighted(x.detach()[:, None])) / as_divisor(n)).detach()[:, None]
        x = tiles.subtract(x[:, None], centre[:, 0])
        powers = torch.cat([ones, x, x.square()], 2)  # [N, 1, 1 + 2 C]

        tau, p = self.tau, self.num_components
        m = self.prior_mean.to(x.dtype) - centre  # [sets, heads, p, C]
        prior_var = F.softplus(self.prior_rho.to(x.dtype))
        pi, mu, var = m.new_full(m.shape[:3], 1 / p), m, prior_var.expand_as(m)
        for _ in range(self.num_steps):
            log_joint = self._log_joint(powers, pi, mu, var, tiles, relative=True)
            q = weighted(log_joint.softmax(2).flatten(1)[:, None])
            moments = weighted_sums(q, powers, tiles).squeeze(1).unflatten(1, (self.heads, p))
            mass, first, second = moments.split([1, self.channels, self.channels], 3)
            pi = (mass.squeeze(3) + tau) / (n + p * tau)
            mu = (first + tau * m) / (mass + tau)
            # The formula's terms, regrouped so that a prior far from the set does not cancel.
            spread = second - 2 * mu * first + mass * mu.square()
            var = (spread + tau * (prior_var + (m - mu).square())) / (mass + tau)
            var = var.clamp(min=_MIN_VARIANCE)

        head_weights = pi.new_ones(pi.size(0), 1)
        if self.heads > 1:
            log_joint = self._log_joint(powers, pi, mu, var, tiles, relative=False)
            likelihood = log_joint.logsumexp(2)
            # Softmax needs only differences, which a sum of large log-likelihoods would lose.
            centred = likelihood - likelihood.detach().mean(1, keepdim=True)
            head_weights = tiles.sum(weighted(centred)).softmax(1)
        mixtures = torch.cat([pi, (mu + centre).flatten(2), var.flatten(2)], 2)
        return torch.cat([mixtures.flatten(1), head_weights], 1)

    def _log_joint(
        self, powers: Tensor, pi: Tensor, mu: Tensor, var: Tensor, tiles: Tiles, relative: bool
    ) -> Tensor:
        """log(pi N(x; mu, var)) up to a constant, ``[N, heads, p]``: linear in 1, x and x^2."""
        slope, curvature = mu / var, -0.5 / var
        if relative:  # far out, the term that the components share would swamp their differences
            curvature = curvature - curvature.detach().amax(2, keepdim=True)
        constant = pi.log()[..., None] - 0.5 * (var.log() + mu * slope).sum(3, keepdim=True)
        coefficients = torch.cat([constant, slope, curvature], 3).flatten(1, 2)[:, None]
        return set_products(powers, coefficients, tiles).squeeze(1).unflatten(1, pi.shape[1:])

    def _settings(self) -> Settings:
        return {"num_steps": self.num_steps, "tau": float(self.tau)}

    def extra_repr(self) -> str:
        return (
            f"num_components={self.num_components}, heads={self.heads}, "
            f"num_steps={self.num_steps}, tau={self.tau}"
        )
