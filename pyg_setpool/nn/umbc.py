from collections.abc import Iterable
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch_geometric.nn.aggr import Aggregation

from pyg_setpool import _compat
from pyg_setpool._checks import check_choice, check_count, check_heads, check_hidden
from pyg_setpool.nn.attention import AttentionPool
from pyg_setpool.nn.utils.layers import is_plain_linear, linear_relu
from pyg_setpool.nn.utils.norm import check_norm_width, optional_norm
from pyg_setpool.nn.utils.settings import Settings, stateless_class
from pyg_setpool.nn.utils.slots import SLOT_TYPES, SlotBlocks
from pyg_setpool.ops.attend import ACTIVATIONS, Heads, finalize_sums
from pyg_setpool.ops.precision import nan_where
from pyg_setpool.segments import to_device_async, zero_empty
from pyg_setpool.streaming.checks import nan_unless
from pyg_setpool.streaming.state import State

_LARGE_SUM = 2.0**30


class UMBCAggregation(AttentionPool):
    """Pooling from the paper "Universal Mini-Batch Consistency for Set Encoding Functions".

    Slots with the queries ``q`` attend to the set's values ``v``, and any set encoder then reads
    the slots:

        h[k] = LN(q[k] + sum_i a[k, i] v[i] / sum_i a[k, i])
        s[k] = LN(h[k] + ReLU(Linear(h[k])))
        y    = slot_encoder(s)

    An element's ``weight`` multiplies its ``a``. An empty set gives zeros. The whole pool streams,
    whatever the slot encoder is: see ``init_state``.

    Args:
        in_channels: The width of the input, or ``-1`` to take it from the first input.
        hidden_channels: The width of a slot. ``None`` means ``in_channels``.
        num_slots: The number of slots in each parallel block.
        heads: The number of attention heads, which must divide ``hidden_channels``.
        activation: What turns logits into ``a``: ``"softmax"``, ``"sigmoid"``,
            ``"slot-softmax"``, ``"slot-exp"``, or ``"slot-sigmoid"``, whose sums are not divided.
            All but the first keep a few ``[N, heads, slots]`` tensors in memory.
        slot_type: ``"random"`` slots are drawn around learned means in training mode, once for a
            batch or stream. ``"deterministic"`` ones are plain parameters.
        num_parallel: The number of blocks, each with separate slots and projections.
        slot_dropout: The rate at which whole slots are removed, in training mode and in
            ``sample``. One always stays. All sets lose the same slots, and nothing is rescaled.
        embedder: Whether elements first pass a linear layer and a ReLU.
        slot_norm: Whether slots are normalised before they become queries.
        layer_norm: Whether to normalise after pooling. Slots of one channel cannot be normalised,
            and those of two are only scaled and shifted.
        residual: Whether to add ``q[k]``.
        slot_encoder: A PyG ``Aggregation``, or a module that takes
            ``[sets, slots, hidden_channels]``. ``None`` is the mean. It is called once, when
            the width is known, to learn ``out_channels``. It also sees the slots of empty sets, so
            avoid batch norm in it.

    Shapes:
        - **input:** ``x`` ``[*, N, in_channels]``, with ``index`` ``[N]`` or ``ptr`` ``[sets + 1]``
        - **output:** ``[*, sets, out_channels]``: the slot encoder's output, flattened

    Examples:
        >>> pool = UMBCAggregation(8, num_slots=4)
        >>> state = pool.update(pool.init_state(1), torch.randn(5, 8))
        >>> pool.finalize(state).shape
        torch.Size([1, 8])
    """

    _width_preserving_options: ClassVar[dict[str, Any]] = {"heads": 1}

    def __init__(
        self,
        in_channels: int,
        hidden_channels: int | None = None,
        num_slots: int = 32,
        heads: int = 4,
        *,
        activation: str = "softmax",
        slot_type: str = "random",
        num_parallel: int = 1,
        slot_dropout: float = 0.0,
        embedder: bool = True,
        slot_norm: bool = True,
        layer_norm: bool = True,
        residual: bool = True,
        slot_encoder: torch.nn.Module | None = None,
    ) -> None:
        super().__init__()
        self.num_slots = check_count("num_slots", num_slots)
        self.heads = check_count("heads", heads)
        self.activation = check_choice("activation", activation, ACTIVATIONS)
        self.slot_type = check_choice("slot_type", slot_type, SLOT_TYPES)
        self.num_parallel = check_count("num_parallel", num_parallel)
        if not (isinstance(slot_dropout, int | float) and 0 <= slot_dropout < 1):
            raise ValueError(
                f"Expected 'slot_dropout' to be at least 0 and below 1, got {slot_dropout!r}. "
                f"Pass the fraction of slots to remove, such as 0.5"
            )
        self.slot_dropout = slot_dropout
        self.slot_norm, self.layer_norm, self.residual = slot_norm, layer_norm, residual
        options = {"hidden_channels": hidden_channels, "embedder": embedder}
        self._set_width("in_channels", in_channels, multiple_of=self.heads, **options)
        self.slot_encoder = slot_encoder
        if slot_encoder is not None:
            self.out_channels = -1 if self._placeholders else self._encoder_width(slot_encoder)

    def _build(self, channels: int, hidden_channels: int | None, embedder: bool) -> None:
        self.hidden_channels = self.out_channels = width = check_hidden(hidden_channels, channels)
        remedy = "Pass a larger hidden_channels, such as 16, or heads=1 and layer_norm=False"
        check_norm_width(width, self.layer_norm, remedy)
        check_heads(self.heads, width)
        self.embedder = torch.nn.Linear(channels, width) if embedder else None
        inputs = [width if embedder else channels] * self.num_parallel
        counts = [self.num_slots] * self.num_parallel
        self.blocks = SlotBlocks(inputs, width, counts, self.slot_type, self.slot_norm, bias=True)
        self.norm1, self.norm2 = (optional_norm(width, self.layer_norm) for _ in range(2))
        self.lin = torch.nn.Linear(width, width)
        if self._placeholders and self.slot_encoder is not None:
            self.out_channels = self._encoder_width(self.slot_encoder)

    def sample(self, state: State, num_samples: int) -> Tensor:
        """Returns ``[samples, sets, out_channels]``, under independent draws of slot dropout.

        Slots are dropped in eval mode too, and no module changes its mode. Average the class
        probabilities that follow from the samples, not the samples themselves.
        """
        num_samples = check_count("num_samples", num_samples)
        deferred = self._check_state(state)
        heads = self._heads(state.noise)
        slots = self._slots(finalize_sums(state.sums, heads), state.mass, heads)
        samples = [self._encode_slots(self._drop_slots(slots)) for _ in range(num_samples)]
        stacked = torch.stack([zero_empty(out, state.mass) for out in samples])
        return nan_unless(deferred, stacked).to(self._first_parameter().dtype)

    def attention(
        self,
        x: Tensor,
        index: Tensor | None = None,
        state: State | None = None,
        *,
        ptr: Tensor | None = None,
        weight: Tensor | None = None,
    ) -> Tensor:
        """Returns the attention weights, ``[N, heads, num_parallel * num_slots]``.

        They include the element's ``weight``, and add up to 1 over a set that is not empty. For
        ``"slot-sigmoid"`` they add up over a block's slots instead, to 1 or to that weight. With
        the ``state`` of whole sets, ``x`` may be any chunk of them.
        """
        weights = super().attention(x, index, state, ptr=ptr, weight=weight)
        by_block = weights.unflatten(1, (self.num_parallel, self.heads))
        return by_block.transpose(1, 2).flatten(2).contiguous()

    def _encode(self, x: Tensor) -> Tensor:
        return x if self.embedder is None else linear_relu(self.embedder, x)

    def _heads(self, noise: Tensor) -> Heads:
        # Parallel blocks are just more heads.
        queries = torch.stack([self.blocks.queries(noise, i) for i in range(self.num_parallel)])
        query = queries.unflatten(2, (self.heads, -1)).transpose(1, 2).flatten(0, 1)
        layers = [self.blocks.projection(i) for i in range(self.num_parallel)]
        if not all(is_plain_linear(layer) for layer in layers):
            return Heads(query, activation=self.activation, project=self._project)
        weight = torch.cat([layer.weight.unflatten(0, (2, -1)) for layer in layers], 1)
        bias = torch.cat([layer.bias.view(2, -1) for layer in layers], 1)
        (keys, values), (key_bias, value_bias) = weight.unbind(), bias.unbind()
        return Heads(query, keys, values, key_bias, value_bias, self.activation)

    def _project(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the keys and values of all blocks, by calling their layers."""
        keys, values = [], []
        for layer in map(self.blocks.projection, range(self.num_parallel)):
            key, value = layer(x).chunk(2, 1)
            if self.activation == "softmax":  # the other path omits the bias, and states must agree
                key = key - layer.bias.detach()[: self.hidden_channels]
            keys.append(key)
            values.append(value)
        return torch.cat(keys, 1), torch.cat(values, 1)

    def _read_out(self, pooled: Tensor, mass: Tensor, heads: Heads, noise: Tensor) -> Tensor:
        slots = self._slots(pooled, mass, heads)
        return self._encode_slots(self._drop_slots(slots) if self.training else slots)

    def _slots(self, pooled: Tensor, mass: Tensor, heads: Heads) -> Tensor:
        u = pooled + heads.query if self.residual else pooled
        u = u.unflatten(1, (self.num_parallel, self.heads)).transpose(2, 3).flatten(3).flatten(1, 2)
        undivided = mass.is_floating_point() and not ACTIVATIONS[self.activation].divided
        if undivided and isinstance(self.norm1, torch.nn.LayerNorm):
            # Under huge weights the variance would overflow. The norm undoes any scale.
            u = u / (u.detach().abs().amax(2, keepdim=True) / _LARGE_SUM).clamp(min=1)
        h = self.norm1(u).to(self._first_parameter().dtype)  # a sum may not fit float16
        return self.norm2(h + self.lin(h).relu())

    def _drop_slots(self, slots: Tensor) -> Tensor:
        if self.slot_dropout == 0:
            return slots
        draws = torch.rand(slots.size(1), device="cpu")  # on the host, since it determines a shape
        kept = ((draws >= self.slot_dropout) | (draws == draws.max())).nonzero()[:, 0]
        _compat.assume(kept.size(0) > 0)
        return slots.index_select(1, to_device_async(kept, slots))

    def _encode_slots(self, slots: Tensor) -> Tensor:
        if self.slot_encoder is None:
            return slots.mean(1)
        if slots.size(0) == 0:  # many encoders fail on no sets, so they get one that is dropped
            return self._encode_slots(slots.sum(0, keepdim=True))[:0]
        out = _call_encoder(self.slot_encoder, slots)
        _check_width(out.size(1), self.out_channels)
        # Some encoders, PyG's Set Transformer among them, turn NaN into 0.
        return nan_where(slots.isnan().flatten(1).any(1, keepdim=True), out)

    def _encoder_width(self, encoder: torch.nn.Module) -> int:
        """Finds the encoder's output width by a call that keeps its modes and statistics."""
        if not isinstance(encoder, torch.nn.Module):
            raise TypeError(
                f"Expected 'slot_encoder' to be a torch.nn.Module, got {type(encoder).__name__}. "
                f"Pass an Aggregation, or a module that takes [sets, slots, channels]"
            )
        template = next(encoder.parameters(), self.lin.weight)
        count = self.num_parallel * self.num_slots
        slots = torch.zeros(
            2, count, self.hidden_channels, dtype=template.dtype, device=template.device
        )
        modes = [(module, module.training) for module in encoder.modules()]
        try:
            with torch.no_grad():
                width = _call_encoder(encoder.eval(), slots).size(1)
                one_slot_width = (
                    _call_encoder(encoder, slots[:, :1]).size(1) if self.slot_dropout > 0 else width
                )
        except Exception as error:
            raise ValueError(
                f"Expected 'slot_encoder' to take slots of width {self.hidden_channels} and give "
                f"one row per set, but it raised: {error}. Build it for that width, and under "
                f"slot_dropout for any number of slots"
            ) from error
        finally:
            for module, training in modes:
                module.training = training
        _check_width(one_slot_width, width)
        return width

    def _summed_parameters(self) -> Iterable[Tensor]:
        yield from self.blocks.parameters()
        if self.embedder is not None:
            yield from self.embedder.parameters()

    def _settings(self) -> Settings:
        encoder = self.slot_encoder
        return {
            "heads": self.heads,
            "activation": self.activation,
            "slot_type": self.slot_type,
            "num_parallel": self.num_parallel,
            "embedder": self.embedder is not None,
            "slot_norm": bool(self.slot_norm),
            "layer_norm": bool(self.layer_norm),
            "residual": bool(self.residual),
            "slot_encoder": "MeanAggregation" if encoder is None else stateless_class(encoder),
        }

    def _noise_size(self) -> int:
        return self.blocks.noise_size

    def _signature(self) -> str:
        return (
            f"UMBC(channels={self.in_channels}, hidden={self.hidden_channels}, "
            f"slots={self.blocks.counts}, heads={self.heads}, {self.activation}, {self.slot_type})"
        )

    def extra_repr(self) -> str:
        return (
            f"hidden_channels={self.hidden_channels}, num_slots={self.num_slots}, "
            f"heads={self.heads}, activation={self.activation!r}, slot_type={self.slot_type!r}, "
            f"num_parallel={self.num_parallel}, slot_dropout={self.slot_dropout}, "
            f"embedder={self.embedder is not None}, slot_norm={self.slot_norm}, "
            f"layer_norm={self.layer_norm}, residual={self.residual}, "
            f"slot_encoder={self.slot_encoder}"
        )


def _call_encoder(encoder: torch.nn.Module, slots: Tensor) -> Tensor:
    num_sets, count = slots.shape[:2]
    if isinstance(encoder, Aggregation):
        index = torch.arange(num_sets * count, device=slots.device) // count
        out = encoder(slots.flatten(0, 1), index, dim_size=num_sets)
    else:
        out = encoder(slots)
    if out.size(0) != num_sets:
        raise ValueError(f"{num_sets} sets gave shape {list(out.shape)}. Keep the first axis")
    return out.reshape(num_sets, -1)


def _check_width(found: int, expected: int) -> None:
    if found != expected:
        raise ValueError(
            f"Expected 'slot_encoder' to give {expected} values per set for any number of slots, "
            f"got {found} for fewer slots. Let it pool over the slots, or pass slot_dropout=0"
        )
