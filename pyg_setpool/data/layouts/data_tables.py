"""Tables that hold the examples themselves: SMILES, or the instances of bags."""

import re
from collections.abc import Iterable
from contextlib import suppress
from functools import cache, partial
from itertools import product

import pandas as pd

from pyg_setpool.data import columns
from pyg_setpool.data.datasets.bags import BagSchema
from pyg_setpool.data.errors import DataError, quote, quote_all
from pyg_setpool.data.io.files import File
from pyg_setpool.data.layouts.listing import STRAYS, Listing, table_sets
from pyg_setpool.data.manifest import Manifest, find_name, make_table, snake_case
from pyg_setpool.data.readers import smiles
from pyg_setpool.data.readers.cells import to_categories, to_number, to_numbers
from pyg_setpool.data.readers.instances import read_bag_table, read_instances
from pyg_setpool.data.readers.raw import InstanceRows
from pyg_setpool.data.readers.table import Table, first_row
from pyg_setpool.data.source import Source

_SMILES = re.compile(r"([\w.-]+[ _.-]?)?smiles([ _.-]?\w+)?", re.IGNORECASE)
_BAG = re.compile(r"(bag|slide|wsi|set)s?([ _.-]?(id|name|number|index))?", re.IGNORECASE)
_MOLECULE_NAMES = r"(\w+_)?name", r"(\w+_)?(c?id|identifier)", r"mol(ecule)?|compound|drug|title"

Tables = dict[str | None, Table]  # by split


def is_data_table(listing: Listing, file: File) -> bool:
    """Whether a table clearly holds many examples: it has SMILES, or bags with several rows."""
    with suppress(DataError):
        table = listing.data_table(file)
        if any(map(_SMILES.fullmatch, table.header(_SMILES))):
            return True
        head = table.head(_BAG)
        bags = [head[n][1:] for n, name in enumerate(first_row(head)) if _is_bag(name, head[n][1:])]
        repeats = bool(bags) and max(bag.nunique() for bag in bags) < 0.7 * (len(head) - 1)
        return repeats and (bags[0].nunique() > 1 or bags[0].iloc[0] != file.stem)
    return False


def chosen_data_table(listing: Listing) -> Manifest | None:
    """A table of SMILES or instances that the user named, whatever lies around it."""
    file = listing.chosen
    is_clear = file and file.is_table and is_data_table(listing, file)
    return data_table(listing) if is_clear else None


def data_table(listing: Listing) -> Manifest | None:
    """The chosen table or the only one, with the tables of its other splits."""
    if listing.chosen:
        sets = listing.chosen_tables()
    else:
        sets = table_sets([file for file in listing.tables if listing.includes(file)])
    if len(sets) != 1:
        return None
    first = next(iter(sets[0].values()))
    name = first.stem
    if len(sets[0]) > 1:
        name = columns.without_split(name) or listing.folder.name
    tables = {split: listing.data_table(file) for split, file in sets[0].items()}
    table = listing.data_table(first)
    if any(map(_SMILES.fullmatch, table.header(_SMILES))) and listing.allows("graphs"):
        read = _molecules
    else:
        _refuse_unnamed_smiles(table)
        has_bags = any(map(_BAG.fullmatch, table.header(_BAG)))
        # Beside files that no layout reads, a table without bags may be their labels.
        is_alone = listing.chosen or len(listing.folder.files) <= len(listing.tables) + STRAYS
        if not listing.allows("bags") or not (has_bags or is_alone):
            return None
        is_one_bag = len(tables) == 1 and not has_bags and _fits_one_bag(table, listing)
        read = _one_bag if is_one_bag else _instances
    if listing.chosen:
        listing.source.notify(f"{name}: read {', '.join(str(f.path) for f in sets[0].values())}.")
    else:
        listing.report(sets[0].values())
    return read(name, tables, listing)


def read_bag_tables(manifest: Manifest, source: Source) -> None:
    """Reads sources that are one table each. Their constant columns may be patients or splits."""
    rows, is_text = [], cache(partial(_is_text, source))
    for n, file in enumerate(manifest.table["source"].tolist()):
        if not file.is_table:
            raise manifest.error(n, f"{file} is not a table, as other bags are. Use one format.")
        instances, constant = read_bag_table(file, is_text)
        manifest.table.at[n, "source"] = InstanceRows(instances, 0)
        rows.append(constant.loc[:, list(map(is_text, constant))])
    constant = pd.concat(rows).fillna("")
    manifest.add_columns(constant.drop(columns=list(manifest.columns), errors="ignore"))


