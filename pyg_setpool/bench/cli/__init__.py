"""From flags, config files and arguments to `Settings`, and what the terminal shows."""

import gc


def main() -> None:
    from pyg_setpool.bench.cli.commands import app

    # The collector need not walk torch's modules again: that costs forked workers their shared
    # pages, and two seconds at exit.
    gc.freeze()
    app(prog_name="pyg-setpool")
