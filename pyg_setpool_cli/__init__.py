"""The entry point of the `pyg-setpool` command.

It is a package of its own because importing any part of `pyg_setpool` imports torch, which takes
seconds. `--help` should not wait for that, and Ctrl-C should end it without a traceback.
"""

import atexit
import os
import signal
import sys
import threading
import warnings
from contextlib import suppress
from typing import Any, NoReturn

from pyg_setpool_cli.commands import INTERRUPTED, app

_GRACE_SECONDS = 3

# PyG causes it on import. The filter is set here so that spawned workers get it too.
warnings.filterwarnings("ignore", "`torch.jit.script` is")


def main() -> None:
    """Ctrl-C and a failed write end the command with one line, and stop its workers."""
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, lambda *_: _stop(INTERRUPTED, 130))
    if sys.stdout is None:
        _stop("Error: standard output is closed. Send it to a file, or to /dev/null.", 1)
    sys.stdout = _Output(sys.stdout)
    sys.stderr = sys.stderr and _Output(sys.stderr)
    app(prog_name="pyg-setpool")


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


def _stop(line: str, status: int) -> NoReturn:
    """C code may swallow the exception or turn it into another, so silence and a timer follow."""
    with suppress(OSError):
        cursor = "\n\x1b[?25h" * os.isatty(2)  # which the progress bar hides
        os.write(2, f"{cursor}{line}\n".encode())
    for descriptor in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
    atexit.register(os._exit, status)
    timer = threading.Timer(_GRACE_SECONDS, os._exit, [status])
    timer.daemon = True
    timer.start()
    raise SystemExit(status)