def _fits_one_bag(table: Table, listing: Listing) -> bool:
    """Whether a table of new data is one bag, as each table of the training data was."""
    features, row = listing.schema and listing.schema.features, table.header()
    if not isinstance(features, BagSchema) or not features.table_per_bag:
        return False
    return _is_header(table, row) or sum(map(bool, row)) == features.width


def _one_bag(name: str, tables: Tables, listing: Listing) -> Manifest:
    manifest = Manifest(name, "bags", make_table([name], [next(iter(tables.values())).file]))
    read_bag_tables(manifest, listing.source)
    return manifest


def _molecules(name: str, tables: Tables, listing: Listing) -> Manifest:
    source, parts = listing.source, {split: table.named(_SMILES) for split, table in tables.items()}
    rows = pd.concat(parts.values(), ignore_index=True)
    for split, table in tables.items():
        if parts[split].empty:
            raise DataError(f"{table.file} has only a header. Fill it in, or move it away.")
        _check_like_others(table, parts[split], next(iter(parts.values())))
    found = [key for key in rows if _SMILES.fullmatch(key)]
    chosen = [key for key in found if key.lower() == "smiles"] or found
    if len(chosen) > 1:
        raise DataError(
            f"{table.file}: the SMILES could be in any of {quote_all(chosen)}. "
            "Call the right one 'smiles'."
        )
    source.notify(f"{name}: molecules from {quote(chosen[0])}.")
    texts, others = rows[chosen[0]].tolist(), rows.drop(columns=found)

    molecules, names = smiles.read_smiles(texts), _name_column(others, source)
    names = [
        given or (molecule and smiles.split_name(text)[1]) or text
        for given, molecule, text in zip(names, molecules, texts, strict=True)
    ]
    if str(source.groups).lower() == "scaffold" and not find_name("scaffold", list(others)):
        others["scaffold"] = smiles.scaffolds(m.canonical_smiles if m else "" for m in molecules)
    if isinstance(source.groups, str) and (key := find_name(source.groups, found)):
        others[key] = rows[key]
    locations = [one for split in parts for one in tables[split].locations(parts[split].index)]
    splits = None if None in parts else [split for split in parts for _ in parts[split].index]
    frame = make_table(names, molecules, location=locations, split=splits)
    manifest = Manifest(name, "graphs", frame, decimal_comma=table.decimal_comma)
    manifest.skip_unlabelled = True
    manifest.add_columns(others)
    return manifest


def _name_column(rows: pd.DataFrame, source: Source) -> list[str]:
    """Returns the names of the molecules, or empty ones."""
    for pattern, key in product(_MOLECULE_NAMES, rows):
        is_name = re.fullmatch(pattern, snake_case(key)) and not find_name(key, source.target)
        if is_name and rows[key].nunique() > 0.6 * len(rows):
            return rows[key].tolist()
    return [""] * len(rows)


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


def _instances(name: str, tables: Tables, listing: Listing) -> Manifest:
    source, frames, constants = listing.source, [], []
    headers = {split: _find_header(table, listing) for split, table in tables.items()}
    for split, table in tables.items():
        header, first_line, bag, has_header = headers[split]
        _check_like_others(table, header, next(iter(headers.values()))[0])
        instances, constant, changes = read_instances(
            table, header, first_line, bag, partial(_is_text, source), has_header
        )
        coordinates = columns.coordinates(header)
        if listing.labelled:
            _check_constant(table, changes, coordinates, source)
        names = [f"{split}/{one}" if split else one for one in constant.pop(bag)]
        bags = [InstanceRows(instances, n) for n in range(len(names))]
        locations = table.locations(constant.index)
        frames.append(make_table(names, bags, location=locations, split=split))
        constants.append(constant)
    if has_header:
        source.notify(f"{name}: bags from {quote(bag)}.")
    frame, constant = pd.concat(frames, ignore_index=True), pd.concat(constants, join="inner")
    if not source.target:  # a feature is constant in a bag of one instance, or if it always is
        singles = all(len(one.table.values) == len(one.table.ptr) - 1 for one in frame["source"])
        numeric = constant.select_dtypes("number")
        features = [key for key in numeric if singles or numeric[key].nunique() < 2]
        constant = constant.drop(columns=[*features, *coordinates], errors="ignore")
    manifest = Manifest(name, "bags", frame, decimal_comma=table.decimal_comma)
    manifest.add_columns(constant)
    return manifest


