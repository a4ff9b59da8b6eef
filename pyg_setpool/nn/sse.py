from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

from torch import Tensor

from pyg_setpool._checks import check_choice, check_count, check_hidden
from pyg_setpool.nn.attention import AttentionPool
from pyg_setpool.nn.utils.layers import is_plain_linear
from pyg_setpool.nn.utils.settings import Settings
from pyg_setpool.nn.utils.slots import SLOT_TYPES, SlotBlocks
from pyg_setpool.ops.attend import Heads, as_divisor, attend
from pyg_setpool.ops.precision import upcast, without_autocast
from pyg_setpool.segments import Segments


class SSEAggregation(AttentionPool):
    """The slot set encoder (Bruno et al., NeurIPS 2021).

    Each element ``i`` divides its value among the slots, and slot ``k`` sums what it receives:

        z[k, i] = <q[k], key[i]> / sqrt(hidden_channels)
        a[k, i] = sigmoid(z[k, i]) / sum_j sigmoid(z[j, i])
        u[k]    = sum_i a[k, i] v[i]

    An element's ``weight`` multiplies its ``a``. An empty set gives zeros. The operator streams:
    see ``init_state``.

    Args:
        in_channels: The width of the input, or ``-1`` to take it from the first input.
        hidden_channels: The width of a slot. ``None`` means ``in_channels``.
        num_slots: At least 2. A list makes a hierarchy, each layer pooling the slots of the one
            before.
        slot_type: ``"random"`` slots are drawn around learned means in training mode, once for a
            batch or stream. ``"deterministic"`` ones are plain parameters.
        reduce: ``"mean"`` divides each layer's slots by the number or total weight of its
            inputs; ``"sum"`` does not.
        readout: ``"concat"`` concatenates the last layer's slots, and ``"max"`` takes their
            maximum.

    Shapes:
        - **input:** ``x`` ``[*, N, in_channels]``, with ``index`` ``[N]`` or ``ptr`` ``[sets + 1]``
        - **output:** ``[*, sets, last num_slots * hidden_channels]`` for ``"concat"``, else
          ``[*, sets, hidden_channels]``

    Examples:
        >>> import torch
        >>> pool = SSEAggregation(8, num_slots=[16, 2])
        >>> pool(torch.randn(5, 8), torch.tensor([0, 0, 1, 1, 1])).shape
        torch.Size([2, 16])
    """

    _width_preserving_options: ClassVar[dict[str, Any]] = {"readout": "max"}

    def __init__(
        self,
        in_channels: int,
        hidden_channels: int | None = None,
        num_slots: int | Sequence[int] = 16,
        *,
        slot_type: str = "random",
        reduce: str = "mean",
        readout: str = "concat",
    ) -> None:
        super().__init__()
        layers = num_slots if isinstance(num_slots, Sequence) else [num_slots]
        counts = [check_count("num_slots", count) for count in layers]
        if min(counts, default=0) < 2:
            raise ValueError(
                f"Expected at least 2 slots in each layer, got num_slots={num_slots}: one slot "
                f'takes everything, which is linear pooling. For one vector, pass readout="max"'
            )
        self.num_slots = counts if isinstance(num_slots, Sequence) else counts[0]
        self.slot_type = check_choice("slot_type", slot_type, SLOT_TYPES)
        # Aggregation.reduce is a method.
        self.reduction = check_choice("reduce", reduce, ("mean", "sum"))
        self.readout = check_choice("readout", readout, ("concat", "max"))
        self._set_width("in_channels", in_channels, hidden_channels=hidden_channels, counts=counts)

    def _build(self, channels: int, hidden_channels: int | None, counts: list[int]) -> None:
        self.hidden_channels = width = check_hidden(hidden_channels, channels)
        self.out_channels = counts[-1] * width if self.readout == "concat" else width
        inputs = [channels] + [width] * (len(counts) - 1)
        self.layers = SlotBlocks(inputs, width, counts, self.slot_type, norm=True, bias=False)

    def _heads(self, noise: Tensor, depth: int = 0) -> Heads:
        query = self.layers.queries(noise, depth)[None]
        layer = self.layers.projection(depth)
        if not is_plain_linear(layer):
            dtype = self._first_parameter().dtype
            return Heads(
                query,
                activation="slot-sigmoid",
                project=lambda x: layer(x.to(dtype) if depth > 0 else x).chunk(2, 1),
            )
        # Later layers take sums, which may not fit float16.
        keys, values = (upcast(layer.weight) if depth > 0 else layer.weight).chunk(2)
        return Heads(query, keys, values, activation="slot-sigmoid")

    def _read_out(self, pooled: Tensor, mass: Tensor, heads: Heads, noise: Tensor) -> Tensor:
        slots = self._reduce_slots(pooled, mass)
        for depth in range(1, len(self.layers)):
            sets = Segments.uniform(slots.size(0), slots.size(1), slots.device)
            heads = self._heads(noise, depth)
            with without_autocast(slots):
                pooled = attend(slots.flatten(0, 1), sets, heads)
            slots = self._reduce_slots(pooled, sets.sizes)
        return slots.flatten(1) if self.readout == "concat" else slots.amax(1)

    def _reduce_slots(self, pooled: Tensor, mass: Tensor) -> Tensor:
        slots = pooled.squeeze(1)
        return slots / as_divisor(mass)[:, None, None] if self.reduction == "mean" else slots

    def _summed_parameters(self) -> Iterable[Tensor]:
        return self.layers[0].parameters()

    def _settings(self) -> Settings:
        return {"slot_type": self.slot_type, "reduce": self.reduction, "readout": self.readout}

    def _noise_size(self) -> int:
        return self.layers.noise_size

    def _signature(self) -> str:
        return (
            f"SSE(channels={self.in_channels}, hidden={self.hidden_channels}, "
            f"slots={self.layers.counts}, {self.slot_type})"
        )

    def extra_repr(self) -> str:
        return (
            f"hidden_channels={self.hidden_channels}, num_slots={self.num_slots}, "
            f"slot_type={self.slot_type!r}, reduce={self.reduction!r}, readout={self.readout!r}"
        )
