"""What a column of the user's holds, judging by its name and its values."""

import re

import numpy as np
import pandas as pd

from pyg_setpool.data.manifest import snake_case
from pyg_setpool.data.readers.cells import MISSING, to_numbers

LABEL = re.compile(r"(?:graph[ _])?(?:label|class|target|y)s?([ _.-].*|\d+)?", re.IGNORECASE)
QUANTITY = re.compile(
    r"(?P<bound>[<>≤≥~]=?)?\s*(?P<currency>[$€£])?\s*"
    r"(?P<number>[-+\N{MINUS SIGN}]?(?:\d+(?:,\d+)*\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)"
    r"(?P<unit>\s*[^\d\s.,_+-][^,]{0,15})?"
)

# The patterns below match `snake_case` names.
_ID = (
    "(id|uid|uuid|identifier|no|nr|nbr|num|number|name|code|barcode|key|index|idx|hash|pseudonym)s?"
)
_PERSON = "(patient|case|subject|subj|donor|participant|individual)"
# Alone, these are as likely to be the label, as in recognising faces or species.
_MAYBE_PERSON = "(person|animal|mouse|lesion|pat|pt)"
_PATIENT = re.compile(
    rf"{_PERSON}s?|u?subjid|pid|mrn|([a-z]+_)*({_PERSON}|{_MAYBE_PERSON})s?_?"
    rf"((submitter|study|unique|anon[a-z]*)_)?{_ID}(_(anon[a-z]*|hash(ed)?|orig[a-z]*))?"
)
_GROUP = re.compile(r"groups?(_?id)?")
_OTHER_GROUP = re.compile(r"(scaffold|site)s?(_?id)?")
_IDENTIFIER = re.compile(
    r"|num(ber)?|no|index|unnamed_0|(\w+_)?(name|c?id|identifier)|mol(ecule)?|compound|drug|title"
)
_NOTES = re.compile(r"(\w+_)?(remark|comment|note|description)s?")
_FOLD = re.compile(
    r"((cv|k|\d+|test|val|outer|strat|stratified)_?)?folds?(_?(id|no|num|number|index|idx))?|cv"
)
_SPLIT = re.compile(r"(\w+_)?(split|partition)s?(_?(id|name))?")
_PART = "(train|training|val|valid|validation|test|holdout)"
_FLAG = re.compile(rf"(is|in|for|use_for)_?{_PART}(_(set|image|sample))?|{_PART}_mask|train(ing)?")
_SPLIT_WORD = re.compile(
    r"(?<![a-z])(?:(?P<train>train(?:ing|_?val)?|trn)|(?P<val>val(?:id|idation)?|dev|eval(?:uation)?)"
    r"|(?P<test>test(?:ing)?|tst|hold_?out))(?:_?(?:set|data|images?|imgs?|list|files?))?(?![a-z])"
)
_SHORT_SPLITS = {"tr": "train", "va": "val", "te": "test", "ts": "test", "held_out": "test"}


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


def is_patient(name: str) -> bool:
    """Whether the column identifies a patient, case, subject or donor."""
    return bool(_PATIENT.fullmatch(snake_case(name)))


def may_be_patient(name: str) -> bool:
    """The same for a column that is known not to be the label."""
    return is_patient(name) or snake_case(name) in ("person", "animal", "mouse")


def is_group(name: str) -> bool:
    return bool(_GROUP.fullmatch(snake_case(name)))


def is_any_group(name: str) -> bool:
    """Whether the column could be given as `--groups`."""
    return is_patient(name) or is_group(name) or bool(_OTHER_GROUP.fullmatch(snake_case(name)))


def is_fold(name: str) -> bool:
    return bool(_FOLD.fullmatch(snake_case(name)))


def is_split_flag(name: str) -> bool:
    """Whether the name is like `is_train`."""
    return bool(_FLAG.fullmatch(snake_case(name)))


def is_split(name: str, column: pd.Series) -> bool:
    """Whether the column is called so, or holds words such as train and test under any name."""
    if is_split_flag(name):
        flags = to_flags(column)
        is_quality = snake_case(name) == "is_valid" and flags.mean() > 0.5
        return bool(np.isin(flags, [0, 1]).all()) and not is_quality
    if _SPLIT.fullmatch(snake_case(name)):
        return True
    values = column[~is_missing(column)].unique()
    splits = [split_in_cell(value) for value in values[:20]]
    known = set(splits) - {None}
    return "train" in known and len(known) > 1 and 3 * splits.count(None) <= len(splits)


def to_flags(column: pd.Series) -> np.ndarray:
    """Returns 1 for true or yes, and 0 for false or no."""
    return to_numbers(column.astype(str).str.lower().replace({"yes": "1", "no": "0"}))[0]


def is_identifier(name: str) -> bool:
    return bool(_IDENTIFIER.fullmatch(snake_case(name)))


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
