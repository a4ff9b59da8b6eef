"""The entry point of the `pyg-setpool` command.

It is a separate package because importing any part of `pyg_setpool` imports torch, which takes
seconds. `--help` should not wait for that.
"""


def main() -> None:
    from pyg_setpool_cli.commands import app

    app(prog_name="pyg-setpool")
