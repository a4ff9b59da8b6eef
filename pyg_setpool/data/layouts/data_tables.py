"""Tables that hold the examples themselves: SMILES, or the instances of bags."""

import re
from collections.abc import Callable
from contextlib import suppress

import pandas as pd

from pyg_setpool.data import columns
from pyg_setpool.data.errors import DataError, quote, quote_all
from pyg_setpool.data.io.files import File
from pyg_setpool.data.layouts.listing import Listing, table_sets, table_stem
from pyg_setpool.data.manifest import Manifest, find_name, make_table, snake_case
from pyg_setpool.data.readers import smiles
from pyg_setpool.data.readers.cells import to_categories, to_number, to_numbers
from pyg_setpool.data.readers.instances import read_bag_table, read_instances
from pyg_setpool.data.readers.raw import InstanceRows
from pyg_setpool.data.readers.table import TABLE_ENDING, Table, first_row, name_columns
from pyg_setpool.data.source import Source

_SMILES = re.compile(r"([\w.-]+[ _.-]?)?smiles([ _.-]?\w+)?", re.IGNORECASE)
_BAG = re.compile(r"(bag|slide|wsi|set)s?([ _.-]?(id|name|number|index))?", re.IGNORECASE)
_MOLECULE_NAMES = r"(\w+_)?name", r"(\w+_)?(c?id|identifier)", r"mol(ecule)?|compound|drug|title"


def is_data_table(listing: Listing, file: File) -> bool:
    """Whether a table clearly holds many examples: it has SMILES, or bags with several rows."""
    with suppress(DataError):
        table = listing.data_table(file)
        if any(map(_SMILES.fullmatch, first_row(table.head(_SMILES)))):
            return True
        head = table.head(_BAG)
        bags = [head[n][1:] for n, name in enumerate(first_row(head)) if _is_bag(name, head[n][1:])]
        repeats = bool(bags) and max(bag.nunique() for bag in bags) < 0.7 * (len(head) - 1)
        return repeats and (bags[0].nunique() > 1 or bags[0].iloc[0] != table_stem(file))
    return False


def chosen_data_table(listing: Listing) -> Manifest | None:
    """A table of SMILES or instances that the user named, whatever lies around it."""
    file = listing.chosen
    is_clear = file and TABLE_ENDING.search(file.path.name) and is_data_table(listing, file)
    return data_table(listing) if is_clear else None


def data_table(listing: Listing) -> Manifest | None:
    """The chosen table or the only one, with the tables of its other splits."""
    if listing.chosen:
        files = listing.siblings() if listing.labelled else [listing.chosen]
        sets = table_sets([file for file in files if TABLE_ENDING.search(file.path.name)])
        sets = [tables for tables in sets if listing.chosen in tables.values()]
    else:
        sets = table_sets([file for file in listing.tables if listing.includes(file)])
    if len(sets) != 1:
        return None
    first = next(iter(sets[0].values()))
    name = table_stem(first)
    if len(sets[0]) > 1:
        name = columns.without_split(name) or listing.folder.name
    tables = {split: listing.data_table(file) for split, file in sets[0].items()}
    table = next(iter(tables.values()))
    has_smiles = any(map(_SMILES.fullmatch, first_row(table.head(_SMILES))))
    if has_smiles and listing.allows("graphs"):
        read = _molecules
    else:
        _refuse_unnamed_smiles(table)
        if not listing.allows("bags") or _has_other_files(listing, table):
            return None
        read = _instances
    if listing.chosen:
        listing.source.notify(f"{name}: read {', '.join(str(f.path) for f in sets[0].values())}.")
    else:
        listing.report(sets[0].values())
    return read(name, tables, listing)


def read_bag_tables(manifest: Manifest, source: Source) -> None:
    """Reads sources that are one table each. Their constant columns may be patients or splits."""
    rows = []
    for n, file in enumerate(manifest.table["source"].tolist()):
        if not TABLE_ENDING.search(file.path.name):
            raise manifest.error(n, f"{file} is not a table, as other bags are. Use one format.")
        instances, constant = read_bag_table(file, _is_text(source))
        manifest.table.at[n, "source"] = InstanceRows(instances, 0)
        rows.append(constant.loc[:, list(map(_is_text(source), constant))])
    constant = pd.concat(rows).fillna("")
    manifest.add_columns(constant.drop(columns=list(manifest.columns), errors="ignore"))


def _has_other_files(listing: Listing, table: Table) -> bool:
    """Whether a folder's table, without a column of bags, may be the labels of unread files."""
    has_bags = any(map(_BAG.fullmatch, first_row(table.head(_BAG))))
    return not (has_bags or listing.chosen or len(listing.folder.files) <= len(listing.tables) + 3)


