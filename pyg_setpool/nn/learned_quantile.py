import warnings

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.nn.aggr import Aggregation

from pyg_setpool._checks import check_choice, check_count, check_input
from pyg_setpool.nn.lazy import LazyWidth
from pyg_setpool.ops.sort import Rule, sort_pool
from pyg_setpool.segments import parse_sets, restore_layout


class LearnedQuantileAggregation(LazyWidth, Aggregation):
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
    whose weight is positive.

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

    _WIDTH_AXIS = ("weight", 0)

    def __init__(self, channels: int, num_bands: int = 8, *, init: str = "mean") -> None:
        super().__init__()
        self.num_bands = check_count("num_bands", num_bands)
        self.init = check_choice("init", init, ("mean", "sum", "max"))
        self._set_width("channels", channels)

    def _build_for(self, channels: int) -> None:
        self.channels = self.out_channels = channels
        self.weight = torch.nn.Parameter(torch.empty(channels, self.num_bands + 2))
        self.exponent = torch.nn.Parameter(torch.empty(channels))
        self.reset_parameters()

    @torch.no_grad()
    def reset_parameters(self) -> None:
        """Makes it the pool that ``init`` names."""
        if self._has_no_values():
            return
        self.exponent.fill_(1 if self.init == "sum" else 0)
        self.weight.zero_()
        if self.init == "max":
            self.weight[:, 1:-1] = -1 / self.num_bands
            self.weight[:, -1] = 1

    def forward(
        self,
        x: Tensor,
        index: Tensor | None = None,
        ptr: Tensor | None = None,
        dim_size: int | None = None,
        dim: int = -2,
        *,
        weight: Tensor | None = None,
    ) -> Tensor:
        x, segments = parse_sets(x, index, ptr, dim_size, dim, weight)
        self._learn_width(x)
        check_input(x, self.channels, self.exponent)
        dtype = torch.promote_types(x.dtype, torch.float32)
        mean = torch.full((self.num_bands,), 1 / self.num_bands, dtype=dtype, device=x.device)
        table = self.weight + F.pad(mean, (1, 1))
        out = sort_pool(x, segments, table, Rule.EXTREMES, exponent=self.exponent)
        return restore_layout(out, x, dim)

    @torch.no_grad()
    def _after_load(self, had_settings: bool) -> None:
        if had_settings or self._has_no_values() or self.exponent.is_meta:
            return
        if (self.exponent.abs() > 1).any():
            self.exponent.clamp_(-1, 1)
            warnings.warn(
                "Exponents beyond 1 were set to 1, which is what they meant up to pyg_setpool "
                "0.2.0, because the state_dict holds no settings. If it is newer, keep its "
                "'_extra_state' entries",
                stacklevel=2,
            )

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.channels}, num_bands={self.num_bands})"
