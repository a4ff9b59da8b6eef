"""Builds the interpreter in ``cpp/``, and passes it a kernel and its arguments."""

import ctypes
import functools
import hashlib
import math
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import torch
from filelock import FileLock

from tests.emulator.costs import cost
from tests.emulator.ptx import SPECIAL_REGISTERS, EmulatorError, Kernel

_SOURCES = Path(__file__).parent / "cpp"
_BUILD = Path(__file__).parents[2] / "build" / "emulator"
_FLAGS = "-std=c++17", "-O1", "-fwrapv", "-ffp-contract=off", "-shared", "-fPIC"
_MAX_OPERANDS = 20
_TAG_SHIFT = 48  # see GlobalMemory in cpp/memory.h


class _Launch(ctypes.Structure):
    """``Launch`` of ``cpp/scheduler.cpp``, which explains the fields."""

    _fields_ = (
        ("code", ctypes.c_void_p),
        ("initial_registers", ctypes.c_void_p),
        ("tensors", ctypes.c_void_p),
        ("num_registers", ctypes.c_int64),
        ("num_tensors", ctypes.c_int64),
        ("num_warps", ctypes.c_int64),
        ("shared_bytes", ctypes.c_int64),
        ("grid", ctypes.c_int64 * 3),
        ("instructions", ctypes.c_int64),
        ("bytes", ctypes.c_int64),
        ("fault_position", ctypes.c_int64),
        ("fault", ctypes.c_char * 256),
    )


def run(binary, grid, arguments):
    """Runs a compiled kernel, and returns the numbers of programs, instructions and bytes."""
    kernel, code, constants = _load(binary.asm["ptx"])
    registers, tensors = constants.copy(), []
    for number, (name, value) in enumerate(arguments.items(), len(SPECIAL_REGISTERS)):
        if isinstance(value, torch.Tensor):
            if value.device.type != "cpu":
                raise EmulatorError(f"{binary.name}: {name} is on {value.device}, not on the CPU")
            tensors.append((value.data_ptr(), _extent(value)))
            registers[number] = len(tensors) << _TAG_SHIFT | value.data_ptr()
        elif isinstance(value, float):  # Triton passes Python's floats in single precision
            registers[number] = np.float32(value).view(np.uint32)
        else:
            registers[number] = int(value) % 2**64

    tensors = np.array(tensors, np.uint64)
    launch = _Launch(
        code=code.ctypes.data,
        initial_registers=registers.ctypes.data,
        tensors=tensors.ctypes.data,
        num_registers=len(registers),
        num_tensors=len(tensors),
        num_warps=binary.metadata.num_warps,
        shared_bytes=binary.metadata.shared,
        grid=(*grid, 1, 1)[:3],
    )
    _library().run(ctypes.byref(launch))
    if launch.fault:
        text = kernel.instructions[launch.fault_position].text
        raise EmulatorError(f"{binary.name}: {launch.fault.decode()}, at '{text}'")
    return math.prod(grid), launch.instructions, launch.bytes


def _extent(tensor):
    """Returns the number of bytes from a tensor's first element to the end of its last."""
    if tensor.numel() == 0:
        return 0
    last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    return (last + 1) * tensor.element_size()


@functools.cache
def _load(ptx):
    """Returns the kernel, its code as ``Instruction`` of ``cpp/warp.h``, and its constants."""
    kernel = Kernel(ptx)
    code = np.zeros((len(kernel.instructions), 5 + _MAX_OPERANDS), np.int32)
    for row, (text, mnemonic, guard, negated, operands) in enumerate(kernel.instructions):
        opcode = _library().find_opcode(mnemonic.encode())
        if opcode < 0:
            raise EmulatorError(f"unknown instruction '{text}'. Define it in {_SOURCES}")
        fields = opcode, cost(mnemonic), guard, negated, len(operands), *operands
        code[row, : len(fields)] = fields
    constants = np.zeros(len(kernel.registers), np.uint64)
    constants[list(kernel.constants)] = np.array(list(kernel.constants.values()), np.uint64)
    return kernel, code, constants


@functools.cache
def _library():
    sources = b"".join(path.read_bytes() for path in sorted(_SOURCES.iterdir()))
    path = _BUILD / f"{hashlib.sha256(sources).hexdigest()[:16]}.so"
    _BUILD.mkdir(parents=True, exist_ok=True)
    with FileLock(_BUILD / "lock"):  # test processes run side by side
        if not path.exists():
            with tempfile.TemporaryDirectory(dir=_BUILD) as folder:
                built = Path(folder) / path.name
                subprocess.run(
                    ["g++", *_FLAGS, _SOURCES / "scheduler.cpp", "-o", built], check=True
                )
                built.rename(path)
    return ctypes.PyDLL(path)  # which holds the GIL, so that one launch runs at a time
