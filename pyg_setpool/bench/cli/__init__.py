"""From flags, config files and arguments to `Settings`, and what the terminal shows."""

import gc

from pyg_setpool import _command


def main() -> None:
    from pyg_setpool.bench.cli.commands import app

    # The collector need not walk torch's modules again: that costs forked workers their shared
    # pages, and two seconds at exit.
    gc.freeze()
    _command.take_over()
    app(prog_name="pyg-setpool")
