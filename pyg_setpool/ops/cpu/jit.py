"""Compiles kernels with Numba, and caches them on disk."""

import gc
import hashlib
import sys
import warnings
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils, event
from numba.extending import intrinsic, register_jitable

from pyg_setpool import _compat

_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
_NOTICE = "pyg_setpool is compiling CPU kernels for this call. Each is compiled once and cached."


class _CompileNotice(event.Listener):
    """Prints a notice at a process's first compilation. Loading from the cache is silent."""

    silent = False

    def on_start(self, compilation: Any) -> None:
        if not self.silent and _is_ours(compilation):
            self.silent = True
            with suppress(AttributeError, OSError, ValueError):  # no such stream, or a closed one
                sys.stderr.write(f"{_NOTICE}\n")

    def on_end(self, compilation: Any) -> None:
        pass


class _PauseCollector(event.Listener):
    """Pauses the garbage collector while our kernels compile. Its passes over all of torch's
    objects would take a sixth of the time."""

    paused_by: Any = None

    def on_start(self, compilation: Any) -> None:
        if _is_ours(compilation) and gc.isenabled():
            self.paused_by = compilation.data["dispatcher"]
            gc.disable()

    def on_end(self, compilation: Any) -> None:
        if compilation.data["dispatcher"] is self.paused_by:
            self.paused_by = None
            gc.enable()


def _is_ours(compilation: Any) -> bool:
    return (compilation.data["dispatcher"].py_func.__module__ or "").startswith("pyg_setpool.")


_NOTICE_LISTENER = _CompileNotice()
event.register("numba:compile", _NOTICE_LISTENER)
event.register("numba:compile", _PauseCollector())


def helper(function: Callable[..., Any]) -> Any:
    """Decorates a function that only compiled code calls. It is cached as part of its callers."""
    return register_jitable(**_OPTIONS)(function)


def inline(function: Callable[..., Any]) -> Any:
    """Decorates a helper that is inlined into its callers, so that it is not compiled twice."""
    return numba.njit(inline="always", **_OPTIONS)(function)


def kernel(function: Callable[..., Any], **options: Any) -> Any:
    """Decorates a serial kernel that Python calls, and that releases the GIL.

    ``parallel=True`` would kill forked DataLoader workers, so ``threads.py`` does the threading.
    """
    # The name goes into the cache's file names. Numba itself notices only changes to a kernel's
    # own file, but kernels include code from their folder and from this one.
    folders = Path(__file__).parent, Path(function.__code__.co_filename).parent
    sources = b"".join(path.read_bytes() for at in folders for path in sorted(at.glob("*.py")))
    function.__qualname__ += f"_{hashlib.sha256(sources).hexdigest()[:12]}"
    options = _OPTIONS | options
    try:
        # Numba tries NUMBA_CACHE_DIR, the install folder and the user's cache folder in turn.
        return _compat.with_cache_repair(numba.njit(cache=True, **options)(function))
    except RuntimeError:
        warnings.warn(
            "pyg_setpool found no writable folder for its compiled kernels, so every process "
            "compiles them again. Set NUMBA_CACHE_DIR to one",
            stacklevel=1,
        )
        return numba.njit(**options)(function)


def shared_kernel(function: Callable[..., None]) -> Any:
    """Decorates a kernel that other kernels call with ``call_shared`` and ``address_of``.

    A helper is optimised and compiled again with each of its callers. This is compiled only once.
    """
    return kernel(function, no_cfunc_wrapper=False)


def address_of(function: Any, *arguments: Any) -> int:
    """Compiles a shared kernel for arguments of these Numba types, and returns its address."""
    return types.CompileResultWAP(function.get_compile_result(types.none(*arguments))).address


@intrinsic
def call_shared(_: Any, address: Any, arguments: Any) -> Any:
    """Calls a shared kernel with a tuple, whose types must be those given to ``address_of``."""
    plain = types.Tuple([types.unliteral(type_) for type_ in arguments])

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        values = cgutils.unpack_tuple(builder, args[1], len(plain))
        type_ = ir.FunctionType(ir.VoidType(), [value.type for value in values])
        builder.call(builder.inttoptr(args[0], type_.as_pointer()), values)

    return types.none(types.int64, plain), emit


@intrinsic
def optimize_for_size(_: Any) -> Any:
    """Stops LLVM from unrolling and vectorising the calling function, which is slow to compile."""
    return types.none(), lambda _, builder, *__: builder.function.attributes.add("optsize")
