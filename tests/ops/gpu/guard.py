"""Makes Triton's interpreter see what it is blind to: stray addresses, and races.

Each tensor argument is given an address far from all others. So an address says which tensor it
was derived from, even if it has strayed into the memory of another.
"""

from collections import Counter

import numpy as np
from triton.runtime import interpreter
from triton.runtime.interpreter import GridExecutor, InterpreterBuilder, TensorHandle

_SPACE = 2**44  # bytes of addresses for each argument


class Guard:
    def __init__(self):
        self.launches = Counter()  # by the kernels' names
        self._tensors, self._reads, self._writes = [], [], []

    def install(self, monkeypatch):
        convert, launch = interpreter._implicit_cvt, GridExecutor.__call__
        load, store = InterpreterBuilder.create_masked_load, InterpreterBuilder.create_masked_store

        def convert_argument(argument):
            converted = convert(argument)
            if hasattr(argument, "data_ptr"):
                assert argument.is_contiguous()
                self._tensors.append((argument.data_ptr(), argument.nbytes))
                converted.handle.data[:] = len(self._tensors) * _SPACE
            return converted

        def checked_load(builder, pointers, mask, *rest):
            return load(builder, self._translate(builder, pointers, mask, self._reads), mask, *rest)

        def checked_store(builder, pointers, value, mask, *rest):
            real = self._translate(builder, pointers, mask, self._writes)
            return store(builder, real, value, mask, *rest)

        def checked_launch(executor, *arguments, **options):
            self._tensors, self._reads, self._writes = [], [], []
            self.launches[executor.fn.__name__] += 1
            launch(executor, *arguments, **options)
            self._check_races()

        def atomic(*_):
            raise AssertionError("an atomic operation")

        monkeypatch.setattr(interpreter, "_implicit_cvt", convert_argument)
        monkeypatch.setattr(GridExecutor, "__call__", checked_launch)
        monkeypatch.setattr(InterpreterBuilder, "create_masked_load", checked_load)
        monkeypatch.setattr(InterpreterBuilder, "create_masked_store", checked_store)
        monkeypatch.setattr(InterpreterBuilder, "create_atomic_rmw", atomic)
        monkeypatch.setattr(InterpreterBuilder, "create_atomic_cas", atomic)

    def _translate(self, builder, pointers, mask, log):
        given = pointers.data.astype(np.int64)
        active = np.broadcast_to(mask.data, given.shape).astype(bool)
        number = (given[active] + _SPACE // 2) // _SPACE
        assert ((number >= 1) & (number <= len(self._tensors))).all(), "outside of every tensor"
        start, size = np.array(self._tensors, np.int64)[number - 1].T
        offset = given[active] - number * _SPACE
        assert ((offset >= 0) & (offset < size)).all(), "outside of its tensor"
        real = np.zeros(given.shape, np.uint64)
        real[active] = start + offset
        log.append(start + offset)
        return TensorHandle(real, pointers.dtype)

    def _check_races(self):
        """Stricter than a rule among programs, since the threads of one can race too."""
        writes, reads = (np.concatenate([[], *log]) for log in (self._writes, self._reads))
        assert len(np.unique(writes)) == len(writes), "a cell is written twice in one launch"
        assert not np.isin(reads, writes).any(), "a cell is read and written in one launch"


def hasten(monkeypatch):
    """Drops costs of the interpreter that change no result.

    It patches the language again at each call of a helper, computes checks for overflow whose
    outcome it never looks at, and builds the same table of types for every operation.
    """
    monkeypatch.setattr(interpreter, "_get_np_dtype", _remembered(interpreter._get_np_dtype, str))
    monkeypatch.setattr(
        interpreter.InterpretedFunction, "__call__", lambda self, *a, **k: self.rewrite()(*a, **k)
    )
    patch, core = interpreter._patch_lang, interpreter.tl.sum.fn
    monkeypatch.setattr(interpreter, "_patch_lang", lambda fn: (patch(fn), patch(core))[0])
    options = interpreter.InterpreterOptions(sanitize_overflow=False)
    monkeypatch.setattr(interpreter.interpreter_builder, "options", options)


def _remembered(function, key):
    results = {}

    def call(argument):
        if (name := key(argument)) not in results:
            results[name] = function(argument)
        return results[name]

    return call
