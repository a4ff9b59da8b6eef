"""Compiles the kernels without a GPU, from the arguments that the launchers pass."""

import re
import subprocess
import tempfile
from contextlib import contextmanager

import torch
import triton

from pyg_setpool.ops.attend.gpu import launch as attend
from pyg_setpool.ops.attend.gpu import pma
from pyg_setpool.ops.sort.gpu import launch as sort
from tests.emulator.driver import compile_for


@contextmanager
def compiling_for(capability):
    """Makes launches only compile. Yields the list that their binaries are added to."""
    built = []
    with compile_for(capability, lambda binary, *_: built.append(binary)):
        yield built


def make_rows(sizes, *shape, dtype):
    """Returns rows and ``ptr``. An odd number of rows starts one element off its allocation."""
    count, ptr = sum(sizes), torch.tensor([0, *sizes]).cumsum(0)
    flat = torch.zeros(count * torch.Size(shape).numel() + count % 2, dtype=dtype)
    return flat[count % 2 :].view(count, *shape), ptr


def launch_sort(dtype, sizes=(40_000, 56), channels=8, knots=32, rule=1):
    x, ptr = make_rows(sizes, channels, dtype=dtype)
    sort.rank(x.float(), ptr, torch.arange(len(x)) if rule else None, rule == 0)
    values, rows, owner = dummy_ranks(x)
    weight, vector = x.new_zeros(channels, knots), x.new_zeros(channels) if rule else None
    out = sort.pool(weight, ptr, values, owner, rule, vector, vector)
    sort.pool_backward(out, weight, ptr, values, rows if rule else None, owner, rule, vector, None)
    sort.resample_backward(sort.resample(ptr, values, owner, knots, rule), ptr, rows, owner, rule)


def launch_weighted(dtype, sizes=(40_000, 56), channels=8, knots=10, rule=3):
    x, ptr = make_rows(sizes, channels, dtype=dtype)
    inputs = x.new_zeros(channels, knots), x.new_ones(len(x)), ptr, *dummy_ranks(x)
    out, totals = sort.integrate(*inputs, rule)
    for needs_grad_weight in False, True:
        sort.integrate_backward(out, *inputs, totals, rule, needs_grad_weight)


def dummy_ranks(x):
    return x.T, torch.zeros_like(x, dtype=torch.int32).T, x.new_zeros(len(x), dtype=torch.int32)


def launch_attend(dtype, sizes=(200, 56), shape=(4, 32, 64), activation="softmax"):
    keys, ptr = make_rows(sizes, shape[0], shape[2], dtype=dtype)
    inputs = keys, keys if shape[0] > 1 else None, keys.new_zeros(shape)
    settings = shape[1], activation, activation == "softmax"
    outs = attend.forward(*inputs, None, None, ptr, *settings)
    attend.backward(*outs[:2], *inputs, None, ptr, *outs, *settings, False)


def launch_few_queries(dtype, sizes=(200, 56), channels=256, heads=4):
    """Launches the kernels as PMA and gated attention do."""
    x, ptr = torch.zeros(sum(sizes), channels, dtype=dtype), torch.tensor([0, *sizes]).cumsum(0)
    inputs = x, x.new_zeros(1, channels), x.new_zeros(3 * channels, channels)
    out, *kept = pma.forward(*inputs, x.new_zeros(3 * channels), ptr, heads)
    pma.backward(out, *inputs, ptr, *kept, heads)
    inputs = x.new_zeros(len(x), 1, 128), x[:, None], x.new_zeros(1, 1, 128)
    outs = attend.forward(*inputs, None, None, ptr, 1, "softmax", True)
    attend.backward(*outs[:2], *inputs, None, ptr, *outs, 1, "softmax", True, False)


def resources(binary):
    """Returns a thread's registers, and its bytes of stack and local memory, where spills go."""
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(binary.asm["cubin"])
        file.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", file.name]
        text = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return {name: int(n) for name, n in re.findall(r"\b(REG|STACK|LOCAL):(\d+)", text)}
