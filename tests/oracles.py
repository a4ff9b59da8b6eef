"""Each pool on one set, in float64, written from its formula. They use none of the package."""

import bisect
import math
import struct
from fractions import Fraction

import torch


def pool_sets(formula, pool, x, index, num_sets):
    """Applies ``formula(pool, rows)`` to each set in turn. An empty set gives zeros."""
    x = x.double()
    zeros = formula(pool, x.new_zeros(1, x.size(1))).detach() * 0
    sets = [x[index == s] for s in range(num_sets)]
    return torch.stack([formula(pool, rows) if len(rows) else zeros for rows in sets])


def sort_sets(x, index):
    sets = [(index == s).nonzero()[:, 0] for s in index.unique()]
    rows = torch.cat([rows[x[rows].argsort(dim=0, stable=True)] for rows in sets])
    return x.gather(0, rows), rows


def fspool(pool, x):
    n = len(x)
    values = x.sort(dim=0, descending=True, stable=True).values
    position = torch.arange(n, dtype=torch.float64) / max(n - 1, 1)
    knots = torch.arange(pool.num_pieces + 1)
    hats = (1 - (position[:, None] * pool.num_pieces - knots).abs()).clamp(min=0)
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
    # With each value repeated, the step function has n * count equal steps: n per band.
    return values.repeat_interleave(count, dim=0).view(count, len(values), -1).mean(1)


def slices(pool, x):
    theta = pool.theta.double()
    return x @ (theta / theta.norm(dim=1, keepdim=True)).T


def pswe_embedding(pool, x, weight=None):
    if pool.slicer is None:
        z = slices(pool, x)
    else:
        weights = {name: p.double() for name, p in pool.slicer.named_parameters()}
        z = torch.func.functional_call(pool.slicer, weights, x)
    if weight is not None:
        return _from_reference(pool, weighted_quantiles(z, weight, pool.num_ref_points).T)
    rule = linear_quantiles if pool.quantiles == "linear" else barycentric_quantiles
    q = rule(z.sort(dim=0, stable=True).values, pool.num_ref_points).T
    return _from_reference(pool, q)


def _from_reference(pool, q):
    r = pool.reference.double()
    below = r[:, None, :] < r[:, :, None]
    equal_and_earlier = (r[:, None, :] == r[:, :, None]).tril(-1)
    return r - q.gather(1, (below | equal_and_earlier).sum(2))


def pswe(pool, x, weight=None):
    return (pool.weight.double() * pswe_embedding(pool, x, weight)).sum(1)


def weighted_quantiles(values, weight, count):
    """``[count, channels]``, from the overlap of each sorted value's interval with each band."""
    values, low, high = _intervals(values, weight)
    edges = torch.arange(count + 1, dtype=torch.float64)[:, None, None] / count
    return count * (
        (high.clamp(edges[:-1], edges[1:]) - low.clamp(edges[:-1], edges[1:])) * values
    ).sum(1)


def _intervals(values, weight):
    values, order = values.sort(dim=0, stable=True)
    high = weight[order].cumsum(0) / weight.sum()
    return values, torch.cat([high[:1] * 0, high[:-1]]), high


def learned_quantile(pool, x, weight=None):
    if weight is None:
        size, q = (
            x.new_tensor(len(x)),
            barycentric_quantiles(x.sort(dim=0, stable=True).values, pool.num_bands),
        )
    else:
        size, q, x = weight.sum(), weighted_quantiles(x, weight, pool.num_bands), x[weight > 0]
    ends = x.sort(dim=0, stable=True).values
    mix = ((pool.weight.double()[:, 1:-1] + 1 / pool.num_bands) * q.T).sum(1)
    mix = mix + pool.weight.double()[:, -1] * ends[-1] + pool.weight.double()[:, 0] * ends[0]
    power = 1 - (pool.exponent.double() % 2 - 1).abs()
    return size.clamp(min=1) ** power * mix


def fsw(pool, x, weight=None):
    z, weight = slices(pool, x), x.new_ones(len(x)) if weight is None else weight
    if weight.sum() < 1:
        z, weight = (
            torch.cat([z, z.new_zeros(1, z.size(1))]),
            torch.cat([weight, 1 - weight.sum()[None]]),
        )
    values, low, high = _intervals(z, weight)
    xi = pool.frequency.double().abs()
    coefficients = ((math.tau * xi * high).sin() - (math.tau * xi * low).sin()) / (math.pi * xi)
    return (1 + xi) * (values * coefficients).sum(0)


