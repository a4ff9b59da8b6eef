"""The sort primitive: sorts each channel of each set, then weights the values by rank."""

from torch import Tensor

from pyg_setpool.ops.backend import choose_backend
from pyg_setpool.ops.precision import widen
from pyg_setpool.ops.sort import function, reference
from pyg_setpool.ops.sort.argsort import sorting_order
from pyg_setpool.ops.sort.rules import Rule
from pyg_setpool.segments import Segments

__all__ = ["Rule", "resample", "sort_pool", "sorting_order"]


def sort_pool(x: Tensor, segments: Segments, weight: Tensor, rule: Rule) -> Tensor:
    """``(resample(x) * weight).sum(-1)``, without building the resampled values.

    Takes ``x`` ``[N, *, C]`` and ``weight`` ``[C, knots]``. Returns ``[sets, *, C]`` in at least
    float32. Equal values rank in input order on every backend, so the gradients agree too.
    """
    rows = _as_rows(x)
    if weight.dtype != rows.dtype:
        weight = weight.to(rows.dtype)
    if x.dim() > 2:
        weight = weight.repeat(rows.size(1) // x.size(-1), 1)
    if (backend := choose_backend(x.device)) == "torch":
        out = reference.sort_pool(rows, segments, weight, rule)
    else:
        out = function.sort_pool(rows, segments, weight, rule, backend)
    return out if x.dim() == 2 else out.unflatten(1, x.shape[1:])


def resample(x: Tensor, segments: Segments, num_knots: int, rule: Rule) -> Tensor:
    """Spreads the sorted values of ``x`` ``[N, *, C]`` over knots: ``[sets, *, C, knots]``."""
    out = reference.resample(_as_rows(x), segments, num_knots, rule)
    return out.transpose(1, 2).unflatten(1, x.shape[1:])


def _as_rows(x: Tensor) -> Tensor:
    # Channels are sorted independently, so further axes are just more channels.
    return widen(x if x.dim() == 2 else x.flatten(1))
