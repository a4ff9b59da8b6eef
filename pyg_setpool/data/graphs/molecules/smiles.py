"""A table with a column of SMILES, which RDKit reads and ogb turns into graphs."""

import re
from collections import Counter
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pyg_setpool.data.dataset import Source
from pyg_setpool.data.errors import DataError, quote, quote_all
from pyg_setpool.data.graphs.attributes import refuse_attributes
from pyg_setpool.data.graphs.dataset import Graphs, labelled_adjacency, sizes_to_ptr
from pyg_setpool.data.graphs.molecules.ogb import import_ogb
from pyg_setpool.data.io.extras import require
from pyg_setpool.data.io.splits import own_split, words
from pyg_setpool.data.tabular.cells import find_name
from pyg_setpool.data.tabular.columns import body, check_distinct
from pyg_setpool.data.tabular.find import list_tables, open_table, read_tables
from pyg_setpool.data.tabular.labels import GROUP, choose_target, read_labels
from pyg_setpool.data.tabular.table import Table

_SMILES = re.compile(r"([\w.-]+[ _.-]?)?smiles([ _.-]?\w+)?", re.IGNORECASE)
_NAMES = r"(\w+_)?name", r"(\w+_)?(c?id|identifier)", r"mol(ecule)?|compound|drug|title"
_COUNTER = re.compile(r"|num(ber)?|no|index|unnamed_0|split")
_NO_MOLECULE = {
    "num_nodes": 0,
    "edge_index": np.empty((2, 0), np.int64),
    "node_feat": np.empty((0, 9), np.int64),
    "edge_feat": np.empty((0, 3), np.int64),
}


class _Row(NamedTuple):
    table: Table
    line: int
    split: str | None
    cells: dict[str, str]


def holds_smiles(path: Path) -> bool:
    with suppress(DataError):
        tree, names = list_tables(path)
        for name in names[:5]:
            rows = islice(open_table(tree, name).rows(), 20)
            if any(_SMILES.fullmatch(cell) for _, row in rows for cell in row):
                return True
    return False


def read_smiles(path: Path, source: Source) -> Graphs:
    """Molecules that RDKit rejects, and those without any label, are left out and named."""
    refuse_attributes(source, "The features of atoms")
    name, rows = _rows(path, source)
    heading, place = list(rows[0].cells), rows[0].table.path
    column = _smiles_column(heading, place)
    others = [key for key in heading if not _SMILES.fullmatch(key)]
    naming = [key for form in _NAMES for key in others if re.fullmatch(form, words(key))]
    naming = [key for key in naming if not find_name(key, source.target)]
    telling = [k for k in naming if len({row.cells[k] for row in rows}) > 0.6 * len(rows)]
    names = [(telling and row.cells[telling[0]]) or row.cells[column] for row in rows]
    chosen = [] if source.like else _targets(others, naming, source, place)
    cells = np.array([[row.table.parse(row.cells[key]) for key in chosen] for row in rows], object)

    def leave_out(places: list[int], why: str) -> set[int]:
        if places:
            which = ", ".join(f"{quote(names[n])} (line {rows[n].line})" for n in places[:50])
            source.notify(
                f"{name}: left out {len(places)} {why}: {which}{' ...' * (len(places) > 50)}"
            )
        return set(places)

    molecules = _molecules([row.cells[column] for row in rows])
    bad = [n for n, molecule in enumerate(molecules) if molecule is None]
    rejected = leave_out(bad, "molecule(s) whose SMILES RDKit rejects")
    if source.like:  # each row keeps its place, as a graph without nodes if need be
        _name_new_elements(names, molecules, source)
        fields = _arrays([molecule or _NO_MOLECULE for molecule in molecules])
        labels = source.no_labels(len(rows))
        return Graphs(name=name, names=tuple(names), rejected=tuple(bad), **fields, **labels)
    words_too = source.task == "classification"  # then NA may be a class
    blank = [
        n
        for n, row in enumerate(rows)
        if n not in rejected and all(_is_missing(row, key, words_too) for key in chosen)
    ]
    rejected |= leave_out(blank, "molecule(s) without a label")
    kept = [n for n in range(len(rows)) if n not in rejected]
    if not kept:
        raise DataError(f"{place} has no usable molecule in {quote(column)}. Check the file.")
    for key in (*telling[:1], column):
        counts = Counter(rows[n].cells[key] for n in kept)
        if repeated := [value for value, count in counts.items() if value and count > 1]:
            source.notify(
                f"{name}: kept all rows that repeat a {quote(key)}: {quote_all(repeated)}"
            )

    def blame(n: int, message: str) -> DataError:
        return rows[kept[n]].table.at(rows[kept[n]].line, message)

    fields = _arrays([molecules[n] for n in kept])
    fields |= {"name": name, "names": tuple(names[n] for n in kept)}
    source.notify(f"{name}: molecules from {quote(column)}, labels from {quote_all(chosen)}")
    columns = {key: tuple(rows[n].cells[key] for n in kept) for key in heading}
    if str(source.groups).lower() == "scaffold" and not find_name("scaffold", columns):
        columns["scaffold"] = _scaffolds(columns[column])
    split = own_split([rows[n].split for n in kept], validate=True)
    labels = read_labels(cells[kept], source.task, blame)
    return Graphs(**fields, columns=columns, targets=tuple(chosen), split=split, **labels)


