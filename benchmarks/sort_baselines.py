"""FSPool and PSWE (linear quantiles) as a careful user would write them in plain torch.

Each takes its parameters from one of our operators. Sorts run along a contiguous axis, and are
stable so that equal values get the same gradients as ours.
"""

import functools
import math

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.utils import to_dense_batch

from pyg_setpool import FSPoolAggregation, PSWEAggregation


def grouped(x: Tensor, index: Tensor) -> tuple[Tensor, Tensor]:
    if (index[1:] >= index[:-1]).all():
        return x, index
    index, order = index.sort(stable=True)
    return x.index_select(0, order), index


def fspool_padded(pool: FSPoolAggregation, x: Tensor, index: Tensor, num_sets: int) -> Tensor:
    values, mask = _sort_padded(x, index, num_sets, descending=True)
    hats = _hats(mask.sum(1, keepdim=True), mask.size(1), pool.num_pieces)
    return (values @ hats * pool.weight).sum(2)


def fspool_by_set(pool: FSPoolAggregation, x: Tensor, index: Tensor, num_sets: int) -> Tensor:
    @functools.cache
    def weights(n: int) -> Tensor:
        return pool.weight @ _hats(index.new_tensor([n]), n, pool.num_pieces).T

    sets = _sort_by_set(x, index, num_sets, descending=True)
    return torch.stack([(values * weights(values.size(1))).sum(1) for values in sets])


def pswe_padded(pool: PSWEAggregation, x: Tensor, index: Tensor, num_sets: int) -> Tensor:
    values, mask = _sort_padded(_slices(pool, x), index, num_sets, descending=False)
    sizes = mask.sum(1)[:, None, None]
    left, right, share = _pieces(sizes, pool.num_ref_points)
    low, high = (values.gather(2, i.expand(-1, values.size(1), -1)) for i in (left, right))
    return _read_out(pool, low.lerp(high, share)) * (sizes[:, 0] > 0)


def pswe_by_set(pool: PSWEAggregation, x: Tensor, index: Tensor, num_sets: int) -> Tensor:
    pieces = functools.cache(lambda n: _pieces(index.new_tensor(n), pool.num_ref_points))

    def quantiles(values: Tensor) -> Tensor:
        if values.size(1) == 0:
            return values.new_zeros(pool.num_slices, pool.num_ref_points)
        left, right, share = pieces(values.size(1))
        low, high = (values.gather(1, i.expand(len(values), -1)) for i in (left, right))
        return low.lerp(high, share)

    sets = _sort_by_set(_slices(pool, x), index, num_sets, descending=False)
    filled = index.bincount(minlength=num_sets)[:, None] > 0
    return _read_out(pool, torch.stack([quantiles(values) for values in sets])) * filled


def _sort_padded(
    x: Tensor, index: Tensor, num_sets: int, descending: bool
) -> tuple[Tensor, Tensor]:
    """Returns the sorted values ``[sets, C, longest]``, padded with zeros, and the mask."""
    last = -math.inf if descending else math.inf
    dense, mask = to_dense_batch(*grouped(x, index), fill_value=last, batch_size=num_sets)
    values = dense.transpose(1, 2).contiguous().sort(descending=descending, stable=True).values
    return values if mask.all() else values.masked_fill(~mask[:, None], 0), mask


def _sort_by_set(x: Tensor, index: Tensor, num_sets: int, descending: bool) -> list[Tensor]:
    sets = grouped(x, index)[0].split(index.bincount(minlength=num_sets).tolist())
    return [rows.T.contiguous().sort(descending=descending, stable=True).values for rows in sets]


def _hats(sizes: Tensor, length: int, num_pieces: int) -> Tensor:
    """Returns each rank's share of each knot, ``[*, length, knots]``."""
    position = torch.arange(length, device=sizes.device) * num_pieces / (sizes - 1).clamp(min=1)
    knots = torch.arange(num_pieces + 1, device=sizes.device)
    return (1 - (position[..., None] - knots).abs()).clamp(min=0)


def _slices(pool: PSWEAggregation, x: Tensor) -> Tensor:
    return F.linear(x, pool.theta * pool.theta.norm(dim=1, keepdim=True).reciprocal())


def _pieces(sizes: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the two ranks that each quantile interpolates between, and the fraction."""
    level = torch.arange(1, count + 1, dtype=torch.float64, device=sizes.device)
    position = level * (sizes + 1) / (count + 1) - 1
    left = position.floor().long().minimum(sizes - 2).clamp(min=0)
    return left, left + (sizes > 1), (position - left).float()


def _read_out(pool: PSWEAggregation, quantiles: Tensor) -> Tensor:
    by_quantile = pool.weight.gather(1, pool.reference.argsort(dim=1, stable=True))
    return (pool.weight * pool.reference).sum(1) - (quantiles * by_quantile).sum(2)
