import torch
from torch import Tensor

from pyg_setpool._checks import check_choice, check_count
from pyg_setpool.nn.base import SortingPool
from pyg_setpool.nn.utils.settings import Settings
from pyg_setpool.ops.sort import Rule, sort_pool
from pyg_setpool.segments import Segments, per_row


class FSPoolAggregation(SortingPool):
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

    def __init__(
        self, channels: int, num_pieces: int = 20, *, reduce: str = "sum", init: str = "xavier"
    ) -> None:
        super().__init__()
        self.num_pieces = check_count("num_pieces", num_pieces)
        # Aggregation.reduce is a method.
        self.reduction = check_choice("reduce", reduce, ("sum", "mean"))
        self.init = check_choice("init", init, ("xavier", "normal"))
        self._set_width("channels", channels)

    def _build(self, channels: int) -> None:
        self.channels = self.out_channels = channels
        self.weight = torch.nn.Parameter(torch.empty(channels, self.num_pieces + 1))
        self.reset_parameters()

    def _init_parameters(self) -> None:
        if self.init == "xavier":
            torch.nn.init.xavier_uniform_(self.weight)
        else:
            torch.nn.init.normal_(self.weight)

    def _pool_slices(self, z: Tensor, sets: Segments) -> Tensor:
        out = sort_pool(z, sets, self.weight, Rule.FSPOOL)
        if self.reduction == "mean":
            out = out / per_row(sets.sizes.clamp(min=1), out)
        return out

    def _supports_weight(self) -> bool:
        return False  # a rank's position is defined by counting elements

    def _settings(self) -> Settings:
        return {"reduce": self.reduction}

    def extra_repr(self) -> str:
        return f"num_pieces={self.num_pieces}, reduce={self.reduction!r}"
