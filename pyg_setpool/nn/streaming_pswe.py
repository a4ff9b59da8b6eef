import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from pyg_setpool import _compat, _onnx
from pyg_setpool._checks import check_choice, check_count
from pyg_setpool.migrations.range_bins import RangeBins
from pyg_setpool.nn.pswe import (
    THETA_INITS,
    PSWEAggregation,
    embedding,
    init_reference,
    init_theta,
    project,
)
from pyg_setpool.nn.streaming import StreamingPool
from pyg_setpool.nn.utils.layers import stored_parameters
from pyg_setpool.nn.utils.settings import Settings
from pyg_setpool.ops.precision import total_weight, upcast, without_autocast
from pyg_setpool.ops.sketch import (
    AdaptiveBins,
    bin_edges,
    error_bound,
    fixed_bins,
    gain_for_scale,
    pool_quantiles,
    quantiles,
    sketch,
    weighted_sketch,
)
from pyg_setpool.ops.sort import split_readout
from pyg_setpool.segments import (
    Segments,
    flatten_sets,
    restore_layout,
    unflatten_sets,
    values_are_readable,
    zero_empty,
)
from pyg_setpool.streaming.checks import Deferred, check_equal, host_can_read, nan_unless
from pyg_setpool.streaming.state import SketchState

_MAX_BINS = 2**27  # of all sets and slices
_MAX_CALIBRATION_ROWS = 2**14


