"""Summarises the records of folds as rows. docs/reference/command-line.md lists their keys."""

from collections import Counter, defaultdict
from itertools import zip_longest
from typing import Any

import numpy as np
from scipy.special import stdtrit

from pyg_setpool.bench.errors import BenchError
from pyg_setpool.bench.results.metrics import calibration_error
from pyg_setpool.bench.results.protocols import PROTOCOLS
from pyg_setpool.bench.results.store import DEFAULT_REFERENCE, Record, Row, row_hash
from pyg_setpool.bench.results.text import digest
from pyg_setpool.bench.specs import expand, format_choices, parse, parse_choices

FoldKey = tuple[int, int]  # seed, fold
RowFolds = dict[FoldKey, Record]


def group_records(records: list[Record]) -> dict[str, RowFolds]:
    """Returns the folds of each row by its name. If runs name a row differently, the first wins."""
    groups: dict[str, RowFolds] = defaultdict(dict)
    names: dict[str, str] = {}
    for record in records:
        folds = groups[names.setdefault(row_hash(record), record["name"])]
        key = record["seed"], record["fold"]
        if key not in folds or record["status"] == "finished":  # two runs may have the same fold
            folds[key] = record
    return groups


def choose_reference(against: str, pools: list[str]) -> str:
    """Returns the pool that is written as `against`, or else the only one of that name."""
    wanted, pools = [str(spec) for spec in expand(against)], list(dict.fromkeys(pools))
    found = [p for p in pools if [p] == wanted] or [p for p in pools if [parse(p).name] == wanted]
    if len(found) != 1:
        raise BenchError(f"--against {against} must name one of the pools: {', '.join(pools)}.")
    return found[0]