def sketch_bins(pool, z):
    """For each value of one set, a number that it shares with the others in its bin."""
    if pool.scale.any():
        return _fixed_bins(pool, z)
    columns = [_adaptive_bins(values, pool.num_bins) for values in z.T.tolist()]
    return torch.tensor(columns).T


def _adaptive_bins(values, count):
    """Values share a bin if both roundings make them equal, each to at most half the bins."""

    def significant(level):
        return [(_bits(abs(value)) >> level) * (-1 if value < 0 else 1) for value in values]

    def multiples(level):
        return [int(Fraction(value) / Fraction(2) ** level) for value in values]

    def finest(rounding, levels):
        def fits(level):
            return len(set(rounding(level))) <= (count + 1) // 2

        return rounding(levels[bisect.bisect_left(levels, True, key=fits)])

    cells = zip(finest(significant, range(64)), finest(multiples, range(-1074, 1025)), strict=True)
    numbers = {}
    return [numbers.setdefault(cell, len(numbers)) for cell in cells]


def _bits(value):
    return int.from_bytes(struct.pack(">d", value), "big")


def _fixed_bins(pool, z):
    """Even in a logarithm that is linear between powers of two, over 13 octaves either way."""
    distance = 8 * (z.detach() - pool.centre.double()) / pool.scale.double()
    mantissa, exponent = (1 + distance.abs()).frexp()
    level = distance.sign() * (exponent + 2 * mantissa - 2)
    return ((1 + level / 13) / 2 * pool.num_bins).floor().clamp(0, pool.num_bins - 1).long()


def sketch_quantiles(pool, z):
    """``[slices, quantiles]``, with each value moved to the mean of its bin."""
    values = z.sort(dim=0).values
    bins = sketch_bins(pool, values)
    means = z.new_zeros(pool.num_bins, z.size(1))
    means = means.scatter_reduce(0, bins, values, "mean", include_self=False)
    return barycentric_quantiles(means.gather(0, bins), pool.num_ref_points).T


def streaming_pswe(pool, x):
    q = sketch_quantiles(pool, slices(pool, x))
    return (pool.weight.double() * _from_reference(pool, q)).sum(1)


def _linear(layer, x):
    return x @ layer.weight.double().T + (0 if layer.bias is None else layer.bias.double())


def _norm(layer, x):
    if isinstance(layer, torch.nn.Identity):
        return x
    if x.size(1) > 2:
        x = (x - x.mean(1, keepdim=True)) / (x.var(1, correction=0, keepdim=True) + 1e-5).sqrt()
    return x * layer.weight.double() + layer.bias.double()


def _by_head(heads, *matrices):
    return zip(*(matrix.chunk(heads, 1) for matrix in matrices), strict=True)


def _qkv(block, a, b):
    weights, biases = (
        p.double().chunk(3) for p in (block.attn.in_proj_weight, block.attn.in_proj_bias)
    )
    projected = (x @ w.T + bias for x, w, bias in zip((a, b, b), weights, biases, strict=True))
    return _by_head(block.heads, *projected)


def mab(block, a, b):
    heads = [attention_weights("softmax", q, k) @ v for q, k, v in _qkv(block, a, b)]
    h = _norm(block.layer_norm1, a + _linear(block.attn.out_proj, torch.cat(heads, 1)))
    return _norm(block.layer_norm2, h + _linear(block.lin, h).relu())


def pma(pool, x):
    out = mab(pool.mab, pool.seed[0].double(), _linear(pool.lin, x).relu())
    if pool.readout == "weighted":
        return (pool.weight.double() * out).sum(0)
    return out.flatten() if pool.readout == "concat" else out.mean(0)


def sab(layer, x):
    return mab(layer.mab, x, x)


def isab(layer, x):
    return mab(layer.mab2, x, mab(layer.mab1, layer.ind[0].double(), x))


def attention_weights(activation, q, k):
    """``[slots, elements]``, divided where the activation asks for it."""
    z = q @ k.T / math.sqrt(q.size(1))
    if activation == "softmax":
        return z.softmax(1)
    if activation == "slot-sigmoid":
        return z.sigmoid() / z.sigmoid().sum(0)
    a = {"sigmoid": z.sigmoid(), "slot-softmax": z.softmax(0), "slot-exp": (z - z.amax(0)).exp()}
    return a[activation] / a[activation].sum(1, keepdim=True)


