"""The entry point of the `pyg-setpool` command.

It is a separate package because importing any part of `pyg_setpool` imports torch, which takes
seconds. `--help` should not wait for that.
"""


def main() -> None:
    try:
        from pyg_setpool_cli.commands import app
    except KeyboardInterrupt:  # from here on, Typer handles it
        raise SystemExit(130) from None
    app(prog_name="pyg-setpool")