def _rows(path: Path, source: Source) -> tuple[str, list[_Row]]:
    name, tables = read_tables(source, path)
    rows: list[_Row] = []
    for split, table in tables.items():
        (_, heading), *rest = body(table, _SMILES)
        check_distinct(table.path, heading)
        if not rest or (rows and set(heading) != set(rows[0].cells)):
            fault = f"other columns than {rows[0].table.path}" if rest else "only a heading"
            raise DataError(f"{table.path} has {fault}. Mend it, or move it to another folder.")
        rows += [_Row(table, n, split, dict(zip(heading, row, strict=True))) for n, row in rest]
    return name, rows


def _smiles_column(heading: list[str], place: str) -> str:
    found = [key for key in heading if _SMILES.fullmatch(key)]
    found = [key for key in found if key.lower() == "smiles"] or found
    if len(found) != 1:
        held = f"could be in any of {quote_all(found)}" if found else "have no column"
        raise DataError(f"{place}: the SMILES {held}. Call the right one 'smiles'.")
    return found[0]


def _targets(others: list[str], naming: list[str], source: Source, place: str) -> list[str]:
    plain = [
        k for k in others if not (k in naming or _COUNTER.fullmatch(words(k)) or GROUP.fullmatch(k))
    ]
    chosen = choose_target(others if source.target else plain, source.target, place)
    if not source.target and len(plain) > 1 and " " in chosen[0]:  # such as Target Organism
        raise DataError(
            f"{place}: the label could be any of {quote_all(plain)}. Name it with --target."
        )
    return chosen


def _is_missing(row: _Row, key: str, words_too: bool) -> bool:
    cell = row.table.parse(text := row.cells[key])
    return not text or (not words_too and not isinstance(cell, str) and np.isnan(cell))


def _molecules(smiles: list[str]) -> list[Any]:
    """ogb's graph of each, or None."""
    chem, base = (require(f"rdkit.{name}", "chem", "Reading SMILES") for name in ("Chem", "rdBase"))
    to_graph = import_ogb("utils.mol", "chem").smiles2graph

    def read(text: str) -> Any:
        with suppress(ValueError):  # for a kind of bond that ogb has no code for
            whole = re.fullmatch(r"\S+( \|.*\|)?", text)  # RDKit takes a second word for a name
            return to_graph(text) if whole and chem.MolFromSmiles(text) else None

    with base.BlockLogs():
        return list(map(read, smiles))


def _name_new_elements(names: list[str], molecules: list[Any], source: Source) -> None:
    known = set((source.like or {}).get("elements", ()))
    odd = [
        n for n, m in zip(names, molecules, strict=True) if m and set(m["node_feat"][:, 0]) - known
    ]
    if odd:
        source.notify(
            f"Do not trust the predictions for {quote_all(odd)}: they have chemical elements that "
            "training never saw."
        )


def _arrays(molecules: list[dict[str, Any]]) -> dict[str, Any]:
    ptr = sizes_to_ptr(np.array([molecule["num_nodes"] for molecule in molecules]))
    edges = [m["edge_index"].T + start for m, start in zip(molecules, ptr, strict=False)]
    adjacency, origin = labelled_adjacency(np.concatenate(edges), ptr[-1])
    atoms, bonds = (np.concatenate([m[k] for m in molecules]) for k in ("node_feat", "edge_feat"))
    return {"ptr": ptr, "adjacency": adjacency, "atoms": atoms, "bonds": bonds[origin]}


def _scaffolds(smiles: tuple[str, ...]) -> tuple[str, ...]:
    """Bemis and Murcko's, without stereochemistry. Molecules without a ring share one."""
    murcko = require("rdkit.Chem.Scaffolds.MurckoScaffold", "chem", "--groups scaffold")
    with require("rdkit.rdBase", "chem", "--groups scaffold").BlockLogs():
        return tuple(murcko.MurckoScaffoldSmiles(text) or "acyclic" for text in smiles)
