"""From the records of folds to rows of results. docs/reference/runs.md lists their keys."""

from collections import defaultdict
from typing import Any

import numpy as np

from pyg_setpool.bench.errors import BenchError
from pyg_setpool.bench.results.metrics import calibration_error
from pyg_setpool.bench.results.protocols import PROTOCOLS
from pyg_setpool.bench.results.statistics import paired_difference
from pyg_setpool.bench.results.store import FORMAT_VERSION, Record, Row, row_name
from pyg_setpool.bench.results.text import digest
from pyg_setpool.bench.specs import expand, parse

DEFAULT_REFERENCE = "mean"
_Place = tuple[int, int]  # seed, fold


def group_records(records: list[Record]) -> dict[str, dict[_Place, Record]]:
    groups: dict[str, dict[_Place, Record]] = defaultdict(dict)
    for record in records:
        groups[row_name(record)][record["seed"], record["fold"]] = record
    return groups


def choose_reference(against: str, pools: list[str]) -> str:
    """The pool of that spelling, or the only one of that name."""
    wanted, pools = [str(spec) for spec in expand(against)], list(dict.fromkeys(pools))
    found = [p for p in pools if [p] == wanted] or [p for p in pools if [parse(p).name] == wanted]
    if len(found) != 1:
        raise BenchError(f"--against {against} must name one of the pools: {', '.join(pools)}.")
    return found[0]


def summarize(records: list[Record], against: str | None = None) -> list[Row]:
    """One row for each dataset and settings, in the order of `records`.

    Differences are taken from the pool `against`, or else from mean pooling or the first pool.
    """
    groups = group_records(records)
    rows = [_row(name, folds) for name, folds in groups.items()]
    complete = [row for row in rows if row["mean"] is not None]
    for row in complete:
        peers = [other for other in complete if other["comparison"] == row["comparison"]]
        named = [other for other in peers if other["pool"] == (against or DEFAULT_REFERENCE)]
        reference = next(iter(named if against else named + peers), row)
        if reference is not row:
            row["difference"] = _difference(row, reference, groups)
        row["baseline"] = _baseline(row, groups[row["name"]])
    return rows


def _places(seeds: list[int], folds: int) -> list[_Place]:
    return [(seed, fold) for seed in seeds for fold in range(folds)]


def _row(name: str, folds: dict[_Place, Record]) -> Row:
    first = next(iter(folds.values()))
    data, settings = first["data"], first["settings"]
    metric, protocol = data["metric"], PROTOCOLS[settings["protocol"]]
    seeds = sorted({seed for seed, _ in folds})
    places = _places(seeds, settings["folds"])
    sound = {p: folds[p] for p in places if p in folds and folds[p]["status"] == "finished"}
    epochs: dict[_Place, int] = {}
    for seed in seeds:
        if own := [place for place in sound if place[0] == seed]:
            chosen = protocol.choose_epochs([sound[place]["curves"] for place in own], metric)
            epochs.update(zip(own, chosen, strict=True))
    test = {
        place: {key: values[epochs[place]] for key, values in record["curves"]["test"].items()}
        for place, record in sound.items()
    }

    def over_folds(reduce: Any, key: str) -> float | None:
        """Only of a complete row: a mean of the survivors would flatter."""
        values = [scores[key] for scores in test.values() if key in scores]
        return float(reduce(values)) if len(values) == len(places) else None

    seconds = [s for record in sound.values() for s in record["curves"]["train"]["seconds"]]
    parameters = [record["parameters"] for record in sound.values()]
    others = {key: value for key, value in settings.items() if key not in ("pool", "pool_code")}
    others["backbone"] = first["model"]["backbone"]
    pooled_ece = _pooled_ece(sound, epochs) if len(sound) == len(places) else None
    chosen_settings = [sound[place].get("chosen") if place in sound else None for place in places]
    ran = next(iter(sound.values()), first)
    return {
        "format_version": FORMAT_VERSION,
        "name": name,
        "comparison": digest([data, others]),
        **data,
        **{key: settings[key] for key in ("backbone", "pool", "protocol")},
        "optimistic": not protocol.validate,
        "mean": over_folds(np.mean, metric),
        "std": over_folds(np.std, metric),
        "difference": None,
        "baseline": None,
        "nll": over_folds(np.mean, "nll"),
        "ece": over_folds(np.mean, "ece") if pooled_ece is None else pooled_ece,
        "ece_pooled": pooled_ece is not None,
        "ari": over_folds(np.mean, "ari"),
        "parameters": round(float(np.mean(parameters))) if sound else None,
        "epoch_seconds": float(np.median(seconds)) if sound else None,
        "seconds": round(sum(record["seconds"] for record in folds.values()), 2),
        "seeds": seeds,
        "scores": [test[place][metric] if place in sound else None for place in places],
        "chosen_epochs": [epochs[place] + 1 if place in sound else None for place in places],
        "chosen_settings": chosen_settings if "tune" in settings else None,
        "problems": [_problem(place, folds) for place in places if place not in sound],
        "settings": settings,
        "model": first["model"],
        **{key: ran.get(key) for key in ("device", "backend", "threads", "versions")},
    }


def _problem(place: _Place, folds: dict[_Place, Record]) -> dict[str, Any]:
    record = folds.get(place, {"status": "missing", "error": None})
    return {"seed": place[0], "fold": place[1]} | {key: record[key] for key in ("status", "error")}


def _difference(
    row: Row, reference: Row, groups: dict[str, dict[_Place, Record]]
) -> dict[str, Any] | None:
    def by_split(row: Row) -> dict[tuple[_Place, str], float]:
        places, folds = _places(row["seeds"], row["settings"]["folds"]), groups[row["name"]]
        pairs = zip(places, row["scores"], strict=True)
        return {(place, folds[place]["split_hash"]): score for place, score in pairs}

    ours, theirs = by_split(row), by_split(reference)
    if not (shared := [key for key in ours if key in theirs]):
        return None
    folds = [groups[row["name"]][place] for place, _ in shared]
    interval = _interval([ours[key] - theirs[key] for key in shared], folds)
    return interval | {"pairs": len(shared), "against": reference["pool"]}


def _baseline(row: Row, folds: dict[_Place, Record]) -> dict[str, Any] | None:
    """The scores of a prediction that ignores the input, and the row's difference from them."""
    records = [folds[place] for place in _places(row["seeds"], row["settings"]["folds"])]
    if not all("baseline" in record for record in records):  # format 1 has none
        return None
    scores = [record["baseline"] for record in records]
    difference = _interval(np.subtract(row["scores"], scores).tolist(), records)
    return {"mean": float(np.mean(scores)), "scores": scores, "difference": difference}


def _interval(differences: list[float], folds: list[Record]) -> dict[str, Any]:
    sizes = [record["sizes"] for record in folds]
    share = sum(s["test"] for s in sizes) / sum(s["train"] + s["validation"] for s in sizes)
    # Seeds may validate on different parts of an own split, but its test set is one.
    tests = ["own" if r["data"]["split"] == "own" else r["split_hash"] for r in folds]
    return paired_difference(differences, tests, share)


def _pooled_ece(folds: dict[_Place, Record], epochs: dict[_Place, int]) -> float | None:
    """Of each seed's test predictions together. Per fold, sampling noise would inflate it."""
    by_seed: dict[int, Any] = defaultdict(int)
    for (seed, fold), epoch in epochs.items():
        if (gaps := folds[seed, fold].get("calibration", {}).get(str(epoch + 1))) is None:
            return None
        by_seed[seed] += np.array(gaps)
    return float(np.mean([calibration_error(gaps) for gaps in by_seed.values()]))
