"""Tables as Markdown, LaTeX and CSV. Whatever a name holds, it stays text."""

import re

from pyg_setpool.bench.results.store import Row
from pyg_setpool.bench.results.tables import Table
from pyg_setpool.bench.results.text import printable, to_csv

_HTML = {"<": "&lt;", ">": "&gt;", "&": "&amp;", "~": "&#126;", "$": "&#36;"}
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
_CSV = "dataset", "backbone", "pool", "protocol", "optimistic", "split", "metric", "mean", "std"
_CSV_COSTS = (
    "nll",
    "ece",
    "ece_pooled",
    "ari",
    "parameters",
    "epoch_seconds",
    "seconds",
    "data_hash",
)


def as_markdown(tables: list[Table]) -> str:
    def text(cell: str) -> str:
        cell = re.sub(r"[\\`*_\[\]|#{}]", r"\\\g<0>", printable(cell))
        return "".join(_HTML.get(char, char) for char in cell)

    parts = []
    for table in tables:
        rule = ["---"] * table.names + ["---:"] * (len(table.headings) - table.names)
        lines = [[*map(text, line[: table.names]), *line[table.names :]] for line in table.lines]
        grid = "\n".join(
            f"| {' | '.join(line)} |" for line in [map(text, table.headings), rule, *lines]
        )
        parts += [f"## {text(table.title)}", grid, " ".join(map(text, table.notes))]
    return "\n\n".join(parts) + "\n"


def as_latex(tables: list[Table]) -> str:
    def text(cell: str) -> str:
        return "".join(_LATEX.get(char, char) for char in printable(cell))

    def line(cells: list[str], names: int) -> str:
        numbers = [re.sub(r"-(?=\d)", "$-$", text(cell)) for cell in cells[names:]]
        return " & ".join([*map(text, cells[:names]), *numbers]) + r" \\"

    lines = [r"% Needs \usepackage{booktabs}."]
    for table in tables:
        columns = "l" * table.names + "r" * (len(table.headings) - table.names)
        lines += [
            r"\begin{table}",
            r"\centering\small",
            rf"\caption{{{text(' '.join([table.title + '.', *table.notes]))}}}",
            rf"\begin{{tabular}}{{{columns}}}",
            r"\toprule",
            line(table.headings, table.names),
            r"\midrule",
            *(line(cells, table.names) for cells in table.lines),
            r"\bottomrule",
            r"\end{tabular}",
            r"\end{table}",
        ]
    return "\n".join(lines) + "\n"


def as_csv(rows: list[Row]) -> str:
    """One line per row, with unrounded numbers and every setting."""
    lines = []
    for row in rows:
        line = {key: row[key] for key in _CSV}
        for key in ("mean", "low", "high", "corrected"):
            line[f"difference_{key}"] = (row["difference"] or {}).get(key)
        line["baseline"] = (row["baseline"] or {}).get("mean")
        line |= {key: row[key] for key in _CSV_COSTS}
        line |= {"seeds": " ".join(map(str, row["seeds"])), "unfinished": len(row["problems"])}
        model = {f"model_{key}": value for key, value in row["model"].items()}
        lines.append(line | row["settings"] | model)
    headings = list(dict.fromkeys(key for line in lines for key in line))
    return to_csv([headings, *([line.get(key) for key in headings] for line in lines)])
