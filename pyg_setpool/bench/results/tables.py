"""Turns rows into tables of plain text, which the terminal and every report format share."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from pyg_setpool.bench.results.metrics import METRICS
from pyg_setpool.bench.results.rows import group_records
from pyg_setpool.bench.results.store import Record, Row
from pyg_setpool.bench.results.studies import Result
from pyg_setpool.bench.specs import expand

_SPLITS = {"own": "its own split", "generated": "generated tasks", "classes": "held-out classes"}
_BASELINES = {"regression": "training mean", "clustering": "one Gaussian"}


class Table(NamedTuple):
    title: str
    headings: list[str]
    text_columns: int  # the first columns hold text, the others numbers
    lines: list[list[str]]
    notes: list[str]
    row_names: Sequence[str] = ()  # the rows of results that the first lines show


class Studies:
    """The tables and figures that a kind of data adds for complete, comparable rows."""

    @staticmethod
    def tables(title: str, results: list[Result]) -> Iterable[Table]:
        return ()

    @staticmethod
    def figures(title: str, results: list[Result]) -> Iterable[tuple[str, Any]]:
        """Returns matplotlib figures with unique names. Import it here, as it loads slowly."""
        return ()


Kinds = Mapping[str, type[Studies]]


def all_tables(rows: list[Row], records: list[Record], kinds: Kinds) -> list[Table]:
    tables = [_explain_spread(_table(title, group), group) for title, group in _comparable(rows)]
    for title, results in complete_groups(rows, records):
        if "study" not in results[0].records[0]:
            continue
        group = [result.row for result in results]
        for table in kinds[group[0]["kind"]].tables(title, results):
            if group[0]["optimistic"]:
                table.notes.append("The weights are those of the last epoch.")
            tables.append(_explain_spread(table, group))
    return tables


def complete_groups(rows: list[Row], records: list[Record]) -> Iterator[tuple[str, list[Result]]]:
    """Yields the rows that have a mean in comparable groups, each with a title."""
    folds = {name: [f[key] for key in sorted(f)] for name, f in group_records(records).items()}
    for title, group in _comparable([row for row in rows if row["mean"] is not None]):
        labelled = zip(labels(group), group, strict=True)
        yield title, [Result(label, row, folds[row["name"]]) for label, row in labelled]


def spread(metric: str, scores: Any) -> str:
    """Returns the mean of `scores` as text, with their standard deviation if there are several."""
    mean, std = (METRICS[metric].format(reduce(scores)) for reduce in (np.mean, np.std))
    return f"{mean} ± {std}" if len(scores) > 1 else mean


def baseline_line(rows: list[Row], headings: list[str], name_column: str) -> list[list[str]]:
    """Returns a list with the baseline's line, or an empty one if the table has no place for it."""
    metric = rows[0]["metric"]
    baselines = [row["baseline"]["scores"] for row in rows if row["baseline"]]
    if not baselines or METRICS[metric].heading not in headings:
        return []
    cells = {name_column: f"({baseline_name(rows[0])})"}
    cells[METRICS[metric].heading] = spread(metric, max(baselines, key=len))
    return [[cells.get(heading, "") for heading in headings]]


def differing_settings(rows: list[Row]) -> list[str]:
    """Returns, for each row, its values of the settings in which the rows differ."""

    def peers(row: Row, component: str) -> list[Row]:
        return [other for other in rows if other[component] == row[component]]

    def differing(ours: dict[str, Any], others: list[dict[str, Any]]) -> dict[str, Any]:
        return {k: v for k, v in ours.items() if any(other.get(k) != v for other in others)}

    def describe(row: Row) -> str:
        values = differing(row["settings"], [other["settings"] for other in rows])
        for component in ("backbone", "pool"):
            values.pop(component, None)
            code = f"{component}_code"  # shown only to separate the versions of one class
            if len({peer["settings"].get(code) for peer in peers(row, component)}) == 1:
                values.pop(code, None)
        items = list(values.items())
        for component in ("backbone", "pool"):  # one name may have other defaults in other rows
            ours, *others = (
                expand(one["model"][component])[0].options for one in (row, *peers(row, component))
            )
            items += differing(ours, others).items()
        return _assignments(items)

    return [describe(row) for row in rows]


