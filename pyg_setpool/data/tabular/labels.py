"""From the labels as a user wrote them to a task and its targets."""

import fnmatch
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pyg_setpool.data.errors import DataError, quote, quote_all
from pyg_setpool.data.tabular.cells import (
    FLOAT32_MAX,
    as_words,
    categories,
    find_name,
    is_text,
    spell,
)

Blame = Callable[[int, str], DataError]  # the error for a row, with its place

LABEL = re.compile(r"(?:graph[ _])?(?:label|class|target|y)s?([ _.-].*|\d+)?", re.IGNORECASE)
GROUP = re.compile(r"(group|patient|case|scaffold|subject|site)s?([ _]?id)?", re.IGNORECASE)
_FEW_CLASSES = 20


def choose_columns(names: Sequence[str], wanted: Sequence[str], place: str, flag: str) -> list[str]:
    """Each of `wanted` is a name, in any case, or a pattern such as `NR-*`."""
    if name := find_name(", ".join(wanted), names) or find_name(",".join(wanted), names):
        return [name]  # whose comma is its own
    found = {
        word: [name] if (name := find_name(word, names)) else fnmatch.filter(names, word)
        for word in wanted
    }
    if unknown := [word for word in found if not found[word]]:
        raise DataError(
            f"{place} has no {quote_all(unknown)}. Choose {flag} from {quote_all(names)}."
        )
    return list(dict.fromkeys(name for own in found.values() for name in own))


def choose_target(names: Sequence[str], target: Sequence[str], place: str) -> list[str]:
    """Which of the columns or attributes `names` hold the labels."""
    if target:
        return choose_columns(names, target, place, "--target")
    endings = {name: match[1] for name in names if (match := LABEL.fullmatch(name))}
    plain = [name for name, ending in endings.items() if not ending]  # label, beside label_text
    if endings and len(plain) < 2:
        return plain or list(endings)
    if len(names) != 1 or GROUP.fullmatch(names[0]):
        held = f"could be any of {quote_all(names)}" if len(names) > 1 else "is missing"
        raise DataError(f"{place}: the label {held}. Name it with --target.")
    return list(names)


def read_labels(cells: np.ndarray, task: str | None, blame: Blame) -> dict[str, Any]:
    """The `task`, `y` and `classes` of `Labelled`, from parsed cells [S, columns]."""
    if task == "classification" and is_text(cells).any():
        cells = as_words(cells)

    def require(ok: np.ndarray, message: str) -> None:
        if not ok.all():
            row, column = np.argwhere(~ok)[0]
            raise blame(row, message.replace("{}", quote(spell(cells[row, column]))))

    text = is_text(cells)
    values = np.where(text, 0, cells).astype(np.float64, copy=False)
    missing, single = np.isnan(values), cells.shape[1] == 1
    if task != "classification":
        numeric = (~text & ~missing).any() or task is not None or not single
        require(
            ~text | (not numeric),
            "{} is text where the labels are numbers. Correct it, or delete the line if it is a "
            "heading. If each label names a class, give one column and --task classification.",
        )
    require(~(np.abs(values) > FLOAT32_MAX), "{} is not a finite 32-bit number. Replace it.")

    zero_one = (values == 0) | (values == 1) | missing
    fraction = ~missing & (values != np.floor(values))
    chosen, quantities = task, fraction.sum() > 0.1 * (~missing).sum()
    if chosen is None:
        chosen = "regression" if quantities else "classification" if single else "binary"
        require(
            ~fraction | (chosen == "regression"),
            "{} is a fraction among whole numbers. Correct it, or pass --task regression.",
        )
    if chosen == "binary":
        require(zero_one, "{} is not 0, 1 or empty. Correct it, or pass --task regression.")
        if missing.all():
            raise blame(0, "no example has a label. Fill them in.")
    elif missing.all(axis=1).any() or missing.all(axis=0).any():
        row, column = np.argwhere(missing)[0]
        written, remedy = spell(cells[row, column]), "Fill it in"
        if text.any() and as_words(cells)[row, column] == written:
            remedy = f"{quote(written)} was taken for a missing label. {remedy}"
            remedy += ", or pass --task classification if it is a class"
        elif zero_one.all() and not (text.any() or missing.all()):
            remedy += ", or pass --task binary"
        raise blame(row, f"the label is missing. {remedy}.")
    if chosen != "classification":
        return {"task": chosen, "y": values.astype(np.float32), "classes": ()}

    if not single:
        raise blame(0, f"expected one class, found {cells.shape[1]} labels. Keep one of them.")
    classes, y = categories(cells[:, 0])
    if task is None:
        _check_plausible(classes, y, blame)
    return {"task": chosen, "y": y, "classes": classes}


def _check_plausible(classes: tuple[str, ...], y: np.ndarray, blame: Blame) -> None:
    if len(classes) > max(_FEW_CLASSES, len(y) // 10):
        raise blame(
            0,
            f"{len(y)} examples have {len(classes)} distinct labels, which may be classes or "
            "quantities. Pass --task classification or --task regression.",
        )
    seen: dict[str, str] = {}
    for code in np.argsort(-np.bincount(y), kind="stable"):  # blame the rarer spelling
        if (other := seen.setdefault(classes[code].casefold(), classes[code])) != classes[code]:
            raise blame(
                int(np.argmax(y == code)),
                f"{quote(classes[code])} differs from {quote(other)} only in case. "
                "Spell them alike, or pass --task classification to keep both.",
            )
