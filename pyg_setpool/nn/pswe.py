import warnings
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.parameter import UninitializedParameter, is_lazy
from torch_geometric.nn.aggr import Aggregation

from pyg_setpool._checks import check_choice, check_count, check_input, match_dtype, weight_error
from pyg_setpool.nn.base import SetModule, Settings, stateless_class
from pyg_setpool.nn.lazy import meeting_first_input
from pyg_setpool.nn.reset import reset
from pyg_setpool.ops.normalize import normalize_rows, row_lengths
from pyg_setpool.ops.precision import autocast_is_on, computing_with, mass_of
from pyg_setpool.ops.sort import Rule, resample, sort_pool, sorting_order, split_readout
from pyg_setpool.segments import parse_sets, restore_layout, values_are_readable, zero_empty

_QUANTILES = {"linear": Rule.LINEAR, "barycentric": Rule.BARYCENTRIC}
THETA_INITS = ("random", "identity")


class _Default(str):
    """An argument's default value, as opposed to the same value passed by the user."""


_DEFAULT_RULE = _Default("barycentric")


class PSWEAggregation(SetModule, Aggregation):
    """Pooling by sliced-Wasserstein embedding (Naderializadeh et al., NeurIPS 2021).

    Projects a set on ``L`` learned directions, resamples each slice to ``M`` quantiles
    ``q[l]``, and reads out how far a learned reference ``r[l]`` lies from them:

        e[l, m] = r[l, m] - q[l, rank(m)]
        y[l]    = sum_m w[l, m] e[l, m]

    ``rank(m)`` is the place of ``r[l, m]`` within ``r[l]``. An empty set gives zeros.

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
            of the directions ``theta``.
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
        if in_channels != -1:
            in_channels = check_count("in_channels", in_channels, also=" or -1")
        if slicer is not None and not isinstance(slicer, torch.nn.Module):
            raise TypeError(
                f"Expected 'slicer' to be a torch.nn.Module, got {type(slicer).__name__}. "
                f"Pass one that maps in_channels to num_slices, such as an MLP"
            )
        self.in_channels = in_channels
        self.num_slices = (
            in_channels if num_slices is None else check_count("num_slices", num_slices)
        )
        self.num_ref_points = check_count("num_ref_points", num_ref_points)
        self.quantiles = str(check_choice("quantiles", quantiles, _QUANTILES))
        self._rule_is_named = not isinstance(quantiles, _Default)
        self.init = check_choice("init", init, THETA_INITS)
        self.freeze = freeze

        self.slicer = slicer
        if slicer is None:
            self.theta = _parameter(self.num_slices, in_channels, not freeze)
        else:
            self.register_parameter("theta", None)
            if freeze:
                for parameter in slicer.eval().parameters():
                    parameter.requires_grad = False  # requires_grad_() refuses lazy parameters
        self.reference = _parameter(self.num_slices, self.num_ref_points, not freeze)
        self.weight = _parameter(self.num_slices, self.num_ref_points, True)
        self._reset_own_parameters()

    @property
    def out_channels(self) -> int:
        """The width of the output; ``-1`` while it waits for the first input."""
        return self.num_slices

    def reset_parameters(self) -> None:
        """Resets all parameters, except those of a frozen slicer, which could not learn again."""
        self._reset_own_parameters()
        if self.slicer is not None and not self.freeze:
            reset(self.slicer)

    def _reset_own_parameters(self) -> None:
        for parameter, initialize in self._initializers():
            if not is_lazy(parameter):
                initialize(parameter)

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
        if weight is not None and self.quantiles == "linear":
            raise weight_error('PSWE with quantiles="linear"')
        x, segments = parse_sets(x, index, ptr, dim_size, dim, weight)
        z, lengths = self._slice(x, unscaled=True)
        offset, by_quantile = split_readout(computing_with(self.weight, z), self.reference)
        rule = _QUANTILES[self.quantiles]
        if lengths is None:
            out = sort_pool(z, segments, by_quantile, rule, offset=offset)
        else:
            out = offset.addcdiv(sort_pool(z, segments, by_quantile, rule), lengths, value=-1)
            out = zero_empty(out, mass_of(segments)) if segments.may_have_empty else out
        return restore_layout(out, x, dim)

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
        """The embedding ``e``, ``[*, sets, num_slices, num_ref_points]``.

        Its root mean square is the sliced 2-Wasserstein distance from the set to the reference,
        and that of a difference of embeddings is the distance between two sets. Both are exact
        for sets of ``num_ref_points`` elements, and under ``"barycentric"`` for any size that
        divides it.
        """
        if weight is not None and self.quantiles == "linear":
            raise weight_error('PSWE with quantiles="linear"')
        x, segments = parse_sets(x, index, ptr, dim_size, dim, weight)
        q = resample(self._slice(x)[0], segments, self.num_ref_points, _QUANTILES[self.quantiles])
        order = sorting_order(self.reference)
        if order is not None:
            q = q.gather(-1, order.argsort(dim=1).expand_as(q))
        return restore_layout(zero_empty(self.reference.to(q.dtype) - q, mass_of(segments)), x, dim)

    def _slice(self, x: Tensor, unscaled: bool = False) -> tuple[Tensor, Tensor | None]:
        """The slices. With ``unscaled``, they may come with the lengths to divide them by."""
        if self.in_channels == -1:
            self._meet_first_input(x)
        check_input(x, self.in_channels, self.weight)
        if self.slicer is None:
            if unscaled and _is_small(x, theta := self.theta):
                return F.linear(x, theta), row_lengths(theta)
            return project(x, self.theta), None

        x = match_dtype(x, next(self.slicer.parameters(), x))
        z = self.slicer(x.flatten(0, -2))
        if z.shape != (x.numel() // self.in_channels, self.num_slices):
            raise ValueError(
                f"Expected the slicer to give num_slices={self.num_slices} values an element, got "
                f"shape {list(z.shape)} from {list(x.flatten(0, -2).shape)}. "
                f"Pass its output width as 'num_slices'"
            )
        return z.unflatten(0, x.shape[:-1]), None

    def _initializers(self) -> list[tuple[Tensor, Any]]:
        pairs: list[tuple[Tensor, Any]] = [
            (self.reference, init_reference),
            (self.weight, torch.nn.init.xavier_uniform_),
        ]
        if self.slicer is None:
            pairs.insert(0, (self.theta, partial(init_theta, init=self.init)))
        return pairs

    def _materialize(self, in_channels: int, num_slices: int) -> None:
        """Creates the parameters whose shapes the given widths settle; -1 is not yet known."""
        num_slices = in_channels if num_slices == -1 else num_slices
        for parameter, initialize in self._initializers():
            width = in_channels if parameter is self.theta else self.num_ref_points
            if isinstance(parameter, UninitializedParameter) and -1 not in (num_slices, width):
                with torch.inference_mode(False):  # else the parameter could never be trained
                    parameter.materialize((num_slices, width))
                    initialize(parameter)
        self.num_slices, self.in_channels = num_slices, in_channels  # last: other threads watch it

    def _meet_first_input(self, x: Tensor) -> None:
        with meeting_first_input():
            if self.in_channels == -1:
                self._materialize(check_count("x.size(-1)", x.size(-1)), self.num_slices)

    def train(self, mode: bool = True) -> "PSWEAggregation":
        super().train(mode)
        if self.freeze and self.slicer is not None:  # its statistics are frozen too
            self.slicer.eval()
        return self

    def _settings(self) -> Settings:
        return {"quantiles": self.quantiles, "slicer": stateless_class(self.slicer)}

    def _notes(self) -> Settings:
        return {"rule_is_named": int(self._rule_is_named)}

    def _adopt_settings(self, saved: Settings) -> None:
        # A program that loaded an old state without naming a rule can also load what it saves.
        if not (self._rule_is_named or saved.get("rule_is_named", True)):
            self.quantiles = saved["quantiles"]

    def _after_load(self, had_settings: bool) -> None:
        if had_settings or self._rule_is_named or is_lazy(self.weight):
            return
        self.quantiles = "linear"
        warnings.warn(
            'This PSWE now has quantiles="linear", because its state_dict holds no settings, like '
            "those of pyg_setpool 0.2.0 and earlier. Pass 'quantiles' to choose the rule yourself",
            stacklevel=2,
        )

    def _frozen_parameters(self) -> list[Tensor]:
        return [p for name, p in self.named_parameters() if self.freeze and name != "weight"]

    def _save_to_state_dict(self, destination: dict, prefix: str, keep_vars: bool) -> None:
        # A parameter that waits for the first input cannot be detached.
        waiting = any(is_lazy(parameter) for parameter in self.parameters(recurse=False))
        super()._save_to_state_dict(destination, prefix, keep_vars or waiting)

    def _load_from_state_dict(self, state_dict: dict, prefix: str, *args: Any) -> None:
        def saved_size(name: str, axis: int, known: int) -> int:
            saved = state_dict.get(prefix + name)
            return known if known != -1 or saved is None or is_lazy(saved) else saved.size(axis)

        self._materialize(
            saved_size("theta", 1, self.in_channels), saved_size("weight", 0, self.num_slices)
        )
        for name, parameter in self.named_parameters(recurse=False):
            if isinstance(state_dict.get(prefix + name), UninitializedParameter):
                state_dict[prefix + name] = parameter  # saved before any input: nothing to load
        super()._load_from_state_dict(state_dict, prefix, *args)

    def __repr__(self) -> str:
        slicer = "" if self.slicer is None else f", slicer={self.slicer}"
        return (
            f"{type(self).__name__}({self.in_channels}, num_slices={self.num_slices}, "
            f"num_ref_points={self.num_ref_points}, quantiles={self.quantiles!r}{slicer}, "
            f"freeze={self.freeze})"
        )


def _parameter(rows: int, columns: int, requires_grad: bool) -> Tensor:
    """Uninitialised while a size is -1."""
    with torch.inference_mode(False):  # else the parameter could never be trained
        if -1 in (rows, columns):
            return UninitializedParameter(requires_grad=requires_grad)
        return torch.nn.Parameter(torch.empty(rows, columns), requires_grad)


def project(x: Tensor, theta: Tensor) -> Tensor:
    """The slices of ``x`` along the directions ``theta``, in the dtype of ``x``."""
    return F.linear(x, normalize_rows(computing_with(theta, x)).to(x.dtype))


def _is_small(x: Tensor, theta: Tensor) -> bool:
    """Whether scaling the result is quicker than scaling the directions, and has the range."""
    return (
        x.dtype == theta.dtype == torch.float32
        and values_are_readable(x)
        and 2 * x.numel() < theta.size(1) ** 2
        and not autocast_is_on(x)
    )


@torch.no_grad()
def init_theta(theta: Tensor, init: str) -> None:
    slices, channels = theta.shape
    if init == "identity":
        # With fewer slices than channels, rows of the identity would ignore the other channels.
        (torch.nn.init.eye_ if slices == channels else torch.nn.init.normal_)(theta)
    elif not theta.is_meta:
        # On the CPU and in float32, since QR is not available for every device and dtype.
        shape = -(-slices // channels), channels, min(slices, channels)
        q, r = torch.linalg.qr(torch.randn(shape, dtype=torch.float32, device="cpu"))
        signs = torch.where(r.diagonal(dim1=1, dim2=2) < 0, -1, 1)  # which make the draw uniform
        theta.copy_((q * signs[:, None]).mT.flatten(0, 1)[:slices])


@torch.no_grad()
def init_reference(reference: Tensor) -> None:
    reference.copy_(torch.linspace(-1, 1, reference.size(1), dtype=reference.dtype))
