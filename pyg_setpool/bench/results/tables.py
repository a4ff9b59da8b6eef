"""Rows as tables of plain text, which the terminal and every report format share."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from pyg_setpool.bench.results.metrics import METRICS
from pyg_setpool.bench.results.rows import group_records
from pyg_setpool.bench.results.store import Record, Row
from pyg_setpool.bench.specs import parse

Folds = dict[str, list[Record]]  # by the names of their rows
_SPLITS = {"own": "its own split", "generated": "generated tasks", "classes": "held-out classes"}
_BASELINES = {"regression": "training mean", "clustering": "one Gaussian"}


class Table(NamedTuple):
    title: str
    headings: list[str]
    names: int  # the first columns hold names, the others numbers
    lines: list[list[str]]
    notes: list[str]


class Studies:
    """What a kind of data adds to the results of complete rows that share data and protocol."""

    @staticmethod
    def tables(title: str, rows: list[Row], folds: Folds) -> Iterable[Table]:
        return ()

    @staticmethod
    def figures(title: str, rows: list[Row], folds: Folds) -> Iterable[tuple[str, Any]]:
        """Matplotlib's figures, each with a name of its own. Import matplotlib here."""
        return ()


Kinds = Mapping[str, type[Studies]]


def all_tables(rows: list[Row], records: list[Record], kinds: Kinds) -> list[Table]:
    tables = [explain_spread(_table(title, group), group) for title, group in comparable(rows)]
    for kind, title, group, folds in by_kind(rows, records):
        tables += [explain_spread(own, group) for own in kinds[kind].tables(title, group, folds)]
    return tables


def by_kind(rows: list[Row], records: list[Record]) -> Iterator[tuple[str, str, list[Row], Folds]]:
    """The complete rows, in groups that can be compared."""
    folds = {name: [own[p] for p in sorted(own)] for name, own in group_records(records).items()}
    for title, group in comparable([row for row in rows if row["mean"] is not None]):
        yield group[0].get("kind", "graphs"), title, group, folds


def spread(metric: str, scores: Any) -> str:
    """The mean of one score a fold, with their standard deviation if there are several."""
    show = METRICS[metric].show
    return show(np.mean(scores)) + f" ± {show(np.std(scores))}" * (len(scores) > 1)


def explain_spread(table: Table, rows: list[Row]) -> Table:
    """Notes what ± means, if the table of these `rows` shows any."""
    if not any("±" in cell for line in table.lines for cell in line[table.names :]):
        return table
    over = ["folds"] * (rows[0]["settings"]["folds"] > 1)
    over += ["seeds"] * any(len(row["seeds"]) > 1 for row in rows)
    note = f"± is the standard deviation over {' and '.join(over)}."
    return table._replace(notes=[*table.notes, note])


def baseline_line(rows: list[Row], headings: list[str], name_column: str) -> list[list[str]]:
    """The last line of a table of these `rows`, if they have a baseline in one of its metrics."""
    metric = rows[0]["metric"]
    baselines = [row["baseline"]["scores"] for row in rows if row["baseline"]]
    if not baselines or METRICS[metric].heading not in headings:
        return []
    cells = {name_column: f"({_baseline_name(rows[0])})"}
    cells[METRICS[metric].heading] = spread(metric, max(baselines, key=len))
    return [[cells.get(heading, "") for heading in headings]]


def comparable(rows: list[Row]) -> list[tuple[str, list[Row]]]:
    """The rows that share data, folds and protocol, under a title."""
    groups = defaultdict(list)
    for row in rows:
        key = row["dataset"], row["data_hash"], row["split"], row["settings"]["folds"]
        groups[key, row["protocol"], row["metric"]].append(row)
    counts = Counter(_title(group[0]) for group in groups.values())
    titled = []
    for group in groups.values():
        title, first = _title(group[0]), group[0]
        if counts[title] > 1:
            title += f" (data {first['data_hash'][:8]}, split {first['split']})"
        titled.append((title, group))
    return titled


def distinctions(rows: list[Row]) -> list[str]:
    """For each row, the settings in which the rows differ, other than backbone and pool."""

    def varies(key: str, row: Row) -> bool:
        kind = key.removesuffix("_code")  # tells apart only the edits of one class
        peers = rows if kind == key else [other for other in rows if other[kind] == row[kind]]
        return any(other["settings"].get(key) != row["settings"][key] for other in peers)

    def defaults(row: Row, part: str) -> list[str]:
        """One name may stand for other defaults in the rows of another release."""
        peers = [other for other in rows if other[part] == row[part]]
        options = [parse(own["model"][part]).options for own in (row, *peers)]
        keys = sorted({key for own in options for key in own})
        differing = [key for key in keys if any(o.get(key) != options[0].get(key) for o in options)]
        return [f"{key}={options[0][key]}" for key in differing if key in options[0]]

    def settings(row: Row) -> list[str]:
        keys = [key for key in row["settings"] if key not in ("backbone", "pool")]
        return [f"{key}={row['settings'][key]}" for key in keys if varies(key, row)]

    return [", ".join(settings(r) + defaults(r, "backbone") + defaults(r, "pool")) for r in rows]


def labels(rows: list[Row]) -> list[str]:
    """What tells each row from the others."""
    several = len({row["backbone"] for row in rows}) > 1
    return [
        ", ".join(filter(None, [row["backbone"] * several, row["pool"], extra]))
        for row, extra in zip(rows, distinctions(rows), strict=True)
    ]


