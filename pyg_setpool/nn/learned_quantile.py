import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_setpool._checks import check_choice, check_count
from pyg_setpool.migrations import state_dicts
from pyg_setpool.nn.base import SortingPool
from pyg_setpool.ops.sort import Rule, sort_pool
from pyg_setpool.segments import Segments


class LearnedQuantileAggregation(SortingPool):
    """A learned mix of each channel's quantiles, which starts as the mean, the sum or the max.

        y[c] = max(n, 1)^a[c] (sum_m b[c, m] q[c, m] + h[c] max[c] + l[c] min[c])

    ``q[c]`` are the means of channel ``c`` over ``M`` bands of equal mass, and ``n`` is the size of
    the set. So each channel can become the sum (``a = 1``), the maximum, the minimum, the range or
    a trimmed mean. There is no matrix product. An empty set gives zeros.

    A row of the parameter ``weight`` holds ``l``, then ``b - 1 / M`` from the lowest band up, then
    ``h``. ``a`` is the distance from the parameter ``exponent`` to the nearest even number. So it
    equals ``exponent`` from 0 to 1, and reflects at both ends instead of getting stuck there. Both
    parameters are zero for the mean, so weight decay pulls towards it.

    If the elements have weights, ``n`` is their total, and the extremes are those of the elements
    whose weight is positive. Among tied maxima the last element gets the gradient, and among tied
    minima the first.

    Args:
        channels: The width of the input and of the output, or ``-1`` to take it
            from the first input.
        num_bands: ``M``.
        init: The pool that it equals before training: ``"mean"``, ``"sum"`` or ``"max"``.

    Shapes:
        - **input:** ``x`` ``[*, N, channels]``, with ``index`` ``[N]`` or ``ptr`` ``[sets + 1]``
        - **weight:** ``[N]``, optional
        - **output:** ``[*, sets, channels]``, in the dtype of ``x``

    Examples:
        >>> pool = LearnedQuantileAggregation(1)
        >>> pool(torch.tensor([[1.0], [3.0], [8.0]]), torch.tensor([0, 0, 1])).tolist()
        [[2.0], [8.0]]
    """

    def __init__(self, channels: int, num_bands: int = 8, *, init: str = "mean") -> None:
        super().__init__()
        self.num_bands = check_count("num_bands", num_bands)
        self.init = check_choice("init", init, ("mean", "sum", "max"))
        self._set_width("channels", channels)

    def _build(self, channels: int) -> None:
        self.channels = self.out_channels = channels
        self.weight = torch.nn.Parameter(torch.empty(channels, self.num_bands + 2))
        self.exponent = torch.nn.Parameter(torch.empty(channels))
        self.reset_parameters()

    @torch.no_grad()
    def _init_parameters(self) -> None:
        self.exponent.fill_(1 if self.init == "sum" else 0)
        self.weight.zero_()
        if self.init == "max":
            self.weight[:, 1:-1] = -1 / self.num_bands
            self.weight[:, -1] = 1

    def _pool_slices(self, z: Tensor, sets: Segments) -> Tensor:
        dtype = torch.promote_types(z.dtype, torch.float32)
        mean = torch.full((self.num_bands,), 1 / self.num_bands, dtype=dtype, device=z.device)
        table = self.weight + F.pad(mean, (1, 1))
        return sort_pool(z, sets, table, Rule.EXTREMES, exponent=self.exponent)

    def _after_load(self, had_settings: bool) -> None:
        if not had_settings:
            state_dicts.clamp_exponents(self)

    def extra_repr(self) -> str:
        return f"num_bands={self.num_bands}"
