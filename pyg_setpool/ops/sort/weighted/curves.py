"""``F`` in the form that the kernels take, in float64, where its differences are accurate.

Under the rules with bands, ``F(t) = intercept[k] + slope[k] t`` in band ``k``, and ``t`` runs from
0 to the number of bands. Under ``Rule.FOURIER``, ``F(t) = sin(2 pi xi t) / (pi xi)``, and ``t``
runs from 0 to 1.
"""

import math

import torch
from torch import Tensor

from pyg_setpool.ops.sort.rules import Rule

# sin(2 pi r) = r sum_i SINE[i] r^(2 i), to the last bit of a float64 for |r| <= 1/4.
SINE = tuple((-1) ** i * math.tau ** (2 * i + 1) / math.factorial(2 * i + 1) for i in range(11))
LEAST_FREQUENCY = 1e-20  # F is the same below it, and it may be divided by
FLAT_FREQUENCY = 1e-9  # below it, F's derivative by the frequency is smaller than its rounding
FEWEST_PART_ROWS = 64  # that a program takes on the GPU
NUDGE = 1 + 2**-50  # takes a t that is an edge but for rounding to the band that starts there


def curves_of(table: Tensor, rule: int) -> Tensor:
    """``[C, bands, 2]``: each band's intercept and slope, or else the frequency twice."""
    if rule == Rule.FOURIER:
        return table.double().clamp(min=LEAST_FREQUENCY)[:, :, None].repeat(1, 1, 2)
    slope = (table[:, 1:-1] if rule == Rule.EXTREMES else table).double()
    after = torch.arange(1, slope.size(1) + 1, device=table.device)
    return torch.stack([slope.cumsum(1).addcmul_(slope, after, value=-1), slope], 2)


def pull_curves(grad: Tensor) -> Tensor:
    """The gradient of the bands' table from that of their ``curves_of``."""
    of_intercept, of_slope = grad.unbind(2)
    later = of_intercept.flip(1).cumsum(1).flip(1)
    after = torch.arange(1, grad.size(1) + 1, device=grad.device)
    return later.addcmul_(of_intercept, after, value=-1).add_(of_slope)


def pull_frequency(scaled: Tensor, frequency: Tensor) -> Tensor:
    """The gradient of the frequency from its product with the frequency, which kernels give."""
    return (scaled / frequency).masked_fill(frequency < FLAT_FREQUENCY, 0)


def tallies_shape(num_rows: int, channels: int, ptr: Tensor) -> tuple[int, int, int]:
    """Of what the GPU's forward pass keeps: two sums for each set, and for each of its pieces."""
    return 2 * (ptr.size(0) - 1) + num_rows // FEWEST_PART_ROWS + 1, 2, channels


def check_operands(
    x: Tensor, table: Tensor, weight: Tensor, rule: int, computed_in: torch.dtype | None = None
) -> None:
    """``x`` is ``[N, C]``. The others have its dtype, or the one that it is ``computed_in``."""
    if not (
        (computed_in or x.dtype) == table.dtype == weight.dtype
        and table.dtype in (torch.float32, torch.float64)
        and x.dim() == table.dim() == 2
        and (len(weight), len(table)) == x.shape
        and weight.dim() == 1
        and rule in (Rule.BARYCENTRIC, Rule.EXTREMES, Rule.FOURIER)
        and Rule(rule).least_knots <= table.size(1) <= (1 if rule == Rule.FOURIER else 2**25)
    ):
        shapes = ", ".join(f"{t.dtype} {list(t.shape)}" for t in (x, table, weight))
        raise ValueError(
            f"Expected x [N, C], a table [C, knots] and weights [N] of one dtype, got {shapes}. "
            f"Check the shapes of the parameters"
        )
