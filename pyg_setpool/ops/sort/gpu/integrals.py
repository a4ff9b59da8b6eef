"""The interval of the quantile function that a weighted value covers, and the integral over it.

``sort/weighted`` has the formula. Positions run from 0 to the number of bands, or under
``Rule.FOURIER`` to 1. ``table`` points to a strip of channels in the first row of ``[knots, C]``.
"""

import math
from typing import NamedTuple

import triton
import triton.language as tl
from triton.language import tensor

from pyg_setpool.ops.sort.rules import Rule
from pyg_setpool.ops.sort.weighted import curves

EXTREMES, FOURIER = tl.constexpr(int(Rule.EXTREMES)), tl.constexpr(int(Rule.FOURIER))
_SINE, _TERMS = tl.constexpr(curves.SINE), tl.constexpr(len(curves.SINE))
_PI, _EDGE_FACTOR = tl.constexpr(math.pi), tl.constexpr(curves.EDGE_FACTOR)
_MIN_FREQUENCY = tl.constexpr(curves.MIN_FREQUENCY)


class WeightSum(NamedTuple):
    """The total of some weights, and how many of them are positive."""

    mass: tensor
    positive: tensor


class Interval(NamedTuple):
    """The positions that a value covers, and the ``factor`` that it is multiplied by."""

    low: tensor
    high: tensor
    factor: tensor
    is_lowest: tensor  # of the values that have weight, under Rule.EXTREMES
    is_highest: tensor
    # The derivatives of the factor with respect to:
    d_end: tensor  # the weight up to its end
    d_shift: tensor  # the weight before it, which moves both ends
    d_mass: tensor  # the set's total weight
    d_frequency: tensor  # the logarithm of the frequency


@triton.jit
def value_interval(
    value: tensor,
    before: WeightSum,
    after: WeightSum,
    set_total: WeightSum,
    table: tensor,
    mask: tensor,
    channels: tensor,
    knots: tensor,
    rule: tensor,
) -> Interval:
    """Returns a value's ``Interval``, from the cumulative weights before and after it."""
    outer, bands = _count_bands(knots, rule)
    is_light = (set_total.mass < 1) & (rule == FOURIER)  # such a set is topped up with the value 0
    gap = tl.where(is_light & (value > 0), 1 - set_total.mass, 0)
    scale = tl.where(
        is_light, 1, bands / tl.where(set_total.mass > 0, set_total.mass, float("inf"))
    )
    low, high = (before.mass + gap) * scale, (after.mass + gap) * scale
    if rule == FOURIER:
        integral, low_slope, high_slope = _integrate_wave(low, high, table, mask)
    else:
        first_band = table + outer * channels
        integral, low_slope, high_slope = _integrate_bands(
            low, high, first_band, mask, channels, bands
        )

    counts = (after.positive > before.positive) & (rule == EXTREMES)
    is_lowest = counts & (after.positive == 1)
    is_highest = counts & (after.positive == set_total.positive)
    factor = integral + tl.load(table, is_lowest, 0)
    factor += tl.load(table + (knots - 1) * channels, is_highest, 0)

    # For an empty interval this must be exactly 0, which a fused multiply-add would not give.
    stretch = tl.where(high > low, high_slope * high - low_slope * low, 0)
    d_shift = scale * (high_slope - low_slope)
    d_mass = -tl.where(is_light, tl.where(value > 0, d_shift, 0), scale * stretch / bands)
    d_end, d_frequency = scale * high_slope, stretch - integral
    return Interval(low, high, factor, is_lowest, is_highest, d_end, d_shift, d_mass, d_frequency)


@triton.jit
def add_to_bands(
    sums: tensor,
    interval: Interval,
    term: tensor,
    mask: tensor,
    channels: tensor,
    knots: tensor,
    rule: tensor,
) -> None:
    """Adds ``term`` times each band's overlap with the interval to ``sums`` ``[knots, C]``."""
    outer, bands = _count_bands(knots, rule)
    first, last = _band_at(interval.low, bands), _band_at(interval.high, bands)
    for step in range(tl.max(last - first) + 1):
        overlap = _overlap(interval.low, interval.high, first + step)
        cell, changes = sums + (outer + first + step) * channels, mask & (first + step <= last)
        changes &= overlap > 0
        tl.store(cell, tl.load(cell, changes) + overlap * term, changes)


@triton.jit
def _integrate_bands(
    low: tensor, high: tensor, table: tensor, mask: tensor, channels: tensor, bands: tensor
) -> tuple[tensor, tensor, tensor]:
    """Returns the integral of the step function ``table``, and its values at the two ends."""
    first, last = _band_at(low, bands), _band_at(high, bands)
    at_low = tl.load(table + first * channels, mask, 0).to(tl.float64)
    integral, at_high = _overlap(low, high, first) * at_low, at_low
    for step in range(1, tl.max(last - first) + 1):
        inside = mask & (first + step <= last)
        entry = tl.load(table + (first + step) * channels, inside, 0).to(tl.float64)
        integral += _overlap(low, high, first + step) * entry
        at_high = tl.where(inside, entry, at_high)
    return integral, at_low, at_high


@triton.jit
def _integrate_wave(
    low: tensor, high: tensor, table: tensor, mask: tensor
) -> tuple[tensor, tensor, tensor]:
    """Returns the integral of ``2 cos(2 pi frequency t)``, and its values at the two ends."""
    frequency = tl.load(table, mask, 1).to(tl.float64)
    frequency = tl.where(frequency < _MIN_FREQUENCY, _MIN_FREQUENCY, frequency)
    low_turns, high_turns = frequency * low, frequency * high
    rise = tl.where(high > low, _sine(high_turns) - _sine(low_turns), 0)
    integral = rise / (frequency * tl.full((), _PI, tl.float64))
    return integral, 2 * _sine(low_turns + 0.25), 2 * _sine(high_turns + 0.25)


@triton.jit
def _count_bands(knots: tensor, rule: tensor) -> tuple[tensor, tensor]:
    """Returns the number of extra knots on each side of the bands, and the number of bands."""
    outer = (rule == EXTREMES).to(tl.int32)
    return outer, knots - 2 * outer


@triton.jit
def _band_at(position: tensor, bands: tensor) -> tensor:
    band = (position * tl.full((), _EDGE_FACTOR, tl.float64)).to(tl.int32)
    return tl.minimum(band.to(tl.uint32), bands.to(tl.uint32) - 1).to(tl.int32)


@triton.jit
def _overlap(low: tensor, high: tensor, band: tensor) -> tensor:
    edge = band.to(tl.float64)
    return tl.maximum(tl.minimum(high, edge + 1) - tl.maximum(low, edge), 0)


@triton.jit
def _sine(turns: tensor) -> tensor:
    """Returns ``sin(2 pi turns)``. ``tl.sin`` keeps an array in local memory for huge angles."""
    near = turns - tl.floor(turns + 0.5)
    near = tl.where(tl.abs(near) > 0.25, tl.where(near > 0, 0.5, -0.5) - near, near)
    square, total = near * near, tl.zeros(near.shape, tl.float64)
    for i in tl.static_range(_TERMS):
        total = total * square + tl.full((), _SINE[_TERMS - 1 - i], tl.float64)
    return total * near