def _molecules(name: str, tables: dict[str | None, Table], listing: Listing) -> Manifest:
    source, parts, locations, splits = listing.source, [], [], []
    for split, table in tables.items():
        cells = table.cells(_SMILES)
        parts.append(name_columns(cells[1:], first_row(cells), table.file))
        _check_like_first(table, list(parts[-1]), list(parts[0]), len(parts[-1]))
        locations += table.locations(parts[-1].index)
        splits += [split] * len(parts[-1])
    rows = pd.concat(parts, ignore_index=True)
    found = [key for key in rows if _SMILES.fullmatch(key)]
    chosen = [key for key in found if key.lower() == "smiles"] or found
    if len(chosen) > 1:
        raise DataError(
            f"{table.file}: the SMILES could be in any of {quote_all(chosen)}. "
            "Call the right one 'smiles'."
        )
    source.notify(f"{name}: molecules from {quote(chosen[0])}.")
    texts, others = rows[chosen[0]].tolist(), rows.drop(columns=found)

    naming = [
        key for form in _MOLECULE_NAMES for key in others if re.fullmatch(form, snake_case(key))
    ]
    naming = [
        k
        for k in naming
        if not find_name(k, source.target) and others[k].nunique() > 0.6 * len(rows)
    ]
    molecules = smiles.read_smiles(texts)
    names = [
        given or (molecule and smiles.split_name(text)[1]) or text
        for given, molecule, text in zip(
            others[naming[0]] if naming else [""] * len(rows), molecules, texts, strict=True
        )
    ]
    if str(source.groups).lower() == "scaffold" and not find_name("scaffold", list(others)):
        others["scaffold"] = smiles.scaffolds(m.canonical_smiles if m else "" for m in molecules)
    if isinstance(source.groups, str) and (key := find_name(source.groups, found)):
        others[key] = rows[key]
    frame = make_table(
        names, molecules, location=locations, split=None if None in tables else splits
    )
    manifest = Manifest(
        name, "graphs", frame, decimal_comma=table.decimal_comma, skip_unlabelled=True
    )
    manifest.add_columns(others)
    return manifest


def _refuse_unnamed_smiles(table: Table) -> None:
    for column, cells in table.head(_BAG).items():
        values = set(cells.to_numpy()[1:])
        if len(values) > 2 and sum(map(smiles.looks_like_smiles, values)) > 0.8 * len(values):
            if smiles.looks_like_smiles(cells.iloc[0]):
                remedy = "Add a header that calls it 'smiles', such as 'smiles,label'."
            elif _BAG.fullmatch(cells.iloc[0]):
                continue
            else:
                remedy = f"Call it 'smiles' instead of {quote(cells.iloc[0])}."
            raise DataError(f"Column {column + 1} of {table.file} holds SMILES. {remedy}")


def _instances(name: str, tables: dict[str | None, Table], listing: Listing) -> Manifest:
    source, frames, constants = listing.source, [], []
    headers: list[list[str]] = []
    for split, table in tables.items():
        header, first_line, bag, has_header = _find_header(table, listing)
        headers.append(header)
        _check_like_first(table, header, headers[0], 1)
        instances, constant, changes = read_instances(
            table, header, first_line, bag, _is_text(source), has_header
        )
        if listing.labelled:
            _check_constant(table, changes, columns.coordinates(header), source)
        names = constant.pop(bag) if bag else [name]
        frames.append(
            make_table(
                (f"{split}/{one}" if split else one for one in names),
                (InstanceRows(instances, n) for n in range(len(constant))),
                location=table.locations(constant.index),
                split=split,
            )
        )
        constants.append(
            constant.drop(
                columns=[] if source.target else columns.coordinates(header), errors="ignore"
            )
        )
    if bag and has_header:
        source.notify(f"{name}: bags from {quote(bag)}.")
    frame = pd.concat(frames, ignore_index=True)
    manifest = Manifest(name, "bags", frame, decimal_comma=table.decimal_comma)
    constant = pd.concat(constants, join="inner")
    if not source.target:  # a feature is constant in a bag of one instance, or if it always is
        singles = all(len(one.table.values) == len(one.table.ptr) - 1 for one in frame["source"])
        numeric = constant.select_dtypes("number")
        constant = constant.drop(
            columns=[k for k in numeric if singles or numeric[k].nunique() < 2]
        )
    manifest.add_columns(constant)
    return manifest


