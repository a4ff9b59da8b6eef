"""``launch.py`` for weighted sets."""

import torch
from torch import Tensor

from pyg_setpool.ops.sort.gpu import weighted
from pyg_setpool.ops.sort.gpu.parts import Parts, channels_last, check_shape
from pyg_setpool.ops.sort.rules import Rule
from pyg_setpool.ops.sort.weighted.curves import check_operands, pull_frequency, tallies_shape


def integrate(
    table: Tensor,
    weight: Tensor,
    ptr: Tensor,
    values: Tensor,
    rows: Tensor,
    owner: Tensor,
    rule: int,
) -> tuple[Tensor, Tensor]:
    """The pooled values, and for the backward pass the sets' totals, then the pieces' starts."""
    check_operands(values.T, table, weight, rule)
    parts = Parts(values, ptr, owner, table.size(1), rule, sums_knots=True)  # as in backward
    inputs = channels_last(values), channels_last(rows), weight.contiguous(), channels_last(table)
    shape = tallies_shape(values.size(1), values.size(0), ptr)
    tallies = weight.new_zeros(shape, dtype=torch.float64)
    totals, starts = tallies[: parts.num_sets], tallies[parts.num_sets :]
    parts.start(weighted.sum_weights, *inputs[1:3], starts, with_rule=False)
    parts.scan_pieces(starts, totals)
    sums = values.new_empty(parts.num_pieces, parts.channels)
    parts.start(weighted.integrate_pieces, *inputs, starts, totals, sums)
    return parts.add_pieces(sums), tallies


def integrate_backward(
    grad: Tensor,
    table: Tensor,
    weight: Tensor,
    ptr: Tensor,
    values: Tensor,
    rows: Tensor,
    owner: Tensor,
    tallies: Tensor,
    rule: int,
    of_weight: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of ``x``, the table and, if ``of_weight``, the weights."""
    (channels, num_rows), knots = values.shape, table.size(1)
    parts = Parts(values, ptr, owner, knots, rule, sums_knots=True)
    check_shape(grad, (parts.num_sets, channels), values, "a gradient")
    rows, tallies = channels_last(rows), tallies.contiguous()
    inputs = (
        grad.contiguous(),
        channels_last(values),
        rows,
        weight.contiguous(),
        channels_last(table),
    )
    totals, starts = tallies[: parts.num_sets], tallies[parts.num_sets :]
    grad_x = grad.new_empty(num_rows, channels)
    sums = tallies.new_empty(parts.count, knots, channels)
    terms = tallies.new_empty(num_rows if of_weight else 0, channels)
    moves = tallies.new_empty(parts.num_pieces if of_weight else 0, 2, channels)
    outputs = grad_x, sums, terms, moves
    parts.start(weighted.integrate_backward, *inputs, starts, totals, *outputs, int(of_weight))

    grad_table = sums.mT.sum(0)
    if rule == Rule.FOURIER:
        grad_table = pull_frequency(grad_table, table)
    grad_weight = grad.new_empty(0)
    if of_weight:
        totals, by_channel = torch.empty_like(totals), torch.empty_like(grad_x)
        parts.scan_pieces(moves, totals)
        parts.start(weighted.finish_terms, terms, rows, moves, totals, by_channel, with_rule=False)
        grad_weight = by_channel.sum(1)
    return grad_x, grad_table.to(grad.dtype), grad_weight
