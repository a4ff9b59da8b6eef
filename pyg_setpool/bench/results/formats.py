"""Writes tables as Markdown, LaTeX and CSV.

Names come from users. tabulate escapes no Markdown, and pandas leaves `<>|[]*` active in LaTeX, so
the escaping is ours.
"""

import re

import pandas as pd
from tabulate import tabulate

from pyg_setpool.bench.results.store import Row
from pyg_setpool.bench.results.tables import Table
from pyg_setpool.bench.results.text import printable, to_csv

_MARKDOWN = {char: f"\\{char}" for char in "\\`*_[]|#{}"} | {
    "<": "&lt;",
    ">": "&gt;",
    "&": "&amp;",
    "~": "&#126;",
    "$": "&#36;",
}
_LATEX = {char: f"\\{char}" for char in "#$%&_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # after a line break, it would open an argument
    "]": "{]}",
    "*": "{*}",
    "±": r"$\pm$",
}
_CSV_NAMES = "dataset", "backbone", "pool", "protocol", "optimistic", "split", "metric"
_CSV_DETAILS = "nll", "ece", "ece_pooled", "ari", "parameters", "epoch_seconds", "seconds"


def as_markdown(tables: list[Table]) -> str:
    blocks = []
    for table in tables:
        count = table.text_columns
        lines = [[*map(_markdown, line[:count]), *line[count:]] for line in table.lines]
        headings = list(map(_markdown, table.headings))
        align = ["left"] * count + ["right"] * (len(headings) - count)
        grid = tabulate(lines, headings, "pipe", colalign=align, disable_numparse=True)
        blocks += [f"## {_markdown(table.title)}", grid, _markdown(" ".join(table.notes))]
    return "\n\n".join(blocks) + "\n"


def as_latex(tables: list[Table]) -> str:
    blocks = ["% Needs \\usepackage{booktabs}.\n"]
    for table in tables:
        count = table.text_columns
        lines = [
            [*map(_latex, line[:count]), *map(_latex_number, line[count:])] for line in table.lines
        ]
        frame = pd.DataFrame(lines, columns=list(map(_latex, table.headings)))
        text = frame.style.hide(axis="index").to_latex(
            column_format="l" * count + "r" * (len(table.headings) - count),
            caption=_latex(" ".join([f"{table.title}.", *table.notes])),
            position_float="centering",
            hrules=True,
        )
        blocks.append(text.replace("\\centering", "\\centering\\small", 1))
    return "".join(blocks)


def as_csv(rows: list[Row]) -> str:
    """Returns one line per row, with unrounded numbers and every setting."""
    lines = []
    for row in rows:
        line = {key: row[key] for key in (*_CSV_NAMES, "mean", "std")}
        for key in ("mean", "low", "high", "corrected"):
            line[f"difference_{key}"] = (row["difference"] or {}).get(key)
        line["baseline"] = (row["baseline"] or {}).get("mean")
        line |= {key: row[key] for key in (*_CSV_DETAILS, "data_hash")}
        line |= {"seeds": " ".join(map(str, row["seeds"])), "unfinished": len(row["problems"])}
        model = {f"model_{key}": value for key, value in row["model"].items()}
        lines.append(line | row["settings"] | model)
    headings = list(dict.fromkeys(key for line in lines for key in line))
    return to_csv([headings, *([line.get(key) for key in headings] for line in lines)])


def _markdown(text: str) -> str:
    return printable(text).translate(str.maketrans(_MARKDOWN))


def _latex(text: str) -> str:
    return printable(text).translate(str.maketrans(_LATEX))


def _latex_number(text: str) -> str:
    return re.sub(r"-(?=\d)", "$-$", _latex(text))
