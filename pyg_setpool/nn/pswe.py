import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.parameter import is_lazy

from pyg_setpool._checks import check_choice, check_count, match_dtype
from pyg_setpool.migrations import state_dicts
from pyg_setpool.nn.base import SortingPool
from pyg_setpool.nn.utils.layers import reset
from pyg_setpool.nn.utils.settings import Settings, stateless_class
from pyg_setpool.ops.normalize import normalize_rows
from pyg_setpool.ops.precision import to_compute_dtype, total_weight
from pyg_setpool.ops.sort import Rule, resample, sort_pool, sorting_order, split_readout
from pyg_setpool.segments import (
    Segments,
    restore_layout,
    zero_empty,
)

_QUANTILES = {"linear": Rule.LINEAR, "barycentric": Rule.BARYCENTRIC}
THETA_INITS = ("random", "identity")


class _Default(str):
    """An argument's default value, as opposed to the same value passed by the user."""


_DEFAULT_RULE = _Default("barycentric")


class PSWEAggregation(SortingPool):
    """Pooling by sliced-Wasserstein embedding (Naderializadeh et al., NeurIPS 2021).

    Projects a set on ``L`` learned directions, resamples each slice to ``M`` quantiles
    ``q[l]``, and reads out how far a learned reference ``r[l]`` lies from them:

        e[l, m] = r[l, m] - q[l, rank(m)]
        y[l]    = sum_m w[l, m] e[l, m]

    ``rank(m)`` is the rank of ``r[l, m]`` within ``r[l]``. An empty set gives zeros. In float16,
    the slices' values must stay below 65,504.

    Args:
        in_channels: The width of the input, or ``-1`` to take it from the first input.
        num_slices: ``L``, the width of the output. ``None`` means ``in_channels``.
        num_ref_points: ``M``. The paper takes the mean size of the training sets.
        quantiles: ``"barycentric"`` averages the sorted values in ``M`` bands of equal mass, and
            takes ``weight``. ``"linear"`` is the authors' rule, which interpolates between at most
            ``2M`` of them. If you leave it out, a loaded ``state_dict`` from version 0.2.0 or
            earlier makes it ``"linear"``.
        init: How the directions start: ``"random"`` is orthonormal, in blocks of ``in_channels``.
            ``"identity"`` is the authors' start: the coordinate axes if ``L`` is ``in_channels``,
            and otherwise standard normal.
        slicer: A module that maps each element from ``in_channels`` to ``num_slices``, in place
            of the directions ``theta``. Avoid batch norm in it, which would mix the sets.
        freeze: Fixes ``theta`` (or the slicer, which stays in eval mode) and ``reference``, so
            that only ``weight`` learns.

    Shapes:
        - **input:** ``x`` ``[*, N, in_channels]``, with ``index`` ``[N]`` or ``ptr`` ``[sets + 1]``
        - **weight:** ``[N]``, optional, under ``"barycentric"``
        - **output:** ``[*, sets, num_slices]``, in the dtype of ``x``

    Examples:
        >>> pool = PSWEAggregation(8, num_slices=16)
        >>> pool(torch.randn(5, 8), torch.tensor([0, 0, 1, 1, 1])).shape
        torch.Size([2, 16])
    """

    theta: Tensor
    reference: Tensor
    weight: Tensor

    def __init__(
        self,
        in_channels: int,
        num_slices: int | None = None,
        num_ref_points: int = 32,
        *,
        quantiles: str = _DEFAULT_RULE,
        init: str = "random",
        slicer: torch.nn.Module | None = None,
        freeze: bool = False,
    ) -> None:
        super().__init__()
        if slicer is not None and not isinstance(slicer, torch.nn.Module):
            raise TypeError(
                f"Expected 'slicer' to be a torch.nn.Module, got {type(slicer).__name__}. "
                f"Pass one that maps in_channels to num_slices, such as an MLP"
            )
        self.num_ref_points = check_count("num_ref_points", num_ref_points)
        self.quantiles = str(check_choice("quantiles", quantiles, _QUANTILES))
        self._rule_is_explicit = not isinstance(quantiles, _Default)
        self.init = check_choice("init", init, THETA_INITS)
        self.freeze = freeze

        self.slicer = slicer
        if slicer is not None and freeze:
            for parameter in slicer.eval().parameters():
                parameter.requires_grad = False  # requires_grad_() refuses lazy parameters
        for name in "theta", "reference", "weight":
            self.register_parameter(name, None)

        if num_slices is not None:
            num_slices = check_count("num_slices", num_slices)
        # With a slicer, no tensor of a state_dict may show the width. The readout must load anyway.
        has_readout = in_channels == -1 and num_slices is not None
        if num_slices is not None and has_readout:
            self._build_readout(num_slices)
        self._set_width("in_channels", in_channels, num_slices=num_slices, has_readout=has_readout)

    def _build(self, channels: int, num_slices: int | None, has_readout: bool) -> None:
        self.num_slices = self.out_channels = num_slices or channels
        if self.slicer is None:
            self.theta = self._new_parameter(self.num_slices, channels, not self.freeze)
            init_theta(self.theta, self.init)
        if not has_readout:
            self._build_readout(self.num_slices)

    def _build_readout(self, num_slices: int) -> None:
        self.reference = self._new_parameter(num_slices, self.num_ref_points, not self.freeze)
        self.weight = self._new_parameter(num_slices, self.num_ref_points, True)
        init_reference(self.reference)
        torch.nn.init.xavier_uniform_(self.weight)

    def _new_parameter(self, rows: int, columns: int, requires_grad: bool) -> Tensor:
        """Returns an empty parameter, in the dtype and on the device of any placeholders."""
        to: dict[str, Any] = {}
        if self._placeholders is not None:
            to = {"dtype": self.weight.dtype, "device": self.weight.device}
        with torch.inference_mode(False):  # or it could never be trained
            return torch.nn.Parameter(torch.empty(rows, columns, **to), requires_grad)

    def reset_parameters(self) -> None:
        """Resets all parameters, except those of a frozen slicer, which could not learn again."""
        if self.slicer is None and not is_lazy(self.theta):
            init_theta(self.theta, self.init)
        if not is_lazy(self.weight):
            init_reference(self.reference)
            torch.nn.init.xavier_uniform_(self.weight)
        if self.slicer is not None and not self.freeze:
            reset(self.slicer)

    def _pool_slices(self, z: Tensor, sets: Segments) -> Tensor:
        # y = sum_m w r - sum_m w q, so the embedding is never materialised.
        offset, quantile_weight = split_readout(to_compute_dtype(self.weight, z), self.reference)
        return sort_pool(z, sets, quantile_weight, _QUANTILES[self.quantiles], offset=offset)

    def embed(
        self,
        x: Tensor,
        index: Tensor | None = None,
        ptr: Tensor | None = None,
        dim_size: int | None = None,
        dim: int = -2,
        *,
        weight: Tensor | None = None,
    ) -> Tensor:
        """Returns the embedding ``e``, ``[*, sets, num_slices, num_ref_points]``.

        Its root mean square is the sliced 2-Wasserstein distance from the set to the reference,
        and that of a difference of embeddings is the distance between two sets. Both are exact
        for sets of ``num_ref_points`` elements, and under ``"barycentric"`` for any size that
        divides it. For other sizes, that rule gives a lower bound.
        """
        x, sets = self._parse(x, index, ptr, dim_size, dim, weight)
        q = resample(self._slice(x), sets, self.num_ref_points, _QUANTILES[self.quantiles])
        return restore_layout(zero_empty(embedding(self.reference, q), total_weight(sets)), x, dim)

    def _slice(self, x: Tensor) -> Tensor:
        """Maps ``[N, *, in_channels]`` to ``[N, *, num_slices]``."""
        if self.slicer is None:
            return project(x, self.theta)
        x = match_dtype(x, next(self.slicer.parameters(), x))
        z = self.slicer(x.flatten(0, -2))
        if z.shape != (x.numel() // self.in_channels, self.num_slices):
            raise ValueError(
                f"Expected the slicer to give num_slices={self.num_slices} values per element, "
                f"got shape {list(z.shape)} from {list(x.flatten(0, -2).shape)}. "
                f"Pass its output width as 'num_slices'"
            )
        return z.unflatten(0, x.shape[:-1])

    def _supports_weight(self) -> bool:
        return self.quantiles != "linear"  # which finds its quantiles by counting elements

    def train(self, mode: bool = True) -> "PSWEAggregation":
        super().train(mode)
        if self.freeze and self.slicer is not None:  # its statistics are frozen too
            self.slicer.eval()
        return self

    def _settings(self) -> Settings:
        return {"quantiles": self.quantiles, "slicer": stateless_class(self.slicer)}

    def _extra_entries(self) -> Settings:
        return {"rule_is_named": int(self._rule_is_explicit)}

    def _adopt_settings(self, saved: Settings) -> None:
        # A program that loaded an old state without passing `quantiles` can load what it saves.
        if not (self._rule_is_explicit or saved.get("rule_is_named", True)):
            self.quantiles = saved["quantiles"]

    def _after_load(self, had_settings: bool) -> None:
        if not (had_settings or self._rule_is_explicit or is_lazy(self.weight)):
            state_dicts.restore_linear_quantiles(self)

    def _frozen_parameters(self) -> list[Tensor]:
        return [p for name, p in self.named_parameters() if self.freeze and name != "weight"]

    def extra_repr(self) -> str:
        slicer = "" if self.slicer is None else f", slicer={self.slicer}"
        return (
            f"num_slices={self.num_slices}, num_ref_points={self.num_ref_points}, "
            f"quantiles={self.quantiles!r}{slicer}, freeze={self.freeze}"
        )


def embedding(reference: Tensor, q: Tensor) -> Tensor:
    """Returns ``r[l, m] - q[..., l, rank(m)]``."""
    order = sorting_order(reference)
    q = q.gather(-1, order.argsort(dim=1).expand_as(q))
    return reference.to(q.dtype) - q


def project(x: Tensor, theta: Tensor) -> Tensor:
    """Projects ``x`` on the normalised directions ``theta``, in the dtype of ``x``."""
    return F.linear(x, normalize_rows(to_compute_dtype(theta, x)).to(x.dtype))


@torch.no_grad()
def init_theta(theta: Tensor, init: str) -> None:
    slices, channels = theta.shape
    if init == "identity":
        # With fewer slices than channels, rows of the identity would ignore the other channels.
        (torch.nn.init.eye_ if slices == channels else torch.nn.init.normal_)(theta)
    elif not theta.is_meta:
        # On the CPU and in float32, since QR is not available for every device and dtype.
        shape = math.ceil(slices / channels), channels, min(slices, channels)
        q, r = torch.linalg.qr(torch.randn(shape, dtype=torch.float32, device="cpu"))
        signs = torch.where(r.diagonal(dim1=1, dim2=2) < 0, -1, 1)  # which make the draw uniform
        theta.copy_((q * signs[:, None]).mT.flatten(0, 1)[:slices])


@torch.no_grad()
def init_reference(reference: Tensor) -> None:
    reference.copy_(torch.linspace(-1, 1, reference.size(1), dtype=reference.dtype))
