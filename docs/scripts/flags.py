"""A MkDocs hook that replaces ``<!-- flags: COMMAND -->`` with tables of that command's flags.

The tables have the text of ``--help``, and one of them stands for each of its panels.
"""

import re
from collections import defaultdict
from typing import Any

import typer

from pyg_setpool_cli.commands import app


def _text(words: str) -> str:
    """Returns help as Markdown, in which quoted examples and flags are code."""
    parts = re.split(r"((?<!\w)'[^']+'|--[\w-]+|\$\w+)", words)
    parts[::2] = (re.sub(r"[*_|]", r"\\\g<0>", part) for part in parts[::2])
    parts[1::2] = (part.strip("'").join("``") for part in parts[1::2])
    return "".join(parts)


def _default(parameter: Any) -> str:
    if isinstance(parameter.show_default, str):
        return _text(parameter.show_default)
    if parameter.required:
        return "required"
    if isinstance(parameter.default, bool):
        return "on" if parameter.default else "off"
    # Without spaces after its commas, a list could not wrap.
    return "" if parameter.default is None else _text(str(parameter.default).replace(",", ", "))


def flag_tables(command: str) -> str:
    panels = defaultdict(list)
    for parameter in typer.main.get_command(app).commands[command].params:
        names = [*parameter.opts, *parameter.secondary_opts]
        flags = ", ".join(f"`{name if name.startswith('-') else name.upper()}`" for name in names)
        row = f"| {flags} | {_default(parameter)} | {_text(parameter.help)} |"
        panels[parameter.rich_help_panel or "Option"].append(row)
    return "\n\n".join(
        "\n".join([f"| {panel} | Default | Meaning |", "|---" * 3 + "|", *rows])
        for panel, rows in panels.items()
    )


def on_page_markdown(markdown: str, **_: object) -> str:
    return re.sub(r"<!-- flags: (\w+) -->", lambda match: flag_tables(match[1]), markdown)