def _find_header(table: Table, listing: Listing) -> tuple[list[str], int, str, bool]:
    """Returns the names of the columns, the first line of data, the column of the bags, and
    whether the table has a header."""
    if (head := table.head(_BAG)).empty:
        raise DataError(f"{table.file} is empty. Give it one row per instance.")
    header, line = first_row(head), head.index[0]
    keys = [key for n, key in enumerate(header) if _is_bag(key, head[n][1:])]
    keys = [key for key in keys if key.lower().startswith("bag")] or keys
    keys = [key for key in keys if not key.lower().startswith("set")] or keys
    if len(keys) > 1:
        raise table.error(line, f"any of {quote_all(keys)} could name the bags. Call one 'bag'.")
    if keys:
        return header, line + 1, keys[0], True
    if find_name("path", header):
        cause = "its paths name no files that can be read. They start from the table's folder"
        raise table.error(line, f"{cause}, {table.file.folder.path / table.file.path.parent}.")
    if _is_header(table, header) or len(header) < 2:
        raise table.error(
            line,
            "no column is called 'smiles' or 'bag'. Call that of the molecules or of the bags so, "
            "or pass the folder of the files that these labels are for.",
        )
    leading = _leading_columns(table, line, len(header), listing)
    features = [f"column {n + 3}" for n in range(len(header) - len(leading))]
    return [*leading, *features], line, "bag", False


def _leading_columns(table: Table, line: int, width: int, listing: Listing) -> list[str]:
    """Without a header, the label and the bag come first, in either order. New data may lack the
    label."""
    pairs = table.values(line, width, (0, 1)).iloc[:, :2].fillna("").map(str.strip)

    def names_bags(column: int) -> bool:
        repeats = pairs[column].nunique() < len(pairs) or not listing.labelled
        one_label = pairs.groupby(column)[1 - column].nunique().max() == 1
        has_fractions = (to_numbers(pairs[column], table.decimal_comma)[0] % 1 > 0).any()
        return repeats and one_label and not has_fractions

    fits = [column for column in (0, 1) if names_bags(column)]
    if schema := listing.schema:
        classes = set(schema.labels.classes)
        is_label = [set(to_categories(pairs[n]).categories) <= classes for n in (0, 1)]
        spare = width - getattr(schema.features, "width", 0)
        lacks_feature = fits == [1] and is_label[0] and pairs.duplicated().any()
        if spare < 2 and not lacks_feature:
            return ["bag"]
        if len(fits) == 2:
            fits = [1 if is_label[0] else 0]
    if len(fits) != 1 or width < 3:
        raise DataError(
            f"{table.file} has no header, and its first two columns are not clearly a bag and "
            "its label. Add a header, such as 'bag,label,f0,f1'."
        )
    return ["bag", "label"] if fits == [0] else ["label", "bag"]


def _is_header(table: Table, row: list[str]) -> bool:
    """Without a header, only the label and the bag, which come first, may be text."""
    return any(to_number(cell, table.decimal_comma) is None for cell in row[2:])


def _is_bag(name: str, values: pd.Series) -> bool:
    return bool(_BAG.fullmatch(name)) and columns.role(name, values) != "split"


def _is_text(source: Source, name: str) -> bool:
    """Whether a column has labels, groups or splits, which are kept as they are written."""
    return columns.role(name) not in ("person", "id", "other") or source.names_column(name)


def _check_constant(
    table: Table, changes: dict[str, int], coordinates: list[str], source: Source
) -> None:
    """A bag has one label, one patient and one split."""
    for name, line in changes.items():
        role = columns.role(name)
        is_label = role == "label" and name not in coordinates
        is_label = bool(find_name(name, source.target)) if source.target else is_label
        divides = source.groups is None and role == "patient" and name[-1] != "s"
        divides |= source.splits is None and snake_case(name) in ("split", "fold")
        if is_label or divides:
            raise table.error(
                line,
                f"{quote(name)} differs from that in the bag's first row. Give all rows of a bag "
                "the same value, and each bag its own name.",
            )


def _check_like_others(table: Table, header: Iterable[str], others: Iterable[str]) -> None:
    if set(header) != set(others):
        raise DataError(f"{table.file} has other columns than the other splits. Give it the same.")
