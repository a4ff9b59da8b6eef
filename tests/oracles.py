"""Each operator on one set, in float64, written from its formula. They use no code of ours."""

import math
from fractions import Fraction

import torch


def pool_sets(formula, pool, x, index, num_sets):
    """Applies ``formula(pool, rows)`` to each set in turn. An empty set gives zeros."""
    x = x.double()
    zeros = formula(pool, x.new_zeros(1, x.size(1))).detach() * 0
    sets = [x[index == s] for s in range(num_sets)]
    return torch.stack([formula(pool, rows) if len(rows) else zeros for rows in sets])


def fspool(pool, x):
    n = len(x)
    values = x.sort(dim=0, descending=True, stable=True).values
    place = torch.arange(n, dtype=torch.float64) / max(n - 1, 1)
    knots = torch.arange(pool.num_pieces + 1)
    hats = (1 - (place[:, None] * pool.num_pieces - knots).abs()).clamp(min=0)
    y = (hats @ pool.weight.double().T * values).sum(0)
    return y / n if pool.reduction == "mean" else y


def linear_quantiles(values, count):
    n = len(values)
    if n == 1:
        return values.expand(count, -1)
    quantiles = []
    for m in range(1, count + 1):
        level = Fraction(m, count + 1)
        i = min(max(math.floor(level * (n + 1)), 1), n - 1)  # the piece from value i to i + 1
        slope = (values[i] - values[i - 1]) * (n + 1)
        quantiles.append(values[i - 1] + slope * float(level - Fraction(i, n + 1)))
    return torch.stack(quantiles)


def barycentric_quantiles(values, count):
    # With each value repeated, the step function has n * count equal steps: n to a band.
    return values.repeat_interleave(count, dim=0).view(count, len(values), -1).mean(1)


def pswe_embedding(pool, x):
    if pool.slicer is None:
        theta = pool.theta.double()
        z = x @ (theta / theta.norm(dim=1, keepdim=True)).T
    else:
        weights = {name: p.double() for name, p in pool.slicer.named_parameters()}
        z = torch.func.functional_call(pool.slicer, weights, x)
    rule = linear_quantiles if pool.quantiles == "linear" else barycentric_quantiles
    q = rule(z.sort(dim=0, stable=True).values, pool.num_ref_points).T
    r = pool.reference.double()
    below = r[:, None, :] < r[:, :, None]
    equal_and_earlier = (r[:, None, :] == r[:, :, None]).tril(-1)
    return r - q.gather(1, (below | equal_and_earlier).sum(2))


def pswe(pool, x):
    return (pool.weight.double() * pswe_embedding(pool, x)).sum(1)
