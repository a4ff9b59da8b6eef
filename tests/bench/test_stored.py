"""Stored results keep opening, and keep being reused: format 1 is spelt out here."""

import json

from pyg_setpool.bench import report
from pyg_setpool.bench.store import fold_name

FOLD = {
    "format_version": 1,
    "data": {
        "dataset": "TOY",
        "data_hash": "0" * 64,
        "task": "classification",
        "metric": "accuracy",
        "split": "own",
        "num_graphs": 12,
        "num_outputs": 2,
        "num_features": 3,
    },
    "settings": {"backbone": "gcn", "pool": "pswe(slices=4)", "protocol": "fair"}
    | {"features": "attributes", "standardize": True, "hidden": 8, "layers": 3, "epochs": 2}
    | {"batch_size": 32, "lr": 0.001, "folds": 1},
    "seed": 5,
    "fold": 0,
    "split_hash": "0123456789ab",
    "sizes": {"train": 6, "validation": 2, "test": 4},
    "status": "finished",
    "error": None,
    "parameters": 100,
    "seconds": 0.5,
    "curves": {
        "train": {"loss": [0.9, 0.6], "seconds": [0.25, 0.125]},
        "validation": {"accuracy": [1.0, 0.5], "nll": [0.5, 0.6], "ece": [0.1, 0.2]},
        "test": {"accuracy": [0.75, 1.0], "nll": [0.7, 0.4], "ece": [0.3, 0.2]},
    },
    "device": "cpu",
    "backend": "numba",
    "threads": 1,
    "versions": {"pyg-setpool": "0.1.0"},
}
NAME = "TOY-gcn-pswe_slices_4-fair-d9c0f7ab3e9a/seed5-fold0"


def test_a_fold_of_format_1(tmp_path):
    assert fold_name(FOLD) == NAME
    path = tmp_path / f"folds/{NAME}.json"
    path.parent.mkdir(parents=True)
    path.write_text(json.dumps(FOLD))
    (row,) = report(tmp_path, plots=False)
    expected = {"mean": 0.75, "nll": 0.7, "ece": 0.3, "chosen_epochs": [1], "seeds": [5]}
    expected |= {"format_version": 1, "parameters": 100, "epoch_seconds": 0.1875}
    assert {key: row[key] for key in expected} == expected


def test_todays_folds_are_of_that_format_small_and_free_of_paths(run, tmp_path):
    run(epochs=20, folds=2, batch_size=32, out=tmp_path / "out")
    text = next(tmp_path.glob("out/folds/*/*.json")).read_text()
    fold = json.loads(text)
    assert list(fold) == list(FOLD)
    for key in ("data", "settings", "sizes", "curves"):
        assert list(fold[key]) == list(FOLD[key])
    assert "torch" in fold["versions"]
    assert "/" not in text
    assert len(text) < 4000
    assert text.count("\n") < 70
