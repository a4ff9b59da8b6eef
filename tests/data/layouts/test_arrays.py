"""Sets in memory, and how labels and groups find them."""

import numpy as np
import pandas as pd
import pytest

from pyg_setpool.data.errors import DataError
from tests.data.helpers import load

SETS = list(np.random.default_rng(0).normal(size=(6, 4, 3)))
Y, GROUPS, ORDER = [0, 1, 1, 0, 0, 1], [0, 0, 1, 1, 2, 2], [3, 1, 0, 5, 2, 4]
NAMED = dict(zip("abcdef", SETS, strict=True))
LABELS = pd.Series(Y, list(NAMED))


def frames(names):
    return [pd.DataFrame(x[:, : len(names)], columns=list(names)) for x in SETS]


@pytest.mark.parametrize("names", ["abcdef", range(1000, 1006), range(1, 7)])
@pytest.mark.parametrize("container", [dict, pd.Series])
@pytest.mark.parametrize(
    "form", [pd.Series, dict, pd.DataFrame, lambda s: s.rename_axis("name").reset_index()]
)
def test_labels_and_groups_are_matched_by_name(names, container, form):
    table = pd.DataFrame({"y": Y, "g": GROUPS}, list(names)).iloc[ORDER]
    sets = container(dict(zip(names, SETS, strict=True)))
    bags = load(sets, labels=form(table.y), groups=form(table.g))
    assert (bags.y.tolist(), bags.groups.tolist()) == (Y, GROUPS)
    assert bags.names == tuple(map(str, names))


@pytest.mark.parametrize(
    ("sets", "index"),
    [
        (SETS, ORDER),
        (iter(SETS), list("fedcba")),
        (pd.Series(SETS), ORDER),
        (NAMED, ORDER),
        (pd.Series(SETS, ORDER), list("abcdef")),
        (pd.Series(SETS, GROUPS), GROUPS),
    ],
)
def test_without_names_on_both_sides_the_order_counts(sets, index):
    assert load(sets, labels=pd.Series(Y, index)).y.tolist() == Y


@pytest.mark.parametrize(
    ("sets", "labels", "message"),
    [
        (NAMED, LABELS.rename({"c": "C"}), "no entry for 'c'"),
        (NAMED, LABELS.rename(str.upper), "no entry for 'a'"),
        (NAMED, LABELS.rename({"c": "C"}).reset_index(name="y"), "no entry for 'c'"),
        (NAMED, pd.concat([LABELS, LABELS[:1]]), "name 'a' twice"),
        (SETS, np.ma.masked_equal(Y, 1), "labels are masked"),
        ([np.ma.masked_less(x, 0) for x in SETS], Y, "Set 0 has masked"),
        (frames("aab"), Y, "several columns called 'a'"),
        (frames("abc")[:5] + SETS[5:], Y, "Only one of sets 0 and 5"),
    ],
)
def test_what_would_be_misread(sets, labels, message):
    with pytest.raises(DataError, match=message):
        load(sets, labels=labels)


@pytest.mark.parametrize(
    ("names", "features"), [([0, 1], "01"), ("xyz", "xyz"), ("xy", "xy"), ("xya", "a")]
)
def test_the_columns_that_are_features(names, features):
    sets = [
        frame.assign(label=y, patient=group, outcome=y)
        for frame, y, group in zip(frames(names), Y, GROUPS, strict=True)
    ]
    bags = load(sets, labels=Y)
    assert (bags.schema.features.columns, bags.groups.tolist()) == (list(features), GROUPS)