def labels(rows: list[Row]) -> list[str]:
    """Returns a label for each row that distinguishes it from the others."""
    several = len({row["backbone"] for row in rows}) > 1
    return [
        ", ".join(filter(None, [row["backbone"] if several else "", row["pool"], settings]))
        for row, settings in zip(rows, differing_settings(rows), strict=True)
    ]


def _comparable(rows: list[Row]) -> list[tuple[str, list[Row]]]:
    """Groups the rows that share data, folds, protocol and metric, each under a unique title."""
    groups = defaultdict(list)
    for row in rows:
        data = row["dataset"], row["data_hash"], row["split"], row["settings"]["folds"]
        groups[data, row["protocol"], row["metric"]].append(row)
    titles = [_title(group[0]) for group in groups.values()]
    for suffix in (", by {metric}", " (data {data_hash:.8}, split {split})"):
        longer = [t + suffix.format(**g[0]) for t, g in zip(titles, groups.values(), strict=True)]
        variants = Counter(title for title, _ in set(zip(titles, longer, strict=True)))
        titles = [b if variants[a] > 1 else a for a, b in zip(titles, longer, strict=True)]
    return list(zip(titles, groups.values(), strict=True))


def _title(row: Row) -> str:
    method, count = row["split"].partition("-")[0], row["settings"]["folds"]
    if method == "stratified" and row["task"] == "regression":  # it has no strata
        method = "random"
    split = _SPLITS.get(method, f"{count} {method} {'folds' if count > 1 else 'fold'}")
    return f"{row['dataset']}, {split}, protocol {row['protocol']}"


def _table(title: str, rows: list[Row]) -> Table:
    metric = rows[0]["metric"]
    seeds = [str(len(row["seeds"])) for row in rows]
    texts = {
        "Backbone": [row["backbone"] for row in rows],
        "Pool": [row["pool"] for row in rows],
        "Settings": differing_settings(rows),
    }
    numbers = {
        METRICS[metric].heading: [_score(row) for row in rows],
        f"Against {_references(rows)}": [_difference(row) for row in rows],
        **{
            METRICS[key].heading: [_optional(METRICS[key].format, row[key]) for row in rows]
            for key in ("nll", "ece", "ari")
            if key != metric
        },
        "Params": [_optional("{:,}".format, row["parameters"]) for row in rows],
        "Epoch (s)": [_optional("{:.3f}".format, row["epoch_seconds"]) for row in rows],
    }
    if len(set(texts["Backbone"])) == 1:
        title += f", backbone {texts.pop('Backbone')[0]}"
    if len(set(seeds)) > 1:
        numbers["Seeds"] = seeds
    elif seeds[0] != "1":
        title += f", {seeds[0]} seeds"
    columns = {heading: cells for heading, cells in (texts | numbers).items() if any(cells)}
    lines = [list(line) for line in zip(*columns.values(), strict=True)]
    lines += baseline_line(rows, list(columns), "Pool")
    notes = [*_method_notes(rows), *_verdict(rows), *_score_notes(rows), *_fold_notes(rows)]
    names = [row["name"] for row in rows]
    return Table(title, list(columns), len(texts.keys() & columns), lines, notes, names)


def _explain_spread(table: Table, rows: list[Row]) -> Table:
    """Adds a note on what ± means, if the table shows any."""
    if not any("±" in cell for line in table.lines for cell in line[table.text_columns :]):
        return table
    several = {
        "folds": rows[0]["settings"]["folds"] > 1,
        "seeds": any(len(row["seeds"]) > 1 for row in rows),
    }
    over = " and ".join(name for name in several if several[name])
    return table._replace(notes=[*table.notes, f"± is the standard deviation over {over}."])


def _references(rows: list[Row]) -> str:
    return " or ".join({row["difference"]["against"]: 0 for row in rows if row["difference"]})


def baseline_name(row: Row) -> str:
    return _BASELINES.get(row["task"], "majority class")


