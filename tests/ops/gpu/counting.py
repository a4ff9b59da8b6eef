"""Counts what a pool's forward and backward pass would do on a GPU, without one."""

from typing import NamedTuple
from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from pyg_setpool import _compat, use_backend
from tests.emulator import Launch, emulate


class Pass(NamedTuple):
    results: list[torch.Tensor]  # the output, and the gradients of x and of every parameter
    launches: list[Launch]  # of our kernels
    operators: list[str]  # of torch
    operator_bytes: int  # the sizes of their operands and results


class _OperatorLog(TorchDispatchMode):
    """Lists the operators that compute something: not views, allocations or dtype queries."""

    def __init__(self):
        super().__init__()
        self.names, self.bytes = [], 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        name, out = func.overloadpacket.__name__, func(*args, **kwargs or {})
        if not (func.is_view or "empty" in name or name in ("_unsafe_view", "promote_types")):
            self.names.append(name)
            # Operators such as zeros_like read only the shape of their operand.
            read = () if name.startswith("new_") or name.endswith("_like") else args
            self.bytes += sum(t.nbytes for t in tree_leaves((read, out)) if torch.is_tensor(t))
        return out


def run_pass(pool, x, grad, **sets):
    out = pool(x, **sets)
    return [out.detach(), *torch.autograd.grad(out, [x, *pool.parameters()], grad)]


def count_pass(pool, x, **sets):
    """Counts one eager pass on the Triton backend, with the upstream gradient ``upstream(out)``."""
    with use_backend("torch"):
        grad = upstream(pool(x, **sets))
    with emulate() as launches, use_backend("triton"):
        weight = {"weight": sets["weight"][:1]} if "weight" in sets else {}
        pool(x[:1], **weight)  # the self-test at first use is not counted
        launches.clear()
        # The package must behave as it does on CUDA tensors, and must not notice the dispatch mode.
        with (
            mock.patch.object(torch.Tensor, "is_cpu", False),
            mock.patch.object(torch.Tensor, "is_cuda", True),
            mock.patch.object(_compat, "count_dispatch_modes", return_value=0),
            _OperatorLog() as log,
        ):
            results = run_pass(pool, x, grad, **sets)
    return Pass(results, launches, log.names, log.bytes)


def upstream(out):
    return torch.arange(out.numel()).cos().view_as(out).to(out)
