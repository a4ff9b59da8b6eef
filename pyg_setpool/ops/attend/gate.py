"""The keys of gated attention.

On the CPU, the temporaries cost as much as the matrix products, so the rows are processed in
cache-sized blocks. Without that, the pool takes 1.2 to 1.7 times as long on large batches.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_setpool import _compat
from pyg_setpool.ops.attend.cpu.launch import beats_blas, blocks, matmul, supports
from pyg_setpool.ops.backend import reference_is_requested
from pyg_setpool.ops.cpu.buffers import empty_like
from pyg_setpool.ops.gradients import needs_reference, vjp
from pyg_setpool.ops.precision import autocast_is_on, without_autocast
from pyg_setpool.segments import values_are_readable

_CELLS = 2**17  # entries of the keys per block and thread


def gated_tanh(x: Tensor, v: Tensor, b: Tensor, u: Tensor, c: Tensor) -> Tensor:
    """Returns ``tanh(x @ v.T + b) * sigmoid(x @ u.T + c)``."""
    in_blocks = (
        all(values_are_readable(tensor) for tensor in (x, v, b, u, c))
        and x.dtype in (torch.float32, torch.float64)
        and not (reference_is_requested() or autocast_is_on(x))
        and not _compat.in_forward_mode()
    )
    return (_GateInBlocks.apply if in_blocks else _reference)(x, v, b, u, c)


def _reference(x: Tensor, v: Tensor, b: Tensor, u: Tensor, c: Tensor) -> Tensor:
    return F.linear(x, v, b).tanh_() * F.linear(x, u, c).sigmoid_()


def _mm(a: Tensor, b: Tensor, out: Tensor, add: bool = False) -> Tensor:
    return out.addmm_(a, b, beta=int(add))


class _GateInBlocks(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, v: Tensor, b: Tensor, u: Tensor, c: Tensor) -> Tensor:
        ctx.mm = matmul if beats_blas(x, v, b, u, c) else _mm
        like = b.expand(len(x), -1)
        keys, tanh, sigmoid = empty_like(like), empty_like(like), empty_like(like)
        for out, t, s, rows in blocks(_CELLS, keys, tanh, sigmoid, x):
            ctx.mm(rows, v.T, t).add_(b).tanh_()
            ctx.mm(rows, u.T, s).add_(c).sigmoid_()
            torch.mul(t, s, out=out)
        ctx.save_for_backward(x, v, b, u, c, tanh, sigmoid)
        return keys

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        *inputs, tanh, sigmoid = ctx.saved_tensors
        with without_autocast(grad):
            if needs_reference(grad) or not supports(grad, *inputs):
                return vjp(_reference, inputs, [grad])

            (x, v, _, u, _), (needs_grad_x, *needed) = inputs, ctx.needs_input_grad
            grad_x = empty_like(x if needs_grad_x else x[:, :0])
            grad_v, grad_b, grad_u, grad_c = (p.new_zeros(p.shape) for p in inputs[1:])
            for g, t, s, rows, grad_rows in blocks(_CELLS, grad, tanh, sigmoid, x, grad_x):
                grad_t = g * s
                grad_s = grad_t * t
                grad_t.addcmul_(grad_s, t, value=-1)  # g s (1 - t^2)
                grad_s.addcmul_(grad_s, s, value=-1)  # g t s (1 - s)
                if needs_grad_x:
                    ctx.mm(grad_s, u, ctx.mm(grad_t, v, grad_rows), add=True)
                if any(needed):
                    ctx.mm(grad_t.T, rows, grad_v, add=True)
                    ctx.mm(grad_s.T, rows, grad_u, add=True)
                    grad_b += grad_t.sum(0)
                    grad_c += grad_s.sum(0)
        return grad_x if needs_grad_x else None, grad_v, grad_b, grad_u, grad_c