def _optional(format: Any, value: float | None) -> str:
    return "" if value is None else format(value)


def _assignments(items: Iterable[tuple[str, Any]]) -> str:
    return ", ".join(f"{key}={value}" for key, value in items)


def _score(row: Row) -> str:
    if row["mean"] is None:
        counts = Counter(problem["status"] for problem in row["problems"])
        return ", ".join(f"{count} fold(s) {status}" for status, count in counts.items())
    return spread(row["metric"], row["scores"])


def _difference(row: Row) -> str:
    if not (difference := row["difference"]):
        return ""
    signed = {
        key: METRICS[row["metric"]].format(difference[key], sign="+")
        for key in ("mean", "low", "high")
        if difference[key] is not None
    }
    return "{mean} [{low}, {high}]".format(**signed) if "low" in signed else signed["mean"]


def _method_notes(rows: list[Row]) -> Iterator[str]:
    if rows[0]["optimistic"]:
        yield "Scores are optimistic: the epoch is chosen on the test folds."
    else:
        yield "The epoch is chosen on a validation split."
    if any(row["ece"] is not None for row in rows):
        yield "Lower is better for NLL (log loss) and ECE (calibration error)."
    intervals = [d for row in rows if (d := row["difference"]) and d["low"] is not None]
    paired = f"Differences from {_references(rows)} pooling are paired, with 95% intervals"
    if intervals and intervals[0]["corrected"]:
        yield f"{paired} corrected for overlapping training sets."
    elif intervals:
        yield f"{paired} over seeds, on this one split."
    elif _references(rows):
        yield "One split and one seed give no interval. For one, pass --seed 0,1,2."


def _verdict(rows: list[Row]) -> Iterator[str]:
    """Names the rows whose interval shows a gain over the pool that they are compared with."""
    sign, paired = METRICS[rows[0]["metric"]].sign, zip(rows, labels(rows), strict=True)
    bounds = {
        label: min(sign * d["low"], sign * d["high"])
        for row, label in paired
        if (d := row["difference"]) and d["low"] is not None
    }
    if bounds:
        better = "; ".join(label for label, bound in bounds.items() if bound > 0)
        yield f"Better than {_references(rows)} pooling beyond noise: {better or 'no pool'}."


def _score_notes(rows: list[Row]) -> list[str]:
    """Names the rows that do not clearly beat the baseline, or whose ECE is not pooled."""
    sign, name = METRICS[rows[0]["metric"]].sign, baseline_name(rows[0])
    worse, unclear, unknown, unpooled = [], [], [], []
    for row, label in zip(rows, labels(rows), strict=True):
        if row["mean"] is None:
            continue
        if not row["baseline"]:
            unknown.append(label)
        elif sign * (difference := row["baseline"]["difference"])["mean"] <= 1e-12:
            worse.append(label)
        elif difference["low"] is not None and difference["low"] <= 0 <= difference["high"]:
            unclear.append(label)
        if row["ece"] is not None and not row["ece_pooled"] and row["settings"]["folds"] > 1:
            unpooled.append(label)
    notes = {
        f"Does not beat the baseline ({name})": worse,
        f"Within noise of the baseline ({name})": unclear,
        "Stored without a baseline": unknown,
        "ECE is a mean over folds, which inflates it, for": unpooled,
    }
    return [f"{note}: {'; '.join(names)}." for note, names in notes.items() if names]


def _fold_notes(rows: list[Row]) -> Iterator[str]:
    """Says what each row's folds chose in tuning, and why any did not finish."""
    for row in rows:
        model = f"{row['backbone']} {row['pool']}"
        if chosen := Counter(_assignments(c.items()) for c in row["chosen_settings"] or () if c):
            counts = "; ".join(f"{text} in {count}" for text, count in chosen.most_common())
            yield f"{model} chose {counts} fold(s)."
        errors = Counter((p["status"], p["error"]) for p in row["problems"] if p["error"])
        for (status, error), count in errors.items():
            yield f"{model}: {count} fold(s) {status}. {error}"
