import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_setpool._checks import check_count
from pyg_setpool.nn.base import SortingPool
from pyg_setpool.nn.pswe import project
from pyg_setpool.ops.precision import magnitude
from pyg_setpool.ops.sort import Rule, sort_pool
from pyg_setpool.segments import Segments


class FSWAggregation(SortingPool):
    """The Fourier sliced-Wasserstein embedding (Amir and Dym, ICLR 2025).

    Projects a set on ``L`` directions, and takes one Fourier coefficient of each slice's quantile
    function ``Q[l]``:

        y[l] = 2 (1 + xi[l]) integral_0^1 Q[l](u) cos(2 pi xi[l] u) du

    At initialisation, the mean square of the difference of two results estimates the squared sliced
    2-Wasserstein distance between their sets, whatever their sizes. An empty set gives zeros.

    The parameters are the directions ``theta``, which are normalised, and ``frequency``, of which
    ``xi`` is the magnitude. With ``weight``, a set of total weight below 1 is filled up to 1 with a
    point at the origin, so that the output goes smoothly to zero.

    Args:
        in_channels: The width of the input, or ``-1`` to take it from the first input.
        num_slices: ``L``, the width of the output. ``None`` means ``in_channels``.
        freeze: Fixes both parameters.

    Shapes:
        - **input:** ``x`` ``[*, N, in_channels]``, with ``index`` ``[N]`` or ``ptr`` ``[sets + 1]``
        - **weight:** ``[N]``, optional
        - **output:** ``[*, sets, num_slices]``, in the dtype of ``x``

    Examples:
        >>> pool = FSWAggregation(8, num_slices=16)
        >>> pool(torch.randn(5, 8), torch.tensor([0, 0, 1, 1, 1])).shape
        torch.Size([2, 16])
    """

    def __init__(
        self, in_channels: int, num_slices: int | None = None, *, freeze: bool = False
    ) -> None:
        super().__init__()
        self.freeze = freeze
        self._set_width("in_channels", in_channels, num_slices=num_slices)

    def _build(self, channels: int, num_slices: int | None) -> None:
        width = channels if num_slices is None else check_count("num_slices", num_slices)
        self.num_slices = self.out_channels = width
        self.theta = torch.nn.Parameter(torch.empty(width, channels), not self.freeze)
        self.frequency = torch.nn.Parameter(torch.empty(width), not self.freeze)
        self.reset_parameters()

    @torch.no_grad()
    def _init_parameters(self) -> None:
        """Draws the directions, and takes even quantiles of 1 / (1 + xi)^2 as frequencies."""
        self.theta.copy_(F.normalize(torch.randn_like(self.theta)))
        below = torch.arange(self.num_slices, dtype=torch.float64, device="cpu") + 0.5
        self.frequency.copy_(below / (self.num_slices - below))

    def _slice(self, x: Tensor) -> Tensor:
        return project(x, self.theta)

    def _pool_slices(self, z: Tensor, sets: Segments) -> Tensor:
        xi = magnitude(self.frequency).to(torch.promote_types(z.dtype, torch.float32))
        return (1 + xi) * sort_pool(z, sets, xi[:, None], Rule.FOURIER)

    def _frozen_parameters(self) -> list[Tensor]:
        return list(self.parameters()) if self.freeze else []

    def extra_repr(self) -> str:
        return f"num_slices={self.num_slices}, freeze={self.freeze}"