class StreamingPSWEAggregation(StreamingPool):
    """Barycentric PSWE on a histogram of each slice, so that it streams: see ``init_state``.

    Each slice keeps the count and the sum of the values in ``num_bins`` bins. A bin then
    stands for its count of values at its mean. The result is that of
    ``PSWEAggregation(quantiles="barycentric")`` whenever no bin holds two different values. An
    empty set gives zeros. With ``weight``, bins add up weights in place of counts.

    Each set's bins adapt to its own values, and end up the same however the set is divided into
    chunks. An outlier takes one bin, however far away it is. Slices are computed in at least
    float32, also under autocast.

    A rounding error can move a value into the next bin, and so change the output by more than
    itself. It can also change how equal elements share their gradient. Once bins hold different
    values, the gradient of a weight of 0 is approximate, and only ``pool_chunks`` keeps it
    independent of the chunks.

    Note:
        It suits few, large sets. Time and memory grow with sets x ``num_slices`` x ``num_bins``,
        at 16 bytes each in a float32 state, or 20 with weights, and eager mode refuses more than
        ``2^27``.

    Args:
        in_channels: The width of the input, or ``-1`` to take it from the first input.
        num_slices: The width of the output. ``None`` means ``in_channels``.
        num_ref_points: The number of quantiles that are read from each slice.
        num_bins: The number of bins of each slice.
        init: How the directions start, as in ``PSWEAggregation``.

    Shapes:
        - **input:** ``x`` ``[*, N, in_channels]``, with ``index`` ``[N]`` or ``ptr`` ``[sets + 1]``
        - **weight:** ``[N]``, optional: an element counts as that many copies of itself
        - **output:** ``[*, sets, num_slices]``, in the dtype of ``x``

    Examples:
        >>> pool, x = StreamingPSWEAggregation(8, num_slices=16), 50 + torch.randn(1000, 8)
        >>> pool.finalize(pool.update(pool.init_state(1), x)).shape
        torch.Size([1, 16])
    """

    # These place the fixed bins of ``calibrate``. While the bins are adaptive, both are 0.
    centre: Tensor
    scale: Tensor
    _adaptive_bins: Any = AdaptiveBins  # an older state_dict brings back its own kind

    def __init__(
        self,
        in_channels: int,
        num_slices: int | None = None,
        num_ref_points: int = 32,
        *,
        num_bins: int = 512,
        init: str = "random",
    ) -> None:
        super().__init__()
        self.num_ref_points = check_count("num_ref_points", num_ref_points)
        self.num_bins = check_count("num_bins", num_bins)
        self.init = check_choice("init", init, THETA_INITS)
        self._set_width("in_channels", in_channels, num_slices=num_slices)

    def _build(self, channels: int, num_slices: int | None) -> None:
        width = channels if num_slices is None else check_count("num_slices", num_slices)
        self.num_slices = self.out_channels = width
        self._check_size(1)

        self.theta = torch.nn.Parameter(torch.empty(width, channels))
        self.reference = torch.nn.Parameter(torch.empty(width, self.num_ref_points))
        self.weight = torch.nn.Parameter(torch.empty(width, self.num_ref_points))
        self.register_buffer("centre", torch.empty(width))
        self.register_buffer("scale", torch.empty(width))
        self.reset_parameters()

    @classmethod
    def from_pswe(
        cls, module: PSWEAggregation, *, num_bins: int = 512
    ) -> "StreamingPSWEAggregation":
        """Returns a copy of a barycentric PSWE."""
        if not isinstance(module, PSWEAggregation):
            raise TypeError(
                f"Expected a PSWEAggregation, got {type(module).__name__}. Other set encoders "
                f"stream as UMBCAggregation(slot_encoder=...)"
            )
        if module.quantiles != "barycentric":
            raise ValueError(
                f'Expected a PSWE with quantiles="barycentric", got {module.quantiles!r}, which '
                f"reads single values that a sketch does not keep. Train it with that rule"
            )
        if module.slicer is not None:
            raise ValueError(
                "Expected a PSWE with linear slices, got one with a slicer. Apply the slicer "
                "first, and give its output to a StreamingPSWEAggregation(num_slices)"
            )
        if module.in_channels == -1:
            raise ValueError("Expected a PSWE that knows its width. Call it once first")
        sizes = module.in_channels, module.num_slices, module.num_ref_points
        pool = cls(*sizes, num_bins=num_bins, init=module.init).to(module.weight)
        for name, parameter in pool.named_parameters():
            parameter.detach().copy_(getattr(module, name).detach())
            parameter.requires_grad_(getattr(module, name).requires_grad)
        return pool.train(module.training)

    def _init_parameters(self) -> None:
        init_theta(self.theta, self.init)
        init_reference(self.reference)
        torch.nn.init.xavier_uniform_(self.weight)
        self.calibrate(None)

    @torch.no_grad()
    def calibrate(self, x: Tensor | None) -> None:
        """Fixes the bins of all sets around the typical elements ``x`` ``[*, in_channels]``.

        Fixed bins are faster than adaptive ones. They are finest at each slice's median in ``x``,
        and grow in proportion to the distance from it, so no number of outliers makes them coarser.
        They reach about 1,000 median absolute deviations, and the outer two are unbounded. They
        stay until the next call, also while training moves the slices.

        A few thousand elements are plenty, and values that are not finite are left out. States
        that were made before no longer fit, and are refused. ``None`` makes the bins adapt again.
        """
        if x is None:
            self.centre.zero_()
            self.scale.zero_()
            self._cache_calibration(False)
            self._adaptive_bins = AdaptiveBins
            return
        dim = x.dim() - 2 if isinstance(x, Tensor) else -2  # all leading axes hold elements
        rows = self._parse(x, None, None, 1, dim, None)[0].flatten(0, -2)
        if rows.size(0) == 0:
            raise ValueError("Expected elements to calibrate on, got none. Pass a typical chunk")
        if rows.size(0) > _MAX_CALIBRATION_ROWS:  # a stride could alias with periodic data
            order = torch.randperm(
                rows.size(0), generator=torch.Generator().manual_seed(0), device="cpu"
            )
            rows = rows[order[:_MAX_CALIBRATION_ROWS].to(rows.device)]
        z = self._slice(rows)
        z = z.masked_fill(z.isinf(), math.nan)
        centre = z.nanquantile(0.5, dim=0, interpolation="lower")
        # Most values of a slice may be equal, as after a ReLU.
        scale = (z - centre).abs().masked_fill(z == centre, math.nan).nanquantile(0.5, dim=0)
        self.centre.copy_(centre.where(centre.isfinite(), self.centre))
        self.scale.copy_(scale.where(scale.isfinite(), self.scale.where(self.scale > 0, 1)))
        self._cache_calibration(True)

    def _forward(self, x: Tensor, sets: Segments) -> Tensor:
        return self._read_out(*self._sketch(x, sets))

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
        """Returns ``PSWEAggregation.embed`` for the sketch's quantiles.

        The shape is ``[*, sets, num_slices, num_ref_points]``.
        """
        x, segments = self._parse(x, index, ptr, dim_size, dim, weight)
        total, bin_mass, mass = self._sketch(*flatten_sets(x, segments))
        q = quantiles(total, bin_mass, self.num_ref_points)
        q = q.where(total.isfinite().all(2, keepdim=True), math.nan)  # such values have no rank
        out = zero_empty(embedding(self.reference, q), mass).flatten(1)
        return restore_layout(unflatten_sets(out, x, segments).unflatten(-1, q.shape[1:]), x, dim)

    def _init_state(self, num_sets: int) -> SketchState:
        self._check_size(num_sets)
        fingerprint = self._initial_fingerprint()
        total = fingerprint.new_zeros(num_sets, self.num_slices, self.num_bins)
        count, bin_count = (total.new_zeros(n, dtype=torch.long) for n in (num_sets, total.shape))
        mass, bin_mass = total.new_zeros(num_sets), total.new_zeros(num_sets, self.num_slices, 0)
        sums = count, mass, total, bin_count, bin_mass
        if self._calibrated:
            values, levels = bin_mass, bin_mass.int()
        else:
            bins = self._adaptive_bins.empty(total, *total.shape)
            values, levels = bins.values, bins.levels
        return SketchState(self._signature(), fingerprint, *sums, values, levels)

    def update(
        self,
        state: SketchState,
        x: Tensor,
        index: Tensor | None = None,
        *,
        weight: Tensor | None = None,
    ) -> SketchState:
        state = self._check_before_update(state)
        rows, sets = flatten_sets(*self._parse_chunk(x, index, state.count.size(0), weight))
        z = self._slice(rows)
        if state.bins is None:
            bins = self._fixed_bins(z.to(state.total.dtype))
        else:
            state = state.with_bins_for(z.to(state.total.dtype), sets)
            bins = state.bins.find(z.to(state.total.dtype), sets)
        if weight is None:
            total, bin_count = sketch(z, bins, sets, self.num_bins)
            bin_mass = total.new_zeros(*total.shape[:2], 0)
        else:
            total, bin_mass, bin_count = weighted_sketch(z, bins, sets, self.num_bins, counted=True)
        del z, bins  # so that the new state can take their memory
        sums = {"total": total, "mass": total_weight(sets), "bin_mass": bin_mass}
        added = {name: value.to(state.total.dtype) for name, value in sums.items()}
        return state.add(state.replace(added | {"count": sets.sizes, "bin_count": bin_count}))

    def _finalize(self, state: SketchState) -> Tensor:
        return self._read_out(state.total, *_masses(state))

    @torch.no_grad()
    def sketch_error(self, state: SketchState) -> Tensor:
        """Returns an upper bound on the sketch's error, ``[sets, num_slices]``.

        It is the root mean square error of a slice's quantiles, as a fraction of their standard
        deviation; infinite if they all fall in one bin. Above a few percent, raise
        ``num_bins`` or ``calibrate``. Rounding is not counted: in float32 it matters from about
        10,000 standard deviations from zero, so centre such data or use float64.
        """
        deferred = self._check_state(state)
        total, mass, knots = state.total, _masses(state)[0], self.num_ref_points
        if state.bins is None:
            edges = bin_edges(*self._centre_and_gain(total), self.num_bins)
        else:
            edges = state.bins.edges()
        error = error_bound(total, mass, state.bin_count, edges, knots).square().mean(2).sqrt()
        q = quantiles(total, mass, knots)
        spread = (q - q.mean(2, keepdim=True)).square().mean(2).sqrt()
        return nan_unless(deferred, (error / spread).masked_fill((error == 0) & (spread == 0), 0))

    @property
    def _calibrated(self) -> bool:
        """Whether the bins are fixed.

        It is derived from ``scale``, since DDP and ``AveragedModel`` copy only buffers. To avoid
        a synchronisation with a GPU, the answer is cached until ``scale`` is written to.
        """
        if values_are_readable(self.scale) or (
            host_can_read(self.scale) and self._scale_version() not in (0, self._cached_version)
        ):
            self._cache_calibration(bool(self.scale.any()))
        return self._cached_calibration

    def _cache_calibration(self, calibrated: bool) -> None:
        self._cached_calibration, self._cached_version = calibrated, self._scale_version()

    def _scale_version(self) -> int:
        """Returns 0 for a fresh copy, as after a move to another device."""
        return 0 if self.scale.is_inference() else _compat.version(self.scale)

    def _slice(self, x: Tensor) -> Tensor:
        """Projects in at least float32, since half precision is coarser than the bins."""
        _onnx.refuse("Streaming PSWE", 'Use PSWEAggregation with quantiles="barycentric"')
        with without_autocast(x):
            return project(x.to(torch.promote_types(upcast(x).dtype, self.theta.dtype)), self.theta)

    def _fixed_bins(self, z: Tensor) -> Tensor:
        return fixed_bins(z, *self._centre_and_gain(z), self.num_bins)

    def _centre_and_gain(self, z: Tensor) -> tuple[Tensor, Tensor]:
        return self.centre.to(z.dtype), gain_for_scale(self.scale.to(z.dtype))

    def _sketch(self, rows: Tensor, sets: Segments) -> tuple[Tensor, Tensor, Tensor]:
        """Returns the bins' totals, the bins' masses and the sets' masses (or counts)."""
        self._check_size(sets.num_sets)
        z = self._slice(rows)
        num_bins, adaptive = self.num_bins, self._adaptive_bins
        if self._calibrated:
            bins = self._fixed_bins(z)
        else:
            if adaptive is AdaptiveBins and values_are_readable(z) and sets.num_sets > 0:
                num_bins = min(num_bins, 2 * int(sets.sizes.max()) + 1)  # the rest would stay empty
            bins = adaptive.of_whole_sets(z, sets, num_bins)
        if sets.weight is None:
            return *sketch(z, bins, sets, num_bins), sets.sizes
        total, bin_mass, _ = weighted_sketch(z, bins, sets, num_bins, counted=False)
        return total, bin_mass, bin_mass[:, 0].detach().sum(1)

    def _read_out(self, total: Tensor, bin_mass: Tensor, mass: Tensor) -> Tensor:
        offset, quantile_weight = split_readout(self.weight.to(total.dtype), self.reference)
        return zero_empty(offset - pool_quantiles(total, bin_mass, quantile_weight), mass)

    def _check_size(self, num_sets: int) -> None:
        if torch.compiler.is_compiling():  # a limit would narrow the sizes that the graph takes
            return
        if num_sets * self.num_slices * self.num_bins > _MAX_BINS:
            raise ValueError(
                f"Expected at most {_MAX_BINS:,} bins in all, got {num_sets:,} sets x "
                f"{self.num_slices} slices x {self.num_bins} bins. Pool fewer sets at a time or "
                f"lower num_bins; many small sets suit PSWEAggregation"
            )

    def _settings(self) -> Settings:
        return {"quantiles": "barycentric", "num_bins": self.num_bins}

    def _extra_entries(self) -> Settings:
        return {"bins": "rounded"} if self._adaptive_bins is AdaptiveBins else {}

    def _adopt_settings(self, saved: Settings) -> None:
        if saved.get("num_bins") == self.num_bins:  # or they are a PSWE's, or about to be refused
            self._adaptive_bins = AdaptiveBins if "bins" in saved else RangeBins

    def _after_load(self, had_settings: bool) -> None:
        self._cache_calibration(not self.scale.is_meta and bool(self.scale.any()))

    def _summed_parameters(self) -> Iterable[Tensor]:
        return stored_parameters(self, "theta")

    def _fingerprint(self) -> Tensor:
        return torch.cat([self.centre, self.scale, super()._fingerprint()])

    def _fingerprint_sources(self) -> Iterable[Tensor]:
        return self.centre, self.scale, *self._summed_parameters()

    def _check_fingerprint(self, stored: Tensor, current: Tensor) -> Deferred:
        deferred = check_equal(
            stored[: 2 * self.num_slices],
            current[: 2 * self.num_slices],
            "Expected a state made under this operator's bins, got one made under other bins",
            "Call calibrate() only between streams, and start again with init_state()",
        )
        return deferred + super()._check_fingerprint(stored, current)

    def _check_mergeable(self, state: SketchState, other: SketchState) -> Deferred:
        deferred = super()._check_mergeable(state, other)
        if state.levels.shape != other.levels.shape:
            raise ValueError(
                "Expected states with one kind of bins, got one from pyg_setpool 0.3.0.dev0 and "
                "a newer one. Load the older state's state_dict before you call init_state()"
            )
        return deferred

    def _signature(self) -> str:
        return (
            f"StreamingPSWE(channels={self.in_channels}, slices={self.num_slices}, "
            f"bins={self.num_bins})"
        )

    def extra_repr(self) -> str:
        return (
            f"num_slices={self.num_slices}, num_ref_points={self.num_ref_points}, "
            f"num_bins={self.num_bins}"
        )


def _masses(state: SketchState) -> tuple[Tensor, Tensor]:
    """Returns the masses of the bins and of the sets: without weights, their exact counts."""
    return (state.bin_mass, state.mass) if state.weighted else (state.bin_count, state.count)
