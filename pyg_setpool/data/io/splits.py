"""Splits in the names of folders and files, however they are spelled."""

import re
from collections.abc import Sequence

import numpy as np

from pyg_setpool.data.dataset import Split

_WORD = re.compile(
    r"(?<![a-z])(?:(?P<train>train(?:ing|_?val)?|trn)|(?P<val>val(?:id|idation)?|dev|eval(?:uation)?)"
    r"|(?P<test>test(?:ing)?|tst|hold_?out))(?:_?(?:set|data|images?|imgs?|list|files?))?(?![a-z])"
)


def words(name: str) -> str:
    """`SegTrain` and `seg-train` as `seg_train`."""
    return re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", "_", name).lower().strip("_")


def split_of(name: str) -> str | None:
    """One of train, val and test, if `name` has words for exactly one."""
    found = {match.lastgroup for match in _WORD.finditer(words(name))}
    return found.pop() if len(found) == 1 else None


def variant_of(name: str) -> str:
    """What is left of `name` without its split."""
    return words(_WORD.sub("_", words(name)))


def own_split(splits: Sequence[str | None], validate: bool = False) -> Split | None:
    """The test part is `test`, or else `val`. With `validate`, a `val` beside it stays apart."""
    names = np.array(splits, dtype=object)
    is_test = names == ("test" if "test" in splits else "val")
    held = (names == "val") & ~is_test & validate
    split = Split(*map(np.flatnonzero, (~is_test & ~held, held, is_test)))
    return split if len(split.train) and len(split.test) else None


def label_bytes(y: np.ndarray, split: Split | None) -> bytes:
    """The labels and the split, in the form that the hashes of stored runs were made from."""
    is_train = b"none" if split is None else np.isin(np.arange(len(y)), split.train).tobytes()
    return y.astype(np.int64).tobytes() + is_train
