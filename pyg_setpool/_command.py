"""Lets the `pyg-setpool` command end in one line, from before torch is imported.

Python imports the package before any of its entry points, so the package imports this first. In
any other program it changes nothing.
"""

import atexit
import os
import signal
import sys
import threading
import warnings
from contextlib import suppress
from pathlib import PurePath
from typing import Any, NoReturn

INTERRUPTED = "Interrupted. If the run has an --out, the same command goes on from here."
_GRACE_SECONDS = 3


def is_command() -> bool:
    program = PurePath(sys.argv[0] if sys.argv else "")
    if program.name == "-m":  # Python is still looking for the module
        return sys.orig_argv[-len(sys.argv)] in ("pyg_setpool", "-mpyg_setpool")
    return program.stem == "pyg-setpool" or program.parts[-2:] == ("pyg_setpool", "__main__.py")


def start() -> None:
    """Until `take_over`, Ctrl-C ends the process at once: nothing has been written."""
    warnings.filterwarnings("ignore", "`torch.jit.script` is")  # PyG's to mend, not the user's
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:  # a worker ignores it
        signal.signal(signal.SIGINT, _interrupt_start)


def take_over() -> None:
    """From here on, Ctrl-C and an output that fails unwind the run, which stops its workers."""
    if signal.getsignal(signal.SIGINT) is _interrupt_start:
        signal.signal(signal.SIGINT, lambda *_: _stop(INTERRUPTED, 130))
    if sys.stdout is None:
        _stop("Error: standard output is closed. Send it to a file, or to /dev/null.", 1)
    sys.stdout = _Output(sys.stdout)
    sys.stderr = sys.stderr and _Output(sys.stderr)


class _Output:
    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._stream, name)
        return _Output(found) if name == "buffer" else found

    def write(self, text: Any) -> int:
        return self._try(self._stream.write, text)

    def flush(self) -> None:
        self._try(self._stream.flush)

    @staticmethod
    def _try(method: Any, *arguments: Any) -> Any:
        try:
            return method(*arguments)
        except OSError as error:
            _stop(f"Error: cannot write the output: {error.strerror}. Send it elsewhere.", 1)


def _say(line: str) -> None:
    with suppress(OSError):
        cursor = "\n\x1b[?25h" * os.isatty(2)  # which the progress bar hides
        os.write(2, f"{cursor}{line}\n".encode())


def _interrupt_start(*_: Any) -> NoReturn:
    _say(INTERRUPTED)
    os._exit(130)


def _stop(line: str, status: int) -> NoReturn:
    """C code may swallow the exception or turn it into another, so silence and a timer follow."""
    _say(line)
    for descriptor in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
    atexit.register(os._exit, status)
    timer = threading.Timer(_GRACE_SECONDS, os._exit, [status])
    timer.daemon = True
    timer.start()
    raise SystemExit(status)


if is_command():
    start()
