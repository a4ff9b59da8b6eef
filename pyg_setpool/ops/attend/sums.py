"""The sufficient statistics of attention over a set, and how those of two chunks merge."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_setpool import _compat


class Activation(NamedTuple):
    log_weight: Callable[[Tensor], Tensor]  # from logits [N, heads, slots]
    divided: bool  # whether a slot's weights are divided by their sum over the set


ACTIVATIONS = {
    "softmax": Activation(lambda z: z, True),
    "sigmoid": Activation(F.logsigmoid, True),
    "slot-softmax": Activation(lambda z: z.log_softmax(-1), True),
    "slot-exp": Activation(lambda z: z - z.amax(-1, keepdim=True), True),
    "slot-sigmoid": Activation(lambda z: F.logsigmoid(z).log_softmax(-1), False),
}


class Sums(NamedTuple):
    """Sums over each set's elements, with the weights scaled by ``exp(-peak)``.

    ``peak`` is the largest log weight so far, so the largest weight is 1 and nothing overflows or
    vanishes. It cancels in ``mean``, and so has no gradient. Undivided sums have a peak of 0.
    """

    total: Tensor  # [sets, heads, slots, head width]: of weight times value
    norm: Tensor  # [sets, heads, slots]: of the weights
    peak: Tensor  # [sets, heads, slots]; -inf if no element has any weight

    def mean(self) -> Tensor:
        """Returns the weighted mean of the values, or zeros for an empty set."""
        return self.total * self.norm.masked_fill(self.norm == 0, 1).reciprocal()[..., None]

    def merge(self, other: "Sums") -> "Sums":
        """Returns the sums of the union of two chunks."""
        peak = torch.maximum(self.peak, other.peak)
        # Only a chunk without a peak is scaled up. The bound keeps its gradients finite.
        top, bound = finite_peak(peak), 0.8 * math.log(torch.finfo(peak.dtype).max)
        a, b = ((finite_peak(p) - top).clamp_max_(bound).exp_() for p in (self.peak, other.peak))
        # Under vmap, `other` may be batched while `self` is not, which rules out in-place addition.
        add = Tensor.addcmul if _compat.transforms_active() else Tensor.addcmul_
        total = add(self.total * a[..., None], other.total, b[..., None])
        return Sums(total, add(self.norm * a, other.norm, b), peak)


def has_few_queries(count: int, widths: tuple[int, ...], dtype: torch.dtype) -> bool:
    """Returns whether a GPU kernel can keep all queries and rows of these widths in registers."""
    row_bytes = max(widths) * dtype.itemsize
    padded = 2 if count <= 2 else 4 if count <= 4 else 8
    return 0 < count <= 8 and min(widths) > 0 and padded * row_bytes <= 32_768


def finite_peak(peak: Tensor) -> Tensor:
    """Returns the peak to subtract from the log weights, with 0 in place of -inf.

    Elements of weight 0 or logit -inf set no peak. Their sums still have a derivative, which stays
    unscaled.
    """
    return peak.masked_fill(peak == -math.inf, 0)
