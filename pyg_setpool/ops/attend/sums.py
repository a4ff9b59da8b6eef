"""What attention keeps of a set, and how two parts of a set combine."""

from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor


class Activation(NamedTuple):
    log_weight: Callable[[Tensor], Tensor]  # from logits [N, heads, slots]
    divided: bool  # by the sum of a slot's weights over the set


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
    peak: Tensor  # [sets, heads, slots]; -inf for an empty set

    def mean(self) -> Tensor:
        """The weighted mean of the values; zeros for an empty set."""
        return self.total * self.norm.masked_fill(self.norm == 0, 1).reciprocal()[..., None]

    def merge(self, other: "Sums") -> "Sums":
        peak = torch.maximum(self.peak, other.peak)
        finite = peak.clamp(min=torch.finfo(peak.dtype).min)  # two empty parts make no NaN
        a, b = (self.peak - finite).exp_(), (other.peak - finite).exp_()
        total = (self.total * a[..., None]).addcmul_(other.total, b[..., None])
        return Sums(total, (self.norm * a).addcmul_(other.norm, b), peak)
