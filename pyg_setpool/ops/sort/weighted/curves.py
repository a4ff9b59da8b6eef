"""The antiderivative ``F`` in the kernels' format. It is float64, so its differences are accurate.

Under the rules with bands, ``F(t) = intercept[k] + slope[k] t`` in band ``k``, and ``t`` runs from
0 to the number of bands. Under ``Rule.FOURIER``, ``F(t) = sin(2 pi xi t) / (pi xi)``, and ``t``
runs from 0 to 1.
"""

import math

import torch
from torch import Tensor

from pyg_setpool.ops.precision import compute_dtype
from pyg_setpool.ops.sort.rules import Rule

# sin(2 pi r) = r sum_i SINE[i] r^(2 i), to the last bit of a float64 for |r| <= 1/4.
SINE = tuple((-1) ** i * math.tau ** (2 * i + 1) / math.factorial(2 * i + 1) for i in range(11))
MIN_FREQUENCY = 1e-20  # F does not change below this, and dividing by it is safe
FLAT_FREQUENCY = 1e-9  # below this, dF/dfrequency is smaller than its rounding error
MIN_TILE_ROWS = 64  # the fewest rows per program on the GPU
EDGE_FACTOR = 1 + 2**-50  # moves a t that was rounded to just below a band's edge into that band


def frequency_backward(scaled: Tensor, frequency: Tensor) -> Tensor:
    """Returns the gradient of the frequency. The kernels return it times the frequency."""
    return (scaled / frequency).masked_fill(frequency < FLAT_FREQUENCY, 0)


def weight_sums_shape(num_rows: int, channels: int, ptr: Tensor) -> tuple[int, int, int]:
    """Returns the shape of what the GPU's forward pass saves: two sums per set and per span."""
    return 2 * (ptr.size(0) - 1) + num_rows // MIN_TILE_ROWS + 1, 2, channels


def check_operands(
    x: Tensor, table: Tensor, weight: Tensor, rule: int, dtypes: tuple[torch.dtype, ...]
) -> None:
    """Raises unless ``x`` ``[N, C]`` has one of the ``dtypes``, and the others match it."""
    if not (
        x.dtype in dtypes
        and compute_dtype(x.dtype) == table.dtype == weight.dtype
        and x.dim() == table.dim() == 2
        and (len(weight), len(table)) == x.shape
        and weight.dim() == 1
        and rule in (Rule.BARYCENTRIC, Rule.EXTREMES, Rule.FOURIER)
        and Rule(rule).min_knots <= table.size(1) <= (1 if rule == Rule.FOURIER else 2**25)
    ):
        shapes = ", ".join(f"{t.dtype} {list(t.shape)}" for t in (x, table, weight))
        raise ValueError(
            f"Expected x [N, C], a table [C, knots] and weights [N] of one dtype, got {shapes}. "
            f"Check the shapes of the parameters"
        )
