"""Gives each of the user's columns a role, judging by its name and its values."""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

from pyg_setpool.data.manifest import snake_case
from pyg_setpool.data.readers.cells import MISSING, to_numbers

_LABEL = re.compile(r"(?:graph[ _])?(?:label|class|target|y)s?([ _.-].*|\d+)?", re.IGNORECASE)
QUANTITY = re.compile(
    r"(?P<bound>[<>≤≥~]=?)?\s*(?P<currency>[$€£])?\s*"
    r"(?P<number>[-+\N{MINUS SIGN}]?(?:\d+(?:,\d+)*\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)"
    r"(?P<unit>\s*[^\d\s.,_+-][^,]{0,15})?"
)

_ID = (
    "(id|uid|uuid|identifier|no|nr|nbr|num|number|name|code|barcode|key|index|idx|hash|pseudonym)s?"
)
_PERSON = "(patient|case|subject|subj|donor|participant|individual)"
# Alone, these are as likely to be the label, as in recognising faces or species.
_MAYBE_PERSON = "(person|animal|mouse|lesion|pat|pt)"
_PART = "(train|training|val|valid|validation|test|holdout)"

# A column has the first role whose pattern matches its name in `snake_case`.
_ROLES = {
    "patient": rf"{_PERSON}s?|u?subjid|pid|mrn|([a-z]+_)*({_PERSON}|{_MAYBE_PERSON})s?_?"
    rf"((submitter|study|unique|anon[a-z]*)_)?{_ID}(_(anon[a-z]*|hash(ed)?|orig[a-z]*))?",
    "person": "person|animal|mouse",  # a patient, unless it is the label
    "group": "groups?(_?id)?",
    "other_group": "(scaffold|site)s?(_?id)?",  # used only if `--groups` names it
    "fold": r"((cv|k|\d+|test|val|outer|strat|stratified)_?)?folds?"
    "(_?(id|no|num|number|index|idx))?|cv",
    "split_flag": f"(is|in|for|use_for)_?{_PART}(_(set|image|sample))?|{_PART}_mask|train(ing)?",
    "split": r"(\w+_)?(split|partition)s?(_?(id|name))?",
    "id": r"|num(ber)?|no|index|unnamed_0|(\w+_)?(name|c?id|identifier)"
    "|mol(ecule)?|compound|drug|title",
}
GROUPS = ("patient", "group", "other_group")
SPLITS = ("fold", "split_flag", "split")
LABELS = ("label", "label_prefix")  # such as `class`, and such as `class_2`

_NOTES = re.compile(r"(\w+_)?(remark|comment|note|description)s?")
_NOT_A_FEATURE = re.compile(
    r"|y|unnamed_0|index|name|split|instance|patch|tile|(.*_)?(id|label|class|target)s?(_.*)?"
)
_SPLIT_WORD = re.compile(
    r"(?<![a-z])(?:(?P<train>train(?:ing|_?val)?|trn)|(?P<val>val(?:id|idation)?|dev|eval(?:uation)?)"
    r"|(?P<test>test(?:ing)?|tst|hold_?out))(?:_?(?:set|data|images?|imgs?|list|files?))?(?![a-z])"
)
_SHORT_SPLITS = {"tr": "train", "va": "val", "te": "test", "ts": "test", "held_out": "test"}


def role(name: str, values: pd.Series | None = None) -> str:
    """Returns a key of `_ROLES`, one of `LABELS`, or "other". `values` can overrule the name."""
    key = snake_case(name)
    found = next((role for role, pattern in _ROLES.items() if re.fullmatch(pattern, key)), "other")
    if values is not None:
        if found != "fold" and _has_split_words(values):
            return "split"
        if found == "split_flag":
            flags = to_flags(values)
            is_quality = key == "is_valid" and flags.mean() > 0.5
            return found if np.isin(flags, [0, 1]).all() and not is_quality else "other"
    if found in (*GROUPS, *SPLITS) or not (match := _LABEL.fullmatch(name)):
        return found
    if not match[1]:
        return "label"
    # ChEMBL describes the protein in columns such as Target Organism and target_chembl_id.
    is_protein = values is not None and key.startswith("target") and to_numbers(values)[1].any()
    return found if is_protein else "label_prefix"


def with_role(names: Iterable[str], *roles: str) -> list[str]:
    """Returns the columns that have one of these roles, judging by their names alone."""
    return [name for name in names if role(name) in roles]


def is_feature(name: str) -> bool:
    """Whether a numeric column in a table of instances is a feature by default."""
    is_reserved = role(name) in (*GROUPS, "fold", "split_flag")
    return not is_reserved and not _NOT_A_FEATURE.fullmatch(snake_case(name))


def split_in_name(name: str) -> str | None:
    """Returns train, val or test if the name of a file or folder has a word for exactly one."""
    found = {match.lastgroup for match in _SPLIT_WORD.finditer(snake_case(name))}
    return found.pop() if len(found) == 1 else None


def without_split(name: str) -> str:
    """Returns the rest of such a name, which tells the variants of a dataset apart."""
    return snake_case(_SPLIT_WORD.sub("_", snake_case(name)))


def split_in_cell(cell: object) -> str | None:
    return _SHORT_SPLITS.get(snake_case(str(cell))) or split_in_name(str(cell))


def is_missing(column: pd.Series) -> pd.Series:
    return column.isna() | column.isin(MISSING)


def to_flags(column: pd.Series) -> np.ndarray:
    """Returns 1 for true or yes, and 0 for false or no."""
    return to_numbers(column.astype(str).str.lower().replace({"yes": "1", "no": "0"}))[0]


def is_free_text(name: str, column: pd.Series) -> bool:
    """Whether the column holds ids, which never repeat, or remarks of several words."""
    values = column[~is_missing(column)]
    if _NOTES.fullmatch(snake_case(name)) or values.empty:
        return True
    texts = [v for v in values.unique() if isinstance(v, str) and not QUANTITY.fullmatch(v)]
    sparse = 2 * len(values) < len(column)
    if len(texts) == len(values):
        return sparse or len(texts) > 2
    is_prose = 2 * sum(" " in text for text in texts) > values.nunique()
    return is_prose and (
        len(texts) > 0.6 * len(values) or (sparse and len(texts) > 0.2 * len(values))
    )


def coordinates(names: list[str]) -> list[str]:
    """Returns the two columns with the position of each instance, if there are such."""
    found = [
        name for name in names if re.fullmatch(r"(coords?_)?[xy]|[xy]_coords?", snake_case(name))
    ]
    return found if len(found) == 2 else []


def is_height(name: str) -> bool:
    """Whether a column is the third of the `coordinates`."""
    return bool(re.fullmatch(r"(coords?_)?z|z_coords?", snake_case(name)))


def _has_split_words(column: pd.Series) -> bool:
    values = pd.Series(column.unique()[:20], dtype=object)
    splits = [split_in_cell(value) for value in values[~is_missing(values)]]
    known = set(splits) - {None}
    return "train" in known and len(known) > 1 and 3 * splits.count(None) <= len(splits)