def _slot_qkv(blocks, i, x, noise):
    """``noise`` is one standard normal draw for the slots of all blocks, or None."""
    block, slots = blocks[i], blocks[i].mu.double()
    if block.rho is not None:
        draws = (
            0 if noise is None else noise.split([b.mu.numel() for b in blocks])[i].view_as(slots)
        )
        slots = slots + block.rho.double().exp().log1p() * draws
    return _linear(block.query, _norm(block.norm, slots)), *_linear(block.key_value, x).chunk(2, 1)


def sse(pool, x, noise=None):
    for depth in range(len(pool.layers)):
        q, k, v = _slot_qkv(pool.layers, depth, x, noise)
        x = (
            attention_weights("slot-sigmoid", q, k)
            @ v
            / (len(x) if pool.reduction == "mean" else 1)
        )
    return x.flatten() if pool.readout == "concat" else x.amax(0)


def _umbc_heads(pool, x, noise=None):
    x = x if pool.embedder is None else _linear(pool.embedder, x).relu()
    blocks = range(pool.num_parallel)
    return [list(_by_head(pool.heads, *_slot_qkv(pool.blocks, i, x, noise))) for i in blocks]


def umbc_slots(pool, x, noise=None):
    def head(q, k, v):
        return attention_weights(pool.activation, q, k) @ v + (q if pool.residual else 0)

    blocks = [torch.cat([head(*qkv) for qkv in heads], 1) for heads in _umbc_heads(pool, x, noise)]
    h = _norm(pool.norm1, torch.cat(blocks))
    return _norm(pool.norm2, h + _linear(pool.lin, h).relu())


def umbc(pool, x, noise=None):
    slots, encoder = umbc_slots(pool, x, noise), pool.slot_encoder
    if encoder is None:
        return slots.mean(0)
    formulas = {"PSWEAggregation": pswe, "FSPoolAggregation": fspool, "DiffEMAggregation": diffem}
    return formulas[type(encoder).__name__](encoder, slots)


def attention(pool, x):
    """``[elements, heads, slots]``."""
    if hasattr(pool, "seed"):
        heads = _qkv(pool.mab, pool.seed[0].double(), _linear(pool.lin, x).relu())
        blocks, activation = [heads], "softmax"
    elif hasattr(pool, "layers"):
        blocks, activation = [[_slot_qkv(pool.layers, 0, x, None)]], "slot-sigmoid"
    else:
        blocks, activation = _umbc_heads(pool, x), pool.activation
    by_block = [[attention_weights(activation, q, k).T for q, k, _ in heads] for heads in blocks]
    return torch.cat([torch.stack(heads, 1) for heads in by_block], 2)


def gated_attention(pool, x):
    gate = _linear(pool.lin, x).tanh() * _linear(pool.gate, x).sigmoid()
    return (_linear(pool.score, gate).softmax(0).T @ x).flatten()


def diffem(pool, x):
    def log_joint(pi, mu, var):
        return pi.log() + torch.distributions.Normal(mu, var.sqrt()).log_prob(x[:, None]).sum(2)

    p, tau, parts, likelihoods = pool.num_components, pool.tau, [], []
    for m, rho in zip(pool.prior_mean.double(), pool.prior_rho.double(), strict=True):
        prior_var = rho.exp().log1p()
        pi, mu, var = torch.full((p,), 1 / p, dtype=torch.float64), m, prior_var
        for _ in range(pool.num_steps):
            q = log_joint(pi, mu, var).softmax(1)
            mass = q.sum(0)[:, None] + tau
            pi = mass[:, 0] / (len(x) + p * tau)
            mu = (q.T @ x + tau * m) / mass
            var = ((q.T @ x**2 + tau * (prior_var + m**2)) / mass - mu**2).clamp(min=1e-6)
        parts += [pi, mu.flatten(), var.flatten()]
        likelihoods.append(log_joint(pi, mu, var).logsumexp(1).sum())
    return torch.cat([*parts, torch.stack(likelihoods).softmax(0)])


@torch.no_grad()
def influence(function, x, step=1e-7):
    """Each element's share in ``function(x)``, by moving it a little towards the mean."""
    moves = []
    for i in range(len(x)):
        moved = x.clone()
        moved[i] += step * (x.mean(0) - x[i])
        moves.append((function(moved) - function(x)).norm())
    return torch.stack(moves) / sum(moves)