def _find_header(table: Table, listing: Listing) -> tuple[list[str], int, str | None, bool]:
    """Returns the names of the columns, the first line of data, the column of the bags, and
    whether the table has a header."""
    head = table.head(_BAG)
    if head.empty:
        raise DataError(f"{table.file} is empty. Give it one row per instance.")
    header, line = first_row(head), head.index[0]
    keys = [key for n, key in enumerate(header) if _is_bag(key, head[n][1:])]
    keys = [key for key in keys if key.lower().startswith("bag")] or keys
    keys = [key for key in keys if not key.lower().startswith("set")] or keys
    if len(keys) > 1:
        raise table.error(line, f"any of {quote_all(keys)} could name the bags. Call one 'bag'.")
    if keys:
        return header, line + 1, keys[0], True
    has_header = any(to_number(cell, table.decimal_comma) is None for cell in header[2:])
    if has_header and _was_one_table_per_bag(listing):
        return header, line + 1, None, True
    if has_header and find_name("path", header):
        cause = "its paths name no files that can be read. They start from the table's folder"
        raise table.error(line, f"{cause}, {table.file.folder.path / table.file.path.parent}.")
    if has_header or len(header) < 2:
        raise table.error(
            line,
            "no column is called 'smiles' or 'bag'. Call that of the molecules or of the bags so, "
            "or pass the folder of the files that these labels are for.",
        )
    leading = _leading_columns(table, line, len(header), listing)
    features = [f"column {n + 3}" for n in range(len(header) - len(leading))]
    return [*leading, *features], line, "bag" if leading else None, False


def _leading_columns(table: Table, line: int, width: int, listing: Listing) -> list[str]:
    """Without a header, the label and the bag come first, in either order. New data may lack the
    label, or be one bag."""
    pairs = table.values(line, width, (0, 1)).iloc[:, :2].fillna("").map(str.strip)

    def names_bags(column: int) -> bool:
        repeats = pairs[column].nunique() < len(pairs) or not listing.labelled
        one_label = pairs.groupby(column)[1 - column].nunique().max() == 1
        return (
            repeats
            and one_label
            and not (to_numbers(pairs[column], table.decimal_comma)[0] % 1 > 0).any()
        )

    fits = [column for column in (0, 1) if names_bags(column)]
    if schema := listing.schema:
        classes = set(schema.labels.classes)
        is_label = [set(to_categories(pairs[n]).categories) <= classes for n in (0, 1)]
        spare = width - getattr(schema.features, "width", 0)
        lacks_feature = fits == [1] and is_label[0] and pairs.duplicated().any()
        if spare < 2 and not lacks_feature:
            return [] if spare == 0 and _was_one_table_per_bag(listing) else ["bag"]
        if len(fits) == 2:
            fits = [1 if is_label[0] else 0]
    if len(fits) != 1 or width < 3:
        raise DataError(
            f"{table.file} has no header, and its first two columns are not clearly a bag and "
            "its label. Add a header, such as 'bag,label,f0,f1'."
        )
    return ["bag", "label"] if fits == [0] else ["label", "bag"]


def _was_one_table_per_bag(listing: Listing) -> bool:
    """Whether a table of new data may be one bag, as those of the training data were."""
    return listing.schema is not None and getattr(listing.schema.features, "table_per_bag", False)


def _is_bag(name: str, values: pd.Series) -> bool:
    return bool(_BAG.fullmatch(name)) and not columns.is_split(name, values)


def _is_text(source: Source) -> Callable[[str], bool]:
    """Returns a test for the columns of labels, groups and splits, which are kept as written."""
    named = [*source.target, str(source.groups)[:200], getattr(source.splits, "name", "")]

    def is_text(name: str) -> bool:
        divides = columns.is_any_group(name) or columns.is_fold(name)
        divides = divides or columns.is_split(name, pd.Series([], dtype=object))
        return bool(divides or columns.LABEL.fullmatch(name) or find_name(name, named))

    return is_text


def _check_constant(
    table: Table, changes: dict[str, int], coordinates: list[str], source: Source
) -> None:
    """A bag has one label, one patient and one split."""
    for name, line in changes.items():
        match = columns.LABEL.fullmatch(name)
        is_label = (
            find_name(name, source.target)
            if source.target
            else match and not match[1] and name not in coordinates
        )
        divides = source.groups is None and columns.is_patient(name) and name[-1] != "s"
        divides |= source.splits is None and snake_case(name) in ("split", "fold")
        if is_label or divides:
            raise table.error(
                line,
                f"{quote(name)} differs from that in the bag's first row. Give all rows of a bag "
                "the same value, and each bag its own name.",
            )


def _check_like_first(table: Table, header: list[str], first: list[str], rows: int) -> None:
    if not rows or set(header) != set(first):
        fault = "other columns than the training table" if rows else "only a header"
        raise DataError(f"{table.file} has {fault}. Correct it, or move it to another folder.")
