"""The base class of all pools. CONTRIBUTING.md shows a complete subclass."""

from numbers import Integral
from typing import Any, ClassVar

from torch import Tensor
from torch.nn.parameter import is_lazy
from torch_geometric.nn.aggr import Aggregation

from pyg_setpool import _compat
from pyg_setpool._checks import check_count, check_input
from pyg_setpool.nn.utils import lazy
from pyg_setpool.nn.utils.layers import reset
from pyg_setpool.nn.utils.settings import ModuleWithSettings
from pyg_setpool.ops.sort import check_set_sizes
from pyg_setpool.segments import Segments, flatten_sets, parse_sets, restore_layout, unflatten_sets


class SetPool(ModuleWithSettings, Aggregation):
    """Checks the arguments, infers a width of -1, stores settings and restores the layout.

    A subclass calls ``_set_width`` at the end of its constructor, and implements ``_build`` and
    ``_forward``. It overrides ``_init_parameters`` if it has parameters outside of layers, and
    ``_settings`` if an argument changes the output but no shape.
    """

    in_channels: int
    out_channels: int

    # False for pools on ``sort_pool``, which reads unsorted rows and extra axes without a copy.
    _flatten_input: ClassVar[bool] = True
    # The arguments with which out_channels equals in_channels, as message passing needs. They are
    # the defaults under ``register()``, which skips a pool that has None here.
    _width_preserving_options: ClassVar[dict[str, Any] | None] = {}

    _placeholders: lazy.Placeholders | None = None  # set while the width is unknown

    def _build(self, channels: int, *args: Any, **options: Any) -> None:
        """Sets ``out_channels``, and creates the parameters and layers.

        Nothing else initialises them, so end with ``self.reset_parameters()`` if any are empty.
        """
        raise NotImplementedError

    def _init_parameters(self) -> None:
        """Implements ``reset_parameters``. By default, resets all layers."""
        for child in self.children():
            reset(child)

    def _forward(self, x: Tensor, sets: Segments) -> Tensor:
        """Pools ``x`` ``[N, in_channels]``, grouped by set, into ``[sets, out_channels]``.

        ``sets.weight`` holds the elements' weights, or ``None``. Empty sets must give zeros.
        Get them by multiplying and not by filling, so that a NaN of weight 0 still shows.
        """
        raise NotImplementedError

    def _supports_weight(self) -> bool:
        return True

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
        x, sets = self._parse(x, index, ptr, dim_size, dim, weight)
        if self._flatten_input:
            out = unflatten_sets(self._forward(*flatten_sets(x, sets)), x, sets)
        else:
            out = self._forward(x, sets)
        return restore_layout(out, x, dim)

    def reset_parameters(self) -> None:
        if not is_lazy(self._first_parameter()):
            self._init_parameters()

    def _parse(
        self,
        x: Tensor,
        index: Tensor | None,
        ptr: Tensor | None,
        dim_size: int | None,
        dim: int,
        weight: Tensor | None,
    ) -> tuple[Tensor, Segments]:
        """Checks the arguments of a call. Returns ``x`` as ``[N, *, in_channels]`` and its sets."""
        if weight is not None and not self._supports_weight():
            raise ValueError(
                f"Expected no 'weight', since {self} does not support weighted sets. Use one "
                f'that does, such as LearnedQuantileAggregation or PSWE(quantiles="barycentric")'
            )
        if not self._flatten_input:
            check_set_sizes(x, index, ptr, dim)
        x, sets = parse_sets(x, index, ptr, dim_size, dim, weight)
        if x.dim() == 4 and dim == -2 and ptr is None:
            self._check_not_feature_map(x, sets)
        if self._placeholders is not None:
            lazy.materialize(self, check_count("x.size(-1)", x.size(-1)))
        check_input(x, self.in_channels, _compat.first_parameter(self))
        return x, sets

    def _check_not_feature_map(self, x: Tensor, sets: Segments) -> None:
        """Refuses an input that may be ``[B, C, H, W]``, and is given here as ``[H, B, C, W]``.

        PyG replaces a missing index with zeros, so such a call arrives as a single set.
        """
        if self.in_channels in (-1, x.size(2)) and sets.num_sets == 1:
            raise ValueError(
                f"Expected 'x' as [*, elements, channels], but {list(x.movedim(0, 2).shape)} may "
                f"be a feature map [B, C, H, W]. Pool a map with pyg_setpool.GlobalPool2d(pool). "
                f"If the elements are in axis 2 and the channels in axis 3, pass dim=2"
            )

    def _first_parameter(self) -> Any:
        """Returns a parameter that shows the pool's dtype and device, or None if it has none."""
        return _compat.first_parameter(self)

    def _set_width(self, name: str, channels: int, multiple_of: int = 1, **options: Any) -> None:
        """Calls ``_build(channels, **options)``, or defers that if ``channels`` is -1.

        ``name`` is the constructor's name for ``channels``. ``multiple_of`` divides any valid
        width, as a number of attention heads does.
        """
        if isinstance(channels, Integral) and channels == -1:
            self._placeholders = lazy.make_placeholders(self, multiple_of, options)
        else:
            self.in_channels = check_count(name, channels, also=" or -1")
            self._build(self.in_channels, **options)

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        """As in ``torch.nn.Module``, but also works while the width is unknown."""
        if self._placeholders is not None and any(map(is_lazy, self.parameters())):
            kwargs["keep_vars"] = True  # uninitialised parameters cannot be detached
        return super().state_dict(*args, **kwargs)

    def _load_from_state_dict(self, state_dict: dict, prefix: str, *args: Any) -> None:
        lazy.prepare_to_load(self, state_dict, prefix)
        super()._load_from_state_dict(state_dict, prefix, *args)

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={value!r}" for name, value in self._settings().items())

    def __repr__(self) -> str:
        arguments = filter(None, [str(self.in_channels), self.extra_repr()])
        return f"{type(self).__name__}({', '.join(arguments)})"


class SortingPool(SetPool):
    """A pool in which output ``l`` is a weighted sum of the sorted values of slice ``l``.

    A subclass implements ``_pool_slices`` instead of ``_forward``. ``plot`` and ``element_scores``
    read the weights from its gradient.
    """

    _flatten_input = False

    def _slice(self, x: Tensor) -> Tensor:
        """Maps ``[N, *, in_channels]`` to ``[N, *, out_channels]``."""
        return x

    def _pool_slices(self, z: Tensor, sets: Segments) -> Tensor:
        """Pools each channel of ``z`` ``[N, *, out_channels]`` separately."""
        raise NotImplementedError

    def _forward(self, x: Tensor, sets: Segments) -> Tensor:
        return self._pool_slices(self._slice(x), sets)
