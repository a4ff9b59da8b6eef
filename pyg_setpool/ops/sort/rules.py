"""The rules that map the n sorted values of a set to a fixed number of knots.

A rule is a sparse ``[n, knots]`` matrix that depends only on n. Its entries are called taps, as in
a filter. Positions are compared as integers, so ranks are exact at any size and in any dtype.
"""

from enum import IntEnum
from typing import NamedTuple

import torch
from torch import Tensor

from pyg_setpool.segments import Segments


class Rule(IntEnum):
    FSPOOL = 0  # sorts descending; each rank is split between the two knots around it
    LINEAR = 1  # each knot interpolates linearly between the two ranks around it
    BARYCENTRIC = 2  # each knot is the mean of one band of the quantile function
    EXTREMES = 3  # barycentric, plus a first knot for the minimum and a last for the maximum
    FOURIER = 4  # the only knot is a frequency; has no taps, and always runs in weighted/

    @property
    def min_knots(self) -> int:
        return {Rule.FSPOOL: 2, Rule.EXTREMES: 3}.get(self, 1)


class Taps(NamedTuple):
    """Tap ``t`` adds ``coef[t]`` times sorted row ``row[t]`` to knot ``knot[t]`` of set
    ``index[t]``."""

    index: Tensor  # type: ignore[assignment]  # hides tuple.index
    row: Tensor
    knot: Tensor
    coef: Tensor


def make_taps(rule: Rule, segments: Segments, num_rows: int, knots: int, like: Tensor) -> Taps:
    """Returns the taps of all sets. Their number depends only on shapes, so some are 0.

    The taps of an empty set may refer to row ``num_rows``.
    """
    index, rank, knot, numerator, denominator = (
        torch.cat(groups) for groups in zip(*_RULES[rule](segments, num_rows, knots), strict=True)
    )
    coef = numerator.to(like.dtype) / denominator.clamp(min=1).to(like.dtype)
    return Taps(index, segments.ptr[index] + rank, knot, coef * (segments.sizes[index] > 0))


# The set, rank, knot, numerator and denominator of some taps.
_TapGroup = tuple[Tensor, Tensor, Tensor, Tensor, Tensor]


def _fspool(segments: Segments, num_rows: int, knots: int) -> list[_TapGroup]:
    index, rank = segments.index_and_position(num_rows)
    span = (segments.sizes[index] - 1).clamp(min=1)
    position = rank * (knots - 1)  # in knots, times span
    left = (position // span).clamp(max=knots - 2)
    past = position - left * span
    return [(index, rank, left, span - past, span), (index, rank, left + 1, past, span)]


def _linear(segments: Segments, num_rows: int, knots: int) -> list[_TapGroup]:
    index, knot, n = _every_knot(segments, knots)
    span = torch.full_like(n, knots + 1)
    position = (knot + 1) * (n + 1) - span  # in ranks, times span
    left = torch.minimum(position // span, n - 2).clamp(min=0)
    past = (position - left * span) * (n > 1)
    right = left + (n > 1)
    return [(index, left, knot, span - past, span), (index, right, knot, past, span)]


def _barycentric(segments: Segments, num_rows: int, knots: int) -> list[_TapGroup]:
    # On a line of length n * knots, rank j covers [j, j + 1] * knots and knot k covers
    # [k, k + 1] * n. Every overlap starts at the left end of a rank, or else of a knot.
    index, rank = segments.index_and_position(num_rows)
    n = segments.sizes[index]
    knot = rank * knots // n
    by_rank = (index, rank, knot, ((knot + 1) * n - rank * knots).clamp(max=knots), n)

    index, knot, n = _every_knot(segments, knots)
    by_knot = (index, knot * n // knots, knot, torch.minimum(-knot * n % knots, n), n)
    return [by_rank, by_knot]


def _extremes(segments: Segments, num_rows: int, knots: int) -> list[_TapGroup]:
    inner = _barycentric(segments, num_rows, knots - 2)
    groups = [(index, rank, knot + 1, *share) for index, rank, knot, *share in inner]
    index, zero, n = _every_knot(segments, 1)
    ends = (zero, zero), ((n - 1).clamp(min=0), zero + (knots - 1))
    return [*groups, *((index, rank, knot, n, n) for rank, knot in ends)]  # type: ignore[list-item]


def _every_knot(segments: Segments, knots: int) -> tuple[Tensor, Tensor, Tensor]:
    pair = torch.arange(segments.num_sets * knots, device=segments.ptr.device)
    index = pair // knots
    return index, pair % knots, segments.sizes[index]


_RULES = {
    Rule.FSPOOL: _fspool,
    Rule.LINEAR: _linear,
    Rule.BARYCENTRIC: _barycentric,
    Rule.EXTREMES: _extremes,
}