def summarize(records: list[Record], against: str | None = None) -> list[Row]:
    """Returns one row per dataset and settings, in the order of `records`.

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


def describe_problems(rows: list[Row]) -> str:
    """Returns a message that counts the unfinished folds and gives their most common cause."""
    problems = [problem for row in rows for problem in row["problems"]]
    statuses = " or ".join(sorted({problem["status"] for problem in problems}))
    errors = Counter(problem["error"] for problem in problems if problem["error"])
    cause = errors.most_common(1)[0][0] if errors else ""
    if len(problems) == sum(len(row["scores"]) for row in rows):
        return f"Every fold {statuses}. {cause}"
    return f"{len(problems)} fold(s) {statuses}, so their rows have no mean. {cause}"


def stack_curves(folds: list[Record], split: str, score: str) -> np.ndarray:
    """Returns a score as `[epochs, folds]`, with NaN after a fold has stopped early."""
    return np.array([*zip_longest(*(fold["curves"][split][score] for fold in folds))], float)


def _fold_keys(seeds: list[int], num_folds: int) -> list[FoldKey]:
    return [(seed, fold) for seed in seeds for fold in range(num_folds)]


def _row(name: str, folds: RowFolds) -> Row:
    first = next(iter(folds.values()))
    data, settings = first["data"], first["settings"]
    metric, protocol = data["metric"], PROTOCOLS[settings["protocol"]]
    seeds = sorted({seed for seed, _ in folds})
    keys = _fold_keys(seeds, settings["folds"])
    finished = {k: folds[k] for k in keys if k in folds and folds[k]["status"] == "finished"}
    epochs: dict[FoldKey, int] = {}
    for seed in seeds:
        if of_seed := [key for key in finished if key[0] == seed]:
            chosen = protocol.choose_epochs([finished[key]["curves"] for key in of_seed], metric)
            epochs.update(zip(of_seed, chosen, strict=True))
    test = {
        key: {score: values[epochs[key]] for score, values in record["curves"]["test"].items()}
        for key, record in finished.items()
    }

    def over_folds(reduce: Any, score: str) -> float | None:
        """None unless every fold finished: a mean of the others would be biased upwards."""
        values = [scores[score] for scores in test.values() if score in scores]
        return float(reduce(values)) if len(values) == len(keys) else None

    seconds = [s for record in finished.values() for s in record["curves"]["train"]["seconds"]]
    parameters = [record["parameters"] for record in finished.values()]
    shared = {key: value for key, value in settings.items() if key not in ("pool", "pool_code")}
    shared["backbone"] = first["model"]["backbone"]
    pooled_ece = _pooled_ece(finished, epochs) if len(finished) == len(keys) else None
    chosen_settings = [finished[key].get("chosen") if key in finished else None for key in keys]
    example = next(iter(finished.values()), first)
    return {
        "format_version": first["format_version"],
        "name": name,
        "comparison": digest([data, shared]),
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
        "parameters": round(float(np.mean(parameters))) if finished else None,
        "epoch_seconds": float(np.median(seconds)) if finished else None,
        "seconds": round(sum(record["seconds"] for record in folds.values()), 2),
        "seeds": seeds,
        "scores": [test[key][metric] if key in finished else None for key in keys],
        "chosen_epochs": [epochs[key] + 1 if key in finished else None for key in keys],
        "chosen_settings": chosen_settings if "tune" in settings else None,
        "problems": [_problem(key, folds) for key in keys if key not in finished],
        "settings": settings,
        "model": _with_tuned_options(first["model"], settings),
        **{key: example.get(key) for key in ("device", "backend", "threads", "versions")},
    }


def _with_tuned_options(model: dict[str, str], settings: dict[str, Any]) -> dict[str, str]:
    """Returns `model` with each tuned option as its candidates, as in `pswe(slices=16|64)`."""
    model, tuned = dict(model), parse_choices(settings["tune"]) if "tune" in settings else {}
    for component in ("backbone", "pool") if tuned else ():
        spec = parse(model[component])
        choices = {option: [value] for option, value in spec.options.items()}
        for key, values in tuned.items():
            owner, _, option = key.partition(".")
            option = option if spec.is_custom else option.removeprefix("num_")
            # A built-in pool lists all its options, and ignores those that it lacks.
            if owner == component and (option in choices or spec.is_custom or owner == "backbone"):
                choices[option] = values
        model[component] = f"{spec.name}({format_choices(choices)})" if choices else spec.name
    return model


def _problem(key: FoldKey, folds: RowFolds) -> dict[str, Any]:
    record = folds.get(key, {"status": "missing", "error": None})
    return {"seed": key[0], "fold": key[1], "status": record["status"], "error": record["error"]}


def _difference(row: Row, reference: Row, groups: dict[str, RowFolds]) -> dict[str, Any] | None:
    def scores_by_split(row: Row) -> dict[tuple[FoldKey, str], float]:
        keys, folds = _fold_keys(row["seeds"], row["settings"]["folds"]), groups[row["name"]]
        pairs = zip(keys, row["scores"], strict=True)
        return {(key, folds[key]["split_hash"]): score for key, score in pairs}

    ours, theirs = scores_by_split(row), scores_by_split(reference)
    if not (shared := [split for split in ours if split in theirs]):
        return None
    folds = [groups[row["name"]][key] for key, _ in shared]
    interval = _paired_interval([ours[split] - theirs[split] for split in shared], folds)
    return interval | {"pairs": len(shared), "against": reference["pool"]}


def _baseline(row: Row, folds: RowFolds) -> dict[str, Any] | None:
    """Returns the scores of a prediction that ignores the input, and the difference from them."""
    records = [folds[key] for key in _fold_keys(row["seeds"], row["settings"]["folds"])]
    scores = [record.get("baseline") for record in records]
    if None in scores:
        return None
    difference = _paired_interval((np.array(row["scores"]) - np.array(scores)).tolist(), records)
    return {"mean": float(np.array(scores).mean()), "scores": scores, "difference": difference}


def _paired_interval(differences: list[float], folds: list[Record]) -> dict[str, Any]:
    """Returns the mean of `differences`, one for each of `folds`, with a 95% interval.

    Training sets overlap, so the variance of the mean over J splits is taken as
    (1 / J + test size / training size) s^2 (Nadeau and Bengio, 2003). Seeds that repeat a split
    are averaged first, as they add no test data. With a single split, the interval is Student's
    over the seeds, and holds for that split only.
    """
    by_split = defaultdict(list)
    for record, difference in zip(folds, differences, strict=True):
        # A dataset's own split has one test set, although each seed draws its validation set.
        predefined = record["data"]["split"].startswith("own")
        by_split["own" if predefined else record["split_hash"]].append(difference)
    corrected = len(by_split) > 1
    sample = np.array([np.mean(same) for same in by_split.values()] if corrected else differences)
    mean, count = float(sample.mean()), len(sample)
    if count == 1:
        return {"mean": mean, "low": None, "high": None, "corrected": False}
    sizes = [record["sizes"] for record in folds]
    test_ratio = sum(s["test"] for s in sizes) / sum(s["train"] + s["validation"] for s in sizes)
    variance = (1 / count + (test_ratio if corrected else 0)) * sample.var(ddof=1)
    half = float(stdtrit(count - 1, 0.975) * np.sqrt(variance))
    return {"mean": mean, "low": mean - half, "high": mean + half, "corrected": corrected}


def _pooled_ece(folds: RowFolds, epochs: dict[FoldKey, int]) -> float | None:
    """Returns the ECE of each seed's pooled test predictions. Per fold, noise would inflate it."""
    by_seed: dict[int, Any] = defaultdict(int)
    for (seed, fold), epoch in epochs.items():
        if (gaps := folds[seed, fold].get("calibration", {}).get(str(epoch + 1))) is None:
            return None
        by_seed[seed] += np.array(gaps)
    return float(np.mean([calibration_error(gaps) for gaps in by_seed.values()]))
