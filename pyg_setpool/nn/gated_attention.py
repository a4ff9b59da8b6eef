from collections.abc import Iterable

import torch
from torch import Tensor

from pyg_setpool._checks import check_count
from pyg_setpool.nn.attention import AttentionPool
from pyg_setpool.nn.utils.layers import is_plain_linear
from pyg_setpool.ops.attend import Heads, gated_tanh


class GatedAttentionAggregation(AttentionPool):
    """Gated attention (Ilse, Tomczak and Welling, ICML 2018), for multiple-instance learning.

    Each head takes a mean of the elements themselves, weighted by its own scores:

        z[h, i] = <w[h], tanh(V x[i]) * sigmoid(U x[i])>
        y[h]    = sum_i softmax(z[h])[i] x[i]

    ``V``, ``U`` and ``w`` are the linear layers ``lin``, ``gate`` and ``score``. The last has no
    bias, which softmax would cancel. An element's ``weight`` multiplies its ``exp(z)``. An empty
    set gives zeros. The operator streams: see ``init_state``.

    Args:
        in_channels: The width of the input and of each head's result, or ``-1`` to take it
            from the first input.
        hidden_channels: The width of the gate.
        heads: The number of heads. They share ``V`` and ``U``.

    Shapes:
        - **input:** ``x`` ``[*, N, in_channels]``, with ``index`` ``[N]`` or ``ptr`` ``[sets + 1]``
        - **output:** ``[*, sets, heads * in_channels]``

    Examples:
        >>> pool = GatedAttentionAggregation(8, heads=2)
        >>> x, index = torch.randn(5, 8), torch.tensor([0, 0, 1, 1, 1])
        >>> pool(x, index).shape, pool.attention(x, index).shape
        (torch.Size([2, 16]), torch.Size([5, 2, 1]))
    """

    def __init__(self, in_channels: int, hidden_channels: int = 128, heads: int = 1) -> None:
        super().__init__()
        self.hidden_channels = check_count("hidden_channels", hidden_channels)
        self.heads = check_count("heads", heads)
        self._set_width("in_channels", in_channels)

    def _build(self, channels: int) -> None:
        self.out_channels = self.heads * channels
        self.lin = torch.nn.Linear(channels, self.hidden_channels)
        self.gate = torch.nn.Linear(channels, self.hidden_channels)
        self.score = torch.nn.Linear(self.hidden_channels, self.heads, bias=False)

    def _keys(self, x: Tensor) -> Tensor:
        lin, gate = self.lin, self.gate
        if is_plain_linear(lin) and is_plain_linear(gate):
            keys = gated_tanh(x, lin.weight, lin.bias, gate.weight, gate.bias)
        else:
            keys = lin(x).tanh() * gate(x).sigmoid()
        if is_plain_linear(self.score):
            return keys
        scores = self.score(keys)
        # A hook may mask an element with -inf, which times the other heads' zeros would be NaN.
        return scores if self.heads == 1 else scores.clamp(min=torch.finfo(scores.dtype).min)

    def _heads(self, noise: Tensor) -> Heads:
        if is_plain_linear(self.score):
            return Heads(self.score.weight.unsqueeze(1))
        # The keys are the scores already, and each head selects one of them.
        return Heads(torch.eye(self.heads, dtype=noise.dtype, device=noise.device)[:, None])

    def _read_out(self, pooled: Tensor, mass: Tensor, heads: Heads, noise: Tensor) -> Tensor:
        return pooled.flatten(1)

    def _summed_parameters(self) -> Iterable[Tensor]:
        return self.parameters()

    def _signature(self) -> str:
        return (
            f"GatedAttention(channels={self.in_channels}, hidden={self.hidden_channels}, "
            f"heads={self.heads})"
        )

    def extra_repr(self) -> str:
        return f"hidden_channels={self.hidden_channels}, heads={self.heads}"
