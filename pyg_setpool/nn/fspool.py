import torch
from torch import Tensor
from torch_geometric.nn.aggr import Aggregation

from pyg_setpool._checks import check_choice, check_count, check_input, weight_error
from pyg_setpool.nn.base import Settings
from pyg_setpool.nn.lazy import LazyWidth
from pyg_setpool.ops.sort import Rule, sort_pool
from pyg_setpool.segments import parse_sets, per_row, restore_layout


class FSPoolAggregation(LazyWidth, Aggregation):
    """Featurewise sort pooling (Zhang, Hare and Prügel-Bennett, ICLR 2020).

    Sorts each channel of a set in descending order and sums it under a learned function of the
    relative rank:

        y[c] = sum_j f_c(j / max(n - 1, 1)) sorted[j, c],  j = 0, ..., n - 1

    ``f_c`` is piecewise linear through the evenly spaced knots ``weight[c]``. An empty set
    gives zeros.

    Args:
        channels: The width of the input and of the output, or ``-1`` to take it
            from the first input.
        num_pieces: The number of linear pieces in each ``f_c``.
        reduce: ``"sum"``, or ``"mean"`` to divide by the size of the set.
        init: How the knots start: ``"xavier"`` is Xavier-uniform, and ``"normal"`` is the authors'
            standard normal, whose outputs are many times larger.

    Shapes:
        - **input:** ``x`` ``[*, N, channels]``, with ``index`` ``[N]`` or ``ptr`` ``[sets + 1]``
        - **output:** ``[*, sets, channels]``, in the dtype of ``x``

    Examples:
        >>> pool = FSPoolAggregation(8)
        >>> pool(torch.randn(5, 8), torch.tensor([0, 0, 1, 1, 1])).shape
        torch.Size([2, 8])
    """

    _WIDTH_AXIS = ("weight", 0)

    def __init__(
        self, channels: int, num_pieces: int = 20, *, reduce: str = "sum", init: str = "xavier"
    ) -> None:
        super().__init__()
        self.num_pieces = check_count("num_pieces", num_pieces)
        # Aggregation.reduce is a method.
        self.reduction = check_choice("reduce", reduce, ("sum", "mean"))
        self.init = check_choice("init", init, ("xavier", "normal"))
        self._set_width("channels", channels)

    def _build_for(self, channels: int) -> None:
        self.channels = self.out_channels = channels
        self.weight = torch.nn.Parameter(torch.empty(channels, self.num_pieces + 1))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draws the knots as ``init`` says."""
        if self._has_no_values():
            return
        if self.init == "xavier":
            torch.nn.init.xavier_uniform_(self.weight)
        else:
            torch.nn.init.normal_(self.weight)

    def forward(
        self,
        x: Tensor,
        index: Tensor | None = None,
        ptr: Tensor | None = None,
        dim_size: int | None = None,
        dim: int = -2,
        *,
        weight: None = None,
    ) -> Tensor:
        if weight is not None:
            raise weight_error("FSPool")
        x, segments = parse_sets(x, index, ptr, dim_size, dim)
        self._learn_width(x)
        check_input(x, self.channels, self.weight)
        out = sort_pool(x, segments, self.weight, Rule.FSPOOL)
        if self.reduction == "mean":
            out = out / per_row(segments.sizes.clamp(min=1), out)
        return restore_layout(out, x, dim)

    def _settings(self) -> Settings:
        return {"reduce": self.reduction}

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}({self.channels}, num_pieces={self.num_pieces}, "
            f"reduce={self.reduction!r})"
        )