def _title(row: Row) -> str:
    kind, folds = row["split"].split("-")[0], row["settings"]["folds"]
    if kind == "stratified" and row["task"] == "regression":  # which has no strata
        kind = "random"
    split = _SPLITS.get(kind, f"{folds} {kind} fold{'s' * (folds > 1)}")
    metric = f", by {row['metric']}" * ("metric" in row["settings"])
    return f"{row['dataset']}, {split}, protocol {row['protocol']}{metric}"


def _table(title: str, rows: list[Row]) -> Table:
    metric = METRICS[rows[0]["metric"]]
    seeds = [str(len(row["seeds"])) for row in rows]
    names = {
        "Backbone": [row["backbone"] for row in rows],
        "Pool": [row["pool"] for row in rows],
        "Settings": distinctions(rows),
    }
    numbers = {
        metric.heading: [_score(row) for row in rows],
        f"Against {' or '.join(_references(rows))}": [_difference(row) for row in rows],
        **{
            METRICS[key].heading: [_optional(METRICS[key].show, row.get(key)) for row in rows]
            for key in ("nll", "ece", "ari")
            if key != rows[0]["metric"]
        },
        "Params": [_optional("{:,}".format, row["parameters"]) for row in rows],
        "Epoch (s)": [_optional("{:.3f}".format, row["epoch_seconds"]) for row in rows],
        "Seeds": seeds if len(set(seeds)) > 1 else [],
    }
    if len(set(names["Backbone"])) == 1:
        title += f", backbone {names.pop('Backbone')[0]}"
    if set(seeds) != {"1"} and not numbers["Seeds"]:
        title += f", {seeds[0]} seeds"
    columns = {heading: cells for heading, cells in (names | numbers).items() if any(cells)}
    lines = [list(line) for line in zip(*columns.values(), strict=True)]
    lines += baseline_line(rows, list(columns), "Pool")
    return Table(title, list(columns), len(names.keys() & columns), lines, _notes(rows))


def _references(rows: list[Row]) -> list[str]:
    return list(dict.fromkeys(row["difference"]["against"] for row in rows if row["difference"]))


def _baseline_name(row: Row) -> str:
    return _BASELINES.get(row["task"], "majority class")


def _optional(show: Any, value: float | None) -> str:
    return "" if value is None else show(value)


def _score(row: Row) -> str:
    if row["mean"] is None:
        counts = Counter(problem["status"] for problem in row["problems"])
        return ", ".join(f"{count} fold(s) {status}" for status, count in counts.items())
    return spread(row["metric"], row["scores"])


def _difference(row: Row) -> str:
    if not (difference := row["difference"]):
        return ""
    show = METRICS[row["metric"]].show
    mean, low, high = (difference[key] for key in ("mean", "low", "high"))
    return show(mean, "+") + ("" if low is None else f" [{show(low, '+')}, {show(high, '+')}]")


def _spelled(choice: dict[str, Any]) -> str:
    return ", ".join(f"{key}={value}" for key, value in choice.items())


def _baseline_notes(rows: list[Row]) -> list[str]:
    sign, name = METRICS[rows[0]["metric"]].sign, _baseline_name(rows[0])
    worse, unclear, unknown = [], [], []
    for row, label in zip(rows, labels(rows), strict=True):
        if not row["baseline"]:
            unknown += [label] * (row["mean"] is not None)
        elif sign * (difference := row["baseline"]["difference"])["mean"] <= 1e-12:
            worse.append(label)
        elif difference["low"] is not None and difference["low"] <= 0 <= difference["high"]:
            unclear.append(label)
    verdicts = {
        f"Does not beat the baseline ({name})": worse,
        f"Within noise of the baseline ({name})": unclear,
        "Stored by an earlier release, without a baseline": unknown,
    }
    return [f"{verdict}: {'; '.join(own)}." for verdict, own in verdicts.items() if own]


def _calibration_notes(rows: list[Row]) -> list[str]:
    unpooled = [
        label
        for row, label in zip(rows, labels(rows), strict=True)
        if row["ece"] is not None and not row["ece_pooled"] and row["settings"]["folds"] > 1
    ]
    return [f"ECE is a mean over folds, which inflates it, for: {'; '.join(unpooled)}."] * bool(
        unpooled
    )


def _notes(rows: list[Row]) -> list[str]:
    notes = [
        "Scores are optimistic: the epoch is chosen on the test folds."
        if rows[0]["optimistic"]
        else "The epoch is chosen on a validation split."
    ]
    intervals = [d for row in rows if (d := row["difference"]) and d["low"] is not None]
    if intervals:
        how = (
            "corrected for overlapping training sets"
            if intervals[0]["corrected"]
            else "over seeds, on this one split"
        )
        notes.append(
            f"Differences from {' or '.join(_references(rows))} pooling are paired, "
            f"with 95% intervals {how}."
        )
    elif _references(rows):
        notes.append("One split and one seed give no interval. For one, pass --seed 0,1,2.")
    notes += _baseline_notes(rows) + _calibration_notes(rows)
    for row in rows:
        if chosen := Counter(map(_spelled, filter(None, row.get("chosen_settings") or ()))):
            counts = "; ".join(f"{text} in {count}" for text, count in chosen.most_common())
            notes.append(f"{row['backbone']} {row['pool']} chose {counts} fold(s).")
        errors = Counter((p["status"], p["error"]) for p in row["problems"] if p["error"])
        notes += [
            f"{row['backbone']} {row['pool']}: {count} fold(s) {status}. {error}"
            for (status, error), count in errors.items()
        ]
    return notes
