"""The Set Transformer's layers: they attend within each set, and return one row per element."""

import torch
from torch import Tensor

from pyg_setpool._checks import check_count, check_input, match_dtype
from pyg_setpool.nn.utils.mab import AttentionBlock
from pyg_setpool.nn.utils.settings import ModuleWithSettings, Settings
from pyg_setpool.ops.attend import Tiles, attend, attend_within
from pyg_setpool.segments import Segments, flatten_sets, parse_sets


class _SetLayer(ModuleWithSettings):
    def __init__(self, channels: int, heads: int, layer_norm: bool) -> None:
        super().__init__()
        self.channels = self.out_channels = check_count("channels", channels)
        self.heads, self.layer_norm = check_count("heads", heads), layer_norm

    def _settings(self) -> Settings:
        return {"heads": self.heads, "layer_norm": bool(self.layer_norm)}

    def _transform(self, x: Tensor, segments: Segments) -> Tensor:
        """Maps ``[N, channels]``, grouped by set, to the same shape."""
        raise NotImplementedError

    def forward(
        self,
        x: Tensor,
        index: Tensor | None = None,
        ptr: Tensor | None = None,
        dim_size: int | None = None,
    ) -> Tensor:
        x, segments = parse_sets(x, index, ptr, dim_size, -2)
        parameter = next(self.parameters())
        check_input(x, self.channels, parameter)
        out = self._transform(*flatten_sets(match_dtype(x, parameter), segments))
        out = out.unflatten(0, (*x.shape[1:-1], x.size(0))).movedim(-2, 0)
        return segments.ungroup(out).movedim(0, -2).to(x.dtype)


class SAB(_SetLayer):
    """The set attention block (Lee et al., ICML 2019): ``MAB(X, X)`` in each set.

    Its time is quadratic in each set's size, and so is the memory of second derivatives. For large
    sets use ``ISAB``. It loads the ``state_dict`` of PyG's ``SetAttentionBlock``.

    Args:
        channels: The width of the input and of the output.
        heads: The number of attention heads, which must divide ``channels``.
        layer_norm: Whether the block normalises.

    Shapes:
        - **input:** ``x`` ``[*, N, channels]``, with ``index`` ``[N]`` or ``ptr`` ``[sets + 1]``
        - **output:** ``[*, N, channels]``, in the order of ``x``

    Examples:
        >>> SAB(8, heads=2)(torch.randn(5, 8), torch.tensor([0, 0, 1, 1, 1])).shape
        torch.Size([5, 8])
    """

    def __init__(self, channels: int, heads: int = 1, *, layer_norm: bool = True) -> None:
        super().__init__(channels, heads, layer_norm)
        self.mab = AttentionBlock(self.channels, heads, layer_norm)

    def reset_parameters(self) -> None:
        self.mab.reset_parameters()

    def _transform(self, x: Tensor, segments: Segments) -> Tensor:
        return self.mab.finish(x, attend_within(self.mab.project(x, *self.mab.attn()), segments))

    def __repr__(self) -> str:
        name = type(self).__name__
        return f"{name}({self.channels}, heads={self.heads}, layer_norm={self.layer_norm})"


class ISAB(_SetLayer):
    """The induced set attention block (Lee et al., ICML 2019), linear in the size of a set.

        ISAB(X) = MAB(X, MAB(I, X))

    ``I`` holds the learned inducing points. It loads the ``state_dict`` of PyG's
    ``InducedSetAttentionBlock``.

    Args:
        channels: The width of the input and of the output.
        num_inducing_points: The number of inducing points.
        heads: The number of attention heads, which must divide ``channels``.
        layer_norm: Whether the blocks normalise.

    Shapes:
        - **input:** ``x`` ``[*, N, channels]``, with ``index`` ``[N]`` or ``ptr`` ``[sets + 1]``
        - **output:** ``[*, N, channels]``, in the order of ``x``

    Examples:
        >>> ISAB(8, num_inducing_points=4)(torch.randn(5, 8), ptr=torch.tensor([0, 2, 5])).shape
        torch.Size([5, 8])
    """

    def __init__(
        self,
        channels: int,
        num_inducing_points: int = 16,
        heads: int = 1,
        *,
        layer_norm: bool = True,
    ) -> None:
        super().__init__(channels, heads, layer_norm)
        self.num_inducing_points = check_count("num_inducing_points", num_inducing_points)
        self.ind = torch.nn.Parameter(torch.empty(1, self.num_inducing_points, self.channels))
        self.mab1 = AttentionBlock(self.channels, heads, layer_norm)
        self.mab2 = AttentionBlock(self.channels, heads, layer_norm)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        torch.nn.init.xavier_uniform_(self.ind)
        self.mab1.reset_parameters()
        self.mab2.reset_parameters()

    def _transform(self, x: Tensor, segments: Segments) -> Tensor:
        pooled = attend(x, segments, self.mab1.shared_heads(self.ind[0]))
        induced = self.mab1.finish(self.ind, pooled.transpose(1, 2))  # [sets, points, C]
        return self.mab2.attend_per_set(x, induced, Tiles(segments, x.size(0)))

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}({self.channels}, "
            f"num_inducing_points={self.num_inducing_points}, heads={self.heads}, "
            f"layer_norm={self.layer_norm})"
        )
